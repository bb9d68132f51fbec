//! The Nodes and the view, for the daemon and the commands alike. Synchronous, and cheap to update: a Node's change
//! re-judges that Node, and only a change of view, breaker or pause re-judges them all.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::node::Record;
use crate::policy::{
    bind::awaited_taint,
    breaker::{Breaker, Fleet},
    decide::{Context, Decision, Enforcement, Phase, decide},
    settings::Policy,
    view::{Blindness, View},
};

pub struct Snapshot {
    circumstances: Circumstances,
    fleet: Fleet,
    nodes: HashMap<String, Entry>,
}

struct Circumstances {
    policy: Arc<Policy>,
    view: View,
    breaker: Breaker,
    enforcement: Enforcement,
}

pub struct Entry {
    pub record: Arc<Record>,
    /// Since when it has been waiting for its taint.
    due_since: Option<Instant>,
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

impl Entry {
    pub fn due_for(&self, now: Instant) -> Duration {
        self.due_since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    fn judge(&mut self, context: Context<'_>, now: Instant) -> Decision {
        let decision = decide(&self.record.node, Phase::Running, context);
        self.due_since = awaited_taint(&self.record.node, &decision).map(|_| self.due_since.unwrap_or(now));
        decision
    }
}

impl Snapshot {
    pub fn new(policy: Arc<Policy>) -> Self {
        let view = View::Blind(Blindness::NoVersion);
        let circumstances = Circumstances { policy, view, breaker: Breaker::default(), enforcement: Enforcement::On };
        Self { circumstances, fleet: Fleet::default(), nodes: HashMap::new() }
    }

    /// From one list of the Nodes.
    pub fn of(policy: Policy, view: View, enforcement: Enforcement, records: impl IntoIterator<Item = Record>) -> Self {
        let (mut snapshot, now) = (Self::new(policy.into()), Instant::now());
        records.into_iter().for_each(|record| _ = snapshot.apply(record.into(), now));
        snapshot.set_view(view, enforcement, now);
        snapshot
    }

    pub fn context(&self) -> Context<'_> {
        self.circumstances.context()
    }

    pub fn decide(&self, record: &Record, phase: Phase) -> Decision {
        decide(&record.node, phase, self.context())
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.nodes.get(name)
    }

    /// In no particular order.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.nodes.values()
    }

    pub fn set_view(&mut self, view: View, enforcement: Enforcement, now: Instant) -> Option<Update> {
        (self.circumstances.view, self.circumstances.enforcement) = (view, enforcement);
        self.update_breaker();
        self.judge_all(now)
    }

    pub fn begin_list(&mut self) {
        self.nodes.values_mut().for_each(|entry| entry.listed = false);
    }

    /// Drops the Nodes that have not been applied since the list began.
    pub fn end_list(&mut self, now: Instant) -> Option<Update> {
        for (_, gone) in self.nodes.extract_if(|_, entry| !entry.listed) {
            self.fleet.remove(&gone.record.node);
        }
        self.update_breaker();
        self.judge_all(now)
    }

    pub fn apply(&mut self, record: Arc<Record>, now: Instant) -> Option<Update> {
        let name = record.node.name.clone();
        let previous = self.nodes.remove(&name);
        if let Some(previous) = &previous {
            self.fleet.remove(&previous.record.node);
        }
        self.fleet.add(&record.node);
        let previous = previous.filter(|previous| previous.record.uid == record.uid);
        let is_news = previous.as_ref().is_none_or(|previous| previous.record.node != record.node);
        let entry = Entry { record, due_since: previous.and_then(|previous| previous.due_since), listed: true };
        self.nodes.insert(name.clone(), entry);
        if self.update_breaker() {
            return self.judge_all(now);
        }
        let decision = self.nodes.get_mut(&name)?.judge(self.circumstances.context(), now);
        (is_news || decision.change.is_some()).then_some(Update::Node(name))
    }

    pub fn delete(&mut self, name: &str, now: Instant) -> Option<Update> {
        self.fleet.remove(&self.nodes.remove(name)?.record.node);
        if self.update_breaker() { self.judge_all(now) } else { Some(Update::Node(name.to_owned())) }
    }

    fn judge_all(&mut self, now: Instant) -> Option<Update> {
        self.nodes.values_mut().for_each(|entry| _ = entry.judge(self.circumstances.context(), now));
        Some(Update::All)
    }

    /// Whether it changed.
    fn update_breaker(&mut self) -> bool {
        let Circumstances { policy, view, breaker, enforcement } = &mut self.circumstances;
        let window = view.window().filter(|_| *enforcement != Enforcement::Absent);
        let before = std::mem::replace(breaker, self.fleet.breaker(window, policy.max_hold_percent));
        if before.open != breaker.open {
            tracing::warn!(open = breaker.open, max_hold_percent = policy.max_hold_percent, "breaker changed");
        }
        before != *breaker
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{window, worker},
        node::Node,
    };

    fn record(name: &str, node: Node) -> Arc<Record> {
        Arc::new(Record { node: Node { name: name.into(), ..node }, uid: name.into(), ..Record::default() })
    }

    fn list(snapshot: &mut Snapshot, records: Vec<Arc<Record>>, now: Instant) {
        snapshot.begin_list();
        records.into_iter().for_each(|record| _ = snapshot.apply(record, now));
        snapshot.end_list(now);
    }

    fn settled_with(records: Vec<Arc<Record>>, now: Instant) -> Snapshot {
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

    #[test]
    fn the_wait_for_a_taint_runs_on_through_heartbeats_and_relists() {
        let (now, later) = (Instant::now(), Instant::now() + Duration::from_secs(60));
        let records = || vec![record("a", worker(33)), record("b", worker(34))];
        let mut snapshot = settled_with(records(), now);
        snapshot.apply(record("b", worker(34)), later);
        list(&mut snapshot, records(), later);
        assert_eq!(snapshot.get("b").unwrap().due_for(later), later - now);
    }
}
