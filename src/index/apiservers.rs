//! What is known of the apiservers, and when each is asked next.

use std::time::{Duration, Instant};

use super::{Index, Listing, Purpose, Settings};
use crate::{
    api::Error,
    policy::{
        apiservers::{Address, Blindness, LastProbe, Origin, Roster, SettlingClock, View, window_of},
        version::ServerVersion,
    },
    stored::status::StoredStatus,
};

pub const PROBE_INTERVAL: Duration = Duration::from_millis(500);
/// At rest, for the guard's own server: only new connections show what a balancer hides. Short enough that the view
/// stays settled.
const SAMPLE_INTERVAL_AT_REST: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub(super) struct Apiservers {
    pub roster: Roster,
    /// The roster at the last look.
    pub addresses: Vec<Address>,
    /// `None` until the slices have been asked for. An error only if they have never been read.
    listing: Option<Result<Listing, Error>>,
    /// While requests for them fail: from when on that counts as having lost them.
    list_lost_at: Option<Instant>,
    settling: SettlingClock,
    is_settled: bool,
    /// What the last guard published has been read, or is known to be absent.
    pub has_stored_view: bool,
    /// And every address has been asked since. A window from the first answer alone could be too wide.
    pub has_started: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextProbe {
    After(Duration),
    /// At rest, an open connection stands in for the probes.
    WithNextConnection,
}

impl Apiservers {
    pub fn new(Settings { purpose, discovery, server, .. }: &Settings, now: Instant) -> Self {
        let mut roster = match purpose {
            Purpose::Guard { .. } => Roster::new(discovery.timing),
            Purpose::Command => Roster::for_command(discovery.timing),
        };
        roster.add(server, Origin::Configured, now);
        for address in &discovery.named {
            roster.add(address, Origin::Named, now);
        }
        Self {
            roster,
            addresses: Vec::new(),
            listing: None,
            list_lost_at: None,
            settling: SettlingClock::default(),
            is_settled: false,
            has_stored_view: false,
            has_started: false,
        }
    }

    pub fn take_stored(&mut self, stored: Option<&StoredStatus>, purpose: Purpose, now: Instant) {
        self.has_stored_view = true;
        let Some(StoredStatus { published: Some(published), age, .. }) = stored else { return };
        match purpose {
            Purpose::Guard { .. } => self.roster.restore(&published.apiservers, *age, now),
            Purpose::Command => self.roster.recall(&published.apiservers, *age, now),
        }
    }

    pub fn take_listing(&mut self, listing: Result<Listing, Error>, now: Instant) {
        self.list_lost_at =
            listing.is_err().then(|| self.list_lost_at.unwrap_or(now + self.roster.timing.silent_limit));
        match &listing {
            Ok(listing) => self.roster.set_listed(&listing.addresses, now),
            Err(_) if matches!(self.listing, Some(Ok(_))) => return self.roster.wake(now),
            Err(_) => {}
        }
        self.listing = Some(listing);
    }

    /// Then an apiserver may have been added unseen.
    pub fn has_lost_the_list(&self, now: Instant) -> bool {
        self.list_lost_at.is_some_and(|at| at <= now)
    }

    pub fn take_samples(&mut self, address: &str, samples: Result<Vec<ServerVersion>, Error>, now: Instant) {
        match samples {
            Ok(samples) => self.roster.answered(address, &samples, now),
            Err(error @ Error::Refused { .. }) => self.roster.refused(address, error.to_string(), now),
            Err(error) => self.roster.failed(address, error.to_string(), now),
        }
        self.roster.prune(now);
    }

    /// The view that the apiservers alone allow.
    pub fn look(&mut self, has_nodes: bool, max_lag: Option<u16>, now: Instant) -> View {
        self.has_started |= self.has_stored_view && self.first_round_done() && !self.roster.awaits_dormant(now);
        if !self.roster.is_heard(now) {
            // While no apiserver answers, none is being added.
            self.list_lost_at = self.list_lost_at.and(Some(now + self.roster.timing.silent_limit));
        }
        self.addresses = Address::all(&self.roster, now);
        let window = match window_of(&self.addresses, max_lag) {
            _ if !self.has_started => Err(Blindness::Starting),
            Ok(_) if !has_nodes => Err(Blindness::StaleNodes),
            window => window,
        };
        let view = self.settling.view(&self.roster, window, now);
        self.is_settled = view.is_settled();
        view
    }

    pub fn rest_if_calm(&mut self, nodes_are_calm: bool, after: Duration, now: Instant) {
        self.roster.rest_if_calm(nodes_are_calm && self.is_settled, after, now);
    }

    fn first_round_done(&self) -> bool {
        self.listing.is_some() && self.roster.first_round_done()
    }
}

impl Index {
    pub fn is_resting(&self) -> bool {
        self.apiservers.roster.is_resting()
    }

    /// Every address has been asked, those that have only just turned up too.
    pub fn first_round_done(&self) -> bool {
        self.apiservers.first_round_done()
    }

    pub fn reached_directly(&self) -> bool {
        self.apiservers.roster.reached_directly()
    }

    pub fn listing(&self) -> Option<&Result<Listing, Error>> {
        self.apiservers.listing.as_ref()
    }

    pub fn addresses_to_probe(&self) -> impl Iterator<Item = &String> {
        self.apiservers.roster.records().keys()
    }

    /// `None` for an address that has been dropped.
    pub fn next_probe(&self, address: &str) -> Option<NextProbe> {
        let origin = self.apiservers.roster.records().get(address)?.origin;
        Some(match (self.is_resting(), origin) {
            (false, _) => NextProbe::After(PROBE_INTERVAL),
            (true, Origin::Configured) => NextProbe::After(SAMPLE_INTERVAL_AT_REST),
            (true, _) => NextProbe::WithNextConnection,
        })
    }

    /// Whether it is an apiserver's own, rather than just the way in that the client was given.
    pub fn is_direct(&self, address: &str) -> bool {
        self.apiservers.roster.records().get(address).is_some_and(|known| known.origin.is_direct(known.listed))
    }

    /// Whether only the past says that an apiserver of this cluster is there.
    pub fn is_only_remembered(&self, address: &str) -> bool {
        let known = self.apiservers.roster.records().get(address);
        known.is_some_and(|known| known.origin == Origin::Discovered && !known.listed)
    }

    /// Then one sample would say too little about a balancer.
    pub fn is_first_contact(&self, address: &str, now: Instant) -> bool {
        self.apiservers.roster.is_first_contact(address, now)
    }

    /// Whether these answers come from an apiserver that has restarted or is new.
    pub fn shows_new_process(&self, address: &str, samples: &[ServerVersion], now: Instant) -> bool {
        let roster = &self.apiservers.roster;
        let Some(known) = roster.records().get(address).filter(|_| self.apiservers.has_started) else { return false };
        let is_known = |sample: &ServerVersion| roster.versions(known, now).any(|version| version == sample);
        // A balancer with one bad member fails now and then.
        let is_back = known.last_probe != LastProbe::Answered && self.is_direct(address);
        is_back || !samples.iter().all(is_known)
    }
}
