//! The guard's way to the cluster is unusual, or changes.

use std::process::Command;

use crate::{
    lab::{
        self, balancer,
        guard::{NAMESPACE, binary},
    },
    prelude::*,
};

#[test]
fn a_guard_that_may_not_read_the_slice_says_so_and_does_not_settle_until_it_may() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.install();
        lab.kubectl(&["delete", "rolebinding", "kube-skew-guard-default"]);
        let guard = lab.replica(1, &[]);
        assert_eq!(guard.metric("apiservers_unreachable"), 1.0);
        until("status says so", || lab.cli("status").stdout.contains("the guard cannot see the apiservers' addresses"));
        throughout(GRACE * 2, "it is settling", || guard.metric("view{state=\"settling\"}") == 1.0);
        lab.install();
        guard.wait_until_settled();
    });
}

#[test]
fn an_ipv6_cluster_is_guarded() {
    isolated(|| {
        let lab = Lab::new();
        lab::add_address("2001:db8::1");
        let _relay = balancer::relay(&format!("{},[::1]:6443", address(1)), "[2001:db8::1]:6443");
        let flags = [
            "--bind-address=2001:db8::1",
            "--advertise-address=2001:db8::1",
            "--service-cluster-ip-range=2001:db8:1::/112",
        ];
        let _apiserver = lab.apiserver_with(1, OLD, &flags);
        lab.install_from(&lab.cli("manifests --url https://[2001:db8::1]:7443").expect(0, &[]).stdout);
        lab::kubeconfig("guard", "[::1]:6443", json!({ "tokenFile": lab::path("guard.token") }));
        let guard = Guard::start(&mut Command::new(binary()), 1, &["--listen=0.0.0.0:7443", "--mode=reject"]);
        guard.wait_until_ready();
        lab.wait_until_called(&guard);

        lab.api.register(&node("early", NEW)).assert_refused(400, "at [2001:db8::1]:6443");
        let beside_apiserver =
            json!({ "status": { "addresses": [{ "type": "InternalIP", "address": "2001:db8::1" }] } });
        assert_eq!(marks(&lab.api.register(&with(node("cp", NEW), beside_apiserver)).json()), 0);
    });
}

#[test]
fn a_rotated_token_is_picked_up() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.install();
        lab.api.post(&format!("{NAMESPACE}/secrets"), &json!({ "metadata": { "name": "anchor" } })).assert_ok();
        let first =
            lab.guard_token(json!({ "boundObjectRef": { "apiVersion": "v1", "kind": "Secret", "name": "anchor" } }));
        lab::write("guard.token", &first);
        let guard = lab.first_replica(&[]);
        lab.api.join_fleet(2, OLD);

        lab::write("guard.token", lab.guard_token(json!({})));
        lab.api.delete(&format!("{NAMESPACE}/secrets/anchor")).assert_ok();
        until_equal(|| lab.api.with_token(&first).get("/version").status, 401);
        lab.api.change_kubelet("good-1", NEW);
        lab.api.wait_until_held("good-1");
        guard.wait_for_metric("apiservers_unreachable", 0);
    });
}
