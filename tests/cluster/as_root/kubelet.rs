//! A real kubelet, running real pods.

use crate::{
    lab::{isolation::isolated_as_root, kubelet::NAME},
    prelude::*,
};

fn heartbeat(lab: &Lab) -> Value {
    lab.api.read(&format!("/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/{NAME}"))["spec"]["renewTime"]
        .take()
}

/// The fault is between these two versions.
#[test]
fn the_incident_happens_without_the_guard_and_not_with_it() {
    isolated_as_root(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, "1.30");
        let _scheduler = lab.scheduler("1.30");
        let machine = lab.machine();

        let mut kubelet = machine.kubelet("1.31");
        lab.api.node(NAME);
        lab.api.create_pod("unguarded");
        let waiting =
            || lab.api.pod("unguarded")["status"]["containerStatuses"][0]["state"]["waiting"]["reason"].clone();
        until_equal(waiting, "CreateContainerConfigError");
        kubelet.kill();
        lab.api.delete(&format!("{PODS}/unguarded")).assert_ok();
        lab.api.delete(&node_path(NAME)).assert_ok();

        let _guard = lab.guard(&[]);
        let _kubelet = machine.kubelet("1.31");
        until_equal(|| lab.events(NAME, "JoinRefused").len(), 1);
        lab.cli(&format!("explain {NAME}")).expect(1, &["kubelet v1.31.4 is newer than kube-apiserver v1.30.3"]);
        lab.api.create_pod("guarded");
        until("the scheduler finds no node", || {
            lab.api.pod("guarded")["status"].to_string().contains("no nodes available")
        });
        assert_eq!(lab.api.get(&node_path(NAME)).status, 404);

        apiserver.restart_as("1.31");
        until_equal(|| lab.api.pod("guarded")["status"]["phase"].take(), "Running");
    });
}

#[test]
fn a_refused_kubelet_logs_why_and_joins_later_and_a_restarted_one_is_never_refused() {
    isolated_as_root(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD_MINUS_1);
        let guard = lab.guard(&[]);
        let machine = lab.machine();

        let mut kubelet = machine.kubelet(OLD);
        let replaced = release_of(OLD_MINUS_1);
        let reason = &format!("kubelet {OLD_RELEASE} is newer than kube-apiserver {replaced} at 192.0.2.1:6443");
        until("the kubelet logs the reason", || kubelet.log().contains(reason));
        assert_eq!(lab.api.get(&node_path(NAME)).status, 404);
        until_equal(|| lab.events(NAME, "JoinRefused").len(), 1);
        lab.cli("explain 192.0.2.50").expect(1, &[NAME, reason]);

        apiserver.restart_as(OLD);
        // A try that the stopping apiserver took is held, not refused, since the guard could read nothing.
        let joined = lab.api.node(NAME);
        assert!(marks(&joined) == 0 || guard.metric("lookups_skipped_total") > 0.0, "{joined}");
        guard.wait_for_metric("window_max_minor", number_of(OLD));
        lab.api.wait_until_released(NAME);

        lab.api.join_fleet(1, OLD);
        let refusals = guard.metric("rejected_joins_total");
        kubelet.kill();
        let _kubelet = machine.kubelet(NEW);
        assert_eq!(taints(&lab.api.wait_until_held(NAME)), [RUNNING_TAINT]);
        let before = heartbeat(&lab);
        until("the held kubelet heartbeats", || heartbeat(&lab) != before);
        assert_eq!(guard.metric("rejected_joins_total"), refusals);
    });
}
