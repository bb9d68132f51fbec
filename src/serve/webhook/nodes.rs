//! `POST /nodes`: marks or refuses a Node as it registers.

use std::time::Instant;

use http::StatusCode;
use jiff::Timestamp;

use super::{Webhook, answer::Answer, review::Request};
use crate::{
    observe::node::{NodeObject, Record},
    policy::{
        decide::{Decision, Phase, Standing},
        reason::Reason,
    },
    serve::canary,
    stored::{marks, refusals::Refusal},
    text::is_dns_subdomain,
};

pub async fn review(webhook: &Webhook, request: &Request<'_>, object: NodeObject) -> Answer {
    match (&*request.kind, &*request.operation) {
        ("Node", "CREATE") => {}
        ("ConfigMap", "UPDATE") if request.dry_run => return Answer::allow().warning(canary::ANSWER.to_owned()),
        _ => return Answer::unexpected(),
    }
    let observer = &webhook.observer;
    let record = object.trim(&observer.policy);
    let node = &record.node;
    let decision = observer.snapshot().decide(&record, Phase::Registering);
    let refusal = decision.refusal(node, &observer.policy, observer.apiservers.known().roster.records().keys());
    // The name is still empty if the apiserver is to generate it.
    if let Some(reason) = refusal.filter(|_| is_dns_subdomain(&node.name)) {
        // A restarted kubelet registers again, and if refused it stops heartbeating. Only a live read
        // can say that there is no such Node; without one, the node is tainted instead.
        let cached = observer.snapshot().get(&node.name).is_some();
        if !cached && let Ok(None) = webhook.lookups.begin(Instant::now()).node(&node.name, &observer.policy).await {
            return refuse(webhook, request, &record, reason);
        }
    }
    if decision.standing == Standing::Audited && !request.dry_run {
        webhook.metrics.nodes.would_deny.inc();
    }
    admit(&record, decision)
}

fn refuse(webhook: &Webhook, request: &Request<'_>, record: &Record, reason: &Reason) -> Answer {
    if !request.dry_run {
        webhook.metrics.rejected_joins.inc();
        webhook.refusals.note(Refusal::new(&record.node, reason, Timestamp::now()));
        if webhook.log_budget.spend() {
            tracing::warn!(node = record.node.name, %reason, "join refused");
        }
    }
    // 400, not 403: on a 403 the kubelet logs another error instead.
    Answer::deny(StatusCode::BAD_REQUEST, reason.until("refused"))
}

fn admit(record: &Record, Decision { standing, reason, change }: Decision) -> Answer {
    let mut answer = Answer::allow();
    if let Some(wanted) = &change {
        answer = answer.patched(&marks::patch(&record.layout, &record.node.marks, wanted, None));
    }
    let reason = reason.map(|reason| reason.to_string());
    if let Some(reason) = &reason {
        answer = answer.warning(format!("kube-skew-guard: node is {}: {reason}", standing.as_str()));
    }
    answer.audited(standing.as_str(), reason)
}
