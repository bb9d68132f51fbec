//! Marks or refuses a Node as it registers.

use http::StatusCode;

use super::{Webhook, answer::Answer, review::Request};
use crate::{
    feed::now,
    index::{Admission, Attempt, Lookup, Registration},
    policy::holds::{Decision, Standing},
    serve::canary,
    stored::{
        marks,
        node::{NodeObject, NodeRecord},
    },
};

pub async fn review(webhook: &Webhook, request: &Request<'_>, object: NodeObject) -> Answer {
    match (&*request.kind, &*request.operation) {
        ("Node", "CREATE") => {}
        ("ConfigMap", "UPDATE") if request.dry_run => return Answer::allow().warning(canary::ANSWER.to_owned()),
        _ => return Answer::unexpected(),
    }
    let record = object.trim(&webhook.policy);
    let needs_event = webhook.index.read().needs_record_of(&record.node);
    let event = if needs_event { webhook.lookups.refusal(&record.node).await } else { None };
    let registration = Registration { node: &record.node, dry_run: request.dry_run, record: event.as_deref() };
    let mut lookup = Lookup::NotTried;
    loop {
        match webhook.index.change(|index| index.register(registration, lookup, now())) {
            Admission::LookUp { is_known_absent } => {
                lookup = webhook.lookups.existence(&record.node.name, is_known_absent).await;
            }
            Admission::Refuse { message, attempt } => {
                attempt.inspect(|attempt| note_refusal(webhook, attempt, &message));
                // 400, not 403: on a 403 the kubelet logs another error instead.
                return Answer::deny(StatusCode::BAD_REQUEST, message);
            }
            Admission::Admit { decision, attempt } => {
                if decision.standing == Standing::Unenforced && !request.dry_run {
                    webhook.metrics.nodes.would_deny.inc();
                }
                attempt.inspect(|attempt| note_audit(webhook, attempt));
                tracing::debug!(node = record.node.name, standing = decision.standing.as_str(), "join admitted");
                return admit(&record, decision);
            }
        }
    }
}

fn note_refusal(webhook: &Webhook, attempt: &Attempt, message: &str) {
    webhook.metrics.rejected_joins.inc();
    webhook.metrics.rejected_machines.inc_by(attempt.is_first.into());
    if webhook.log_budget.spend() {
        tracing::warn!(node = attempt.record.name, reason = message, "join refused");
    }
    report(webhook, attempt);
}

fn note_audit(webhook: &Webhook, attempt: &Attempt) {
    webhook.metrics.audited_machines.inc_by(attempt.is_first.into());
    if attempt.is_first && webhook.log_budget.spend() {
        tracing::warn!(node = attempt.record.name, reason = attempt.record.message, "node audited");
    }
    report(webhook, attempt);
}

fn report(webhook: &Webhook, attempt: &Attempt) {
    if webhook.outbox.offer(attempt) {
        webhook.index.change(|index| index.note_reported(&attempt.record, now()));
    }
}

fn admit(record: &NodeRecord, Decision { standing, reason, change, .. }: Decision) -> Answer {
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
