//! A stand-in for cluster-autoscaler's scale-up, with its default timers and its rule for halting.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    cloud::{Cloud, Machine},
    workload::pending_pods,
};
use crate::lab::nodes::name_of;

/// A Node with such a taint has not finished starting.
const STARTUP_PREFIX: &str = "startup-taint.cluster-autoscaler.kubernetes.io/";
/// In steps: `--max-node-provision-time`, and `--initial-node-group-backoff-duration`.
const PROVISION_LIMIT: u32 = 15;
const BACKOFF: u32 = 5;
/// The age at which the real one was seen to count a Node that is still starting as unready.
const UNREADY_AFTER: u32 = 18;
/// `--ok-total-unready-count` and `--max-total-unready-percentage`. Above both, it halts.
const UNREADY_COUNT: usize = 3;
const UNREADY_PERCENT: usize = 45;

#[derive(Default)]
pub struct ClusterAutoscaler {
    /// It does nothing for any pool meanwhile.
    pub is_halted: bool,
    now: u32,
    backed_off_until: BTreeMap<String, u32>,
}

impl ClusterAutoscaler {
    pub fn step(&mut self, cloud: &mut Cloud) {
        self.now += 1;
        let nodes = cloud.api.items("/api/v1/nodes");
        let is_starting =
            |machine: &&Machine| nodes.iter().find(|node| name_of(node) == machine.name).is_none_or(has_startup_taint);
        let starting: Vec<Machine> = cloud.machines.iter().filter(is_starting).cloned().collect();
        let unready = starting.iter().filter(|machine| machine.is_registered && machine.age >= UNREADY_AFTER).count();
        self.is_halted = unready > UNREADY_COUNT && unready * 100 > nodes.len() * UNREADY_PERCENT;
        if !self.is_halted {
            self.scale_up(cloud, &starting);
        }
        cloud.step();
    }

    fn scale_up(&mut self, cloud: &mut Cloud, starting: &[Machine]) {
        for late in starting.iter().filter(|machine| machine.age == PROVISION_LIMIT) {
            self.backed_off_until.insert(late.pool.clone(), self.now + BACKOFF);
        }
        cloud.terminate(|machine| !machine.is_registered && machine.age >= PROVISION_LIMIT);
        let pending = pending_pods(&cloud.api);
        for pool in cloud.images.clone().keys() {
            if self.backed_off_until.get(pool).is_none_or(|until| *until <= self.now) {
                let wanted = pending.iter().filter(|wanted| *wanted == pool).count();
                let upcoming = starting.iter().filter(|machine| machine.pool == *pool && machine.age < PROVISION_LIMIT);
                cloud.launch(pool, wanted.saturating_sub(upcoming.count()));
            }
        }
    }
}

fn has_startup_taint(node: &Value) -> bool {
    let mut taints = node["spec"]["taints"].as_array().into_iter().flatten();
    taints.any(|taint| taint["key"].as_str().unwrap().starts_with(STARTUP_PREFIX))
}
