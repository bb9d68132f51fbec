//! The two admission webhooks: each parses, asks the index and replies.

mod answer;
mod binds;
mod body;
mod lookup;
mod nodes;
mod pod;
mod review;

use std::sync::Arc;

use axum::{
    Router,
    body::Body,
    extract::{Request, State},
    response::{IntoResponse, Response},
};
use http::{Method, StatusCode, header::CONNECTION};

use super::{
    configuration::{Configurations, Kind},
    metrics::Metrics,
    outbox::Outbox,
    parts::Parts,
    rate_limit::RateLimit,
};
use crate::{api, feed::SharedIndex, policy::settings::Policy, stored::node::NodeObject};
use answer::Answer;
use body::{Bodies, Rejection};
use lookup::Lookups;

struct Webhook {
    configurations: Configurations,
    index: SharedIndex,
    policy: Arc<Policy>,
    metrics: Arc<Metrics>,
    outbox: Arc<Outbox>,
    lookups: Lookups,
    bodies: Bodies,
    /// Thousands of refused kubelets may retry at once.
    log_budget: RateLimit,
}

pub fn router(
    Parts { client, index, metrics, outbox }: &Parts,
    configurations: Configurations,
) -> Result<Router, api::Error> {
    let webhook = Webhook {
        configurations,
        index: index.clone(),
        policy: index.read().policy().clone(),
        metrics: metrics.clone(),
        outbox: outbox.clone(),
        lookups: Lookups::new(index.clone(), client, metrics.lookups_skipped.clone())?,
        bodies: Bodies::new(),
        log_budget: RateLimit::new(5, 100),
    };
    Ok(Router::new().fallback(route).with_state(Arc::new(webhook)))
}

/// Only the apiservers are told the paths. A call to any other is turned away unread, and its connection closed.
async fn route(State(webhook): State<Arc<Webhook>>, request: Request) -> Response {
    let kind = {
        let configurations = webhook.configurations.borrow();
        let called =
            configurations.iter().flatten().find(|configuration| configuration.names_path(request.uri().path()));
        called.filter(|_| request.method() == Method::POST).map(|configuration| configuration.kind)
    };
    match kind {
        Some(Kind::Nodes) => review_node(&webhook, request.into_body()).await.into_response(),
        Some(Kind::Binds) => review_bind(&webhook, request.into_body()).await.into_response(),
        None => (StatusCode::NOT_FOUND, [(CONNECTION, "close")]).into_response(),
    }
}

async fn review_node(webhook: &Webhook, body: Body) -> Result<impl IntoResponse + use<>, Rejection> {
    let body = webhook.bodies.read(body).await?;
    let _timer = webhook.metrics.nodes.duration.start_timer();
    let (request, node) = review::parse::<NodeObject>(&body.bytes)?;
    let Some(node) = node else { return Ok(Answer::unexpected().to(&request)) };
    Ok(nodes::review(webhook, &request, node).await.to(&request))
}

async fn review_bind(webhook: &Webhook, body: Body) -> Result<impl IntoResponse + use<>, Rejection> {
    let body = webhook.bodies.read(body).await?;
    let _timer = webhook.metrics.binds.duration.start_timer();
    let (request, object) = review::parse::<pod::Placement<'_>>(&body.bytes)?;
    let Some(object) = object else { return Ok(Answer::unexpected().to(&request)) };
    Ok(binds::review(webhook, &request, &object).await.to(&request))
}

/// Parses, judges and patches with no cluster, for the fuzzer.
#[cfg(fuzzing)]
pub fn fuzz_reviews(body: &[u8]) {
    use crate::policy::{
        apiservers::{Apiserver, View, Window},
        holds::{Context, Enforcement, Phase, decide},
        version::{Minor, ServerVersion},
    };

    if let Ok((_, Some(placement))) = review::parse::<pod::Placement<'_>>(body) {
        _ = placement.pod();
    }
    let Ok((_, Some(object))) = review::parse::<NodeObject>(body) else { return };
    let server = Apiserver { address: String::new(), version: ServerVersion::plain(Minor::v1(33)) };
    let (policy, Some(window)) = (Policy::default(), Window::of(&[server], None)) else { return };
    let context = Context {
        policy: &policy,
        view: &View::Settled(window),
        hosts: &Default::default(),
        tally: &Default::default(),
        breaker: &Default::default(),
        enforcement: Enforcement::On,
        trusts_cache: true,
    };
    let record = object.trim(&policy);
    if let Some(marks) = decide(&record.node, Phase::Registering, context).change {
        assert!(!crate::stored::marks::patch(&record.layout, &record.node.marks, &marks, None).is_empty());
    }
}
