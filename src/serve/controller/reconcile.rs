//! Gives each queued Node the marks that it should have.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{FutureExt, StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::core::v1::Node;

use super::{events::Recorder, queue::Queue};
use crate::{
    api::{Client, Error, OrAbsent, Patch, names},
    observe::{
        Observer,
        node::{NodeObject, Record},
        snapshot::Update,
    },
    policy::{
        decide::{Decision, Enforcement, Phase, Standing},
        node::{HoldKind, Marks, Role},
    },
    serve::metrics::Metrics,
    stored::events::Kind,
    text::printable,
};

const WRITES_AT_ONCE: usize = 32;
const WRITE_DEADLINE: Duration = Duration::from_secs(5);
const ATTEMPTS: usize = 5;
/// Between two writes to one Node, so that a fight with another controller stays slow.
const REST: Duration = Duration::from_millis(200);
const REST_AFTER_FAILURE: Duration = Duration::from_secs(2);

pub struct Reconciler {
    client: Client,
    observer: Arc<Observer>,
    metrics: Arc<Metrics>,
    events: Recorder,
}

impl Reconciler {
    pub fn new(client: &Client, observer: Arc<Observer>, metrics: Arc<Metrics>) -> Result<Self, Error> {
        Ok(Self { client: client.within(WRITE_DEADLINE), observer, metrics, events: Recorder::new(client)? })
    }

    pub async fn run(&self) {
        let (mut updates, mut queue, mut busy) = (self.observer.updates(), Queue::new(), HashSet::new());
        let (mut writing, mut resting) = (FuturesUnordered::new(), FuturesUnordered::new());
        // The uid of each Node whose join hold has had its Event.
        let mut announced: HashMap<String, String> = HashMap::new();
        self.enqueue_all(&queue);
        loop {
            tokio::select! {
                update = updates.recv() => match update {
                    Ok(Update::Node(name)) => queue.add(name, Duration::ZERO),
                    Ok(Update::All) | Err(_) => self.enqueue_all(&queue),
                },
                Some(name) = queue.next(|name| !busy.contains(name)), if writing.len() < WRITES_AT_ONCE => {
                    let earlier = announced.remove(&name);
                    let Some(record) = self.observer.snapshot().get(&name).map(|entry| entry.record.clone()) else { continue };
                    let held_at_join = record.node.marks.kind() == Some(HoldKind::Join);
                    announced.extend(held_at_join.then(|| (name.clone(), record.uid.clone())));
                    busy.insert(name);
                    writing.push(self.work(record.clone(), held_at_join && earlier.as_ref() != Some(&record.uid)));
                }
                Some((name, done)) = writing.next() => resting.push(tokio::time::sleep(REST).map(move |()| (name, done))),
                Some((name, done)) = resting.next() => {
                    busy.remove(&name);
                    if !done {
                        queue.add(name, Duration::ZERO);
                    }
                }
            }
        }
    }

    fn enqueue_all(&self, queue: &Queue) {
        let snapshot = self.observer.snapshot();
        for record in snapshot.entries().map(|entry| &entry.record) {
            if !record.node.marks.is_empty() || snapshot.decide(record, Phase::Running).change.is_some() {
                queue.add(record.node.name.clone(), Duration::ZERO);
            }
        }
    }

    /// The Node's name, and whether nothing is left to do for it.
    async fn work(&self, record: Arc<Record>, announce_join: bool) -> (String, bool) {
        let name = record.node.name.clone();
        // Here rather than in the webhook, which cannot know whether the Node was stored.
        if announce_join {
            let message = record.node.marks.reason.as_deref().unwrap_or("it registered with the guard's taint");
            self.announce(Kind::Held, &record, "join", &printable(message, 500)).await;
        }
        match self.write(record).await {
            Ok(done) => (name, done),
            Err(error) => {
                self.metrics.write_errors.inc();
                tracing::warn!(node = name, %error, "cannot write the Node");
                // The slot stays taken, which slows everything while the apiserver is refusing.
                tokio::time::sleep(REST_AFTER_FAILURE).await;
                (name, false)
            }
        }
    }

    /// False if the Node kept changing.
    async fn write(&self, mut record: Arc<Record>) -> Result<bool, Error> {
        let path = names::object::<Node>(None, &record.node.name);
        for _ in 0..ATTEMPTS {
            let decision = self.observer.snapshot().decide(&record, Phase::Running);
            let Some(wanted) = &decision.change else { return Ok(true) };
            let error = match self.client.patch(&path, Patch::Json(&record.patch_to(wanted))).await.or_absent() {
                Ok(None) => return Ok(true),
                Ok(Some(_)) => {
                    self.metrics.writes_ok.inc();
                    self.report(&record, &decision, wanted).await;
                    return Ok(true);
                }
                Err(error) if error.may_be_stale() => error,
                Err(error) => return Err(error),
            };
            let Some(latest) = self.client.get::<NodeObject>(&path).await.or_absent()? else { return Ok(true) };
            let latest = latest.trim(&self.observer.policy);
            if latest.resource_version == record.resource_version {
                return Err(error);
            }
            self.metrics.write_conflicts.inc();
            // The breaker has counted the Node only as the cache has it. Anything new comes through the watch.
            if latest.node != record.node {
                return Ok(true);
            }
            record = Arc::new(latest);
        }
        Ok(false)
    }

    async fn report(&self, record: &Record, decision: &Decision, wanted: &Marks) {
        let node = &record.node;
        let (kind, message) = match &wanted.reason {
            // Only the wording of a hold has changed.
            Some(_) if node.marks.taint.is_some() => return,
            Some(reason) => (Kind::Held, reason.clone()),
            None if self.observer.snapshot().context().enforcement == Enforcement::Paused => {
                (Kind::Released, "the guard is paused".to_owned())
            }
            None if node.role != Role::Worker => (Kind::Released, "the node is exempt".to_owned()),
            None if decision.standing != Standing::Held => (Kind::Released, "the guard is in audit mode".to_owned()),
            None => (Kind::Released, format!("kubelet {} now suits every apiserver", node.kubelet_version)),
        };
        self.announce(kind, record, &record.resource_version, &message).await;
    }

    async fn announce(&self, kind: Kind, record: &Record, occasion: &str, message: &str) {
        let verb = if kind == Kind::Held { "held" } else { "released" };
        tracing::info!(node = record.node.name, reason = message, "node {verb}");
        self.events.record(kind, record, occasion, message).await;
    }
}
