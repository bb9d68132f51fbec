//! `resume`: ends a pause, and names the nodes that the guard does not hold again.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::{EarlierPause, PATIENCE, Patience, quickly, store, user_name};
use crate::{
    api::OrAbsent,
    cli::{
        Answer, Cluster,
        finding::Read,
        home::Home,
        output::{Cell, Format, Page, WARN},
        survey::Surveyor,
    },
    index::Discovery,
    policy::{
        apiservers::Timing,
        holds::{Standing, Unheld},
        nodes::Role,
    },
    stored::pause::Pause,
    text::count,
};

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct ResumeResult {
    message: String,
    ended: Option<EarlierPause>,
    /// Both are null if the Nodes could not be judged.
    held: Option<Vec<String>>,
    outside_and_unheld: Option<Vec<UnheldNode>>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct UnheldNode {
    name: String,
    /// `held` here means that its taint has not come.
    standing: Standing,
    #[serde(skip)]
    why: Option<Unheld>,
}

pub async fn resume(cluster: &Cluster, format: Format) -> Result<Answer> {
    let client = &cluster.client;
    let (home, user) = tokio::join!(Home::find(client, &cluster.namespace), quickly(client, user_name(client)));
    let mut report = ResumeResult { notes: Vec::from_iter(home.surprise(&cluster.namespace)), ..Default::default() };
    let cluster = &cluster.at(&home);
    // Only for the record, so a failure of either read must not keep the pause.
    report
        .notes
        .extend(home.status.as_ref().err().map(|error| format!("could not see which pause this ends: {error}")));
    report.notes.extend(user.as_ref().err().map(|error| format!("could not record who resumed: {error}")));
    let (before, by) = (home.status.clone().ok().flatten(), user.ok().flatten());
    let in_force = before
        .as_ref()
        .and_then(|stored| stored.pause.as_ref().filter(|pause| pause.in_force(stored.server_time).is_some()));
    if store(cluster, &Pause::resume_patch(in_force, by.as_deref())).await.or_absent()?.is_none() {
        home.ensure_not_elsewhere()?;
        report.message = format!("nothing to resume: no guard has run in namespace {}", cluster.namespace);
        return format.conclude(cluster, report, Ok(Answer::Yes), |report| Page::of(&report.message));
    }
    report.ended = before.as_ref().and_then(EarlierPause::of);
    report.message = match (&report.ended, before) {
        (Some(pause), _) => format!("resumed: ended {}", pause.describe()),
        (None, Some(_)) => "resumed, though no pause was in force".to_owned(),
        (None, None) => "resumed".to_owned(),
    };
    if let Err(error) = await_holds(cluster, &mut report).await {
        report.notes.push(format!("could not see which nodes are held again: {error}"));
    }
    format.conclude(cluster, report, Ok(Answer::Yes), |report| render(report, format))
}

async fn await_holds(cluster: &Cluster, report: &mut ResumeResult) -> Result<()> {
    // Probes are needed only with no guard, and then for one round, in which no limit can run out.
    let discovery = Discovery { timing: Timing { grace: PATIENCE, silent_limit: PATIENCE }, named: Vec::new() };
    let mut surveyor = Surveyor::new(&cluster.client, &cluster.namespace, discovery);
    let mut progress = Patience::new(PATIENCE);
    loop {
        let survey = surveyor.survey_again().await?;
        survey.plane.require(Read::Nodes)?;
        survey.plane.window()?;
        if survey.plane.guard.is_none() {
            report.notes.push("no guard is seen running, and without one no node is held".to_owned());
        }
        let (mut held, mut unheld) = (Vec::new(), Vec::new());
        for record in &survey.records {
            let (decision, name) = (survey.index.decide(record), record.node.name.clone());
            if record.node.is_tainted() {
                held.push(name);
            } else if decision.reason.is_some() && record.node.role != Role::Virtual {
                unheld.push(UnheldNode { name, standing: decision.standing, why: decision.unheld });
            }
        }
        let awaited: Vec<String> =
            unheld.iter().filter(|node| node.standing == Standing::Held).map(|node| node.name.clone()).collect();
        (report.held, report.outside_and_unheld) = (Some(held), Some(unheld));
        if awaited.is_empty() || !progress.wait(awaited.len()).await {
            let failure = |node: &String| {
                let failure = survey.plane.guard.as_ref()?.failed_writes.get(node)?;
                Some(format!("the guard's last write to {node} failed: {failure}"))
            };
            report.notes.extend(awaited.iter().filter_map(failure).take(3));
            return Ok(());
        }
    }
}

fn render(report: &ResumeResult, format: Format) -> Page {
    let mut page = Page::of(&report.message);
    if let Some(held) = report.held.as_ref().filter(|held| !held.is_empty()) {
        page.line(format!("{} held: {}.", count(held.len(), "node"), format.names(held)));
    }
    let mut unheld: BTreeMap<Option<Unheld>, Vec<String>> = BTreeMap::new();
    for node in report.outside_and_unheld.iter().flatten() {
        unheld.entry(node.why).or_default().push(node.name.clone());
    }
    for (why, names) in &unheld {
        let next = match why {
            None => Some("The guard keeps trying."),
            Some(Unheld::Breaker) => Some("New pods on them may fail. Bring them inside the window."),
            Some(_) => None,
        };
        let why = why.map_or_else(|| "the taint has not come".to_owned(), |why| why.to_string());
        let nodes = count(names.len(), "node");
        page.gap();
        page.line(Cell::styled(
            WARN,
            format!("{nodes} outside the window and not held, as {why}: {}.", format.names(names)),
        ));
        next.into_iter().for_each(|next| page.indented(2, next));
    }
    page.notes(&report.notes);
    page
}
