//! The time to readiness, and the memory that listing takes.

use std::{fs, time::Instant};

use crate::{
    fleet::{Bench, Running, name, start_guard},
    lab::{self, ADMIN_TOKEN, BALANCER, api::Api, process::log_of, versions::OLD, wait::until},
    results::{Results, Target::AtMost},
    samples::{Samples, interleaved, rounds},
};

/// In pages of 500, as kubectl does, through the same balancer as the guard, and parsing nothing.
fn bare_list() -> usize {
    let api = Api::pooled(&format!("{BALANCER}:6443")).with_token(ADMIN_TOKEN);
    let (mut token, mut bytes) = (String::new(), 0);
    loop {
        let page = api.get(&format!("/api/v1/nodes?limit=500&continue={token}")).text;
        bytes += page.len();
        let Some((_, rest)) = page[..1000].split_once("\"continue\":\"") else { return bytes };
        token = rest.split('"').next().unwrap().to_owned();
    }
}

pub fn time_and_memory(bench: &mut Bench, results: &Results) {
    results.figure("A Node's JSON, KiB", &(bare_list() as f64 / bench.nodes as f64 / 1024.0).into());
    let log_before = fs::read_to_string(lab::path("logs/guard-1")).unwrap_or_default().len();
    let [[list], [start]] = interleaved(22, |contender| {
        let started = Instant::now();
        let _guard = if contender == 0 { (bare_list(), None).1 } else { Some(Running(start_guard(1, &[]))) };
        [started.elapsed().as_secs_f64()]
    });
    results.figure("Bare paged list, s", &list);
    results.figure("Start to ready, s", &start);
    results.against("Start to ready ÷ bare list", &start.over(&list), AtMost(1.5));
    // A long first list is no cause for a warning. Earlier parts' guards wrote to the same log.
    let log = log_of("guard-1");
    let alarms = log[log_before..].lines().filter(|line| line.contains("blind")).inspect(|line| eprintln!("{line}"));
    results.against("Log lines that call a starting guard blind", &(alarms.count() as f64).into(), AtMost(0.0));

    let mut peaks = Samples::default();
    for round in rounds(30) {
        let guard = bench.guard();
        // A restarted apiserver cannot resume a watch from before a change that the guard missed.
        guard.0.freeze();
        bench.apiserver.kill();
        bench.apiserver.restart_as(OLD);
        bench.api.change_kubelet(&name(2), &format!("v{OLD}.{round}"));
        let lists = || guard.0.log().matches("Nodes listed").count();
        let before = lists();
        guard.0.thaw();
        until("the guard has listed again", || lists() > before);
        guard.0.wait_for_metric("nodes{standing=\"ok\"}", bench.nodes as u32);
        peaks.0.push(guard.0.peak_memory());
    }
    results.against("Peak resident memory, with a relist, MiB", &peaks, AtMost(32.0));
}
