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
        caveats::{Caveats, Strict},
        output::{Format, Page, progress::Progress},
    },
    serve::flags::{DiscoveryFlags, values},
    text::age,
};
use goal::{Goal, WaitState};
use waiter::Waiter;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Wait until the apiservers or the kubelets run a version, or until no node is held
#[derive(clap::Args)]
#[command(after_help = "\
With none of --version, --kubelets and --released, it waits for the apiservers to agree on one minor. Unless it
waits only for kubelets, the apiservers must also have answered without a gap for --grace, here or to a running
guard. Exits 1 on time-out, or 2 if it could not see. A missing right fails it only once that has lasted for --grace.

Examples:
  kube-skew-guard wait --version 1.34 && kops rolling-update cluster --yes
  kube-skew-guard wait --kubelets 1.34 -l pool=gpu --timeout 2h
  kube-skew-guard wait --version 1.33 --exact
  kube-skew-guard wait --released --strict --timeout 10m")]
pub struct Flags {
    #[command(flatten)]
    goal: Goal,

    /// When to give up
    #[arg(long, value_name = "DURATION", default_value = "30m", value_parser = values::at_least::<1>)]
    timeout: Duration,

    #[command(flatten)]
    strict: Strict,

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
    caveats: Caveats,
}

pub async fn run(cluster: &Cluster, flags: Flags) -> Result<Answer> {
    let (format, mut progress) = (flags.format, Progress::new(flags.format));
    let result = until_done(cluster, flags, move |line| progress.show(line)).await?;
    let answer = Answer::yes_if(result.done);
    format.conclude(cluster, result, Ok(answer), |result| {
        let mut page = Page::of(&result.message);
        result.caveats.render(&mut page, &[]);
        page
    })
}

pub async fn until_done(
    cluster: &Cluster,
    flags: Flags,
    mut show: impl FnMut(&str) -> Result<()>,
) -> Result<WaitResult> {
    let (limit, mut waiter) = (flags.timeout, Waiter::new(cluster, flags));
    let mut state = WaitState::CannotSee("the cluster has not answered".to_owned());
    let poll = async {
        loop {
            let is_final;
            (state, is_final) = waiter.look().await?;
            match &state {
                _ if is_final => return anyhow::Ok(()),
                WaitState::Awaiting(what) => show(&format!("waiting for {what}"))?,
                WaitState::Reached(why)
                | WaitState::CannotSee(why)
                | WaitState::Failed(why)
                | WaitState::Denied(why) => {
                    show(&format!("waiting: {why}"))?;
                }
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    timeout(limit, poll).await.unwrap_or(Ok(()))?;
    let timed_out = format!("timed out after {}", age(limit));
    let (done, message) = match state {
        WaitState::Reached(summary) => (true, summary),
        WaitState::Failed(why) => (false, why),
        WaitState::Awaiting(what) => (false, format!("{timed_out}, still waiting for {what}")),
        WaitState::CannotSee(why) => bail!("{timed_out}: {why}"),
        WaitState::Denied(why) => bail!(why),
    };
    Ok(WaitResult { done, message, caveats: waiter.caveats })
}
