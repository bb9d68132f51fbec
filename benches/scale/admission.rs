//! Binds through the real apiserver, while the guard checks them. Each contender admits one namespace, so nothing is reconfigured between rounds.

use std::time::Instant;

use serde_json::{Value, json};

use crate::{
    fleet::{Bench, Running, SUBJECT, in_parallel, name},
    lab::{
        self,
        apiserver::address,
        guard::WEBHOOKS,
        pods::{binding, pod},
        process::Process,
        versions::{NEW, OLD, OLD_RELEASE},
        wait::until,
    },
    load::latencies,
    peers,
    results::{
        Results,
        Target::{AtLeast, AtMost},
    },
    samples::{Samples, interleaved, rounds},
    size::sized,
};

const CONTENDERS: [&str; 4] = ["none", "floor", "guard", "policy"];
pub const TITLES: [&str; 4] = ["no admission", "floor", "guard, checking", "ValidatingAdmissionPolicy"];
pub const POLICIES: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies";
const BINDINGS: &str = "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings";
/// Each contender follows each once. Turns by the request share out the apiserver's garbage collections evenly.
const TURNS: [usize; 16] = [0, 0, 1, 0, 2, 0, 3, 1, 1, 2, 1, 3, 2, 2, 3, 3];
const PODS_A_ROUND: usize = 100;
/// No such Node exists, or the scheduler would keep choosing it.
pub const HELD_BY_POLICY: &str = "held-by-policy";

fn pods(contender: usize) -> String {
    format!("/api/v1/namespaces/{}/pods", CONTENDERS[contender])
}

/// All four, each shown to be in force.
fn set_up(bench: &Bench) -> (Running, Process) {
    let (guard, mut floor) = (bench.guard(), peers::floor());
    let api = &bench.api;
    if api.get("/api/v1/namespaces/floor").status == 404 {
        let only = |namespace: &str| json!({ "matchLabels": { "kubernetes.io/metadata.name": namespace }, "matchExpressions": [] });
        let scoped = |namespace| json!({ "namespaceSelector": only(namespace), "failurePolicy": "Fail" });
        for (contender, namespace) in CONTENDERS.into_iter().enumerate() {
            api.post("/api/v1/namespaces", &json!({ "metadata": { "name": namespace } })).assert_ok();
            api.post(
                &format!("/api/v1/namespaces/{namespace}/serviceaccounts"),
                &json!({ "metadata": { "name": "default" } }),
            )
            .assert_ok();
            let gated = json!({ "spec": { "schedulerName": "nobody" } });
            api.post(&pods(contender), &lab::nodes::with(pod("p"), gated)).assert_ok();
        }
        bench.floor_webhook(WEBHOOKS[1], "/binds", scoped("floor"));
        let mut own = api.read(WEBHOOKS[1]);
        json_patch::merge(&mut own["webhooks"][0], &scoped("guard"));
        api.put(WEBHOOKS[1], &own).assert_ok();
        peer_policy(only("policy")).iter().for_each(|(collection, object)| api.post(collection, object).assert_ok());
    }
    let bind = |contender: usize, node: &str| {
        api.post(&format!("{}/p/binding?dryRun=All", pods(contender)), &binding("p", node))
    };
    api.change_kubelet(&name(1), NEW);
    until("the guard denies", || bind(2, &name(1)).text.contains("is held"));
    until("the policy denies", || bind(3, HELD_BY_POLICY).text.contains("is held"));
    api.change_kubelet(&name(1), OLD_RELEASE);
    api.wait_until_released(&name(1));
    floor.kill();
    until("the floor is called", || bind(1, SUBJECT).status == 500);
    (guard, peers::floor())
}

/// Each object with its collection. A policy cannot see the apiservers or the Nodes, so it is handed the held ones. They
/// are written into it, which is its cheapest form, and leaves the apiserver no parameters to load when it is made again.
pub fn peer_policy(namespaces: Value) -> Vec<(String, Value)> {
    let rule = json!({ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding", "bindings"] });
    let policy = json!({
        "matchConstraints": { "resourceRules": [rule], "namespaceSelector": namespaces },
        "validations": [{ "expression": format!("!(object.target.name in ['{HELD_BY_POLICY}'])"), "message": "the node is held" }],
    });
    let binding = json!({ "policyName": "peer", "validationActions": ["Deny"] });
    let object = |spec| json!({ "metadata": { "name": "peer" }, "spec": spec });
    vec![(POLICIES.to_owned(), object(policy)), (BINDINGS.to_owned(), object(binding))]
}

pub fn latency(bench: &mut Bench, results: &Results) {
    let _servers = set_up(bench);
    let body = lab::write("binding.json", binding("p", SUBJECT).to_string());
    let urls = TURNS.map(|contender| format!("https://{}{}/p/binding?dryRun=All", address(1), pods(contender)));
    let mut samples: [[Samples; 2]; 4] = Default::default();
    for _round in rounds(60) {
        let mut times: [Samples; 4] = Default::default();
        for (contender, time) in TURNS.iter().cycle().zip(latencies(&urls, &body, sized(8000, 160))) {
            times[*contender].0.push(time);
        }
        for ([p50, p99], times) in samples.iter_mut().zip(times) {
            p50.0.push(times.median());
            p99.0.push(times.quantile(0.99));
        }
    }
    for (index, (percentile, limit)) in [("p50", 1.05), ("p99", 1.1)].into_iter().enumerate() {
        for (title, samples) in TITLES.iter().zip(&samples) {
            results.figure(&format!("Bind latency {percentile}, {title}, µs"), &samples[index]);
        }
        results.against(
            &format!("Bind latency {percentile}, guard while checking ÷ floor"),
            &samples[2][index].over(&samples[1][index]),
            AtMost(limit),
        );
    }
}

/// In a small cluster. There a bind is a larger share of the scheduler's work, and the garbage collections of a large
/// heap, each as long as a round, do not drown a difference of a few percent.
pub fn scheduler(bench: &mut Bench, results: &Results) {
    let _servers = set_up(bench);
    let scheduler = bench.lab.scheduler(OLD);
    let round = |contender: usize| {
        // The pods are all there before the scheduler sees one, so that making them is not what is timed.
        scheduler.freeze();
        in_parallel(8, 0..PODS_A_ROUND, |number| {
            assert!(bench.api.post(&pods(contender), &pod(&format!("p{number}"))).is_ok())
        });
        let mut binds = bench.api.changes(&pods(contender), "fieldSelector=spec.nodeName!=");
        scheduler.thaw();
        binds.next().unwrap();
        let started = Instant::now();
        binds.nth(PODS_A_ROUND - 2).unwrap();
        let rate = (PODS_A_ROUND - 1) as f64 / started.elapsed().as_secs_f64();
        assert!(bench.api.delete(&format!("{}?fieldSelector=spec.nodeName!=", pods(contender))).is_ok());
        [rate]
    };
    // The first round also fills the scheduler's caches.
    round(0);
    let all: [_; 4] = interleaved(20, round);
    for (title, [samples]) in TITLES.iter().zip(&all) {
        results.figure(&format!("Scheduler with {} Nodes, {title}, pods a second", bench.nodes), samples);
    }
    results.figure("Scheduler, guard while checking ÷ no admission", &all[2][0].over(&all[0][0]));
    // Most of the time goes to the pair that has a target.
    let [[floor], [guard]] = interleaved(170, |contender| round(contender + 1));
    results.against_with_interval("Scheduler, guard while checking ÷ floor", &guard.over(&floor), AtLeast(0.95));
}
