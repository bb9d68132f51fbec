//! The workers by pool, and what would become of each pool's next machine.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    fmt,
    time::Instant,
};

use jiff::Timestamp;

use super::Index;
use crate::{
    policy::{
        holds::{Enforcement, Phase, Standing, Treatment, Unheld, decide},
        nodes::{Node, Provisioner, Role, WorkerEvidence},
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
    /// `None` while there is no window.
    pub on_wrong_image: Option<NextMachine>,
    /// As its newest Node shows it, or its last one did. `None` if none of its machines has ever got in.
    pub memory: Option<RememberedPool>,
}

/// What happens to the machines of a pool that registers with a kubelet outside the window. In audit mode, what would.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NextMachine {
    Refused,
    /// This many more are held.
    HeldThenRefused(usize),
    HeldWithoutLimit,
    LetIn(Unheld),
}

impl Pool {
    /// What stands for the unnamed pool, in metrics and commands. No label can have this value.
    pub const UNNAMED: &str = "(none)";

    pub fn label(&self) -> &str {
        self.name.as_deref().unwrap_or(Self::UNNAMED)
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

impl fmt::Display for NextMachine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused => f.write_str("refused"),
            Self::HeldThenRefused(held) => write!(f, "{held} held, then refused"),
            Self::HeldWithoutLimit => f.write_str("held, with no limit"),
            Self::LetIn(Unheld::Paused) => f.write_str("let in while paused"),
            Self::LetIn(Unheld::NoGuard) => f.write_str("let in: no guard"),
            Self::LetIn(_) => f.write_str("let in: exempt"),
        }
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
            let pool = pools.entry(machine.pool).or_default();
            *pool.refused.entry(minor).or_default() += 1;
            pool.provisioner = pool.provisioner.or(machine.provisioner);
        }
        let mut pools: Vec<Pool> =
            pools.into_iter().map(|(name, pool)| self.complete(Pool { name, ..pool }, now)).collect();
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
            (name.clone(), Pool { memory: Some(remember(&newest.node, self.cluster_time(now))), ..pool })
        };
        pools.into_iter().map(with_memory).collect()
    }

    fn complete(&self, mut pool: Pool, now: Instant) -> Pool {
        pool.provisioner = pool.provisioner.or(pool.memory.as_ref().and_then(|memory| memory.provisioner));
        let Some(window) = self.view().window() else { return pool };
        pool.outside = pool.kubelets().into_iter().filter(|minor| window.skew(*minor).is_some()).collect();
        // The image that it is known to have, or else the likeliest mistake.
        let minor = pool.outside.last().copied().unwrap_or(window.max.next());
        let is_being_refused = pool.refused.keys().any(|minor| pool.outside.contains(minor));
        pool.on_wrong_image = if is_being_refused && self.basis.enforcement == Enforcement::On {
            Some(NextMachine::Refused)
        } else {
            self.next_machine(&self.as_it_registers(&pool, minor), now)
        };
        pool
    }

    /// A Node loses some signs once it has joined, and gains others.
    fn as_it_registers(&self, pool: &Pool, minor: Minor) -> Node {
        let memory = pool.memory.as_ref();
        // Of Cluster API's bootstrap providers, only the one for kubeadm gives new workers a taint.
        let has_taint = pool.provisioner == Some(Provisioner::ClusterApi) && self.basis.tally.is_kubeadms();
        let evidence = memory.map(|memory| memory.worker_evidence).unwrap_or_default();
        Node {
            minor: Some(minor),
            role: if memory.is_some_and(|memory| memory.exempt) { Role::Exempted } else { Role::Worker },
            provisioner: pool.provisioner,
            evidence: if has_taint { WorkerEvidence::Certain } else { evidence },
            in_rejected_pool: memory.is_some_and(|memory| memory.matches_reject_selector),
            pool: pool
                .name
                .clone()
                .filter(|_| !pool.provisioner.is_some_and(Provisioner::names_the_pool_after_joining)),
            ..Node::default()
        }
    }

    fn next_machine(&self, node: &Node, now: Instant) -> Option<NextMachine> {
        let decision = decide(node, Phase::Registering, self.context());
        let (context, is_audited) = match decision.unheld {
            None => (self.context(), false),
            Some(Unheld::Audit) => (self.basis.if_enforcing(), true),
            Some(why) => return Some(NextMachine::LetIn(why)),
        };
        Some(match self.treatment(node, &decision.reason?, context) {
            Treatment::Refuse => NextMachine::Refused,
            Treatment::Hold => NextMachine::HeldWithoutLimit,
            Treatment::HoldWithinLimit => match self.limit_for(node, is_audited, now).room() {
                0 => NextMachine::Refused,
                room => NextMachine::HeldThenRefused(room),
            },
        })
    }
}

/// The newest Node, but not one that may have been exempted by hand.
fn likeness_to_the_next(record: &NodeRecord) -> impl PartialOrd {
    (record.node.role != Role::Exempted, record.created, &record.node.name)
}

fn remember(node: &Node, time: Timestamp) -> RememberedPool {
    RememberedPool {
        name: node.pool.clone().unwrap_or_default(),
        kubelet: node.minor,
        last_seen: Timestamp::from_second(time.as_second()).unwrap_or(time),
        provisioner: node.provisioner,
        worker_evidence: node.evidence,
        matches_reject_selector: node.in_rejected_pool,
        exempt: node.role == Role::Exempted,
    }
}
