//! `explain pool/NAME`: how one pool stands, what its next machine meets, and what to do.

#[cfg(test)]
mod tests;
mod text;

use anyhow::{Result, bail};
use serde::Serialize;

use super::{answer, find::find_pool, risks};
use crate::{
    cli::{
        Answer, Cluster,
        caveats::{Caveats, Strict},
        diagnose::{
            ClusterFacts, Finding,
            pool::{Member, diagnose},
            skew_is_the_cause,
        },
        output::Format,
        remedy::{Adviser, NamedRisk},
        suggest::Suggest,
        survey::{ControlPlane, Source, Survey, inventory},
    },
    index::Pool,
    policy::{
        holds::Standing,
        nodes::{Health, HoldKind, Node},
    },
    stored::{node::NodeRecord, refusals::Refusal},
    text::count,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolExplanation {
    #[serde(flatten)]
    pool: Pool,
    skew_is_the_cause: bool,
    findings: Vec<Finding>,
    risks: Vec<NamedRisk>,
    /// Those that are refused, held, outside the window or not Ready.
    machines: Vec<Member>,
    source: Source,
    #[serde(flatten)]
    caveats: Caveats,
    /// The version of every kubelet in it could be judged.
    #[serde(skip)]
    can_tell: bool,
}

pub async fn explain(
    cluster: &Cluster,
    wanted: &str,
    mut survey: Survey,
    strict: Strict,
    format: Format,
) -> Result<Answer> {
    let refusals = survey.plane.needed(inventory::refusals(&cluster.client).await, "refused joins");
    let report = gather(wanted, &refusals, &mut survey, strict, &cluster.suggest)?;
    let answer = answer(&survey, &report.findings, &report.caveats).and_then(|answer| {
        if report.findings.is_empty() && !report.can_tell {
            bail!("cannot tell: a kubelet in it reports no readable version");
        }
        Ok(answer)
    });
    format.conclude(cluster, report, answer, |report| text::render(report, &survey.plane, format.is_wide()))
}

fn gather(
    wanted: &str,
    refusals: &[Refusal],
    survey: &mut Survey,
    strict: Strict,
    suggest: &Suggest,
) -> Result<PoolExplanation> {
    let pools = survey.pools(refusals);
    let pool = find_pool(wanted, &pools)?;
    survey.plane.notes.extend(of_an_empty_pool(pool, &survey.plane));
    let unlisted = survey.refused_besides(refusals);
    if unlisted > 0 {
        survey.plane.note_unread(format!("no Event gives the pool of {}", count(unlisted, "refused machine")));
    }

    let is_in_it = |node: &Node| node.pool == pool.name && survey.index.role_of(node).takes_ordinary_pods();
    let records: Vec<&NodeRecord> = survey.records.iter().filter(|record| is_in_it(&record.node)).collect();
    let (own, others): (Vec<Node>, Vec<Node>) = survey.refused(refusals).partition(|machine| machine.pool == pool.name);
    let unplaced = others.iter().filter(|machine| may_belong_to(pool, machine, survey)).count();
    let refused = own.iter().map(|machine| refused_member(machine, survey));
    let members = refused.chain(records.iter().map(|record| member(record, survey)));
    let machines: Vec<Member> = members.filter(|member| !member.is_in_order()).collect();
    let findings = diagnose(pool, &machines, unplaced, ClusterFacts::of(survey, suggest));

    let its_risks =
        survey.index.risks().into_iter().filter(|risk| records.iter().any(|record| risk.concerns(&record.node)));
    Ok(PoolExplanation {
        pool: pool.clone(),
        skew_is_the_cause: skew_is_the_cause(&findings),
        findings,
        risks: risks::named(its_risks, pool.name.as_deref(), Adviser::new(survey, suggest)),
        machines,
        source: survey.plane.source,
        caveats: Caveats::of(survey, strict),
        can_tell: survey.plane.trusted_window().is_ok() && pool.nodes.keys().all(|(minor, _)| minor.is_some()),
    })
}

fn may_belong_to(pool: &Pool, machine: &Node, survey: &Survey) -> bool {
    let may_hide_its_name =
        |provisioner| machine.provisioner == Some(provisioner) || provisioner.names_the_pool_after_joining();
    machine.pool.is_none() && (pool.provisioner.is_some_and(may_hide_its_name) || !survey.names_pools_as_the_guard())
}

/// Only a note, since an empty pool cannot be told from a deleted one.
fn of_an_empty_pool(pool: &Pool, plane: &ControlPlane) -> Option<String> {
    let (last, window) = (pool.outside.first().filter(|_| pool.is_empty())?, plane.view.window()?);
    Some(format!(
        "its last kubelet was {last}, and the apiservers allow {} to {}; if the pool still exists, correct its image \
         before it scales up",
        window.min, window.max
    ))
}

fn member(record: &NodeRecord, survey: &Survey) -> Member {
    let (node, decision) = (&record.node, survey.index.decide(record));
    Member {
        name: node.name.clone(),
        kubelet_version: node.kubelet_version.clone(),
        standing: Some(decision.standing),
        held_at_join: decision.standing == Standing::Held && node.marks.kind() == Some(HoldKind::Join),
        ready: node.health == Health::Ready,
        reason: survey.plane.skew_of(node),
        unheld: decision.unheld,
    }
}

fn refused_member(machine: &Node, survey: &Survey) -> Member {
    Member {
        name: machine.name.clone(),
        kubelet_version: machine.kubelet_version.clone(),
        standing: None,
        held_at_join: false,
        ready: false,
        reason: survey.plane.skew_of(machine),
        unheld: None,
    }
}
