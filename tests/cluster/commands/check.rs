use super::{run_component, run_on, stop_heartbeats};
use crate::{components::run_static_pod, prelude::*};

#[test]
fn check_names_the_pools_that_no_node_shows() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let _guard = lab.guard(&["--mode=reject"]);
        let machine =
            |pool: &str, minor| labelled(node(&format!("{pool}-1"), minor), "eks.amazonaws.com/nodegroup", pool);
        lab.api.join_fleet(1, OLD);
        lab.api.register(&machine("batch", OLD_MINUS_3)).assert_ok();
        until("the guard remembers the pool", || lab.api.get(crate::lab::guard::HISTORY).text.contains("batch"));
        lab.api.delete(&node_path("batch-1")).assert_ok();

        // The step cures this one.
        assert_eq!(lab.api.register(&machine("early", NEW)).status, 400);
        until_equal(|| lab.events("early-1", "JoinRefused").len(), 1);
        until_equal(|| lab.cli("check --strict").code, Some(0));
        lab.cli("check --strict").expect(0, &["pool batch has been empty", &format!("last ran {OLD_MINUS_3}")]);

        assert_eq!(lab.api.register(&machine("legacy", OLD_MINUS_4)).status, 400);
        until_equal(|| lab.events("legacy-1", "JoinRefused").len(), 1);
        let refused = format!("pool legacy is being refused (1 machine on {OLD_MINUS_4})");
        lab.cli("check").expect(0, &[&refused]);
        lab.cli("check --strict").expect(1, &[&refused]);
    });
}

#[test]
fn check_says_no_for_each_reason_and_yes_once_they_are_gone() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.api.join_fleet(2, OLD);
        lab.cli(&format!("check --to v{NEW}.1")).expect(0, &[&format!("Yes: the control plane can go to {NEW}")]);
        lab.cli(&format!("check --to {NEW_PLUS_1}"))
            .expect(1, &[&format!("from {OLD} that skips a minor"), &format!("1. move every apiserver to {NEW}")]);

        lab.api.register(&labelled(node("laggard", OLD_MINUS_3), "eks.amazonaws.com/nodegroup", "gpu")).assert_ok();
        run_component(&lab, "scheduler", &format!("example.com/kube-scheduler:v{OLD_MINUS_1}.3"));
        let verdict = lab
            .cli(&format!("check --to {NEW} -o json"))
            .expect(1, &[&format!("move the kubelets of gpu from {OLD_MINUS_3} to {OLD}")])
            .json();
        let blockers = json!([
            { "kind": "kubelets", "pool": "gpu", "minor": OLD_MINUS_3, "nodes": ["laggard"] },
            { "kind": "component", "component": "kube-scheduler", "minor": OLD_MINUS_1 },
        ]);
        let plan = json!([
            { "action": "move-component", "component": "kube-scheduler", "from": OLD_MINUS_1, "to": OLD },
            { "action": "move-kubelets", "pool": "gpu", "from": OLD_MINUS_3, "to": OLD },
            { "action": "move-apiservers", "from": OLD, "to": NEW },
        ]);
        assert_eq!(verdict["plan"], plan);
        assert_eq!((&verdict["safe"], &verdict["blockers"]), (&json!(false), &blockers));

        stop_heartbeats(&lab, "laggard");
        lab.api.delete("/api/v1/namespaces/kube-system/pods/scheduler").assert_ok();
        lab.cli(&format!("check --to {NEW}")).expect(0, &["left out 1 node that stopped heartbeating (laggard)"]);
        says_what_it_assumed(&lab);
        says_that_a_new_apiserver_does_not_start(&lab);
        judges_components_however_they_are_packaged(&lab);

        let _new = lab.apiserver(2, NEW);
        lab.cli("check").expect(0, &[&format!("can go to {NEW}")]);
        lab.cli(&format!("check --to {NEW}")).expect(0, &["Yes"]);
        lab.cli(&format!("check --to {NEW_PLUS_1}"))
            .expect(1, &[&format!("the apiservers still run both {OLD} and {NEW}")]);
    });
}

fn says_what_it_assumed(lab: &Lab) {
    lab.cli("check").expect(0, &[&format!("can go to {NEW} from {OLD}"), "version skew only; removed APIs"]);
    for command in ["check --to", "wait --version", "wait --kubelets", "manifests --kube-version"] {
        lab.cli(&format!("{command} 1.3")).expect_one_error_line("did you mean 1.30?");
    }
    lab.cli(&format!("check --to {OLD}")).expect(0, &[&format!("already runs {OLD}")]);

    lab.api.register(&labelled(node("old", OLD_MINUS_2), "example.com/team", "batch")).assert_ok();
    lab.cli("check").expect(0, &["as old as a kubelet may be", &format!("- (none): 1 kubelet on {OLD_MINUS_2} (old)")]);
    lab.cli("check --pool-label example.com/team --max-lag 2")
        .expect(1, &[&format!("batch: 1 kubelet on {OLD_MINUS_2} would fall")]);

    let fleet_runs = |minor| ["good-1", "good-2"].map(|name| lab.api.change_kubelet(name, minor));
    lab.api.post("/api/v1/nodes", &labelled(node("cp", OLD), "node-role.kubernetes.io/control-plane", "")).assert_ok();
    run_static_pod(lab, "kube-scheduler", "cp", OLD);
    lab.cli(&format!("check --to {OLD_MINUS_1}")).expect(1, &[&format!("(none): 2 kubelets on {OLD}")]);
    fleet_runs(OLD_MINUS_1);
    lab.cli(&format!("check --to {OLD_MINUS_1}"))
        .expect(0, &[&format!("{OLD_MINUS_1} is a downgrade"), "only version skew was checked"])
        .expect(0, &[&format!("wait --version {OLD_MINUS_1} --exact`")]);
    fleet_runs(OLD);
    lab.api.delete(&node_path("cp")).assert_ok();
}

/// Before kubeadm has given the node its role, only the mirror pod says that an apiserver should be there.
fn says_that_a_new_apiserver_does_not_start(lab: &Lab) {
    lab.api.join("cp-new", OLD);
    let pod = json!({
        "metadata": { "name": "kube-apiserver-cp-new", "annotations": { "kubernetes.io/config.mirror": "1" } },
        "spec": {
            "nodeName": "cp-new",
            "containers": [{ "name": "kube-apiserver", "image": format!("example.com/kube-apiserver:{NEW_RELEASE}") }],
        },
    });
    let path = "/api/v1/namespaces/kube-system/pods";
    lab.api.post(path, &pod).assert_ok();
    let container = json!({ "name": "kube-apiserver", "state": { "waiting": { "reason": "CrashLoopBackOff" } } });
    let status = json!({ "status": { "phase": "Running", "containerStatuses": [container] } });
    lab.api.patch(&format!("{path}/kube-apiserver-cp-new/status"), &status).assert_ok();
    let cause = "cp-new is a control-plane node, and no apiserver answers at its address";
    for command in ["status", "check"] {
        lab.cli(command).expect(0, &[cause]);
        lab.cli(&format!("{command} --strict")).expect(1, &[cause, "pod kube-apiserver-cp-new"]);
    }
    lab.api.delete(&node_path("cp-new")).assert_ok();
}

fn judges_components_however_they_are_packaged(lab: &Lab) {
    run_on(lab, "laggard", "kube-scheduler", &format!("example.com/kube-scheduler:v{OLD_MINUS_3}.1"));
    run_on(
        lab,
        "good-1",
        "cloud-controller-manager",
        &format!("example.com/cloud-controller-manager:v{OLD_MINUS_2}.0"),
    );
    lab.cli(&format!("check --to {NEW}"))
        .expect(0, &[&format!("cloud-controller-manager {OLD_MINUS_2} would be outside its range at {NEW}")]);
    lab.cli("check --strict").expect(0, &["Yes"]);

    let proxy = run_on(
        lab,
        "good-1",
        "kube-proxy",
        &format!("example.com/hardened-kubernetes:v{OLD_MINUS_3}.4-rke2r1-build20240815"),
    );
    lab.cli(&format!("check --to {NEW}"))
        .expect(1, &[&format!("kube-proxy {OLD_MINUS_3} (by its image tag) would fall outside")]);
    // With no kubelet to stop it, it stays terminating.
    lab.api.delete(&proxy).assert_ok();
    assert!(lab.api.read(&proxy)["metadata"]["deletionTimestamp"].is_string());
    lab.cli(&format!("check --to {NEW}")).expect(0, &["Yes"]);

    run_on(lab, "good-2", "kube-proxy", "example.com/proxy:latest");
    let unread = "kube-proxy (pod kube-proxy-good-2 on good-2) has no readable version";
    lab.cli(&format!("check --to {NEW}")).expect(0, &[unread]);
    lab.cli("check --strict").expect(1, &[&format!("nothing blocks {NEW}, but --strict"), unread]);
}
