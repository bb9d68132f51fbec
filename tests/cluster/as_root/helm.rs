//! The chart and the image, on a real kubelet.

use std::{fs, process::Command};

use crate::{
    install::installed,
    lab::{
        self,
        guard::{NAMESPACE, static_binary},
        isolation::isolated_as_root,
        kubelet::NAME,
        process::output_of,
    },
    prelude::*,
};

/// The lab has its own list of processes, which includes those in its containers.
fn users_of_the_guards() -> Vec<String> {
    let user = |process: fs::DirEntry| {
        let read = |file: &str| fs::read_to_string(process.path().join(file)).ok();
        read("cmdline").filter(|line| line.starts_with("/kube-skew-guard\0serve\0"))?;
        Some(read("status")?.split_once("Uid:")?.1.split_whitespace().next()?.to_owned())
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(user).collect()
}

#[test]
fn helm_installs_upgrades_and_uninstalls_the_built_image() {
    isolated_as_root(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let _control_plane = [lab.scheduler(OLD), lab.controller_manager(OLD)];
        let machine = lab.machine();
        let mut build = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/image.sh"));
        build.env("SKEW_GUARD_BUILDER", "buildah").arg("--binary").arg(static_binary());
        output_of(build.arg("--archive").arg(lab::path("guard.tar")).arg("lab.test/kube-skew-guard:test"));
        machine.import(&lab::path("guard.tar"));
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
