//! What the chart does so that a Prometheus loads its rules, and how it answers values that name a removed alert.

use std::process::Command;

use super::all;
use crate::{
    chart::define,
    lab::{cli::Run, process::tool},
    prelude::*,
};

const BOTH: &str = "serviceMonitor.enabled=true,prometheusRule.enabled=true";

fn run(helm: &mut Command, values: &str) -> Run {
    helm.args(["guard", "manifests/chart", "-n", "guards", "--set", "image.repository=example.com/guard"]);
    Run::of(helm.args(["--set", values]).current_dir(env!("CARGO_MANIFEST_DIR")))
}

/// The ServiceMonitor and the PrometheusRule, as this Helm would install them now.
fn rendered(lab: &Lab, helm: &str, values: &str) -> [Value; 2] {
    let mut helm = lab.command(tool(&format!("bin/{helm}")));
    let release = run(helm.args(["install", "--dry-run=server", "-o", "json"]), values).expect(0, &[]).json();
    let objects: Vec<Value> = serde_saphyr::from_multiple(release["manifest"].as_str().unwrap()).unwrap();
    ["ServiceMonitor", "PrometheusRule"].map(|kind| objects.iter().find(|o| o["kind"] == kind).unwrap().clone())
}

/// Those that are not the chart's own.
fn added_labels(object: Value) -> Value {
    let mut labels = object["metadata"]["labels"].as_object().unwrap().clone();
    labels.retain(|key, _| !key.starts_with("app.kubernetes.io/") && !key.starts_with("helm.sh/"));
    labels.into()
}

#[test]
fn the_monitor_and_the_rule_get_the_labels_that_a_prometheus_selects() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, NEW);
        let labels = |helm, values| rendered(&lab, helm, values).map(added_labels);
        let add = |name: &str, spec: Value| {
            let (api, metadata) = ("monitoring.coreos.com/v1", json!({ "name": name }));
            let prometheus = json!({ "apiVersion": api, "kind": "Prometheus", "metadata": metadata, "spec": spec });
            lab.api.post(&format!("/apis/{api}/namespaces/default/prometheuses"), &prometheus).assert_ok();
        };
        let selecting = |selector: Value, namespaces: Value| {
            json!({
                "serviceMonitorSelector": selector, "serviceMonitorNamespaceSelector": namespaces,
                "ruleSelector": selector, "ruleNamespaceSelector": namespaces,
            })
        };
        let release = |name: &str| json!({ "matchLabels": { "release": name } });

        define(&lab, "monitoring.coreos.com", "ServiceMonitor");
        define(&lab, "monitoring.coreos.com", "PrometheusRule");
        let [monitor, rule] = rendered(&lab, "helm", BOTH);
        for rule in all(&rule["spec"], "groups", "rules") {
            assert_eq!(rule["labels"]["namespace"], r#"{{ or $labels.namespace "guards" }}"#);
        }
        assert_eq!([monitor, rule].map(added_labels), [json!({}), json!({})]);

        // Only the last of these would load both. It has the selectors of kube-prometheus-stack.
        define(&lab, "monitoring.coreos.com", "Prometheus");
        let watched = json!({ "matchLabels": { "watched": "yes" } });
        let by_expressions = json!({ "matchExpressions": [
            { "key": "team", "operator": "In", "values": ["a", "b"] }, { "key": "scraped", "operator": "Exists" },
            { "key": "tier", "operator": "NotIn", "values": ["test"] }, { "key": "old", "operator": "DoesNotExist" },
        ] });
        add(
            "a-some-namespaces",
            with(selecting(by_expressions, watched), json!({ "ruleSelector": { "matchExpressions": null } })),
        );
        add("b-own-namespace", json!({ "serviceMonitorSelector": release("b"), "ruleSelector": release("b") }));
        add("c-no-rules", with(selecting(release("c"), json!({})), json!({ "ruleSelector": null })));
        add(
            "d-other-app",
            selecting(json!({ "matchLabels": { "app.kubernetes.io/name": "shop", "d": "d" } }), json!({})),
        );
        add("e-stack", selecting(release("stack"), json!({})));
        let stack = json!({ "release": "stack" });
        for helm in ["helm", "helm4"] {
            assert_eq!(labels(helm, BOTH), [stack.clone(), stack.clone()]);
        }

        let namespace = json!({ "metadata": { "name": "guards", "labels": { "watched": "yes" } } });
        lab.api.post("/api/v1/namespaces", &namespace).assert_ok();
        assert_eq!(labels("helm", BOTH), [json!({ "team": "a", "scraped": "true" }), json!({})]);
        // The values choose a Prometheus for the monitor, and the rule follows it there.
        assert_eq!(labels("helm", &format!("{BOTH},serviceMonitor.labels.release=stack")), [stack.clone(), stack]);
    });
}

#[test]
fn a_change_to_a_removed_alert_fails_and_names_its_successor() {
    let refusal = |name: &str| {
        let values = format!("prometheusRule.enabled=true,prometheusRule.alerts.KubeSkewGuard{name}.enabled=false");
        run(Command::new(tool("bin/helm")).arg("template"), &values)
    };
    for (name, reason) in [
        ("Absent", "absent"),
        ("ApiserverUnreachable", "apiserver-unreachable"),
        ("Blind", "blind"),
        ("CanaryFailing", "canary-failing"),
        ("CertificateExpiring", "certificate-expiring"),
        ("ComponentsUnwatched", "components-unwatched"),
        ("HoldsContested", "holds-contested"),
        ("HoldsOverdue", "holds-overdue"),
        ("LeftPaused", "left-paused"),
        ("NoLeader", "no-leader"),
        ("ViewUnsettled", "view-unsettled"),
        ("WritesFailing", "writes-failing"),
    ] {
        refusal(name).expect(1, &[&format!("Rename it to KubeSkewGuardNotGuarding/{reason}.")]);
    }
    refusal("KarpenterIgnoresHold").expect(1, &["part of KubeSkewGuardJoinHoldsPastLimit"]);
    refusal("CustomTaintPrefix").expect(1, &["Remove it"]);
    refusal("NotGuarding/blnd").expect(1, &["They are", "KubeSkewGuardNotGuarding/blind,"]);
}
