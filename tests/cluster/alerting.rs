//! The shipped rules and dashboard, on real Prometheus and Alertmanager.

use std::{collections::BTreeSet, fs, process::Command, sync::mpsc, thread};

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
        let fires = |case: &Value| case["exp_samples"].as_array().is_some_and(|alerts| !alerts.is_empty());
        let outcomes: Vec<bool> = cases
            .iter()
            .filter(|case| case["expr"].as_str().unwrap().contains(&format!("\"{name}\"")))
            .map(fires)
            .collect();
        assert!(outcomes.contains(&true) && outcomes.contains(&false), "{name} needs a firing and a silent test");
        assert!(runbook.contains(&format!("\n## {name}\n")), "{name} has no runbook section");
    }
}

#[test]
fn the_reference_lists_exactly_the_metrics_that_a_guard_serves() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let scrape = lab.guard(&[]).admin.get("/metrics").text;
        let served: BTreeSet<_> =
            scrape.lines().filter_map(|line| line.strip_prefix("# TYPE kube_skew_guard_")?.split(' ').next()).collect();
        let reference = include_str!("../../docs/reference.md").lines();
        let listed = reference.filter_map(|line| line.strip_prefix("| `kube_skew_guard_")?.split('`').next()).collect();
        assert_eq!(served, listed);
    });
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

/// Each alert that Alertmanager sends, as its name and status.
fn receiver() -> mpsc::Receiver<(Value, Value)> {
    let (sender, alerts) = mpsc::channel();
    let take = async move |body: String| {
        for alert in serde_json::from_str::<Value>(&body).unwrap()["alerts"].as_array().unwrap() {
            sender.send((alert["labels"]["alertname"].clone(), alert["status"].clone())).unwrap();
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

fn monitoring() -> [Process; 2] {
    let targets = [1, 2].map(|number| format!("127.0.0.1:{}", admin_port(number)));
    let prometheus = json!({
        "global": { "scrape_interval": "1s", "evaluation_interval": "1s" },
        "rule_files": [format!("{FILES}/alerts.yaml")],
        "scrape_configs": [{ "job_name": "kube-skew-guard", "static_configs": [{ "targets": targets }] }],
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
    [
        start("alertmanager", alertmanager, &["--storage.path=alerts", "--cluster.listen-address="]),
        start("prometheus", prometheus, &["--storage.tsdb.path=series", "--rules.alert.resend-delay=2s"]),
    ]
}

#[test]
fn a_refused_join_reaches_a_receiver_and_resolves_and_every_dashboard_query_runs() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let guards = lab.two_guards(&["--mode=reject"]);
        lab.api.join_fleet(1, OLD);
        let (alerts, _monitoring, prometheus) = (receiver(), monitoring(), Api::plain("127.0.0.1:9090"));
        let query = |expression: &str| {
            let parameters = form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
            prometheus.read(&format!("/api/v1/query?{parameters}"))["data"]["result"].as_array().unwrap().len()
        };
        until_equal(|| query("kube_skew_guard_rejected_joins_total == 0"), 2);

        let machine = node("early", NEW);
        assert_eq!(lab.api.register(&machine).status, 400);
        let next_alert = || eventually("an alert arrives", || alerts.try_recv().ok());
        assert_eq!(next_alert(), (json!("KubeSkewGuardJoinsRejected"), json!("firing")));
        guards.iter().for_each(|guard| assert_eq!(guard.review("/nodes", &machine)["allowed"], false));
        until_equal(|| query("kube_skew_guard_refused_machines == 1"), 2);
        assert_eq!(query("ALERTS{alertstate=\"firing\"}"), 1, "two replicas must give one alert");

        apiserver.restart_as(NEW);
        until("the machine joins", || lab.api.register(&machine).is_ok());
        assert_eq!(next_alert(), (json!("KubeSkewGuardJoinsRejected"), json!("resolved")));

        let dashboard = serde_json::from_slice(&fs::read(format!("{FILES}/dashboard.json")).unwrap()).unwrap();
        let targets = all(&dashboard, "panels", "targets");
        assert!(targets.len() > 10);
        for target in &targets {
            let expression = target["expr"].as_str().unwrap().replace("$__rate_interval", "1m");
            until(&format!("{expression} has data"), || query(&expression) > 0);
        }
        let expressions = json!([targets, rules().iter().map(|rule| &rule["expr"]).collect::<Vec<_>>()]).to_string();
        for name in expressions.replace("\\n", " ").split(|c: char| !c.is_alphanumeric() && c != '_') {
            assert!(!name.starts_with("kube_skew_guard_") || query(name) > 0, "there is no metric {name}");
        }
    });
}
