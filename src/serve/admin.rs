//! The admin port: `/livez`, `/readyz` and `/metrics`.

use std::sync::Arc;

use axum::{Router, extract::State, response::IntoResponse, routing::get};
use http::{StatusCode, header::CONTENT_TYPE};
use prometheus::{TEXT_FORMAT, TextEncoder};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{
    controller::leader::Leadership,
    metrics::{Metrics, gauges},
    tls::Served,
    webhook::refusals::Refusals,
};
use crate::{feed::Observer, policy::apiservers::Address, stored::status::Canary};

pub struct Admin {
    pub observer: Arc<Observer>,
    pub metrics: Arc<Metrics>,
    pub refusals: Arc<Refusals>,
    pub certificate: Arc<Served>,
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
    } else if admin.certificate.expiry().is_none() {
        Some("there is no serving certificate")
    } else {
        admin.observer.awaited()
    };
    awaited.map_or((StatusCode::OK, "ok\n".to_owned()), |what| (StatusCode::SERVICE_UNAVAILABLE, format!("{what}\n")))
}

async fn metrics(State(admin): State<Arc<Admin>>) -> impl IntoResponse {
    let text = render(&admin).map(|text| ([(CONTENT_TYPE, TEXT_FORMAT)], text));
    text.map_err(|error| (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()))
}

fn render(admin: &Admin) -> prometheus::Result<String> {
    let addresses = Address::all(&admin.observer.apiservers.known().roster, Instant::now().into_std());
    let slice_unreadable = admin.observer.apiservers.known().slice_error().is_some();
    let refused_machines = admin.refusals.waiting(&admin.observer.snapshot());
    let at_rest = admin.observer.apiservers.known().roster.is_resting();
    let cache_age = admin.observer.cache_age();
    let mut families = gauges::gather(&gauges::State {
        snapshot: &admin.observer.snapshot(),
        addresses: &addresses,
        slice_unreadable,
        refused_machines,
        cache_age,
        at_rest,
        leader: admin.leadership.is_held(),
        canary_ok: *admin.canary.borrow() == Canary::Reached,
        certificate_expiry: admin.certificate.expiry(),
    })?;
    if !admin.leadership.is_held() {
        admin.metrics.queue_depth.set(0);
    }
    families.extend(admin.metrics.registry.gather());
    TextEncoder::new().encode_to_string(&families)
}
