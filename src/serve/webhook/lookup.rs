//! Live reads on behalf of a review. Anyone can send reviews, so these share a budget and have a deadline.

use std::time::Duration;

use k8s_openapi::api::core::v1;
use parking_lot::Mutex;
use prometheus::IntCounter;
use tokio::{sync::Semaphore, time::Instant};

use super::pod::Placement;
use crate::{
    api::{Client, Error, OrAbsent, names},
    index::Lookup,
    policy::{holds::PodToPlace, settings::Policy},
    serve::rate_limit::RateLimit,
    stored::node::{NodeObject, NodeRecord},
    text::is_dns_subdomain,
};

/// For all the reads of one review: half of the webhook's default timeout.
pub const DEADLINE: Duration = Duration::from_secs(1);
const PER_SECOND: u32 = 100;
const BURST: u32 = 500;
const AT_ONCE: usize = 32;
/// When the cache has the answer already, a slow apiserver must not make the review time out.
const SPOT_CHECK_DEADLINE: Duration = Duration::from_millis(250);
/// In a scale-up, reads often find Nodes a moment before the watch brings them.
const BETWEEN_DOUBTS: Duration = Duration::from_secs(10);

#[derive(Debug, thiserror::Error)]
pub enum Skipped {
    #[error("its budget for live reads is spent")]
    OverBudget,
    #[error("a live read failed: {0}")]
    Failed(#[from] Error),
}

pub struct Lookups {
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
    pub fn new(client: &Client, skipped: IntCounter) -> Result<Self, Error> {
        let (budget, slots) = (RateLimit::new(PER_SECOND, BURST), Semaphore::new(AT_ONCE));
        Ok(Self {
            client: client.clone(),
            unpooled: client.unpooled()?,
            budget,
            spot_checks: RateLimit::new(5, 20),
            last_doubt: Mutex::default(),
            slots,
            skipped,
        })
    }

    /// For a Node that the cache lacks. Thousands of refused kubelets retry at once, so where the cache can tell, only
    /// a few are read, in case an etcd restore has left it wrong.
    pub async fn existence(&self, name: &str, cache_can_tell: bool) -> Lookup {
        if cache_can_tell && !self.spot_checks.spend() {
            return Lookup::Unanswered;
        }
        let deadline = Instant::now() + if cache_can_tell { SPOT_CHECK_DEADLINE } else { DEADLINE };
        match self.uncached_node(name, deadline, |_| Ok(())).await {
            Ok(Some(())) => Lookup::Found,
            Ok(None) => Lookup::NotFound,
            Err(_) => Lookup::Unanswered,
        }
    }

    /// For a Node that the cache lacks.
    pub async fn node(&self, name: &str, policy: &Policy, deadline: Instant) -> Result<Option<NodeRecord>, Skipped> {
        let trim = |body: &[u8]| serde_json::from_slice(body).map(|node: NodeObject| node.trim(policy));
        self.uncached_node(name, deadline, trim).await
    }

    async fn uncached_node<T>(
        &self,
        name: &str,
        deadline: Instant,
        trim: impl FnOnce(&[u8]) -> serde_json::Result<T>,
    ) -> Result<Option<T>, Skipped> {
        let found = self.read(&[name], names::object::<v1::Node>(None, name), deadline, trim).await?;
        if found.is_some() && self.last_doubt.lock().is_none_or(|at| at.elapsed() >= BETWEEN_DOUBTS) {
            *self.last_doubt.lock() = Some(Instant::now());
            self.client.doubts().raise("a read found a Node that the cache lacks");
        }
        Ok(found)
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
            let reply = match fetch(client).await {
                Err(error) if error.may_be_of_one_server() && budget.spend() => fetch(unpooled).await,
                first_try => first_try,
            }?;
            Ok(reply.map(|reply| trim(&reply.body)).transpose().map_err(Error::from)?)
        };
        // Boxed, since every review would otherwise carry this rarely used future around.
        Box::pin(read).await.inspect_err(|_| skipped.inc())
    }
}
