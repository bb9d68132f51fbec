//! `status`: a verdict, the pools, and whatever is outside the window.

mod pools;
mod report;
#[cfg(test)]
mod tests;
mod text;
mod verdict;
mod watch;

use anyhow::{Result, bail};

use crate::{
    cli::{
        Answer, Cluster, ClusterFlags, Identity,
        finding::{Cause, Finding, Read, Weight},
        fleet::{Fleet, FleetFlags},
        output::Page,
        question::Question,
        survey::{Survey, Surveyor, inventory},
    },
    policy::settings::Selector,
};
use report::StatusReport;

/// Show how things stand: each pool, the apiservers, and the nodes and machines outside the window
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if a node is held, spared, audited or refused, if a component is outside the skew policy, or if an installed
guard is not working. Exits 2 if it cannot tell.

Examples:
  kube-skew-guard status
  kube-skew-guard status --all-contexts
  kube-skew-guard status --watch -l pool=gpu
  kube-skew-guard status -o json | jq -r '.nodes[] | select(.standing == \"held\").name'")]
pub struct Flags {
    /// List every pool, and every node that is not ok, however many there are. With -o wide, list every node
    #[arg(long)]
    all: bool,

    /// Show and judge only the nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR")]
    selector: Option<Selector>,

    /// Keep running, and print the status again whenever it changes
    #[arg(short, long)]
    watch: bool,

    #[command(flatten)]
    question: Question,

    #[command(flatten)]
    fleet: FleetFlags,
}

fn weight(finding: &Finding) -> Weight {
    match finding.cause {
        Cause::GuardNotWorking | Cause::ComponentSkew => Weight::No,
        cause => cause.usual_weight(),
    }
}

pub async fn run(cluster: &ClusterFlags, identity: &mut Identity, flags: Flags) -> Result<Answer> {
    let once = async |cluster: &Cluster| flags.once(cluster).await;
    match Fleet::named_by(cluster, flags.fleet, &flags.question.discovery)? {
        Some(_) if flags.watch => bail!("--watch follows one cluster; name one context"),
        Some(fleet) => fleet.ask(flags.question.format, once).await,
        None if flags.watch => watch::run(&cluster.connect(identity).await?, &flags).await,
        None => {
            let cluster = cluster.connect(identity).await?;
            let (status, answer) = once(&cluster).await?;
            flags.question.format.conclude(&cluster, status, answer, |status| flags.render(status))
        }
    }
}

impl Flags {
    pub async fn once(&self, cluster: &Cluster) -> Result<(StatusReport, Result<Answer>)> {
        Ok(self.examine(cluster, self.surveyor(cluster).survey().await?).await)
    }

    fn surveyor<'a>(&self, cluster: &'a Cluster) -> Surveyor<'a> {
        let mut surveyor = self.question.surveyor(cluster);
        surveyor.selector.clone_from(&self.selector);
        surveyor
    }

    async fn examine(&self, cluster: &Cluster, mut survey: Survey) -> (StatusReport, Result<Answer>) {
        let (refusals, audited) =
            tokio::join!(inventory::refusals(&cluster.client), inventory::audited(&cluster.client));
        let refusals = survey.plane.take(refusals, Read::Refusals, "refused joins");
        let audited = survey.plane.take(audited, Read::Extra, "audit mode's record");
        if let Some(selector) = &self.selector {
            if survey.selected().next().is_none() {
                survey.plane.note(Cause::Unread(Read::Nodes), format!("no node matches {selector}"));
            }
            if survey.refused(&refusals).next().is_some() {
                survey.plane.note(Cause::Remark, "a refused machine has no labels to select by, so all of them count");
            }
        }
        let suggest = self.question.suggest(cluster);
        let status = StatusReport::new(&survey, refusals, audited, self.question.strictness, &suggest);
        let answer = status.findings.answer();
        (status, answer)
    }

    fn render(&self, status: &StatusReport) -> Page {
        text::render(status, text::Detail { all: self.all, wide: self.question.format.is_wide() })
    }
}
