//! Which versions still count at which address.
//!
//! Forgetting an old apiserver releases nodes, so it takes evidence: a stretch of answers without
//! that version, or a much longer silence.

mod rest;
mod restore;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::address::Fading;
use crate::policy::version::ServerVersion;
use rest::Pace;

/// Answers further apart than this are not one unbroken stretch.
const LONGEST_GAP: Duration = Duration::from_secs(5);
/// A probe has ended by then, one way or the other, unless the replica itself has stood still.
pub const LONGEST_PROBE: Duration = Duration::from_secs(8);
const MAX_ADDRESSES: usize = 64;
const MAX_VERSIONS_PER_ADDRESS: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Timing {
    pub grace: Duration,
    pub silent_limit: Duration,
}

/// Why an address is asked. A later variant overrides an earlier one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// From the EndpointSlice or an earlier view.
    #[default]
    Discovered,
    /// From `--apiserver`.
    Named,
    /// The client's own server, often a balancer.
    Configured,
}

#[derive(Clone, Debug)]
pub struct KnownAddress {
    pub origin: Origin,
    /// In the EndpointSlice now.
    pub listed: bool,
    pub last_answer: Option<Instant>,
    pub last_probe: LastProbe,
    /// Or since it was last put on the list.
    known_since: Instant,
    /// Its last answer, or since then its last HTTP error.
    last_sign: Instant,
    versions: Vec<Seen>,
    knowledge: Knowledge,
    /// Its versions have come in turn, so there is more than one apiserver behind it.
    shared: bool,
    /// An earlier guard counted it, so it is waited for as if it were listed.
    awaited: bool,
    /// Its versions in a view too old to count. They do if it turns out to be serving and turning the guard away.
    dormant: Vec<Seen>,
}

/// Where an address's versions come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Knowledge {
    Own,
    /// From an earlier guard. They lapse as if they were this one's own.
    Inherited,
    /// From before a time in which nobody asked. Its next answers replace them.
    Outdated,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LastProbe {
    Pending,
    Answered,
    Failed(String),
}

#[derive(Clone, Debug)]
struct Seen {
    version: ServerVersion,
    /// How long the address has been answering without this version.
    missed: Duration,
    in_last_answer: bool,
}

#[derive(Clone, Debug)]
pub struct Roster {
    pub timing: Timing,
    records: BTreeMap<String, KnownAddress>,
    /// The first and last answer, from any address, of the current unbroken stretch.
    heard: Option<(Instant, Instant)>,
    /// When a probe of any address last ended.
    last_asked: Option<Instant>,
    has_list: bool,
    pace: Pace,
    /// A command may be where no apiserver's own address answers.
    for_command: bool,
    reached_directly: bool,
}

impl Origin {
    /// Whether someone says that an apiserver should be at such an address.
    pub fn is_expected(self, listed: bool) -> bool {
        listed || self == Self::Named
    }

    /// Whether such an address is an apiserver's own, rather than just the way in that a client was given.
    pub fn is_direct(self, listed: bool) -> bool {
        listed || self != Self::Configured
    }
}

impl KnownAddress {
    fn silent_for(&self, now: Instant) -> Duration {
        now.saturating_duration_since(self.last_sign)
    }
}

impl Seen {
    fn now(version: &ServerVersion) -> Self {
        Self { version: version.clone(), missed: Duration::ZERO, in_last_answer: true }
    }
}

impl Roster {
    pub fn new(timing: Timing) -> Self {
        Self {
            timing,
            records: BTreeMap::new(),
            heard: None,
            last_asked: None,
            has_list: false,
            pace: Pace::Alert,
            for_command: false,
            reached_directly: false,
        }
    }

    pub fn for_command(timing: Timing) -> Self {
        Self { for_command: true, ..Self::new(timing) }
    }

    /// Whether an apiserver has ever answered at its own address.
    pub fn reached_directly(&self) -> bool {
        self.reached_directly
    }

    pub fn records(&self) -> &BTreeMap<String, KnownAddress> {
        &self.records
    }

    pub fn add(&mut self, address: &str, origin: Origin, now: Instant) -> Option<&mut KnownAddress> {
        if self.records.len() >= MAX_ADDRESSES && !self.records.contains_key(address) {
            let is_idle = |record: &KnownAddress| {
                record.origin == Origin::Discovered && !record.listed && record.versions.is_empty()
            };
            let idle = self.records.iter().find(|(_, record)| is_idle(record)).map(|(idle, _)| idle.clone())?;
            self.records.remove(&idle);
        }
        let record = self.records.entry(address.to_owned()).or_insert(KnownAddress {
            origin,
            listed: false,
            last_answer: None,
            last_probe: LastProbe::Pending,
            known_since: now,
            last_sign: now,
            versions: Vec::new(),
            knowledge: Knowledge::Own,
            shared: false,
            awaited: false,
            dormant: Vec::new(),
        });
        record.origin = record.origin.max(origin);
        Some(record)
    }

    /// Addresses that left the slice stay: a stopping apiserver leaves it at once and serves on.
    /// Of too many, the first are taken.
    pub fn set_listed(&mut self, addresses: &[String], now: Instant) {
        let addresses = &addresses[..addresses.len().min(MAX_ADDRESSES)];
        self.has_list = true;
        if !self
            .records
            .iter()
            .filter(|(_, record)| record.listed)
            .map(|(address, _)| address)
            .eq(BTreeSet::from_iter(addresses))
        {
            self.wake(now);
        }
        for (address, record) in &mut self.records {
            if !record.listed && addresses.contains(address) {
                record.known_since = now;
            }
            record.listed = false;
        }
        for address in addresses {
            if let Some(record) = self.add(address, Origin::Discovered, now) {
                record.listed = true;
                self.reached_directly |= record.last_probe == LastProbe::Answered;
            }
        }
    }

    /// Nothing current is known of this address, so one sample would say too little about a balancer.
    pub fn is_first_contact(&self, address: &str, now: Instant) -> bool {
        let is_current =
            |record: &KnownAddress| record.knowledge == Knowledge::Own && self.versions(record, now).next().is_some();
        self.stood_still_since(now).is_some() || !self.records.get(address).is_none_or(is_current)
    }

    /// Present if the replica has asked nothing for longer than the grace, as when it was frozen.
    fn stood_still_since(&self, now: Instant) -> Option<Instant> {
        self.last_asked.filter(|at| now.saturating_duration_since(*at) > self.timing.grace.max(LONGEST_PROBE))
    }

    fn note_asked(&mut self, now: Instant) {
        if self.stood_still_since(now).is_some() {
            self.wake(now);
            self.records.values_mut().for_each(|record| record.knowledge = Knowledge::Outdated);
        }
        self.last_asked = Some(now);
    }

    /// The first of many samples. It counts at once, but the address is not taken to be known until `answered`.
    pub fn glimpsed(&mut self, address: &str, version: &ServerVersion, now: Instant) {
        let limit = self.timing.silent_limit;
        if let Some(record) = self.records.get_mut(address) {
            let counts = record.silent_for(now) < limit;
            record.versions.retain(|seen| counts && seen.version != *version);
            record.versions.push(Seen::now(version));
            record.last_sign = now;
        }
    }

    pub fn answered(&mut self, address: &str, samples: &[ServerVersion], now: Instant) {
        self.note_asked(now);
        let is_known = |record: &KnownAddress, version: &ServerVersion| {
            record.versions.iter().any(|seen| seen.version == *version)
        };
        if self.records.get(address).is_some_and(|record| !samples.iter().all(|version| is_known(record, version))) {
            self.wake(now);
        }
        let resting = self.is_resting();
        let Some(record) = self.records.get_mut(address) else { return };
        // A few samples are no evidence that a version has gone.
        let gap = if resting { Duration::ZERO } else { record.silent_for(now) };
        if gap >= self.timing.silent_limit || record.knowledge == Knowledge::Outdated {
            record.versions.clear();
        }
        record.shared |= samples.iter().any(|version| *version != samples[0]);
        for seen in &mut record.versions {
            let in_this_answer = samples.contains(&seen.version);
            record.shared |= in_this_answer && !seen.in_last_answer;
            seen.in_last_answer = in_this_answer;
        }
        if record.last_probe == LastProbe::Answered && gap <= LONGEST_GAP {
            record.versions.iter_mut().for_each(|seen| seen.missed += gap);
        }
        for version in samples {
            record.versions.retain(|seen| seen.version != *version);
            record.versions.push(Seen::now(version));
        }
        record.versions.retain(|seen| seen.missed < self.timing.grace);
        record.versions.sort_by(|a, b| {
            (a.version.serves, &a.version.git_version).cmp(&(b.version.serves, &b.version.git_version))
        });
        record.versions.truncate(MAX_VERSIONS_PER_ADDRESS);
        (record.last_answer, record.last_sign) = (Some(now), now);
        record.last_probe = LastProbe::Answered;
        record.knowledge = Knowledge::Own;
        self.reached_directly |= record.origin.is_direct(record.listed);
        record.shared &= record.versions.len() > 1;
        self.heard = Some((self.heard_since(now).unwrap_or(now), now));
    }

    /// An apiserver that turns the guard away, over its token or its own load, is still serving kubelets. That holds
    /// only while another answers: if none does, the guard is shut out, and cannot know what they run by now. Nor does
    /// it hold for a balancer, or for an address that has left the list, which may be another cluster's.
    pub fn refused(&mut self, address: &str, error: String, now: Instant) {
        self.failed(address, error, now);
        let last_answer = self.records.values().filter_map(|record| record.last_answer).max();
        let Some(record) = self.records.get_mut(address).filter(|record| record.origin.is_expected(record.listed))
        else {
            return;
        };
        if record.silent_for(now) >= self.timing.silent_limit {
            record.versions.clear();
        }
        if !record.dormant.is_empty() && record.last_answer.is_none() {
            record.versions = std::mem::take(&mut record.dormant);
        }
        record.last_sign = last_answer.map_or(record.last_sign, |at| at.max(record.last_sign));
    }

    pub fn failed(&mut self, address: &str, error: String, now: Instant) {
        self.note_asked(now);
        self.wake(now);
        if let Some(record) = self.records.get_mut(address) {
            record.last_probe = LastProbe::Failed(error);
        }
    }

    /// It is another cluster's. It is added again if it is ever listed.
    pub fn disown(&mut self, address: &str, now: Instant) {
        self.note_asked(now);
        self.records.retain(|known, record| known != address || record.listed);
    }

    /// Drops addresses that nobody lists and that have been silent past the limit.
    pub fn prune(&mut self, now: Instant) {
        let resting = self.is_resting();
        self.records.retain(|_, record| {
            let is_recent =
                now.saturating_duration_since(record.last_sign.max(record.known_since)) < self.timing.silent_limit;
            resting || record.listed || record.origin != Origin::Discovered || is_recent
        });
    }

    /// Since a sign of life that was not an answer, if the last one was such. At rest, an open connection is one.
    pub fn since_other_sign(&self, record: &KnownAddress, now: Instant) -> Option<Duration> {
        if self.is_resting() {
            return Some(Duration::ZERO);
        }
        record
            .last_answer
            .map_or(!record.versions.is_empty(), |at| at < record.last_sign)
            .then(|| record.silent_for(now))
    }

    /// The versions that count at an address, oldest first.
    pub fn versions<'a>(
        &self,
        record: &'a KnownAddress,
        now: Instant,
    ) -> impl Iterator<Item = &'a ServerVersion> + use<'a> {
        let counts = self.is_resting() || record.silent_for(now) < self.timing.silent_limit;
        record.versions.iter().filter(move |_| counts).map(|seen| &seen.version)
    }

    /// The client's own server comes last, so that a reason names an apiserver rather than a balancer.
    pub fn in_naming_order(&self) -> impl Iterator<Item = (&String, &KnownAddress)> {
        let those = |direct: bool| self.records.iter().filter(move |(_, r)| r.origin.is_direct(r.listed) == direct);
        those(true).chain(those(false))
    }

    /// The versions that an answering address has left behind. Behind a balancer one answer says too little.
    pub fn fading<'a>(&self, record: &'a KnownAddress) -> impl Iterator<Item = Fading> + use<'a> {
        let grace = self.timing.grace;
        let whole_seconds = |time: Duration| time.as_secs() + u64::from(time.subsec_nanos() > 0);
        let is_gone = move |seen: &&Seen| !seen.in_last_answer && (!record.shared || seen.missed * 2 >= grace);
        record.versions.iter().filter(|_| record.last_probe == LastProbe::Answered).filter(is_gone).map(move |seen| {
            Fading {
                version: seen.version.clone(),
                seconds_left: whole_seconds(grace.saturating_sub(seen.missed)),
                grace_seconds: whole_seconds(grace),
            }
        })
    }

    pub fn first_round_done(&self) -> bool {
        self.records.values().all(|record| record.last_probe != LastProbe::Pending)
    }

    /// Whether there has been one unbroken grace of sight, with no expected apiserver still unheard.
    pub fn is_settled(&self, sighted_since: Instant, now: Instant) -> bool {
        let is_recent = |since: Instant| now.saturating_duration_since(since) < self.timing.silent_limit;
        // From outside the cluster's network the listed addresses will never answer.
        let awaits_listed = !self.for_command || self.reached_directly;
        // Without the list, there is no knowing who has not been heard.
        let lacks_list = awaits_listed && !self.has_list;
        let awaited = self.records.values().any(|record| {
            let listed = awaits_listed && record.listed;
            let unheard = match record.last_answer {
                None => record.awaited || record.origin.is_expected(listed),
                Some(at) => listed && at <= record.known_since && record.last_probe != LastProbe::Answered,
            };
            (unheard || lacks_list) && is_recent(record.known_since)
        });
        let unbroken = |since: Instant| now.saturating_duration_since(since.max(sighted_since));
        !awaited && self.heard_since(now).is_some_and(|since| unbroken(since) >= self.timing.grace)
    }

    pub fn is_heard(&self, now: Instant) -> bool {
        self.heard_since(now).is_some()
    }

    fn heard_since(&self, now: Instant) -> Option<Instant> {
        self.heard.filter(|(_, last)| now.saturating_duration_since(*last) <= LONGEST_GAP).map(|(first, _)| first)
    }
}
