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
        let mut guard = lab.guard(&[]);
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

        guard.stop();
        let _guard = lab.first_replica(&[HOLD_JOINS]);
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
        let _guard = lab.guard(&[]);
        lab.fail_closed();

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

        // Its Node has appeared, so the next machine is a worker again.
        until_equal(|| lab.api.post("/api/v1/nodes?dryRun=All", &node("third", NEW)).status, 400);
    });
}

/// Up to 1.32, kubeadm starts no apiserver until the kubelet has registered, so nothing tells it from a worker.
fn old_kubeadm_joins_the_control_plane(mode: &str) {
    let lab = Lab::new();
    let _apiserver = lab.apiserver_with(1, "1.31", APISERVER_FLAGS);
    let kubeadm = lab.kubeadm(release_of("1.31"));
    let _guard = lab.guard(&[mode]);
    lab.fail_closed();
    lab.api.register(&node("too-old", "1.27")).assert_refused(400, "is too old");

    kubeadm.upload_configuration(release_of("1.32"));
    let joined = kubeadm.join_control_plane(release_of("1.32"));
    assert!(joined.status.success() && joined.output.contains(SUCCESS), "{}", joined.output);
    assert_eq!(lab.api.node(NAME)["metadata"]["labels"]["node-role.kubernetes.io/control-plane"], "");
    lab.api.wait_until_released(NAME);
    until("it was held on the way", || !lab.events(NAME, "SkewHeld").is_empty());
}

#[test]
fn a_1_32_control_plane_machine_joins_1_31_by_default() {
    isolated_as_root(|| old_kubeadm_joins_the_control_plane("--mode=auto"));
}

#[test]
fn a_1_32_control_plane_machine_joins_1_31_in_mode_reject() {
    isolated_as_root(|| old_kubeadm_joins_the_control_plane("--mode=reject"));
}
