//! The Nodes, and what becomes of each.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{Index, Purpose, Update, freshness::Freshness, join};
use crate::{
    api::{Error, follow::Change},
    policy::{
        holds::{
            Context, Decision, JoinHolds, LATE_JOIN_AGE, Phase, Risk, TaintHistory, TaintState, awaited_taint, decide,
            risks,
        },
        nodes::{Node, Provisioner, Role, Tally},
        version::Minor,
    },
    stored::{history::EntryKind, node::NodeRecord},
};

#[derive(Clone, Default)]
pub(super) struct Nodes {
    pub entries: HashMap<String, IndexedNode>,
    pub freshness: Freshness,
    /// Those whose own labels or taints give them that role.
    control_plane: BTreeMap<String, Arc<NodeRecord>>,
    pub failed_writes: BTreeMap<String, String>,
    /// The last sign of an earlier guard. `None` on a first install.
    earlier_guard: Option<Timestamp>,
    /// When the guards last lost sight.
    gap_began: Option<Timestamp>,
    has_sight: bool,
}

#[derive(Clone)]
pub struct IndexedNode {
    pub record: Arc<NodeRecord>,
    pub taint: TaintHistory,
    pub(super) arrival: Arrival,
    /// The list under way, or the last one, has shown it.
    listed: bool,
    /// The last minor on which the breaker spared it.
    spared_on: Option<Minor>,
}

/// A Node that turns up outside the window and unmarked got past the webhook, and is held as if it had not.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arrival {
    InFirstList,
    SinceFirstList,
    LateJoin,
    InService,
}

impl Nodes {
    pub fn control_plane(&self) -> impl Iterator<Item = &Node> + Clone {
        self.control_plane.values().map(|record| &record.node)
    }

    pub fn follow_earlier_guard(&mut self, last_sign: Option<Timestamp>) {
        self.earlier_guard = last_sign;
        self.gap_began = last_sign;
    }

    pub fn note_sight(&mut self, has_sight: bool, time: Timestamp) {
        let loses_sight = self.has_sight && !has_sight;
        self.gap_began = self.unguarded_since().or(loses_sight.then_some(time));
        self.has_sight = has_sight;
    }

    /// For the next guard: since when Nodes may have got in that this one has not dealt with.
    pub fn unguarded_since(&self) -> Option<Timestamp> {
        let is_pending = |entry: &IndexedNode| entry.arrival != Arrival::InService;
        self.gap_began.filter(|_| !self.has_sight || self.entries.values().any(is_pending))
    }

    pub fn note_write(&mut self, node: String, error: Option<String>) {
        match error {
            Some(error) => self.failed_writes.insert(node, error),
            None => self.failed_writes.remove(&node),
        };
    }
}

impl IndexedNode {
    fn phase(&self) -> Phase {
        if self.arrival == Arrival::LateJoin { Phase::Registering } else { Phase::Running }
    }

    pub(super) fn decide(&self, context: Context<'_>) -> Decision {
        decide(&self.record.node, self.phase(), context)
    }

    /// `missed` says whether a Node that was made at that time can have got past the webhook.
    fn judge(&mut self, context: Context<'_>, missed: impl Fn(Arrival, Timestamp) -> bool, now: Instant) -> Decision {
        let node = &self.record.node;
        if self.arrival != Arrival::InService && context.view.window().is_some() {
            let got_past = self.arrival == Arrival::LateJoin
                || self.record.created.is_some_and(|created| missed(self.arrival, created));
            let is_late =
                got_past && node.marks.is_empty() && decide(node, Phase::Registering, context).change.is_some();
            self.arrival = if is_late { Arrival::LateJoin } else { Arrival::InService };
        }
        let decision = self.decide(context);
        let was_contested = self.taint.is_contested(now);
        let awaited = awaited_taint(node, &decision).map(|_| TaintState::Awaited);
        self.taint.observe(awaited.or(node.is_tainted().then_some(TaintState::Tainted)), now);
        if self.taint.is_contested(now) && !was_contested {
            tracing::warn!(node = node.name, "something else keeps removing the taint; putting it back less often");
        }
        decision
    }
}

impl Index {
    pub(super) fn take_node_change(&mut self, change: Change<Arc<NodeRecord>>, now: Instant) -> Option<Update> {
        self.nodes.freshness.take(&change, now);
        let (name, record) = match change {
            Change::Listed(record) | Change::Applied(record) => (record.node.name.clone(), Some(record)),
            Change::Deleted(record) => (record.node.name.clone(), None),
            Change::ListBegun => {
                self.nodes.entries.values_mut().for_each(|entry| entry.listed = false);
                return None;
            }
            Change::ListEnded => return Some(self.end_list(now)),
            Change::Contact | Change::Doubted | Change::Confirmed | Change::Failed(_) => return None,
        };
        self.take_node(name, record, now)
    }

    /// While the watch works it brings this too, and in order. While it does not, a pause must still find what to release.
    pub(super) fn take_read(&mut self, record: Arc<NodeRecord>, now: Instant) -> Option<Update> {
        if matches!(self.nodes_outcome(), Some(Ok(()))) {
            return None;
        }
        self.take_node(record.node.name.clone(), Some(record), now)
    }

    /// `None` for a Node that has gone.
    fn take_node(&mut self, name: String, record: Option<Arc<NodeRecord>>, now: Instant) -> Option<Update> {
        let was_control_plane = self.nodes.control_plane.contains_key(&name);
        let is_news = self.store(&name, record, now);
        self.journal.has_current_pools &= !is_news;
        let is_control_plane = was_control_plane || self.nodes.control_plane.contains_key(&name);
        // A list ends with a refresh anyway.
        let moves_hosts = is_news && is_control_plane && self.nodes.freshness.is_whole();
        let refreshed = if moves_hosts { self.refresh(now) } else { None };
        let update = if self.update_breaker(now) {
            Some(self.judge_all(now))
        } else {
            let has_change = self.judge(&name, now).is_some_and(|decision| decision.change.is_some());
            (is_news || has_change).then_some(Update::Node(name))
        };
        if update.is_some() {
            self.rest_if_calm(now);
        }
        join(refreshed, update)
    }

    /// Whether anything has changed that a rule reads. A heartbeat changes nothing.
    fn store(&mut self, name: &str, record: Option<Arc<NodeRecord>>, now: Instant) -> bool {
        let hosts = &self.basis.hosts;
        let previous = self.nodes.entries.remove(name);
        if let Some(previous) = &previous {
            self.basis.tally.remove(&previous.record.node, hosts);
            self.nodes.control_plane.remove(name);
        }
        let Some(record) = record else {
            self.nodes.failed_writes.remove(name);
            return previous.is_some();
        };
        let node = &record.node;
        self.basis.tally.add(node, hosts);
        if node.role == Role::ControlPlane {
            self.nodes.control_plane.insert(name.to_owned(), record.clone());
        }
        let previous = previous.filter(|previous| previous.record.uid == record.uid);
        let before = previous.as_ref().map(|previous| &previous.record.node);
        let is_news = before != Some(node);
        if !node.marks.is_empty() && before.is_none_or(|before| before.marks.is_empty()) {
            self.journal.count(EntryKind::Held, node, self.cluster_time(now));
        }
        let arrival = if self.nodes.freshness.has_listed() { Arrival::SinceFirstList } else { Arrival::InFirstList };
        let spared_on = self.note_move(previous.as_ref(), node);
        let entry = match previous {
            Some(previous) => IndexedNode { record, listed: true, spared_on, ..previous },
            None => IndexedNode { record, taint: TaintHistory::default(), arrival, listed: true, spared_on },
        };
        self.nodes.entries.insert(name.to_owned(), entry);
        is_news
    }

    /// Tells the breaker of a worker that has changed its minor. Gives the last minor on which it was spared.
    fn note_move(&mut self, previous: Option<&IndexedNode>, node: &Node) -> Option<Minor> {
        let earlier = previous.and_then(|previous| previous.spared_on);
        let from = previous.and_then(|previous| previous.record.node.minor);
        let is_judged = node.marks.is_empty() && node.role == Role::Worker && self.view().window().is_some();
        let Some(to) = node.minor.filter(|to| is_judged && from != Some(*to)) else { return earlier };
        let spared_on = from.filter(|from| self.basis.breaker.spared.minors.contains(from));
        // Only a list, after an etcd restore, takes a Node back in time.
        let has_gone_back = earlier == Some(to) && !self.nodes.freshness.is_whole();
        self.basis.breaker.note_move(spared_on.is_some() || has_gone_back, to);
        spared_on.or(earlier)
    }

    /// Drops the Nodes that the list did not have.
    fn end_list(&mut self, now: Instant) -> Update {
        let unlisted = self.nodes.entries.iter().filter(|(_, entry)| !entry.listed);
        for name in unlisted.map(|(name, _)| name.clone()).collect::<Vec<_>>() {
            self.store(&name, None, now);
        }
        tracing::info!(count = self.nodes.entries.len(), "Nodes listed");
        self.recount(now)
    }

    pub(super) fn recount(&mut self, now: Instant) -> Update {
        let nodes = self.nodes.entries.values().map(|entry| &entry.record.node);
        self.basis.tally = Tally::of(nodes, &self.basis.hosts);
        self.journal.has_current_pools = false;
        self.update_breaker(now);
        self.judge_all(now)
    }

    /// Whether it changed.
    pub(super) fn update_breaker(&mut self, now: Instant) -> bool {
        let basis = &mut self.basis;
        let (before, max_hold_percent) = (basis.breaker.clone(), basis.policy.max_hold_percent);
        basis.breaker.update(&basis.tally, basis.view.window(), max_hold_percent, self.nodes.freshness.is_whole(), now);
        if before.is_open() != basis.breaker.is_open() {
            tracing::warn!(open = basis.breaker.is_open(), max_hold_percent, "breaker changed");
        }
        before != basis.breaker
    }

    fn judge(&mut self, name: &str, now: Instant) -> Option<Decision> {
        let missed = self.could_be_missed(now);
        Some(self.nodes.entries.get_mut(name)?.judge(self.basis.context(), missed, now))
    }

    pub(super) fn judge_all(&mut self, now: Instant) -> Update {
        let missed = self.could_be_missed(now);
        for entry in self.nodes.entries.values_mut() {
            entry.judge(self.basis.context(), &missed, now);
        }
        Update::All
    }

    /// A command has no say in what is a late join.
    fn could_be_missed(&self, now: Instant) -> impl Fn(Arrival, Timestamp) -> bool + use<> {
        let is_guard = self.purpose != Purpose::Command;
        let (earlier_guard, time) = (self.nodes.earlier_guard, self.cluster_time(now));
        move |arrival, created| {
            let unguarded = arrival == Arrival::SinceFirstList || earlier_guard.is_some_and(|last| created >= last);
            is_guard && unguarded && time.duration_since(created).as_secs_f64() < LATE_JOIN_AGE.as_secs_f64()
        }
    }

    pub fn node(&self, name: &str) -> Option<&IndexedNode> {
        self.nodes.entries.get(name)
    }

    /// In no particular order.
    pub fn entries(&self) -> impl Iterator<Item = &IndexedNode> {
        self.nodes.entries.values()
    }

    /// What becomes of this version of a stored Node.
    pub fn decide(&self, record: &NodeRecord) -> Decision {
        let phase = self.node(&record.node.name).map_or(Phase::Running, IndexedNode::phase);
        decide(&record.node, phase, self.context())
    }

    /// In no particular order.
    pub fn decisions(&self) -> impl Iterator<Item = (&IndexedNode, Decision)> {
        self.entries().map(|entry| (entry, entry.decide(self.context())))
    }

    /// With the evidence of the apiservers' addresses.
    pub fn role_of(&self, node: &Node) -> Role {
        self.basis.hosts.role_of(node)
    }

    pub fn provisioner_of(&self, node: &Node) -> Option<Provisioner> {
        self.basis.hosts.provisioner_of(node)
    }

    pub fn join_holds(&self) -> JoinHolds {
        JoinHolds::of(&self.basis.tally, &self.basis.policy)
    }

    pub fn risks(&self) -> Vec<Risk> {
        risks(self.entries().map(|entry| &entry.record.node), self.join_holds())
    }

    /// `None` until the Nodes have been listed.
    pub fn cache_age(&self, now: Instant) -> Option<Duration> {
        self.nodes.freshness.age(now)
    }

    /// `None` while a list is under way.
    pub fn nodes_outcome(&self) -> Option<Result<(), Error>> {
        self.nodes.freshness.outcome()
    }
}
