//! Which machines are refused, and the record that a refused machine leaves.

use crate::{lab::stand_ins::signs::Provisioner::Kubeadm, prelude::*};

fn refusal() -> String {
    format!("kubelet v{NEW}.0 is newer than kube-apiserver {OLD_RELEASE} at 192.0.2.1:6443; refused until")
}

#[test]
fn only_a_new_worker_is_refused() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let mut guard = lab.guard(&[]);

        lab.api.post("/api/v1/nodes?dryRun=All", &node("dry", NEW)).assert_refused(400, &refusal());
        assert_eq!(guard.metric("rejected_joins_total"), 0.0);
        lab.api.register(&node("early", NEW)).assert_refused(400, &refusal());
        until_equal(|| lab.events("early", "JoinRefused").len(), 1);
        assert_eq!(lab.events("dry", "JoinRefused"), [""; 0]);

        lab.api.join("existing", OLD);
        lab.api.register(&node("existing", NEW)).assert_refused(409, "already exists");
        let role = json!({ "spec": { "taints": [{ "key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule" }] } });
        assert_eq!(marks(&lab.api.register(&with(node("control-plane", NEW), role)).json()), 0);
        let beside_apiserver = json!({ "status": { "addresses": [{ "type": "InternalIP", "address": "192.0.2.1" }] } });
        assert_eq!(marks(&lab.api.register(&with(node("unlabelled", NEW), beside_apiserver)).json()), 0);

        guard.stop();
        let _guard = lab.first_replica(&[HOLD_JOINS, "--reject-selector=pool=replaced", "--too-old-mode=taint"]);
        lab.api.register(&labelled(node("selected", NEW), "pool", "replaced")).assert_refused(400, &refusal());
        assert_eq!(marks(&lab.api.join("other", NEW)), 3);
        assert_eq!(marks(&lab.api.register(&labelled(node("too-old", OLD_MINUS_4), "pool", "replaced")).json()), 3);
    });
}

#[test]
fn a_refused_machine_has_one_event_series_across_replicas_and_restarts() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let mut guards = lab.two_guards(&[]);
        let machine = with(
            labelled(node("early", NEW), "pool", "gpu"),
            json!({ "spec": { "providerID": "aws:///zone/i-0abc" } }),
        );
        let series = || lab.api.items("/api/v1/namespaces/default/events?fieldSelector=reason=JoinRefused");
        let counts = || series().iter().map(|event| event["count"].as_i64().unwrap()).collect::<Vec<_>>();

        for guard in guards.iter().cycle().take(6) {
            let response = guard.review("/nodes", &machine);
            assert_eq!(response["auditAnnotations"]["decision"], "denied", "{response}");
        }
        until_equal(counts, [6]);
        for guard in &guards {
            assert_eq!((guard.metric("rejected_joins_total"), guard.metric("rejected_machines_total")), (3.0, 1.0));
        }
        let first_seen = series()[0]["firstTimestamp"].clone();

        guards.iter_mut().for_each(|guard| guard.kill());
        let guard = lab.first_replica(&[]);
        lab.api.register(&machine).assert_refused(400, &refusal());
        until_equal(counts, [7]);
        assert_eq!((guard.metric("refused_machines"), guard.metric("rejected_machines_total")), (1.0, 1.0));

        let refusal = &lab.cli("status -o json").expect(1, &[]).json()["refusedJoins"][0];
        let expected = json!({
            "name": "early", "providerID": "aws:///zone/i-0abc", "pool": "gpu", "kubeletVersion": format!("v{NEW}.0"),
            "apiserver": "192.0.2.1:6443", "attempts": 7, "firstSeen": first_seen,
        });
        assert_eq!(*refusal, with(refusal.clone(), expected));
        assert_ne!(refusal["lastSeen"], first_seen);

        lab.api.join("early", OLD);
        guard.wait_for_metric("refused_machines", 0);
        lab.cli("status").expect(0, &[]);
    });
}

#[test]
fn on_kubeadm_workers_stay_refused_while_the_control_plane_stumbles_or_a_replica_is_replaced() {
    isolated(|| {
        let lab = Lab::new();
        let (stays, mut restarts) = (lab.apiserver(1, OLD), lab.apiserver(2, OLD));
        for name in ["cp-1", "cp-2"] {
            Kubeadm.add_control_plane_node(&lab.api, name, OLD);
        }
        let mut guard = lab.guard(&[]);
        lab.fail_closed();
        let all_are_refused = |when: &str| {
            let statuses: Vec<_> = (0..30).map(|n| stays.api.register(&node(&format!("w{n}"), NEW)).status).collect();
            assert_eq!(statuses, [400; 30], "{when}");
        };
        all_are_refused("at first");

        meanwhile(Duration::from_millis(500), |_| all_are_refused("in a restart"), || restarts.restart_as(OLD));
        until_equal(|| lab.published_address(&address(2))["listed"].clone(), true);
        all_are_refused("after a restart");

        for status in ["False", "Unknown"] {
            lab.api.report("cp-2", json!({ "conditions": [{ "type": "Ready", "status": status }] })).assert_ok();
            // The guard hears of Nodes in order.
            let workers = guard.metric("workers{state=\"good\"}") as u32;
            lab.api.join(&status.to_lowercase(), OLD);
            guard.wait_for_metric("workers{state=\"good\"}", workers + 1);
            all_are_refused(status);
        }

        guard.stop();
        let _guard = lab.first_replica(&[]);
        all_are_refused("by a new replica");
    });
}
