//! Several clusters for a terminal: one row each, the worst first.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Serialize;

use crate::{
    cli::{
        Answer,
        finding::{Cause, Findings, Weighed, Weight},
        output::{BAD, Cell, Format, GOOD, Outcome, Page, WARN},
        survey::{ControlPlane, GuardState, Survey},
    },
    policy::{components::spread, nodes::Role, version::Minor},
    text::{count, printable},
};

const DETAILS_WIDTH: usize = 90;

/// One cluster, as its row shows it.
#[derive(Clone, Default)]
pub struct Summary {
    apiservers: String,
    kubelets: String,
    guard: String,
    pub next_step: String,
    /// What is wrong now, and what blocks the next step.
    pub details: Vec<String>,
    notes: Vec<String>,
}

pub trait Summarized: Serialize {
    /// For an answer of yes, and of no.
    const RESULTS: [&str; 2];

    fn summary(&self) -> &Summary;
}

impl Summary {
    pub fn of(survey: &Survey, findings: &Findings) -> Self {
        let words = |wanted: fn(&&Weighed) -> bool| findings.iter().filter(wanted).map(|one| one.finding.what.clone());
        let range = |range: Option<(Minor, Minor)>| match range {
            Some((oldest, newest)) if oldest == newest => oldest.to_string(),
            Some((oldest, newest)) => format!("{oldest}-{newest}"),
            None => "-".to_owned(),
        };
        let nodes = || survey.selected().map(|record| &record.node).filter(|n| n.is_live() && n.role != Role::Virtual);
        let minors = || nodes().filter_map(|node| node.minor);
        let plane = &survey.plane;
        Self {
            apiservers: range(spread(&plane.live())),
            kubelets: format!("{} ({})", range(minors().min().zip(minors().max())), nodes().count()),
            guard: guard_in_brief(plane),
            next_step: String::new(),
            details: words(|one| one.weight == Weight::No && one.finding.cause != Cause::BlocksStep).collect(),
            notes: words(|one| one.passes()).collect(),
        }
    }
}

fn guard_in_brief(plane: &ControlPlane) -> String {
    let Some(guard) = &plane.guard else {
        let state = match plane.guard_state {
            GuardState::Down => "down",
            GuardState::NotInstalled => "none",
            GuardState::Running | GuardState::Unknown => "unknown",
        };
        return state.to_owned();
    };
    let trouble = plane.guard_fault().map(|_| "not working").or(plane.paused_until().map(|_| "paused"));
    let trouble = trouble.map(|word| format!(", {word}")).unwrap_or_default();
    format!("{} {}{trouble}", guard.guard_version, guard.policy.mode.as_str())
}

/// The worst come first. JSON keeps the order of the contexts' names.
pub fn table<T: Summarized>(outcomes: &[Outcome<T>], format: Format) -> Page {
    let summary_of = |outcome: &Outcome<T>| outcome.report.as_ref().map(T::summary).cloned().unwrap_or_default();
    let mut clusters: Vec<_> = outcomes.iter().map(|outcome| (outcome, summary_of(outcome))).collect();
    clusters.sort_by_key(|(outcome, summary)| (Reverse(outcome.answer), summary.details.is_empty()));
    let mut shortened = false;
    let rows = clusters.iter().map(|(outcome, summary)| {
        let mut details = outcome.error.iter().chain(&summary.details).cloned().collect::<Vec<_>>().join("; ");
        if !format.is_wide() && details.chars().count() > DETAILS_WIDTH {
            (details, shortened) = (format!("{}...", printable(&details, DETAILS_WIDTH)), true);
        }
        let style = match outcome.answer {
            Answer::Yes => GOOD,
            Answer::No => BAD,
            Answer::CouldNotTell => WARN,
        };
        let cell = |text: &str| Cell::from(if text.is_empty() { "-" } else { text });
        [
            cell(outcome.cluster.context.as_deref().unwrap_or_default()),
            cell(outcome.cluster.server.as_deref().unwrap_or_default()),
            Cell::styled(style, result::<T>(outcome.answer)),
            cell(&summary.apiservers),
            cell(&summary.kubelets),
            cell(&summary.guard),
            cell(&summary.next_step),
            cell(&details),
        ]
    });
    let mut page = Page::default();
    page.table(Some(["CONTEXT", "SERVER", "RESULT", "VERSION", "KUBELETS", "GUARD", "NEXT STEP", "DETAILS"]), rows);
    if shortened {
        page.line("Use -o wide to see the details in full.");
    }
    page.notes(&notes(outcomes, format));
    page.gap();
    page.line(totals(outcomes));
    page
}

fn result<T: Summarized>(answer: Answer) -> &'static str {
    match answer {
        Answer::Yes => T::RESULTS[0],
        Answer::No => T::RESULTS[1],
        Answer::CouldNotTell => "unknown",
    }
}

fn totals<T: Summarized>(outcomes: &[Outcome<T>]) -> String {
    let total = |answer| {
        let clusters = outcomes.iter().filter(|outcome| outcome.answer == answer).count();
        (clusters > 0).then(|| format!("{clusters} {}", result::<T>(answer)))
    };
    let totals: Vec<String> = [Answer::CouldNotTell, Answer::No, Answer::Yes].into_iter().filter_map(total).collect();
    format!("{}: {}.", count(outcomes.len(), "cluster"), totals.join(", "))
}

/// Each note once, after the clusters that have it.
fn notes<T: Summarized>(outcomes: &[Outcome<T>], format: Format) -> Vec<String> {
    let mut contexts: BTreeMap<&String, Vec<String>> = BTreeMap::new();
    for outcome in outcomes {
        for note in outcome.report.iter().flat_map(|report| &report.summary().notes) {
            contexts.entry(note).or_default().extend(outcome.cluster.context.clone());
        }
    }
    let mut notes: Vec<String> =
        contexts.iter().map(|(note, contexts)| format!("{}: {note}", format.names(contexts))).collect();
    notes.sort();
    notes
}
