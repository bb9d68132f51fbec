//! Gives one Node the marks that it should have, and says so.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1;

use crate::{
    api::{Error, OrAbsent, Patch, names},
    feed::now,
    index::Input,
    policy::{
        holds::Decision,
        nodes::{HoldKind, Marks},
    },
    serve::parts::Parts,
    stored::{
        events::EventKind,
        node::{NodeObject, NodeRecord},
    },
    text::printable,
};

const DEADLINE: Duration = Duration::from_secs(5);
/// A Node that changes under each of them comes back through the watch.
const ATTEMPTS: usize = 5;

pub struct Writer(Parts);

impl Writer {
    pub fn new(parts: &Parts) -> Self {
        Self(Parts { client: parts.client.within(DEADLINE), ..parts.clone() })
    }

    /// The resource version that it patched, unless there turned out to be nothing to write.
    pub async fn write(&self, mut record: Arc<NodeRecord>, announce: bool) -> Result<Option<String>, Error> {
        let Parts { client, index, metrics, .. } = &self.0;
        let (path, policy) = (names::object::<v1::Node>(None, &record.node.name), &index.read().policy().clone());
        for _ in 0..ATTEMPTS {
            let decision = index.read().decide(&record);
            let Some(wanted) = &decision.change else { break };
            let error = match client.patch(&path, Patch::Json(&record.patch_to(wanted))).await.or_absent() {
                Ok(None) => break,
                Ok(Some(reply)) => {
                    let written = reply.json::<NodeObject>()?.trim(policy);
                    if written.node.is_tainted() != wanted.taint.is_some() {
                        return Err(Error::Unreadable("another webhook has undone the change of taint".to_owned()));
                    }
                    metrics.writes_ok.inc();
                    if announce {
                        self.announce_change(&record, &decision, wanted);
                    }
                    index.apply(Input::Read(written.into()));
                    return Ok(Some(record.resource_version.clone()));
                }
                Err(error) if error.may_be_stale() => error,
                Err(error) => return Err(error),
            };
            let Some(latest) = client.get::<NodeObject>(&path).await.or_absent()? else { break };
            let latest = latest.trim(policy);
            if latest.resource_version == record.resource_version {
                return Err(error);
            }
            metrics.write_conflicts.inc();
            // The breaker has counted the Node only as the cache has it. Anything new comes through the index.
            if latest.node != record.node {
                index.apply(Input::Read(latest.into()));
                break;
            }
            record = Arc::new(latest);
        }
        Ok(None)
    }

    pub fn announce_join(&self, record: &NodeRecord) {
        let message = record.node.marks.reason.as_deref().unwrap_or("it registered with the guard's taint");
        self.announce(EventKind::Held, record, HoldKind::Join.as_str(), &printable(message, 500));
    }

    /// Whether there was anything to record.
    pub fn record_audit(&self, record: &NodeRecord) -> bool {
        let Some(attempt) = self.0.index.change(|index| index.audit_running(record, now())) else { return false };
        if attempt.is_first {
            self.0.metrics.audited_machines.inc();
            tracing::warn!(node = record.node.name, reason = attempt.record.message, "node audited");
            self.0.outbox.record_once(attempt.record);
        }
        true
    }

    fn announce_change(&self, record: &NodeRecord, decision: &Decision, wanted: &Marks) {
        let node = &record.node;
        let (kind, message) = match (&wanted.reason, decision.unheld) {
            // Only the wording of a hold has changed.
            (Some(_), _) if node.marks.taint.is_some() => return,
            (Some(reason), _) => (EventKind::Held, reason.clone()),
            (None, Some(why)) => (EventKind::Released, why.to_string()),
            (None, None) => {
                (EventKind::Released, format!("kubelet {} now suits every apiserver", node.kubelet_version))
            }
        };
        let at_join = wanted.kind() == Some(HoldKind::Join);
        self.announce(kind, record, if at_join { HoldKind::Join.as_str() } else { &record.resource_version }, &message);
    }

    fn announce(&self, kind: EventKind, record: &NodeRecord, occasion: &str, message: &str) {
        let verb = if kind == EventKind::Held { "held" } else { "released" };
        tracing::info!(node = record.node.name, reason = message, "node {verb}");
        self.0.outbox.announce(kind, record, occasion, message);
    }
}
