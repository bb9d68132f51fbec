//! An earlier release is updated while it runs. CI has no such binary, so `scripts/earlier-release.sh roll` runs this.

use std::{path::Path, process::Command};

use super::{earlier, hide};
use crate::{
    lab::{
        BALANCER,
        cli::Run,
        guard::{NAMESPACE, binary},
    },
    prelude::*,
};

fn replica(binary: &Path, number: u8) -> Guard {
    let guard = Guard::start(&mut Command::new(binary), number, &[]);
    guard.wait_until_ready();
    guard.wait_until_settled();
    guard.wait_until_in_rotation();
    guard
}

/// Stands in for the Deployment's rolling update.
fn roll(lab: &Lab, guards: &mut [Guard; 2], binary: &Path) {
    for (guard, number) in guards.iter_mut().zip(1..) {
        guard.stop();
        *guard = replica(binary, number);
        assert_eq!(guard.metric("window_max_minor"), f64::from(number_of(OLD)));
    }
    wait_until_joins_are_checked(lab);
}

fn wait_until_joins_are_checked(lab: &Lab) {
    until("the apiserver calls the guard", || {
        let reply = lab.api.post("/api/v1/nodes?dryRun=All", &node("probe", NEW));
        reply.status == 400 || !reply.warnings.is_empty()
    });
}

#[test]
#[ignore = "needs an earlier release's binary and chart: `scripts/earlier-release.sh roll` runs it"]
fn a_running_release_is_updated_as_the_manual_says_and_keeps_its_holds_pause_and_history() {
    isolated(|| {
        let (release, lab) = (earlier("BINARY"), Lab::new());
        let (old, _new) = (lab.apiserver_with(1, OLD, &[DRAINS_FOR_LONG]), lab.apiserver(2, NEW));
        let helm = |line: &str| lab.helm(&format!("{line} -n kube-skew-guard").split(' ').collect::<Vec<_>>());
        let earlier_cli =
            |line: &str| Run::of(lab.command(release.clone()).args(line.split(' '))).expect(0, &[]).json();
        let chart = earlier("SOURCE").join("manifests/chart");
        helm(&format!("install guard {} --create-namespace --set image.repository=example.com/guard", chart.display()));
        lab.use_the_guards_account();
        lab.route_service_to(BALANCER, 8443);
        let mut guards = [1, 2].map(|number| replica(&release, number));
        lab.api.join_fleet(4, OLD);
        wait_until_joins_are_checked(&lab);
        lab.api.change_kubelet("good-1", NEW);
        lab.api.wait_until_held("good-1");
        until("the history has the hold", || earlier_cli("history -o json").to_string().contains("good-1"));
        // From here, the node stays held only if each new replica reads the view that the other build stored.
        hide(&lab, &old);
        let secret = || lab.api.read(&format!("{NAMESPACE}/secrets/kube-skew-guard-tls"))["data"].take();
        let (taints, certificate) = (lab.api.record_taints(), secret());
        let update = |guards: &mut [Guard; 2]| {
            let before = earlier_cli("history -o json");
            helm("upgrade guard manifests/chart --reset-then-reuse-values --set-string image.tag=next,image.digest=");
            roll(&lab, guards, &binary());
            let now = lab.cli("history -o json").json();
            let times = |history: &Value| {
                history["entries"]
                    .as_array()
                    .unwrap()
                    .iter()
                    .map(|entry| [&entry["time"], &entry["kind"]].map(Value::clone))
                    .collect::<Vec<_>>()
            };
            assert!(times(&before).iter().all(|entry| times(&now).contains(entry)), "{before:#}\n{now:#}");
        };

        update(&mut guards);
        lab.cli("wait --enforcing").expect(0, &[]);
        lab.api.register(&node("early", NEW)).assert_refused(400, "refused until");

        helm("rollback guard 1");
        roll(&lab, &mut guards, &release);
        assert_eq!(taints.of_all()["good-1"], [true]);

        let paused = earlier_cli("pause --for 1h -o json");
        update(&mut guards);
        guards.iter().for_each(|guard| assert_eq!(guard.metric("paused"), 1.0));
        assert_eq!(lab.cli("status -o json").json()["pausedUntil"], paused["pausedUntil"]);
        assert_eq!((&taints.of_all()["good-1"], secret()), (&vec![true, false], certificate));
    });
}
