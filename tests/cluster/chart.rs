//! The chart and the manifests rendered from it. `as_root::helm` runs the pods.

mod conventions;
mod plain;
mod values;

use std::{fs, process::Command};

use crate::{
    alerting::{all, yaml},
    lab::{
        self,
        cli::Run,
        guard::NAMESPACE,
        process::{output_of, tool},
    },
    prelude::*,
};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// `options` is split at spaces.
fn template(options: &str) -> Run {
    let mut helm = Command::new(tool("bin/helm"));
    helm.args(["template", "manifests/chart", "-n", "kube-skew-guard", "--set", "image.repository=example.com/guard"]);
    Run::of(helm.args(options.split_whitespace()).current_dir(REPOSITORY))
}

/// As in a real release, where the chart's lookups find the cluster.
fn template_for(lab: &Lab, options: &str) -> Run {
    template(&format!("--dry-run=server --kubeconfig {} {options}", lab.kubeconfig.display()))
}

#[track_caller]
fn objects(rendered: Run) -> Vec<Value> {
    serde_saphyr::from_multiple(&rendered.expect(0, &[]).stdout).unwrap()
}

/// The objects as the apiserver would store them.
#[track_caller]
fn accepted(lab: &Lab, options: &str) -> Vec<Value> {
    let file = lab::write("rendered.yaml", template_for(lab, options).expect(0, &[]).stdout);
    let list = lab.kubectl(&["apply", "--dry-run=server", "-o", "json", "-f", file.to_str().unwrap()]);
    serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone()
}

fn all_of<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

/// Stands in for an operator's own definition, and accepts any content.
pub fn define(lab: &Lab, group: &str, kind: &str) {
    let plural = format!("{}{}", kind.to_lowercase(), if kind.ends_with('s') { "es" } else { "s" });
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let definition = json!({ "metadata": { "name": format!("{plural}.{group}") }, "spec": {
        "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    } });
    lab.api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).assert_ok();
    until("kubectl finds it", || lab.kubectl(&["api-resources", "--api-group", group]).contains(kind));
}

fn the_hook_can_start_and_end(lab: &Lab) {
    assert!(!template("").expect(0, &["kind: Deployment"]).stdout.contains("uninstall"), "only a release has the hook");
    let hook = |values: &str| {
        let options = format!("-f {}", lab::write("hook.yaml", values).display());
        all_of(&objects(template_for(lab, &options)), "Job")[0]["spec"]["template"].clone()
    };
    let pod = hook(
        "podLabels: {team: a, sidecar.istio.io/inject: 'true'}
podAnnotations: {linkerd.io/inject: enabled}
affinity:
  nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 7, preference: {}}]}
  podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: rack}]}",
    );
    let expected = json!({
        "metadata": {
            "labels": { "team": "a", "sidecar.istio.io/inject": "false" },
            "annotations": { "linkerd.io/inject": "disabled" },
        },
        // Here null means that there is none.
        "spec": { "priorityClassName": null, "affinity": { "podAntiAffinity": null } },
    });
    assert_eq!(with(pod.clone(), expected), pod);
    assert_eq!(
        pod["spec"]["affinity"]["nodeAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"][0]["weight"],
        7
    );
    assert_eq!(hook("priorityClassName: mine")["spec"]["priorityClassName"], "mine");
}

fn the_budget_needs_a_second_node(lab: &Lab) {
    let has_budget = || template_for(lab, "").expect(0, &[]).stdout.contains("kind: PodDisruptionBudget");
    assert!(has_budget(), "the nodes are yet to come");
    for (name, system, expected) in [("first", "linux", false), ("other", "windows", false), ("second", "linux", true)]
    {
        lab.api.register(&labelled(node(name, NEW), "kubernetes.io/os", system)).assert_ok();
        assert_eq!(has_budget(), expected, "{name}");
    }
}

#[test]
fn every_way_to_install_is_accepted_by_a_real_apiserver() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, NEW);
        for file in ["install.yaml", "kustomization.yaml"] {
            lab::write(&format!("overlay/base/{file}"), fs::read(format!("{REPOSITORY}/manifests/{file}")).unwrap());
        }
        let images = json!([{ "name": "set-the-image.invalid/kube-skew-guard", "newName": "example.com/guard" }]);
        lab::write("overlay/kustomization.yaml", json!({ "resources": ["base"], "images": images }).to_string());
        let apply =
            Run::of(lab.command(tool("bin/kubectl")).args(["apply", "-k"]).arg(lab::path("overlay"))).expect(0, &[]);
        assert_eq!(apply.stderr, "", "the restricted profile warns of nothing");
        assert!(lab.kubectl(&["get", "deployments", "-A", "-o", "wide"]).contains("example.com/guard:"));

        output_of(Command::new(format!("{REPOSITORY}/certs/own-certificate.sh")).arg(lab::path("own")));
        accepted(&lab, &format!("--set image.digest=sha256:{} -f {}/own/values.yaml", "0".repeat(64), lab::ROOT));
        the_hook_can_start_and_end(&lab);
        the_budget_needs_a_second_node(&lab);

        let objects = accepted(&lab, "--set hostNetwork=true,webhook.binds=false,networkPolicy.enabled=true");
        let on_the_host = &all_of(&objects, "Deployment")[0]["spec"]["template"]["spec"];
        assert_eq!(
            (&on_the_host["hostNetwork"], &on_the_host["securityContext"]["sysctls"]),
            (&json!(true), &json!(null))
        );
        for port in on_the_host["containers"][0]["ports"].as_array().unwrap() {
            // Above Kubernetes' own and the usual ones of add-ons, and below the NodePorts.
            assert!((11_000..30_000).contains(&port["containerPort"].as_u64().unwrap()), "{port}");
        }
        assert!(all_of(&objects, "ValidatingWebhookConfiguration").is_empty());
        let selected: Vec<_> = all_of(&objects, "NetworkPolicy")
            .iter()
            .map(|policy| &policy["spec"]["podSelector"]["matchLabels"])
            .collect();
        let pods =
            ["Deployment", "Job"].map(|kind| &all_of(&objects, kind)[0]["spec"]["template"]["metadata"]["labels"]);
        for labels in pods {
            let selects =
                |wanted: &&Value| wanted.as_object().unwrap().iter().all(|(key, value)| labels[key] == *value);
            assert!(selected.iter().any(selects), "no policy lets out {labels}");
        }

        for kind in ["ServiceMonitor", "PrometheusRule"] {
            define(&lab, "monitoring.coreos.com", kind);
        }
        for kind in ["Certificate", "Issuer"] {
            define(&lab, "cert-manager.io", kind);
        }
        let add_ons = "--set serviceMonitor.enabled=true,prometheusRule.enabled=true,dashboard.enabled=true";
        let runbook = "--set prometheusRule.runbookUrl=https://example.com/runbook?at=$1";
        let objects = accepted(&lab, &format!("{add_ons} {runbook} -f certs/cert-manager.yaml"));
        let shipped = all(&yaml(&format!("{REPOSITORY}/manifests/chart/files/alerts.yaml")), "groups", "rules");
        let linked = shipped.into_iter().map(|rule| {
            let section = rule["annotations"]["runbook"].as_str().unwrap().split_once('#').unwrap().1;
            let url = format!("https://example.com/runbook?at=$1#{section}");
            with(rule, json!({ "annotations": { "runbook_url": url } }))
        });
        assert_eq!(all(&all_of(&objects, "PrometheusRule")[0]["spec"], "groups", "rules"), linked.collect::<Vec<_>>());
        assert_eq!(all_of(&objects, "Certificate")[0]["spec"]["dnsNames"][0], "kube-skew-guard.kube-skew-guard.svc");
        let of_secret = &all_of(&objects, "Certificate")[0]["spec"]["secretTemplate"];
        assert_eq!(of_secret["labels"]["app.kubernetes.io/name"], "kube-skew-guard");
        assert_eq!(all_of(&objects, "ServiceMonitor")[0]["spec"]["endpoints"][0]["port"], "metrics");
        let rules = lab::write("rules.json", all_of(&objects, "PrometheusRule")[0]["spec"].to_string());
        output_of(Command::new(tool("bin/promtool")).args(["check", "rules"]).arg(rules));
        let dashboard = all_of(&objects, "ConfigMap")[0]["data"]["kube-skew-guard.json"].as_str().unwrap();
        assert_eq!(
            dashboard,
            fs::read_to_string(format!("{REPOSITORY}/manifests/chart/files/dashboard.json")).unwrap()
        );
    });
}

#[test]
fn the_replicas_are_spread_and_keep_off_a_held_node() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let _guard = lab.guard(&["--mode=taint"]);
        for (name, version) in [("a", OLD), ("b", OLD), ("held", NEW)] {
            lab.api.join(name, version);
        }
        let _control_plane = [lab.scheduler(OLD), lab.controller_manager(OLD)];
        lab.apply(&template("--show-only templates/deployment.yaml").expect(0, &[]).stdout);
        let hosts = || {
            let pods = lab.api.items(&format!("{NAMESPACE}/pods"));
            let mut hosts: Vec<_> =
                pods.iter().filter_map(|pod| Some(pod["spec"]["nodeName"].as_str()?.to_owned())).collect();
            hosts.sort();
            hosts
        };
        until_equal(hosts, ["a", "b"]);
    });
}

#[test]
fn the_krew_manifest_names_an_archive_that_krew_can_unpack_for_each_platform() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path();
    let run = |program: &str, line: &str| Run::of(Command::new(program).args(line.split(' ')).current_dir(path));
    let (script, platforms) = (format!("{REPOSITORY}/scripts/krew.sh"), [["darwin", "arm64"], ["linux", "amd64"]]);
    run(&script, "v1.2.3 https://example.com/guard .").expect(1, &["has no kube-skew-guard-v1.2.3-OS-ARCH"]);
    run(&script, "1.2.3 https://example.com/guard .").expect(2, &["like v1.2.3"]);
    fs::write(path.join("LICENSE"), "").unwrap();
    std::os::unix::fs::symlink("kube-skew-guard", path.join("kubectl-skew")).unwrap();
    for [os, arch] in platforms {
        fs::write(path.join("kube-skew-guard"), os).unwrap();
        let archive = format!("kube-skew-guard-v1.2.3-{os}-{arch}.tar.gz");
        run("tar", &format!("-czf {archive} kube-skew-guard kubectl-skew LICENSE")).expect(0, &[]);
    }

    run(&script, "v1.2.3 https://example.com/guard .").expect(0, &[]);
    let manifest = yaml(path.join("skew.yaml").to_str().unwrap());
    let entries = manifest["spec"]["platforms"].as_array().unwrap();
    assert_eq!((entries.len(), &manifest["spec"]["version"]), (2, &json!("v1.2.3")));
    for (entry, [os, arch]) in entries.iter().zip(platforms) {
        let text = |field: &str| entry[field].as_str().unwrap();
        assert_eq!(entry["selector"]["matchLabels"], json!({ "os": os, "arch": arch }));
        let archive = text("uri").strip_prefix("https://example.com/guard/releases/download/v1.2.3/").unwrap();
        run("sha256sum", archive).expect(0, &[&format!("{}  {archive}", text("sha256"))]);
        assert_eq!(run("tar", &format!("-xzOf {archive} {}", text("bin"))).stdout, os);
        let listing = run("tar", &format!("-tvf {archive}")).stdout;
        assert!(listing.lines().all(|line| line.starts_with('-')), "krew unpacks only plain files:\n{listing}");
    }
}
