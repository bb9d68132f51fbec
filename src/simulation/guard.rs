//! The real parts of the guard, wired together without I/O, and the mistakes that can be planted in that wiring.

use std::{collections::BTreeMap, time::Instant};

use jiff::Timestamp;
use serde_json::json;

use super::{
    GRACE, HEARTBEAT, SILENT_LIMIT, TICK,
    cluster::{APISERVERS, Apiserver, Cluster, Lifecycle, Machine, Origin},
};
use crate::{
    index::snapshot::{Snapshot, Start},
    policy::{
        apiservers::{Address, Roster, Sight, Timing, roster},
        fixtures::{server, worker},
        holds::{Enforcement, Gate, JoinHolds, Phase, Standing, Treatment, bind, join},
        nodes::{Marks, Node, Provisioner, Role, WorkerEvidence},
        settings::Policy,
    },
    stored::{
        node::NodeRecord,
        status::{FORMAT, Published, StoredStatus, VIEW_KEY},
    },
};

const BALANCER: &str = "balancer";
const REST_AFTER: u32 = 3;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    ForgetsWhatLeavesTheSlice,
    OneSampleAtFirstContact,
    NoPatienceWithSilence,
    SkipsTheStoredView,
    RestsThroughADroppedConnection,
    NoBreaker,
    BreakerStuckOpen,
    BreakerCountsCordonedNodes,
    NoLateJoins,
    NoJoinLimit,
    HoldsKarpenter,
    IgnoresAPause,
}

/// The status ConfigMap.
pub struct Store {
    epoch: Instant,
    published: Option<Published>,
}

pub struct Guard {
    fault: Option<Fault>,
    roster: Roster,
    sight: Sight,
    snapshot: Snapshot,
    /// The process at the other end of each connection that is kept at rest.
    connections: BTreeMap<usize, u32>,
    published: Option<(Published, u32)>,
    turn: usize,
    epoch: Instant,
    tick: u32,
}

fn cluster_time(tick: u32) -> Timestamp {
    Timestamp::UNIX_EPOCH + TICK * tick
}

/// Through JSON and the ConfigMap, as a later guard would read it.
pub fn read_back(published: &Published, at: Timestamp) -> StoredStatus {
    let status = json!({ "data": { VIEW_KEY: serde_json::to_string(published).unwrap() } });
    StoredStatus::from_config_map(&serde_json::from_value(status).unwrap(), at)
}

impl Store {
    pub fn new() -> Self {
        Self { epoch: Instant::now() + TICK * 1000, published: None }
    }
}

impl Guard {
    pub fn start(store: &Store, tick: u32, fault: Option<Fault>) -> Self {
        let now = store.epoch + TICK * tick;
        let silent_limit = if fault == Some(Fault::NoPatienceWithSilence) { 2 } else { SILENT_LIMIT };
        let mut roster = Roster::new(Timing { grace: TICK * GRACE, silent_limit: TICK * silent_limit });
        roster.add(BALANCER, roster::Origin::Configured, now);
        let stored = store.published.as_ref().map(|published| read_back(published, cluster_time(tick)));
        if let Some(StoredStatus { published: Some(published), age, .. }) = &stored
            && fault != Some(Fault::SkipsTheStoredView)
        {
            roster.restore(&published.apiservers, *age, now);
        }
        let max_hold_percent = match fault {
            Some(Fault::NoBreaker) => 100,
            Some(Fault::BreakerStuckOpen) => 0,
            _ => 50,
        };
        let mut snapshot = Snapshot::new(Policy { max_hold_percent, ..Policy::default() }.into());
        if fault != Some(Fault::NoLateJoins) {
            snapshot.set_start(Start { cluster_time: cluster_time(tick), ..Start::after(stored.as_ref(), now) });
        }
        let (sight, connections) = Default::default();
        Self { fault, roster, sight, snapshot, connections, published: None, turn: 0, epoch: store.epoch, tick }
    }

    fn now(&self) -> Instant {
        self.epoch + TICK * self.tick
    }

    fn has(&self, fault: Fault) -> bool {
        self.fault == Some(fault)
    }

    pub fn observe(&mut self, cluster: &Cluster) {
        self.tick = cluster.tick;
        let now = self.now();
        self.probe(cluster);
        self.see_all(cluster);
        let view = self.sight.look(&self.roster, true, None, now);
        let enforcement =
            if cluster.paused && !self.has(Fault::IgnoresAPause) { Enforcement::Paused } else { Enforcement::On };
        if (self.snapshot.context().view, self.snapshot.context().enforcement) != (&view, enforcement) {
            self.snapshot.set_view(view, enforcement, now);
        }
        self.roster.rest_if_calm(self.snapshot.is_calm(), TICK * REST_AFTER, now);
    }

    fn probe(&mut self, cluster: &Cluster) {
        let now = self.now();
        let own_address =
            |number: usize| if cluster.hidden { BALANCER.to_owned() } else { format!("apiserver-{number}") };
        let serving = (0..APISERVERS).filter(|number| cluster.apiservers[*number].state == Lifecycle::Serving);
        let listed: Vec<_> = serving.map(own_address).collect();
        self.roster.set_listed(&listed, now);

        // A connection through a balancer leads to one apiserver only.
        let running = cluster.apiservers.iter().enumerate().filter(|(_, apiserver)| apiserver.state != Lifecycle::Down);
        let connections = running.map(|(number, apiserver)| (number, apiserver.process)).take(if cluster.hidden {
            1
        } else {
            APISERVERS
        });
        let before = std::mem::replace(&mut self.connections, connections.collect());
        if before != self.connections && !self.has(Fault::RestsThroughADroppedConnection) {
            self.roster.wake(now);
        }

        for address in self.roster.records().keys().cloned().collect::<Vec<_>>() {
            if self.roster.is_resting() && !self.tick.is_multiple_of(if address == BALANCER { 3 } else { 10 }) {
                continue;
            }
            let is_behind = |(number, apiserver): &(usize, &Apiserver)| match apiserver.state {
                Lifecycle::Serving => address == BALANCER || address == own_address(*number),
                Lifecycle::Draining => {
                    address == own_address(*number) && (cluster.hidden || !self.has(Fault::ForgetsWhatLeavesTheSlice))
                }
                Lifecycle::Down => false,
            };
            let behind: Vec<_> =
                cluster.apiservers.iter().enumerate().filter(is_behind).map(|(_, behind)| behind).collect();
            let answering: Vec<_> = behind.iter().filter(|apiserver| !apiserver.turns_guard_away).collect();
            let burst = self.roster.is_first_contact(&address, now) && !self.has(Fault::OneSampleAtFirstContact);
            let samples =
                answering.iter().cycle().skip(self.turn % APISERVERS).take(if burst { APISERVERS } else { 1 });
            let samples: Vec<_> = samples.map(|apiserver| server(apiserver.minor)).collect();
            self.turn += usize::from(address == BALANCER);
            match (behind.is_empty(), samples.is_empty()) {
                (true, _) => self.roster.failed(&address, String::new(), now),
                (false, true) => self.roster.refused(&address, String::new(), now),
                (false, false) => self.roster.answered(&address, &samples, now),
            }
        }
        self.roster.prune(now);
    }

    fn record(&self, machine: &Machine) -> NodeRecord {
        let (role, evidence, provisioner) = match machine.origin {
            Origin::Karpenter if !self.has(Fault::HoldsKarpenter) => {
                (Role::Worker, WorkerEvidence::Certain, Some(Provisioner::Karpenter))
            }
            Origin::Karpenter | Origin::NodeGroup => (Role::Worker, WorkerEvidence::Certain, None),
            Origin::Kubeadm => (Role::Worker, WorkerEvidence::None, None),
            Origin::ControlPlane => (Role::ControlPlane, WorkerEvidence::None, None),
        };
        let (name, marks) = (machine.name.clone(), machine.marks.clone());
        let cordoned = machine.cordoned && !self.has(Fault::BreakerCountsCordonedNodes);
        let node = Node { name, role, evidence, provisioner, cordoned, marks, ..worker(machine.minor) };
        NodeRecord { node, created: Some(cluster_time(machine.created)), ..NodeRecord::default() }
    }

    pub fn see(&mut self, machine: &Machine) {
        let is_current = |NodeRecord { node, .. }: &NodeRecord| {
            (node.minor.map(|minor| minor.minor), node.cordoned, &node.marks)
                == (Some(machine.minor), machine.cordoned, &machine.marks)
        };
        if !self.snapshot.get(&machine.name).is_some_and(|entry| is_current(&entry.record)) {
            self.snapshot.apply(self.record(machine).into(), self.now());
        }
    }

    pub fn see_all(&mut self, cluster: &Cluster) {
        let names = self.snapshot.entries().map(|entry| &entry.record.node.name);
        let gone: Vec<_> =
            names.filter(|name| cluster.workers.iter().all(|worker| worker.name != **name)).cloned().collect();
        gone.iter().for_each(|name| _ = self.snapshot.delete(name, self.now()));
        cluster.workers.iter().for_each(|machine| self.see(machine));
    }

    /// The marks that it ends up with, and whether binds to it were denied meanwhile.
    pub fn reconcile(&self, machine: &Machine) -> (Marks, bool) {
        let entry = self.snapshot.get(&machine.name).unwrap();
        let decision = self.snapshot.decide(&entry.record, entry.phase());
        let gate =
            bind::gate(&entry.record.node, &decision, self.snapshot.context().view, entry.taint.due_for(self.now()));
        (decision.change.unwrap_or_else(|| machine.marks.clone()), matches!(gate, Gate::Closed { .. }))
    }

    /// `None` if it is refused.
    pub fn review(&mut self, machine: &Machine) -> Option<Marks> {
        let record = self.record(machine);
        let decision = self.snapshot.decide(&record, Phase::Registering);
        let (policy, fleet) = (self.snapshot.context().policy, self.snapshot.fleet());
        let Some(reason) = decision.reason.filter(|_| decision.standing == Standing::Held) else {
            return Some(Marks::default());
        };
        let refused = match join::treatment(&record.node, reason.skew, policy, fleet) {
            Treatment::Hold => false,
            // Or this mistake would be caught at a join first.
            Treatment::HoldWithinLimit if self.has(Fault::BreakerCountsCordonedNodes) => true,
            Treatment::HoldWithinLimit if self.has(Fault::NoJoinLimit) => false,
            Treatment::HoldWithinLimit => JoinHolds::reached(&record.node, fleet, policy, [].into_iter()).is_some(),
            Treatment::Refuse => true,
        };
        self.roster.wake(self.now());
        decision.change.filter(|_| !refused)
    }

    pub fn publish(&mut self, store: &mut Store) {
        let apiservers = Address::all(&self.roster, self.now());
        let view = Published {
            format: FORMAT,
            published_at: cluster_time(self.tick),
            apiservers,
            unguarded_since: self.snapshot.unguarded_since(),
            ..Published::default()
        };
        let essence = view.clone().without_times();
        if self.published.as_ref().is_none_or(|(last, at)| *last != essence || self.tick - at >= HEARTBEAT) {
            (self.published, store.published) = (Some((essence, self.tick)), Some(view));
        }
    }
}
