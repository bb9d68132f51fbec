//! Machines join with the real kubeadm and the real kubelet.

use crate::{
    lab::{
        isolation::isolated_as_root,
        kubeadm::{APISERVER_FLAGS, Joined},
        kubelet::{ADDRESS, NAME},
    },
    prelude::*,
};

const SUCCESS: &str = "This node has joined the cluster";

/// Only the kubelet's log says why. The docs quote what kubeadm prints instead.
#[track_caller]
fn assert_refused(lab: &Lab, name: &str, joined: &Joined, reason: &str) {
    println!("{}\n{}", joined.status, joined.output);
    until("the kubelet logs the reason", || joined.kubelet.log().contains(reason));
    assert_eq!(lab.api.get(&node_path(name)).status, 404);
    assert!(!joined.output.contains(reason), "{}", joined.output);
}

#[test]
fn kubeadm_does_not_say_why_a_worker_is_refused_and_joins_one_that_is_held() {
    isolated_as_root(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver_with(1, OLD_MINUS_1, APISERVER_FLAGS);
        let first = release_of(OLD_MINUS_1);
        let kubeadm = lab.kubeadm(first);
        let mut guard = lab.guard(&["--mode=reject"]);
        lab.fail_closed();

        let joined = kubeadm.join(NAME, OLD);
        assert_refused(&lab, NAME, &joined, &format!("kubelet {OLD_RELEASE} is newer than kube-apiserver {first}"));
        assert!(!joined.status.success() && joined.output.contains("error writing CRISocket for this node"));
        drop(joined);

        apiserver.restart_as(OLD);
        kubeadm.upload_configuration(OLD_RELEASE);
        guard.wait_for_metric("window_max_minor", number_of(OLD));
        let joined = kubeadm.join(NAME, NEW);
        assert_refused(
            &lab,
            NAME,
            &joined,
            &format!("kubelet {NEW_RELEASE} is newer than kube-apiserver {OLD_RELEASE}"),
        );
        assert!(joined.status.success() && joined.output.contains(SUCCESS));
        drop(joined);

        // The default mode holds a pool's first few machines.
        lab.api.join_fleet(3, OLD);
        guard.stop();
        let _guard = lab.first_replica(&[]);
        let joined = kubeadm.join(NAME, NEW);
        assert!(joined.status.success() && joined.output.contains(SUCCESS), "{}", joined.output);
        assert_eq!(taints(&lab.api.node(NAME)), [JOIN_TAINT]);
        lab.api.create_pod("web");
        lab.api.bind("web", NAME).assert_refused(403, "is held");

        apiserver.restart_as(NEW);
        lab.api.wait_until_released(NAME);
        until("the pod can be bound", || lab.api.bind("web", NAME).is_ok());
        until_equal(|| lab.api.pod("web")["status"]["phase"].take(), "Running");
    });
}

/// A refused control-plane machine can leave a voting etcd member behind. This one shows neither a role nor an
/// address when it registers, so only its apiserver, which is listed first, tells it from a worker.
#[test]
fn a_control_plane_machine_with_no_address_joins_while_plain_workers_are_refused() {
    isolated_as_root(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver_with(1, OLD, APISERVER_FLAGS);
        let kubeadm = lab.kubeadm(OLD_RELEASE);
        lab.api.join_fleet(5, OLD);
        let _guard = lab.guard(&["--max-join-holds=1"]);
        lab.fail_closed();

        assert_eq!(taints(&lab.api.join("first", NEW)), [JOIN_TAINT]);
        let reason = format!("kubelet {NEW_RELEASE} is newer than kube-apiserver {OLD_RELEASE}");
        assert_refused(&lab, "second", &kubeadm.join("second", NEW), &reason);

        // The lab has one machine, so a stand-in takes over the worker's retries.
        kubeadm.upload_configuration(NEW_RELEASE);
        let retry = || lab.api.register(&node("second", NEW_RELEASE));
        retry().assert_refused(400, &reason);
        let mut joined = None;
        meanwhile(Duration::from_secs(1), |_| drop(retry()), || joined = Some(kubeadm.join_control_plane(NEW_RELEASE)));
        let joined = joined.unwrap();
        assert!(joined.status.success() && joined.output.contains(SUCCESS), "{}", joined.output);
        let machine = lab.api.node(NAME);
        assert_eq!(machine["metadata"]["labels"]["node-role.kubernetes.io/control-plane"], "");
        assert!(!machine["status"]["addresses"].to_string().contains("IP"), "{machine}");
        lab.api.wait_until_released(NAME);

        // `status` reads the apiserver's mirror pod too, and has no Node address by which to match the two.
        let mirror_pod = format!("/api/v1/namespaces/kube-system/pods/kube-apiserver-{NAME}");
        until("the mirror pod is running", || lab.api.get(&mirror_pod).text.contains(r#""phase":"Running""#));
        let status = lab.cli("status -o json").json();
        let apiservers = status["apiservers"].as_array().unwrap();
        let listed: Vec<_> = apiservers.iter().map(|apiserver| apiserver["address"].as_str().unwrap()).collect();
        assert_eq!(listed, [address(1), format!("{ADDRESS}:6443")], "{status}");

        // As the cloud controller would. Every apiserver then has its Node, and the limit applies again.
        let addresses = json!({ "status": { "addresses": [{ "type": "InternalIP", "address": ADDRESS }] } });
        lab.api.patch(&format!("{}/status", node_path(NAME)), &addresses).assert_ok();
        until_equal(|| lab.api.post("/api/v1/nodes?dryRun=All", &node("third", NEW)).status, 400);
    });
}
