//! Generates docs/reference.md from the flags and the metrics, and fails when the page is out of date.

use std::fmt::Write;

use clap::{Arg, Command, CommandFactory};

use super::Cli;
use crate::serve::tests::scrape_with_every_series;

fn flags<'a>(page: &mut String, arguments: impl Iterator<Item = &'a Arg>) {
    let rows: String = arguments.map(flag_row).collect();
    if !rows.is_empty() {
        writeln!(page, "| Flag | Variable | Default | Meaning |\n|---|---|---|---|\n{rows}").unwrap();
    }
}

fn flag_row(argument: &Arg) -> String {
    let code = |text: String| if text.is_empty() { text } else { format!("`{text}`") };
    let value =
        argument.get_value_names().map_or(argument.get_id().as_str().to_uppercase(), |names| names[0].to_string());
    // A switch that also takes `=true`, as kubectl's do, is listed as a switch.
    let value = (argument.get_action().takes_values() && !argument.is_require_equals_set()).then_some(value);
    let spellings =
        [argument.get_short().map(|s| format!("-{s},")), argument.get_long().map(|l| format!("--{l}")), value.clone()];
    let choices = if value.is_some() { argument.get_possible_values() } else { Vec::new() };
    let choices: Vec<_> = choices.iter().map(|choice| choice.get_name().to_owned()).collect();
    format!(
        "| {} | {} | {} | {}{} |\n",
        code(spellings.into_iter().flatten().collect::<Vec<_>>().join(" ")),
        code(argument.get_env().unwrap_or_default().to_string_lossy().into_owned()),
        code(argument.get_default_values().iter().map(|value| value.to_string_lossy()).collect()),
        argument.get_help().unwrap(),
        if choices.is_empty() { String::new() } else { format!(": {}", choices.join(", ")) },
    )
}

/// Their values depend on the cluster, so a metric that has one of them is listed by its labels' names alone.
const OPEN_LABELS: [&str; 5] = ["minor", "pool", "version", "resource", "verb"];

/// `family` is one metric of a scrape, from its name in the `# HELP` line on.
fn metric_row(family: &str) -> String {
    let mut lines = family.lines();
    let (name, help) = lines.next().unwrap().split_once(' ').unwrap();
    let kind = lines.next().unwrap().rsplit(' ').next().unwrap();
    let (mut names, mut values) = (Vec::new(), Vec::new());
    let pairs =
        lines.filter_map(|line| line.split_once('{')?.1.split_once('}')).flat_map(|(pairs, _)| pairs.split(','));
    for (label, value) in pairs.filter_map(|pair| pair.split_once('=')).filter(|(label, _)| *label != "le") {
        names.extend(Some(label).filter(|label| !names.contains(label)));
        values.extend(Some(value.trim_matches('"')).filter(|value| !values.contains(value)));
    }
    let mut labels = names.iter().map(|name| format!("`{name}`")).collect::<Vec<_>>().join(", ");
    if !names.is_empty() && !names.iter().any(|name| OPEN_LABELS.contains(name)) {
        write!(labels, ": {}", values.join(", ")).unwrap();
    }
    format!("| `{name}` | {kind} | {labels} | {help} |\n")
}

fn generate(cli: &Command, scrape: &str) -> String {
    let mut page =
        "# Reference\n\nGenerated from the code by `UPDATE_REFERENCE=1 cargo test --lib reference`.\n\n".to_owned();
    page += "## Every command\n\nExit status: 0 fine, 1 the answer is no, 2 could not tell or wrong usage.\n\n";
    flags(&mut page, cli.get_arguments());
    for command in cli.get_subcommands() {
        writeln!(page, "## `{}`\n\n{}.\n", command.get_name(), command.get_about().unwrap()).unwrap();
        flags(&mut page, command.get_arguments().filter(|argument| !argument.is_hide_set()));
    }
    page += "## Metrics\n\nEvery replica serves them all at `/metrics` on the admin port.\n\n";
    page += "| Metric | Type | Labels | Meaning |\n|---|---|---|---|\n";
    page.extend(scrape.split("# HELP ").skip(1).map(metric_row));
    page
}

#[tokio::test(start_paused = true)]
async fn the_reference_is_up_to_date() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
    let generated = generate(&Cli::command(), &scrape_with_every_series().await);
    if std::env::var_os("UPDATE_REFERENCE").is_some() {
        std::fs::write(path, &generated).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == generated, "run UPDATE_REFERENCE=1 cargo test --lib reference");
}

#[test]
fn every_serve_flag_has_a_variable_named_after_it() {
    let cli = Cli::command();
    for flag in cli.find_subcommand("serve").unwrap().get_arguments().chain(cli.get_arguments()) {
        let expected = format!("SKEW_GUARD_{}", flag.get_long().unwrap().replace('-', "_").to_uppercase());
        assert_eq!(flag.get_env().and_then(|name| name.to_str()), Some(expected.as_str()));
    }
}
