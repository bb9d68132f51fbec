//! The shipped dashboard, with a stand-in for Grafana: it fills in variables, and applies thresholds and mappings.

use std::{collections::BTreeMap, fs, iter, process::Command};

use super::{FILES, query};
use crate::{
    lab::process::{output_of, tool},
    prelude::*,
};

pub struct Dashboard(Value);

impl Dashboard {
    /// Where the metrics have no `cluster` label, the variable is empty.
    pub fn of_cluster(cluster: &str) -> Self {
        let text = fs::read_to_string(format!("{FILES}/dashboard.json")).unwrap();
        Self(serde_json::from_str(&text.replace("$cluster", cluster).replace("$__rate_interval", "1m")).unwrap())
    }

    pub fn expressions(&self) -> Vec<String> {
        let targets = self.panels().flat_map(|panel| children(panel, "targets"));
        targets.map(|target| target["expr"].as_str().unwrap().to_owned()).collect()
    }

    pub fn tiles(&self) -> Vec<&Value> {
        self.panels().filter(|panel| panel["type"] == "stat").collect()
    }

    /// Its colour and text now, such as "green Guarding".
    pub fn tile(&self, title: &str) -> String {
        let tile = self.panel(title);
        let series = query(expression_of(tile));
        look_of(tile, series.first().map(|series| series["value"][1].as_str().unwrap().parse().unwrap()))
    }

    /// The tiles that are neither green nor, like the apiservers' versions, a neutral blue.
    pub fn warnings(&self) -> Vec<String> {
        let titles = self.tiles().into_iter().map(|tile| tile["title"].as_str().unwrap());
        titles
            .map(|title| (title, self.tile(title)))
            .filter(|(_, look)| !look.starts_with("green") && !look.starts_with("blue"))
            .map(|(title, look)| format!("{title}: {look}"))
            .collect()
    }

    /// The rows of the table of pools.
    pub fn pools(&self) -> Vec<String> {
        let row = |series: &Value| {
            let labels = &series["metric"];
            let cells = [&labels["pool"], &labels["minor"], &labels["standing"], &series["value"][1]];
            cells.map(|cell| cell.as_str().unwrap()).join(" ")
        };
        let mut rows: Vec<_> = query(expression_of(self.panel("Pools in trouble"))).iter().map(row).collect();
        rows.sort();
        rows
    }

    /// With those in a folded row.
    fn panels(&self) -> impl Iterator<Item = &Value> {
        children(&self.0, "panels").flat_map(|panel| iter::once(panel).chain(children(panel, "panels")))
    }

    fn panel(&self, title: &str) -> &Value {
        self.panels().find(|panel| panel["title"] == title).unwrap_or_else(|| panic!("no panel is called {title}"))
    }
}

fn children<'a>(parent: &'a Value, key: &str) -> impl Iterator<Item = &'a Value> + use<'a> {
    parent[key].as_array().into_iter().flatten()
}

fn expression_of(panel: &Value) -> &str {
    panel["targets"][0]["expr"].as_str().unwrap()
}

/// With no value, Grafana takes the colour of the first step, which has no threshold.
fn look_of(tile: &Value, value: Option<f64>) -> String {
    let settings = &tile["fieldConfig"]["defaults"];
    let is_reached = |step: &&Value| step["value"].as_f64() <= value;
    let step = settings["thresholds"]["steps"].as_array().unwrap().iter().rfind(is_reached).unwrap();
    let text = match value.map(|value| value.to_string()) {
        Some(number) => settings["mappings"][0]["options"][&number]["text"].as_str().unwrap_or(&number).to_owned(),
        None => settings["noValue"].as_str().unwrap().to_owned(),
    };
    format!("{} {text}", step["color"].as_str().unwrap())
}

#[test]
fn what_is_not_folded_fits_one_screen() {
    // Grafana gives each unit of height 38 pixels, and its own bars take about 150 of a laptop's 800.
    const UNITS: u64 = 17;
    for panel in children(&Dashboard::of_cluster("").0, "panels") {
        let [top, height] = ["y", "h"].map(|key| panel["gridPos"][key].as_u64().unwrap());
        assert!(top + height <= UNITS && (panel["type"] != "row" || panel["collapsed"] == true), "{}", panel["title"]);
    }
}

#[test]
fn the_first_tile_shows_the_worst_that_is_true_of_any_replica() {
    // Worst last. Each adds a series to those before it, for a second replica beside a healthy one.
    let faults = [
        ("leader{pod=\"b\"}", 0, "green Guarding"),
        ("view{pod=\"b\", state=\"settling\"}", 1, "yellow Not releasing yet"),
        ("breaker_open{pod=\"b\"}", 1, "orange Breaker open"),
        ("mode{pod=\"b\", mode=\"audit\"}", 1, "orange Only auditing"),
        ("paused{pod=\"b\"}", 1, "orange Paused"),
        ("bind_check_failing{pod=\"b\"}", 1, "orange Binds unchecked"),
        ("overdue_holds{pod=\"b\"}", 2, "red Taints missing"),
        ("leader{pod=\"a\"}", 0, "red No leader"),
        ("canary_ok{pod=\"b\"}", 0, "red Webhook not reached"),
        ("view{pod=\"b\", state=\"blind\"}", 1, "red Blind"),
    ];
    let mut values = BTreeMap::from([
        ("build_info{pod=\"a\"}", 1),
        ("leader{pod=\"a\"}", 1),
        ("canary_ok{pod=\"a\"}", 1),
        ("contested_holds{pod=\"b\"}", 0),
    ]);
    let dashboard = Dashboard::of_cluster("");
    let tile = dashboard.panel("Guard");
    let cases = faults.map(|(series, value, look)| {
        values.insert(series, value);
        let input =
            |(series, value)| json!({ "series": format!("kube_skew_guard_{series}"), "values": format!("{value}") });
        let code = (0..20).find(|code| look_of(tile, Some(f64::from(*code))) == look).expect(look);
        json!({
            "name": look, "interval": "1m", "input_series": values.iter().map(input).collect::<Vec<_>>(),
            "promql_expr_test": [{ "expr": expression_of(tile), "exp_samples": [{ "labels": "{}", "value": code }] }],
        })
    });
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, json!({ "tests": cases }).to_string()).unwrap();
    output_of(Command::new(tool("bin/promtool")).args(["test", "rules"]).arg(file.path()));
}
