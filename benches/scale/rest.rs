//! What the guard costs a cluster in which nothing happens: three level apiservers, two replicas, and default
//! settings but for a shorter wait until they rest.

use std::{collections::BTreeMap, process::Command, thread, time::Duration};

use serde_json::json;

use crate::{
    audit::{GUARD, SCHEDULER, audited_apiserver, requests_a_minute},
    fleet::{Bench, Running, listen_flag},
    lab::{
        self, BALANCER, Lab,
        apiserver::Apiserver,
        guard::{Guard, NAMESPACE, binary},
        process::{Process, tool},
        versions::OLD,
        wait::{until, within},
    },
    results::{
        Results,
        Target::{AtLeast, AtMost},
    },
    samples::Samples,
    size::sized,
    usage::cpu_percent,
};

/// The median of several leaves out the garbage collection that Go forces every two minutes.
fn slice() -> Duration {
    Duration::from_secs(sized(10, 1))
}

pub fn cost(bench: &mut Bench, results: &Results) {
    bench.apiserver.stop();
    bench.apiserver.wait_until_out_of_rotation();
    bench.apiserver = audited_apiserver(&bench.lab, 1);
    let others = [2, 3].map(|number| audited_apiserver(&bench.lab, number));
    let apiservers: [&Process; 3] = [&bench.apiserver, &others[0], &others[1]];
    let apiservers_cpu = |slices: usize| {
        let all = |_| cpu_percent(apiservers, Process::thread_seconds, || thread::sleep(slice())).iter().sum();
        Samples((0..slices).map(all).collect())
    };

    // The guard's turn is first, so that the apiservers finish starting while it comes to rest.
    let guards = start_guards(bench);
    let awake = requests_a_minute(GUARD, || thread::sleep(slice() * 2));
    results.figure("Requests a minute, two replicas, before they rest", &total(&awake));
    wait_until_at_rest(&guards);
    until("binds are not checked", || !bench.lab.checks_binds());
    assert_eq!(sum(&guards, "components_watched"), 1.0, "the leader must be watching the components");
    // Requests that were due at the faster pace, such as a watch's renewal, are not part of rest.
    thread::sleep(slice());
    let (mut own, mut beside_guard) = ([0.0; 2], Samples::default());
    let requests = requests_a_minute(GUARD, || {
        own = cpu_percent([&guards[0].0, &guards[1].0], Process::cpu_seconds, || beside_guard = apiservers_cpu(12));
    });
    let memory = guards[0].0.resident_memory().max(guards[1].0.resident_memory());
    results.against("Replicas that are still at rest afterwards", &sum(&guards, "at_rest").into(), AtLeast(2.0));
    results.against("Requests a minute at rest, two replicas", &total(&requests), AtMost(60.0));
    for (purpose, rate) in requests {
        results.figure(&format!("… of which {purpose}"), &rate.into());
    }
    results.against("CPU at rest, the busier replica, % of a core", &own[0].max(own[1]).into(), AtMost(0.3));
    results.figure("CPU at rest, the other replica, % of a core", &own[0].min(own[1]).into());
    results.against("Resident memory at rest, the larger replica, MiB", &memory.into(), AtMost(24.0));
    results.figure("Three apiservers beside the guard at rest, % of a core", &beside_guard);
    drop(guards);

    results.figure("Three apiservers alone, % of a core", &apiservers_cpu(4));

    let _scheduler = scheduler(&bench.lab);
    let mut beside_scheduler = Samples::default();
    let requests = requests_a_minute(SCHEDULER, || beside_scheduler = apiservers_cpu(4));
    results.figure("Three apiservers beside kube-scheduler, % of a core", &beside_scheduler);
    results.figure("Requests a minute, one kube-scheduler", &total(&requests));
    retire(bench, others);
}

/// Left in the stored view, their silence would keep the next part's guard from settling for `--silent-limit`.
fn retire(bench: &Bench, apiservers: [Apiserver; 2]) {
    for mut apiserver in apiservers {
        apiserver.stop();
        apiserver.wait_until_out_of_rotation();
    }
    let no_view = json!({ "data": { "view.json": null } });
    bench.api.patch(&format!("{NAMESPACE}/configmaps/kube-skew-guard-status"), &no_view).assert_ok();
}

pub fn wait_until_at_rest(guards: &[Running; 2]) {
    within(Duration::from_secs(200), "both replicas are at rest", || (sum(guards, "at_rest") == 2.0).then_some(()));
}

fn start_guards(bench: &Bench) -> [Running; 2] {
    let flags: &[&str] = sized(&["--rest-after=15s"], &["--grace=3s", "--rest-after=8s"]);
    let guards = [1, 2].map(|number| {
        Guard::start_with_default_grace(&mut Command::new(binary()), number, &[flags, &[&listen_flag(number)]].concat())
    });
    for guard in &guards {
        guard.wait_until_ready();
        guard.wait_for_metric(&format!("apiservers{{minor=\"{OLD}\"}}"), 3);
        guard.wait_for_metric("nodes{standing=\"ok\"}", bench.nodes as u32);
    }
    guards.map(Running)
}

fn sum(guards: &[Running; 2], series: &str) -> f64 {
    guards.iter().map(|guard| guard.0.metric(series)).sum()
}

fn total(rates: &BTreeMap<String, f64>) -> Samples {
    rates.values().sum::<f64>().into()
}

/// As a cluster runs it: under its own name, and holding its Lease, which it takes once its caches are full.
fn scheduler(lab: &Lab) -> Process {
    let (certificate, key) = lab.ca.issue(SCHEDULER, "lab", &[]);
    let user = json!({
        "client-certificate": lab::write("scheduler.crt", certificate), "client-key": lab::write("scheduler.key", key),
    });
    let mut command = Command::new(tool(&format!("kubernetes/{OLD}/kube-scheduler")));
    command.arg("--kubeconfig").arg(lab::kubeconfig("scheduler", &format!("{BALANCER}:6443"), user));
    let scheduler = Process::start("scheduler-at-rest", command.arg("--secure-port=0"));
    until("the scheduler leads", || scheduler.log().contains("successfully acquired lease"));
    scheduler
}
