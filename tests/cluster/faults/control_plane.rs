//! The control plane fails around the guard.

use std::{io::Read, net::TcpListener, sync::Arc, time::Instant};

use crate::{
    lab::{api::crypto, guard::WEBHOOKS, pki::Authority},
    prelude::*,
};

#[test]
fn the_cache_recovers_when_the_apiserver_that_it_watches_freezes() {
    isolated(|| {
        let lab = Lab::balanced_by("first");
        let (watched, other) = (lab.apiserver(1, OLD), lab.apiserver(2, OLD));
        let guard = lab.guard(&[]);
        lab.api.join_fleet(2, OLD);
        guard.wait_for_metric("nodes{standing=\"ok\"}", 2);

        watched.freeze();
        other.api.change_kubelet("good-1", NEW);
        // The watch's own deadlines add up to less than this, however slow the machine.
        within(Duration::from_secs(20), "the cache has the change", || {
            (guard.metric("nodes{standing=\"held\"}") == 1.0).then_some(())
        });
        assert!(guard.log().contains("lost track"), "the watch was not on the frozen apiserver");
        other.api.wait_until_held("good-1");
    });
}

#[test]
fn no_refusal_denial_or_event_is_lost_when_the_apiserver_that_the_guard_uses_stops() {
    isolated(|| {
        let lab = Lab::balanced_by("first");
        // Time for the balancer to notice, after which only connections that are already open lead there.
        let mut used = lab.apiserver_with(1, OLD, &["--shutdown-delay-duration=5s"]);
        let other = lab.apiserver(2, OLD);
        let _guard = lab.guard(&[HOLD_JOINS, "--reject-selector=pool=refused"]);
        other.api.join("held", NEW);
        other.api.create_pod("p");

        let refused = labelled(node("early", NEW), "pool", "refused");
        let calls = |number| {
            other.api.post("/api/v1/nodes?dryRun=All", &refused).assert_refused(400, "refused until");
            other.api.try_bind("p", "held").assert_refused(403, "is held");
            other.api.join(&format!("held-{number}"), NEW);
        };
        let rounds = meanwhile(Duration::from_millis(50), calls, || assert!(used.stop().success()));
        let holds = "/api/v1/namespaces/default/events?fieldSelector=reason=SkewHeld";
        until_equal(|| other.api.items(holds).len(), rounds + 1);
    });
}

#[test]
fn nothing_is_released_early_when_all_apiservers_go_down_and_the_new_one_returns_first() {
    isolated(|| {
        let lab = Lab::new();
        let (mut old, mut new) = (lab.apiserver(1, OLD), lab.apiserver(2, NEW));
        let guard = lab.guard(&[HOLD_JOINS]);
        let held = lab.api.join("early", NEW);
        guard.wait_for_metric("nodes{standing=\"held\"}", 1);

        old.kill();
        new.kill();
        guard.wait_for_metric("view{state=\"settling\"}", 1);
        new.restart_as(NEW);
        guard.wait_until_settled();
        guard.wait_for_metric("leader", 1);
        throughout(GRACE * 2, "it is held", || new.api.is_untouched(&held));
        old.restart_as(NEW);
        lab.api.wait_until_released("early");
    });
}

#[test]
fn the_cache_follows_etcd_back_though_it_saw_no_outage() {
    isolated(|| {
        let mut lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[]);
        lab.api.join_fleet(2, OLD);
        lab.copy_etcd_data("etcd", "snapshot", &mut apiserver, OLD);
        // More revisions than the restored cluster will make while the test waits.
        for number in 0..500 {
            lab.api.join(&format!("lost-{number}"), OLD);
        }
        guard.wait_for_metric("nodes{standing=\"ok\"}", 502);

        guard.freeze();
        let frozen = Instant::now();
        lab.copy_etcd_data("snapshot", "etcd", &mut apiserver, OLD);
        until("it has slept for longer than a watch may last", || frozen.elapsed() > Duration::from_secs(10));
        guard.thaw();
        guard.wait_for_metric("nodes{standing=\"ok\"}", 2);
        lab.api.change_kubelet("good-1", NEW);
        lab.api.wait_until_held("good-1");
    });
}

#[test]
fn the_cache_follows_etcd_back_though_the_restored_cluster_has_overtaken_it() {
    isolated(|| {
        let mut lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        // Long enough for the watch to have failed three times when the guard goes blind.
        let guard = lab.guard(&["--silent-limit=10s"]);
        lab.api.join_fleet(2, OLD);
        lab.copy_etcd_data("etcd", "snapshot", &mut apiserver, OLD);
        lab.api.join("lost", OLD);
        guard.wait_for_metric("nodes{standing=\"ok\"}", 3);
        guard.wait_until_settled();

        apiserver.kill();
        guard.wait_for_metric("view{state=\"blind\"}", 1);
        guard.freeze();
        lab.copy_etcd_data("snapshot", "etcd", &mut apiserver, OLD);
        for number in 0..100 {
            let filler = json!({ "metadata": { "name": format!("filler-{number}") } });
            lab.api.post("/api/v1/namespaces/default/configmaps", &filler).assert_ok();
        }
        guard.thaw();
        guard.wait_for_metric("nodes{standing=\"ok\"}", 2);
    });
}

#[test]
fn a_listed_address_that_hangs_delays_no_admission_and_an_impostor_gets_no_token() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver_with(1, OLD, &["--endpoint-reconciler-type=none"]);
        let _hangs = TcpListener::bind(address(9)).unwrap();
        // Not an address that the balancer checks, since it verifies nothing.
        let impostor = TcpListener::bind(address(50)).unwrap();
        let endpoints = [1, 9, 50].map(|number| json!({ "addresses": [format!("192.0.2.{number}")] }));
        let metadata = json!({ "name": "kubernetes", "labels": { "kubernetes.io/service-name": "kubernetes" } });
        let slice =
            json!({ "metadata": metadata, "addressType": "IPv4", "endpoints": endpoints, "ports": [{ "port": 6443 }] });
        lab.api.post("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", &slice).assert_ok();
        lab.install();
        let guard = lab.replica(1, &[HOLD_JOINS, "--silent-limit=20s"]);
        lab.wait_until_called(&guard);

        // Under a probe's deadline, so an admission that waited for one would fail open.
        lab.api
            .patch(WEBHOOKS[0], &json!([{ "op": "replace", "path": "/webhooks/0/timeoutSeconds", "value": 1 }]))
            .assert_ok();
        for number in 0..20 {
            assert_eq!(marks(&lab.api.join(&format!("early-{number}"), NEW)), 3);
        }
        assert_eq!(guard.metric("apiservers_unreachable"), 2.0);

        let (certificate, key) = Authority::new().issue("impostor", "lab", &["kubernetes.default.svc", "192.0.2.50"]);
        let (certificate, key) =
            (pem::parse(certificate).unwrap().into_contents(), pem::parse(key).unwrap().into_contents());
        let config =
            rustls::ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().unwrap();
        let config = Arc::new(
            config.with_no_client_auth().with_single_cert(vec![certificate.into()], key.try_into().unwrap()).unwrap(),
        );
        until("the guard has seen the impostor's certificate", || {
            let tls = rustls::ServerConnection::new(config.clone()).unwrap();
            let heard = rustls::StreamOwned::new(tls, impostor.accept().unwrap().0).read(&mut [0; 1]);
            heard.expect_err("the impostor was sent a request").to_string().contains("alert")
        });

        guard.wait_until_settled();
        until_equal(|| lab.published_view()["settled"].clone(), true);
        lab.cli("status").expect(1, &["as published", "not reached", "20 nodes held"]);
        // The one Lease is that of the apiserver that answers, so the other two addresses shut no gate.
        let gate = format!("wait --version {OLD} --timeout 20s");
        lab.cli(&gate).expect(0, &["192.0.2.50:6443 has never answered"]);
    });
}
