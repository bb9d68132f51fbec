//! What a replica knows of an old apiserver has stopped being true, and it must not block good machines by it.

use std::time::Instant;

use crate::{
    lab::{self, balancer, etcd::COPY, guard::NAMESPACE},
    prelude::*,
};

#[test]
fn good_machines_get_in_past_a_replica_that_was_frozen_or_has_lost_its_account() {
    let grace = Duration::from_secs(10);
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD_MINUS_1);
        lab.install();
        let mut guard = lab.replica(1, &[&format!("--grace={}s", grace.as_secs())]);
        guard.wait_for_metric("window_max_minor", number_of(OLD_MINUS_1));

        guard.freeze();
        let frozen = Instant::now();
        apiserver.restart_as(OLD);
        until("it has slept for longer than the grace", || frozen.elapsed() > grace + Duration::from_secs(1));
        guard.thaw();
        until("a machine that suits the new version gets in", || {
            let answer = guard.review("/nodes", &node("good", OLD));
            assert!(!answer.to_string().contains("for at most"), "it is waiting out the grace: {answer}");
            answer["auditAnnotations"]["decision"] == "ok"
        });

        guard.stop();
        let guard = lab.first_replica(&["--silent-limit=15s"]);
        lab.api.register(&node("early", NEW)).assert_refused(400, "refused until");
        lab.api.delete(&format!("{NAMESPACE}/serviceaccounts/kube-skew-guard")).assert_ok();
        lab.api
            .post(&format!("{NAMESPACE}/serviceaccounts"), &json!({ "metadata": { "name": "kube-skew-guard" } }))
            .assert_ok();
        apiserver.restart_as(NEW);
        until("it is turned away", || guard.log().contains("does not accept these credentials"));
        guard.wait_for_metric("view{state=\"blind\"}", 1);
        lab.fail_closed();
        assert!((0..20).all(|number| marks(&lab.api.join(&format!("good-{number}"), NEW)) == 0));
    });
}

#[test]
fn a_copy_that_is_restored_from_a_snapshot_does_not_go_by_the_originals_apiserver() {
    isolated(|| {
        let lab = Lab::new();
        let original = lab.apiserver(1, OLD);
        let mut guard = lab.guard(&[]);
        until_equal(|| lab.published_address(&address(1))["listed"].clone(), true);
        lab.save_snapshot();
        guard.stop();

        let _etcd = lab.etcd_for_a_copy();
        let _copy = lab.apiserver_with(2, NEW, &[COPY]);
        let _relay = balancer::relay("127.0.0.1:7443", &address(2));
        lab::kubeconfig("guard", "127.0.0.1:7443", json!({ "tokenFile": lab::path("guard.token") }));
        let guard = lab.replica(1, &[]);
        until_equal(|| guard.review("/nodes", &node("good", NEW))["auditAnnotations"]["decision"].take(), "ok");
        let token = std::fs::read_to_string(lab::path("guard.token")).unwrap();
        original.api.with_token(&token).get("/version").assert_ok();
    });
}
