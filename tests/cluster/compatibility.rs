//! What a release stored is still read, and a running one can be updated.
//!
//! The fixtures in tests/released were written by that release's own build, through `record`. They hold the versions
//! of Kubernetes that it ran on, so the stories that write and read them spell those versions out.

mod record;
mod roll;
mod stored;

use std::{
    env,
    path::{Path, PathBuf},
};

use crate::{
    lab::apiserver::{Apiserver, SLICE},
    prelude::*,
};

/// Each has its fixtures in tests/released.
pub const RELEASES: [&str; 3] = ["4334b69", "7d40b8c", "e7b7c90"];
const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const EVENTS: &str = "/api/v1/namespaces/default/events";
/// Gives the settings of the policy a value that is not their default.
const POLICY: [&str; 6] = [
    "--mode=taint",
    "--too-old-mode=taint",
    "--reject-selector=pool=refused",
    "--exempt-selector=pool in (lab)",
    "--max-lag=3",
    "--max-hold-percent=80",
];

/// The directory of its fixtures.
pub fn release(commit: &str) -> PathBuf {
    Path::new(REPOSITORY).join("tests/released").join(commit)
}

/// `BINARY`, `SOURCE` or `FIXTURES` of the earlier release.
fn earlier(part: &str) -> PathBuf {
    env::var_os(format!("SKEW_LAB_EARLIER_{part}")).expect("run this through scripts/earlier-release.sh").into()
}

fn refused_machine() -> Value {
    let details = json!({
        "spec": { "providerID": "aws:///zone/i-0abc" },
        "status": { "addresses": [{ "type": "InternalIP", "address": "192.0.2.62" }] },
    });
    with(labelled(node("refused", "1.34"), "pool", "refused"), details)
}

/// Takes number 1, which `DRAINS_FOR_LONG`, out of the EndpointSlice and the balancer. It serves on, and a guard that
/// starts now can learn of it only from the stored view.
fn hide(lab: &Lab, apiserver: &Apiserver) {
    apiserver.terminate();
    apiserver.wait_until_out_of_rotation();
    until("it has left the slice", || !lab.api.read(SLICE).to_string().contains("\"192.0.2.1\""));
}

/// A control plane in mid upgrade, with a machine in each standing and each kind of hold.
fn cluster_in_mid_upgrade(lab: &Lab, flags: &[&str]) -> ([Apiserver; 2], Guard) {
    let apiservers = [lab.apiserver(1, "1.33"), lab.apiserver(2, "1.34")];
    let guard = lab.guard(&[&POLICY, flags].concat());
    lab.api.join_fleet(3, "1.33");
    for (name, version) in [("too-new", "1.34"), ("too-old", "1.30")] {
        lab.api.register(&labelled(node(&format!("join-{name}"), version), "pool", "a")).assert_ok();
        let running = format!("running-{name}");
        lab.api.join(&running, "1.33");
        lab.api.change_kubelet(&running, version);
        lab.api.wait_until_held(&running);
    }
    for machine in [
        labelled(node("karpenter", "1.34"), "karpenter.sh/nodepool", "default"),
        labelled(node("exempt", "1.34"), "pool", "lab"),
        node("laggard", "1.31"),
        node("by-hand", ""),
    ] {
        lab.api.register(&machine).assert_ok();
    }
    let scheduler = json!({ "metadata": { "name": "scheduler" }, "spec": {
        "nodeName": "good-1", "containers": [{ "name": "main", "image": "example.com/kube-scheduler:v1.32.3" }],
    } });
    lab.api.post("/api/v1/namespaces/kube-system/pods", &scheduler).assert_ok();
    assert_eq!(lab.api.register(&refused_machine()).status, 400);
    until_equal(|| lab.events("refused", "JoinRefused").len(), 1);
    until("the published view is whole", || {
        let view = lab.published_view();
        view["settled"] == true && view["canary"]["state"] == "reached"
    });
    (apiservers, guard)
}

/// `now` may have gained fields, and must have lost or changed none.
#[track_caller]
fn assert_includes(now: &Value, before: &Value) {
    fn includes(now: &Value, before: &Value) -> bool {
        match (now, before) {
            (Value::Object(now), Value::Object(before)) => {
                before.iter().all(|(key, before)| now.get(key).is_some_and(|now| includes(now, before)))
            }
            (Value::Array(now), Value::Array(before)) => {
                now.len() == before.len() && now.iter().zip(before).all(|(now, before)| includes(now, before))
            }
            _ => now == before,
        }
    }
    assert!(includes(now, before), "{now:#}\ndoes not include\n{before:#}");
}
