//! `wait`: the gate between the control-plane roll and the node roll.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Result, anyhow, bail};
use k8s_openapi::api::core::v1 as core;
use serde::Serialize;
use tokio::{
    sync::watch,
    time::{Instant, sleep, timeout_at},
};

use crate::{
    api::{
        self,
        follow::{Change, Query, follow},
    },
    cli::{
        Answer, Cluster,
        output::{Format, Page, progress::Progress, some_of},
    },
    observe::{
        node::{NodeObject, Record},
        survey::{ControlPlane, Surveyor},
    },
    policy::{
        decide::{Phase, Standing},
        settings::Policy,
        version::Minor,
    },
    serve::flags::{DiscoveryFlags, values},
    text::{age, count},
};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Wait until every apiserver runs a version, or until no node is held
#[derive(clap::Args)]
#[command(after_help = "\
It passes only on a settled view, which without a running guard takes --grace. With neither --version nor
--released, it waits for the apiservers to agree on one minor. Exits 1 on time-out, or 2 if it could not see.

Examples:
  kube-skew-guard wait --version 1.34 && kops rolling-update cluster --yes
  kube-skew-guard wait --released --timeout 10m")]
pub struct Flags {
    /// Until every live apiserver is at least this version
    #[arg(long, value_name = "VERSION")]
    version: Option<Minor>,

    /// Until no live node is held
    #[arg(long)]
    released: bool,

    /// When to give up
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = values::at_least::<1>)]
    timeout: Duration,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    discovery: DiscoveryFlags,
}

#[derive(Serialize)]
struct WaitResult {
    done: bool,
    message: String,
    notes: Vec<String>,
}

#[derive(Default)]
struct Nodes {
    by_name: BTreeMap<String, Record>,
    whole: bool,
    failure: Option<api::Error>,
}

enum Outcome {
    Done(String),
    Awaiting(String),
    CannotSee(String),
}

struct Gate<'a> {
    cluster: &'a Cluster,
    surveyor: Surveyor<'a>,
    version: Option<Minor>,
    released: bool,
    nodes: Option<watch::Receiver<Nodes>>,
    notes: Vec<String>,
}

pub async fn run(cluster: &Cluster, Flags { version, released, timeout, format, discovery }: Flags) -> Result<Answer> {
    let deadline = Instant::now() + timeout;
    let surveyor = cluster.surveyor(discovery);
    let mut gate = Gate { cluster, surveyor, version, released, nodes: None, notes: Vec::new() };
    let mut progress = Progress::new(format);
    let mut last = Outcome::CannotSee("the cluster has not answered".to_owned());
    let poll = async {
        loop {
            last = gate.look().await?;
            match &last {
                Outcome::Done(_) => return anyhow::Ok(()),
                Outcome::Awaiting(what) => progress.show(&format!("waiting for {what}"))?,
                Outcome::CannotSee(why) => progress.show(&format!("waiting: {why}"))?,
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let finished = timeout_at(deadline, poll).await;
    drop(progress);
    finished.unwrap_or(Ok(()))?;
    let (done, message) = match last {
        Outcome::Done(summary) => (true, summary),
        Outcome::Awaiting(what) => (false, format!("timed out after {}, still waiting for {what}", age(timeout))),
        Outcome::CannotSee(why) => bail!("timed out after {}: {why}", age(timeout)),
    };
    format.conclude(cluster, WaitResult { done, message, notes: gate.notes }, Ok(Answer::yes_if(done)), |report| {
        let mut page = Page::of(&report.message);
        page.notes(&report.notes);
        page
    })
}

impl Gate<'_> {
    /// An outage is part of an upgrade, so only what waiting cannot mend is an error.
    async fn look(&mut self) -> Result<Outcome> {
        let plane = match self.surveyor.look().await {
            Ok(plane) => plane,
            Err(error) if error.is(http::StatusCode::UNAUTHORIZED) => return Err(error.into()),
            Err(error) => return Ok(Outcome::CannotSee(error.to_string())),
        };
        self.notes.clone_from(&plane.notes);
        if let Some(outcome) = awaited_of_apiservers(&plane, self.version, self.released) {
            return Ok(outcome);
        }
        if self.released
            && let Some(outcome) = self.awaited_of_nodes(&plane)?
        {
            return Ok(outcome);
        }
        let apiservers = plane.view.window().map(|window| format!("every live apiserver runs {} or later", window.max));
        let nodes = if self.released { " and no live node is held" } else { "" };
        Ok(Outcome::Done(format!("{}{nodes} (seen {})", apiservers.unwrap_or_default(), plane.source.describe())))
    }

    fn awaited_of_nodes(&mut self, plane: &ControlPlane) -> Result<Option<Outcome>> {
        let nodes = match &self.nodes {
            Some(nodes) => nodes,
            None => self.nodes.insert(mirror_nodes(self.cluster.client.unpooled()?, plane.policy.clone())),
        };
        Ok(match &*nodes.borrow() {
            Nodes { failure: Some(error), .. } if error.is_denied() => {
                return Err(anyhow!("cannot tell without the Nodes: {error}"));
            }
            Nodes { failure: Some(error), .. } => Some(Outcome::CannotSee(error.to_string())),
            Nodes { whole: false, .. } => Some(Outcome::Awaiting("the list of Nodes".to_owned())),
            Nodes { by_name: nodes, .. } => {
                let snapshot = plane.snapshot(nodes.values().cloned());
                // A paused or auditing guard still has to take the marks off.
                let is_held = |record: &&Record| {
                    !record.node.marks.is_empty() || snapshot.decide(record, Phase::Running).standing == Standing::Held
                };
                let held: Vec<String> = nodes
                    .values()
                    .filter(|record| record.node.is_live())
                    .filter(is_held)
                    .map(|record| record.node.name.clone())
                    .collect();
                let what = format!("the release of {}: {}", count(held.len(), "node"), some_of(&held));
                (!held.is_empty()).then_some(Outcome::Awaiting(what))
            }
        })
    }
}

fn awaited_of_apiservers(plane: &ControlPlane, version: Option<Minor>, released: bool) -> Option<Outcome> {
    let live = plane.live();
    let newest = live.iter().map(|server| server.version.serves).max();
    if let Some(wanted) = version.or(newest.filter(|_| !released)) {
        let behind: Vec<String> =
            live.iter().filter(|server| server.version.serves < wanted).map(ToString::to_string).collect();
        if !behind.is_empty() {
            return Some(Outcome::Awaiting(format!("{wanted} to replace {}", some_of(&behind))));
        }
    }
    match plane.trusted_window() {
        Err(error) => Some(Outcome::CannotSee(error.to_string())),
        Ok(_) if plane.unseen_drain => {
            Some(Outcome::Awaiting("an apiserver that has left the EndpointSlice to stop".to_owned()))
        }
        Ok(_) if !plane.view.is_settled() => Some(Outcome::Awaiting("the view to settle".to_owned())),
        Ok(_) => None,
    }
}

fn mirror_nodes(client: api::Client, policy: Policy) -> watch::Receiver<Nodes> {
    let (sender, receiver) = watch::channel(Nodes::default());
    let trim = move |object: NodeObject| object.trim(&policy);
    tokio::spawn(follow(client, Query::all::<core::Node>(None), trim, move |change: Change<Record>| {
        sender.send_modify(|nodes| {
            nodes.failure = None;
            match change {
                Change::ListBegun => *nodes = Nodes::default(),
                Change::ListEnded => nodes.whole = true,
                Change::Listed(new) | Change::Applied(new) => _ = nodes.by_name.insert(new.node.name.clone(), new),
                Change::Deleted(gone) => _ = nodes.by_name.remove(&gone.node.name),
                Change::Contact => {}
                Change::Failed(error) => nodes.failure = Some(error),
            }
        });
    }));
    receiver
}
