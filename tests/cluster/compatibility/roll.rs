//! This build beside an earlier release's. CI has no such binary, so `scripts/earlier-release.sh roll` runs these.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use super::{default_mode, earlier, hide, refused_machine};
use crate::{
    lab::{
        BALANCER,
        cli::Run,
        guard::{LEASE, NAMESPACE, binary},
        process::output_of,
    },
    prelude::*,
};

fn status(lab: &Lab, binary: &Path) -> Value {
    Run::of(lab.command(binary.into()).args(["status", "-o", "json"])).json()
}

/// With the default mode of whichever build it is.
fn replica(binary: &Path, number: u8) -> Guard {
    let guard = Guard::start(&mut Command::new(binary), number, &["--reject-selector=pool=refused"]);
    guard.wait_until_ready();
    guard.wait_until_settled();
    guard
}

fn install(lab: &Lab, binary: &Path) {
    let url = format!("https://{BALANCER}:8443");
    lab.install_from(&output_of(lab.command(binary.into()).args(["manifests", "--url", &url])));
}

#[test]
#[ignore = "needs an earlier release's binary: `scripts/earlier-release.sh roll` runs it"]
fn a_node_stays_held_through_an_upgrade_and_a_rollback() {
    isolated(|| {
        let (release, this): (PathBuf, PathBuf) = (earlier("BINARY"), binary());
        let lab = Lab::new();
        let (mut old, new) = (lab.apiserver_with(1, OLD, &[DRAINS_FOR_LONG]), lab.apiserver(2, NEW));
        install(&lab, &release);
        let mut guards = [1, 2].map(|number| replica(&release, number));
        lab.api.join_fleet(4, OLD);
        until("the apiserver calls the guard", || {
            marks(&new.api.post("/api/v1/nodes?dryRun=All", &node("probe", NEW)).json()) == 3
        });
        assert_eq!(taints(&new.api.join("early", NEW)), [JOIN_TAINT]);
        until("the old apiserver is in the stored view", || !lab.published_address(&address(1)).is_null());
        // From here, the node stays held only if each new replica reads the view that the other build stored.
        hide(&lab, &old);
        let history = new.api.record_taints();
        let secret = || lab.api.read(&format!("{NAMESPACE}/secrets/kube-skew-guard-tls"))["data"].take();
        let certificate = secret();

        let earlier_mode = default_mode(&earlier("SOURCE").join("manifests/chart/values.yaml"));
        for (target, mode) in [(&this, "auto"), (&release, &earlier_mode)] {
            install(&lab, target);
            for (index, number) in [(0, 1), (1, 2)] {
                guards[index].stop();
                guards[index] = replica(target, number);
                guards[index].wait_until_in_rotation();
                assert_eq!(guards[index].metric("window_max_minor"), f64::from(number_of(OLD)));
                until("a replica leads and has published", || {
                    let holder = lab.api.read(LEASE)["spec"]["holderIdentity"].take();
                    guards.iter().any(|guard| guard.metric("leader") == 1.0) && lab.published_view()["leader"] == holder
                });
                until("the machine is refused", || {
                    lab.api.post("/api/v1/nodes?dryRun=All", &refused_machine()).status == 400
                });
                assert_eq!(guards[index].review("/nodes", &refused_machine())["allowed"], false);
                for binary in [&release, &this] {
                    until_equal(|| status(&lab, binary)["refusedJoins"][0]["name"].take(), "refused");
                    let seen = status(&lab, binary);
                    assert_eq!((&seen["source"], &seen["window"]["max"]), (&json!("published"), &json!(OLD)));
                }
                assert_eq!(taints(&lab.api.node("early")), [JOIN_TAINT]);
            }
            assert_eq!(status(&lab, &this)["guard"]["policy"]["mode"], mode);
            println!("both replicas run {}; it stores {}", target.display(), lab.published_view()["policy"]);
        }
        assert_eq!((&history.of_all()["early"], secret()), (&vec![true], certificate));

        old.kill();
        old.restart_as(NEW);
        lab.api.wait_until_released("early");
    });
}

#[test]
#[ignore = "needs an earlier release's binary: `scripts/earlier-release.sh roll` runs it"]
fn the_earlier_commands_find_the_view_fresh_at_rest_and_share_a_pause() {
    isolated(|| {
        let (release, lab) = (earlier("BINARY"), Lab::new());
        let _apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[]);
        lab.api.join_fleet(2, OLD);
        within(Duration::from_secs(200), "the guard is at rest", || (guard.metric("at_rest") == 1.0).then_some(()));
        // Twice the age at which the commands give a view up.
        throughout(Duration::from_secs(60), "the view is fresh", || status(&lab, &release)["source"] == "published");
        assert_eq!(guard.metric("at_rest"), 1.0);

        let paused = lab.cli("pause --for 1h -o json").json();
        assert_eq!(status(&lab, &release)["pausedUntil"], paused["pausedUntil"]);
        guard.wait_for_metric("paused", 1);
        Run::of(lab.command(release).arg("resume")).expect(0, &["resumed"]);
        guard.wait_for_metric("paused", 0);
    });
}

#[test]
#[ignore = "needs an earlier release's chart: `scripts/earlier-release.sh roll` runs it"]
fn helm_upgrades_with_the_earlier_values_and_rolls_back() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let helm = |line: &str| lab.helm(&format!("{line} -n kube-skew-guard").split(' ').collect::<Vec<_>>());
        let arguments = || lab.kubectl(&["-n", "kube-skew-guard", "get", "deployments", "-o", "jsonpath={..args}"]);
        let chart = earlier("SOURCE").join("manifests/chart");
        helm(&format!("install guard {} --create-namespace --set image.repository=example.com/guard", chart.display()));
        let (objects, before) = (crate::install::installed(&lab), arguments());

        helm("upgrade guard manifests/chart --reuse-values");
        assert_eq!(arguments(), before);
        lab.kubectl(&["get", "flowschema", "kube-skew-guard"]);
        helm("upgrade guard manifests/chart --reset-then-reuse-values");
        assert!(arguments().contains("--mode=auto"));
        helm("rollback guard 1");
        assert_eq!((crate::install::installed(&lab), arguments()), (objects, before));
    });
}
