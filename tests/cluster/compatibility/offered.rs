//! What a build offers, as one line for each thing that a user's script or configuration may rely on.

use std::{collections::BTreeSet, fs, path::Path, process::Command};

use super::{RELEASES, REPOSITORY, cluster_in_mid_upgrade, release};
use crate::{
    alerting::{all, yaml},
    lab::process::{output_of, tool},
    prelude::*,
};

type Lines = BTreeSet<String>;

/// Changed on purpose after 4334b69. The upgrade notes say how to keep the old behaviour.
const CHANGED: [&str; 2] = ["default serve --mode taint", "argument by default --mode=taint"];
/// JSON fields whose values are words that a script compares.
const ENUMERATED: [&str; 7] = ["cause", "component", "kind", "source", "standing", "state", "view"];

#[test]
fn all_that_a_release_offered_is_still_offered() {
    isolated(|| {
        let lab = Lab::new();
        let (_apiservers, guard) = cluster_in_mid_upgrade(&lab, &[]);
        let now = offered(&lab, &guard, Path::new(REPOSITORY));
        for commit in RELEASES {
            let before = fs::read_to_string(release(commit).join("offered.txt")).unwrap();
            let lost: Vec<_> = before.lines().filter(|line| !now.contains(*line) && !CHANGED.contains(line)).collect();
            assert!(lost.is_empty(), "offered by {commit}, and no longer: {lost:#?}");
        }
    });
}

/// Needs `cluster_in_mid_upgrade`. It ends with a pause and a resume, which turn join holds into running ones.
pub fn offered(lab: &Lab, guard: &Guard, source: &Path) -> Lines {
    let chart = source.join("manifests/chart");
    [flags(lab), routes(guard), metrics(guard), alerts(&chart), values(&chart), results(lab)]
        .into_iter()
        .flatten()
        .collect()
}

fn flags(lab: &Lab) -> Lines {
    let help = |command: &str| lab.cli(format!("{command} --help").trim()).expect(0, &[]).stdout;
    let overview = help("");
    let listed = overview.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let commands = listed.filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    let mut lines = Lines::new();
    for command in commands.filter(|command| !["", "help"].contains(command)) {
        lines.insert(format!("command {command}"));
        let mut entries = vec![String::new()];
        for line in help(command).lines() {
            if line.starts_with("  -") || line.starts_with("      --") {
                entries.push(String::new());
            }
            entries.last_mut().unwrap().extend(line.split_whitespace().flat_map(|word| [word, " "]));
        }
        for entry in &entries[1..] {
            let names: Vec<_> = entry.split(' ').take_while(|word| word.starts_with('-')).collect();
            let long = names.last().unwrap();
            let between = |start: &str, end: char| Some(entry.split_once(start)?.1.split_once(end)?.0);
            lines.extend(names.iter().map(|name| format!("flag {command} {}", name.trim_end_matches(','))));
            lines.extend(between("[env: ", '=').map(|variable| format!("variable {command} {long} {variable}")));
            lines.extend(between("[default: ", ']').map(|default| format!("default {command} {long} {default}")));
        }
    }
    lines
}

fn routes(guard: &Guard) -> Lines {
    let review = crate::lab::guard::review_of(&node("probe", "1.33"));
    let admin = ["/livez", "/readyz", "/metrics"].map(|route| (route, guard.admin.get(route)));
    let webhooks = ["/nodes", "/binds"].map(|route| (route, guard.webhook.post(route, &review)));
    admin.into_iter().chain(webhooks).map(|(route, reply)| format!("route {route} {}", reply.status)).collect()
}

fn metrics(guard: &Guard) -> Lines {
    let line = |line: &str| match line.strip_prefix("# TYPE ") {
        Some(family) => Some(format!("metric {family}")),
        // The version is a label's value, and changes with each release.
        None if line.starts_with('#') || line.contains("build_info") => None,
        None => Some(format!("series {}", line.rsplit_once(' ')?.0)),
    };
    guard.admin.get("/metrics").text.lines().filter_map(line).collect()
}

fn alerts(chart: &Path) -> Lines {
    let rules = all(&yaml(chart.join("files/alerts.yaml").to_str().unwrap()), "groups", "rules");
    rules.iter().map(|rule| format!("alert {}", rule["alert"].as_str().unwrap())).collect()
}

fn values(chart: &Path) -> Lines {
    fn walk(schema: &Value, root: &Value, path: &str, lines: &mut Lines) {
        let schema = schema["$ref"].as_str().map_or(schema, |target| root.pointer(&target[1..]).unwrap());
        for (key, inner) in schema["properties"].as_object().into_iter().flatten() {
            lines.insert(format!("value {path}.{key}"));
            walk(inner, root, &format!("{path}.{key}"), lines);
        }
    }
    let (schema, mut lines) = (yaml(chart.join("values.schema.json").to_str().unwrap()), Lines::new());
    walk(&schema, &schema, "", &mut lines);

    let policy = "mode=reject,tooOldMode=audit,rejectSelector=a,exemptSelector=b,maxLag=1,maxHoldPercent=20,\
                  taintPrefix=example.com,grace=1m,silentLimit=3m,apiservers={https://192.0.2.1:6443},\
                  extraArgs={--log-level=debug},port=9443,adminPort=9080";
    for (how, set) in [("by default", "replicas=2"), ("from values", policy)] {
        let mut helm = Command::new(tool("bin/helm"));
        helm.arg("template").arg(chart).args(["-n", "guard", "-s", "templates/deployment.yaml"]);
        let rendered = output_of(helm.args(["--set", "image.repository=example.com/guard", "--set", set]));
        let objects: Vec<Value> = serde_saphyr::from_multiple(&rendered).unwrap();
        let arguments = objects.iter().find_map(|object| object.pointer("/spec/template/spec/containers/0/args"));
        let arguments = arguments.unwrap().as_array().unwrap();
        lines.extend(arguments.iter().map(|argument| format!("argument {how} {}", argument.as_str().unwrap())));
    }
    lines
}

fn results(lab: &Lab) -> Lines {
    fn walk(value: &Value, path: &str, lines: &mut Lines) {
        let kind = match value {
            Value::Null => return,
            Value::Bool(_) => "boolean",
            Value::Number(_) => "number",
            Value::String(word) if ENUMERATED.contains(&path.rsplit('.').next().unwrap()) => &format!("{word:?}"),
            Value::String(_) => "string",
            Value::Array(items) => {
                items.iter().for_each(|item| walk(item, &format!("{path}[]"), lines));
                "list"
            }
            Value::Object(fields) => {
                for (key, field) in fields {
                    lines.insert(format!("{path}.{key}"));
                    walk(field, &format!("{path}.{key}"), lines);
                }
                "object"
            }
        };
        lines.insert(format!("{path} is {kind}"));
    }
    let mut lines = Lines::new();
    for command in [
        "status",
        "check --to 1.35",
        "check --to 1.36",
        "explain good-1",
        "explain join-too-new",
        "explain refused",
        "wait --version 1.33",
        "wait --released --timeout 5s",
        "pause --for 1h",
        "resume",
    ] {
        let run = lab.cli(&format!("{command} -o json"));
        lines.insert(format!("exit ({command}) {}", run.code.unwrap()));
        walk(&run.json(), &format!("json ({command}) "), &mut lines);
    }
    lines
}
