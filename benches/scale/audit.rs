//! Counts requests from the apiservers' audit logs.

use std::{collections::BTreeMap, fs};

use serde_json::{Value, json};

use crate::lab::{self, Lab, apiserver::Apiserver, versions::OLD};

pub const GUARD: &str = "system:serviceaccount:kube-skew-guard:kube-skew-guard";
pub const SCHEDULER: &str = "system:kube-scheduler";

/// One that logs each request of these two users once, as it arrives.
pub fn audited_apiserver(lab: &Lab, number: u8) -> Apiserver {
    let policy = json!({
        "apiVersion": "audit.k8s.io/v1", "kind": "Policy", "omitStages": ["ResponseStarted", "ResponseComplete"],
        "rules": [{ "level": "Metadata", "users": [GUARD, SCHEDULER] }],
    });
    lab::write("audit.json", policy.to_string());
    let log = format!("--audit-log-path=audit-{number}.log");
    lab.apiserver_with(number, OLD, &["--audit-policy-file=audit.json", &log])
}

/// The user's requests to apiservers 1 to 3 while `work` runs, a minute, by what they are for.
pub fn requests_a_minute(user: &str, work: impl FnOnce()) -> BTreeMap<String, f64> {
    let started = jiff::Timestamp::now();
    work();
    let period = started..jiff::Timestamp::now();
    let minutes = period.end.duration_since(started).as_secs_f64() / 60.0;
    let logs = [1, 2, 3].map(|number| fs::read_to_string(lab::path(&format!("audit-{number}.log"))).unwrap());
    // The last line may be half written, and is then from after the period.
    let lines = logs.iter().flat_map(|log| log.split_inclusive('\n')).filter(|line| line.ends_with('\n'));
    let mut rates = BTreeMap::new();
    for request in lines.map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let time = request["requestReceivedTimestamp"].as_str().unwrap().parse().unwrap();
        if request["user"]["username"] == user && period.contains(&time) {
            *rates.entry(purpose(&request)).or_default() += 1.0 / minutes;
        }
    }
    assert!(!rates.is_empty(), "the audit logs have no request from {user}");
    rates
}

fn purpose(request: &Value) -> String {
    match request["objectRef"]["resource"].as_str() {
        _ if request["verb"] == "watch" => "watches",
        Some(resource) => resource,
        None => request["requestURI"].as_str().unwrap().split('?').next().unwrap(),
    }
    .to_owned()
}
