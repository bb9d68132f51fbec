//! The shipped rules and dashboard, on real Prometheus, Alertmanager and vmalert.

mod chart;
mod dashboard;

use std::{collections::BTreeSet, fs, process::Command, sync::mpsc, thread};

use dashboard::Dashboard;

use crate::{
    lab::{
        self,
        api::Api,
        guard::admin_port,
        process::{Process, output_of, tool},
    },
    prelude::*,
};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/manifests/chart/files");

#[test]
fn every_rule_has_passing_promtool_tests_and_a_runbook_section() {
    let repository = env!("CARGO_MANIFEST_DIR");
    let tests: Vec<_> =
        fs::read_dir(format!("{repository}/tests/alerts")).unwrap().map(|entry| entry.unwrap().path()).collect();
    output_of(Command::new(tool("bin/promtool")).args(["test", "rules"]).args(&tests));

    let runbook = fs::read_to_string(format!("{repository}/docs/runbook.md")).unwrap();
    let cases: Vec<Value> =
        tests.iter().flat_map(|path| all(&yaml(path.to_str().unwrap()), "tests", "promql_expr_test")).collect();
    for rule in rules() {
        let name = rule["alert"].as_str().unwrap();
        let reason = rule["labels"]["reason"].as_str();
        let selector =
            format!("\"{name}\"{}", reason.map(|reason| format!(", reason=\"{reason}\"")).unwrap_or_default());
        let fires = |case: &Value| case["exp_samples"].as_array().is_some_and(|alerts| !alerts.is_empty());
        let outcomes: Vec<bool> =
            cases.iter().filter(|case| case["expr"].as_str().unwrap().contains(&selector)).map(fires).collect();
        assert!(outcomes.contains(&true) && outcomes.contains(&false), "{selector} needs a firing and a silent test");
        assert!(runbook.contains(&format!("\n## {name}\n")), "{name} has no runbook section");
        assert!(reason.is_none_or(|reason| runbook.contains(&format!("\n| `{reason}` |"))), "{selector} has no row");
    }
}

/// A family is served only once it has a series, so the guard must have Nodes and have refused a machine.
fn assert_the_reference_lists_exactly_the_metrics_of(guard: &Guard) {
    let scrape = guard.admin.get("/metrics").text;
    let served: BTreeSet<_> =
        scrape.lines().filter_map(|line| line.strip_prefix("# TYPE kube_skew_guard_")?.split(' ').next()).collect();
    let reference = include_str!("../../docs/reference.md").lines();
    let listed = reference.filter_map(|line| line.strip_prefix("| `kube_skew_guard_")?.split('`').next()).collect();
    assert_eq!(served, listed);
}

pub fn yaml(path: &str) -> Value {
    serde_saphyr::from_str(&fs::read_to_string(path).unwrap()).unwrap()
}

/// Every `document[outer][*][inner][*]`.
pub fn all(document: &Value, outer: &str, inner: &str) -> Vec<Value> {
    document[outer]
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|item| item[inner].as_array().cloned().unwrap_or_default())
        .collect()
}

fn rules() -> Vec<Value> {
    all(&yaml(&format!("{FILES}/alerts.yaml")), "groups", "rules")
}

/// Each alert that Alertmanager sends.
fn receiver() -> mpsc::Receiver<Value> {
    let (sender, alerts) = mpsc::channel();
    let take = async move |body: String| {
        for alert in serde_json::from_str::<Value>(&body).unwrap()["alerts"].as_array().unwrap() {
            sender.send(alert.clone()).unwrap();
        }
    };
    thread::spawn(|| {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:9099").await.unwrap();
            axum::serve(listener, axum::Router::new().fallback(take)).await
        })
    });
    alerts
}

/// Prometheus sends its alerts to Alertmanager. vmalert reads from Prometheus, and keeps its own.
fn monitoring() -> [Process; 3] {
    let targets = [1, 2].map(|number| format!("127.0.0.1:{}", admin_port(number)));
    let job = json!({ "job_name": "kube-skew-guard", "static_configs": [{ "targets": targets, "labels": { "site": "lab" } }] });
    let prometheus = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [format!("{FILES}/alerts.yaml")],
        "scrape_configs": [job],
        "alerting": { "alertmanagers": [{ "static_configs": [{ "targets": ["127.0.0.1:9093"] }] }] },
    });
    let alertmanager = json!({
        "route": { "receiver": "test", "group_wait": "0s", "group_interval": "1s" },
        "receivers": [{ "name": "test", "webhook_configs": [{ "url": "http://127.0.0.1:9099/", "send_resolved": true }] }],
    });
    let start = |name: &str, config: Value, flags: &[&str]| {
        let mut command = Command::new(tool(&format!("bin/{name}")));
        command.arg("--config.file").arg(lab::write(&format!("{name}.yaml"), config.to_string()));
        Process::start(name, command.args(flags).current_dir(lab::ROOT))
    };
    let mut vmalert = Command::new(tool("bin/vmalert"));
    vmalert
        .arg(format!("-rule={FILES}/alerts.yaml"))
        .args(["-httpListenAddr=127.0.0.1:8880", "-evaluationInterval=1s"]);
    // It insists on a notifier. This path leads nowhere.
    vmalert.args(["-datasource.url=http://127.0.0.1:9090", "-notifier.url=http://127.0.0.1:9093/unused"]);
    [
        Process::start("vmalert", &mut vmalert),
        start("alertmanager", alertmanager, &["--storage.path=alerts", "--cluster.listen-address="]),
        start("prometheus", prometheus, &["--storage.tsdb.path=series", "--rules.alert.resend-delay=2s"]),
    ]
}

/// The series that the lab's Prometheus finds now.
fn query(expression: &str) -> Vec<Value> {
    let parameters = form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
    let answer = Api::plain("127.0.0.1:9090").read(&format!("/api/v1/query?{parameters}"));
    answer["data"]["result"].as_array().unwrap().clone()
}

/// Once it has evaluated every rule without an error.
fn firing_in_vmalert() -> Option<Value> {
    let vmalert = Api::plain("127.0.0.1:8880");
    let rules = all(&vmalert.read("/api/v1/rules")["data"], "groups", "rules");
    let alerts = vmalert.read("/api/v1/alerts")["data"]["alerts"].take();
    let firing = alerts.as_array()?.iter().find(|alert| alert["state"] == "firing").cloned();
    firing.filter(|_| rules.iter().all(|rule| rule["health"] == "ok"))
}

#[test]
fn a_wrong_pool_reaches_a_receiver_and_the_dashboard_follows_it() {
    isolated(|| {
        let lab = Lab::new();
        let (alerts, _monitoring) = (receiver(), monitoring());
        let mut apiserver = lab.apiserver(1, OLD);
        let guards = lab.two_guards(&["--max-join-holds=3"]);
        let in_gpu = |name: String, minor| labelled(node(&name, minor), "eks.amazonaws.com/nodegroup", "gpu");
        for number in 1..=10 {
            lab.api.register(&in_gpu(format!("good-{number}"), OLD)).assert_ok();
        }
        let dashboard = Dashboard::of_cluster("");
        until_equal(|| query("kube_skew_guard_view{state=\"settled\"} == 1").len(), 2);
        until_equal(|| dashboard.warnings(), [""; 0]);
        assert_eq!(["Guard", "Mode"].map(|title| dashboard.tile(title)), ["green Guarding", "green auto"]);
        until_equal(|| dashboard.tile("Usable workers"), "green 10");

        let early: Vec<_> = (1..=7).map(|number| in_gpu(format!("early-{number}"), NEW)).collect();
        let (held, refused) = early.split_at(3);
        held.iter().for_each(|machine| lab.api.register(machine).assert_ok());
        guards.iter().for_each(|guard| guard.wait_for_metric("join_holds", 3));
        until_equal(|| dashboard.warnings(), ["Held nodes: orange 3"]);
        for machine in refused {
            assert_eq!(lab.api.register(machine).status, 400);
            guards.iter().for_each(|guard| assert_eq!(guard.review("/nodes", machine)["allowed"], false));
        }
        until_equal(|| query("kube_skew_guard_pool_refused_machines == 4").len(), 2);
        assert_eq!(dashboard.warnings(), ["Held nodes: orange 3", "Refused machines: orange 4"]);
        assert_eq!(dashboard.pools(), [format!("gpu {NEW} held 3"), format!("gpu {NEW} refused 4")]);

        let next_alert = || eventually("an alert arrives", || alerts.try_recv().ok());
        let alert = next_alert();
        let labels = json!({
            "alertname": "KubeSkewGuardJoinsRejected", "severity": "warning", "pool": "gpu", "minor": NEW,
            "job": "kube-skew-guard", "namespace": "kube-skew-guard", "site": "lab",
        });
        assert_eq!((&alert["labels"], &alert["status"]), (&labels, &json!("firing")));
        // Prometheus may have come between two refusals, so their count is left out.
        let ending = format!("(kubelet {NEW}). The apiservers run {OLD}. Run `kube-skew-guard explain 'pool/gpu'`.");
        for alert in [alert, eventually("vmalert fires", firing_in_vmalert)] {
            let description = alert["annotations"]["description"].as_str().unwrap();
            assert!(description.starts_with("3 held in pool gpu") && description.ends_with(&ending), "{description}");
            assert_eq!(with(alert["labels"].clone(), json!({ "alertgroup": null })), labels);
        }
        assert_eq!(query("ALERTS{alertstate=\"firing\"}").len(), 1, "two replicas must give one alert");
        assert_the_reference_lists_exactly_the_metrics_of(&guards[0]);

        let expressions = dashboard.expressions();
        assert!(expressions.len() > 10);
        for expression in &expressions {
            until(&format!("{expression} has data"), || !query(expression).is_empty());
        }
        let everything = json!([expressions, rules()]).to_string().replace("\\n", " ");
        for name in everything.split(|c: char| !c.is_alphanumeric() && c != '_') {
            assert!(!name.starts_with("kube_skew_guard_") || !query(name).is_empty(), "there is no metric {name}");
        }
        let elsewhere = Dashboard::of_cluster("elsewhere");
        let mut with_data = elsewhere.expressions();
        with_data.retain(|expression| !query(expression).is_empty());
        assert_eq!(with_data.len(), 1, "only the first tile has something to say of another cluster: {with_data:?}");
        assert_eq!(elsewhere.tile("Guard"), "red Down");

        apiserver.restart_as(NEW);
        for machine in refused {
            until("the machine joins", || lab.api.register(machine).is_ok());
        }
        let alert = next_alert();
        assert_eq!((&alert["labels"], &alert["status"]), (&labels, &json!("resolved")));
        until_equal(|| dashboard.warnings(), [""; 0]);

        drop(guards);
        until_equal(|| dashboard.tile("Guard"), "red Down");
        assert_eq!(dashboard.warnings().len(), dashboard.tiles().len());
        assert!(dashboard.warnings()[1..].iter().all(|tile| tile.ends_with(": gray No data")));

        let _guard = lab.first_replica(&["--mode=audit"]);
        lab.api.register(&in_gpu("unchecked".to_owned(), NEW_PLUS_1)).assert_ok();
        let expected = ["Guard: orange Only auditing", "Mode: orange audit", "Outside, not held: orange 1"];
        until_equal(|| dashboard.warnings(), expected);
        assert_eq!(dashboard.pools(), [format!("gpu {NEW_PLUS_1} audited 1")]);
    });
}
