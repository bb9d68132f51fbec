//! The admin port: `/livez`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::{
    configuration::Configurations,
    controller::leader::Leadership,
    metrics::{Metrics, gauges},
    tls::Served,
};
use crate::{feed::SharedIndex, stored::status::Canary};

pub struct Admin {
    pub index: SharedIndex,
    pub metrics: Arc<Metrics>,
    pub certificate: Arc<Served>,
    pub configurations: Configurations,
    pub leadership: Leadership,
    pub canary: watch::Receiver<Canary>,
    pub draining: CancellationToken,
}

pub fn router(admin: Admin) -> Router {
    Router::new()
        // A background task that dies ends the process, so answering at all is the proof of life.
        .route("/livez", get(async || "ok\n"))
        .route("/readyz", get(readyz))
        .route("/metrics", get(metrics))
        .with_state(Arc::new(admin))
}

/// Blindness is no reason to be unready: a blind guard admits everything faster than a missing one.
async fn readyz(State(admin): State<Arc<Admin>>) -> (StatusCode, String) {
    let awaited = if admin.draining.is_cancelled() {
        Some("shutting down")
    } else if admin.configurations.borrow().is_none() {
        Some("the webhook configurations have not been read")
    } else if admin.certificate.expiry().is_none() {
        Some("there is no serving certificate")
    } else {
        admin.index.read().awaited()
    };
    awaited.map_or((StatusCode::OK, "ok\n".to_owned()), |what| (StatusCode::SERVICE_UNAVAILABLE, format!("{what}\n")))
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let text = render(&admin).map(|text| ([(CONTENT_TYPE, TEXT_FORMAT)], text));
    text.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

fn render(admin: &Admin) -> prometheus::Result<String> {
    let mut families = gauges::gather(
        &admin.index.read(),
        &gauges::Replica {
            leader: admin.leadership.is_held(),
            canary_ok: *admin.canary.borrow() == Canary::Reached,
            certificate_expiry: admin.certificate.expiry(),
        },
    )?;
    if !admin.leadership.is_held() {
        admin.metrics.queue_depth.set(0);
    }
    families.extend(admin.metrics.registry.gather());
    TextEncoder::new().encode_to_string(&families)
}
