//! How quickly the controller acts.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use crate::{
    fleet::{Bench, Running, in_parallel, name, start_guard},
    lab::{
        guard::NAMESPACE,
        nodes::{marks, name_of, node_path},
        versions::{NEW, OLD_RELEASE},
    },
    results::{Results, Target::AtMost},
    samples::{Samples, interleaved},
    size::sized,
};

fn set_pause(bench: &Bench, paused: bool) {
    let annotations = json!({ "kube-skew-guard/paused-until": paused.then_some("2999-01-01T00:00:00Z") });
    bench
        .api
        .patch(
            &format!("{NAMESPACE}/configmaps/kube-skew-guard-status"),
            &json!({ "metadata": { "annotations": annotations } }),
        )
        .assert_ok();
}

pub fn hold(bench: &mut Bench, results: &Results) {
    let guards = [bench.guard(), Running(start_guard(2, &[]))];
    let mut changes = bench.api.changes("/api/v1/nodes", "");
    for (title, version, wanted, limit) in [("held", NEW, 3, 1000.0), ("released", OLD_RELEASE, 0, 2000.0)] {
        let time = |number: usize| {
            let (name, started) = (name(number), Instant::now());
            bench.api.change_kubelet(&name, version);
            changes.find(|node| name_of(node) == name && marks(node) == wanted).unwrap();
            started.elapsed().as_secs_f64() * 1000.0
        };
        let times = Samples((1..=sized(500, 10)).map(time).collect());
        results.figure(&format!("A running node {title}, from its version change, ms"), &times);
        results.against(
            &format!("A running node {title}, p99 of {}, ms", times.0.len()),
            &times.quantile(0.99).into(),
            AtMost(limit),
        );
    }

    let toggle = |round: usize| {
        let (paused, started) = (round.is_multiple_of(2), Instant::now());
        set_pause(bench, paused);
        while guards.iter().any(|guard| (guard.0.metric("paused") == 1.0) != paused) {
            assert!(started.elapsed() < Duration::from_secs(60), "the pause never came");
            thread::yield_now();
        }
        started.elapsed().as_secs_f64() * 1000.0
    };
    let slowest = Samples((0..20).map(toggle).collect()).quantile(1.0);
    results.against("Pause or resume on both replicas, slowest of 20, ms", &slowest.into(), AtMost(2000.0));
}

pub fn release(bench: &mut Bench, results: &Results) {
    let held = bench.nodes / 5;
    let patch_all = |patch: Value| {
        in_parallel(32, 1..held + 1, |number| assert!(bench.api.patch(&node_path(&name(number)), &patch).is_ok()))
    };
    let until_all_are = |reason: &str, paused: bool| {
        let mut events =
            bench.api.changes("/api/v1/namespaces/default/events", &format!("fieldSelector=reason={reason}"));
        let started = Instant::now();
        set_pause(bench, paused);
        events.nth(held - 1).unwrap();
        started.elapsed().as_secs_f64()
    };
    {
        let _guard = bench.guard();
        set_pause(bench, true);
    }
    in_parallel(8, 1..held + 1, |number| bench.api.change_kubelet(&name(number), NEW));

    // A guard watches in both cases, and is new each time, so that its budget of Events is full.
    let [[bare], [guarded]] = interleaved(170, |contender| {
        let _guard = bench.guard();
        if contender == 1 {
            until_all_are("SkewHeld", false);
            thread::sleep(Duration::from_secs(1));
            return [until_all_are("SkewReleased", true)];
        }
        let marks = |taints: Value, text: Value| json!({ "spec": { "taints": taints }, "metadata": { "labels": { "bare": text }, "annotations": { "bare": text } } });
        patch_all(marks(json!([{ "key": "bare", "effect": "NoSchedule" }]), json!("bare")));
        thread::sleep(Duration::from_secs(1));
        let started = Instant::now();
        patch_all(marks(Value::Null, Value::Null));
        [started.elapsed().as_secs_f64()]
    });
    assert_eq!(bench.api.marked_nodes(), [""; 0]);
    in_parallel(8, 1..held + 1, |number| bench.api.change_kubelet(&name(number), OLD_RELEASE));
    set_pause(bench, false);
    results.figure(&format!("{held} bare patches, 32 at a time, s"), &bare);
    results.figure(&format!("{held} nodes released, with Events, s"), &guarded);
    results.against("Release ÷ bare patches", &guarded.over(&bare), AtMost(2.0));
}
