//! Writes a release's fixtures. `SKEW_LAB_BINARY` is that release's build.

use std::fs;

use super::{EVENTS, POLICY, cluster_in_mid_upgrade, earlier, offered::offered};
use crate::{lab::guard::NAMESPACE, prelude::*};

/// For the certificates and the pause, which must not end under a later test.
const NEARLY_A_CENTURY: &str = "36000d";

#[test]
#[ignore = "not a check: `scripts/earlier-release.sh record` runs it"]
fn what_a_release_stores_and_offers() {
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

        let lines: String = offered(&lab, &guard, &earlier("SOURCE")).into_iter().map(|line| line + "\n").collect();
        fs::write(fixtures.join("offered.txt"), lines).unwrap();
        fs::copy(earlier("SOURCE").join("manifests/chart/values.yaml"), fixtures.join("values.yaml")).unwrap();

        guard.stop();
        let _guard = lab.first_replica(&[&POLICY[..], &lifetimes, &["--taint-prefix=example.com"]].concat());
        nodes.push(lab.api.join("own-prefix", "1.34"));
        keep("nodes.json", nodes.into_iter().map(portable).collect());

        lab.cli(&format!("pause --for {NEARLY_A_CENTURY} --reason capacity")).expect(0, &[]);
        keep("pause.json", status()["metadata"]["annotations"].take());
    });
}

/// Without what ties it to the cluster that it was read from.
fn portable(object: Value) -> Value {
    let metadata = json!({ "uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null });
    with(object, json!({ "metadata": metadata }))
}
