//! Nodes that register as a kubelet does, with no machine behind them.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    thread,
};

use serde_json::{Value, json};

use super::{
    api::{Api, Reply},
    wait::{until, until_equal},
};

pub const JOIN_TAINT: &str = "startup-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew=join:NoSchedule";
pub const RUNNING_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew=running:NoSchedule";

/// `version` is a minor, such as 1.34, or else what the kubelet reports.
pub fn node(name: &str, version: &str) -> Value {
    let resources = json!({ "cpu": "64", "memory": "256Gi", "pods": "1000" });
    json!({
        "apiVersion": "v1", "kind": "Node",
        "metadata": { "name": name, "labels": { "kubernetes.io/hostname": name, "kubernetes.io/os": "linux" } },
        "spec": {},
        "status": {
            "capacity": resources, "allocatable": resources,
            "conditions": [{ "type": "Ready", "status": "True" }],
            "nodeInfo": { "kubeletVersion": kubelet_version(version) },
        },
    })
}

fn kubelet_version(version: &str) -> String {
    if version.starts_with("1.") { format!("v{version}.0") } else { version.to_owned() }
}

/// `object` with `change` merged in.
pub fn with(mut object: Value, change: Value) -> Value {
    json_patch::merge(&mut object, &change);
    object
}

pub fn labelled(node: Value, key: &str, value: &str) -> Value {
    with(node, json!({ "metadata": { "labels": { key: value } } }))
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap()
}

pub fn node_path(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

/// The guard's taints, as kubectl writes them.
pub fn taints(node: &Value) -> Vec<String> {
    let all = node["spec"]["taints"].as_array().into_iter().flatten();
    let text =
        |taint: &Value| ["key", "value", "effect"].map(|field| taint[field].as_str().unwrap_or_default().to_owned());
    all.map(text)
        .filter(|[key, ..]| key.ends_with("kubelet-version-skew"))
        .map(|[k, v, e]| format!("{k}={v}:{e}"))
        .collect()
}

/// How many of the three marks it carries.
pub fn marks(node: &Value) -> usize {
    let metadata = &node["metadata"];
    let others = [&metadata["labels"]["kube-skew-guard/held"], &metadata["annotations"]["kube-skew-guard/reason"]];
    taints(node).len() + others.iter().filter(|mark| !mark.is_null()).count()
}

impl Api {
    pub fn register(&self, node: &Value) -> Reply {
        self.as_kubelet(name_of(node)).post("/api/v1/nodes", node)
    }

    /// The Node as it was stored.
    #[track_caller]
    pub fn join(&self, name: &str, version: &str) -> Value {
        self.register(&node(name, version)).json()
    }

    /// Nodes `good-1` and on, enough of which keep the breaker closed.
    pub fn join_fleet(&self, size: usize, version: &str) {
        for number in 1..=size {
            self.join(&format!("good-{number}"), version);
        }
    }

    #[track_caller]
    pub fn node(&self, name: &str) -> Value {
        self.read(&node_path(name))
    }

    pub fn report(&self, name: &str, status: Value) -> Reply {
        self.as_kubelet(name).patch(&format!("{}/status", node_path(name)), &json!({ "status": status }))
    }

    /// An in-place upgrade.
    #[track_caller]
    pub fn change_kubelet(&self, name: &str, version: &str) {
        self.report(name, json!({ "nodeInfo": { "kubeletVersion": kubelet_version(version) } })).assert_ok();
    }

    #[track_caller]
    pub fn wait_until_held(&self, name: &str) -> Value {
        until(&format!("{name} is held"), || marks(&self.node(name)) == 3);
        self.node(name)
    }

    #[track_caller]
    pub fn wait_until_released(&self, name: &str) {
        until(&format!("{name} is released"), || marks(&self.node(name)) == 0);
    }

    #[track_caller]
    pub fn marked_nodes(&self) -> Vec<String> {
        self.items("/api/v1/nodes").iter().filter(|node| marks(node) > 0).map(|node| name_of(node).to_owned()).collect()
    }

    #[track_caller]
    pub fn wait_until_all_are_released(&self) {
        until_equal(|| self.marked_nodes(), Vec::<String>::new());
    }

    /// Nothing has written the Node since this version of it.
    #[track_caller]
    pub fn is_untouched(&self, node: &Value) -> bool {
        self.node(name_of(node))["metadata"]["resourceVersion"] == node["metadata"]["resourceVersion"]
    }
}

/// For each Node, whether it was tainted, each time that this changed.
pub struct History(Arc<Mutex<BTreeMap<String, Vec<bool>>>>);

impl History {
    pub fn of_all(&self) -> BTreeMap<String, Vec<bool>> {
        self.0.lock().unwrap().clone()
    }
}

impl Api {
    pub fn record_taints(&self) -> History {
        let (history, changes) = (Arc::new(Mutex::new(BTreeMap::new())), self.changes("/api/v1/nodes", ""));
        let nodes = self.read("/api/v1/nodes")["items"].as_array().unwrap().clone().into_iter().chain(changes);
        let recorded = History(history.clone());
        thread::spawn(move || {
            for node in nodes {
                let mut history = history.lock().unwrap();
                let states = history.entry(name_of(&node).to_owned()).or_default();
                states.push(!taints(&node).is_empty());
                states.dedup();
            }
        });
        recorded
    }
}
