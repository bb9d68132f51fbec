//! Writes a release's fixtures. `SKEW_LAB_BINARY` is that release's build.

use std::fs;

use super::{EVENTS, POLICY, cluster_in_mid_upgrade, earlier};
use crate::{
    lab::guard::{HISTORY, NAMESPACE},
    prelude::*,
};

/// For the certificates and the pause, which must not end under a later test.
const NEARLY_A_CENTURY: &str = "36000d";

#[test]
#[ignore = "not a check: `scripts/earlier-release.sh record` runs it"]
fn what_a_release_stores() {
    isolated(|| {
        let fixtures = earlier("FIXTURES");
        fs::create_dir_all(&fixtures).unwrap();
        let keep = |name: &str, value: Value| fs::write(fixtures.join(name), format!("{value:#}\n")).unwrap();
        let lab = Lab::new();
        let lifetimes = ["--cert-lifetime", NEARLY_A_CENTURY, "--ca-lifetime", NEARLY_A_CENTURY];
        let (_apiservers, mut guard) = cluster_in_mid_upgrade(&lab, &lifetimes);
        let status = || portable(lab.api.read(&format!("{NAMESPACE}/configmaps/kube-skew-guard-status")));

        let mut nodes = lab.api.items("/api/v1/nodes");
        let secret = portable(lab.api.read(&format!("{NAMESPACE}/secrets/kube-skew-guard-tls")));
        let warning = json!({ "warning": "TEST ONLY. These keys were made for a test cluster and are public." });
        keep("test-only-secret.json", with(secret, json!({ "metadata": { "annotations": warning } })));
        keep("status.json", status());
        keep("refusal.json", portable(lab.api.items(&format!("{EVENTS}?fieldSelector=reason=JoinRefused")).remove(0)));
        keep("status-output.json", lab.cli("status -o json").json());

        fs::copy(earlier("SOURCE").join("manifests/chart/values.yaml"), fixtures.join("values.yaml")).unwrap();

        guard.stop();
        // In the default mode, and with the prefix that releases up to 0.3.0 took.
        let _guard = lab.first_replica(&[&POLICY[2..], &lifetimes, &["--taint-prefix=example.com"]].concat());
        nodes.push(lab.api.join("own-prefix", "1.34"));
        lab.api.change_kubelet("good-3", "1.34");
        let renamed = json!({ "metadata": { "name": "own-prefix-running" } });
        nodes.push(with(lab.api.wait_until_held("good-3"), renamed));
        until("the view has the prefix", || lab.published_view()["policy"]["taintPrefix"].is_string());
        keep("status-auto.json", status());
        keep("nodes.json", nodes.into_iter().map(portable).collect());

        lab.cli(&format!("pause --for {NEARLY_A_CENTURY} --reason capacity")).expect(0, &[]);
        keep("pause.json", status()["metadata"]["annotations"].take());
        until("the history has the pause", || lab.api.get(HISTORY).text.contains("capacity"));
        keep("history.json", portable(lab.api.read(HISTORY)));
    });
}

/// Without what ties it to the cluster that it was read from.
fn portable(object: Value) -> Value {
    let metadata = json!({ "uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null });
    with(object, json!({ "metadata": metadata }))
}
