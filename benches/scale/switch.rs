//! The bind check's switch: how soon it is on, and what a bind costs while it is off.
//!
//! What is left of that cost is the apiserver's matching of the guard's rules, which every namespace pays. So here each
//! contender's objects exist only during its turn. The machine's speed changes more from turn to turn than that cost,
//! so each bind is set against a read that follows it, which passes no admission.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    admission::{HELD_BY_POLICY, POLICIES, TITLES, peer_policy},
    fleet::{Bench, Running, SUBJECT, name, start_guard},
    lab::{
        ADMIN_TOKEN,
        api::{Api, Reply},
        apiserver::address,
        guard::WEBHOOKS,
        nodes::{name_of, node, node_path, with},
        pods::PODS,
        versions::{NEW, OLD, OLD_RELEASE},
        wait::until,
    },
    results::{Results, Target::AtMost},
    samples::{Samples, interleaved, rounds},
    size::sized,
};

/// The first requests of a turn pay for the new connection, and for what the apiserver has just loaded.
const WARM_UP: usize = 50;

pub fn on_and_off(bench: &mut Bench, results: &Results) {
    bench.api.create_pod("p");
    let guard = Running(start_guard(1, &["--rest-after=1s"]));
    let times = Samples(rounds(20).map(|_| time_to_denial(bench)).collect());
    results.figure("From rest, a kubelet's upgrade to the first denied bind, ms", &times);
    results.against("… the slowest of those, ms", &times.quantile(1.0).into(), AtMost(1000.0));
    wait_until_off(bench);
    drop(guard);
    latency_at_rest(bench, results);
    bench.api.delete(&format!("{PODS}/p")).assert_ok();
}

fn wait_until_off(bench: &Bench) {
    until("binds are not checked", || !bench.lab.checks_binds());
    // For the apiserver to load that.
    thread::sleep(Duration::from_millis(300));
}

fn time_to_denial(bench: &Bench) -> f64 {
    wait_until_off(bench);
    let started = Instant::now();
    bench.api.change_kubelet(&name(1), NEW);
    while !bench.api.try_bind("p", &name(1)).text.contains("is held") {
        assert!(started.elapsed() < Duration::from_secs(60), "the bind was never denied");
    }
    let time = started.elapsed().as_secs_f64() * 1000.0;
    bench.api.change_kubelet(&name(1), OLD_RELEASE);
    time
}

/// The guard is stopped and its webhooks fail closed, so a bind that called it would fail the part.
fn latency_at_rest(bench: &Bench, results: &Results) {
    let api = &bench.api;
    let policies = ["nodes", "webhooks"].map(|name| format!("{POLICIES}/kube-skew-guard-{name}"));
    let paths = WEBHOOKS.into_iter().chain(policies.iter().map(String::as_str));
    let installed: Vec<_> = paths.map(|path| take_out(bench, path)).collect();
    let mut failing_closed = installed.clone();
    for (_, configuration) in &mut failing_closed[..WEBHOOKS.len()] {
        configuration["webhooks"][0]["failurePolicy"] = "Fail".into();
    }
    let contenders = [Vec::new(), failing_closed, peer_policy(json!({}))];

    let as_guard = api.with_token(&bench.lab.guard_token(json!({})));
    let cordon = json!({ "spec": { "unschedulable": true } });
    let is_in_force_alone = |contender: usize| {
        let calls_the_guard = !api.post("/api/v1/nodes?dryRun=All", &node("probe", OLD)).is_ok();
        let is_confined = !as_guard.patch(&format!("{}?dryRun=All", node_path(SUBJECT)), &cordon).is_ok();
        let has_the_policy = api.try_bind("p", HELD_BY_POLICY).text.contains("is held");
        let is_right =
            [calls_the_guard, is_confined, has_the_policy] == [contender == 1, contender == 1, contender == 2];
        is_right && api.try_bind("p", SUBJECT).is_ok()
    };
    let all @ [[_, none], [_, guard], [_, policy]] = &interleaved(270, |contender| {
        let objects = &contenders[contender];
        objects.iter().for_each(|(collection, object)| api.post(collection, object).assert_ok());
        until("the contender is in force, and no other", || is_in_force_alone(contender));
        let (binds, reads) = binds_and_reads();
        for (collection, object) in objects.iter().rev() {
            api.delete(&format!("{collection}/{}", name_of(object))).assert_ok();
        }
        [binds.median(), binds.over(&reads).median()]
    });
    installed.iter().for_each(|(collection, object)| api.post(collection, object).assert_ok());

    for (title, [times, _]) in [TITLES[0], "guard", TITLES[3]].into_iter().zip(all) {
        results.figure(&format!("At rest, bind latency p50, {title}, µs"), times);
    }
    results.against_with_interval("At rest, bind latency, guard ÷ no admission", &guard.over(none), AtMost(1.05));
    results.figure("At rest, bind latency, ValidatingAdmissionPolicy ÷ no admission", &policy.over(none));
}

/// Microseconds for each, in turns on one connection, where the bench's client has many.
fn binds_and_reads() -> (Samples, Samples) {
    let api = Api::pooled(&address(1)).with_token(ADMIN_TOKEN);
    let pod = format!("{PODS}/p");
    let time = |request: &dyn Fn() -> Reply| {
        let started = Instant::now();
        request().assert_ok();
        started.elapsed().as_secs_f64() * 1e6
    };
    let pairs = (0..WARM_UP + sized(200, 20)).map(|_| (time(&|| api.try_bind("p", SUBJECT)), time(&|| api.get(&pod))));
    let (mut binds, mut reads): (Vec<f64>, Vec<f64>) = pairs.unzip();
    (Samples(binds.split_off(WARM_UP)), Samples(reads.split_off(WARM_UP)))
}

/// Deletes an object, and gives its collection and what would create it again.
fn take_out(bench: &Bench, path: &str) -> (String, Value) {
    let of_the_server =
        json!({ "metadata": { "resourceVersion": null, "uid": null, "managedFields": null }, "status": null });
    let object = with(bench.api.read(path), of_the_server);
    bench.api.delete(path).assert_ok();
    (path.rsplit_once('/').unwrap().0.to_owned(), object)
}
