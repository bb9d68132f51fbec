//! What is installed, what it may do, and taking it out again.

use crate::{
    lab::{
        cli::Run,
        guard::{LEASE, NAMESPACE, WEBHOOKS},
        process::tool,
    },
    prelude::*,
};

/// Every object with the guard's label.
pub fn installed(lab: &Lab) -> Vec<String> {
    let kinds = "mutatingwebhookconfigurations,validatingwebhookconfigurations,validatingadmissionpolicies,\
                 validatingadmissionpolicybindings,clusterroles,clusterrolebindings,roles,rolebindings,serviceaccounts,\
                 deployments,services,poddisruptionbudgets,secrets,configmaps,leases,jobs,networkpolicies,\
                 flowschemas,priorityclasses";
    let names = lab.kubectl(&["get", kinds, "-A", "-o", "name", "-l", "app.kubernetes.io/name=kube-skew-guard"]);
    names.lines().map(str::to_owned).collect()
}

#[test]
fn the_guards_account_is_confined_to_its_own_marks_and_three_fields() {
    isolated(|| {
        let lab = Lab::new();
        // The first version with admission policies.
        let _apiserver = lab.apiserver(1, "1.30");
        lab.install();
        lab.api.join("worker", "1.30");
        let guard = lab.api.with_token(&lab.guard_token(json!({})));
        let node = format!("{}?dryRun=All", node_path("worker"));
        let taint = |key: &str, effect: &str| json!({ "spec": { "taints": [{ "key": key, "effect": effect }] } });
        until_equal(
            || guard.patch(&node, &json!({ "spec": { "unschedulable": true } })).text.contains("may change nothing"),
            true,
        );

        let (own, lookalike) = ("readiness.k8s.io/kubelet-version-skew", "example.com/kubelet-version-skew");
        guard.patch(&node, &taint(own, "NoExecute")).assert_refused(403, "only NoSchedule");
        for other in ["other", lookalike] {
            guard.patch(&node, &taint(other, "NoSchedule")).assert_refused(403, "no taint but");
        }
        guard.patch(&node, &labelled(json!({}), "other", "x")).assert_refused(403, "no label but");
        for key in [JOIN_TAINT, RUNNING_TAINT, own].map(|taint| taint.split('=').next().unwrap()) {
            guard.patch(&node, &labelled(taint(key, "NoSchedule"), "kube-skew-guard/held", "too-new")).assert_ok();
        }
        lab.api.patch(&node, &taint("other", "NoExecute")).assert_ok();

        // Only what an earlier release wrote under a custom prefix may be taken over or removed.
        for (held, keys, may_remove) in [
            (json!("too-new"), &[lookalike][..], true),
            (json!("too-new"), &[lookalike, own], false),
            (json!("too-new"), &["other"], false),
            (json!(null), &[lookalike], false),
        ] {
            let taints: Vec<_> = keys.iter().map(|key| json!({ "key": key, "effect": "NoSchedule" })).collect();
            let marks =
                json!({ "metadata": { "labels": { "kube-skew-guard/held": held } }, "spec": { "taints": taints } });
            lab.api.patch(&node_path("worker"), &marks).assert_ok();
            for change in [taint(own, "NoSchedule"), json!({ "spec": { "taints": null } })] {
                assert_eq!(guard.patch(&node, &change).status, if may_remove { 200 } else { 403 }, "{marks}");
            }
        }

        let set =
            |path: &str, value: Value| json!([{ "op": "add", "path": format!("/webhooks/0/{path}"), "value": value }]);
        for webhook in WEBHOOKS {
            // This policy is another object, and comes into force in its own time.
            let (dry_run, widened) = (format!("{webhook}?dryRun=All"), set("rules/0/resources", json!(["secrets"])));
            until("the policy on webhooks is in force", || guard.patch(&dry_run, &widened).status == 403);
            guard.patch(webhook, &widened).assert_refused(403, "nothing in a webhook but");
            guard
                .patch(webhook, &set("clientConfig/url", json!("https://192.0.2.9")))
                .assert_refused(403, "nothing in a webhook but");
            guard.patch(webhook, &set("clientConfig/caBundle", json!("Y2E="))).assert_ok();
            let selector = set("objectSelector", json!({ "matchLabels": { "a": "b" } }));
            assert_eq!(guard.patch(&dry_run, &selector).status, if webhook == WEBHOOKS[1] { 200 } else { 403 });

            let service = json!({ "service": { "name": "kube-skew-guard", "namespace": "kube-skew-guard" } });
            guard.patch(webhook, &set("clientConfig", service.clone())).assert_refused(403, "nothing in a webhook but");
            lab.api.patch(webhook, &set("clientConfig", service)).assert_ok();
            guard.patch(webhook, &set("clientConfig/service/path", json!("/a"))).assert_ok();
            for (field, value) in [("name", json!("a")), ("namespace", json!("a")), ("port", json!(1))] {
                let elsewhere = set(&format!("clientConfig/service/{field}"), value);
                guard.patch(webhook, &elsewhere).assert_refused(403, "nothing in a webhook but");
            }
        }
        let history = format!("{NAMESPACE}/configmaps/kube-skew-guard-history");
        let empty =
            json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": "kube-skew-guard-history" } });
        let apply = format!("{history}?fieldManager=test");
        guard.send("PATCH", &apply, "application/apply-patch+yaml", empty.to_string().as_bytes()).assert_ok();
        guard.send("PUT", &history, "application/json", guard.read(&history).to_string().as_bytes()).assert_ok();
        guard.get("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices").assert_ok();
        guard
            .get(&format!("{NAMESPACE}/configmaps?limit=1&fieldSelector=metadata.name%3Dkube-skew-guard-status"))
            .assert_ok();

        let other_lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/other";
        for denied in [
            guard.delete(&node),
            guard.get("/api/v1/pods"),
            guard.get(&format!("{NAMESPACE}/secrets")),
            guard.get(other_lease),
        ] {
            assert_eq!(denied.status, 403, "{denied:?}");
        }
        let leases = LEASE.rsplit_once('/').unwrap().0;
        for (collection, version, kind) in [
            (format!("{NAMESPACE}/secrets"), "v1", "Secret"),
            (format!("{NAMESPACE}/configmaps"), "v1", "ConfigMap"),
            (leases.to_owned(), "coordination.k8s.io/v1", "Lease"),
        ] {
            let other = json!({ "apiVersion": version, "kind": kind, "metadata": { "name": "other" } });
            guard.post(&collection, &other).assert_refused(403, "cannot create");
            let (path, body) = (format!("{collection}/other?fieldManager=test"), other.to_string());
            guard.send("PATCH", &path, "application/apply-patch+yaml", body.as_bytes()).assert_refused(403, "cannot");
        }
    });
}

/// In the guard's namespace, one of them under the guard's name. Returns their paths.
fn put_users_own_objects(lab: &Lab) -> [String; 3] {
    let claim = json!({ "accessModes": ["ReadWriteOnce"], "resources": { "requests": { "storage": "1Gi" } } });
    let policies = "/apis/networking.k8s.io/v1/namespaces/kube-skew-guard/networkpolicies".to_owned();
    [
        (format!("{NAMESPACE}/secrets"), "mine", json!({})),
        (format!("{NAMESPACE}/persistentvolumeclaims"), "mine", json!({ "spec": claim })),
        (policies, "kube-skew-guard", json!({ "spec": { "podSelector": {} } })),
    ]
    .map(|(collection, name, object)| {
        lab.api.post(&collection, &with(object, json!({ "metadata": { "name": name } }))).assert_ok();
        format!("{collection}/{name}")
    })
}

/// A policy of the user's denies every change to a Node, with the status of a patch that is out of date.
fn while_nodes_are_frozen(lab: &Lab, node: &str, story: impl FnOnce()) {
    lab.apply(
        "apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: frozen}
spec:
  matchConstraints: {resourceRules: [{apiGroups: [''], apiVersions: [v1], resources: [nodes], operations: [UPDATE]}]}
  validations: [{expression: 'false', message: nodes are frozen}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: frozen}
spec: {policyName: frozen, validationActions: [Deny]}",
    );
    let status = || lab.api.patch(&format!("{}?dryRun=All", node_path(node)), &labelled(json!({}), "a", "b")).status;
    until_equal(status, 422);
    story();
    lab.kubectl(&["delete", "validatingadmissionpolicybinding/frozen"]);
    until_equal(status, 200);
}

#[test]
fn uninstall_removes_all_of_the_guard_and_nothing_else_whether_it_is_dead_or_running() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let foreign = json!({ "spec": { "taints": [{ "key": "other", "effect": "NoSchedule" }] } });
        lab.api.join_fleet(4, OLD);
        lab.install();
        let users_own = put_users_own_objects(&lab);
        for (name, dead) in [("left-by-a-dead-guard", true), ("left-by-a-live-guard", false)] {
            let mut guard = lab.guard(&["--mode=taint"]);
            assert_eq!(marks(&lab.api.register(&with(node(name, NEW), foreign.clone())).json()), 3);
            // The objects of an install in the cluster, but for the webhooks, which lead to this guard.
            let in_cluster = lab.cli("manifests --image example.com/guard:1").stdout;
            let objects = in_cluster.split("\n---\n").filter(|object| !object.contains("clientConfig:"));
            lab.apply(&objects.collect::<Vec<_>>().join("\n---\n"));
            guard.wait_for_metric("leader", 1);
            if dead {
                guard.kill();
            }

            lab.cli("uninstall -n default").expect_one_error_line("pass --namespace kube-skew-guard");
            lab.cli("uninstall --leftovers-only").expect(0, &["a guard is installed"]);
            // What Helm leaves of a hook that failed.
            lab.apply(&lab.helm(&[
                "template",
                "--dry-run=server",
                "manifests/chart",
                "-n",
                "kube-skew-guard",
                "--show-only=templates/uninstall.yaml",
                "--set=image.repository=example.com/guard,networkPolicy.enabled=true",
            ]));
            lab.cli("uninstall --dry-run").expect(
                0,
                &[
                    "would delete roles/kube-skew-guard-default in namespace default\n",
                    "would delete clusterroles/kube-skew-guard\n",
                    "left networkpolicies/kube-skew-guard in namespace kube-skew-guard, which no install made",
                ],
            );
            assert_eq!(marks(&lab.api.node(name)), 3);
            if dead {
                while_nodes_are_frozen(&lab, name, || {
                    let denial = [&format!("cannot strip node {name}: "), "denied request: nodes are frozen"];
                    lab.cli("uninstall").expect(2, &denial);
                });
            }
            lab.cli("uninstall").expect(0, &["stripped the marks from 1 node", "deleted clusterroles/", "uninstalled"]);
            assert_eq!((lab.api.marked_nodes(), installed(&lab)), (vec![], vec![]));
            assert_eq!(lab.api.node(name)["spec"]["taints"], foreign["spec"]["taints"]);
            lab.cli("uninstall").expect(0, &["from 0 nodes"]);
            for path in users_own.iter().map(String::as_str).chain([NAMESPACE]) {
                assert_eq!(lab.api.get(path).json()["metadata"]["deletionTimestamp"], Value::Null, "{path}");
            }
            lab.api.delete(&node_path(name)).assert_ok();
        }
    });
}

#[test]
fn uninstall_says_where_the_guard_is_and_removes_it_only_from_a_namespace_that_was_named() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let image = "--set=image.repository=example.com/guard";
        lab.helm(&["install", "guard", "manifests/chart", "-n", "other", "--create-namespace", image]);
        let deleted = "deleted deployments/kube-skew-guard in namespace other";
        lab.cli("uninstall").expect_one_error_line("pass --namespace other");
        lab.cli("uninstall -n other").expect(0, &[deleted]);
        assert_eq!(installed(&lab), [""; 0]);
    });
}

#[test]
fn helm_3_installs_again_after_an_atomic_install_with_a_mistyped_image() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let install = |options: &str| {
            let line =
                format!("upgrade --install guard manifests/chart -n kube-skew-guard --create-namespace {options}");
            let mut helm = lab.command(tool("bin/helm"));
            Run::of(helm.args(line.split(' ')).current_dir(env!("CARGO_MANIFEST_DIR")))
        };
        // There is no node, so no pod starts, the hook's included.
        install("--set=image.repository=example.com/gaurd --atomic --timeout=3s").expect(1, &["uninstall"]);
        install("--set=image.repository=example.com/guard").expect(0, &["STATUS: deployed"]);
    });
}
