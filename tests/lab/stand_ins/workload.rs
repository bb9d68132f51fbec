//! Pods that each need a whole machine. The real scheduler places them; this stands in for their ReplicaSet.

use serde_json::{Value, json};

use super::{cloud::is_in_service, signs::POOL};
use crate::lab::{
    api::Api,
    nodes::{name_of, with},
    pods::{PODS, pod},
    wait::eventually,
};

pub fn add_pods(api: &Api, pool: &str, count: usize) {
    let change =
        json!({ "metadata": { "name": null, "generateName": "web-" }, "spec": { "nodeSelector": { POOL: pool } } });
    let mut pod = with(pod(""), change);
    pod["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "60".into();
    for _ in 0..count {
        api.post(PODS, &pod).assert_ok();
    }
}

/// The pool of each pod that is left without a Node, once the scheduler has placed all that it can.
pub fn pending_pods(api: &Api) -> Vec<String> {
    let pool_of = |pod: &Value| pod["spec"]["nodeSelector"][POOL].as_str().unwrap().to_owned();
    eventually("the scheduler has placed all the pods that it can", || {
        let (nodes, pods) = (api.items("/api/v1/nodes"), api.items(PODS));
        let (pending, bound): (Vec<_>, Vec<_>) = pods.iter().partition(|pod| pod["spec"]["nodeName"].is_null());
        let is_on = |pod: &Value, node: &Value| pod["spec"]["nodeName"] == name_of(node);
        if let Some(lost) = bound.iter().find(|pod| !nodes.iter().any(|node| is_on(pod, node))) {
            api.delete(&format!("{PODS}/{}", name_of(lost))).assert_ok();
            add_pods(api, &pool_of(lost), 1);
            return None;
        }
        let pending: Vec<String> = pending.into_iter().map(pool_of).collect();
        let mut free = nodes.iter().filter(|node| is_in_service(node) && !bound.iter().any(|pod| is_on(pod, node)));
        let has_room = free.any(|node| pending.iter().any(|pool| node["metadata"]["labels"][POOL] == *pool));
        (!has_room).then_some(pending)
    })
}
