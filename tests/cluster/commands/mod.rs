//! The admin's commands, with and without a guard.

mod check;
mod explain;
mod pause;
mod status;
mod wait;

use crate::prelude::*;

/// A pod in kube-system that runs this image.
fn run_component(lab: &Lab, name: &str, image: &str) {
    let pod = json!({ "metadata": { "name": name }, "spec": { "containers": [{ "name": "main", "image": image }] } });
    lab.api.post("/api/v1/namespaces/kube-system/pods", &pod).assert_ok();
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
