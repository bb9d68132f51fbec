//! `check --to`: is that control-plane upgrade safe now?

use anyhow::{Context, Result};
use serde::Serialize;

use crate::{
    cli::{
        Answer, Cluster,
        output::{BAD, Cell, Format, GOOD, Page, some_of},
    },
    observe::survey::{Source, inventory},
    policy::{
        upgrade::{self, Blocker, Verdict},
        version::Minor,
    },
    serve::flags::DiscoveryFlags,
    text::count,
};

/// Say whether the control plane can go to a version now
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if the step skips a minor, if an upgrade is unfinished, or if it would strand a kubelet or a component.

Examples:
  kube-skew-guard check --to 1.35
  kube-skew-guard check --to v1.35.1 -o json")]
pub struct Flags {
    /// The version that the apiservers would run
    #[arg(long, value_name = "VERSION")]
    to: Minor,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    discovery: DiscoveryFlags,
}

#[derive(Serialize)]
struct CheckResult {
    to: Minor,
    safe: bool,
    source: Source,
    #[serde(flatten)]
    verdict: Verdict,
    notes: Vec<String>,
}

pub async fn run(cluster: &Cluster, Flags { to, format, discovery }: Flags) -> Result<Answer> {
    let mut plane = cluster.surveyor(discovery).look().await?;
    plane.trusted_window()?;
    let (records, components) =
        tokio::join!(inventory::nodes(&cluster.client, &plane.policy), inventory::components(&cluster.client));
    let records = records.context("cannot tell without the Nodes")?;
    let components = plane.or_note(components, "the other components").into_keys().collect();
    plane.ensure_no_read_failed()?;
    let nodes = || records.iter().map(|record| &record.node);
    let unknown: Vec<String> =
        nodes().filter(|node| node.is_live() && node.minor.is_none()).map(|node| node.name.clone()).collect();
    if !unknown.is_empty() {
        plane.notes.push(format!("could not read the kubelet version of {}", some_of(&unknown)));
    }
    let verdict = upgrade::check(to, &plane.live(), nodes(), &components, plane.policy.max_lag)
        .with_context(|| format!("no kubelet would suit an apiserver of {to}"))?;
    let report =
        CheckResult { to, safe: verdict.blockers.is_empty(), source: plane.source, verdict, notes: plane.notes };
    let answer = Answer::yes_if(report.safe);
    format.conclude(cluster, report, Ok(answer), render)
}

fn render(CheckResult { to, safe, source, verdict, notes }: &CheckResult) -> Page {
    let mut page = Page::default();
    page.line(match safe {
        true => Cell::styled(GOOD, format!("Yes: the control plane can go to {to}.")),
        false => Cell::styled(BAD, format!("No: the control plane cannot go to {to} yet.")),
    });
    for blocker in &verdict.blockers {
        page.indented(
            2,
            match blocker {
                Blocker::SkipsMinor { from } => format!("- From {from} that skips a minor."),
                Blocker::UnfinishedUpgrade { oldest, newest } => {
                    format!("- The upgrade from {oldest} to {newest} is unfinished.")
                }
                Blocker::Kubelets { pool, minor, nodes } => {
                    format!(
                        "- {pool}: {} on {minor} would fall outside ({}).",
                        count(nodes.len(), "kubelet"),
                        some_of(nodes)
                    )
                }
                Blocker::Component { component, minor } => {
                    format!("- {} {minor} (by its image tag) would fall outside.", component.as_str())
                }
            },
        );
    }
    if !safe {
        page.gap();
        page.line("To get there:");
        for (number, step) in (1..).zip(&verdict.steps) {
            page.indented(2, format!("{number}. {step}"));
        }
    }
    page.gap();
    page.line(format!("Seen {}.", source.describe()));
    page.notes(notes);
    page
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        components::{Component, Kind},
        fixtures::{apiservers, worker},
        node::Node,
    };

    #[test]
    fn a_step_with_every_kind_of_blocker() {
        let nodes: Vec<_> =
            (0..5).map(|n| Node { name: format!("gpu-{n}"), pool: Some("gpu".into()), ..worker(31) }).collect();
        let components = [Component { kind: Kind::KubeScheduler, minor: Minor::v1(33) }].into();
        let to = Minor::v1(35);
        let verdict = upgrade::check(to, &apiservers(&[33, 34]), &nodes, &components, None).unwrap();
        let report = CheckResult { to, safe: false, source: Source::Probed, verdict, notes: vec![] };
        insta::assert_snapshot!(format!("{}\n{}", render(&report).plain(), serde_json::json!(report)));
    }
}
