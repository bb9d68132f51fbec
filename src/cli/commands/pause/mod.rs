//! `pause`: the emergency switch. It waits for the guard to release the Nodes, and releases those that it does not.

mod resume;

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Result, anyhow};
use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use crate::{
    api,
    api::{Client, Patch, names},
    cli::{
        Answer, Cluster,
        home::Home,
        output::{BAD, Cell, Format, GOOD, Page, some_of},
        strip::strip,
        survey::inventory,
    },
    serve::flags::values,
    stored::{pause::Pause, status},
    text::{count, printable},
};
pub use resume::resume;

/// Not the guard's own, whose last write dates the published view.
const FIELD_MANAGER: &str = "kube-skew-guard-pause";
/// How long to wait with no progress. It covers a change of leader.
const PATIENCE: Duration = Duration::from_secs(15);
const POLL: Duration = Duration::from_millis(500);
/// What is read only for the report must not hold up the pause.
const BEFOREHAND: Duration = Duration::from_secs(3);

/// Release every node and hold none, for a while
#[derive(clap::Args)]
#[command(after_help = "\
The pause ends by itself. If no guard is running, or it releases no node for 15 s, the command releases them itself,
which takes the rights to list and patch Nodes. Exits 1 if a node is still held, or no pause could be stored.

Example:
  kube-skew-guard pause --for 2h --reason 'need the capacity now'")]
pub struct Flags {
    /// How long to pause for
    #[arg(long = "for", value_name = "DURATION", value_parser = values::at_least::<1>)]
    length: Duration,

    /// A note for whoever runs `status`
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,

    #[command(flatten)]
    format: Format,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct PauseResult {
    paused_until: Option<Timestamp>,
    paused_by: Option<String>,
    message: String,
    replaced: Option<EarlierPause>,
    /// Both are null if the Nodes could not be read.
    released: Option<Vec<String>>,
    still_held: Option<Vec<String>>,
    notes: Vec<String>,
}

/// A pause that was in force when the command began.
#[derive(Serialize)]
struct EarlierPause {
    until: Timestamp,
    by: Option<String>,
    reason: Option<String>,
}

pub async fn pause(cluster: &Cluster, Flags { length, reason, format }: Flags) -> Result<Answer> {
    let client = &cluster.client;
    let (home, held, user) = tokio::join!(
        Home::find(client, &cluster.namespace),
        quickly(client, marked(client, true)),
        quickly(client, user_name(client))
    );
    let mut report = PauseResult { notes: Vec::from_iter(home.surprise(&cluster.namespace)), ..Default::default() };
    let cluster = &cluster.at(&home);
    if let Some(stored) = home.status.clone()? {
        let until = stored.server_time.checked_add(length)?;
        report.notes.extend(user.as_ref().err().map(|error| format!("could not record who paused: {error}")));
        let (reason, by) = (reason.map(|reason| printable(&reason, 200)), user.ok().flatten());
        store(cluster, &Pause::patch(Some(&Pause { reason, by: by.clone(), ..Pause::until(until) }))).await?;
        (report.paused_until, report.paused_by, report.replaced) = (Some(until), by, EarlierPause::of(&stored));
    } else {
        home.ensure_not_elsewhere()?;
        report.notes.push("a guard that starts will not be paused; run this again then".to_owned());
    }
    let (running, is_stored) = (home.is_running(), report.paused_until.is_some());
    let by_guard = await_releases(client, if running { PATIENCE.min(length) } else { Duration::ZERO }).await;
    let answer = match release(client, by_guard, &mut report.notes).await {
        Ok(still_held) => {
            report
                .notes
                .extend(held.as_ref().err().map(|error| format!("could not see which nodes were held: {error}")));
            report.released = held.ok().map(|held| held.difference(&still_held).cloned().collect());
            Ok(Answer::yes_if(report.still_held.insert(still_held.into_iter().collect()).is_empty() && is_stored))
        }
        // Someone may have the right to pause and no other.
        Err(error) if error.is(StatusCode::FORBIDDEN) => {
            report.notes.push(format!("seeing or releasing held nodes takes the right to list Nodes: {error}"));
            Ok(Answer::yes_if(running))
        }
        Err(error) => Err(anyhow!("cannot tell whether held nodes were released: {error}")),
    };
    report.notes.extend((!running).then(|| "no guard is running".to_owned()));
    report.message = match report.paused_until {
        Some(until) => format!("paused until {until}{}", outcome(&report)),
        None => format!(
            "no pause could be stored, as namespace {} has no guard's status{}",
            cluster.namespace,
            outcome(&report)
        ),
    };
    let style = if matches!(answer, Ok(Answer::Yes)) { GOOD } else { BAD };
    format.conclude(cluster, report, answer, |report| render(report, style))
}

/// Releases the Nodes that the guard has left held, and returns those that stay so.
async fn release(
    client: &Client,
    left: Result<BTreeSet<String>, api::Error>,
    notes: &mut Vec<String>,
) -> Result<BTreeSet<String>, api::Error> {
    if left?.is_empty() {
        return Ok(BTreeSet::new());
    }
    let client = client.clone().with_field_manager(FIELD_MANAGER);
    let stripped = strip(&client, inventory::marked(&client, false).await?).await;
    if !stripped.nodes.is_empty() {
        notes.push(format!("this command released {} itself", count(stripped.nodes.len(), "node")));
    }
    if let Err(error) = stripped.ensure_complete() {
        notes.push(format!("this command tried to release them itself, which takes the right to patch Nodes: {error}"));
    }
    Ok(stripped.failures.into_keys().collect())
}

fn outcome(PauseResult { paused_until, released, still_held, .. }: &PauseResult) -> String {
    let Some(still_held) = still_held else { return "; whether held nodes were released is not known".to_owned() };
    let promise = if paused_until.is_some() { ", and none will be held or refused" } else { "" };
    match (released.as_ref().map(Vec::len), still_held.len()) {
        (None | Some(0), 0) => format!(": no node is held{promise}"),
        (Some(released), 0) => format!(": {} released{promise}", count(released, "node")),
        (None, held) => format!(", but {} still held", count(held, "node")),
        (Some(released), held) => format!(", but {released} of {} released", count(released + held, "held node")),
    }
}

fn render(report: &PauseResult, style: anstyle::Style) -> Page {
    let mut page = Page::of(Cell::styled(style, &report.message));
    if let Some(earlier) = &report.replaced {
        page.line(format!("This replaces {}.", earlier.describe()));
    }
    for (title, nodes) in [("Released", &report.released), ("Still held", &report.still_held)] {
        if let Some(nodes) = nodes.as_ref().filter(|nodes| !nodes.is_empty()) {
            page.line(format!("{title}: {}.", some_of(nodes)));
        }
    }
    page.notes(&report.notes);
    page
}

impl EarlierPause {
    fn of(stored: &status::StoredStatus) -> Option<Self> {
        let pause = stored.pause.as_ref()?;
        Some(Self { until: pause.in_force(stored.server_time)?, by: pause.by.clone(), reason: pause.reason.clone() })
    }

    fn describe(&self) -> String {
        let by = self.by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
        let reason = self.reason.as_ref().map(|reason| format!(" ({reason})")).unwrap_or_default();
        format!("a pause{by} until {}{reason}", self.until)
    }
}

async fn store(cluster: &Cluster, patch: &serde_json::Value) -> Result<(), api::Error> {
    let client = cluster.client.clone().with_field_manager(FIELD_MANAGER);
    client.patch(&status::path(&cluster.namespace), Patch::Merge(patch)).await.map(drop)
}

async fn quickly<T>(client: &Client, read: impl Future<Output = Result<T, api::Error>>) -> Result<T, api::Error> {
    let late = |_| Err(api::Error::Timeout { server: client.server(), deadline: BEFOREHAND });
    tokio::time::timeout(BEFOREHAND, read).await.unwrap_or_else(late)
}

/// As the apiserver knows the user, which the kubeconfig need not.
async fn user_name(client: &Client) -> Result<Option<String>, api::Error> {
    let reply = client.create(&names::collection::<SelfSubjectReview>(None), &SelfSubjectReview::default()).await?;
    Ok(reply.json::<SelfSubjectReview>()?.status.and_then(|status| status.user_info?.username))
}

async fn marked(client: &Client, by_label: bool) -> Result<BTreeSet<String>, api::Error> {
    Ok(inventory::marked(client, by_label).await?.into_iter().map(|record| record.node.name).collect())
}

/// The Nodes that are still held when none has been released for `patience`.
async fn await_releases(client: &Client, patience: Duration) -> Result<BTreeSet<String>, api::Error> {
    let mut progress = Patience::new(patience);
    loop {
        let held = match marked(client, true).await {
            Ok(labelled) if labelled.is_empty() => marked(client, false).await,
            labelled => labelled,
        };
        let is_final = held.as_ref().map_or_else(api::Error::is_denied, BTreeSet::is_empty);
        if is_final || !progress.wait(held.as_ref().map_or(usize::MAX, BTreeSet::len)).await {
            return held;
        }
    }
}

/// Waits for as long as the work that is left keeps shrinking.
struct Patience {
    patience: Duration,
    least_left: usize,
    since: Instant,
}

impl Patience {
    fn new(patience: Duration) -> Self {
        Self { patience, least_left: usize::MAX, since: Instant::now() }
    }

    /// Whether it is worth another look.
    async fn wait(&mut self, left: usize) -> bool {
        if left < self.least_left {
            (self.least_left, self.since) = (left, Instant::now());
        }
        let is_worth_it = self.since.elapsed() + POLL < self.patience;
        if is_worth_it {
            sleep(POLL).await;
        }
        is_worth_it
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_wait_goes_on_while_there_is_progress_and_no_longer() {
        let (mut progress, started) = (Patience::new(PATIENCE), Instant::now());
        for left in (1..=100).rev() {
            assert!(progress.wait(left).await);
        }
        while progress.wait(1).await {}
        assert_eq!(started.elapsed().as_secs(), 64);
    }
}
