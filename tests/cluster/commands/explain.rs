use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{lab::pki::subject, prelude::*};

#[track_caller]
fn causes(lab: &Lab, machine: &str) -> Vec<String> {
    let run = lab.cli(&format!("explain {machine} -o json"));
    let findings = run.json()["findings"].as_array().unwrap().clone();
    assert_eq!(run.code, Some(i32::from(!findings.is_empty())), "{run:?}");
    findings.iter().map(|finding| finding["cause"].as_str().unwrap().to_owned()).collect()
}

fn at(node: Value, address: &str, instance: &str) -> Value {
    let addresses = json!([{ "type": "InternalIP", "address": address }]);
    with(
        node,
        json!({ "spec": { "providerID": format!("aws:///zone/{instance}") }, "status": { "addresses": addresses } }),
    )
}

fn request_certificate(lab: &Lab, name: &str, node: &str, signer: &str, usage: &str) {
    let subject = subject(&format!("system:node:{node}"), "system:nodes", &[]);
    let request = subject.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let csr = json!({ "metadata": { "name": name }, "spec": {
        "request": BASE64_STANDARD.encode(request),
        "signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", usage],
    } });
    lab.api.post("/apis/certificates.k8s.io/v1/certificatesigningrequests", &csr).assert_ok();
}

#[test]
fn explain_tells_an_upgrade_from_a_wrong_image() {
    isolated(|| {
        let lab = Lab::new();
        let mut old = lab.apiserver(1, "1.33");
        let mut guard = lab.guard(&["--reject-selector=pool=refused"]);
        lab.api.register(&at(node("tainted", "1.34"), "192.0.2.61", "i-0aaa")).assert_ok();
        let refused = at(labelled(node("refused", "1.34"), "pool", "refused"), "192.0.2.62", "i-0bbb");
        assert_eq!(lab.api.register(&refused).status, 400);
        lab.api.register(&labelled(node("exempt", "1.34"), "kube-skew-guard/exempt", "true")).assert_ok();

        until_equal(|| causes(&lab, "refused"), ["refused-with-no-upgrade"]);
        for (machine, cause) in [("tainted", "held-with-no-upgrade"), ("exempt", "outside-but-not-held")] {
            assert_eq!(causes(&lab, machine), [cause]);
        }
        lab.cli("explain I-0BBB")
            .expect(1, &["refused (kubelet v1.34.0, pool refused, machine i-0bbb)", "wrong image"]);

        let _new = lab.apiserver(2, "1.34");
        until_equal(|| causes(&lab, "node/tainted"), ["held-during-upgrade"]);
        for (machine, cause) in [("192.0.2.61", "held"), ("aws:///zone/i-0aaa", "held"), ("192.0.2.62", "refused")] {
            assert_eq!(causes(&lab, machine), [format!("{cause}-during-upgrade")]);
        }

        guard.kill();
        old.restart_as("1.34");
        until_equal(|| causes(&lab, "tainted"), ["awaiting-release"]);
        assert_eq!(causes(&lab, "refused"), ["refusal-lifted"]);
        let series = lab.api.items("/api/v1/namespaces/default/events?fieldSelector=reason=JoinRefused");
        let long_ago = json!({ "lastTimestamp": jiff::Timestamp::now() - Duration::from_secs(600) });
        lab.api.patch(&format!("/api/v1/namespaces/default/events/{}", name_of(&series[0])), &long_ago).assert_ok();
        assert_eq!(causes(&lab, "refused"), ["stopped-trying"]);
    });
}

#[test]
fn explain_says_when_skew_is_not_the_cause_and_what_it_sees_instead() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, "1.33");
        let join = |name: &str, cidr: u8, change: Value| {
            let cidr = json!({ "spec": { "podCIDR": format!("203.0.113.{cidr}/32") } });
            lab.api.post("/api/v1/nodes", &with(with(node(name, "1.33"), cidr), change)).assert_ok();
        };
        let ready = |status: &str| json!({ "status": { "conditions": [{ "type": "Ready", "status": status, "message": "cni \u{1b}[2J missing" }] } });
        let control_plane =
            |address| at(labelled(json!({}), "node-role.kubernetes.io/control-plane", ""), address, address);
        join("fine", 1, json!({}));
        join("not-ready", 2, ready("False"));
        join("silent", 3, ready("Unknown"));
        join("no-cidr", 4, json!({ "spec": { "podCIDR": null } }));
        join("serving", 5, control_plane("192.0.2.1"));
        join("not-serving", 6, control_plane("192.0.2.2"));
        join("etcd", 8, labelled(json!({}), "node-role.kubernetes.io/etcd", "true"));
        join("no-logs", 9, json!({}));
        request_certificate(&lab, "csr-1", "bootstrapping", "kube-apiserver-client-kubelet", "client auth");
        for name in ["csr-2", "csr-3"] {
            request_certificate(&lab, name, "no-logs", "kubelet-serving", "server auth");
        }

        for (machine, expected) in [
            ("fine", &[][..]),
            ("serving", &[]),
            ("etcd", &[]),
            ("no-logs", &["pending-serving-csr"]),
            ("not-ready", &["not-ready"]),
            ("silent", &["stopped-heartbeating"]),
            ("no-cidr", &["no-pod-cidr"]),
            ("not-serving", &["no-live-apiserver"]),
            ("../unheard-of?", &["no-registration"]),
            ("bootstrapping", &["no-registration", "pending-csr"]),
        ] {
            assert_eq!(causes(&lab, machine), expected, "{machine}");
        }
        lab.cli("explain not-ready").expect(1, &["Version skew is not the cause", "NotReady: cni \u{fffd}[2J missing"]);
        join("by-hand", 7, json!({ "status": { "nodeInfo": null } }));
        lab.cli("explain by-hand").expect_one_error_line("no readable version");
        lab.kubectl(&["certificate", "approve", "csr-1"]);
        assert_eq!(causes(&lab, "bootstrapping"), ["no-registration"]);
    });
}
