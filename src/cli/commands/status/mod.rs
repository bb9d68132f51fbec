//! `status`: the apiservers, the window, and whatever is outside it.

mod report;
mod text;

use anyhow::{Result, anyhow};

use crate::{
    cli::{Answer, Cluster, output::Format},
    observe::survey::inventory,
    serve::flags::DiscoveryFlags,
};
use report::Status;

/// Show the apiservers, the window, nodes by standing and refused joins
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if any node is held, spared, audited or refused.

Examples:
  kube-skew-guard status
  kube-skew-guard status -o json | jq -r '.nodes[] | select(.standing == \"held\").name'")]
pub struct Flags {
    #[command(flatten)]
    format: Format,

    /// List every node that is not ok, however many there are
    #[arg(long)]
    all: bool,

    #[command(flatten)]
    discovery: DiscoveryFlags,
}

pub async fn run(cluster: &Cluster, flags: Flags) -> Result<Answer> {
    let mut plane = cluster.surveyor(flags.discovery).look().await?;
    let (records, refusals, components) = tokio::join!(
        inventory::nodes(&cluster.client, &plane.policy),
        inventory::refusals(&cluster.client),
        inventory::components(&cluster.client)
    );
    let unseen_nodes = records.as_ref().err().map(|error| anyhow!("cannot tell without the Nodes: {error}"));
    let nodes = plane.or_note(records, "the Nodes");
    let refusals = plane.or_note(refusals, "refused joins");
    let components = plane.or_note(components, "the other components");

    let report = Status::new(&plane, nodes, refusals, &components);
    let seen = plane.trusted_window().and(plane.ensure_no_read_failed()).map_err(Into::into);
    let answer = seen.and(unseen_nodes.map_or(Ok(Answer::yes_if(report.is_fine())), Err));
    flags.format.conclude(cluster, report, answer, |report| text::render(report, &plane, flags.all))
}
