//! Leader election: a compare-and-swap loop over a Lease.
//!
//! Expiry goes by how long this replica has watched the Lease stand still, never by another machine's clock.

use std::time::{Duration, Instant};

use jiff::Timestamp;
use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::api::{
    Client, Error, OrAbsent,
    names::{self, GUARD},
};

/// Short, so that a new leader's taints come within the 10 s for which binds wait for them.
const LEASE_SECONDS: u8 = 8;
/// A leader stops writing this long after it began its last renewal: before anyone else may start.
const TENURE: Duration = Duration::from_secs(6);
const RENEW_INTERVAL: Duration = Duration::from_secs(2);
const POLL_INTERVAL: Duration = Duration::from_millis(750);
/// The slowest renewal that can still keep a term unbroken.
const DEADLINE: Duration = Duration::from_secs(3);

/// Until when this replica may write.
#[derive(Clone)]
pub struct Leadership(watch::Receiver<Option<Instant>>);

pub struct Elector {
    client: Client,
    namespace: String,
    identity: String,
    until: watch::Sender<Option<Instant>>,
    /// The Lease's version, and when it was first seen.
    seen: Option<(Option<String>, Instant)>,
    /// As this replica last wrote it, so that a renewal is one request.
    written: Option<Lease>,
}

impl Leadership {
    pub fn is_held(&self) -> bool {
        is_running(*self.0.borrow())
    }

    /// Runs `work` during each term as leader, and drops it the moment that the term ends.
    pub async fn during_each_term<F: Future<Output = ()>>(mut self, work: impl Fn() -> F) {
        while self.0.wait_for(|until| is_running(*until)).await.is_ok() {
            tokio::select! {
                biased;
                () = self.lost() => {}
                () = work() => {}
            }
        }
        // The elector has retired, and the process is about to end.
        std::future::pending().await
    }

    async fn lost(&mut self) {
        loop {
            let until = *self.0.borrow_and_update();
            let Some(until) = until.filter(|until| Instant::now() < *until) else { return };
            if let Ok(Err(_)) = tokio::time::timeout_at(until.into(), self.0.changed()).await {
                return;
            }
        }
    }
}

fn is_running(until: Option<Instant>) -> bool {
    until.is_some_and(|until| Instant::now() < until)
}

impl Elector {
    pub fn new(client: &Client, namespace: &str, identity: &str) -> Self {
        let (namespace, identity) = (namespace.to_owned(), identity.to_owned());
        Self {
            client: client.within(DEADLINE),
            namespace,
            identity,
            until: watch::Sender::new(None),
            seen: None,
            written: None,
        }
    }

    pub fn leadership(&self) -> Leadership {
        Leadership(self.until.subscribe())
    }

    /// Campaigns until `retire`, then hands the Lease over.
    pub async fn run(mut self, retire: CancellationToken) {
        let mut failing = false;
        while !retire.is_cancelled() {
            let (started, led) = (Instant::now(), self.leadership().is_held());
            let result = self.campaign().await;
            match &result {
                Ok(leads) => _ = self.until.send_replace(leads.then_some(started + TENURE)),
                Err(error) if failing || error.is(http::StatusCode::CONFLICT) => {}
                Err(error) => tracing::warn!(%error, "cannot reach the Lease"),
            }
            failing = result.is_err();
            if led != self.leadership().is_held() {
                tracing::info!(identity = self.identity, leader = !led, "leadership changed");
            }
            let pause = if matches!(result, Ok(true)) { RENEW_INTERVAL } else { POLL_INTERVAL };
            retire.run_until_cancelled(tokio::time::sleep_until((started + pause).into())).await;
        }
        self.until.send_replace(None);
        if let Err(error) = self.hand_over().await {
            tracing::warn!(%error, "cannot hand the Lease over; it will run out");
        }
    }

    /// Whether this replica now holds the Lease.
    async fn campaign(&mut self) -> Result<bool, Error> {
        let stored = match self.written.take() {
            Some(lease) => Some(lease),
            None => self.client.get::<Lease>(&self.path()).await.or_absent()?,
        };
        let Some(mut lease) = stored else {
            let lease = Lease { metadata: names::own_metadata(GUARD), spec: Some(self.claimed(LeaseSpec::default())) };
            return self.client.create(&names::collection::<Lease>(Some(&self.namespace)), &lease).await.map(|_| true);
        };
        let version = &lease.metadata.resource_version;
        self.seen.take_if(|(seen, _)| seen != version);
        let still_for = self.seen.get_or_insert_with(|| (version.clone(), Instant::now())).1.elapsed();
        let spec = lease.spec.unwrap_or_default();
        let holder = spec.holder_identity.as_deref().unwrap_or_default();
        let duration = spec.lease_duration_seconds.and_then(|seconds| u64::try_from(seconds).ok());
        let expired = still_for >= Duration::from_secs(duration.unwrap_or(LEASE_SECONDS.into()));
        if !holder.is_empty() && holder != self.identity && !expired {
            return Ok(false);
        }
        lease.spec = Some(self.claimed(spec));
        self.written = Some(self.client.replace(&self.path(), &lease).await?.json()?);
        Ok(true)
    }

    fn claimed(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(Timestamp::now()));
        if spec.holder_identity.as_ref() != Some(&self.identity) {
            spec.holder_identity = Some(self.identity.clone());
            spec.acquire_time.clone_from(&now);
            spec.lease_transitions = Some(spec.lease_transitions.map_or(0, |count| count.saturating_add(1)));
        }
        LeaseSpec { renew_time: now, lease_duration_seconds: Some(LEASE_SECONDS.into()), ..spec }
    }

    async fn hand_over(&self) -> Result<(), Error> {
        let Some(mut lease) = self.client.get::<Lease>(&self.path()).await.or_absent()? else { return Ok(()) };
        if lease.spec.get_or_insert_default().holder_identity.take().as_ref() == Some(&self.identity) {
            self.client.replace(&self.path(), &lease).await?;
        }
        Ok(())
    }

    fn path(&self) -> String {
        names::object::<Lease>(Some(&self.namespace), GUARD)
    }
}
