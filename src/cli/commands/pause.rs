//! `pause` and `resume`: the emergency switch.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use crate::{
    api::{self, OrAbsent, Patch},
    cli::{
        Answer, Cluster,
        output::{Format, Page},
    },
    serve::flags::values,
    stored::{
        pause::{PAUSE_REASON, PAUSED_UNTIL},
        status,
    },
    text::printable,
};

/// Not the guard's own, whose last write dates the published view.
const FIELD_MANAGER: &str = "kube-skew-guard-pause";

/// Release every node and hold none, for a while
#[derive(clap::Args)]
#[command(after_help = "\
The pause ends by itself. Exits 1 if no guard is running.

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

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PauseResult {
    paused_until: Option<Timestamp>,
    message: String,
}

pub async fn pause(cluster: &Cluster, Flags { length, reason, format }: Flags) -> Result<Answer> {
    let Some(stored) = crate::observe::status::read(&cluster.client, &cluster.namespace).await? else {
        let message = format!("nothing to pause: no guard has run in namespace {}", cluster.namespace);
        return show(cluster, format, None, message, Answer::No);
    };
    let until = stored.server_time.checked_add(length)?;
    annotate(cluster, Some(until), reason.map(|reason| printable(&reason, 200))).await?;
    let running = stored.current().is_some();
    let message = match running {
        true => format!("paused until {until}: held nodes are released, and none is held or refused"),
        false => format!("paused until {until}, but no guard is running to release held nodes; `uninstall` can"),
    };
    show(cluster, format, Some(until), message, Answer::yes_if(running))
}

pub async fn resume(cluster: &Cluster, format: Format) -> Result<Answer> {
    let message = match annotate(cluster, None, None).await.or_absent()? {
        Some(()) => "resumed".to_owned(),
        None => format!("nothing to resume: no guard has run in namespace {}", cluster.namespace),
    };
    show(cluster, format, None, message, Answer::Yes)
}

fn show(
    cluster: &Cluster,
    format: Format,
    paused_until: Option<Timestamp>,
    message: String,
    answer: Answer,
) -> Result<Answer> {
    format.conclude(cluster, PauseResult { paused_until, message }, Ok(answer), |report| Page::of(&report.message))
}

async fn annotate(cluster: &Cluster, until: Option<Timestamp>, reason: Option<String>) -> Result<(), api::Error> {
    let change = json!({ "metadata": { "annotations": { PAUSED_UNTIL: until, PAUSE_REASON: reason } } });
    let client = cluster.client.clone().with_field_manager(FIELD_MANAGER);
    client.patch(&status::path(&cluster.namespace), Patch::Merge(&change)).await.map(drop)
}
