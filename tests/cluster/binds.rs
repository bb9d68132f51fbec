//! What may land on a held node.

use crate::prelude::*;

#[test]
fn all_three_ways_onto_a_held_node_are_closed_to_ordinary_pods_only() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[HOLD_JOINS]);
        lab.api.join("good", OLD);
        lab.api.join("early", NEW);

        let ways = |name: &str, change: &Value, node: &str| {
            let pod = |way: &str| with(pod(&format!("{name}-{way}")), change.clone());
            let [subresource, legacy] = ["subresource", "legacy"].map(|way| lab.api.post(PODS, &pod(way)).json());
            [
                lab.api.bind(name_of(&subresource), node),
                lab.api.post("/api/v1/namespaces/default/bindings", &binding(name_of(&legacy), node)),
                lab.api.post(PODS, &preset_on(node, pod("preset"))),
            ]
        };
        for reply in ways("ordinary", &json!({}), "early") {
            reply.assert_refused(
                403,
                &format!("node early is held: kubelet v{NEW}.0 is newer than kube-apiserver {OLD_RELEASE}"),
            );
        }
        assert_eq!(guard.metric("denied_binds_total"), 3.0);

        let owner =
            json!({ "apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "1", "controller": true });
        let toleration = json!({ "key": JOIN_TAINT.split('=').next(), "operator": "Exists" });
        for (name, change, node) in [
            ("elsewhere", json!({}), "good"),
            ("nowhere", json!({}), "no-such-node"),
            ("daemon", json!({ "metadata": { "ownerReferences": [owner] } }), "early"),
            ("tolerating", json!({ "spec": { "tolerations": [toleration] } }), "early"),
        ] {
            for reply in ways(name, &change, node) {
                assert!(reply.is_ok() && reply.warnings.is_empty(), "{name}: {reply:?}");
            }
        }
        let mirror =
            with(pod("static"), json!({ "metadata": { "annotations": { "kubernetes.io/config.mirror": "x" } } }));
        lab.api.post(PODS, &preset_on("early", mirror)).assert_ok();

        let calls = || guard.metric("review_duration_seconds_count{webhook=\"binds\"}");
        let before = calls();
        lab.api.create_pod("unplaced");
        assert_eq!(calls(), before, "a pod with no node must not call the guard");
        lab.api.try_bind("unplaced", "early").assert_refused(403, "is held");
        assert_eq!(guard.metric("denied_binds_total"), 3.0, "a dry run must not count");
    });
}

#[test]
fn a_bind_to_a_good_node_costs_no_api_call() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[]);
        lab.api.join("good", OLD);
        guard.wait_for_metric("nodes{standing=\"ok\"}", 1);
        apiserver.kill();
        assert_eq!(guard.review("/binds", &binding("p", "good")), json!({ "uid": "review-1", "allowed": true }));
        assert_eq!(guard.metric("lookups_skipped_total"), 0.0);

        let uncached = guard.review("/binds", &binding("p", "unheard-of"));
        assert!(
            uncached["allowed"] == true && uncached["warnings"][0].as_str().unwrap().contains("unchecked"),
            "{uncached}"
        );
        assert_eq!(guard.metric("lookups_skipped_total"), 1.0);
    });
}

#[test]
fn pods_do_not_starve_when_the_guard_may_not_patch_nodes() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[]);
        let _scheduler = lab.scheduler(OLD);
        lab.api.join_fleet(2, OLD);
        lab.api.join("favourite", OLD);
        let host = json!({ "key": "kubernetes.io/hostname", "operator": "In", "values": ["favourite"] });
        let preferred = json!([{ "weight": 100, "preference": { "matchExpressions": [host] } }]);
        let affinity = json!({ "nodeAffinity": { "preferredDuringSchedulingIgnoredDuringExecution": preferred } });
        let create = |name: &str| lab.api.post(PODS, &with(pod(name), json!({ "spec": { "affinity": affinity } })));
        create("before").assert_ok();
        until_equal(|| lab.api.placements(), ["favourite"]);
        let read_only = json!([{ "op": "replace", "path": "/rules/0/verbs", "value": ["get", "list", "watch"] }]);
        lab.api.patch("/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-skew-guard", &read_only).assert_ok();
        let as_guard = lab.api.with_token(&lab.guard_token(json!({})));
        until_equal(|| as_guard.patch(&node_path("favourite"), &json!({})).status, 403);

        lab.api.change_kubelet("favourite", NEW);
        guard.wait_for_metric("nodes{standing=\"held\"}", 1);
        for number in 0..10 {
            create(&format!("after-{number}")).assert_ok();
        }
        until_equal(|| lab.api.placements().len(), 11);
        assert!(guard.metric("denied_binds_total") > 0.0 && guard.metric("node_writes_total{result=\"error\"}") > 0.0);
        guard.wait_for_metric("overdue_holds", 1);
        assert_eq!(lab.api.marked_nodes(), [""; 0]);
        lab.cli("status -o json")
            .expect(1, &["\"tainted\": false", &format!("not tainted yet: kubelet v{NEW}.0 is newer")]);
        lab.cli("explain favourite -o json").expect(1, &["awaiting-taint"]);
    });
}
