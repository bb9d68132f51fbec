//! What people expect of any chart.

use std::process::Command;

use super::{REPOSITORY, all_of, objects, template, values::with_values};
use crate::{
    alerting::all,
    lab::{
        self,
        cli::Run,
        process::{output_of, tool},
    },
    prelude::*,
};

#[test]
fn the_chart_can_be_a_dependency_that_is_switched_off() {
    isolated(|| {
        let dependency = json!({ "name": "kube-skew-guard", "version": "*", "condition": "kube-skew-guard.enabled" });
        let parent = json!({ "apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [dependency] });
        lab::write("parent/Chart.yaml", parent.to_string());
        lab::write("parent/values.yaml", "kube-skew-guard: {image: {repository: example.com/guard}}");
        std::fs::create_dir(lab::path("parent/charts")).unwrap();
        let copy = lab::path("parent/charts/kube-skew-guard");
        output_of(Command::new("cp").arg("-r").arg(format!("{REPOSITORY}/manifests/chart")).arg(copy));
        for (helm, enabled) in [("bin/helm", true), ("bin/helm", false), ("bin/helm4", true), ("bin/helm4", false)] {
            let mut helm = Command::new(tool(helm));
            helm.arg("template").arg(lab::path("parent")).args(["-n", "guard", "--set"]);
            let rendered = Run::of(helm.arg(format!("kube-skew-guard.enabled={enabled}"))).expect(0, &[]).stdout;
            assert_eq!(rendered.contains("kind: Deployment"), enabled);
        }
    });
}

#[test]
fn values_reach_the_pods_and_keep_what_the_guard_needs() {
    isolated(|| {
        let digest = format!("sha256:{}", "0".repeat(64));
        let objects = objects(with_values(&format!(
            "image: {{tag: 'v1@{digest}'}}
podLabels: {{team: a}}
poolLabel: example.com/pool
affinity:
  nodeAffinity: {{preferredDuringSchedulingIgnoredDuringExecution: [{{weight: 7, preference: {{}}}}]}}
  podAntiAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: [{{topologyKey: rack}}]}}
topologySpreadConstraints: [{{maxSkew: 1, topologyKey: zone, whenUnsatisfiable: DoNotSchedule}}]"
        )));
        let guard = &all_of(&objects, "Deployment")[0]["spec"]["template"];
        let spec = &guard["spec"];
        assert_eq!(guard["metadata"]["labels"]["team"], "a");
        assert_eq!(spec["containers"][0]["image"], format!("example.com/guard:v1@{digest}"));
        let preferred = &spec["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"];
        assert_eq!(preferred[0]["weight"], 7);
        assert_eq!(preferred[1]["preference"]["matchExpressions"][0]["key"], "kube-skew-guard/held");
        assert!(spec["affinity"]["podAntiAffinity"].is_object());
        for taint in
            [JOIN_TAINT, RUNNING_TAINT, "readiness.k8s.io/kubelet-version-skew", "node-role.kubernetes.io/master"]
        {
            let key = taint.split('=').next().unwrap();
            assert!(spec["tolerations"].as_array().unwrap().iter().any(|one| one["key"] == key), "{key}");
        }
        let spread = json!({
            "maxSkew": 1, "topologyKey": "zone", "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": all_of(&objects, "Deployment")[0]["spec"]["selector"],
        });
        assert_eq!(guard["spec"]["topologySpreadConstraints"], json!([spread]));
        let arguments = guard["spec"]["containers"][0]["args"].as_array().unwrap();
        assert!(arguments.contains(&json!("--pool-label=example.com/pool")));

        let other = format!("sha256:{}", "1".repeat(64));
        template(&format!("--set image.tag=v1@{digest},image.digest={other}")).expect(1, &["different digests"]);
        template("--set flowSchema.priorityLevel=system").expect(0, &["kind: FlowSchema", "name: \"system\""]);
        let bare = template("--set flowSchema.enabled=false,prometheusRule.enabled=true").expect(0, &[]).stdout;
        for absent in ["kind: FlowSchema", "runbook_url", "runAsUser:", "runAsGroup:", "--pool-label="] {
            assert!(!bare.contains(absent), "{absent}");
        }
    });
}

#[test]
fn each_alert_can_be_relabelled_delayed_or_switched_off() {
    isolated(|| {
        let rules_of = |objects: &[Value]| all(&all_of(objects, "PrometheusRule")[0]["spec"], "groups", "rules");
        let shipped = rules_of(&objects(template("--set prometheusRule.enabled=true")));
        let objects = objects(with_values(
            "serviceMonitor:
  enabled: true
  relabelings: [{targetLabel: cluster, replacement: a}]
  metricRelabelings: [{action: labeldrop, regex: pod}]
prometheusRule:
  enabled: true
  alertLabels: {team: a}
  alerts:
    KubeSkewGuardNotGuarding: {for: 0, labels: {team: b}}
    KubeSkewGuardNotGuarding/blind: {for: 1h30m, labels: {severity: page}}
    KubeSkewGuardNotGuarding/left-paused: {enabled: false}
    KubeSkewGuardWouldHold: {enabled: false}",
        ));
        let expected = shipped.into_iter().filter_map(|rule| {
            let change = match (rule["alert"].as_str().unwrap(), rule["labels"]["reason"].as_str()) {
                ("KubeSkewGuardWouldHold", _) | (_, Some("left-paused")) => return None,
                (_, Some("blind")) => json!({ "for": "1h30m", "labels": { "severity": "page", "team": "b" } }),
                (_, Some(_)) => json!({ "for": "0", "labels": { "team": "b" } }),
                (_, None) => json!({ "labels": { "team": "a" } }),
            };
            Some(with(rule, change))
        });
        assert_eq!(rules_of(&objects), expected.collect::<Vec<_>>());
        let rules = lab::write("rules.json", all_of(&objects, "PrometheusRule")[0]["spec"].to_string());
        output_of(Command::new(tool("bin/promtool")).args(["check", "rules"]).arg(rules));

        let endpoint = &all_of(&objects, "ServiceMonitor")[0]["spec"]["endpoints"][0];
        assert_eq!(endpoint["relabelings"], json!([{ "targetLabel": "cluster", "replacement": "a" }]));
        assert_eq!(endpoint["metricRelabelings"], json!([{ "action": "labeldrop", "regex": "pod" }]));
    });
}
