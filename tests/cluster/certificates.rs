//! Certificates, and restarts. The webhooks fail closed here, so that a single missed call shows.

use std::{fs, os::unix::fs::symlink, process::Command};

use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{
    lab::{
        self, BALANCER,
        api::Api,
        guard::{LEASE, NAMESPACE, WEBHOOKS, binary, webhook_address},
        process::{log_of, output_of, tool},
    },
    prelude::*,
};

fn secret(lab: &Lab, key: &str) -> Value {
    lab.api.read(&format!("{NAMESPACE}/secrets/kube-skew-guard-tls"))["data"][key].take()
}

fn bundles(lab: &Lab) -> [Value; 2] {
    WEBHOOKS.map(|path| lab.api.read(path)["webhooks"][0]["clientConfig"]["caBundle"].take())
}

fn decoded(data: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap()
}

/// Whether a new connection to the balancer is served under this CA.
fn is_served_under(ca: &str) -> bool {
    Api::new(&format!("{BALANCER}:8443"), ca).get("/").status == 404
}

fn newest_ca(lab: &Lab) -> String {
    pem::encode(&pem::parse_many(decoded(&secret(lab, "ca.crt"))).unwrap()[0])
}

/// Steady calls to both webhooks, none of which may fail.
fn under_load(lab: &Lab, story: impl FnOnce()) {
    lab.fail_closed();
    lab.api.join("early", NEW);
    lab.api.create_pod("p");
    let call = |_| {
        assert_eq!(marks(&lab.api.post("/api/v1/nodes?dryRun=All", &node("load", NEW)).json()), 3);
        lab.api.try_bind("p", "early").assert_refused(403, "is held");
        // An apiserver keeps its connections, which would hide a certificate that a new one could not verify.
        assert!(is_served_under(&decoded(&bundles(lab)[0])));
    };
    let calls = meanwhile(Duration::from_millis(20), call, story);
    assert!(calls > 10, "only {calls} calls");
}

#[test]
fn a_rolling_restart_fails_no_call() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let flags = [HOLD_JOINS, "--shutdown-delay=3s"];
        let mut guards = lab.two_guards(&flags);
        under_load(&lab, || {
            for guard in &mut guards {
                guard.terminate();
                until_equal(|| guard.admin.get("/readyz").status, 503);
                assert!(guard.wait().success());
                *guard = lab.replica(guard.number, &flags);
                guard.wait_until_in_rotation();
                guard.wait_until_settled();
            }
        });
    });
}

#[test]
fn renewing_the_leaf_and_the_ca_and_deleting_the_secret_fail_no_call() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let flags = [HOLD_JOINS, "--cert-lifetime=36s", "--ca-lifetime=48s"];
        let guards = lab.two_guards(&flags);
        let all_serve_under_a_ca_other_than = |old: &str| {
            until("there is a new CA", || newest_ca(&lab) != old);
            until("both replicas serve under it", || (0..4).all(|_| is_served_under(&newest_ca(&lab))));
        };
        under_load(&lab, || {
            let (first_ca, expiry) = (newest_ca(&lab), guards[0].metric("certificate_expiry_timestamp_seconds"));
            until("the leaf is renewed", || {
                guards.iter().all(|g| g.metric("certificate_expiry_timestamp_seconds") > expiry)
            });
            assert_eq!(newest_ca(&lab), first_ca);
            all_serve_under_a_ca_other_than(&first_ca);

            let second_ca = newest_ca(&lab);
            lab.api.delete(&format!("{NAMESPACE}/secrets/kube-skew-guard-tls")).assert_ok();
            all_serve_under_a_ca_other_than(&second_ca);
        });
    });
}

#[test]
fn three_replicas_started_at_once_agree_on_one_ca_and_a_wiped_bundle_heals() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.install();
        let guards = [1, 2, 3].map(|number| Guard::start(&mut Command::new(binary()), number, &[]));
        guards.iter().for_each(Guard::wait_until_ready);
        let ca = secret(&lab, "ca.crt");
        assert_eq!(pem::parse_many(decoded(&ca)).unwrap().len(), 1);
        for guard in &guards {
            let mut verify = Command::new(tool("bin/openssl"));
            verify.args(["s_client", "-verify_return_error", "-connect", &webhook_address(guard.number), "-CAfile"]);
            output_of(verify.arg(lab::write("guard-ca.crt", decoded(&ca))).args(["-verify_ip", BALANCER]));
        }
        until_equal(|| guards.iter().map(|guard| guard.metric("leader")).sum::<f64>(), 1.0);

        for webhook in WEBHOOKS {
            lab.api
                .patch(webhook, &json!([{ "op": "remove", "path": "/webhooks/0/clientConfig/caBundle" }]))
                .assert_ok();
        }
        until_equal(|| bundles(&lab), [ca.clone(), ca]);
        until("it guards again", || lab.api.post("/api/v1/nodes?dryRun=All", &node("early", NEW)).status == 400);

        lab.api
            .patch(LEASE, &json!({ "spec": { "holderIdentity": "stranger", "leaseDurationSeconds": 86_400 } }))
            .assert_ok();
        let names_it = |line: &str| ["WARN", "stranger", "86400", "30 s"].iter().all(|word| line.contains(word));
        until("each replica warns of the holder", || guards.iter().all(|guard| guard.log().lines().any(names_it)));
    });
}

fn openssl(directory: &str, line: &str) {
    fs::create_dir_all(lab::path(directory)).unwrap();
    output_of(Command::new(tool("bin/openssl")).args(line.split(' ')).current_dir(lab::path(directory)));
}

/// As a kubelet updates a mounted Secret.
fn mount(directory: &str) {
    symlink(lab::path(directory), lab::path("next")).unwrap();
    fs::rename(lab::path("next"), lab::path("mounted")).unwrap();
}

/// The log and `status` name each cause. The apiserver's own log shows that it is the true one.
fn start_on_certificates_that_the_apiserver_refuses(lab: &Lab) -> Guard {
    let (name, signed) = (format!("-addext subjectAltName=IP:{BALANCER}"), "-CA ../ca/root.crt -CAkey ../ca/root.key");
    let lacks_the_name = format!("is not valid for {BALANCER}");
    let mistakes = [
        ("clients", format!("{signed} {name} -addext extendedKeyUsage=clientAuth"), "is not for servers", "key usage"),
        ("other-name", format!("{signed} -addext subjectAltName=IP:192.0.2.9"), &lacks_the_name, "valid for 192.0.2.9"),
        ("other-ca", name, "no CA in caBundle", "unknown authority"),
    ];
    let new_pair = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout tls.key -out tls.crt";
    for (directory, options, ..) in &mistakes {
        openssl(directory, &format!("{new_pair} -subj /CN=guard -addext basicConstraints=CA:FALSE {options}"));
    }
    mount("clients");
    let guard = lab.replica(1, &[HOLD_JOINS, "--tls-cert=mounted/tls.crt", "--tls-key=mounted/tls.key"]);
    for (directory, _, cause, in_the_apiservers_words) in mistakes {
        mount(directory);
        until("the apiserver refuses it", || log_of("apiserver-1").contains(in_the_apiservers_words));
        until(&format!("status says {cause:?}"), || lab.cli("status").stdout.contains(cause));
        until("so does the log", || guard.log().contains(cause));
    }
    guard
}

#[test]
fn files_of_every_usual_kind_are_reloaded_and_a_bad_pair_keeps_the_last_good_one() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let new_ca = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
        openssl("ca", &format!("{new_ca} -keyout root.key -out root.crt -subj /CN=root"));
        openssl(
            "ca",
            &format!("{new_ca} -keyout middle.key -out middle.crt -subj /CN=middle -CA root.crt -CAkey root.key"),
        );
        let read = |name: &str| fs::read_to_string(lab::path(name)).unwrap();
        let kinds = [
            ("pkcs1", "genrsa -traditional -out tls.key 2048", "BEGIN RSA PRIVATE KEY"),
            ("sec1", "ecparam -name secp384r1 -genkey -out tls.key", "BEGIN EC PRIVATE KEY"),
            ("pkcs8", "genpkey -algorithm ed25519 -out tls.key", "BEGIN PRIVATE KEY"),
        ];
        for (days, (kind, generate, header)) in (1..).zip(kinds) {
            openssl(kind, generate);
            assert!(read(&format!("{kind}/tls.key")).contains(header));
            let extensions = format!("-addext subjectAltName=IP:{BALANCER} -addext basicConstraints=CA:FALSE");
            let signer = "-CA ../ca/middle.crt -CAkey ../ca/middle.key";
            openssl(
                kind,
                &format!("req -x509 -key tls.key -out leaf.crt -days {days} -subj /CN=guard {extensions} {signer}"),
            );
            lab::write(&format!("{kind}/tls.crt"), read(&format!("{kind}/leaf.crt")) + &read("ca/middle.crt"));
        }

        let (url, bundle) =
            (format!("webhook.url=https://{BALANCER}:8443"), format!("tls.caBundle={}/ca/root.crt", lab::ROOT));
        lab.kubectl(&["create", "namespace", "kube-skew-guard"]);
        let values = ["--set", &url, "--set", "tls.mode=secret,tls.secretName=own", "--set-file", &bundle];
        lab.install_from(&lab.helm(&[&["template", "manifests/chart", "-n", "kube-skew-guard"], &values[..]].concat()));
        let guard = start_on_certificates_that_the_apiserver_refuses(&lab);
        mount("pkcs1");
        lab.wait_until_called(&guard);
        guard.wait_until_settled();
        let as_guard = lab.api.with_token(&lab.guard_token(json!({})));
        assert_eq!(as_guard.get(&format!("{NAMESPACE}/secrets/kube-skew-guard-tls")).status, 403);
        assert_eq!(as_guard.post(&format!("{NAMESPACE}/secrets"), &json!({ "metadata": { "name": "x" } })).status, 403);
        let other_ca = json!([{ "op": "add", "path": "/webhooks/0/clientConfig/caBundle", "value": "Y2E=" }]);
        as_guard.patch(&format!("{}?dryRun=All", WEBHOOKS[0]), &other_ca).assert_refused(403, "its own caBundle");

        let expiry = || guard.metric("certificate_expiry_timestamp_seconds");
        under_load(&lab, || {
            for kind in ["sec1", "pkcs8"] {
                let before = expiry();
                mount(kind);
                until("the new pair is served", || expiry() > before);
                assert!(is_served_under(&read("ca/root.crt")));
            }
            let last_good = expiry();
            mount("clients");
            let keeps_it = |line: &str| line.contains("keeping the last good") && line.contains("is not for servers");
            until("the guard says what is wrong", || guard.log().lines().any(keeps_it));
            for (directory, certificate, cause) in [
                ("mismatched", read("pkcs1/tls.crt"), "the key does not belong to the first certificate"),
                ("broken", read("sec1/tls.crt")[..300].to_owned(), "there is no whole PEM certificate"),
            ] {
                lab::write(&format!("{directory}/tls.crt"), certificate);
                lab::write(&format!("{directory}/tls.key"), read("sec1/tls.key"));
                mount(directory);
                until("the guard says what is wrong", || guard.log().contains(cause));
                assert_eq!(expiry(), last_good);
            }
        });
    });
}

/// The race itself is played out in process, over a stand-in that answers as these apiservers are shown to here.
#[test]
fn the_guard_creates_its_own_objects_and_no_others_and_a_late_create_overwrites_nothing() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLDEST_SUPPORTED);
        lab.install();
        let as_guard = lab.api.with_token(&lab.guard_token(json!({})));
        let secret = format!("{NAMESPACE}/secrets/kube-skew-guard-tls");
        let status = format!("{NAMESPACE}/configmaps/kube-skew-guard-status");
        let objects = [secret.as_str(), &status, LEASE];
        for minor in [OLDEST_SUPPORTED, NEW] {
            if minor != OLDEST_SUPPORTED {
                apiserver.restart_as(minor);
            }
            let guards = [1, 2].map(|number| Guard::start(&mut Command::new(binary()), number, &[]));
            guards.iter().for_each(Guard::wait_until_ready);
            objects.iter().for_each(|path| _ = lab.api.read(path));
            assert_eq!(
                pem::parse_many(decoded(&bundles(&lab)[0])).unwrap().len(),
                if minor == OLDEST_SUPPORTED { 1 } else { 2 }
            );
            until_equal(|| guards.iter().map(|guard| guard.metric("leader")).sum::<f64>(), 1.0);
            drop(guards);

            for path in objects {
                let (stored, (collection, own_name)) = (lab.api.read(path), path.rsplit_once('/').unwrap());
                let object = |metadata| json!({ "apiVersion": stored["apiVersion"], "kind": stored["kind"], "metadata": metadata });
                let apply = |name: &str| {
                    let body = object(json!({ "name": name, "resourceVersion": i64::MAX.to_string() })).to_string();
                    let path = format!("{collection}/{name}?fieldManager=kube-skew-guard");
                    as_guard.send("PATCH", &path, "application/apply-patch+yaml", body.as_bytes()).status
                };
                assert_eq!((apply(own_name), apply("other")), (409, 403), "{path} on {minor}");
                assert_eq!(as_guard.post(collection, &object(json!({ "name": "other" }))).status, 403, "{path}");
                lab.api.delete(path).assert_ok();
                let mut outcomes: Vec<u16> = std::thread::scope(|scope| {
                    [(); 8].map(|()| scope.spawn(|| apply(own_name))).map(|racer| racer.join().unwrap()).into()
                });
                outcomes.sort_unstable();
                assert_eq!(outcomes, [201, 409, 409, 409, 409, 409, 409, 409], "{path} on {minor}");
                lab.api.delete(path).assert_ok();
            }
        }
    });
}
