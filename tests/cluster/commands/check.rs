use super::run_component;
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
        assert_eq!((&verdict["safe"], &verdict["blockers"]), (&json!(false), &blockers));

        lab.api.report("laggard", json!({ "conditions": [{ "type": "Ready", "status": "Unknown" }] })).assert_ok();
        lab.api.delete("/api/v1/namespaces/kube-system/pods/scheduler").assert_ok();
        let _new = lab.apiserver(2, "1.34");
        lab.cli("check --to 1.34").expect(0, &["Yes"]);
        lab.cli("check --to 1.35").expect(1, &["The upgrade from 1.33 to 1.34 is unfinished"]);
    });
}
