//! The workers by pool.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    time::Instant,
};

use jiff::Timestamp;

use super::Index;
use crate::{
    policy::{
        holds::{Standing, Unheld},
        nodes::{Node, Provisioner, Role, UNNAMED_POOL},
        version::Minor,
    },
    stored::{history::RememberedPool, node::NodeRecord},
};

#[derive(Clone, Debug, Default)]
pub struct Pool {
    /// Workers with no pool label form one unnamed pool.
    pub name: Option<String>,
    pub provisioner: Option<Provisioner>,
    /// How many of its Nodes have each kubelet minor and standing.
    pub nodes: BTreeMap<(Option<Minor>, Standing), usize>,
    /// Ready, uncordoned and not held.
    pub usable: usize,
    /// Those that only audit mode or a pause keeps from being held, and how many of them are usable.
    pub would_hold: usize,
    pub would_lose: usize,
    /// Those of its Nodes that are ok, but have stopped heartbeating.
    pub dead: usize,
    /// How many machines of each kubelet minor are being refused.
    pub refused: BTreeMap<Minor, usize>,
    /// The minors outside the window, of its Nodes, its refused machines or, if it is empty, its last Node.
    pub outside: BTreeSet<Minor>,
    /// As its newest Node shows it, or its last one did. `None` if none of its machines has ever got in.
    pub memory: Option<RememberedPool>,
}

impl Pool {
    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(UNNAMED_POOL)
    }

    pub fn size(&self) -> usize {
        self.nodes.values().sum()
    }

    pub fn with_standing(&self, wanted: Standing) -> usize {
        self.nodes.iter().filter(|((_, standing), _)| *standing == wanted).map(|(_, nodes)| nodes).sum()
    }

    pub fn refused_machines(&self) -> usize {
        self.refused.values().sum()
    }

    /// It has no Node and no machine that is trying, so it is only remembered.
    pub fn is_empty(&self) -> bool {
        self.nodes.is_empty() && self.refused.is_empty()
    }

    /// Of its Nodes and refused machines or, if it is empty, of its last Node.
    pub fn kubelets(&self) -> BTreeSet<Minor> {
        let last = self.memory.as_ref().filter(|_| self.is_empty()).and_then(|memory| memory.kubelet);
        self.nodes.keys().filter_map(|(minor, _)| *minor).chain(self.refused.keys().copied()).chain(last).collect()
    }

    /// How many of its machines are refused, held, or outside the window and in service.
    pub fn in_trouble(&self) -> usize {
        let nodes = self.nodes.iter().filter(|((_, standing), _)| standing.needs_attention());
        nodes.map(|(_, nodes)| nodes).sum::<usize>() + self.refused_machines()
    }
}

impl Index {
    /// Troubled pools first. `refused` has the machines that are being refused, which a command knows from their Events.
    pub fn pools(
        &self,
        refused: impl IntoIterator<Item = Node>,
        remembered: &[RememberedPool],
        now: Instant,
    ) -> Vec<Pool> {
        let mut pools = self.pools_with_nodes(now);
        for memory in remembered {
            pools.entry(Some(memory.name.clone())).or_default().memory.get_or_insert_with(|| memory.clone());
        }
        for machine in refused {
            let Some(minor) = machine.minor else { continue };
            let provisioner = self.provisioner_of(&machine);
            let pool = pools.entry(machine.pool).or_default();
            *pool.refused.entry(minor).or_default() += 1;
            pool.provisioner = pool.provisioner.or(provisioner);
        }
        let mut pools: Vec<Pool> = pools.into_iter().map(|(name, pool)| self.complete(Pool { name, ..pool })).collect();
        pools.sort_by_key(|pool| (Reverse(pool.in_trouble()), pool.is_empty()));
        pools
    }

    fn pools_with_nodes(&self, now: Instant) -> BTreeMap<Option<String>, Pool> {
        let mut pools: BTreeMap<&Option<String>, (Pool, &NodeRecord)> = BTreeMap::new();
        for (entry, decision) in self.decisions() {
            let record = &*entry.record;
            let node = &record.node;
            if record.unselected || !self.role_of(node).takes_ordinary_pods() {
                continue;
            }
            let (pool, newest) = pools.entry(&node.pool).or_insert_with(|| (Pool::default(), record));
            if likeness_to_the_next(record) > likeness_to_the_next(newest) {
                *newest = record;
            }
            *pool.nodes.entry((node.minor, decision.standing)).or_default() += 1;
            pool.usable += usize::from(node.is_usable());
            pool.dead += usize::from(decision.standing == Standing::Ok && !node.is_live());
            let is_watched = decision.standing == Standing::Unenforced && decision.unheld != Some(Unheld::NoGuard);
            if is_watched && entry.decide(self.basis.if_enforcing()).standing == Standing::Held {
                pool.would_hold += 1;
                pool.would_lose += usize::from(node.is_usable());
            }
        }
        let with_memory = |(name, (pool, newest)): (&Option<String>, (Pool, &NodeRecord))| {
            (name.clone(), Pool { memory: Some(self.remember(&newest.node, now)), ..pool })
        };
        pools.into_iter().map(with_memory).collect()
    }

    fn complete(&self, mut pool: Pool) -> Pool {
        pool.provisioner = pool.provisioner.or(pool.memory.as_ref().and_then(|memory| memory.provisioner));
        let is_outside = |minor: &Minor| self.view().window().is_some_and(|window| window.skew(*minor).is_some());
        pool.outside = pool.kubelets().into_iter().filter(is_outside).collect();
        pool
    }

    fn remember(&self, node: &Node, now: Instant) -> RememberedPool {
        let time = self.cluster_time(now);
        RememberedPool {
            name: node.pool.clone().unwrap_or_default(),
            kubelet: node.minor,
            last_seen: Timestamp::from_second(time.as_second()).unwrap_or(time),
            provisioner: self.provisioner_of(node),
            ..RememberedPool::default()
        }
    }
}

/// The newest Node, but not one that may have been exempted by hand.
fn likeness_to_the_next(record: &NodeRecord) -> impl PartialOrd {
    (record.node.role != Role::Exempted, record.created, &record.node.name)
}
