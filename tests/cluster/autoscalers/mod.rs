//! The guard beside stand-ins for autoscalers and rollout tools, on real apiservers.
//!
//! Each story shows the harm under `--mode taint` first, which proves that its stand-in can do that harm.

mod cluster_autoscaler;
mod karpenter;
mod refused;
mod rollouts;

use crate::{
    lab::{
        apiserver::Apiserver,
        stand_ins::{cloud::Cloud, signs::Provisioner},
    },
    prelude::*,
};

const POOL: &str = "general";

/// A guard that a slow machine cannot make the apiserver pass over.
fn guard_that_only_taints(lab: &Lab) -> Guard {
    let guard = lab.guard(&[HOLD_JOINS]);
    lab.fail_closed();
    guard
}

fn restart_with(lab: &Lab, guard: &mut Guard, flags: &[&str]) {
    empty(lab, guard);
    guard.stop();
    *guard = lab.first_replica(flags);
}

fn empty(lab: &Lab, guard: &Guard) {
    lab.api.delete(PODS).assert_ok();
    lab.api.delete("/api/v1/nodes").assert_ok();
    until_equal(|| ["good", "held"].map(|state| guard.metric(&format!("workers{{state=\"{state}\"}}"))), [0.0; 2]);
}

/// Replaces all Nodes and pods with this many workers in one pool.
fn fresh_cloud(lab: &Lab, guard: &Guard, provisioner: Provisioner, workers: u32, version: &str) -> Cloud {
    empty(lab, guard);
    let mut cloud = Cloud::new(&lab.api, provisioner, version);
    cloud.set_image(POOL, version);
    cloud.launch(POOL, workers as usize);
    cloud.step();
    guard.wait_for_metric("workers{state=\"good\"}", workers);
    cloud
}

fn upgrade(lab: &Lab, apiserver: &mut Apiserver, guard: &Guard, minor: u32) {
    apiserver.restart_as(&format!("1.{minor}"));
    guard.wait_for_metric("window_max_minor", minor);
    lab.wait_until_called(guard);
    lab.api.wait_until_all_are_released();
}
