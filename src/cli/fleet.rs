//! Several clusters at once: asked side by side, one row each, and the worst exit status.

use std::{cmp::Reverse, collections::BTreeMap, env, time::Duration};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::Serialize;
use tokio::time::timeout;

use super::{
    Answer, Cluster, ClusterFlags, Identity, output,
    output::{BAD, Cell, Format, GOOD, Outcome, Page, WARN, progress::Progress, some_of},
};
use crate::{
    api::kubeconfig::{Overrides, Source},
    cli::survey::{ControlPlane, GuardState, Survey},
    index::Discovery,
    policy::{components::spread, nodes::Role, version::Minor},
    serve::flags::DiscoveryFlags,
    text::{count, printable},
};

/// Each cluster takes a few dozen connections for a moment.
const AT_ONCE: usize = 50;
/// Enough for that many, and the most that macOS grants.
const OPEN_FILES: u64 = 10_240;
/// A plugin may be waiting for a login in a browser, which must not keep back the other clusters' rows.
const PLUGIN_DEADLINE: Duration = Duration::from_secs(60);
const DETAILS_WIDTH: usize = 90;

#[derive(Clone, Copy, clap::Args)]
pub struct FleetFlags {
    /// Ask every context in the kubeconfig, and print one row for each
    #[arg(long, help_heading = "Cluster")]
    all_contexts: bool,
}

pub struct Fleet<'a> {
    flags: &'a ClusterFlags,
    source: Source,
    contexts: Vec<String>,
}

/// One cluster, as its row shows it.
#[derive(Clone, Default)]
pub struct Summary {
    apiservers: String,
    kubelets: String,
    guard: String,
    pub next_step: String,
    /// What is wrong now, and what blocks the next step.
    pub details: Vec<String>,
    pub notes: Vec<String>,
}

pub trait Summarized: Serialize {
    /// For an answer of yes, and of no.
    const RESULTS: [&str; 2];

    fn summary(&self) -> &Summary;
}

impl Summary {
    pub fn of(survey: &Survey) -> Self {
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
            ..Self::default()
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
    let trouble = plane.guard_fault().map(|fault| fault.in_a_word()).or(plane.paused_until().map(|_| "paused"));
    let trouble = trouble.map(|word| format!(", {word}")).unwrap_or_default();
    format!("{} {}{trouble}", guard.guard_version, guard.policy.mode.as_str())
}

impl<'a> Fleet<'a> {
    /// `None` when the flags name one cluster.
    pub fn named_by(flags: &'a ClusterFlags, fleet: FleetFlags, discovery: &DiscoveryFlags) -> Result<Option<Self>> {
        // Of a flag that stands both before and after the command's name, clap keeps only the later values.
        let typed = env::args_os().filter(|word| word.to_string_lossy().split('=').next() == Some("--context")).count();
        if typed > flags.context.len() {
            bail!("give every --context on the same side of the command's name");
        }
        if typed > 0 && fleet.all_contexts {
            bail!("give --context or --all-contexts, not both");
        }
        if !fleet.all_contexts && flags.context.len() < 2 {
            return Ok(None);
        }
        if !Discovery::from(discovery.clone()).named.is_empty() {
            bail!("--apiserver names an apiserver of one cluster, so it cannot go with several contexts");
        }
        if flags.overrides != Overrides::default() {
            bail!("--server, --token and their like are for one cluster, so they cannot go with several contexts");
        }
        let source = Source::read(flags.kubeconfig.clone())?;
        let mut contexts = if fleet.all_contexts { source.contexts() } else { flags.context.clone() };
        contexts.sort();
        contexts.dedup();
        if contexts.is_empty() {
            bail!("--all-contexts found no context in the kubeconfig");
        }
        Ok(Some(Self { flags, source, contexts }))
    }

    pub async fn ask<T: Summarized>(
        &self,
        format: Format,
        examine: impl AsyncFn(&Cluster) -> Result<(T, Result<Answer>)>,
    ) -> Result<Answer> {
        allow_more_connections();
        let ask_one = async |context: &String| {
            let mut identity = Identity::default();
            let connect = timeout(PLUGIN_DEADLINE, self.flags.connect_to(&self.source, Some(context), &mut identity));
            let cluster = connect.await.context("its credential plugin did not finish; log in, and try again");
            match async { examine(&cluster??).await }.await {
                Ok((report, answer)) => Outcome::new(&identity, Some(report), answer),
                Err(error) => Outcome::new(&identity, None, Err(error)),
            }
        };
        let mut answers = stream::iter(&self.contexts).map(ask_one).buffer_unordered(AT_ONCE);
        let (mut outcomes, mut awaited) = (Vec::new(), self.contexts.clone());
        let mut progress = Progress::on_stderr();
        while !awaited.is_empty() {
            let (done, all) = (outcomes.len(), self.contexts.len());
            progress.show(&format!("{done} of {all} clusters done; waiting for {}", some_of(&awaited)))?;
            let Some(outcome) = answers.next().await else { break };
            awaited.retain(|context| Some(context) != outcome.cluster.context.as_ref());
            outcomes.push(outcome);
        }
        drop(progress);
        outcomes.sort_by(|a, b| a.cluster.context.cmp(&b.cluster.context));
        output::print(&format.render(&outcomes, |outcomes| table(outcomes, format))?)?;
        Ok(outcomes.iter().map(|outcome| outcome.answer).max().unwrap_or(Answer::CouldNotTell))
    }
}

/// The soft limit is as low as 256, and a sample that cannot be taken might have shown an old apiserver.
fn allow_more_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES));
    _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|current| current.max(wanted)), maximum });
}

/// The worst come first. JSON keeps the order of the contexts' names.
fn table<T: Summarized>(outcomes: &[Outcome<T>], format: Format) -> Page {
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
