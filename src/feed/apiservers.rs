//! Finds every apiserver's address and keeps asking each.

use std::{
    collections::HashSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use k8s_openapi::api::discovery::v1::EndpointSlice;
use tokio::{
    sync::{Notify, watch},
    time::{Instant, MissedTickBehavior},
};

use super::probe;
use crate::{
    api::{
        Client, Error,
        follow::{Query, follow_one, hold},
        names::DEFAULT_NAMESPACE,
    },
    policy::{
        apiservers::{LastProbe, Origin, Roster, Timing},
        version::ServerVersion,
    },
    stored::status::StoredStatus,
};

const SLICE: &str = "kubernetes";
const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// At rest, for the guard's own server: only new connections show what a balancer hides. Short enough that the view
/// stays settled.
const SAMPLE_INTERVAL_AT_REST: Duration = Duration::from_secs(3);
/// At rest, how long each connection is kept. An address is asked whenever it gets a new one.
const CONNECTION_LENGTH: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Discovery {
    pub timing: Timing,
    /// From `--apiserver`, as `host:port`.
    pub named: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Known {
    pub roster: Roster,
    pub slice: Slice,
}

#[derive(Clone, Debug)]
pub enum Slice {
    Pending,
    Unreadable(Error),
    /// With the time of its last change since it was made, by the server's clock.
    Read(Option<jiff::Timestamp>),
}

#[derive(Clone)]
pub struct Apiservers {
    own: Client,
    known: Arc<watch::Sender<Known>>,
}

impl Known {
    pub fn slice_error(&self) -> Option<String> {
        if let Slice::Unreadable(error) = &self.slice { Some(error.to_string()) } else { None }
    }

    pub fn first_round_done(&self) -> bool {
        !matches!(self.slice, Slice::Pending) && self.roster.first_round_done()
    }
}

impl Apiservers {
    /// `stored` is for a command. A guard calls `restore`.
    pub fn new(client: &Client, discovery: &Discovery, stored: Option<&StoredStatus>) -> Result<Self, Error> {
        let now = Instant::now().into_std();
        let mut roster = Roster::new(discovery.timing);
        roster.add(&client.server(), Origin::Configured, now);
        for address in &discovery.named {
            roster.add(address, Origin::Named, now);
        }
        if let Some(StoredStatus { published: Some(published), age, .. }) = stored {
            roster.recall(&published.apiservers, *age, now);
        }
        Ok(Self {
            own: client.unpooled()?,
            known: Arc::new(watch::Sender::new(Known { roster, slice: Slice::Pending })),
        })
    }

    pub fn restore(&self, stored: &StoredStatus) {
        if let Some(published) = &stored.published {
            let now = Instant::now().into_std();
            self.known.send_modify(|known| known.roster.restore(&published.apiservers, stored.age, now));
        }
    }

    pub fn known(&self) -> watch::Ref<'_, Known> {
        self.known.borrow()
    }

    /// Wakes after every probe.
    pub fn subscribe(&self) -> watch::Receiver<Known> {
        self.known.subscribe()
    }

    /// Goes back to asking twice a second.
    pub fn wake(&self) {
        self.change_pace(Roster::wake);
    }

    pub fn rest_if_calm(&self, nodes_are_calm: bool, after: Duration) {
        self.change_pace(|roster, now| roster.rest_if_calm(nodes_are_calm, after, now));
    }

    fn change_pace(&self, change: impl FnOnce(&mut Roster, std::time::Instant)) {
        self.known.send_if_modified(|Known { roster, .. }| {
            let was_resting = roster.is_resting();
            change(roster, Instant::now().into_std());
            roster.is_resting() != was_resting
        });
    }

    pub async fn until_resting_is(&self, resting: bool) {
        _ = self.subscribe().wait_for(|known| known.roster.is_resting() == resting).await;
    }

    pub async fn run(self) {
        let discover = follow_one(self.own.clone(), Some(DEFAULT_NAMESPACE), SLICE, |slice| self.take_slice(slice));
        tokio::join!(discover, self.probe_all());
    }

    fn take_slice(&self, slice: Result<Option<EndpointSlice>, Error>) {
        self.known.send_modify(|known| match slice {
            Ok(slice) => {
                let slice = slice.unwrap_or_default();
                known.roster.set_listed(&addresses(&slice), Instant::now().into_std());
                let writes = slice.metadata.managed_fields.iter().flatten().filter_map(|entry| entry.time.as_ref());
                let changed = writes.map(|time| time.0).max().filter(|_| slice.metadata.generation > Some(1));
                known.slice = Slice::Read(changed);
            }
            Err(_) if matches!(known.slice, Slice::Read(_)) => known.roster.wake(Instant::now().into_std()),
            Err(error) => known.slice = Slice::Unreadable(error),
        });
    }

    /// Each address has a loop of its own, so that one that hangs delays no other.
    async fn probe_all(&self) {
        let mut changes = self.subscribe();
        let epoch = Instant::now();
        let mut probed = HashSet::new();
        let mut loops = FuturesUnordered::new();
        loop {
            for address in changes.borrow_and_update().roster.records().keys() {
                if probed.insert(address.clone()) {
                    loops.push(self.probe_until_dropped(address.clone(), epoch));
                }
            }
            tokio::select! {
                _ = changes.changed() => {}
                Some(address) = loops.next() => {
                    probed.remove(&address);
                }
            }
        }
    }

    async fn probe_until_dropped(&self, address: String, epoch: Instant) -> String {
        let client = if address == self.own.server() { Ok(self.own.clone()) } else { self.own.unpooled_at(&address) };
        let ask_now = Notify::new();
        tokio::select! {
            () = self.probe(&address, &client, epoch, &ask_now) => {}
            () = self.keep_connection(&address, &client, &ask_now) => {}
        }
        address
    }

    /// At rest, a watch on each apiserver's own address tells of a restart at once. Never returns.
    async fn keep_connection(&self, address: &str, client: &Result<Client, Error>, ask_now: &Notify) {
        let query = Query::all::<EndpointSlice>(Some(DEFAULT_NAMESPACE)).named(SLICE);
        loop {
            self.until_resting_is(true).await;
            let is_direct = self.known().roster.records().get(address).is_some_and(|r| r.origin.is_direct(r.listed));
            let keep = async {
                let client = client.as_ref().map_err(Error::clone)?;
                let ended = hold(client, &query, CONNECTION_LENGTH).await?;
                // Only now, so that no restart can fall between the answer and the connection.
                ask_now.notify_one();
                ended.await
            };
            tokio::select! {
                () = self.until_resting_is(false) => {}
                ended = keep, if is_direct => ended.unwrap_or_else(|error| {
                    tracing::info!(address, %error, "an apiserver may be restarting");
                    self.wake();
                }),
            }
        }
    }

    /// Returns once the address has been dropped.
    async fn probe(&self, address: &str, client: &Result<Client, Error>, epoch: Instant, ask_now: &Notify) {
        // All loops keep to one beat, since waking up is much of what an idle guard spends.
        let mut ticks = tokio::time::interval_at(epoch, PROBE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            tokio::select! {
                () = self.until_resting_is(false) => {}
                () = ask_now.notified() => {}
                () = tokio::time::sleep(SAMPLE_INTERVAL_AT_REST), if address == self.own.server() => {}
            }
            let Some(before) = self.known().roster.records().get(address).map(|record| record.last_probe.clone())
            else {
                return;
            };
            let first_contact = self.known().roster.is_first_contact(address, Instant::now().into_std());
            let glimpse = |version: &ServerVersion| {
                self.known.send_modify(|known| known.roster.glimpsed(address, version, Instant::now().into_std()));
            };
            let samples = match client {
                Ok(client) => probe::sample(client, first_contact, glimpse).await,
                Err(error) => Err(error.clone()),
            };
            match (&samples, before) {
                (Ok(_), LastProbe::Answered) | (Err(_), LastProbe::Failed(_)) => {}
                (Ok(samples), _) => tracing::info!(address, version = %samples[0], "apiserver answers"),
                (Err(error), _) => tracing::warn!(address, %error, "apiserver does not answer"),
            }
            self.known.send_modify(|known| {
                let now = Instant::now().into_std();
                match samples {
                    Ok(samples) => known.roster.answered(address, &samples, now),
                    Err(error @ Error::Refused { .. }) => known.roster.refused(address, error.to_string(), now),
                    Err(error) => known.roster.failed(address, error.to_string(), now),
                }
                known.roster.prune(now);
            });
        }
    }
}

fn addresses(slice: &EndpointSlice) -> Vec<String> {
    let port = slice.ports.iter().flatten().find_map(|port| u16::try_from(port.port?).ok()).unwrap_or(443);
    let ips =
        slice.endpoints.iter().flat_map(|endpoint| &endpoint.addresses).filter_map(|ip| ip.parse::<IpAddr>().ok());
    ips.map(|ip| SocketAddr::new(ip, port).to_string()).collect()
}
