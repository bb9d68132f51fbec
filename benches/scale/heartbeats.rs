//! What the kubelets' status updates cost the guard.

use std::{
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    fleet::{Bench, in_parallel, name},
    lab::process::Process,
    results::{Results, Target::AtMost},
    samples::Samples,
    size::sized,
    usage::cpu_percent,
};

const SECONDS: usize = 6;

pub fn cost(bench: &mut Bench, results: &Results) {
    let (guard, rate) = (bench.guard(), sized(100, 10));
    let round = |round: usize| {
        let (count, started) = (rate * SECONDS, Instant::now());
        let [percent] = cpu_percent([&guard.0], Process::thread_seconds, || {
            in_parallel(8, 0..count, |number| {
                let due = started + Duration::from_secs_f64(number as f64 / rate as f64);
                thread::sleep(due.saturating_duration_since(Instant::now()));
                let ready = json!({ "type": "Ready", "status": "True", "lastHeartbeatTime": jiff::Timestamp::now() });
                let patch = json!([{ "op": "replace", "path": "/status/conditions/3", "value": ready }]);
                let node = name((round * count + number) % bench.nodes);
                bench.api.patch(&format!("/api/v1/nodes/{node}/status"), &patch).assert_ok();
            });
        });
        // If the apiserver fell behind, the same work was spread over more time.
        percent * (started.elapsed().as_secs_f64() / SECONDS as f64).max(1.0)
    };
    let percent = Samples((0..sized(3, 1)).map(round).collect());
    results.against(&format!("{rate} heartbeats a second, % of a core"), &percent, AtMost(5.0));
    let writes =
        ["ok", "conflict", "error"].map(|result| guard.0.metric(&format!("node_writes_total{{result=\"{result}\"}}")));
    results.against("Node writes by the guard meanwhile", &writes.iter().sum::<f64>().into(), AtMost(0.0));
}
