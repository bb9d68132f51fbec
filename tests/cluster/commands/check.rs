use super::{run_component, run_on, stop_heartbeats};
use crate::prelude::*;

#[test]
fn check_says_no_for_each_reason_and_yes_once_they_are_gone() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, "1.33");
        lab.api.join_fleet(2, "1.33");
        lab.cli("check --to v1.34.1").expect(0, &["Yes: the control plane can go to 1.34"]);
        lab.cli("check --to 1.35").expect(1, &["From 1.33 that skips a minor", "1. move every apiserver to 1.34"]);

        lab.api.register(&labelled(node("laggard", "1.30"), "eks.amazonaws.com/nodegroup", "gpu")).assert_ok();
        run_component(&lab, "scheduler", "example.com/kube-scheduler:v1.32.3");
        let verdict =
            lab.cli("check --to 1.34 -o json").expect(1, &["move the kubelets of gpu from 1.30 to 1.33"]).json();
        let blockers = json!([
            { "kind": "kubelets", "pool": "gpu", "minor": "1.30", "nodes": ["laggard"] },
            { "kind": "component", "component": "kube-scheduler", "minor": "1.32" },
        ]);
        let plan = json!([
            { "action": "move-component", "component": "kube-scheduler", "from": "1.32", "to": "1.33" },
            { "action": "move-kubelets", "pool": "gpu", "from": "1.30", "to": "1.33" },
            { "action": "move-apiservers", "from": "1.33", "to": "1.34" },
        ]);
        assert_eq!(verdict["plan"], plan);
        assert_eq!((&verdict["safe"], &verdict["blockers"]), (&json!(false), &blockers));

        stop_heartbeats(&lab, "laggard");
        lab.api.delete("/api/v1/namespaces/kube-system/pods/scheduler").assert_ok();
        lab.cli("check --to 1.34").expect(0, &["left out 1 node that stopped heartbeating (laggard)"]);
        says_what_it_assumed(&lab);
        judges_components_however_they_are_packaged(&lab);

        let _new = lab.apiserver(2, "1.34");
        lab.cli("check").expect(0, &["can go to 1.34"]);
        lab.cli("check --to 1.34").expect(0, &["Yes"]);
        lab.cli("check --to 1.35").expect(1, &["The upgrade from 1.33 to 1.34 is unfinished"]);
    });
}

fn says_what_it_assumed(lab: &Lab) {
    lab.cli("check").expect(0, &["can go to 1.34 from 1.33"]);
    lab.cli("check --to 1.33").expect(0, &["already runs 1.33"]);

    lab.api.register(&labelled(node("old", "1.31"), "example.com/team", "batch")).assert_ok();
    lab.cli("check").expect(0, &["as old as a kubelet may be", "- (no pool): 1 kubelet on 1.31 (old)"]);
    lab.cli("check --pool-label example.com/team --max-lag 2").expect(1, &["- batch: 1 kubelet on 1.31 would fall"]);

    let fleet_runs = |minor| ["good-1", "good-2"].map(|name| lab.api.change_kubelet(name, minor));
    fleet_runs("1.32");
    lab.cli("check --to 1.32").expect(0, &["1.32 is a downgrade", "only version skew was checked"]);
    fleet_runs("1.33");
}

fn judges_components_however_they_are_packaged(lab: &Lab) {
    run_on(lab, "laggard", "kube-scheduler", "example.com/kube-scheduler:v1.30.1");
    run_on(lab, "good-1", "cloud-controller-manager", "example.com/cloud-controller-manager:v1.31.0");
    lab.cli("check --to 1.34").expect(0, &["cloud-controller-manager 1.31 would be outside its range at 1.34"]);
    lab.cli("check --strict").expect(0, &["Yes"]);

    let proxy = run_on(lab, "good-1", "kube-proxy", "example.com/hardened-kubernetes:v1.30.4-rke2r1-build20240815");
    lab.cli("check --to 1.34").expect(1, &["kube-proxy 1.30 (by its image tag) would fall outside"]);
    // With no kubelet to stop it, it stays terminating.
    lab.api.delete(&proxy).assert_ok();
    assert!(lab.api.read(&proxy)["metadata"]["deletionTimestamp"].is_string());
    lab.cli("check --to 1.34").expect(0, &["Yes"]);

    run_on(lab, "good-2", "kube-proxy", "example.com/proxy:latest");
    let unread = "kube-proxy (pod kube-proxy-good-2 on good-2) has no readable version";
    lab.cli("check --to 1.34").expect(0, &[unread]);
    lab.cli("check --strict").expect(1, &["nothing blocks 1.34, but --strict", unread]);
}
