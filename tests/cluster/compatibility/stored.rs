//! This build takes over a cluster as a release left it.

use std::{fs, path::Path};

use super::{EVENTS, POLICY, RELEASES, assert_includes, hide, refused_machine, release};
use crate::{
    lab::guard::{HISTORY, LEASE, NAMESPACE, WEBHOOKS},
    prelude::*,
};

#[test]
fn all_that_a_release_stored_is_still_read() {
    isolated(|| {
        let lab = Lab::new();
        let (old, _new) = (lab.apiserver_with(1, "1.33", &[DRAINS_FOR_LONG]), lab.apiserver(2, "1.34"));
        hide(&lab, &old);
        lab.install();
        for commit in RELEASES {
            println!("taking over from {commit}");
            take_over_from(&lab, &release(commit));
            for kind in ["secrets", "configmaps"] {
                lab.api.delete(&format!("{NAMESPACE}/{kind}")).assert_ok();
            }
            for path in [LEASE, "/api/v1/nodes", EVENTS] {
                lab.api.delete(path).assert_ok();
            }
        }
    });
}

fn take_over_from(lab: &Lab, release: &Path) {
    let fixture = |name: &str| serde_json::from_slice::<Value>(&fs::read(release.join(name)).unwrap()).unwrap();
    let create =
        |path: &str, object: &Value| lab.api.post(&format!("{path}?fieldManager=kube-skew-guard"), object).json();
    let nodes: Vec<_> = fixture("nodes.json").as_array().unwrap().iter().map(|n| create("/api/v1/nodes", n)).collect();
    let held: Vec<_> = nodes.iter().filter(|node| marks(node) == 3).collect();
    assert!(held.len() >= 6);
    let secret = create(&format!("{NAMESPACE}/secrets"), &fixture("test-only-secret.json"));
    // A refusal counts only while it is recent.
    let refusal = create(EVENTS, &with(fixture("refusal.json"), json!({ "lastTimestamp": jiff::Timestamp::now() })));
    create(&format!("{NAMESPACE}/configmaps"), &fixture("status.json"));

    let history = release
        .join("history.json")
        .exists()
        .then(|| create(&format!("{NAMESPACE}/configmaps"), &fixture("history.json")));

    // The commands tell from these objects what the release's own commands told.
    let (now, mut before) = (lab.cli("status -o json").json(), fixture("status-output.json"));
    before["refusedJoins"][0]["lastSeen"] = refusal["lastTimestamp"].clone();
    let no_longer_shown = json!({ "taintPrefix": null, "auto": null, "tooOldAuto": null });
    before = with(before, json!({ "guard": { "policy": no_longer_shown } }));
    let from_what_is_stored = ["source", "view", "window", "guard", "guardState", "refusedJoins", "refusedMachines"];
    for field in from_what_is_stored.into_iter().filter(|field| before.get(field).is_some()) {
        assert_includes(&now[field], &before[field]);
    }
    for before in before["nodes"].as_array().unwrap() {
        let now = now["nodes"].as_array().unwrap().iter().find(|node| node["name"] == before["name"]).unwrap();
        assert_includes(now, &with(before.clone(), json!({ "reason": null })));
    }

    // Only the stored view tells of the old apiserver. Without it, the nodes that are too new would be released.
    let guard = lab.first_replica(&POLICY);
    guard.wait_for_metric("leader", 1);
    assert_eq!(guard.metric("window_max_minor"), 33.0);
    let hold = |node: &Value| {
        let kinds: Vec<_> = taints(node).iter().map(|taint| taint.split_once('=').unwrap().1.to_owned()).collect();
        (kinds, node["metadata"]["labels"]["kube-skew-guard/held"].clone(), marks(node))
    };
    throughout(GRACE, "each hold keeps its kind", || {
        held.iter().all(|node| hold(&lab.api.node(name_of(node))) == hold(node))
    });

    until("holds under a custom prefix have the guard's own keys", || {
        !lab.api.items("/api/v1/nodes").iter().flat_map(taints).any(|taint| taint.starts_with("example.com/"))
    });
    if let Some(history) = &history {
        assert_history_goes_on(lab, history);
    }

    assert_eq!(lab.api.read(&format!("{NAMESPACE}/secrets/kube-skew-guard-tls"))["data"], secret["data"]);
    for webhook in WEBHOOKS {
        assert_eq!(lab.api.read(webhook)["webhooks"][0]["clientConfig"]["caBundle"], secret["data"]["ca.crt"]);
    }

    assert_eq!(lab.api.register(&refused_machine()).status, 400);
    let series = || lab.api.read(&format!("{EVENTS}/{}", name_of(&refusal)));
    until("the machine's series goes on", || series()["count"].as_u64() > refusal["count"].as_u64());
    assert_eq!(series()["firstTimestamp"], refusal["firstTimestamp"]);

    let pause = fixture("pause.json");
    let status = format!("{NAMESPACE}/configmaps/kube-skew-guard-status");
    lab.api.patch(&status, &json!({ "metadata": { "annotations": pause } })).assert_ok();
    lab.api.wait_until_all_are_released();
    assert_eq!(lab.cli("status -o json").json()["pausedUntil"], pause["kube-skew-guard/paused-until"]);
    let status = lab.cli("status").expect(1, &["capacity"]);
    if let Some(user) = pause["kube-skew-guard/paused-by"].as_str() {
        status.expect(1, &[&format!("by {user}")]);
    }

    drop(guard);
    if release.join("status-auto.json").exists() {
        let path = format!("{NAMESPACE}/configmaps/kube-skew-guard-status?fieldManager=kube-skew-guard");
        lab.api.patch(&path, &json!({ "data": fixture("status-auto.json")["data"] })).assert_ok();
        assert_eq!(lab.cli("status -o json").json()["guard"]["policy"]["mode"], "auto");
    }
}

/// The guard adds to it and loses nothing, and the command shows it all.
fn assert_history_goes_on(lab: &Lab, stored: &Value) {
    let read =
        |stored: &Value| serde_json::from_str::<Value>(stored["data"]["history.json"].as_str().unwrap()).unwrap();
    let own_entry = format!("guard {} runs", env!("CARGO_PKG_VERSION"));
    until("this build has written the history", || lab.api.get(HISTORY).text.contains(&own_entry));
    let (before, shown) = (read(stored), lab.cli("history -o json").json());
    for entry in before["entries"].as_array().unwrap() {
        let is_it = |now: &&Value| ["time", "kind", "pool", "address"].iter().all(|field| now[field] == entry[field]);
        let now = shown["entries"].as_array().unwrap().iter().filter(is_it).find(|now| now["ends"] == entry["ends"]);
        // A spell may go on.
        let moving = if entry["last"].is_null() {
            json!({})
        } else {
            json!({ "last": null, "count": null, "message": null, "machines": null, "minors": null })
        };
        assert_includes(now.unwrap_or_else(|| panic!("{entry} is not in {shown:#}")), &with(entry.clone(), moving));
    }
    let names = |history: &Value| {
        history["pools"].as_array().unwrap().iter().map(|pool| pool["name"].clone()).collect::<Vec<_>>()
    };
    let now = names(&read(&lab.api.read(HISTORY)));
    assert!(names(&before).iter().all(|name| now.contains(name)) && !now.is_empty(), "{now:?}");
}
