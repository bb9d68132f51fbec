//! CPU per review: the guard, the floor and OPA.

use std::fs;

use crate::{
    fleet::Bench,
    lab::{self, guard::webhook_address, versions::NEW_RELEASE},
    load::cpu_per_review,
    peers::{self, OPA},
    plot,
    results::{Results, Target::AtMost},
    samples::interleaved,
    servers::FLOOR,
    size::sized,
};

/// In a round. Short rounds keep the contenders of one round close in time.
pub fn requests() -> usize {
    sized(20_000, 320)
}

pub fn cpu(bench: &mut Bench, results: &Results) {
    let [bind, node] = peers::reviews();
    let mut too_new: serde_json::Value = serde_json::from_slice(&fs::read(&node).unwrap()).unwrap();
    too_new["request"]["object"]["status"]["nodeInfo"]["kubeletVersion"] = NEW_RELEASE.into();
    let too_new = lab::write("too-new.json", too_new.to_string());
    let (guard, floor, opa) = (bench.guard(), peers::floor(), peers::opa(bench.nodes));

    let mut bars = Vec::new();
    let [nodes_path, binds_path] = bench.lab.webhook_paths();
    for (kind, route, secret_path, body, limit) in [
        ("bind", "/binds", &binds_path, &bind, Some(1.15)),
        ("Node", "/nodes", &nodes_path, &node, Some(1.5)),
        // Its Node exists, so it is patched and not refused.
        ("too-new Node", "/nodes", &nodes_path, &too_new, None),
    ] {
        let patched = limit.is_none();
        let [[of_floor], [of_guard], [of_opa]] = interleaved(if patched { 10 } else { 35 }, |contender| {
            [match contender {
                0 => cpu_per_review(&floor, FLOOR, route, body, false, requests()),
                1 => cpu_per_review(&guard.0, &webhook_address(1), secret_path, body, patched, requests()),
                _ => cpu_per_review(&opa, OPA, "/", body, patched, requests() / 10),
            }]
        });
        let size = fs::metadata(body).unwrap().len();
        for (peer, samples) in [("floor", &of_floor), ("guard", &of_guard), ("OPA", &of_opa)] {
            results.figure(&format!("CPU per {kind} review ({size} bytes), {peer}, µs"), samples);
            bars.push((kind.to_owned(), peer, samples.clone()));
        }
        if let Some(limit) = limit {
            results.against(&format!("{kind} review, guard ÷ floor"), &of_guard.over(&of_floor), AtMost(limit));
            results.against(&format!("{kind} review, guard ÷ OPA"), &of_guard.over(&of_opa), AtMost(0.111));
        }
    }
    fs::write(
        crate::output("cpu-per-review.svg"),
        plot::bars("CPU per review, µs (median; the line spans all rounds)", &bars),
    )
    .unwrap();
}
