//! Which nodes are held, and what releases them.

use crate::prelude::*;

#[test]
fn in_place_changes_are_held_and_released_and_audit_mode_releases_everything() {
    isolated(|| {
        let lab = Lab::new();
        let _apiservers = [lab.apiserver(1, OLD), lab.apiserver(2, NEW)];
        let mut guard = lab.guard(&[HOLD_JOINS]);
        lab.api.join_fleet(4, OLD);

        lab.api.change_kubelet("good-1", NEW);
        assert_eq!(taints(&lab.api.wait_until_held("good-1")), [RUNNING_TAINT]);
        let reason = format!(
            "kubelet v{NEW}.0 is newer than kube-apiserver {OLD_RELEASE} at 192.0.2.1:6443; \
             held until every apiserver runs {NEW}"
        );
        until_equal(|| lab.events("good-1", "SkewHeld"), [reason]);

        let too_old = lab.api.join("too-old", OLD_MINUS_3);
        assert_eq!(too_old["metadata"]["labels"]["kube-skew-guard/held"], "too-old");
        guard.wait_for_metric("nodes{standing=\"held\"}", 2);
        lab.api.change_kubelet("too-old", OLD_MINUS_2);
        lab.api.wait_until_released("too-old");
        until_equal(
            || lab.events("too-old", "SkewReleased"),
            [format!("kubelet v{OLD_MINUS_2}.0 now suits every apiserver")],
        );

        lab.api.join("early", NEW);
        assert!(guard.stop().success());
        let guard = lab.first_replica(&["--mode=audit"]);
        lab.api.wait_until_all_are_released();
        assert_eq!(marks(&lab.api.join("watched", NEW)), 0);
        lab.api.create_pod("p");
        assert!(lab.api.bind("p", "watched").is_ok());
        guard.wait_for_metric("nodes{standing=\"audited\"}", 3);
        lab.api.delete(&node_path("watched")).assert_ok();
        for (name, outcome) in [("watched", "would have been refused ("), ("good-1", "would have been held (")] {
            let record = eventually("it has its Event", || lab.events(name, "SkewAudited").pop());
            assert!(record.contains(outcome), "{record}");
            until("it is logged", || guard.log().contains(&record));
        }
        assert_eq!(guard.metric("would_deny_total{webhook=\"nodes\"}"), 1.0);
        assert_eq!(guard.metric("would_deny_total{webhook=\"binds\"}"), 1.0);
    });
}

#[test]
fn the_breaker_opens_for_a_rollback_and_when_only_held_workers_are_left() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, NEW);
        let guard = lab.guard(&[]);
        let fleet = [NEW, NEW, OLD].iter().enumerate().map(|(n, version)| lab.api.join(&format!("w{n}"), version));
        let fleet: Vec<Value> = fleet.collect();

        apiserver.restart_as(OLD);
        guard.wait_for_metric("nodes{standing=\"spared\"}", 2);
        assert_eq!(guard.metric("breaker_open"), 1.0);
        throughout(GRACE, "the fleet is left alone", || fleet.iter().all(|node| lab.api.is_untouched(node)));
        lab.api.create_pod("p");
        assert!(lab.api.bind("p", "w0").is_ok());
        lab.api.register(&node("joins", NEW)).assert_refused(400, "refused until");

        ["w0", "w1"].iter().for_each(|name| lab.api.change_kubelet(name, OLD));
        guard.wait_for_metric("breaker_open", 0);
        lab.api.change_kubelet("w1", NEW);
        lab.api.wait_until_held("w1");

        // With the others gone, a held node is better than none.
        ["w0", "w2"].iter().for_each(|name| lab.api.delete(&node_path(name)).assert_ok());
        lab.api.wait_until_released("w1");
        guard.wait_for_metric("breaker_open", 1);
        lab.api.create_pod("last");
        lab.api.bind("last", "w1").assert_ok();
    });
}

#[test]
fn cordoned_workers_do_not_keep_the_breaker_closed() {
    isolated(|| {
        let lab = Lab::new();
        let _new = lab.apiserver(1, NEW);
        let guard = lab.guard(&[]);
        let _scheduler = lab.scheduler(OLD);
        let join = |name: String, version| lab.api.join(&name, version);
        let working: Vec<Value> = (0..5).map(|n| join(format!("working-{n}"), NEW)).collect();
        (0..5).for_each(|n| _ = lab.kubectl(&["cordon", name_of(&join(format!("cordoned-{n}"), OLD))]));
        guard.wait_for_metric("workers{state=\"good\"}", 5);

        let _old = lab.apiserver(2, OLD);
        guard.wait_for_metric("nodes{standing=\"spared\"}", 5);
        lab.api.create_pod("p");
        until_equal(|| lab.api.placements().len(), 1);
        assert!(working.iter().all(|node| lab.api.is_untouched(node)));
    });
}

#[test]
fn a_fight_over_the_taint_starves_no_pod_and_is_reported() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[HOLD_JOINS]);
        let _scheduler = lab.scheduler(OLD);
        lab.api.join_fleet(2, OLD);
        let names = ["early-1", "early-2", "early-3"];
        names.iter().for_each(|name| _ = lab.api.join(name, NEW));
        let remove_taints = |_| {
            for node in names.map(|name| lab.api.node(name)).iter().filter(|node| !taints(node).is_empty()) {
                assert_eq!(taints(node), [JOIN_TAINT]);
                lab.api.patch(&node_path(name_of(node)), &json!({ "spec": { "taints": null } })).assert_ok();
            }
        };
        meanwhile(Duration::from_millis(50), remove_taints, || {
            (0..20).for_each(|n| lab.api.create_pod(&format!("p{n}")));
            guard.wait_for_metric("contested_holds", 3);
            guard.wait_for_metric("overdue_holds", 3);
            until_equal(|| lab.api.placements().len(), 20);
        });
        assert!(guard.metric("node_writes_total{result=\"ok\"}") < 40.0);
        assert_eq!(lab.events("early-1", "SkewHeld").len(), 1);
    });
}

#[test]
fn exempt_and_unknown_nodes_are_left_alone_on_the_oldest_supported_apiserver() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLDEST_SUPPORTED);
        let guard = lab.guard(&["--mode=taint", "--exempt-selector", "team in (infra)"]);
        for (name, key, value) in [
            ("control-plane", "node-role.kubernetes.io/control-plane", ""),
            ("microk8s", "node.kubernetes.io/microk8s-controlplane", "microk8s-controlplane"),
            ("virtual", "type", "virtual-kubelet"),
            ("labelled", "kube-skew-guard/exempt", "true"),
            ("selected", "team", "infra"),
        ] {
            assert_eq!(
                marks(&lab.api.post("/api/v1/nodes", &labelled(node(name, NEW), key, value)).json()),
                0,
                "{name}"
            );
        }
        assert_eq!(marks(&lab.api.join("by-hand", "")), 0);
        guard.wait_for_metric("nodes{standing=\"unknown\"}", 1);
        assert_eq!(guard.metric("nodes{standing=\"exempt\"}"), 5.0);

        let karpenter = lab.api.register(&labelled(node("karpenter", NEW), "karpenter.sh/nodepool", "a")).json();
        assert_eq!(taints(&karpenter), ["readiness.k8s.io/kubelet-version-skew=join:NoSchedule"]);
        lab.kubectl(&["label", "node", "karpenter", "kube-skew-guard/exempt=true"]);
        lab.api.wait_until_all_are_released();
    });
}

#[test]
fn an_emulating_apiserver_counts_as_the_version_it_emulates() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver_with(1, NEW, &[&format!("--emulated-version={OLD}")]);
        let _guard = lab.guard(&[HOLD_JOINS]);
        for (version, expected) in [(OLD_MINUS_4, 3), (OLD_MINUS_3, 0), (OLD, 0), (NEW, 3)] {
            assert_eq!(marks(&lab.api.join(version, version)), expected, "{version}");
        }
    });
}

#[test]
fn a_pool_that_registers_with_the_taint_fails_closed_and_someone_elses_taint_of_that_name_stays() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let (ours, theirs) = ("readiness.k8s.io/kubelet-version-skew", "example.com/kubelet-version-skew");
        let join = |name, version, key| {
            let taint = json!({ "spec": { "taints": [{ "key": key, "value": "join", "effect": "NoSchedule" }] } });
            lab.api.register(&with(node(name, version), taint)).json()
        };
        let someone_elses = join("someone-elses", OLD, theirs);
        join("before-the-guard", OLD, ours);
        let mut guard = lab.guard(&[HOLD_JOINS]);
        lab.api.wait_until_released("before-the-guard");

        assert_eq!(marks(&join("good", OLD, ours)), 0);
        let early = join("early", NEW, ours);
        assert_eq!((taints(&early), marks(&early)), (vec![format!("{ours}=join:NoSchedule")], 3));
        assert_eq!(taints(&join("both", NEW, theirs)), [&format!("{theirs}=join:NoSchedule"), JOIN_TAINT]);

        guard.stop();
        let guard = lab.first_replica(&["--mode=audit"]);
        until_equal(|| lab.api.marked_nodes(), ["both", "someone-elses"]);
        until_equal(|| marks(&lab.api.node("both")), 1);
        drop(guard);
        lab.cli("uninstall").expect(0, &[]);
        assert!(lab.api.is_untouched(&someone_elses));
        assert_eq!(taints(&lab.api.node("both")), taints(&someone_elses));
    });
}

#[test]
fn another_clients_edits_survive_and_a_stale_copy_of_our_taint_is_removed_again() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[]);
        lab.api.join_fleet(3, OLD);
        let path = node_path("good-1");
        let foreign = |node: &Value| -> Vec<Value> {
            let all = node["spec"]["taints"].as_array().into_iter().flatten();
            all.filter(|taint| taint["key"].as_str().unwrap().starts_with("other/")).cloned().collect()
        };
        // It puts its newest taint first and drops its oldest, so the position of ours keeps changing.
        let mut expected: Vec<Value> = Vec::new();
        let edit = |number| {
            let mut node = lab.api.node("good-1");
            assert_eq!(foreign(&node), expected, "an edit was lost");
            let mut taints = node["spec"]["taints"].as_array().cloned().unwrap_or_default();
            taints.retain(|taint| Some(taint) != expected.get(2));
            taints.insert(0, json!({ "key": format!("other/{number}"), "effect": "NoSchedule" }));
            node["spec"]["taints"] = json!(taints);
            if lab.api.put(&path, &node).is_ok() {
                expected = foreign(&node);
            }
        };
        let mut stale = Value::Null;
        meanwhile(Duration::ZERO, edit, || {
            for round in 0.. {
                lab.api.change_kubelet("good-1", NEW);
                stale = lab.api.wait_until_held("good-1");
                lab.api.change_kubelet("good-1", OLD);
                lab.api.wait_until_released("good-1");
                if round >= 10 && guard.metric("node_writes_total{result=\"conflict\"}") > 0.0 {
                    break;
                }
            }
        });

        assert_eq!(marks(&lab.api.patch(&path, &json!({ "spec": { "taints": stale["spec"]["taints"] } })).json()), 1);
        lab.api.wait_until_released("good-1");
        assert_eq!(foreign(&lab.api.node("good-1")), foreign(&stale));
        assert_eq!(guard.metric("node_writes_total{result=\"error\"}"), 0.0);
    });
}
