//! `wait`: the gates between the control-plane roll, the node roll and whatever follows.

mod goal;
mod waiter;

use std::time::Duration;

use anyhow::{Result, bail};
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::{
    cli::{
        Answer, Cluster,
        finding::{Cause, Findings, Strictness, Weight},
        output::{Format, Page, progress::Progress},
    },
    serve::flags::{DiscoveryFlags, values},
    text::age,
};
use goal::Goal;
use waiter::Waiter;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Wait until the apiservers or the kubelets run a version, no node is held, or the guard is enforcing
#[derive(clap::Args)]
#[command(after_help = "\
With no condition, it waits for the apiservers to agree on one minor. For that, --version and --released, the
apiservers must also have answered without a gap for --grace, here or to a running guard. Exits 1 on time-out, or 2 if
it could not tell. A missing right ends it once that has lasted for --grace.

Examples:
  kube-skew-guard wait --version 1.34 && kops rolling-update cluster --yes
  kube-skew-guard wait --kubelets 1.34 -l pool=gpu --timeout 2h
  kube-skew-guard wait --version 1.33 --exact
  kube-skew-guard wait --enforcing --timeout 5m
  kube-skew-guard wait --released --strict --timeout 10m")]
pub struct Flags {
    #[command(flatten)]
    goal: Goal,

    /// When to give up
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = values::at_least::<1>)]
    timeout: Duration,

    #[command(flatten)]
    strictness: Strictness,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    discovery: DiscoveryFlags,
}

#[derive(Serialize)]
pub struct WaitResult {
    pub done: bool,
    message: String,
    #[serde(flatten)]
    findings: Findings,
}

pub async fn run(cluster: &Cluster, flags: Flags) -> Result<Answer> {
    let (format, mut progress) = (flags.format, Progress::new(flags.format));
    let result = until_done(cluster, flags, move |line| progress.show(line)).await?;
    let answer = Answer::yes_if(result.done);
    format.conclude(cluster, result, Ok(answer), |result| {
        let mut page = Page::of(&result.message);
        result.findings.show(&mut page, |one| one.finding.cause != Cause::Awaited);
        page
    })
}

pub async fn until_done(
    cluster: &Cluster,
    flags: Flags,
    mut show: impl FnMut(&str) -> Result<()>,
) -> Result<WaitResult> {
    let (limit, mut waiter) = (flags.timeout, Waiter::new(cluster, flags));
    let poll = async {
        while !waiter.look().await? {
            show(&waiter.state)?;
            sleep(POLL_INTERVAL).await;
        }
        anyhow::Ok(())
    };
    let timed_out = timeout(limit, poll).await.ok().transpose()?.is_none();
    let Waiter { findings, mut state, .. } = waiter;
    if timed_out {
        state = format!("timed out after {}, still {state}", age(limit));
    }
    match findings.obstacle().map(|first| first.weight) {
        Some(Weight::No) => Ok(WaitResult { done: false, message: state, findings }),
        _ if timed_out => bail!(state),
        _ => findings.answer().map(|_| WaitResult { done: true, message: state, findings }),
    }
}
