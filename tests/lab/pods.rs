//! Pods, and the ways to put one on a node.

use serde_json::{Value, json};

use super::{
    api::{Api, Reply},
    kubelet::IMAGE,
    nodes::with,
};

pub const PODS: &str = "/api/v1/namespaces/default/pods";

pub fn pod(name: &str) -> Value {
    let container = json!({ "name": "main", "image": IMAGE, "imagePullPolicy": "Never", "resources": { "requests": { "cpu": "10m" } } });
    json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name },
        "spec": { "containers": [container], "automountServiceAccountToken": false, "terminationGracePeriodSeconds": 0 },
    })
}

pub fn preset_on(node: &str, pod: Value) -> Value {
    with(pod, json!({ "spec": { "nodeName": node } }))
}

pub fn binding(pod: &str, node: &str) -> Value {
    json!({ "apiVersion": "v1", "kind": "Binding", "metadata": { "name": pod }, "target": { "name": node } })
}

impl Api {
    #[track_caller]
    pub fn create_pod(&self, name: &str) {
        self.post(PODS, &pod(name)).assert_ok();
    }

    #[track_caller]
    pub fn pod(&self, name: &str) -> Value {
        self.read(&format!("{PODS}/{name}"))
    }

    pub fn bind(&self, pod: &str, node: &str) -> Reply {
        self.post(&format!("{PODS}/{pod}/binding"), &binding(pod, node))
    }

    /// Leaves the pod unbound, so it can be repeated.
    pub fn try_bind(&self, pod: &str, node: &str) -> Reply {
        self.post(&format!("{PODS}/{pod}/binding?dryRun=All"), &binding(pod, node))
    }

    /// The node of each pod that has one.
    #[track_caller]
    pub fn placements(&self) -> Vec<String> {
        let bound = self.items(&format!("{PODS}?fieldSelector=spec.nodeName!="));
        bound.iter().map(|pod| pod["spec"]["nodeName"].as_str().unwrap().to_owned()).collect()
    }
}
