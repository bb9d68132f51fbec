//! The chart and the manifests rendered from it. `as_root::helm` runs the pods.

mod conventions;
mod values;

use std::{fs, process::Command};

use crate::{
    alerting::{all, yaml},
    compatibility::{RELEASES, default_mode, release},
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

#[track_caller]
fn objects(rendered: Run) -> Vec<Value> {
    serde_saphyr::from_multiple(&rendered.expect(0, &[]).stdout).unwrap()
}

/// The objects as the apiserver would store them.
#[track_caller]
fn accepted(lab: &Lab, options: &str) -> Vec<Value> {
    let file = lab::write("rendered.yaml", template(options).expect(0, &[]).stdout);
    let list = lab.kubectl(&["apply", "--dry-run=server", "-o", "json", "-f", file.to_str().unwrap()]);
    serde_json::from_str::<Value>(&list).unwrap()["items"].as_array().unwrap().clone()
}

fn all_of<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

/// Stands in for an operator's own definition, and accepts any content.
fn define(lab: &Lab, group: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({ "openAPIV3Schema": { "type": "object", "x-kubernetes-preserve-unknown-fields": true } });
    let definition = json!({ "metadata": { "name": format!("{plural}.{group}") }, "spec": {
        "group": group, "scope": "Namespaced", "names": { "kind": kind, "plural": plural },
        "versions": [{ "name": "v1", "served": true, "storage": true, "schema": schema }],
    } });
    lab.api.post("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition).assert_ok();
    until("kubectl finds it", || lab.kubectl(&["api-resources", "--api-group", group]).contains(kind));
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
        let presets = fs::read_dir(format!("{REPOSITORY}/manifests/presets")).unwrap();
        for values in presets.map(|entry| entry.unwrap().path()).chain([lab::path("own/values.yaml")]) {
            accepted(&lab, &format!("--set image.digest=sha256:{} -f {}", "0".repeat(64), values.display()));
        }

        let objects = accepted(&lab, "--set hostNetwork=true,webhook.binds=false,networkPolicy.enabled=true");
        assert_eq!(all_of(&objects, "Deployment")[0]["spec"]["template"]["spec"]["hostNetwork"], true);
        assert!(!json!(objects).to_string().contains("/binds"));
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
        let _guard = lab.guard(&[]);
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
fn each_preset_refuses_the_first_wrong_worker_and_admits_the_control_plane() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.install();
        lab.api.join_fleet(6, OLD);
        let tainted = |key: &str| {
            with(node("new", NEW), json!({ "spec": { "taints": [{ "key": key, "effect": "NoSchedule" }] } }))
        };
        let label = |key: &str, value: &str| labelled(node("new", NEW), key, value);
        let role = "node-role.kubernetes.io/control-plane";
        lab.api
            .post("/api/v1/nodes", &labelled(labelled(node("cp", OLD), role, ""), "kops.k8s.io/instancegroup", "cp"))
            .assert_ok();
        for (preset, workers, control_plane) in [
            ("kops", vec![tainted("node.cloudprovider.kubernetes.io/uninitialized")], tainted(role)),
            (
                "cluster-api",
                vec![tainted("node.cluster.x-k8s.io/uninitialized"), label("on-version-skew", "reject")],
                // kubeadm gives it its role only later.
                node("new", NEW),
            ),
            (
                "eks-karpenter",
                vec![label("eks.amazonaws.com/nodegroup", "a"), tainted("karpenter.sh/unregistered")],
                tainted(role),
            ),
        ] {
            let options = format!("-f manifests/presets/{preset}.yaml --show-only templates/deployment.yaml");
            let rendered = template(&options).expect(0, &[]).stdout;
            assert_eq!(rendered.contains("system-cluster-critical"), preset != "kops");
            let flags = rendered.lines().filter_map(|line| line.trim().strip_prefix("- \"")?.strip_suffix('"'));
            let guard = lab.replica(1, &flags.filter(|flag| !flag.contains("listen=")).collect::<Vec<_>>());
            for worker in workers {
                until_equal(|| guard.review("/nodes", &worker)["allowed"].take(), false);
            }
            assert_eq!(guard.review("/nodes", &control_plane)["allowed"], true, "{preset}");
        }
    });
}

/// With `--reuse-values`, Helm puts the installed chart's defaults in place of this one's.
#[test]
fn the_chart_works_with_the_defaults_of_each_release() {
    isolated(|| {
        let chart = lab::path("chart");
        output_of(Command::new("cp").arg("-r").arg(format!("{REPOSITORY}/manifests/chart")).arg(&chart));
        for commit in RELEASES {
            let values = release(commit).join("values.yaml");
            fs::copy(&values, chart.join("values.yaml")).unwrap();
            let mut helm = Command::new(tool("bin/helm"));
            helm.arg("template").arg(&chart).args(["-n", "guard", "--set", "image.repository=example.com/guard"]);
            let mode = format!("--mode={}", default_mode(&values));
            Run::of(helm.args(["--set", "prometheusRule.enabled=true"]))
                .expect(0, &[&mode, "kind: FlowSchema", "workload-high", "kind: PrometheusRule"]);
        }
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
