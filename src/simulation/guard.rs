//! Stands in for the guard's I/O: it feeds the real index from the simulated cluster, and does as the index answers.

use std::{collections::BTreeMap, time::Instant};

use jiff::Timestamp;
use serde_json::json;

use super::{
    GRACE, HEARTBEAT, SILENT_LIMIT, TICK,
    cluster::{APISERVERS, Apiserver, Cluster, Lifecycle, Machine, Origin},
};
use crate::{
    api::{Error, follow::Change},
    index::{
        Admission, Discovery, Index, Input, Listing, Lookup, NextProbe, Purpose, Settings,
        faults::{Fault, FaultyIndex},
    },
    policy::{
        apiservers::Timing,
        fixtures::{server, worker},
        holds::Gate,
        nodes::{Marks, Node, Provisioner, Role},
        settings::{JoinLimit, Policy},
    },
    stored::{
        node::NodeRecord,
        pause::Pause,
        status::{Canary, Published, StoredStatus, VIEW_KEY},
    },
};

const BALANCER: &str = "balancer";
const REST_AFTER: u32 = 3;
const CONNECTION_LENGTH: u32 = 10;

/// The status ConfigMap.
pub struct Store {
    epoch: Instant,
    published: Option<Published>,
}

pub struct Guard {
    faulty: FaultyIndex,
    /// What the watches have last reported.
    listed: Option<Vec<String>>,
    seen: Option<BTreeMap<String, (u16, bool, Origin, Marks)>>,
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

fn record(machine: &Machine) -> NodeRecord {
    let role = if machine.origin == Origin::ControlPlane { Role::ControlPlane } else { Role::Worker };
    let provisioner = (machine.origin == Origin::Karpenter).then_some(Provisioner::Karpenter);
    let is_known_worker = provisioner.is_some();
    let (name, marks, cordoned) = (machine.name.clone(), machine.marks.clone(), machine.cordoned);
    let node = Node { name, role, is_known_worker, provisioner, cordoned, marks, ..worker(machine.minor) };
    NodeRecord { node, created: Some(cluster_time(machine.created)), ..NodeRecord::default() }
}

fn own_address(cluster: &Cluster, number: usize) -> String {
    if cluster.hidden {
        BALANCER.to_owned()
    } else {
        format!("apiserver-{number}-{}", cluster.apiservers[number].address)
    }
}

impl Store {
    pub fn new() -> Self {
        Self { epoch: Instant::now() + TICK * 1000, published: None }
    }
}

impl Guard {
    pub fn start(store: &Store, cluster: &Cluster, fault: Option<Fault>) -> Self {
        let tick = cluster.tick;
        let timing = Timing { grace: TICK * GRACE, silent_limit: TICK * SILENT_LIMIT };
        let settings = Settings {
            purpose: Purpose::Guard { rest_after: TICK * REST_AFTER },
            policy: Policy { max_join_holds: JoinLimit::Count(cluster.max_join_holds), ..Policy::default() },
            discovery: Discovery { timing, named: Vec::new() },
            server: BALANCER.to_owned(),
        };
        let now = store.epoch + TICK * tick;
        let mut faulty = FaultyIndex::new(settings, fault, cluster_time(tick), now);
        let stored = store.published.as_ref().map(|published| read_back(published, cluster_time(tick)).into());
        faulty.apply_all(vec![Input::Stored(stored)], now);
        let connections = BTreeMap::new();
        Self { faulty, listed: None, seen: None, connections, published: None, turn: 0, epoch: store.epoch, tick }
    }

    fn now(&self) -> Instant {
        self.epoch + TICK * self.tick
    }

    fn index(&self) -> &Index {
        &self.faulty.index
    }

    fn apply(&mut self, inputs: Vec<Input>) {
        self.faulty.apply_all(inputs, self.now());
    }

    pub fn is_ready(&self) -> bool {
        self.index().awaited().is_none()
    }

    pub fn observe(&mut self, cluster: &Cluster) {
        if std::mem::replace(&mut self.tick, cluster.tick) + 1 < cluster.tick {
            // Its watches have ended meanwhile.
            (self.listed, self.seen) = (None, None);
        }
        let news = self.news_of_apiservers(cluster);
        self.apply(news);
        let addresses: Vec<String> = self.index().addresses_to_probe().cloned().collect();
        let mut inputs: Vec<Input> = addresses.into_iter().filter_map(|address| self.probe(address, cluster)).collect();
        inputs.extend(self.news_of_nodes(cluster));
        inputs.push(Input::Nodes(Change::Contact));
        inputs.push(Input::Pause(cluster.paused.then(|| Pause::until(Timestamp::MAX)), None));
        self.apply(inputs);
    }

    /// Every request is answered with 401.
    pub fn observe_locked_out(&mut self, cluster: &Cluster) {
        (self.tick, self.listed, self.seen) = (cluster.tick, None, None);
        let error = || Error::Refused { code: 401, message: String::new() };
        let probes = self
            .index()
            .addresses_to_probe()
            .map(|address| Input::Probed { address: address.clone(), samples: Err(error()) });
        self.apply(probes.chain([Input::Slices(Err(error())), Input::Nodes(Change::Failed(error()))]).collect());
    }

    fn news_of_apiservers(&mut self, cluster: &Cluster) -> Vec<Input> {
        let mut news = Vec::new();
        let serving = (0..APISERVERS).filter(|number| cluster.apiservers[*number].state == Lifecycle::Serving);
        let addresses: Vec<_> = serving.map(|number| own_address(cluster, number)).collect();
        if self.listed.replace(addresses.clone()).as_ref() != Some(&addresses) {
            news.push(Input::Slices(Ok(Listing { addresses, changed: None })));
        }
        // A connection through a balancer leads to one apiserver only.
        let running = cluster.apiservers.iter().enumerate().filter(|(_, apiserver)| apiserver.state != Lifecycle::Down);
        let reached = running.take(if cluster.hidden { 1 } else { APISERVERS });
        let connections = reached.map(|(number, apiserver)| (number, apiserver.process)).collect();
        if std::mem::replace(&mut self.connections, connections) != self.connections {
            news.push(Input::Disconnected);
        }
        news
    }

    fn probe(&mut self, address: String, cluster: &Cluster) -> Option<Input> {
        let ticks_between = match self.index().next_probe(&address)? {
            NextProbe::After(interval) => interval.div_duration_f32(TICK).ceil() as u32,
            NextProbe::WithNextConnection => CONNECTION_LENGTH,
        };
        if !self.tick.is_multiple_of(ticks_between) {
            return None;
        }
        let is_behind = |(number, apiserver): &(usize, &Apiserver)| match apiserver.state {
            Lifecycle::Serving => address == BALANCER || address == own_address(cluster, *number),
            Lifecycle::Draining => address == own_address(cluster, *number),
            Lifecycle::Down => false,
        };
        let behind: Vec<_> =
            cluster.apiservers.iter().enumerate().filter(is_behind).map(|(_, behind)| behind).collect();
        let answering = behind.iter().filter(|apiserver| !apiserver.turns_guard_away);
        let wanted = if self.index().is_first_contact(&address, self.now()) { APISERVERS } else { 1 };
        let samples = answering.cycle().skip(self.turn % APISERVERS).take(wanted);
        let samples: Vec<_> = samples.map(|apiserver| server(apiserver.minor)).collect();
        self.turn += usize::from(address == BALANCER);
        let samples = match (behind.is_empty(), samples.is_empty()) {
            (true, _) => Err(Error::Unreachable { server: String::new(), cause: String::new() }),
            (false, true) => Err(Error::Refused { code: 401, message: String::new() }),
            (false, false) => Ok(samples),
        };
        Some(Input::Probed { address, samples })
    }

    /// A list at first, and then what has changed.
    fn news_of_nodes(&mut self, cluster: &Cluster) -> Vec<Input> {
        let is_list = self.seen.is_none();
        let seen = self.seen.get_or_insert_default();
        let mut changes = Vec::from_iter(is_list.then_some(Change::ListBegun));
        for machine in &cluster.workers {
            let state = (machine.minor, machine.cordoned, machine.origin, machine.marks.clone());
            if seen.get(&machine.name) != Some(&state) {
                seen.insert(machine.name.clone(), state);
                changes.push(if is_list { Change::Listed } else { Change::Applied }(record(machine).into()));
            }
        }
        for (name, _) in seen.extract_if(.., |name, _| cluster.workers.iter().all(|worker| worker.name != *name)) {
            changes.push(Change::Deleted(
                NodeRecord { node: Node { name, ..Node::default() }, ..Default::default() }.into(),
            ));
        }
        changes.extend(is_list.then_some(Change::ListEnded));
        changes.into_iter().map(Input::Nodes).collect()
    }

    pub fn see_nodes(&mut self, cluster: &Cluster) {
        let news = self.news_of_nodes(cluster);
        self.apply(news);
    }

    /// The marks that it should get, if they differ, and whether binds to it are denied meanwhile.
    pub fn reconcile(&self, machine: &Machine) -> (Option<Marks>, bool) {
        let index = self.index();
        let is_closed = matches!(index.gate(&machine.name, self.now()), Some(Gate::Closed { .. }));
        (index.decide(&index.node(&machine.name).unwrap().record).change, is_closed)
    }

    /// `None` if it is refused.
    pub fn review(&mut self, machine: &Machine, lookup: Lookup) -> Option<Marks> {
        match self.faulty.register(record(machine).node, lookup, self.now()) {
            Admission::Admit { decision, .. } => Some(decision.change.unwrap_or_default()),
            Admission::Refuse { .. } => None,
            Admission::LookUp { .. } => unreachable!("it has been told what a read would find"),
        }
    }

    pub fn publish(&mut self, store: &mut Store) {
        let view = self.index().to_publish("", Canary::Untried, self.now());
        let essence = view.clone().without_times();
        if self.published.as_ref().is_none_or(|(last, at)| *last != essence || self.tick - at >= HEARTBEAT) {
            (self.published, store.published) = (Some((essence, self.tick)), Some(view));
        }
    }
}
