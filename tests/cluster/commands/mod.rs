//! The admin's commands, with and without a guard.

mod advice;
mod check;
mod evidence;
mod explain;
mod fleet;
mod habits;
mod history;
mod pause;
mod status;
mod wait;

use crate::prelude::*;

/// A pod in kube-system that runs this image.
fn run_component(lab: &Lab, name: &str, image: &str) {
    let pod = json!({ "metadata": { "name": name }, "spec": { "containers": [{ "name": "main", "image": image }] } });
    lab.api.post("/api/v1/namespaces/kube-system/pods", &pod).assert_ok();
}

/// The same on a Node and running, as a kubelet would report it. The container is named after the program.
fn run_on(lab: &Lab, node: &str, program: &str, image: &str) -> String {
    let path = format!("/api/v1/namespaces/kube-system/pods/{program}-{node}");
    let spec = json!({ "nodeName": node, "containers": [{ "name": program, "image": image }] });
    let pod = json!({ "metadata": { "name": format!("{program}-{node}") }, "spec": spec });
    lab.api.post("/api/v1/namespaces/kube-system/pods", &pod).assert_ok();
    lab.api.patch(&format!("{path}/status"), &json!({ "status": { "phase": "Running" } })).assert_ok();
    path
}

fn stop_heartbeats(lab: &Lab, node: &str) {
    lab.api.report(node, json!({ "conditions": [{ "type": "Ready", "status": "Unknown" }] })).assert_ok();
}

/// A kubeconfig for an account that may only list these resources.
fn reader_of(lab: &Lab, name: &str, resources: &str) -> std::path::PathBuf {
    lab.kubectl(&["create", "clusterrole", name, "--verb=get,list,watch", &format!("--resource={resources}")]);
    lab.kubectl(&["create", "clusterrolebinding", name, "--clusterrole", name, "--user", name]);
    let (certificate, key) = lab.ca.issue(name, "readers", &[]);
    let user = json!({
        "client-certificate": crate::lab::write(&format!("{name}.crt"), certificate),
        "client-key": crate::lab::write(&format!("{name}.key"), key),
    });
    crate::lab::kubeconfig(name, &format!("{}:6443", crate::lab::BALANCER), user)
}
