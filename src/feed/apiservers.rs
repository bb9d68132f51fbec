//! Finds every apiserver's address and keeps asking each.

use std::{collections::HashSet, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::{
    sync::Notify,
    time::{Instant, MissedTickBehavior, sleep},
};

use super::{SharedIndex, now, probe, slices};
use crate::{
    api::{Client, Error, follow::hold},
    failure::LastingFailure,
    index::{Index, Input, NextProbe, PROBE_INTERVAL},
    policy::{apiservers::LONGEST_PROBE, version::ServerVersion},
};

/// At rest, how long each connection is kept. An address is asked whenever it gets a new one.
const CONNECTION_LENGTH: Duration = Duration::from_secs(30);

/// Never returns. `client` should be unpooled.
pub async fn follow(index: SharedIndex, client: Client) {
    tokio::join!(slices::follow(&index, &client), probe_all(&index, &client));
}

/// Each address has a loop of its own, so that one that hangs delays no other.
async fn probe_all(index: &SharedIndex, own: &Client) {
    let epoch = Instant::now();
    let mut probed = HashSet::new();
    let mut loops = FuturesUnordered::new();
    loop {
        for address in index.read().addresses_to_probe() {
            if probed.insert(address.clone()) {
                loops.push(Prober::new(index, own, address).run(epoch));
            }
        }
        tokio::select! {
            () = index.until(|index| index.addresses_to_probe().any(|address| !probed.contains(address))) => {}
            Some(dropped) = loops.next() => {
                probed.remove(&dropped);
            }
        }
    }
}

struct Prober<'a> {
    index: &'a SharedIndex,
    own: &'a Client,
    address: String,
    client: Result<Client, Error>,
    ask_now: Notify,
}

impl<'a> Prober<'a> {
    fn new(index: &'a SharedIndex, own: &'a Client, address: &str) -> Self {
        let client = if address == own.server() { Ok(own.clone()) } else { own.unpooled_at(address) };
        Self { index, own, address: address.to_owned(), client, ask_now: Notify::new() }
    }

    /// Returns the address once the index has dropped it.
    async fn run(self, epoch: Instant) -> String {
        tokio::select! {
            () = self.keep_asking(epoch) => {}
            () = self.keep_connection() => {}
        }
        self.address
    }

    async fn keep_asking(&self, epoch: Instant) {
        // All loops keep to one beat, since waking up is much of what an idle guard spends.
        let mut ticks = tokio::time::interval_at(epoch, PROBE_INTERVAL);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut failure = LastingFailure::new("apiserver does not answer").about(&self.address);
        loop {
            ticks.tick().await;
            let Some(next) = self.index.read().next_probe(&self.address) else { return };
            let interval = if let NextProbe::After(interval) = next { interval } else { Duration::MAX };
            tokio::select! {
                () = self.index.until(|index| !index.is_resting()) => {}
                () = self.ask_now.notified() => {}
                () = sleep(interval) => {}
            }
            let is_foreign = self.is_foreign().await;
            let asked = Instant::now();
            let samples = match is_foreign {
                Ok(true) => {
                    tracing::warn!(address = self.address, "this apiserver is another cluster's, and counts no longer");
                    return self.index.apply(Input::Foreign(self.address.clone()));
                }
                Ok(false) => self.sample().await,
                Err(error) => Err(error),
            };
            if asked.elapsed() > LONGEST_PROBE {
                // The replica has stood still meanwhile, so the answers may be of any age.
                continue;
            }
            failure.note(&samples);
            self.index.apply(Input::Probed { address: self.address.clone(), samples });
        }
    }

    /// A cluster that was restored from another's snapshot remembers the original's apiservers, and shares their CA,
    /// tokens and UIDs. Only the addresses that they list tell the two apart.
    async fn is_foreign(&self) -> Result<bool, Error> {
        if !self.index.read().is_only_remembered(&self.address) {
            return Ok(false);
        }
        self.index.until(|index| index.listing().is_some()).await;
        let Some(Ok(cached)) = self.index.read().listing().cloned() else { return Ok(false) };
        if cached.addresses.contains(&self.address) {
            return Ok(false);
        }
        let theirs = slices::read(&self.client.as_ref().map_err(Error::clone)?.within(probe::DEADLINE)).await?;
        // The watch may be a moment behind.
        Ok(theirs != cached.addresses && theirs != slices::read(&self.own.within(probe::DEADLINE)).await?)
    }

    async fn sample(&self) -> Result<Vec<ServerVersion>, Error> {
        let address = &self.address;
        let first_contact = self.index.read().is_first_contact(address, now());
        let glimpse = |version: &ServerVersion| {
            tracing::info!(address, %version, "apiserver answers");
            self.index.apply(Input::Glimpsed { address: address.clone(), version: version.clone() });
        };
        let samples = probe::sample(self.client.as_ref().map_err(Error::clone)?, first_contact, glimpse).await?;
        tracing::debug!(address, version = %samples[0], samples = samples.len(), "probed");
        if self.index.read().shows_new_process(address, &samples, now()) {
            self.own.doubts().raise("an apiserver has restarted or is new");
        }
        Ok(samples)
    }

    /// At rest, a watch on each apiserver's own address tells of a restart at once. Never returns.
    async fn keep_connection(&self) {
        loop {
            self.index.until(Index::is_resting).await;
            let is_direct = self.index.read().is_direct(&self.address);
            let keep = async {
                let client = self.client.as_ref().map_err(Error::clone)?;
                let ended = hold(client, &slices::query(), CONNECTION_LENGTH).await?;
                // Only now, so that no restart can fall between the answer and the connection.
                self.ask_now.notify_one();
                ended.await
            };
            tokio::select! {
                () = self.index.until(|index| !index.is_resting()) => {}
                ended = keep, if is_direct => if let Err(error) = ended {
                    tracing::info!(address = self.address, %error, "an apiserver may be restarting");
                    self.index.apply(Input::Disconnected);
                },
            }
        }
    }
}
