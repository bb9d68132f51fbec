//! The machines that this replica has just let in with a hold. Counting them keeps a burst within the limit.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use crate::{
    index::snapshot::Snapshot,
    policy::{holds::JoinHolds, nodes::Node},
};

/// Longer than a watch can hang. A machine that has no Node by then was turned away by something else.
const PATIENCE: Duration = Duration::from_secs(15);
const MAX_MACHINES: usize = 1024;

#[derive(Default)]
pub struct Admitted(Mutex<Vec<Machine>>);

struct Machine {
    name: String,
    pool: Option<String>,
    at: Instant,
}

impl Admitted {
    pub fn add(&self, node: &Node, snapshot: &Snapshot) {
        let mut machines = self.0.lock();
        machines.retain(|machine| machine.name != node.name && machine.is_awaited(snapshot));
        if machines.len() < MAX_MACHINES {
            machines.push(Machine { name: node.name.clone(), pool: node.pool.clone(), at: Instant::now() });
        }
    }

    pub fn limit_reached(&self, node: &Node, snapshot: &Snapshot) -> Option<JoinHolds> {
        let mut machines = self.0.lock();
        machines.retain(|machine| machine.is_awaited(snapshot));
        let others = machines.iter().filter(|machine| machine.name != node.name).map(|machine| machine.pool.as_deref());
        JoinHolds::reached(node, snapshot.fleet(), snapshot.context().policy, others)
    }
}

impl Machine {
    fn is_awaited(&self, snapshot: &Snapshot) -> bool {
        snapshot.get(&self.name).is_none() && self.at.elapsed() < PATIENCE
    }
}
