//! `POST /nodes`: marks or refuses a Node as it registers.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;

use super::{Webhook, answer::Answer, review::Request};
use crate::{
    index::snapshot::Snapshot,
    policy::{
        holds::{Decision, JoinHolds, Phase, Reason, Standing, Treatment, audit, join},
        nodes::Node,
    },
    serve::canary,
    stored::{
        events::EventKind,
        marks,
        node::{NodeObject, NodeRecord},
        refusals::Refusal,
    },
    text::is_dns_subdomain,
};

/// A cache this fresh shows well enough that a Node does not exist. Were it wrong, the kubelet's next try would pass
/// before its Node is given up for dead.
const RECENT_CONTACT: Duration = Duration::from_secs(30);

enum Ground {
    Mode,
    Limit(JoinHolds),
}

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
    let Some(reason) = &decision.reason else { return admit(&record, decision) };
    if !request.dry_run {
        observer.apiservers.wake();
    }
    // A restarted kubelet registers again, and if refused it stops heartbeating.
    let is_new = observer.snapshot().get(&node.name).is_none();
    if decision.standing == Standing::Held && is_new {
        let ground = ground_to_refuse(webhook, node, reason, &observer.snapshot());
        let cache_is_recent = observer.cache_age().is_some_and(|age| age < RECENT_CONTACT);
        if let Some(ground) = ground
            && webhook.lookups.node_is_absent(&node.name, cache_is_recent).await
        {
            return refuse(webhook, request, node, reason, ground);
        }
        if !request.dry_run {
            webhook.admitted.add(node, &observer.snapshot());
        }
    }
    if decision.standing == Standing::Unenforced && !request.dry_run {
        webhook.metrics.nodes.would_deny.inc();
        if is_new && is_dns_subdomain(&node.name) {
            record_audit(webhook, node, &observer.snapshot());
        }
    }
    admit(&record, decision)
}

fn ground_to_refuse(webhook: &Webhook, node: &Node, reason: &Reason, snapshot: &Snapshot) -> Option<Ground> {
    let ground = match join::treatment(node, reason.skew, &webhook.observer.policy, snapshot.fleet()) {
        Treatment::Hold => return None,
        Treatment::HoldWithinLimit => Ground::Limit(webhook.admitted.limit_reached(node, snapshot)?),
        Treatment::Refuse => Ground::Mode,
    };
    // A control-plane machine whose apiserver is not up yet may show no role either.
    let at_apiserver = node.is_at_any(webhook.observer.apiservers.known().roster.records().keys());
    // The name is still empty if the apiserver is to generate it.
    (!at_apiserver && is_dns_subdomain(&node.name)).then_some(ground)
}

fn refuse(webhook: &Webhook, request: &Request<'_>, node: &Node, reason: &Reason, ground: Ground) -> Answer {
    let (mut message, mut past_limit) = (reason.until("refused"), None);
    if let Ground::Limit(holds) = ground {
        message +=
            &format!("; not held, because the limit on nodes held at join is reached: {holds} (--max-join-holds)");
        past_limit = Some(holds.to_string());
    }
    if !request.dry_run {
        webhook.metrics.rejected_joins.inc();
        webhook
            .refusals
            .note(Refusal { past_limit, ..Refusal::of(EventKind::Refused, node, reason, &message, Timestamp::now()) });
        if webhook.log_budget.spend() {
            tracing::warn!(node = node.name, reason = message, "join refused");
        }
    }
    // 400, not 403: on a 403 the kubelet logs another error instead.
    Answer::deny(StatusCode::BAD_REQUEST, message)
}

fn record_audit(webhook: &Webhook, node: &Node, snapshot: &Snapshot) {
    if let Some((reason, sentence)) = audit::would_have(node, Phase::Registering, snapshot.context(), snapshot.fleet())
    {
        webhook.refusals.note(Refusal::of(EventKind::Audited, node, &reason, &sentence, Timestamp::now()));
    }
}

fn admit(record: &NodeRecord, Decision { standing, reason, change }: Decision) -> Answer {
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
