use super::{reader_of, stop_heartbeats};
use crate::{
    lab::{apiserver::SLICE, process::Process},
    prelude::*,
};

/// `period` must be longer than the gate's grace, after which a wrong one would open.
#[track_caller]
pub fn keeps_waiting(gate: &mut Process, period: Duration, saying: &str) {
    until(saying, || gate.log().contains(saying));
    throughout(period, "the gate is shut", || gate.ended().is_none());
}

#[test]
fn wait_rides_out_an_outage_and_does_not_pass_while_an_old_apiserver_drains() {
    isolated(|| {
        let lab = Lab::new();
        let mut old = lab.apiserver_with(1, OLD, &[DRAINS_FOR_LONG]);
        let mut new = lab.apiserver(2, NEW);
        let blocker = &format!("waiting for {NEW} to replace kube-apiserver {OLD_RELEASE} at 192.0.2.1:6443");
        lab.cli(&format!("wait --version {NEW} --timeout 5s")).expect(1, &["timed out after 5s, still", blocker]);
        let passed =
            lab.cli(&format!("wait --version {OLD} --grace 3s -o json")).expect(0, &[&format!("runs {OLD} or later")]);
        assert_eq!(passed.json()["done"], true);

        let mut early = lab.cli_in_background("early", &format!("wait --version v{NEW} --grace 3s"));
        keeps_waiting(&mut early, GRACE * 2, blocker);
        old.terminate();
        let slice = || new.api.get(SLICE).text;
        until("the old one has left the slice", || !slice().contains("192.0.2.1"));
        // This one never learns the old address.
        let mut late = lab.cli_in_background("late", &format!("wait --version {NEW} --grace 3s"));
        keeps_waiting(&mut late, GRACE * 2, "waiting for an apiserver that has left the EndpointSlice to stop");
        assert_eq!(early.ended(), None);

        old.kill();
        new.kill();
        keeps_waiting(&mut early, GRACE * 2, "waiting: cannot tell: cannot reach");
        new.restart_as(NEW);
        old.restart_as(NEW);
        assert!(early.wait().success() && late.wait().success());
    });
}

#[test]
fn wait_does_not_pass_while_an_old_apiserver_hides_behind_a_random_balancer() {
    isolated(|| {
        let lab = Lab::balanced_by("random(1)");
        let unreachable = |number| format!("--advertise-address=192.0.2.2{number}");
        let mut apiservers = [(1, OLD), (2, NEW)].map(|(n, minor)| lab.apiserver_with(n, minor, &[&unreachable(n)]));
        // Long enough that the balancer will not pick the new one for a whole grace by chance.
        let mut gate = lab.cli_in_background("gate", &format!("wait --grace 15s --version {NEW}"));
        keeps_waiting(&mut gate, Duration::from_secs(15) + GRACE, &format!("replace kube-apiserver {OLD_RELEASE}"));
        apiservers[0].restart_as(NEW);
        assert!(gate.wait().success());
        assert!(gate.log().contains("by sampling"), "{}", gate.log());
    });
}

#[test]
fn wait_for_the_release_follows_the_guard_and_ignores_dead_nodes() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let _guard = lab.guard(&["--max-join-holds=9", "--reject-selector", "pool=refused"]);
        lab.api.join("early", NEW);
        lab.api.join("dead", NEW_PLUS_1);
        stop_heartbeats(&lab, "dead");

        let mut gate = lab.cli_in_background("gate", "wait --released");
        keeps_waiting(&mut gate, GRACE, "waiting for the release of 1 node: early");
        apiserver.restart_as(NEW);
        assert!(gate.wait().success());
        assert_eq!(lab.api.marked_nodes(), ["dead"]);
        lab.cli(&format!("wait --version {NEW} --released"))
            .expect(0, &["no live node is held", "as published by the running guard", "heartbeating (dead)"]);

        lab.api.register(&labelled(node("laggard", OLD), "pool", "slow")).assert_ok();
        let mut gate = lab.cli_in_background("roll", &format!("wait --kubelets {NEW}"));
        keeps_waiting(&mut gate, GRACE, &format!("waiting for kubelet {NEW} on 1 node: laggard"));
        lab.cli(&format!("wait --kubelets {NEW} -l pool!=slow"))
            .expect(0, &[&format!("every live kubelet runs {NEW} or later")]);
        let mut mistyped = lab.cli_in_background("mistyped", &format!("wait --kubelets {NEW} -l pool=slwo"));
        lab.api.change_kubelet("laggard", NEW);
        assert!(gate.wait().success());
        keeps_waiting(&mut mistyped, GRACE, "waiting for a live node that matches pool=slwo");

        let refused = labelled(node("refused", NEW_PLUS_1), "pool", "refused");
        until("wait names the refused machine", || {
            assert_eq!(lab.api.register(&refused).status, 400);
            lab.cli("wait --released").expect(0, &[]).stdout.contains("1 refused machine still to join")
        });

        lab.api.join("too-new", NEW_PLUS_1);
        lab.cli("pause --for 1h").expect(0, &[]);
        lab.cli("wait --released")
            .expect(0, &["only because the guard is paused: 1 node outside the window (too-new)"]);
        let mut strict = lab.cli_in_background("strict", "wait --released --strict");
        keeps_waiting(&mut strict, GRACE, "--strict fails on: the guard is paused");
        lab.cli("check --strict").expect(1, &["--strict fails on: the guard is paused until"]);
    });
}

#[test]
fn wait_holds_out_for_a_patch_a_rollback_and_a_silent_node_and_rides_out_a_403() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let wait = |flags: String| lab.cli(&format!("wait {flags} --grace 1s"));
        let gate = |name, flags: String| lab.cli_in_background(name, &format!("wait {flags} --grace 1s"));
        lab.api.join("a", &format!("v{OLD}.4-eks-036c24b"));
        wait(format!("--version {OLD_RELEASE} --kubelets v{OLD}.4 --exact")).expect(0, &[]);
        let mut gates = [
            (gate("patch", format!("--version v{OLD}.99")), format!("{OLD}.99 to replace")),
            (gate("kubelet-patch", format!("--kubelets v{OLD}.9")), format!("kubelet {OLD}.9 on 1 node: a")),
            (gate("rollback", format!("--version {OLD_MINUS_1} --exact")), format!("{OLD_MINUS_1} to replace")),
        ];
        for (gate, saying) in &mut gates {
            keeps_waiting(gate, Duration::from_secs(2), saying);
        }
        lab.api.change_kubelet("a", &format!("v{OLD}.10+k3s1"));
        assert!(gates[1].0.wait().success());
        drop(gates);

        // vcluster gives its placeholders a fixed version, which no upgrade changes.
        lab.api.register(&labelled(node("placeholder", "v1.19.1"), "vcluster.loft.sh/fake-node", "true")).assert_ok();
        wait(format!("--kubelets {OLD} --strict"))
            .expect(0, &["left out 1 virtual node, with no kubelet (placeholder)"]);
        lab.cli("check --strict").expect(0, &["Yes"]);

        for name in ["b", "c"] {
            lab.api.join(name, OLD_MINUS_1);
        }
        let mut roll = gate("roll", format!("--kubelets {OLD}"));
        until("it has seen them", || roll.log().contains("on 2 nodes: b, c"));
        for name in ["b", "c"] {
            stop_heartbeats(&lab, name);
        }
        let mut strict = gate("strict", format!("--kubelets {OLD} --strict"));
        keeps_waiting(&mut roll, GRACE, "or be deleted: b, c");
        keeps_waiting(&mut strict, Duration::from_secs(1), "--strict fails on: left out 2 nodes");
        wait(format!("--kubelets {OLD}")).expect(0, &["left out 2 nodes that stopped heartbeating (b, c)"]);
        lab.api.change_kubelet("b", OLD);
        lab.api.delete(&node_path("c")).assert_ok();
        assert!(roll.wait().success() && strict.wait().success());

        // A starting apiserver answers 403 only for a moment. Without the binding it does so until the test has seen it.
        let reader = reader_of(&lab, "reader", "nodes");
        let line = format!(
            "wait --kubelets v{OLD}.11 -l kubernetes.io/hostname=a --grace 5m --kubeconfig {}",
            reader.display()
        );
        let mut restarted = lab.cli_in_background("restarted", &line);
        until("it has seen the node", || restarted.log().contains("on 1 node: a"));
        lab.kubectl(&["delete", "clusterrolebinding", "reader"]);
        apiserver.restart_as(OLD);
        keeps_waiting(&mut restarted, Duration::from_secs(1), "nodes is forbidden");
        lab.kubectl(&["create", "clusterrolebinding", "reader", "--clusterrole=reader", "--user=reader"]);
        lab.api.change_kubelet("a", &format!("v{OLD}.11"));
        assert!(restarted.wait().success());
    });
}
