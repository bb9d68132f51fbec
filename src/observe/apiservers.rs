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
    sync::watch,
    time::{Instant, MissedTickBehavior},
};

use super::probe;
use crate::{
    api::{Client, Error, follow::follow_one, names::DEFAULT_NAMESPACE},
    policy::roster::{LastProbe, Origin, Roster, Timing},
    stored::status::Stored,
};

const PROBE_INTERVAL: Duration = Duration::from_millis(500);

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
    pub fn new(client: &Client, discovery: &Discovery, stored: Option<&Stored>) -> Result<Self, Error> {
        let now = Instant::now().into_std();
        let mut roster = Roster::new(discovery.timing);
        roster.add(&client.server(), Origin::Configured, now);
        for address in &discovery.named {
            roster.add(address, Origin::Named, now);
        }
        if let Some(Stored { published: Some(published), age, .. }) = stored {
            roster.recall(&published.apiservers, *age, now);
        }
        Ok(Self {
            own: client.unpooled()?,
            known: Arc::new(watch::Sender::new(Known { roster, slice: Slice::Pending })),
        })
    }

    pub fn restore(&self, stored: &Stored) {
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

    pub async fn run(self) {
        let discover =
            follow_one(self.own.clone(), Some(DEFAULT_NAMESPACE), "kubernetes", |slice| self.take_slice(slice));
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
            Err(_) if matches!(known.slice, Slice::Read(_)) => {}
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
        // All loops keep to one beat, since waking up is much of what an idle guard spends.
        let mut ticks = tokio::time::interval_at(epoch, PROBE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        loop {
            ticks.tick().await;
            let Some(before) = self.known().roster.records().get(&address).map(|record| record.last_probe.clone())
            else {
                return address;
            };
            let first_contact = self.known().roster.is_first_contact(&address, Instant::now().into_std());
            let samples = match &client {
                Ok(client) => probe::sample(client, first_contact).await,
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
                    Ok(samples) => known.roster.answered(&address, &samples, now),
                    Err(error @ Error::Refused { .. }) => known.roster.refused(&address, error.to_string(), now),
                    Err(error) => known.roster.failed(&address, error.to_string()),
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
