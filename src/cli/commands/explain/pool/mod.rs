//! `explain pool/NAME`: how one pool stands, and what to do.

#[cfg(test)]
mod tests;
mod text;

use anyhow::Result;
use serde::Serialize;

use super::{Explanation, find::find_pool, risks};
use crate::{
    cli::{
        Answer, Cluster,
        diagnose::pool::{Member, diagnose},
        finding::{Cause, Finding, Read, Strictness},
        question::Question,
        remedy::Adviser,
        suggest::Suggest,
        survey::{ControlPlane, Survey, inventory},
    },
    index::Pool,
    policy::{
        holds::{Risk, Standing},
        nodes::{Health, HoldKind, Node},
    },
    stored::{node::NodeRecord, refusals::Refusal},
    text::count,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Members {
    #[serde(flatten)]
    pool: Pool,
    /// Those that are refused, held, outside the window or not Ready.
    machines: Vec<Member>,
}

pub async fn explain(cluster: &Cluster, wanted: &str, mut survey: Survey, question: &Question) -> Result<Answer> {
    let refusals = survey.plane.take(inventory::refusals(&cluster.client).await, Read::Refusals, "refused joins");
    let report = gather(wanted, &refusals, &mut survey, question.strictness, &cluster.suggest)?;
    report.conclude(cluster, question.format, |report| text::render(report, &survey.plane, question.format.is_wide()))
}

fn gather(
    wanted: &str,
    refusals: &[Refusal],
    survey: &mut Survey,
    strictness: Strictness,
    suggest: &Suggest,
) -> Result<Explanation<Members>> {
    let pools = survey.pools(refusals);
    let pool = find_pool(wanted, &pools)?;
    survey.plane.findings.extend(of_an_empty_pool(pool, &survey.plane).map(Finding::remark));
    let unlisted = survey.refused_besides(refusals);
    if unlisted > 0 {
        survey.plane.note(Cause::Unknown, format!("no Event gives the pool of {}", count(unlisted, "refused machine")));
    }
    if pool.nodes.keys().any(|(minor, _)| minor.is_none()) {
        survey.plane.note(Cause::Unread(Read::Subject), "a kubelet in it reports no readable version");
    }

    let is_in_it = |node: &Node| node.pool == pool.name && survey.index.role_of(node).takes_ordinary_pods();
    let records: Vec<&NodeRecord> = survey.records.iter().filter(|record| is_in_it(&record.node)).collect();
    let (own, others): (Vec<Node>, Vec<Node>) = survey.refused(refusals).partition(|machine| machine.pool == pool.name);
    let unplaced = others.iter().filter(|machine| may_belong_to(pool, machine, survey)).count();
    let refused = own.iter().map(|machine| refused_member(machine, survey));
    let members = refused.chain(records.iter().map(|record| member(record, survey)));
    let machines: Vec<Member> = members.filter(|member| !member.is_in_order()).collect();
    let adviser = Adviser::new(survey, suggest);
    let findings = diagnose(pool, &machines, unplaced, adviser);

    let has_part = |risk: &Risk| records.iter().any(|record| risk.concerns(&record.node));
    let risks = risks(survey, pool.name.as_deref(), adviser, has_part);
    survey.plane.findings.extend(risks);
    Ok(Explanation::new(Members { pool: pool.clone(), machines }, findings, survey, strictness))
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
