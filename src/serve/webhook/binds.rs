//! Keeps ordinary pods off held nodes, by whichever of the three ways they come.

use http::StatusCode;
use tokio::time::Instant;

use super::{
    Webhook,
    answer::Answer,
    lookup::{DEADLINE, Skipped},
    pod::Placement,
    review::Request,
};
use crate::{feed::now, index::Input, policy::holds::Gate, stored::denial, text::printable};

pub async fn review(webhook: &Webhook, request: &Request<'_>, object: &Placement<'_>) -> Answer {
    let (node, pod) = match (&*request.kind, &*request.operation) {
        ("Binding", "CREATE") if !object.target.name.is_empty() => (&*object.target.name, None),
        ("Pod", "CREATE") if object.spec.node_name.is_empty() => return Answer::allow(),
        ("Pod", "CREATE") => match object.pod() {
            Ok(pod) if pod.belongs_on_any_node => return Answer::allow(),
            // Parsed again if the gate is closed, so that its lists are not kept during a live read.
            Ok(_) => (object.spec.node_name.as_str(), Some(object)),
            Err(_) => return Answer::unexpected(),
        },
        _ => return Answer::unexpected(),
    };
    tracing::debug!(node = printable(node, 253), pod = printable(&request.name, 253), "reviewing a bind");
    judge(webhook, request, node, pod).await.unwrap_or_else(|skipped| Answer::unchecked(&skipped.to_string()))
}

async fn judge(
    webhook: &Webhook,
    request: &Request<'_>,
    node: &str,
    pod: Option<&Placement<'_>>,
) -> Result<Answer, Skipped> {
    let now = Instant::now();
    let deadline = now + DEADLINE;
    let may_be_released = webhook.index.read().may_be_released(node);
    if may_be_released && let Ok(Some(record)) = webhook.lookups.node(node, deadline).await {
        webhook.index.apply(Input::Read(record.into()));
    }
    let cached = webhook.index.read().gate(node, now.into_std());
    let gate = match cached {
        Some(gate) => gate,
        None => live_gate(webhook, node, deadline).await?,
    };
    let (taint, fact, skew) = match gate {
        Gate::Open => return Ok(Answer::allow()),
        Gate::Overdue => return Ok(Answer::unchecked("the node is outside the skew policy, but its taint is overdue")),
        Gate::WouldClose => {
            webhook.metrics.binds.would_deny.inc_by(u64::from(!request.dry_run));
            return Ok(Answer::allow().audited("audited", Some("the node would be held".to_owned())));
        }
        Gate::Closed { taint, why, skew } => (taint, denial::fact(node, &why), skew),
    };
    // A Binding has no tolerations or owners. If its pod is gone, the apiserver will say so.
    let pod = match pod {
        Some(pod) => pod.pod().ok(),
        None => webhook.lookups.pod(&request.namespace, &request.name, deadline).await?,
    };
    if pod.is_none_or(|pod| pod.may_pass(&taint)) {
        return Ok(Answer::allow().audited("tolerated", Some(fact)));
    }
    if !request.dry_run {
        webhook.metrics.denied_binds.inc();
        if webhook.log_budget.spend() {
            let (namespace, pod) = (printable(&request.namespace, 63), printable(&request.name, 253));
            tracing::info!(namespace, pod, reason = fact, "bind denied");
        }
    }
    Ok(Answer::deny(StatusCode::FORBIDDEN, denial::message(&fact, &taint, skew)))
}

async fn live_gate(webhook: &Webhook, node: &str, deadline: Instant) -> Result<Gate, Skipped> {
    let record = webhook.lookups.node(node, deadline).await?;
    Ok(record.map_or(Gate::Open, |record| webhook.index.read().gate_of_uncached(&record, now())))
}
