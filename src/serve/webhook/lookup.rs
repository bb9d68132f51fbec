//! Live reads on behalf of a review. Reviews can come by the thousand, so these share a budget and have a deadline.

use std::time::Duration;

use futures::future::select_ok;
use k8s_openapi::api::core::v1;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::{sync::Semaphore, time::Instant};

use super::pod::Placement;
use crate::{
    api::{Client, Error, OrAbsent, names},
    feed::SharedIndex,
    index::Lookup,
    policy::{holds::PodToPlace, nodes::Node},
    serve::rate_limit::RateLimit,
    stored::{
        events,
        node::{NodeObject, NodeRecord},
        refusals::Refusal,
    },
    text::is_dns_subdomain,
};

/// For all the reads of one review: half of the webhook's default timeout.
pub const DEADLINE: Duration = Duration::from_secs(1);
/// A pooled connection to a frozen apiserver would take up the whole deadline.
const SECOND_TRY_AFTER: Duration = Duration::from_millis(300);
const PER_SECOND: u32 = 100;
const BURST: u32 = 500;
const AT_ONCE: usize = 32;
/// When the cache has the answer already, a slow apiserver must not make the review time out.
const SPOT_CHECK_DEADLINE: Duration = Duration::from_millis(250);
/// In a scale-up, reads often find Nodes a moment before the watch brings them.
const WATCH_LAG: Duration = Duration::from_secs(5);
const BETWEEN_DOUBTS: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Skipped {
    #[error("its budget for live reads is spent")]
    OverBudget,
    #[error("a live read failed: {0}")]
    Failed(#[from] Error),
}

pub struct Lookups {
    index: SharedIndex,
    client: Client,
    /// For a second try: every pooled connection may lead to the apiserver that failed the first.
    unpooled: Client,
    budget: RateLimit,
    spot_checks: RateLimit,
    last_doubt: Mutex<Option<Instant>>,
    slots: Semaphore,
    skipped: IntCounter,
}

impl Lookups {
    pub fn new(index: SharedIndex, client: &Client, skipped: IntCounter) -> Result<Self, Error> {
        let (budget, slots) = (RateLimit::new(PER_SECOND, BURST), Semaphore::new(AT_ONCE));
        Ok(Self {
            index,
            client: client.clone(),
            unpooled: client.unpooled()?,
            budget,
            spot_checks: RateLimit::new(5, 20),
            last_doubt: Mutex::default(),
            slots,
            skipped,
        })
    }

    /// For a Node that the cache lacks. Thousands of refused kubelets retry at once, so of those that are known to
    /// be absent only a few are read, in case an etcd restore has brought one back.
    pub async fn existence(&self, name: &str, is_known_absent: bool) -> Lookup {
        if is_known_absent && !self.spot_checks.spend() {
            return Lookup::Unanswered;
        }
        let deadline = Instant::now() + if is_known_absent { SPOT_CHECK_DEADLINE } else { DEADLINE };
        match self.node(name, deadline).await {
            Ok(Some(_)) => Lookup::Found,
            Ok(None) => Lookup::NotFound,
            Err(_) => Lookup::Unanswered,
        }
    }

    pub async fn node(&self, name: &str, deadline: Instant) -> Result<Option<NodeRecord>, Skipped> {
        let policy = self.index.read().policy().clone();
        let trim = |body: &[u8]| serde_json::from_slice(body).map(|node: NodeObject| node.trim(&policy));
        let found = self.read(&[name], names::object::<v1::Node>(None, name), deadline, trim).await?;
        let is_missed = found.as_ref().is_some_and(|record| self.should_be_cached(record));
        if is_missed && self.last_doubt.lock().is_none_or(|at| at.elapsed() >= BETWEEN_DOUBTS) {
            *self.last_doubt.lock() = Some(Instant::now());
            self.client.doubts().raise("a read found a Node that the cache lacks");
        }
        Ok(found)
    }

    /// A cache that is in doubt already gains nothing from being told so again.
    fn should_be_cached(&self, record: &NodeRecord) -> bool {
        let age = record.created.map(|created| self.client.now().duration_since(created).unsigned_abs());
        age.is_none_or(|age| age > WATCH_LAG) && self.index.read().context().trusts_cache
    }

    /// The record of its refusals so far, if that can be read.
    pub async fn refusal(&self, machine: &Node) -> Option<Box<Refusal>> {
        let path = format!("{}/{}", events::collection(), Refusal::refusal_event_name(machine));
        let event = self.read(&[], path, Instant::now() + DEADLINE / 2, |body| serde_json::from_slice(body)).await;
        Refusal::from_event(&event.ok()??).map(Box::new)
    }

    pub async fn pod(&self, namespace: &str, name: &str, deadline: Instant) -> Result<Option<PodToPlace>, Skipped> {
        let trim = |body: &[u8]| serde_json::from_slice(body).and_then(|pod: Placement<'_>| pod.pod());
        self.read(&[namespace, name], names::object::<v1::Pod>(Some(namespace), name), deadline, trim).await
    }

    async fn read<T>(
        &self,
        names: &[&str],
        path: String,
        deadline: Instant,
        trim: impl FnOnce(&[u8]) -> serde_json::Result<T>,
    ) -> Result<Option<T>, Skipped> {
        // Nothing can exist under such a name, and it must not reach a URL.
        if !names.iter().all(|name| is_dns_subdomain(name)) {
            return Ok(None);
        }
        let Lookups { client, unpooled, budget, slots, skipped, .. } = self;
        let time_left = || deadline.saturating_duration_since(Instant::now());
        let fetch = |client: &Client| {
            let (client, path) = (client.within(time_left()), &path);
            async move { client.fetch(path).await.or_absent() }
        };
        let read = async {
            let slot = budget.spend().then(|| tokio::time::timeout_at(deadline, slots.acquire()));
            let _slot = slot.ok_or(Skipped::OverBudget)?.await.map_err(|_| Skipped::OverBudget)?;
            let mut first_try = Box::pin(fetch(client));
            let reply = match tokio::time::timeout(SECOND_TRY_AFTER, &mut first_try).await {
                Ok(Err(error)) if error.may_be_of_one_server() && budget.spend() => fetch(unpooled).await,
                Ok(reply) => reply,
                Err(_) if budget.spend() => {
                    select_ok([first_try, Box::pin(fetch(unpooled))]).await.map(|(reply, _)| reply)
                }
                Err(_) => first_try.await,
            }?;
            Ok(reply.map(|reply| trim(&reply.body)).transpose().map_err(Error::from)?)
        };
        // Boxed, since every review would otherwise carry this rarely used future around.
        Box::pin(read).await.inspect_err(|_| skipped.inc())
    }
}
