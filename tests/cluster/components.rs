//! The guard watches the other components. The scheduler is real; pod objects with no process stand in for the rest.

use std::process::Command;

use crate::{
    lab::process::{Process, tool},
    prelude::*,
};

const SYSTEM_PODS: &str = "/api/v1/namespaces/kube-system/pods";
const COMPONENTS: [&str; 4] = ["kube-controller-manager", "kube-scheduler", "cloud-controller-manager", "kube-proxy"];

/// The mirror pod `COMPONENT-NODE`, in RKE2's image, which has no component's name.
pub fn run_static_pod(lab: &Lab, component: &str, node: &str, minor: &str) {
    let name = format!("{component}-{node}");
    lab.api.delete(&format!("{SYSTEM_PODS}/{name}?gracePeriodSeconds=0"));
    let pod = json!({
        "metadata": { "name": name, "annotations": { "kubernetes.io/config.mirror": "1" } },
        "spec": {
            "nodeName": node,
            "containers": [{ "name": component, "image": format!("example.com/hardened-kubernetes:v{minor}.0-rke2r1") }],
        },
    });
    lab.api.post(SYSTEM_PODS, &pod).assert_ok();
}

fn outside(guard: &Guard) -> [u32; 4] {
    COMPONENTS.map(|component| guard.metric(&format!("components_outside{{component=\"{component}\"}}")) as u32)
}

fn join_control_plane(lab: &Lab, number: u8, host: &str) {
    let addresses = json!([
        { "type": "InternalIP", "address": format!("192.0.2.{number}") },
        { "type": "Hostname", "address": host },
    ]);
    let node = labelled(node(&format!("cp-{number}"), OLD), "node-role.kubernetes.io/control-plane", "");
    lab.api.post("/api/v1/nodes", &with(node, json!({ "status": { "addresses": addresses } }))).assert_ok();
}

/// Starts a real 1.33 scheduler, and returns it with the host name under which it has taken the Lease.
fn leading_scheduler(lab: &Lab) -> (Process, String) {
    let mut command = Command::new(tool(&format!("kubernetes/{OLD}/kube-scheduler")));
    let process =
        Process::start("kube-scheduler", command.arg("--kubeconfig").arg(&lab.kubeconfig).arg("--secure-port=0"));
    let lease = lab.api.read("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler");
    (process, lease["spec"]["holderIdentity"].as_str().unwrap().split('_').next().unwrap().to_owned())
}

#[test]
fn an_orderly_upgrade_is_quiet_and_a_component_outside_is_counted_and_named() {
    isolated(|| {
        let lab = Lab::new();
        let (_upgraded, mut second) = (lab.apiserver(1, NEW), lab.apiserver(2, OLD));
        let (_scheduler, host) = leading_scheduler(&lab);
        join_control_plane(&lab, 1, "first");
        join_control_plane(&lab, 2, &host);
        lab.api.join_fleet(3, OLD);
        lab.api.join("old", OLD_MINUS_3);
        let [mut leader, follower] = lab.two_guards(&[]);

        // Halfway through a kubeadm upgrade. The lagging cloud controller shows when these have been judged.
        for (node, minor) in [("cp-1", NEW), ("cp-2", OLD)] {
            run_static_pod(&lab, "kube-scheduler", node, minor);
            run_static_pod(&lab, "kube-controller-manager", node, minor);
            run_static_pod(&lab, "kube-proxy", node, OLD);
        }
        run_static_pod(&lab, "kube-proxy", "gone", "1.20");
        run_static_pod(&lab, "cloud-controller-manager", "good-1", OLD_MINUS_2);
        until_equal(|| outside(&leader), [0, 0, 1, 0]);
        assert_eq!([lab.events("cp-1", "ComponentSkew"), lab.events("cp-2", "ComponentSkew")].concat(), [""; 0]);

        run_static_pod(&lab, "kube-scheduler", "cp-2", NEW);
        run_static_pod(&lab, "kube-proxy", "old", NEW);
        until_equal(|| outside(&leader), [0, 1, 1, 1]);
        let message = format!(
            "kube-scheduler {NEW} (pod kube-scheduler-cp-2 on cp-2) is newer than kube-apiserver {OLD_RELEASE} at {}; \
             it holds the leader Lease",
            address(2)
        );
        until_equal(|| lab.events("cp-2", "ComponentSkew"), [message.as_str()]);
        assert!(leader.log().contains(&message), "{}", leader.log());
        assert_eq!((outside(&follower), follower.metric("components_watched")), ([0; 4], 0.0));

        // The successor finds the same, and repeats no Event.
        leader.stop();
        until("the successor has announced it", || follower.log().contains(&message));
        assert_eq!(outside(&follower), [0, 1, 1, 1]);

        // No pod changes. kube-proxy now suits the apiservers, but still not its kubelet.
        second.restart_as(NEW);
        until_equal(|| outside(&follower), [0, 0, 1, 1]);
        assert_eq!(lab.events("cp-2", "ComponentSkew").len(), 1);
        lab.api.report("old", json!({ "conditions": [{ "type": "Ready", "status": "Unknown" }] })).assert_ok();
        lab.api.delete(&format!("{SYSTEM_PODS}/cloud-controller-manager-good-1?gracePeriodSeconds=600")).assert_ok();
        until_equal(|| outside(&follower), [0; 4]);

        // As after an upgrade of the image alone.
        drop(follower);
        lab.kubectl(&["delete", "rolebinding", "-n", "kube-system", "kube-skew-guard-components"]);
        let guard = lab.first_replica(&[]);
        until("the guard has said so", || guard.log().contains("not watching component skew"));
        lab.api.change_kubelet("good-1", NEW_PLUS_1);
        lab.api.wait_until_held("good-1");
        assert_eq!(guard.log().lines().filter(|line| line.contains("kube-system")).count(), 1, "{}", guard.log());
        assert_eq!(guard.metric("components_watched"), 0.0);
    });
}
