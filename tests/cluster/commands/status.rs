use std::{fs, os::unix::fs::PermissionsExt};

use super::{reader_of, run_component, run_on, stop_heartbeats};
use crate::{
    lab::{self, ADMIN_TOKEN, BALANCER, cli::cli_as},
    prelude::*,
};

fn pairs(rows: &Value, first: &str, second: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| json!([row[first], row[second]])).collect()
}

#[test]
fn status_sees_the_same_cluster_with_and_without_a_guard() {
    isolated(|| {
        let lab = Lab::new();
        let _apiservers = [lab.apiserver(1, OLD_MINUS_1), lab.apiserver(2, NEW)];
        lab.api.join_fleet(1, OLD_MINUS_1);
        lab.cli("status").expect(1, &["by asking each apiserver", "not installed", "more than one minor apart"]);
        lab.api.join("early", NEW);
        run_component(&lab, "manager", &format!("example.com/kube-controller-manager:{NEW_RELEASE}"));
        run_component(&lab, "proxy", &format!("example.com/kube-proxy:v{OLD_MINUS_1}.3"));

        let expect = |source: &str, standing: &str| {
            let status = lab.cli("status -o json").expect(1, &[]).json();
            assert_eq!(status["source"], source);
            assert!(!status["concerns"].to_string().contains("unproven"), "{status}");
            assert_eq!(status["window"], json!({ "min": OLD_MINUS_2, "max": OLD_MINUS_1 }));
            assert_eq!(
                pairs(&status["apiservers"], "address", "version"),
                json!([[address(1), release_of(OLD_MINUS_1)], [address(2), NEW_RELEASE]])
            );
            assert_eq!(pairs(&status["nodes"], "name", "standing"), json!([["early", standing], ["good-1", "ok"]]));
            let outside = |row: usize| status["components"][row]["outside"].as_array().unwrap().len();
            assert_eq!([outside(0), outside(1)], [1, 0], "{status}");
        };
        expect("probed", "audited");
        let mut guard = lab.guard(&[]);
        lab.api.wait_until_held("early");
        until("the canary is published", || lab.cli("status").stdout.contains("the apiserver reaches the webhook"));
        expect("published", "held");
        lab.cli("status").expect(
            1,
            &[
                "has 1 node held",
                "It has 1 working node",
                &format!("kubelet v{NEW}.0 is newer than"),
                "(pod manager, not scheduled) is newer",
            ],
        );

        guard.kill();
        until_equal(|| lab.cli("status -o json").json()["source"].take(), "probed");
        expect("probed", "held");
        lab.kubectl(&["create", "clusterrole", "pauser", "--verb=get,patch", "--resource=configmaps"]);
        lab.kubectl(&["create", "clusterrolebinding", "pauser", "--clusterrole=pauser", "--user=ann"]);
        let says = |phrase: &str| until(phrase, || lab.cli("pause --for 1h --as ann").stdout.contains(phrase));
        says("takes the right to list Nodes");
        lab.kubectl(&["create", "clusterrolebinding", "ann", "--clusterrole=kube-skew-guard-reader", "--user=ann"]);
        says("cannot patch resource \"nodes\"");
        lab.cli("pause --for 1h --as ann").expect(1, &["Still held: early", "takes the right to patch Nodes"]);
        lab.cli("pause --for 1h").expect(0, &["1 node released", "no guard is running"]);
        assert_eq!(lab.api.marked_nodes(), [""; 0]);
        lab.api.delete(&node_path("early")).assert_ok();
        lab.cli("status").expect(1, &["installed, but not running", "kubectl get pods -A"]);
    });
}

#[test]
fn status_keeps_audit_modes_record_follows_an_upgrade_in_place_and_fails_with_the_canary() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        lab.api.join_fleet(2, OLD);
        let mut auditing = lab.guard(&["--mode", "audit"]);
        lab.api.join("passing", NEW);
        lab.api.delete(&node_path("passing")).assert_ok();
        until("the record is there", || lab.cli("status").stdout.contains("it would have been refused"));
        let record = lab.cli("status -o json").expect(0, &[]).json();
        assert_eq!(
            pairs(&record["auditedMachines"], "name", "kubeletVersion"),
            json!([["passing", format!("v{NEW}.0")]])
        );
        assert_eq!(record["joinHolds"], Value::Null);
        auditing.stop();

        // Long enough for the old version to be still counted when the apiserver is back, on a slow machine too.
        let guard = lab.replica(1, &["--grace", "1h", "--max-join-holds", "1"]);
        lab.wait_until_called(&guard);
        lab.api.join("early", NEW);
        until_equal(|| lab.cli("status -o json").json()["joinHolds"].take(), json!({ "used": 1, "limit": 1 }));
        lab.cli("status").expect(1, &["has 1 node held"]);

        apiserver.restart_as(NEW);
        let states = json!([[OLD_RELEASE, "no longer seen, and still counted"], [NEW_RELEASE, "answering"]]);
        until_equal(|| pairs(&lab.cli("status -o json").json()["apiservers"], "version", "state"), states);
        lab.cli("status").expect(1, &[&format!("kube-apiserver {OLD_RELEASE}, which has just been replaced")]);

        lab.api.delete(&node_path("early")).assert_ok();
        until_equal(|| lab.cli("status").code, Some(0));
        let elsewhere =
            json!([{ "op": "replace", "path": "/webhooks/0/clientConfig/url", "value": "https://127.0.0.1:1" }]);
        lab.api.patch(lab::guard::WEBHOOKS[0], &elsewhere).assert_ok();
        until_equal(
            || lab.cli("status -o json").json()["problems"].take(),
            json!(["the apiserver does not reach the guard, so no machine is checked as it joins"]),
        );
        lab.cli("status").expect(1, &["failing: the apiserver did not reach the webhook"]);
    });
}

#[test]
fn from_a_laptop_it_samples_and_with_few_rights_it_says_what_it_could_not_see() {
    isolated(|| {
        let lab = Lab::balanced_by("random(1)");
        let unreachable = |number| format!("--advertise-address=192.0.2.2{number}");
        let _apiservers = [(1, NEW), (2, OLD)].map(|(n, minor)| lab.apiserver_with(n, minor, &[&unreachable(n)]));
        lab.api.join_fleet(1, OLD);
        until("the balancer has both", || lab.api.read("/version")["minor"] == number_of(OLD).to_string().as_str());
        until_equal(|| lab.cli("status --strict").code, Some(0));
        lab.cli("status").expect(0, &["by sampling", &format!("kubelets {OLD_MINUS_2} to {OLD}")]);
        lab.cli(&format!("check --to {NEW_PLUS_1}")).expect(1, &["still run both", "by sampling"]);
        lab.cli("explain good-1").expect(0, &["No skew found", "by sampling"]);
        // Both were told apart through the balancer, so no apiserver is left for a listed address to hide.
        lab.cli(&format!("status --apiserver {}", address(1)))
            .expect(0, &["note: the apiserver at 192.0.2.21:6443 has never answered"]);

        let nodes_only = reader_of(&lab, "nodes-only", "nodes");
        let unseen =
            ["whether a guard is running", "the apiservers' addresses", "refused joins", "the other components"];
        until_equal(|| cli_as(&nodes_only, "status --allow-unproven").code, Some(0));
        cli_as(&nodes_only, "status").expect(2, &unseen).expect(2, &["pass --allow-unproven"]);
        cli_as(&nodes_only, "check").expect(2, &["cannot tell: could not see the other components"]);
        cli_as(&nodes_only, "check --allow-unproven").expect(0, &["note: could not see the other components"]);
        cli_as(&nodes_only, "explain good-1 --allow-unproven").expect(0, &["could not see certificate requests"]);
        cli_as(&nodes_only, "pause --for 1h").expect_one_error_line("cannot get resource \"configmaps\"");
        cli_as(&nodes_only, "uninstall").expect_one_error_line("cannot delete");
        let no_nodes = reader_of(&lab, "no-nodes", "pods");
        for command in ["status", &format!("check --to {NEW}"), "explain good-1", "wait --released --grace 1s"] {
            cli_as(&no_nodes, command).expect_one_error_line("cannot list resource \"nodes\"");
        }
        let stranger = lab::kubeconfig("stranger", &format!("{BALANCER}:6443"), json!({ "token": "wrong" }));
        cli_as(&stranger, "wait").expect_one_error_line("does not accept these credentials");
    });
}

#[test]
fn a_standby_apiserver_that_no_request_reaches_counts_by_its_pod() {
    isolated(|| {
        let lab = Lab::balanced_by("first");
        let unreachable = |number| format!("--advertise-address=192.0.2.2{number}");
        let _apiservers = [(1, NEW), (2, OLD)].map(|(n, minor)| lab.apiserver_with(n, minor, &[&unreachable(n)]));
        let wait = |flags: &str| lab.cli(&format!("wait --version {NEW} --grace 1s {flags}"));
        for name in ["cp1", "cp3"] {
            lab.api.register(&node(name, OLD)).assert_ok();
        }
        // Nothing tells the standby's version yet.
        let unproven = "cannot tell: 2 apiservers are running, but the version of only 1";
        lab.cli("status").expect(2, &[unproven]);
        lab.cli(&format!("check --to {NEW_PLUS_1}")).expect(2, &["by sampling", unproven]);

        run_on(&lab, "cp1", "kube-apiserver", &format!("example.com/kube-apiserver:{NEW_RELEASE}"));
        let standby = run_on(&lab, "cp3", "kube-apiserver", &format!("example.com/kube-apiserver:{OLD_RELEASE}"));
        let no = lab
            .cli(&format!("check --to {NEW_PLUS_1}"))
            .expect(1, &[&format!("the apiservers still run both {OLD} and {NEW}")]);
        assert!(!no.stdout.contains(unproven), "{}", no.stdout);
        lab.cli("status --strict")
            .expect(0, &[&format!("kubelets {OLD_MINUS_2} to {OLD}"), "pod/kube-apiserver-cp3", "running, by its pod"]);
        let mut gate = lab.cli_in_background("gate", &format!("wait --version {NEW} --grace 1s"));
        super::wait::keeps_waiting(
            &mut gate,
            GRACE,
            &format!("replace kube-apiserver {OLD_RELEASE} at pod/kube-apiserver-cp3"),
        );

        // A dead Node's pod proves nothing, so the Lease is unaccounted for again.
        stop_heartbeats(&lab, "cp3");
        super::wait::keeps_waiting(&mut gate, GRACE, unproven);
        wait("--timeout 1m --allow-unproven").expect(0, &["note: 2 apiservers are running"]);
        let image = format!("kube-apiserver:{NEW_RELEASE}");
        let upgraded = json!([{ "op": "replace", "path": "/spec/containers/0/image", "value": image }]);
        lab.api.patch(&standby, &upgraded).assert_ok();
        lab.api.report("cp3", json!({ "conditions": [{ "type": "Ready", "status": "True" }] })).assert_ok();
        assert!(gate.wait().success());

        let never_answered = "the apiserver at 127.0.0.1:1 has never answered";
        lab.cli(&format!("check --to {NEW_PLUS_1} --apiserver 127.0.0.1:1")).expect_one_error_line(never_answered);
        lab.cli("status --apiserver 127.0.0.1:1").expect(2, &[never_answered]);
        let mut gate =
            lab.cli_in_background("named", &format!("wait --version {NEW} --grace 1s --apiserver 127.0.0.1:1"));
        super::wait::keeps_waiting(&mut gate, GRACE, never_answered);
    });
}

#[test]
fn kubeconfigs_work_as_in_kubectl_and_a_credential_plugin_runs_once() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let version = "client.authentication.k8s.io/v1";
        let credential = json!({ "apiVersion": version, "kind": "ExecCredential", "status": { "token": ADMIN_TOKEN } });
        let plugin = lab::write("plugin", format!("#!/bin/sh\necho ran >>{}/runs\necho '{credential}'\n", lab::ROOT));
        fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();
        let exec = json!({ "exec": { "apiVersion": version, "command": plugin, "interactiveMode": "Never" } });
        let kubeconfig = lab::kubeconfig("plugin", &format!("{BALANCER}:6443"), exec);

        let listed = format!("/no/such/file:{}", kubeconfig.display());
        cli_as(listed.as_ref(), "status --context lab").expect(0, &["by asking each apiserver"]);
        assert_eq!(fs::read_to_string(lab::path("runs")).unwrap(), "ran\n");

        let cluster = json!({ "server": format!("https://{BALANCER}:6443"), "insecure-skip-tls-verify": true });
        let mut unverified: Value = serde_json::from_slice(&fs::read(&lab.kubeconfig).unwrap()).unwrap();
        unverified["clusters"][0]["cluster"] = cluster;
        cli_as(&lab::write("unverified", unverified.to_string()), "status -o json")
            .expect(0, &["sampled", "no cluster CA"]);
    });
}
