//! The guard dies, freezes or cannot be reached.

use std::{net::TcpListener, process::Command, thread};

use crate::{
    lab::{
        self, balancer,
        guard::{LEASE, NAMESPACE, WEBHOOKS, binary},
    },
    prelude::*,
};

/// What a cluster needs to go on working, with an early node among those that join.
fn carry_on(lab: &Lab, round: &str) {
    assert_eq!(marks(&lab.api.join(round, NEW)), 0);
    lab.api
        .report(round, json!({ "conditions": [{ "type": "Ready", "status": "True", "reason": "Heartbeat" }] }))
        .assert_ok();
    lab.api.create_pod(round);
    assert!(lab.api.bind(round, "good-1").is_ok());
}

#[test]
fn the_cluster_goes_on_while_the_guard_is_killed_frozen_or_cut_off_and_it_catches_up() {
    isolated(|| {
        let lab = Lab::new();
        // The guard's only way to it will be the relay.
        let _apiserver = lab.apiserver_with(1, OLD, &["--advertise-address=192.0.2.21"]);
        let relay = balancer::relay("127.0.0.1:7443", &address(1));
        lab.install();
        lab::kubeconfig("guard", "127.0.0.1:7443", json!({ "tokenFile": lab::path("guard.token") }));
        let mut guard = lab.first_replica(&["--silent-limit=5s"]);
        lab.api.join_fleet(4, OLD);

        guard.kill();
        carry_on(&lab, "while-killed");
        let guard = lab.replica(1, &["--silent-limit=5s"]);
        assert_eq!(taints(&lab.api.wait_until_held("while-killed")), [JOIN_TAINT]);

        guard.freeze();
        carry_on(&lab, "while-frozen");
        guard.thaw();
        lab.api.wait_until_held("while-frozen");

        relay.freeze();
        guard.wait_for_metric("view{state=\"blind\"}", 1);
        carry_on(&lab, "while-cut-off");
        lab.api.create_pod("blind");
        assert!(lab.api.bind("blind", "while-frozen").is_ok(), "a blind guard denies nothing");
        relay.thaw();
        lab.api.wait_until_held("while-cut-off");
    });
}

#[test]
fn the_canary_shows_a_firewall_and_the_guards_own_pods_start_without_the_guard() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let mut guard = lab.guard(&[]);
        lab.api.join_fleet(1, OLD);
        guard.wait_for_metric("canary_ok", 1);

        let _never_answers = TcpListener::bind("192.0.2.9:8443").unwrap();
        let url = json!([{ "op": "replace", "path": "/webhooks/0/clientConfig/url", "value": "https://192.0.2.9:8443/nodes" }]);
        lab.api.patch(WEBHOOKS[0], &url).assert_ok();
        guard.wait_for_metric("canary_ok", 0);
        assert!(guard.admin.get("/readyz").is_ok());
        until("status says so", || {
            lab.cli("status").stdout.contains("failing: the apiserver did not reach the webhook")
        });
        assert_eq!(marks(&lab.api.join("early", NEW)), 0);
        lab.api.wait_until_held("early");

        guard.kill();
        lab.fail_closed();
        lab.api.create_pod("ordinary");
        until_equal(|| lab.api.try_bind("ordinary", "good-1").status, 500);
        lab.kubectl(&["label", "namespace", "kube-skew-guard", "pod-security.kubernetes.io/enforce-"]);
        let own = with(pod("own"), json!({ "spec": { "serviceAccountName": "kube-skew-guard" } }));
        lab.api.post(&format!("{NAMESPACE}/pods"), &own).assert_ok();
        lab.api.post(&format!("{NAMESPACE}/pods/own/binding"), &binding("own", "early")).assert_ok();
    });
}

fn leader_fails_in_mid_release(fail: impl FnOnce(&mut Guard), recover: impl FnOnce(&Guard)) {
    const NODES: usize = 400;
    let lab = Lab::new();
    let (mut old, new) = (lab.apiserver(1, OLD), lab.apiserver(2, NEW));
    let [mut leader, follower] = lab.two_guards(&[HOLD_JOINS]);
    leader.wait_for_metric("leader", 1);
    lab.fail_closed();
    let history = new.api.record_taints();
    for number in 0..NODES {
        new.api.join(&format!("early-{number}"), NEW);
    }

    let mut changes = new.api.changes("/api/v1/nodes", "");
    thread::scope(|scope| {
        scope.spawn(|| old.restart_as(NEW));
        changes.find(|node| marks(node) == 0).unwrap();
        fail(&mut leader);
    });
    new.api.wait_until_all_are_released();
    assert!(follower.metric("node_writes_total{result=\"ok\"}") > 0.0, "the follower had nothing left to do");
    recover(&leader);
    throughout(GRACE, "the follower leads", || follower.metric("leader") == 1.0);
    until_equal(|| history.of_all().into_values().collect::<Vec<_>>(), vec![vec![true, false]; NODES]);
}

#[test]
fn a_killed_leaders_release_is_finished_with_no_flap() {
    isolated(|| leader_fails_in_mid_release(|leader| leader.kill(), |_| {}));
}

#[test]
fn a_frozen_leaders_release_is_finished_with_no_flap_and_it_wakes_as_a_follower() {
    isolated(|| {
        leader_fails_in_mid_release(
            |leader| leader.freeze(),
            |leader| {
                leader.thaw();
                assert_eq!(leader.metric("leader"), 0.0);
            },
        );
    });
}

#[test]
fn a_new_leader_still_counts_an_apiserver_that_drains_outside_the_slice() {
    isolated(|| {
        let lab = Lab::new();
        let old = lab.apiserver_with(1, OLD, &[DRAINS_FOR_LONG]);
        let new = lab.apiserver(2, NEW);
        let mut first = lab.guard(&[HOLD_JOINS]);
        let held = lab.api.join("early", NEW);
        old.terminate();
        until_equal(|| lab.published_address(&address(1))["listed"].clone(), false);

        assert!(first.stop().success());
        assert_eq!(lab.api.read(LEASE)["spec"]["holderIdentity"], Value::Null, "the Lease must be handed over");
        // Its first requests fail, as they may when the apiservers are in mid-roll.
        lab::kubeconfig("guard", "127.0.0.1:7443", json!({ "tokenFile": lab::path("guard.token") }));
        let second = Guard::start(&mut Command::new(binary()), 2, &[]);
        until("it has failed to read the stored view", || second.log().contains("cannot read the status ConfigMap"));
        until("it serves its metrics", || second.admin.get("/livez").is_ok());
        let _relay = balancer::relay("127.0.0.1:7443", &address(2));
        second.wait_for_metric("leader", 1);
        second.wait_until_settled();
        throughout(GRACE * 2, "it is held", || marks(&held) == 3 && new.api.is_untouched(&held));
        assert_eq!(second.review("/nodes", &node("later", NEW))["auditAnnotations"]["decision"], "denied");
    });
}
