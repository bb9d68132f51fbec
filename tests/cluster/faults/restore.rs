//! etcd is restored from a snapshot, and the guard sees no outage.

use std::time::Instant;

use crate::{
    lab::{
        guard::{LEASE, NAMESPACE},
        stand_ins::signs::Provisioner::Karpenter,
    },
    prelude::*,
};

/// Longer than the guard's watch on Nodes lasts, so that none is cut off, which would give the restore away.
const DRAIN: Duration = Duration::from_secs(10);
const EXPIRY: &str = "certificate_expiry_timestamp_seconds";
const SCHEDULERS_OUTSIDE: &str = "components_outside{component=\"kube-scheduler\"}";

#[test]
fn all_that_is_watched_follows_a_restore_when_the_apiservers_are_replaced_one_at_a_time() {
    isolated(|| {
        let mut lab = Lab::new();
        let mut apiservers = [1, 2].map(|number| lab.apiserver_with(number, OLD, &[DRAINS_FOR_LONG]));
        let guards = lab.two_guards(&[]);
        lab.api.join_fleet(4, OLD);
        lab.api.join("returns", OLD);
        let certificate = guards[0].metric(EXPIRY);
        lab.save_snapshot();
        make_changes_that_will_be_lost(&lab, &guards, certificate);

        lab.restore_snapshot();
        until("the apiservers read the restored etcd", || {
            apiservers.iter().all(|apiserver| apiserver.api.get(&node_path("returns")).is_ok())
        });
        // Only one replica is asked, so the other has to notice the restore by itself.
        let restarted_kubelet = Karpenter.registration("returns", "default", NEW);
        let is_admitted = || guards[0].review("/nodes", &restarted_kubelet)["allowed"] == true;
        for apiserver in &mut apiservers {
            apiserver.terminate();
            apiserver.wait_until_out_of_rotation();
            throughout(DRAIN, "a Node that exists is not refused", is_admitted);
            apiserver.kill();
            apiserver.restart_as(OLD);
        }

        let replaced = Instant::now();
        for guard in &guards {
            guard.wait_for_metric("nodes{standing=\"ok\"}", 5);
            guard.wait_for_metric(SCHEDULERS_OUTSIDE, 0);
            until_equal(|| guard.metric(EXPIRY), certificate);
        }
        println!("both replicas were right {:?} after the last apiserver was ready", replaced.elapsed());
        changes_are_seen_again(&lab, guards);
    });
}

fn make_changes_that_will_be_lost(lab: &Lab, guards: &[Guard; 2], certificate: f64) {
    // More revisions than the restored cluster will make while the test waits.
    for number in 0..600 {
        let filler = json!({ "metadata": { "name": format!("filler-{number}") } });
        lab.api.post("/api/v1/namespaces/default/configmaps", &filler).assert_ok();
    }
    lab.api.delete(&node_path("returns")).assert_ok();
    lab.api.delete(&node_path("good-4")).assert_ok();
    lab.api.join("lost", OLD);
    lab.api.delete(&format!("{NAMESPACE}/secrets/kube-skew-guard-tls")).assert_ok();
    let scheduler = json!({ "metadata": { "name": "scheduler" }, "spec": {
        "nodeName": "good-1", "containers": [{ "name": "main", "image": format!("example.com/kube-scheduler:v{NEW}.0") }],
    } });
    lab.api.post("/api/v1/namespaces/kube-system/pods", &scheduler).assert_ok();
    guards[0].wait_for_metric(SCHEDULERS_OUTSIDE, 1);
    for guard in guards {
        guard.wait_for_metric("nodes{standing=\"ok\"}", 4);
        until("it serves a new certificate", || guard.metric(EXPIRY) != certificate);
    }
}

/// A Node, the pause, the EndpointSlice and the Lease.
fn changes_are_seen_again(lab: &Lab, mut guards: [Guard; 2]) {
    let started = Instant::now();
    lab.api.change_kubelet("good-1", NEW);
    lab.api.wait_until_held("good-1");

    lab.cli("pause --for 1h").expect(0, &["good-1"]);
    guards.iter().for_each(|guard| guard.wait_for_metric("paused", 1));

    // Nothing answers at the address that it advertises, so only the slice tells of that.
    let _unreachable = lab.apiserver_with(3, OLD, &["--advertise-address=192.0.2.9"]);
    guards.iter().for_each(|guard| guard.wait_for_metric("apiservers_unreachable", 1));

    guards.sort_by_key(|guard| guard.metric("leader") as u8);
    let [follower, mut leader] = guards;
    assert_eq!([follower.metric("leader"), leader.metric("leader")], [0.0, 1.0]);
    assert!(leader.stop().success());
    follower.wait_for_metric("leader", 1);
    assert!(lab.api.read(LEASE)["spec"]["holderIdentity"].to_string().contains(&format!("guard-{}", follower.number)));
    println!("and saw each new change within {:?} in all", started.elapsed());
}
