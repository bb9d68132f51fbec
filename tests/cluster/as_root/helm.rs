//! The chart and the image, on a real kubelet.

use std::{fs, path::PathBuf, process::Command};

use crate::{
    install::installed,
    lab::{
        self,
        cli::Run,
        guard::{NAMESPACE, WEBHOOKS, static_binary},
        isolation::isolated_as_root,
        kubelet::NAME,
        process::{Process, output_of, tool},
    },
    prelude::*,
};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");

/// The lab has its own list of processes, which includes those in its containers.
fn users_of_the_guards() -> Vec<String> {
    let user = |process: fs::DirEntry| {
        let read = |file: &str| fs::read_to_string(process.path().join(file)).ok();
        read("cmdline").filter(|line| line.starts_with("/kube-skew-guard\0serve\0"))?;
        Some(read("status")?.split_once("Uid:")?.1.split_whitespace().next()?.to_owned())
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(user).collect()
}

/// An archive of lab.test/kube-skew-guard:test.
fn build_image() -> PathBuf {
    let archive = lab::path("guard.tar");
    let mut build = Command::new(format!("{REPOSITORY}/scripts/image.sh"));
    build.env("SKEW_GUARD_BUILDER", "buildah").arg("--binary").arg(static_binary());
    output_of(build.arg("--archive").arg(&archive).arg("lab.test/kube-skew-guard:test"));
    archive
}

#[test]
fn helm_installs_upgrades_and_uninstalls_the_built_image() {
    isolated_as_root(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let _control_plane = [lab.scheduler(OLD), lab.controller_manager(OLD)];
        let machine = lab.machine();
        machine.import(&build_image());
        let _kubelet = machine.kubelet(OLD);
        lab.api.node(NAME);

        let helm = |command: &[&str], values: &str| {
            // The Nodes that have no machine behind them must not be given the guard's pods.
            let values = format!(
                "image.repository=lab.test/kube-skew-guard,image.tag=test,grace=3s,nodeSelector.kubernetes\\.io/hostname={NAME}{values}"
            );
            lab.helm(
                &[
                    command,
                    &["guard", "manifests/chart", "-n", "kube-skew-guard", "--wait", "--timeout=2m", "--set", &values],
                ]
                .concat(),
            );
        };
        let dry_run = |version| lab.api.post("/api/v1/nodes?dryRun=All", &node("probe", version));
        helm(&["install", "--create-namespace"], "");
        let endpoints = || {
            lab.api.read(&format!("{NAMESPACE}/endpoints/kube-skew-guard"))["subsets"][0]["addresses"]
                .as_array()
                .map(Vec::len)
        };
        until_equal(endpoints, Some(2));
        assert_eq!(users_of_the_guards(), ["65532"; 2], "the manifests name no user, so this is the image's");
        until("the canary gets through the Service", || {
            lab.cli("status").stdout.contains("the apiserver reaches the webhook")
        });

        until("the apiserver calls the guard", || marks(&dry_run(NEW).json()) == 3);
        assert_eq!(taints(&lab.api.join("early", NEW)), [JOIN_TAINT]);
        lab.api.post(PODS, &preset_on("early", pod("p"))).assert_refused(403, "is held");
        apiserver.restart_as(NEW);
        lab.api.wait_until_released("early");

        // Every node is held now, so the new replicas and the hook have to start on a held one.
        helm(&["upgrade"], ",mode=Reject,maxJoinHolds=10%,maxLag=0,maxHoldPercent=100%,networkPolicy.enabled=true");
        lab.api.wait_until_held(NAME);
        until_equal(|| dry_run(NEW_PLUS_1).status, 400);
        lab.kubectl(&["-n", "kube-skew-guard", "delete", "pods", "--all"]);
        until_equal(endpoints, Some(2));

        lab.helm(&["uninstall", "guard", "-n", "kube-skew-guard", "--wait", "--timeout=2m"]);
        assert_eq!(lab.api.marked_nodes(), [""; 0]);
        until_equal(|| installed(&lab), [""; 0]);
    });
}

/// Helm 4, which applies server-side. `line` is split at spaces.
fn helm4(lab: &Lab, line: &str) -> Command {
    let mut helm = lab.command(tool("bin/helm4"));
    helm.args(line.split_whitespace()).args(["-n", "kube-skew-guard"]).current_dir(REPOSITORY);
    helm
}

#[test]
fn helm_4_goes_through_ordinary_mistakes_and_ends_with_a_working_guard() {
    isolated_as_root(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let _control_plane = [lab.scheduler(OLD), lab.controller_manager(OLD)];
        let machine = lab.machine();
        let _kubelet = machine.kubelet(OLD);
        let image = build_image();
        lab.api.node(NAME);

        let values = json!({
            "image": { "repository": "lab.test/kube-skew-guard", "tag": "test", "pullPolicy": "Never" },
            "replicas": 1, "grace": "3s", "extraArgs": ["--shutdown-delay=1s"],
            "nodeSelector": { "kubernetes.io/hostname": NAME },
        });
        let values = lab::write("values.yaml", values.to_string());
        let helm = |line: &str| Run::of(&mut helm4(&lab, line));
        let upgrade = |options: &str| {
            helm(&format!(
                "upgrade --install guard manifests/chart --create-namespace -f {} {options}",
                values.display()
            ))
        };
        let kubectl = |line: &str| lab.kubectl(&line.split(' ').chain(["-n", "kube-skew-guard"]).collect::<Vec<_>>());
        let is_called = || marks(&lab.api.post("/api/v1/nodes?dryRun=All", &node("probe", NEW)).json()) == 3;
        let only_the_new_pod_is_called = || {
            until_equal(|| kubectl("get pods -o name -l app.kubernetes.io/component=guard").lines().count(), 1);
            until("the apiserver calls the guard", is_called);
        };

        // A mistyped image, which the hook of the rollback lacks too.
        upgrade("--set image.tag=tset --rollback-on-failure --timeout=3s")
            .expect(1, &["kube-skew-guard-uninstall not ready"]);
        upgrade("").expect(0, &["STATUS: deployed"]);

        // The image is not pushed yet, so the hook hangs. The user gives up on it, and installs again.
        let mut hanging = Process::start("helm", &mut helm4(&lab, "uninstall guard"));
        until("the hook has a pod", || {
            kubectl("get pods -l app.kubernetes.io/component=uninstall -o jsonpath={..image}").contains(":test")
        });
        hanging.stop();
        helm("uninstall guard --no-hooks --ignore-not-found").expect(0, &[]);
        upgrade("").expect(0, &["STATUS: deployed"]);
        let objects = installed(&lab);
        machine.import(&image);
        kubectl("wait --for=condition=Complete --timeout=90s job/kube-skew-guard-uninstall");
        let remaining = installed(&lab);
        assert!(objects.iter().all(|object| remaining.contains(object)), "{remaining:?}");
        only_the_new_pod_is_called();
        assert_eq!(taints(&lab.api.join("early", NEW)), [JOIN_TAINT]);

        // A change to the user's own certificate, at first without its Secret.
        output_of(Command::new(format!("{REPOSITORY}/certs/own-certificate.sh")).arg(lab::path("own")));
        let own = format!("--wait -f {}/own/values.yaml", lab::ROOT);
        upgrade(&format!("{own} --timeout=3s")).expect(1, &["not ready"]);
        assert!(is_called(), "the old pod is still trusted");
        kubectl(&format!(
            "create secret tls kube-skew-guard-own-tls --cert {0}/own/tls.crt --key {0}/own/tls.key",
            lab::ROOT
        ));
        upgrade(&own).expect(0, &["REVISION: 3"]);
        only_the_new_pod_is_called();
        upgrade("--wait").expect(0, &[]);
        only_the_new_pod_is_called();
        helm("rollback guard 3 --wait").expect(0, &[]);
        only_the_new_pod_is_called();

        // The test stands in for cert-manager's injector, which stays the manager of what it writes.
        let bundle = "/webhooks/0/clientConfig/caBundle";
        let inject = || {
            for webhook in WEBHOOKS {
                lab.api.patch(webhook, &json!([{ "op": "add", "path": bundle, "value": "Y2E=" }])).assert_ok();
            }
        };
        inject();
        upgrade(&own).expect(0, &["REVISION: 6"]);
        only_the_new_pod_is_called();
        inject();
        helm("rollback guard 6 --wait").expect(0, &[]);
        only_the_new_pod_is_called();
        let decode = "--template={{range .webhooks}}{{base64decode .clientConfig.caBundle}}{{end}}";
        let trusted = lab.kubectl(&["get", "validatingwebhookconfiguration/kube-skew-guard", "-o=go-template", decode]);
        assert_eq!(trusted, fs::read_to_string(lab::path("own/ca.crt")).unwrap(), "the self-issued CA has gone");
        lab.api.wait_until_held("early");

        // With one replica, one node can be drained.
        kubectl(&format!("drain {NAME} --timeout=60s"));
        kubectl(&format!("uncordon {NAME}"));

        helm("uninstall guard").expect(0, &[]);
        assert_eq!(lab.api.marked_nodes(), [""; 0]);
        until_equal(|| installed(&lab), [""; 0]);
    });
}
