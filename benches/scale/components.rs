//! The leader's memory when every Node has four pods in kube-system, all of which its component watch is sent.

use serde_json::{Value, json};

use crate::{
    fleet::{Bench, in_parallel, name},
    lab::versions::{NEW_PLUS_1, OLD_RELEASE},
    results::{Results, Target::AtMost},
    samples::{Samples, rounds},
    slow_link::time_check,
};

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
/// It is listed last, so the guard has read them all once it counts this one.
const TOO_NEW: &str = "zz-too-new";
const DAEMONS: [&str; 4] = ["kube-proxy", "network-agent", "storage-agent", "node-exporter"];

/// About 3 KiB once it is stored.
fn daemon_pod(daemon: &str, node: &str, version: &str) -> Value {
    let settings: Vec<_> = (0..8).map(|n| json!({ "name": format!("SETTING_{n}"), "value": "enabled" })).collect();
    let container = json!({
        "name": daemon, "image": format!("registry.example.com/{daemon}:{version}"), "env": settings,
        "command": [format!("/usr/local/bin/{daemon}"), "--config=/etc/agent/config.yaml", "--v=2"],
        "resources": { "requests": { "cpu": "100m", "memory": "64Mi" } },
    });
    let owner =
        json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": daemon, "uid": daemon, "controller": true });
    json!({
        "metadata": { "name": format!("{daemon}-{node}"), "labels": { "k8s-app": daemon }, "ownerReferences": [owner] },
        "spec": { "nodeName": node, "containers": [container], "tolerations": [{ "operator": "Exists" }] },
    })
}

pub fn memory(bench: &mut Bench, results: &Results) {
    let count = bench.nodes * DAEMONS.len();
    let create = |pod: Value| bench.api.post(PODS, &pod).assert_ok();
    in_parallel(16, 0..count, |n| {
        create(daemon_pod(DAEMONS[n % DAEMONS.len()], &name(n / DAEMONS.len()), OLD_RELEASE))
    });

    create(with_name(daemon_pod("kube-proxy", &name(0), &format!("v{NEW_PLUS_1}.0")), TOO_NEW));
    let peak = |_| {
        let guard = bench.guard();
        guard.0.wait_for_metric("components_outside{component=\"kube-proxy\"}", 1);
        guard.0.peak_memory()
    };
    let title = format!("Peak resident memory with {count} pods in kube-system, MiB");
    results.against(&title, &Samples(rounds(15).map(peak).collect()), AtMost(32.0));

    bench.api.delete(&format!("{PODS}/{TOO_NEW}")).assert_ok();
    time_check(&format!("{} Nodes and {count} pods in kube-system", bench.nodes), results);
}

fn with_name(mut pod: Value, name: &str) -> Value {
    pod["metadata"]["name"] = name.into();
    pod
}
