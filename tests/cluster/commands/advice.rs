//! Suggested commands, pasted into a real shell. Karpenter's two kinds are stand-in CRDs, with no controller.

use std::path::PathBuf;

use crate::{
    lab::process::{output_of, tool},
    prelude::*,
};

const KARPENTER: &str = "/apis/karpenter.sh/v1";

fn define(lab: &Lab, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let definition = json!({ "metadata": { "name": format!("{plural}.karpenter.sh") }, "spec": {
        "group": "karpenter.sh", "scope": "Cluster", "names": { "kind": kind, "plural": plural },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    } });
    lab.api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).assert_ok();
    until("it is served", || lab.api.get(&format!("{KARPENTER}/{plural}")).is_ok());
}

fn create(lab: &Lab, kind: &str, name: &str, pool: &str, rest: Value) {
    let object = json!({ "apiVersion": "karpenter.sh/v1", "kind": kind, "metadata": { "name": name } });
    let object = labelled(with(object, rest), "karpenter.sh/nodepool", pool);
    lab.api.post(&format!("{KARPENTER}/{}s", kind.to_lowercase()), &object).assert_ok();
}

/// With no kubeconfig of its own, so that each kubectl in a line must have been given the user's flags.
fn paste(lab: &Lab, commands: &Value) -> String {
    let lines: Vec<&str> = commands.as_array().unwrap().iter().map(|line| line.as_str().unwrap()).collect();
    let path = format!("{}:/usr/bin:/bin", tool("bin/kubectl").parent().unwrap().display());
    let mut shell = lab.command(PathBuf::from("/bin/sh"));
    output_of(shell.env("PATH", path).env("KUBECONFIG", "/dev/null").args(["-ec", &lines.join("\n")]))
}

#[test]
fn the_advice_for_karpenter_spares_working_nodes_and_its_undo_undoes() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        define(&lab, "NodePool");
        define(&lab, "NodeClaim");
        let _guard = lab.guard(&[]);
        for pool in ["gpu", "web"] {
            create(&lab, "NodePool", pool, pool, json!({ "spec": { "limits": { "cpu": "100" } } }));
        }
        create(&lab, "NodeClaim", "gpu-working", "gpu", json!({ "status": { "nodeName": "working" } }));
        create(&lab, "NodeClaim", "gpu-refused", "gpu", json!({ "status": { "providerID": "aws:///zone/i-0" } }));
        create(&lab, "NodeClaim", "gpu-unlaunched", "gpu", json!({}));
        create(&lab, "NodeClaim", "web-booting", "web", json!({}));
        assert_eq!(lab.api.register(&labelled(node("refused", NEW), "karpenter.sh/nodepool", "gpu")).status, 400);

        let finding = eventually("the refusal is on record", || {
            let run = lab.cli(&format!("explain refused -o json --kubeconfig {}", lab.kubeconfig.display()));
            Some(run.json()["findings"][0].take()).filter(|finding| finding["cause"] == "refused-with-no-upgrade")
        });
        let limits = |pool: &str| lab.api.read(&format!("{KARPENTER}/nodepools/{pool}"))["spec"]["limits"].take();
        // The second time there is nothing to delete.
        for _ in 0..2 {
            let shown = paste(&lab, &finding["commands"]);
            let claims = lab.api.items(&format!("{KARPENTER}/nodeclaims"));
            assert_eq!(claims.iter().map(name_of).collect::<Vec<_>>(), ["gpu-working", "web-booting"]);
            assert_eq!([limits("gpu"), limits("web")], [json!({ "cpu": "100", "pods": "0" }), json!({ "cpu": "100" })]);
            assert!(shown.contains("cpu:100"), "{shown}");
        }
        paste(&lab, &finding["further"][0]["commands"]);
        assert_eq!(limits("gpu"), json!({ "cpu": "100" }));
    });
}
