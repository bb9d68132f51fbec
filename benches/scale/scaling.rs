//! 50,000 Nodes against 5,000, both from the stand-in.

use std::time::Instant;

use serde_json::json;

use crate::{
    fleet::{Bench, start_guard},
    lab::{self, guard::webhook_address},
    load::cpu_per_review,
    peers::{own_server, reviews},
    results::{Results, Target::AtMost},
    reviews::requests,
    samples::interleaved,
};

const STAND_INS: [&str; 2] = ["127.0.0.1:9510", "127.0.0.1:9511"];

pub fn ten_times(bench: &mut Bench, results: &Results) {
    let [bind, node] = reviews();
    let sizes = [bench.nodes, bench.nodes * 10];
    let _stand_ins = [0, 1].map(|n| own_server(STAND_INS[n], &["--stand-in", STAND_INS[n], &sizes[n].to_string()]));
    let [small, large] = interleaved(35, |contender| {
        let kubeconfig = lab::kubeconfig("stand-in", STAND_INS[contender], json!({}));
        let kubeconfig = format!("--kubeconfig={}", kubeconfig.display());
        let started = Instant::now();
        let guard = start_guard(1, &[&kubeconfig, "--tls-cert=apiserver.crt", "--tls-key=apiserver.key"]);
        let start = started.elapsed().as_secs_f64();
        assert_eq!(guard.metric("nodes{standing=\"ok\"}"), sizes[contender] as f64);
        let cpu = |route: &str, body| cpu_per_review(&guard, &webhook_address(1), route, body, false, requests());
        [cpu("/binds", &bind), cpu("/nodes", &node), guard.peak_memory(), start]
    });
    // "The same" CPU is taken as within a tenth, which is about the noise between rounds.
    let figures = [
        ("CPU per bind review, µs", 1.1),
        ("CPU per Node review, µs", 1.1),
        ("peak memory, MiB", 10.0),
        ("start to ready, s", 10.0),
    ];
    for ((figure, limit), (small, large)) in figures.into_iter().zip(small.iter().zip(&large)) {
        results.figure(&format!("{} Nodes, {figure}", sizes[1]), large);
        let quantity = figure.split(',').next().unwrap_or_default();
        results.against(&format!("{} ÷ {} Nodes, {quantity}", sizes[1], sizes[0]), &large.over(small), AtMost(limit));
    }
}
