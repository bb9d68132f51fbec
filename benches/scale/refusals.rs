//! As many too-new machines as the cluster has Nodes boot at once, and one replica has to refuse them all,
//! under the default policy.

use std::time::{Duration, Instant};

use crate::{
    fleet::Bench,
    lab::{
        stand_ins::{
            signs::{POOL, Provisioner},
            storm::Storm,
        },
        versions::NEW,
    },
    results::{Results, Target::AtMost},
    size::sized,
};

const EVENTS: &str = "/api/v1/namespaces/default/events?fieldSelector=reason=JoinRefused";

pub fn all_at_once(bench: &mut Bench, results: &Results) {
    let guard = bench.guard();
    guard.0.wait_for_metric("canary_ok", 1);
    let (machines, started) = (bench.nodes, Instant::now());
    let storm = Storm { machines, boot_within: Duration::from_secs(sized(10, 1)), tries: 4, connections: 64 };
    let statuses = storm.run(&bench.api, |n| Provisioner::EksNodeGroup.registration(&format!("new-{n}"), "new", NEW));
    let seconds = started.elapsed().as_secs_f64();

    let joined = format!("/api/v1/nodes?labelSelector={POOL}");
    let [nodes, events] = [&joined, EVENTS].map(|path| bench.api.items(path).len() as f64);
    // The documented limit: ten a second after a burst of a hundred.
    let event_limit = 100.0 + 10.0 * started.elapsed().as_secs_f64().ceil();
    let (tries, refused) = (statuses.values().sum::<usize>() as f64, *statuses.get(&400).unwrap_or(&0) as f64);
    results.against(&format!("{machines} too-new machines at once, Nodes that got in"), &nodes.into(), AtMost(0.0));
    results.figure(&format!("… tries a second, for {seconds:.0} s"), &(tries / seconds).into());
    results.against("… tries that were not refused", &(tries - refused).into(), AtMost(0.0));
    results.against("… peak resident memory, MiB", &guard.0.peak_memory().into(), AtMost(32.0));
    results.against("… Events", &events.into(), AtMost(event_limit));

    drop(guard);
    [&joined, EVENTS].iter().for_each(|path| bench.api.delete(path).assert_ok());
}
