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
const TAG: &str = env!("CARGO_PKG_VERSION");

/// The lab has its own list of processes, which includes those in its containers.
fn users_of_the_guards() -> Vec<String> {
    let user = |process: fs::DirEntry| {
        let read = |file: &str| fs::read_to_string(process.path().join(file)).ok();
        read("cmdline").filter(|line| line.starts_with("/kube-skew-guard\0serve\0"))?;
        Some(read("status")?.split_once("Uid:")?.1.split_whitespace().next()?.to_owned())
    };
    fs::read_dir("/proc").unwrap().flatten().filter_map(user).collect()
}

/// An archive of lab.test/kube-skew-guard, with the tag that the chart expects.
fn build_image() -> PathBuf {
    let archive = lab::path("guard.tar");
    let mut build = Command::new(format!("{REPOSITORY}/scripts/image.sh"));
    build.env("SKEW_GUARD_BUILDER", "buildah").arg("--binary").arg(static_binary());
    output_of(build.arg("--archive").arg(&archive).arg(format!("lab.test/kube-skew-guard:{TAG}")));
    archive
}

#[test]
fn helm_installs_with_no_values_and_the_guard_denies_a_bind_after_a_rest() {
    isolated_as_root(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let _control_plane = [lab.scheduler(OLD), lab.controller_manager(OLD)];
        let machine = lab.machine();
        machine.import(&build_image());
        let mut kubelet = machine.kubelet(OLD);
        lab.api.node(NAME);

        let words = |line: &'static str| line.split(' ').chain(["-n", "kube-skew-guard"]).collect::<Vec<_>>();
        let (helm, kubectl) = (|line| lab.helm(&words(line)), |line| lab.kubectl(&words(line)));
        let ready_on_443 = || {
            let endpoints = lab.api.read(&format!("{NAMESPACE}/endpoints/kube-skew-guard"));
            let subset = &endpoints["subsets"][0];
            subset["addresses"].as_array().filter(|_| subset["ports"][0]["port"] == 443).map(Vec::len)
        };
        let too_new_join = || lab.api.post("/api/v1/nodes?dryRun=All", &node("probe", NEW));
        helm("install guard manifests/chart --create-namespace --wait --set=image.repository=lab.test/kube-skew-guard");
        until_equal(ready_on_443, Some(2));
        assert_eq!(users_of_the_guards(), ["65532"; 2], "the manifests name no user, so this is the image's");
        until_equal(|| too_new_join().status, 400);

        // The only node can be drained.
        lab.kubectl(&["drain", NAME, "--timeout=80s"]);
        lab.kubectl(&["uncordon", NAME]);
        until_equal(ready_on_443, Some(2));

        // These keep the breaker closed. They have no machine, so they must not be given the guard's pods.
        let no_room = json!({ "status": { "allocatable": { "pods": "0" } } });
        for name in ["good-1", "good-2"] {
            lab.api.register(&with(node(name, OLD), no_room.clone())).assert_ok();
        }
        // The replicas roll with no failed call. The new ones have shorter timers, which saves the test two minutes.
        until_equal(|| too_new_join().status, 400);
        lab.fail_closed();
        let is_refused = |_| too_new_join().assert_refused(400, "denied the request");
        meanwhile(Duration::from_millis(100), is_refused, || {
            kubectl("set env deployment/kube-skew-guard SKEW_GUARD_GRACE=3s SKEW_GUARD_REST_AFTER=3s");
            kubectl("rollout status deployment/kube-skew-guard --timeout=80s");
            until_equal(|| users_of_the_guards().len(), 2);
        });
        helm("upgrade guard manifests/chart --wait");
        kubectl("get poddisruptionbudget/kube-skew-guard");
        lab.cli("wait --enforcing --timeout 80s").expect(0, &[]);

        until("at rest, no bind is checked", || !lab.checks_binds());
        lab.api.post(PODS, &with(pod("p"), json!({ "spec": { "schedulerName": "none" } }))).assert_ok();
        lab.api.try_bind("p", NAME).assert_ok();
        kubelet.stop();
        let _kubelet = machine.kubelet(NEW);
        until_equal(|| lab.api.try_bind("p", NAME).status, 403);
        lab.api.try_bind("p", NAME).assert_refused(403, "binds.kube-skew-guard.io");
        assert_eq!(taints(&lab.api.wait_until_held(NAME)), [RUNNING_TAINT]);

        // A new replica, and then the hook, have to start on a held node.
        helm("upgrade guard manifests/chart --reuse-values --wait --set=replicas=1,tooOldMode=Reject");
        helm("uninstall guard --wait --timeout=2m");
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
            "image": { "repository": "lab.test/kube-skew-guard", "pullPolicy": "Never" },
            "mode": "taint", "replicas": 1, "grace": "3s", "extraArgs": ["--shutdown-delay=1s"],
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
            kubectl("get pods -l app.kubernetes.io/component=uninstall -o jsonpath={..image}").ends_with(TAG)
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

        helm("uninstall guard").expect(0, &[]);
        assert_eq!(lab.api.marked_nodes(), [""; 0]);
        until_equal(|| installed(&lab), [""; 0]);
    });
}
