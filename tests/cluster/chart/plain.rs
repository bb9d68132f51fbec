//! The install with no value but the image, from the chart and from `manifests`, beside what is already in a cluster.

use super::REPOSITORY;
use crate::{
    lab::{self, cli::Run, guard::NAMESPACE, process::tool},
    prelude::*,
};

/// The first version with admission policies.
const FIRST: &str = "1.30";
/// As on GKE, a pod of a system class is admitted only where a quota covers it.
const QUOTA_FOR_SYSTEM_CLASSES: &str = "
apiVersion: apiserver.config.k8s.io/v1
kind: AdmissionConfiguration
plugins:
  - name: ResourceQuota
    configuration:
      apiVersion: apiserver.config.k8s.io/v1
      kind: ResourceQuotaConfiguration
      limitedResources:
        - resource: pods
          matchScopes:
            - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}";

fn helm_install(lab: &Lab, options: &str) -> Run {
    let line = format!("install guard manifests/chart -n kube-skew-guard --set image.repository=a/b {options}");
    Run::of(lab.command(tool("bin/helm")).args(line.split_whitespace()).current_dir(REPOSITORY))
}

#[test]
fn a_plain_install_is_confined_and_disturbs_nothing() {
    isolated(|| {
        let lab = Lab::new();
        let admission = lab::write("admission.yaml", QUOTA_FOR_SYSTEM_CLASSES);
        let admission = format!("--admission-control-config-file={}", admission.display());
        let mut apiserver = lab.apiserver_with(1, "1.29", &[&admission]);
        let restricted = json!({ "pod-security.kubernetes.io/enforce": "restricted" });
        let namespace = json!({ "metadata": { "name": "kube-skew-guard", "labels": restricted } });
        lab.api.post("/api/v1/namespaces", &namespace).assert_ok();
        lab.api.join("only", "1.29");
        let reserved = json!({ "spec": { "taints": [{ "key": "CriticalAddonsOnly", "effect": "NoExecute" }] } });
        lab.api.patch(&node_path("only"), &reserved).assert_ok();

        helm_install(&lab, "").expect(1, &["need Kubernetes 1.30", "confinement.enabled=false"]);
        helm_install(&lab, "--set confinement.enabled=false --dry-run=server").expect(0, &["kind: Deployment"]);
        lab.cli("manifests --image a/b:1").expect_one_error_line("need Kubernetes 1.30");
        lab.apply(&lab.cli("manifests --image a/b:1 --unconfined").expect(0, &[]).stdout);
        lab.cli("check --to 1.30").expect(0, &[]);
        lab.cli("uninstall").expect(0, &["deleted deployments/"]);

        apiserver.restart_as(FIRST);
        let _control_plane = [lab.scheduler(FIRST), lab.controller_manager(FIRST)];
        let with_helm = || _ = helm_install(&lab, "").expect(0, &["kube-skew-guard wait --enforcing"]);
        let without = || lab.apply(&lab.cli("manifests --image a/b:1").expect(0, &[]).stdout);
        for install in [&with_helm as &dyn Fn(), &without] {
            fill(&lab, "only");
            install();
            let pods = || lab.api.items(&format!("{NAMESPACE}/pods"));
            let waits = |pod: &&Value| pod["status"].to_string().contains("not eligible due to preemptionPolicy=Never");
            until_equal(|| pods().iter().filter(waits).count(), 2);
            assert_eq!(lab.api.pod("workload")["metadata"]["deletionTimestamp"], Value::Null);
            assert_eq!(errors_before_an_upgrade_on_digitalocean(&lab), [""; 0]);

            lab.api.delete(&format!("{PODS}/workload")).assert_ok();
            until_equal(|| pods().iter().filter(|pod| pod["spec"]["nodeName"] == "only").count(), 2);
            // No kubelet is there to end the pods, for which `uninstall` would wait.
            lab.kubectl(&["-n", "kube-skew-guard", "delete", "deployments,replicasets", "--all"]);
            until("the pods have gone", || {
                lab.api.delete(&format!("{NAMESPACE}/pods?gracePeriodSeconds=0")).assert_ok();
                pods().is_empty()
            });
            lab.cli("uninstall").expect(0, &["deleted priorityclasses/kube-skew-guard"]);
        }
    });
}

/// With one pod of no priority, which takes every CPU.
fn fill(lab: &Lab, node: &str) {
    let mut workload = with(pod("workload"), json!({ "spec": { "tolerations": [{ "operator": "Exists" }] } }));
    workload["spec"]["containers"][0]["resources"]["requests"]["cpu"] =
        lab.api.node(node)["status"]["allocatable"]["cpu"].take();
    lab.api.post(PODS, &workload).assert_ok();
    until_equal(|| lab.api.pod("workload")["spec"]["nodeName"].take(), node);
}

/// A stand-in for the checks of admission in clusterlint's group `doks`, and stricter than they are. Those accept a
/// webhook that fails open within 29 s, and a policy that is not about the core or apps group, or that leaves out
/// kube-system.
fn errors_before_an_upgrade_on_digitalocean(lab: &Lab) -> Vec<String> {
    let all = |resource: &str| lab.api.items(&format!("/apis/admissionregistration.k8s.io/v1/{resource}"));
    let list = |value: &Value| value.as_array().cloned().unwrap_or_default();
    let configurations = [all("mutatingwebhookconfigurations"), all("validatingwebhookconfigurations")].concat();
    let policies = all("validatingadmissionpolicies");
    assert_eq!((configurations.len(), policies.len()), (2, 2));

    let fails_open = |webhook: &Value| {
        webhook["failurePolicy"] == "Ignore" && (1..30).contains(&webhook["timeoutSeconds"].as_u64().unwrap())
    };
    let could_deny_in_kube_system = |policy: &&Value| {
        let constraints = &policy["spec"]["matchConstraints"];
        let groups: Vec<_> =
            list(&constraints["resourceRules"]).iter().flat_map(|rule| list(&rule["apiGroups"])).collect();
        let leaves_it_out = list(&constraints["namespaceSelector"]["matchExpressions"]).iter().any(|term| {
            term["key"] == "kubernetes.io/metadata.name"
                && term["operator"] == "NotIn"
                && list(&term["values"]).contains(&json!("kube-system"))
        });
        ["", "apps", "*"].iter().any(|group| groups.contains(&json!(group))) && !leaves_it_out
    };
    let blocking =
        configurations.iter().filter(|configuration| !list(&configuration["webhooks"]).iter().all(fails_open));
    blocking.chain(policies.iter().filter(could_deny_in_kube_system)).map(|object| name_of(object).to_owned()).collect()
}
