//! `history`: what the guard has recorded. It needs no running guard.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    cli::{
        Answer, Cluster,
        home::Home,
        output::{Cell, Format, Page, WARN},
        survey::inventory,
    },
    serve::flags::values,
    stored::history::Entry,
    text::age,
};

/// Show what has changed: apiservers, pauses, the breaker, spells of holds and refusals, and times when machines went unchecked
#[derive(clap::Args)]
#[command(after_help = "\
The guard keeps the last 500 entries in the cluster. It is a record for people, not an audit log.

Examples:
  kube-skew-guard history
  kube-skew-guard history --since 6h -o json")]
pub struct Flags {
    /// Show only what happened, or was still going on, within this time
    #[arg(long, value_name = "DURATION", value_parser = values::at_least::<1>)]
    since: Option<Duration>,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct HistoryReport {
    /// Oldest first.
    entries: Vec<Entry>,
    notes: Vec<String>,
}

pub async fn run(cluster: &Cluster, Flags { since, format }: Flags) -> Result<Answer> {
    let home = Home::find(&cluster.client, &cluster.namespace).await;
    let history = inventory::history(&cluster.client, &home.namespace).await;
    let mut entries =
        history.with_context(|| format!("cannot read the history in namespace {}", home.namespace))?.entries;
    let mut notes = Vec::from_iter(home.surprise(&cluster.namespace));
    if entries.is_empty() {
        if matches!(home.status, Ok(None)) {
            home.ensure_not_elsewhere()?;
        }
        notes.push(format!("no guard has written a history in namespace {}", home.namespace));
    } else if let Err(error) = &home.status {
        notes.push(format!("could not see whether a guard is running: {error}"));
    } else if !home.is_running() {
        notes.push("no guard is running, so nothing is being recorded now".to_owned());
    }
    if let Some(start) = since.and_then(|since| cluster.client.now().checked_sub(since).ok()) {
        entries.retain(|entry| entry.last.unwrap_or(entry.time) >= start);
    }
    format.conclude(cluster, HistoryReport { entries, notes }, Ok(Answer::Yes), |report| render(report, format))
}

fn render(HistoryReport { entries, notes }: &HistoryReport, format: Format) -> Page {
    let row = |entry: &Entry| {
        let length = entry.last.map(|last| age(last.duration_since(entry.time).unsigned_abs()));
        let message = if entry.kind.is_spell() { Cell::styled(WARN, &entry.message) } else { (&entry.message).into() };
        [
            format!("{:.0}", entry.time).into(),
            length.unwrap_or_default().into(),
            message,
            entry.machines.join(", ").into(),
        ]
    };
    let mut page = if entries.is_empty() { Page::of("Nothing is on record.") } else { Page::default() };
    let hidden: &[&str] = if format.is_wide() { &[] } else { &["FIRST MACHINES"] };
    page.table_without(hidden, ["TIME", "FOR", "WHAT", "FIRST MACHINES"], entries.iter().map(row));
    page.notes(notes);
    page
}
