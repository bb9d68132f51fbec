//! The Nodes and the view, for the daemon and the commands alike. Synchronous, and cheap to update: a Node's change
//! re-judges that Node, and only a change of view, breaker or pause re-judges them all.

use std::{collections::HashMap, sync::Arc, time::Instant};

use jiff::Timestamp;

use crate::{
    policy::{
        apiservers::{Blindness, View},
        holds::{
            Breaker, Context, Decision, Enforcement, JoinHolds, LATE_JOIN_AGE, Phase, Risk, TaintHistory, TaintState,
            audit, awaited_taint, decide, risks,
        },
        nodes::{Node, Tally},
        settings::Policy,
    },
    stored::{node::NodeRecord, status::StoredStatus},
};

pub struct Snapshot {
    circumstances: Circumstances,
    fleet: Tally,
    nodes: HashMap<String, Entry>,
    listed_once: bool,
    /// When the guards last lost sight, by the cluster's clock.
    gap_began: Option<Timestamp>,
}

struct Circumstances {
    policy: Arc<Policy>,
    view: View,
    breaker: Breaker,
    enforcement: Enforcement,
    /// `None` for a command, which has no say in what is a late join.
    start: Option<Start>,
}

/// How this guard's run began.
#[derive(Clone, Copy, Debug)]
pub struct Start {
    pub at: Instant,
    /// The same moment by the cluster's clock.
    pub cluster_time: Timestamp,
    /// The last sign of an earlier guard. `None` on a first install.
    pub unguarded_since: Option<Timestamp>,
}

/// A Node that turns up outside the window and unmarked got past the webhook, and is held as if it had not.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Arrival {
    InFirstList,
    SinceFirstList,
    LateJoin,
    InService,
}

pub struct Entry {
    pub record: Arc<NodeRecord>,
    pub taint: TaintHistory,
    arrival: Arrival,
    /// The list under way, or the last one, has shown it.
    listed: bool,
}

/// Whose marks may now be wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    Node(String),
    All,
}

impl Circumstances {
    fn context(&self) -> Context<'_> {
        Context { policy: &self.policy, view: &self.view, breaker: self.breaker, enforcement: self.enforcement }
    }
}

impl Start {
    pub fn after(stored: Option<&StoredStatus>, at: Instant) -> Self {
        let cluster_time = stored.map_or_else(Timestamp::now, |stored| stored.server_time);
        Self { at, cluster_time, unguarded_since: stored.and_then(StoredStatus::unguarded_since) }
    }

    fn cluster_time_at(&self, now: Instant) -> Option<Timestamp> {
        self.cluster_time.checked_add(now.saturating_duration_since(self.at)).ok()
    }

    fn missed(&self, created: Timestamp, arrival: Arrival, now: Instant) -> bool {
        let age = self.cluster_time.duration_since(created).as_secs_f64() + now.duration_since(self.at).as_secs_f64();
        let unguarded =
            arrival == Arrival::SinceFirstList || self.unguarded_since.is_some_and(|since| created >= since);
        unguarded && age < LATE_JOIN_AGE.as_secs_f64()
    }
}

impl Entry {
    pub fn phase(&self) -> Phase {
        if self.arrival == Arrival::LateJoin { Phase::Registering } else { Phase::Running }
    }

    fn judge(&mut self, circumstances: &Circumstances, now: Instant) -> Decision {
        let (NodeRecord { node, created, .. }, context) = (&*self.record, circumstances.context());
        if self.arrival != Arrival::InService && context.view.window().is_some() {
            let missed =
                circumstances.start.zip(*created).is_some_and(|(start, at)| start.missed(at, self.arrival, now));
            let is_late = (missed || self.arrival == Arrival::LateJoin)
                && node.marks.is_empty()
                && decide(node, Phase::Registering, context).change.is_some();
            self.arrival = if is_late { Arrival::LateJoin } else { Arrival::InService };
        }
        let (decision, was_contested) = (decide(node, self.phase(), context), self.taint.is_contested(now));
        let awaited = awaited_taint(node, &decision).map(|_| TaintState::Awaited);
        self.taint.observe(awaited.or(node.is_tainted().then_some(TaintState::Tainted)), now);
        if self.taint.is_contested(now) && !was_contested {
            tracing::warn!(node = node.name, "something else keeps removing the taint; putting it back less often");
        }
        decision
    }
}

impl Snapshot {
    pub fn new(policy: Arc<Policy>) -> Self {
        let view = View::Blind(Blindness::NoVersion);
        let circumstances =
            Circumstances { policy, view, breaker: Breaker::default(), enforcement: Enforcement::On, start: None };
        Self { circumstances, fleet: Tally::default(), nodes: HashMap::new(), listed_once: false, gap_began: None }
    }

    /// From one list of the Nodes.
    pub fn of(
        policy: Policy,
        view: View,
        enforcement: Enforcement,
        records: impl IntoIterator<Item = NodeRecord>,
    ) -> Self {
        let (mut snapshot, now) = (Self::new(policy.into()), Instant::now());
        records.into_iter().for_each(|record| _ = snapshot.apply(record.into(), now));
        snapshot.set_view(view, enforcement, now);
        snapshot
    }

    pub fn context(&self) -> Context<'_> {
        self.circumstances.context()
    }

    pub fn decide(&self, record: &NodeRecord, phase: Phase) -> Decision {
        decide(&record.node, phase, self.context())
    }

    pub fn fleet(&self) -> &Tally {
        &self.fleet
    }

    pub fn is_calm(&self) -> bool {
        matches!(&self.circumstances.view, View::Settled(window) if self.fleet.is_calm(window))
    }

    pub fn join_holds(&self) -> JoinHolds {
        JoinHolds::in_cluster(&self.fleet, &self.circumstances.policy)
    }

    pub fn risks(&self) -> Vec<Risk> {
        risks(self.entries().map(|entry| &entry.record.node), &self.fleet, &self.circumstances.policy)
    }

    /// Whether it is outside the window, and left be because of audit mode rather than a pause.
    pub fn is_auditing(&self, node: &Node) -> bool {
        audit::would_have(node, Phase::Running, self.context(), &self.fleet).is_some()
    }

    pub fn set_start(&mut self, start: Start) {
        (self.circumstances.start, self.gap_began) = (Some(start), start.unguarded_since);
    }

    /// For the next guard: since when Nodes may have got in that this one has not dealt with.
    pub fn unguarded_since(&self) -> Option<Timestamp> {
        let is_pending = |entry: &Entry| entry.arrival != Arrival::InService;
        self.gap_began.filter(|_| self.circumstances.view.window().is_none() || self.entries().any(is_pending))
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.nodes.get(name)
    }

    /// In no particular order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.nodes.values()
    }

    pub fn set_view(&mut self, view: View, enforcement: Enforcement, now: Instant) -> Option<Update> {
        let goes_blind = self.circumstances.start.filter(|_| view.window().is_none());
        self.gap_began = self.unguarded_since().or(goes_blind.and_then(|start| start.cluster_time_at(now)));
        (self.circumstances.view, self.circumstances.enforcement) = (view, enforcement);
        self.fleet = Tally::of(self.entries().map(|entry| &entry.record.node), &self.circumstances.view);
        self.update_breaker();
        self.judge_all(now)
    }

    pub fn begin_list(&mut self) {
        self.nodes.values_mut().for_each(|entry| entry.listed = false);
    }

    /// Drops the Nodes that have not been applied since the list began.
    pub fn end_list(&mut self, now: Instant) -> Option<Update> {
        for (_, gone) in self.nodes.extract_if(|_, entry| !entry.listed) {
            self.fleet.remove(&gone.record.node, &self.circumstances.view);
        }
        self.listed_once = true;
        self.update_breaker();
        self.judge_all(now)
    }

    pub fn apply(&mut self, record: Arc<NodeRecord>, now: Instant) -> Option<Update> {
        let name = record.node.name.clone();
        let previous = self.nodes.remove(&name);
        if let Some(previous) = &previous {
            self.fleet.remove(&previous.record.node, &self.circumstances.view);
        }
        self.fleet.add(&record.node, &self.circumstances.view);
        let previous = previous.filter(|previous| previous.record.uid == record.uid);
        let is_news = previous.as_ref().is_none_or(|previous| previous.record.node != record.node);
        let arrival = if self.listed_once { Arrival::SinceFirstList } else { Arrival::InFirstList };
        let entry = match previous {
            Some(previous) => Entry { record, listed: true, ..previous },
            None => Entry { record, taint: TaintHistory::default(), arrival, listed: true },
        };
        self.nodes.insert(name.clone(), entry);
        if self.update_breaker() {
            return self.judge_all(now);
        }
        let decision = self.nodes.get_mut(&name)?.judge(&self.circumstances, now);
        (is_news || decision.change.is_some()).then_some(Update::Node(name))
    }

    pub fn delete(&mut self, name: &str, now: Instant) -> Option<Update> {
        self.fleet.remove(&self.nodes.remove(name)?.record.node, &self.circumstances.view);
        if self.update_breaker() { self.judge_all(now) } else { Some(Update::Node(name.to_owned())) }
    }

    fn judge_all(&mut self, now: Instant) -> Option<Update> {
        self.nodes.values_mut().for_each(|entry| _ = entry.judge(&self.circumstances, now));
        Some(Update::All)
    }

    /// Whether it changed.
    fn update_breaker(&mut self) -> bool {
        let Circumstances { policy, view, breaker, enforcement, .. } = &mut self.circumstances;
        let window = view.window().filter(|_| *enforcement != Enforcement::Absent);
        let before = std::mem::replace(breaker, Breaker::of(&self.fleet, window, policy.max_hold_percent));
        if before.open != breaker.open {
            tracing::warn!(open = breaker.open, max_hold_percent = policy.max_hold_percent, "breaker changed");
        }
        before != *breaker
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::policy::{
        fixtures::{marked, window, worker},
        nodes::HoldKind,
    };

    fn record(name: &str, node: Node) -> Arc<NodeRecord> {
        Arc::new(NodeRecord { node: Node { name: name.into(), ..node }, uid: name.into(), ..NodeRecord::default() })
    }

    fn list(snapshot: &mut Snapshot, records: Vec<Arc<NodeRecord>>, now: Instant) {
        snapshot.begin_list();
        records.into_iter().for_each(|record| _ = snapshot.apply(record, now));
        snapshot.end_list(now);
    }

    fn settled_with(records: Vec<Arc<NodeRecord>>, now: Instant) -> Snapshot {
        let mut snapshot = Snapshot::new(Arc::default());
        list(&mut snapshot, records, now);
        snapshot.set_view(View::Settled(window(&[33])), Enforcement::On, now);
        snapshot
    }

    #[test]
    fn a_heartbeat_makes_no_job_and_looks_at_no_other_node() {
        let now = Instant::now();
        let mut snapshot = settled_with(vec![record("a", worker(33)), record("b", worker(34))], now);
        assert_eq!(snapshot.apply(record("a", worker(33)), now), None);
        assert_eq!(snapshot.apply(record("b", worker(34)), now), Some(Update::Node("b".into())));
    }

    #[test]
    fn a_node_that_closes_the_breaker_brings_back_the_spared() {
        let now = Instant::now();
        let mut snapshot = settled_with(vec![record("a", worker(34))], now);
        assert_eq!(snapshot.apply(record("a", worker(34)), now), None);
        assert_eq!(snapshot.apply(record("b", worker(33)), now), Some(Update::All));
    }

    #[test]
    fn what_a_new_list_lacks_leaves_the_cache_and_the_fleet() {
        let now = Instant::now();
        let mut snapshot = settled_with(vec![record("a", worker(33)), record("b", worker(34))], now);
        list(&mut snapshot, vec![record("b", worker(34))], now);
        assert!(snapshot.get("a").is_none() && snapshot.context().breaker.open);
    }

    /// A guard starts at minute 60 of the cluster's clock. Each Node is too new, and they are most of the fleet.
    struct Restart(Snapshot, Instant);

    impl Restart {
        fn minute(minute: i64) -> Timestamp {
            Timestamp::from_second(minute * 60).unwrap()
        }

        fn created(minute: i64, minor: u16) -> Arc<NodeRecord> {
            NodeRecord { created: Some(Self::minute(minute)), ..(*record(&minute.to_string(), worker(minor))).clone() }
                .into()
        }

        fn after_last_sign(last_sign: Option<i64>, created: &[i64]) -> Self {
            let (mut snapshot, at) = (Snapshot::new(Arc::default()), Instant::now());
            list(&mut snapshot, created.iter().map(|minute| Self::created(*minute, 34)).collect(), at);
            snapshot.set_start(Start {
                at,
                cluster_time: Self::minute(60),
                unguarded_since: last_sign.map(Self::minute),
            });
            snapshot.set_view(View::Settling(window(&[33])), Enforcement::On, at);
            Self(snapshot, at)
        }

        fn late_joins(&self) -> Vec<String> {
            let late = self.0.entries().filter(|entry| entry.phase() == Phase::Registering);
            late.map(|entry| entry.record.node.name.clone()).collect()
        }
    }

    #[test]
    fn a_late_join_is_young_and_was_created_while_no_guard_answered() {
        assert_eq!(Restart::after_last_sign(Some(58), &[57, 59]).late_joins(), ["59"]);
        assert_eq!(Restart::after_last_sign(Some(10), &[49, 51]).late_joins(), ["51"]);
        assert_eq!(Restart::after_last_sign(None, &[59]).late_joins(), [""; 0]);
    }

    #[test]
    fn the_next_guard_is_told_of_a_gap_until_its_late_joins_are_held() {
        let Restart(mut snapshot, now) = Restart::after_last_sign(Some(58), &[59]);
        assert_eq!(snapshot.unguarded_since(), Some(Restart::minute(58)));
        snapshot.apply(record("59", marked(34, HoldKind::Join)), now);
        assert_eq!(snapshot.unguarded_since(), None);
        snapshot.set_view(View::Blind(Blindness::StaleNodes), Enforcement::On, now + Duration::from_secs(120));
        assert_eq!(snapshot.unguarded_since(), Some(Restart::minute(62)));
    }

    #[test]
    fn a_node_that_gets_past_a_running_guard_is_a_late_join_unless_it_was_let_in() {
        let mut restart = Restart::after_last_sign(None, &[]);
        let Restart(snapshot, now) = &mut restart;
        snapshot.set_view(View::Settled(window(&[34])), Enforcement::On, *now);
        snapshot.apply(Restart::created(61, 34), *now);
        snapshot.set_view(View::Settled(window(&[33])), Enforcement::Paused, *now);
        snapshot.apply(Restart::created(62, 34), *now);
        snapshot.set_view(View::Blind(Blindness::NoVersion), Enforcement::On, *now);
        snapshot.apply(Restart::created(63, 34), *now);
        snapshot.set_view(View::Settling(window(&[33])), Enforcement::On, *now);
        assert_eq!(restart.late_joins(), ["63"]);
    }

    #[test]
    fn the_wait_for_a_taint_runs_on_through_heartbeats_and_relists() {
        let (now, later) = (Instant::now(), Instant::now() + Duration::from_secs(60));
        let records = || vec![record("a", worker(33)), record("b", worker(34))];
        let mut snapshot = settled_with(records(), now);
        snapshot.apply(record("b", worker(34)), later);
        list(&mut snapshot, records(), later);
        assert_eq!(snapshot.get("b").unwrap().taint.due_for(later), later - now);
    }
}
