//! Which versions still count at which address.
//!
//! Forgetting an old apiserver releases nodes, so it takes evidence: a stretch of answers without
//! that version, or a much longer silence.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use super::{
    address::{Address, Fading},
    version::ServerVersion,
};

/// Answers further apart than this are not one unbroken stretch.
const LONGEST_GAP: Duration = Duration::from_secs(5);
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
pub struct Record {
    pub origin: Origin,
    /// In the EndpointSlice now.
    pub listed: bool,
    pub last_answer: Option<Instant>,
    pub last_probe: LastProbe,
    known_since: Instant,
    /// Its last answer, or since then its last HTTP error.
    pub last_sign: Instant,
    versions: Vec<Seen>,
    /// Its versions are from an earlier guard, and it has not answered this one.
    inherited: bool,
    /// Its versions have come in turn, so there is more than one apiserver behind it.
    shared: bool,
    /// An earlier guard counted it, so it is waited for as if it were listed.
    awaited: bool,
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
    timing: Timing,
    records: BTreeMap<String, Record>,
    /// The first and last answer, from any address, of the current unbroken stretch.
    heard: Option<(Instant, Instant)>,
    has_list: bool,
    /// Set for the commands, which cannot wait for an inherited version to lapse.
    first_answer_overrides: bool,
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

impl Record {
    pub fn silent_for(&self, now: Instant) -> Duration {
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
        Self { timing, records: BTreeMap::new(), heard: None, has_list: false, first_answer_overrides: false }
    }

    pub fn records(&self) -> &BTreeMap<String, Record> {
        &self.records
    }

    pub fn add(&mut self, address: &str, origin: Origin, now: Instant) -> Option<&mut Record> {
        if self.records.len() >= MAX_ADDRESSES && !self.records.contains_key(address) {
            return None;
        }
        let record = self.records.entry(address.to_owned()).or_insert(Record {
            origin,
            listed: false,
            last_answer: None,
            last_probe: LastProbe::Pending,
            known_since: now,
            last_sign: now,
            versions: Vec::new(),
            inherited: false,
            shared: false,
            awaited: false,
        });
        record.origin = record.origin.max(origin);
        Some(record)
    }

    /// Addresses that left the slice stay: a stopping apiserver leaves it at once and serves on.
    pub fn set_listed(&mut self, addresses: &[String], now: Instant) {
        self.has_list = true;
        for record in self.records.values_mut() {
            record.listed = false;
        }
        for address in addresses {
            if let Some(record) = self.add(address, Origin::Discovered, now) {
                record.listed = true;
            }
        }
    }

    /// For a command: what a guard published `age` ago counts only until each address answers for itself.
    pub fn recall(&mut self, stored: &[Address], age: Duration, now: Instant) {
        self.first_answer_overrides = true;
        // The guard's own server may mean nothing from here.
        for address in stored.iter().filter(|address| address.is_direct()) {
            self.inherit(&address.address, address, age, age, now);
        }
    }

    /// For a guard: carries on from what an earlier one published `age` ago, and is never more lenient than that one.
    pub fn restore(&mut self, stored: &[Address], age: Duration, now: Instant) {
        // While no guard asked, an address was not silent. But what is too old to hold nodes by only delays releases.
        let recent = age < self.timing.silent_limit;
        let silence = if recent { Duration::ZERO } else { age };
        let own =
            self.records.iter().find(|(_, record)| record.origin == Origin::Configured).map(|(own, _)| own.clone());
        for address in stored {
            if address.is_direct() {
                self.inherit(&address.address, address, age, silence, now);
            }
            if let Some(own) = own.as_ref().filter(|_| address.origin == Origin::Configured) {
                self.inherit(own, address, age, silence, now);
            }
        }
    }

    fn inherit(&mut self, at: &str, stored: &Address, age: Duration, further_silence: Duration, now: Instant) {
        let limit = self.timing.silent_limit;
        let Some(record) = self.add(at, Origin::Discovered, now) else { return };
        let silence = stored.silent_for().map(|silence| silence.saturating_add(further_silence));
        record.awaited = !stored.versions.is_empty();
        let Some(silence) = silence.filter(|silence| *silence < limit && !stored.versions.is_empty()) else { return };
        let known = |version: &&ServerVersion| record.versions.iter().any(|seen| seen.version == **version);
        let more: Vec<Seen> = stored.versions.iter().filter(|version| !known(version)).map(Seen::now).collect();
        record.versions.extend(more.into_iter().take(MAX_VERSIONS_PER_ADDRESS));
        if record.last_answer.is_none() {
            // A machine that has only just booted cannot count back that far.
            let ago = |time: Duration| now.checked_sub(time).unwrap_or(now);
            let since_answer = Duration::from_secs(stored.seconds_since_answer.unwrap_or_default());
            (record.last_answer, record.last_sign) = (Some(ago(since_answer.saturating_add(age))), ago(silence));
            record.inherited = true;
        }
    }

    /// Nothing current is known of this address, so one sample would say too little about a balancer.
    pub fn is_first_contact(&self, address: &str, now: Instant) -> bool {
        self.records.get(address).is_some_and(|record| record.inherited || self.versions(record, now).next().is_none())
    }

    pub fn answered(&mut self, address: &str, samples: &[ServerVersion], now: Instant) {
        let Some(record) = self.records.get_mut(address) else { return };
        let gap = record.silent_for(now);
        if gap >= self.timing.silent_limit || (record.inherited && self.first_answer_overrides) {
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
        record.inherited = false;
        record.shared &= record.versions.len() > 1;
        self.heard = Some((self.heard_since(now).unwrap_or(now), now));
    }

    /// An apiserver that turns the guard away, over its token or its own load, is still serving kubelets.
    /// A balancer may do the same with nothing behind it.
    pub fn refused(&mut self, address: &str, error: String, now: Instant) {
        let limit = self.timing.silent_limit;
        let record = self.records.get_mut(address).filter(|record| record.origin.is_direct(record.listed));
        if let Some(record) = record.filter(|record| record.silent_for(now) < limit) {
            record.last_sign = now;
        }
        self.failed(address, error);
    }

    pub fn failed(&mut self, address: &str, error: String) {
        if let Some(record) = self.records.get_mut(address) {
            record.last_probe = LastProbe::Failed(error);
        }
    }

    /// Drops addresses that nobody lists and that have been silent past the limit.
    pub fn prune(&mut self, now: Instant) {
        self.records.retain(|_, record| {
            record.listed || record.origin != Origin::Discovered || record.silent_for(now) < self.timing.silent_limit
        });
    }

    /// The versions that count at an address, oldest first.
    pub fn versions<'a>(&self, record: &'a Record, now: Instant) -> impl Iterator<Item = &'a ServerVersion> + use<'a> {
        let counts = record.silent_for(now) < self.timing.silent_limit;
        record.versions.iter().filter(move |_| counts).map(|seen| &seen.version)
    }

    /// The client's own server comes last, so that a reason names an apiserver rather than a balancer.
    pub fn in_naming_order(&self) -> impl Iterator<Item = (&String, &Record)> {
        let those = |direct: bool| self.records.iter().filter(move |(_, r)| r.origin.is_direct(r.listed) == direct);
        those(true).chain(those(false))
    }

    /// The versions that an answering address has left behind. Behind a balancer one answer says too little.
    pub fn fading<'a>(&self, record: &'a Record) -> impl Iterator<Item = Fading> + use<'a> {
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
        // Without the list, there is no knowing who has not been heard.
        let awaited = self.records.values().any(|record| {
            let unheard = (record.awaited || record.origin.is_expected(record.listed)) && record.last_answer.is_none();
            (unheard || !self.has_list) && is_recent(record.known_since)
        });
        let unbroken = |since: Instant| now.saturating_duration_since(since.max(sighted_since));
        !awaited && self.heard_since(now).is_some_and(|since| unbroken(since) >= self.timing.grace)
    }

    fn heard_since(&self, now: Instant) -> Option<Instant> {
        self.heard.filter(|(_, last)| now.saturating_duration_since(*last) <= LONGEST_GAP).map(|(first, _)| first)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{TIMING, server},
        view::{Blindness, Sight, View},
    };

    /// A roster of listed addresses and a clock that moves a second at a time.
    struct Scene {
        roster: Roster,
        sight: Sight,
        now: Instant,
    }

    impl Scene {
        fn listing(addresses: &[&str]) -> Self {
            let mut scene = Self { roster: Roster::new(TIMING), sight: Sight::default(), now: Instant::now() };
            scene.list(addresses);
            scene
        }

        fn list(&mut self, addresses: &[&str]) {
            self.roster.set_listed(&addresses.iter().map(|a| a.to_string()).collect::<Vec<_>>(), self.now);
        }

        /// For `seconds`, these addresses answer and the others are silent. Returns the state and the top.
        fn run(&mut self, seconds: u32, answers: &[(&str, u16)]) -> (&'static str, Option<u16>) {
            let mut view = View::Blind(Blindness::NoVersion);
            for _ in 0..seconds {
                self.now += Duration::from_secs(1);
                for address in self.roster.records.keys().cloned().collect::<Vec<_>>() {
                    match answers.iter().find(|(answering, _)| *answering == address) {
                        Some((_, minor)) => self.roster.answered(&address, &[server(*minor)], self.now),
                        None => self.roster.failed(&address, "silent".into()),
                    }
                }
                self.roster.prune(self.now);
                view = self.sight.look(&self.roster, true, None, self.now);
            }
            (view.state(), view.window().map(|window| window.max.minor))
        }
    }

    #[test]
    fn an_answering_address_loses_a_version_after_the_grace() {
        let mut scene = Scene::listing(&["a"]);
        assert_eq!(scene.run(30, &[("a", 33)]), ("settling", Some(33)));
        assert_eq!(scene.run(29, &[("a", 34)]), ("settled", Some(33)));
        assert_eq!(scene.run(1, &[("a", 34)]), ("settled", Some(34)));
    }

    #[test]
    fn silence_does_not_count_towards_the_grace() {
        let mut scene = Scene::listing(&["a", "b"]);
        scene.run(40, &[("a", 33), ("b", 34)]);
        scene.run(100, &[("b", 34)]);
        assert_eq!(scene.run(30, &[("a", 34), ("b", 34)]), ("settled", Some(33)));
        assert_eq!(scene.run(1, &[("a", 34), ("b", 34)]), ("settled", Some(34)));
    }

    #[test]
    fn a_silent_address_counts_until_the_limit_and_stays_visible_only_while_listed() {
        let mut scene = Scene::listing(&["a", "b"]);
        scene.run(40, &[("a", 33), ("b", 34)]);
        assert_eq!(scene.run(119, &[("b", 34)]), ("settled", Some(33)));
        assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(34)));
        assert!(scene.roster.records.contains_key("a"));
        scene.list(&["b"]);
        scene.run(1, &[("b", 34)]);
        assert!(!scene.roster.records.contains_key("a"));
    }

    #[test]
    fn an_address_that_left_the_slice_counts_while_it_answers() {
        let mut scene = Scene::listing(&["a", "b"]);
        scene.list(&["b"]);
        assert_eq!(scene.run(500, &[("a", 33), ("b", 34)]), ("settled", Some(33)));
    }

    #[test]
    fn a_listed_address_that_never_answered_delays_settling_until_the_limit() {
        let mut scene = Scene::listing(&["a", "b"]);
        assert_eq!(scene.run(119, &[("b", 34)]), ("settling", Some(34)));
        assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(34)));
    }

    #[test]
    fn a_slice_that_cannot_be_read_delays_settling_until_the_limit() {
        let mut scene = Scene { roster: Roster::new(TIMING), sight: Sight::default(), now: Instant::now() };
        scene.roster.add("own", Origin::Configured, scene.now);
        assert_eq!(scene.run(119, &[("own", 34)]), ("settling", Some(34)));
        assert_eq!(scene.run(1, &[("own", 34)]), ("settled", Some(34)));
    }

    #[test]
    fn an_apiserver_that_answers_with_errors_keeps_its_versions_but_a_balancer_does_not() {
        let mut scene = Scene::listing(&["a", "b"]);
        scene.roster.add("own", Origin::Configured, scene.now);
        scene.run(40, &[("a", 33), ("b", 34), ("own", 32)]);
        for _ in 0..200 {
            scene.run(1, &[("b", 34)]);
            ["a", "own"].iter().for_each(|address| scene.roster.refused(address, "401".into(), scene.now));
        }
        assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(33)));
    }

    #[test]
    fn a_full_outage_breaks_the_sight_even_when_it_is_too_short_to_blind() {
        let mut scene = Scene::listing(&["a", "b"]);
        scene.run(40, &[("a", 33), ("b", 34)]);
        assert_eq!(scene.run(115, &[]), ("settling", Some(33)));
        assert_eq!(scene.run(30, &[("b", 34)]), ("settling", Some(34)));
        assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(34)));
        assert_eq!(scene.run(120, &[]), ("blind", None));
    }

    fn stored(address: &str, minor: u16) -> [Address; 1] {
        let (address, versions) = (address.to_owned(), vec![server(minor)]);
        [Address { address, versions, seconds_since_answer: Some(0), ..Address::default() }]
    }

    #[test]
    fn for_a_command_stored_versions_count_for_a_silent_address_and_yield_to_its_first_answer() {
        let mut scene = Scene::listing(&["b"]);
        scene.roster.recall(&stored("a", 33), Duration::from_secs(10), scene.now);
        assert_eq!(scene.run(60, &[("b", 34)]), ("settled", Some(33)));
        assert_eq!(scene.run(1, &[("a", 34), ("b", 34)]), ("settled", Some(34)));
    }

    #[test]
    fn for_a_guard_stored_versions_last_a_whole_grace_and_its_own_absence_is_not_silence() {
        let mut scene = Scene::listing(&["b"]);
        scene.roster.restore(&stored("a", 33), Duration::from_secs(100), scene.now);
        assert_eq!(scene.run(60, &[("b", 34)]), ("settled", Some(33)));
        assert_eq!(scene.run(30, &[("a", 34), ("b", 34)]), ("settled", Some(33)));
        assert_eq!(scene.run(1, &[("a", 34), ("b", 34)]), ("settled", Some(34)));
    }

    #[test]
    fn a_view_from_long_ago_holds_nothing_but_delays_settling() {
        let mut scene = Scene::listing(&["b"]);
        scene.roster.restore(&stored("a", 30), Duration::from_secs(86_400), scene.now);
        assert_eq!(scene.run(119, &[("b", 34)]), ("settling", Some(34)));
        assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(34)));
    }

    #[test]
    fn a_replaced_version_is_fading_at_once_but_behind_a_balancer_only_after_half_the_grace() {
        let seconds_left =
            |scene: &Scene| Address::all(&scene.roster, scene.now)[0].fading.first().map(|f| f.seconds_left);
        let mut scene = Scene::listing(&["a"]);
        scene.run(5, &[("a", 33)]);
        scene.run(1, &[("a", 34)]);
        assert_eq!(seconds_left(&scene), Some(29));
        scene.run(1, &[("a", 33)]);
        assert_eq!(seconds_left(&scene), None);
        scene.run(14, &[("a", 34)]);
        assert_eq!(seconds_left(&scene), None);
        scene.run(1, &[("a", 34)]);
        assert_eq!(seconds_left(&scene), Some(15));
    }

    #[test]
    fn a_stale_node_cache_blinds_and_restarts_the_settling() {
        let mut scene = Scene::listing(&["a"]);
        scene.run(40, &[("a", 33)]);
        assert_eq!(scene.sight.look(&scene.roster, false, None, scene.now), View::Blind(Blindness::StaleNodes));
        assert_eq!(scene.run(30, &[("a", 33)]), ("settling", Some(33)));
    }

    #[test]
    fn what_is_remembered_is_capped() {
        let mut scene = Scene::listing(&[]);
        scene.roster.set_listed(&(0..1000).map(|n| n.to_string()).collect::<Vec<_>>(), scene.now);
        scene.roster.answered("0", &(0..100).map(server).collect::<Vec<_>>(), scene.now);
        assert_eq!(scene.roster.records.len(), MAX_ADDRESSES);
        assert_eq!(Address::live(&Address::all(&scene.roster, scene.now)).len(), MAX_VERSIONS_PER_ADDRESS);
    }
}
