//! Leader election: a compare-and-swap loop over a Lease.
//!
//! Expiry goes by how long this replica has watched the Lease stand still, never by another machine's clock.

mod standby;
#[cfg(test)]
mod tests;

use std::time::Duration;

use k8s_openapi::{
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::MicroTime,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep_until, timeout_at},
};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{Client, Error, OrAbsent, names, names::GUARD},
    failure::LastingFailure,
    text::printable,
};
use standby::Standby;

/// Short, so that a new leader's taints come within the 10 s for which binds wait for them.
const LEASE_SECONDS: u8 = 8;
/// Whatever another holder claims, a Lease that has stood still for this long is free.
const MOST_TRUSTED_SECONDS: u8 = 30;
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
    /// Another holder's Lease, as last seen.
    rival: Option<Rival>,
    /// As this replica last wrote it, so that a renewal is one request.
    written: Option<Lease>,
    /// The resource version of the Lease as last seen.
    version: Option<u64>,
}

struct Rival {
    holder: String,
    seconds: Option<i32>,
    version: Option<String>,
    expiry: Instant,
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
            if let Ok(Err(_)) = timeout_at(until, self.0.changed()).await {
                return;
            }
        }
    }
}

fn version_of(lease: &Lease) -> Option<u64> {
    lease.metadata.resource_version.as_ref()?.parse().ok()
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
            rival: None,
            written: None,
            version: None,
        }
    }

    pub fn leadership(&self) -> Leadership {
        Leadership(self.until.subscribe())
    }

    /// Campaigns until `retire`, then hands the Lease over.
    pub async fn run(mut self, retire: CancellationToken) {
        let (mut standby, mut news) = (None, None);
        let mut failure = LastingFailure::new("cannot reach the Lease");
        while !retire.is_cancelled() {
            let (started, led) = (Instant::now(), self.leadership().is_held());
            let result = self.campaign(news.take()).await;
            match &result {
                Ok(leads) => {
                    self.until.send_replace(leads.then_some(started + TENURE));
                    failure.ended();
                }
                Err(error) if error.is(http::StatusCode::CONFLICT) => {}
                Err(error) => failure.failed(error),
            }
            if led != self.leadership().is_held() {
                tracing::info!(identity = self.identity, leader = !led, "leadership changed");
            }
            let pause = async {
                match result {
                    Ok(true) => {
                        standby = None;
                        sleep_until(started + RENEW_INTERVAL).await;
                    }
                    Ok(false) => {
                        let standby = standby.get_or_insert_with(|| Standby::start(self.unpooled(), &self.namespace));
                        let expiry = self.rival.as_ref().map_or(started, |rival| rival.expiry);
                        news = standby.next(started + POLL_INTERVAL, expiry).await;
                    }
                    Err(_) => sleep_until(started + POLL_INTERVAL).await,
                }
            };
            retire.run_until_cancelled(pause).await;
        }
        self.until.send_replace(None);
        if let Err(error) = self.hand_over().await {
            tracing::warn!(%error, "cannot hand the Lease over; it will run out");
        }
    }

    /// Whether this replica now holds the Lease. If `news` is out of date, the write conflicts.
    async fn campaign(&mut self, news: Option<Lease>) -> Result<bool, Error> {
        // After a time on the watch, the pooled connections may lead to an apiserver that has since frozen.
        let writer = if news.is_some() { self.unpooled() } else { self.client.clone() };
        let stored = match self.written.take().or(news) {
            Some(lease) => {
                self.version = version_of(&lease);
                Some(lease)
            }
            None => self.client.get(&self.path()).await.or_absent()?.inspect(|lease| self.note_in_etcd(lease)),
        };
        let reply = match stored {
            Some(lease) if self.is_anothers(&lease) => return Ok(false),
            Some(Lease { metadata, spec }) => {
                let spec = Some(self.claimed(spec.unwrap_or_default()));
                writer.replace(&self.path(), &Lease { metadata, spec }).await?
            }
            None => {
                let spec = Some(self.claimed(LeaseSpec::default()));
                writer.create_named(&self.namespace, Lease { metadata: names::own_metadata(GUARD), spec }).await?
            }
        };
        let written = reply.json()?;
        self.note_in_etcd(&written);
        self.written = Some(written);
        self.rival = None;
        Ok(true)
    }

    /// The Lease changes every few seconds, so an etcd restore shows here first, even through an apiserver whose cache
    /// is stale, and before the restored cluster has overtaken the watches.
    fn note_in_etcd(&mut self, lease: &Lease) {
        let before = std::mem::replace(&mut self.version, version_of(lease));
        if self.version < before {
            self.client.doubts().went_back(&self.path());
        }
    }

    fn is_anothers(&mut self, lease: &Lease) -> bool {
        let spec = lease.spec.clone().unwrap_or_default();
        let Some(holder) = spec.holder_identity.filter(|holder| !holder.is_empty() && *holder != self.identity) else {
            return false;
        };
        let (seconds, version) = (spec.lease_duration_seconds, lease.metadata.resource_version.clone());
        if self.rival.as_ref().is_none_or(|rival| rival.version != version) {
            // No less than its own, or an edit could start a term before the last has ended.
            let trusted = seconds.unwrap_or_default().clamp(LEASE_SECONDS.into(), MOST_TRUSTED_SECONDS.into());
            match printable(&holder, 253) {
                _ if self.rival.as_ref().is_some_and(|rival| rival.holder == holder && rival.seconds == seconds) => {}
                holder if seconds == Some(LEASE_SECONDS.into()) => tracing::info!(holder, "another holds the Lease"),
                holder => tracing::warn!(
                    holder,
                    seconds,
                    "the Lease was not written by this guard; no replica leads until it goes {trusted} s without renewal"
                ),
            }
            let expiry = Instant::now() + Duration::from_secs(trusted.unsigned_abs().into());
            self.rival = Some(Rival { holder, seconds, version, expiry });
        }
        self.rival.as_ref().is_some_and(|rival| Instant::now() < rival.expiry)
    }

    fn unpooled(&self) -> Client {
        self.client.unpooled().map_or_else(|_| self.client.clone(), |client| client.within(DEADLINE))
    }

    fn claimed(&self, mut spec: LeaseSpec) -> LeaseSpec {
        let now = Some(MicroTime(self.client.now()));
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
