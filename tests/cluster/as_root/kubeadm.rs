//! A worker joins with the real kubeadm and the real kubelet.

use crate::{
    lab::{
        isolation::isolated_as_root,
        kubeadm::{APISERVER_FLAGS, Joined},
        kubelet::NAME,
    },
    prelude::*,
};

const SUCCESS: &str = "This node has joined the cluster";

/// Only the kubelet's log says why. The docs quote what kubeadm prints instead.
#[track_caller]
fn assert_refused(lab: &Lab, joined: &Joined, reason: &str) {
    println!("{}\n{}", joined.status, joined.output);
    until("the kubelet logs the reason", || joined.kubelet.log().contains(reason));
    assert_eq!(lab.api.get(&node_path(NAME)).status, 404);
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

        let joined = kubeadm.join(OLD);
        assert_refused(&lab, &joined, &format!("kubelet {OLD_RELEASE} is newer than kube-apiserver {first}"));
        assert!(!joined.status.success() && joined.output.contains("error writing CRISocket for this node"));
        drop(joined);

        apiserver.restart_as(OLD);
        kubeadm.upload_configuration(OLD_RELEASE);
        guard.wait_for_metric("window_max_minor", number_of(OLD));
        let joined = kubeadm.join(NEW);
        assert_refused(&lab, &joined, &format!("kubelet {NEW_RELEASE} is newer than kube-apiserver {OLD_RELEASE}"));
        assert!(joined.status.success() && joined.output.contains(SUCCESS));
        drop(joined);

        // Nothing tells a kubeadm worker from a control-plane machine when it registers, so the default holds it.
        guard.stop();
        let _guard = lab.first_replica(&[]);
        let joined = kubeadm.join(NEW);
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
