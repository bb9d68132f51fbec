//! Gives one Node the marks that it should have, and says so.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1;

use super::events::Recorder;
use crate::{
    api::{Client, Error, OrAbsent, Patch, names},
    feed::Observer,
    policy::{
        holds::{Decision, Enforcement, Phase, Standing, audit},
        nodes::{HoldKind, Marks, Node, Role},
    },
    serve::metrics::Metrics,
    stored::{
        events::EventKind,
        node::{NodeObject, NodeRecord},
        refusals::Refusal,
    },
    text::printable,
};

const DEADLINE: Duration = Duration::from_secs(5);
/// A Node that changes under each of them comes back through the watch.
const ATTEMPTS: usize = 5;

pub struct Writer {
    client: Client,
    observer: Arc<Observer>,
    metrics: Arc<Metrics>,
    events: Recorder,
}

impl Writer {
    pub fn new(client: &Client, observer: Arc<Observer>, metrics: Arc<Metrics>) -> Result<Self, Error> {
        Ok(Self { client: client.within(DEADLINE), observer, metrics, events: Recorder::new(client)? })
    }

    /// False if there turned out to be nothing to write.
    pub async fn write(&self, mut record: Arc<NodeRecord>, phase: Phase, announce: bool) -> Result<bool, Error> {
        let (path, policy) = (names::object::<v1::Node>(None, &record.node.name), &self.observer.policy);
        for _ in 0..ATTEMPTS {
            let decision = self.observer.snapshot().decide(&record, phase);
            let Some(wanted) = &decision.change else { break };
            let error = match self.client.patch(&path, Patch::Json(&record.patch_to(wanted))).await.or_absent() {
                Ok(None) => break,
                Ok(Some(reply)) => {
                    if reply.json::<NodeObject>()?.trim(policy).node.is_tainted() != wanted.taint.is_some() {
                        return Err(Error::Unreadable("another webhook has undone the change of taint".to_owned()));
                    }
                    self.metrics.writes_ok.inc();
                    if announce {
                        self.announce_change(&record, &decision, wanted).await;
                    }
                    return Ok(true);
                }
                Err(error) if error.may_be_stale() => error,
                Err(error) => return Err(error),
            };
            let Some(latest) = self.client.get::<NodeObject>(&path).await.or_absent()? else { break };
            let latest = latest.trim(policy);
            if latest.resource_version == record.resource_version {
                return Err(error);
            }
            self.metrics.write_conflicts.inc();
            // The breaker has counted the Node only as the cache has it. Anything new comes through the watch.
            if latest.node != record.node {
                break;
            }
            record = Arc::new(latest);
        }
        Ok(false)
    }

    pub async fn announce_join(&self, record: &NodeRecord) {
        let message = record.node.marks.reason.as_deref().unwrap_or("it registered with the guard's taint");
        self.announce(EventKind::Held, record, HoldKind::Join.as_str(), &printable(message, 500)).await;
    }

    pub async fn record_audit(&self, node: &Node) {
        let found = {
            let snapshot = self.observer.snapshot();
            audit::would_have(node, Phase::Running, snapshot.context(), snapshot.fleet())
        };
        let Some((reason, sentence)) = found else { return };
        let audited = Refusal::of(EventKind::Audited, node, &reason, &sentence, Timestamp::now());
        if self.events.create(&audited.to_event()).await {
            self.metrics.audited_machines.inc();
            tracing::warn!(node = node.name, reason = audited.message, "node audited");
        }
    }

    async fn announce_change(&self, record: &NodeRecord, decision: &Decision, wanted: &Marks) {
        let node = &record.node;
        let (enforcement, role) = {
            let snapshot = self.observer.snapshot();
            (snapshot.context().enforcement, snapshot.context().view.role_of(node))
        };
        let (kind, message) = match &wanted.reason {
            // Only the wording of a hold has changed.
            Some(_) if node.marks.taint.is_some() => return,
            Some(reason) => (EventKind::Held, reason.clone()),
            None if enforcement == Enforcement::Paused => (EventKind::Released, "the guard is paused".to_owned()),
            None if role != Role::Worker => (EventKind::Released, "the node is exempt".to_owned()),
            None if decision.standing != Standing::Held => {
                (EventKind::Released, "the guard is in audit mode".to_owned())
            }
            None => (EventKind::Released, format!("kubelet {} now suits every apiserver", node.kubelet_version)),
        };
        let at_join = wanted.kind() == Some(HoldKind::Join);
        self.announce(kind, record, if at_join { HoldKind::Join.as_str() } else { &record.resource_version }, &message)
            .await;
    }

    async fn announce(&self, kind: EventKind, record: &NodeRecord, occasion: &str, message: &str) {
        let verb = if kind == EventKind::Held { "held" } else { "released" };
        tracing::info!(node = record.node.name, reason = message, "node {verb}");
        self.events.record(kind, record, occasion, message).await;
    }
}
