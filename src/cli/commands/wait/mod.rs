//! `wait`: the gates between the control-plane roll, the node roll and whatever follows.

mod goal;

use std::time::Duration;

use anyhow::{Result, anyhow};
use http::StatusCode;
use serde::Serialize;
use tokio::time::{sleep, timeout};

use crate::{
    cli::{
        Answer, Cluster,
        caveats::{Caveats, Strict},
        output::{Format, Page, progress::Progress},
        survey::{Surveyor, inventory},
    },
    policy::settings::Selector,
    serve::flags::{DiscoveryFlags, values},
    text::age,
};
use goal::{Goal, WaitState};

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Wait until the apiservers or the kubelets run a version, or until no node is held
#[derive(clap::Args)]
#[command(after_help = "\
With none of --version, --kubelets and --released, it waits for the apiservers to agree on one minor. Unless it
waits only for kubelets, the apiservers must also have answered without a gap for --grace, here or to a running
guard. Exits 1 on time-out, or 2 if it could not see.

Examples:
  kube-skew-guard wait --version 1.34 && kops rolling-update cluster --yes
  kube-skew-guard wait --kubelets 1.34 -l pool=gpu --timeout 2h
  kube-skew-guard wait --released --strict --timeout 10m")]
pub struct Flags {
    #[command(flatten)]
    goal: Goal,

    /// Apply --kubelets and --released only to nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "nodes")]
    selector: Option<Selector>,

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
struct WaitResult {
    done: bool,
    message: String,
    #[serde(flatten)]
    caveats: Caveats,
}

pub async fn run(cluster: &Cluster, flags: Flags) -> Result<Answer> {
    let mut surveyor = cluster.surveyor(flags.discovery.clone());
    surveyor.selector.clone_from(&flags.selector);
    let mut progress = Progress::new(flags.format);
    let (mut state, mut caveats) =
        (WaitState::CannotSee("the cluster has not answered".to_owned()), Caveats::default());
    let poll = async {
        loop {
            state = look(cluster, &mut surveyor, &flags, &mut caveats).await?;
            match &state {
                WaitState::Reached(_) | WaitState::Failed(_) => return anyhow::Ok(()),
                WaitState::Awaiting(what) => progress.show(&format!("waiting for {what}"))?,
                WaitState::CannotSee(why) => progress.show(&format!("waiting: {why}"))?,
            }
            sleep(POLL_INTERVAL).await;
        }
    };
    let finished = timeout(flags.timeout, poll).await;
    drop(progress);
    finished.unwrap_or(Ok(()))?;
    let timed_out = format!("timed out after {}", age(flags.timeout));
    let (done, message) = match state {
        WaitState::Reached(summary) => (true, summary),
        WaitState::Failed(why) => (false, why),
        WaitState::Awaiting(what) => (false, format!("{timed_out}, still waiting for {what}")),
        WaitState::CannotSee(why) => return Err(anyhow!("{timed_out}: {why}")),
    };
    flags.format.conclude(cluster, WaitResult { done, message, caveats }, Ok(Answer::yes_if(done)), |result| {
        let mut page = Page::of(&result.message);
        result.caveats.render(&mut page, &[]);
        page
    })
}

/// An outage is part of an upgrade, so only what waiting cannot mend is an error.
async fn look(
    cluster: &Cluster,
    surveyor: &mut Surveyor<'_>,
    flags: &Flags,
    caveats: &mut Caveats,
) -> Result<WaitState> {
    let mut survey = match surveyor.survey_again().await {
        Ok(survey) => survey,
        Err(error) if error.is(StatusCode::UNAUTHORIZED) => return Err(error.into()),
        Err(error) => return Ok(WaitState::CannotSee(error.to_string())),
    };
    if let Some(state) = flags.goal.unmet(&survey, flags.selector.as_ref(), flags.strict)? {
        *caveats = Caveats::of(&survey, flags.strict);
        return Ok(state);
    }
    let refusals = if flags.goal.released { inventory::refusals(&cluster.client).await } else { Ok(Vec::new()) };
    let refusals = survey.plane.or_note(refusals, "refused joins");
    *caveats = Caveats::of(&survey, flags.strict);
    Ok(flags.goal.conclude(&survey, &refusals, caveats))
}
