//! The apiservers' addresses are listed in an unusual way, or are not theirs alone.

use crate::{lab::apiserver::SLICE, prelude::*};

const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const SERVICE_LABEL: &str = "kubernetes.io/service-name";

fn slice(name: &str, service: &str, hosts: &[u8]) -> Value {
    let endpoints: Vec<_> = hosts.iter().map(|host| json!({ "addresses": [format!("192.0.2.{host}")] })).collect();
    json!({
        "metadata": { "name": name, "labels": { SERVICE_LABEL: service } },
        "addressType": "IPv4", "endpoints": endpoints, "ports": [{ "name": "https", "port": 6443 }],
    })
}

/// As on k0s, which writes the Endpoints itself.
#[test]
fn an_apiserver_is_found_in_a_mirrored_slice() {
    isolated(|| {
        // The balancer leads to the new apiserver alone.
        let lab = Lab::balanced_by("first");
        let _apiservers = [(1, NEW), (2, OLD)]
            .map(|(number, minor)| lab.apiserver_with(number, minor, &["--endpoint-reconciler-type=none"]));
        let controller_manager = lab.controller_manager(OLD);
        let subset = json!({
            "addresses": [{ "ip": "192.0.2.1" }, { "ip": "192.0.2.2" }], "ports": [{ "name": "https", "port": 6443 }],
        });
        let endpoints = json!({ "metadata": { "name": "kubernetes" }, "subsets": [subset] });
        lab.api.post("/api/v1/namespaces/default/endpoints", &endpoints).assert_ok();
        eventually("the Endpoints are mirrored", || lab.api.items(SLICES).pop());
        drop(controller_manager);
        assert_eq!(lab.api.get(SLICE).status, 404);
        lab.api.post(SLICES, &slice("kubernetes-dashboard", "kubernetes-dashboard", &[9])).assert_ok();

        let blocker = format!("kube-apiserver {OLD_RELEASE} at {}", address(2));
        lab.cli(&format!("wait --version {NEW} --grace 1s --timeout 5s")).expect(1, &[&blocker]);
        let guard = lab.guard(&[]);
        lab.api.register(&node("early", NEW)).assert_refused(400, &blocker);
        assert_eq!(guard.metric("apiservers_unreachable"), 0.0);
    });
}

/// As on k3s, where a server and its agents report the same ExternalIP.
#[test]
fn a_worker_behind_the_apiservers_nat_address_is_held_and_never_refused() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&["--reject-selector=pool=refused"]);
        let behind_nat = |name: &str, host: u8, version: &str| {
            let addresses = json!([
                { "type": "InternalIP", "address": format!("203.0.113.{host}") },
                { "type": "ExternalIP", "address": "192.0.2.1" },
            ]);
            with(labelled(node(name, version), "pool", "refused"), json!({ "status": { "addresses": addresses } }))
        };
        let server = labelled(behind_nat("server", 1, NEW), "node-role.kubernetes.io/control-plane", "true");
        let server = lab.api.post("/api/v1/nodes", &server).json();
        lab.api.join_fleet(2, OLD);
        guard.wait_for_metric("nodes{standing=\"ok\"}", 2);

        assert_eq!(taints(&lab.api.register(&behind_nat("early", 2, NEW)).json()), [JOIN_TAINT]);
        lab.api.create_pod("p");
        until_equal(|| lab.api.try_bind("p", "early").status, 403);

        lab.api.register(&behind_nat("upgraded", 3, OLD)).assert_ok();
        guard.wait_for_metric("nodes{standing=\"ok\"}", 3);
        lab.api.change_kubelet("upgraded", NEW);
        assert_eq!(taints(&lab.api.wait_until_held("upgraded")), [RUNNING_TAINT]);
        assert_eq!(lab.api.marked_nodes(), ["early", "upgraded"]);
        assert!(marks(&server) == 0 && lab.api.is_untouched(&server));
    });
}
