//! The guard's clock is hours from the cluster's.

use std::{process::Command, time::SystemTime};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256};

use crate::{
    lab::{
        BALANCER,
        guard::{NAMESPACE, binary},
        isolation::mount_tmpfs,
        pki::subject,
        process::tool,
    },
    prelude::*,
};

const SECRET: &str = "kube-skew-guard-tls";

#[test]
fn the_certificate_and_a_pause_go_by_the_clusters_clock() {
    isolated(|| {
        // libfaketime names its shared memory by process id, which is the same in every lab.
        mount_tmpfs("/dev/shm");
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.install();
        lab.api.join_fleet(2, OLD);
        lab.api.join("early", NEW);

        // As 7d40b8c left it, after a first start with its clock ahead.
        lab.api.post(&format!("{NAMESPACE}/secrets"), &secret_valid_in_an_hour()).assert_ok();
        lab.first_replica(&[]).stop();

        lab.api.delete(&format!("{NAMESPACE}/secrets/{SECRET}")).assert_ok();
        let mut ahead = guard_with_its_clock(3);
        lab.wait_until_called(&ahead);
        lab.api.wait_until_held("early");
        until_equal(|| lab.published_view()["settled"].clone(), true);
        lab.cli("pause --for 2h").expect(0, &["early"]);
        assert_eq!(marks(&lab.api.node("early")), 0);
        ahead.stop();

        let behind = guard_with_its_clock(-3);
        behind.wait_for_metric("paused", 1);
        // This replaces the long pause, and may be over before the command is.
        lab.cli("pause --for 2s");
        lab.api.wait_until_held("early");
    });
}

fn guard_with_its_clock(hours_ahead: i64) -> Guard {
    let mut command = Command::new(binary());
    command.env("LD_PRELOAD", tool("lib/libfaketime.so.1")).env("FAKETIME", format!("{hours_ahead:+}h"));
    let guard = Guard::start(command.env("FAKETIME_DONT_FAKE_MONOTONIC", "1"), 1, &[]);
    guard.wait_until_ready();
    // A static binary would ignore the library.
    let last_line: Value = serde_json::from_str(guard.log().lines().last().unwrap()).unwrap();
    let logged_at: jiff::Timestamp = last_line["timestamp"].as_str().unwrap().parse().unwrap();
    let shift = logged_at.duration_since(jiff::Timestamp::now()).as_secs_f64() / 3600.0;
    assert_eq!(shift.round() as i64, hours_ahead, "the guard's clock was not shifted");
    guard
}

fn secret_valid_in_an_hour() -> Value {
    let not_yet_valid = |mut params: CertificateParams| {
        params.not_before = (SystemTime::now() + Duration::from_secs(3600)).into();
        params
    };
    let [ca_key, key] = [(); 2].map(|()| KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap());
    let mut ca = not_yet_valid(subject("CA", "lab", &[]));
    ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(ca, ca_key).unwrap();
    let leaf = not_yet_valid(subject("guard", "lab", &[BALANCER, "kube-skew-guard.kube-skew-guard.svc"]));
    json!({ "metadata": { "name": SECRET }, "type": "kubernetes.io/tls", "stringData": {
        "ca.crt": ca.pem(), "ca.key": ca.key().serialize_pem(),
        "tls.crt": leaf.signed_by(&key, &ca).unwrap().pem(), "tls.key": key.serialize_pem(),
    } })
}
