//! `explain pool/NAME`: how one pool stands, what its next machine meets, and what to do.

#[cfg(test)]
mod tests;
mod text;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;

use super::{answer, diagnose_in, find::find_pool, risks, risks::NamedRisk};
use crate::{
    cli::{
        Answer, Cluster,
        caveats::{Caveats, Strict},
        diagnose::{
            Finding,
            pool::{Member, diagnose},
            skew_is_the_cause,
        },
        output::Format,
        remedy::Adviser,
        suggest::Suggest,
        survey::{ControlPlane, Source, Survey, inventory},
    },
    index::Pool,
    policy::{
        holds::Standing,
        nodes::{Health, Node, Provisioner},
        version::Minor,
    },
    stored::{node::NodeRecord, refusals::Refusal},
    text::count,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PoolExplanation {
    /// Null for the unnamed pool.
    name: Option<String>,
    provisioner: Option<Provisioner>,
    kubelets: Vec<Minor>,
    nodes: usize,
    usable: usize,
    held: usize,
    would_hold: usize,
    refused: usize,
    on_wrong_image: Option<String>,
    /// When an empty pool last had a Node.
    last_seen: Option<Timestamp>,
    skew_is_the_cause: bool,
    findings: Vec<Finding>,
    risks: Vec<NamedRisk>,
    /// Those that are refused, held, outside the window or not Ready.
    machines: Vec<Member>,
    source: Source,
    #[serde(flatten)]
    caveats: Caveats,
    #[serde(skip)]
    would_lose: usize,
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
    let refusals = survey.plane.or_note(inventory::refusals(&cluster.client).await, "refused joins");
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
    let refusals = refusals.iter().filter(|refusal| refusal.pool == pool.name && survey.is_still_refused(refusal));
    let refused = refusals.map(|refusal| refused_member(refusal, survey));
    let members = refused.chain(records.iter().map(|record| member(record, survey)));
    let machines: Vec<Member> = members.filter(|member| !member.is_in_order()).collect();
    let findings = diagnose_in(survey, suggest, |around| diagnose(pool, &machines, around));

    let its_risks =
        survey.index.risks().into_iter().filter(|risk| records.iter().any(|record| risk.concerns(&record.node)));
    Ok(PoolExplanation {
        name: pool.name.clone(),
        provisioner: pool.provisioner,
        kubelets: pool.kubelets().into_iter().collect(),
        nodes: pool.size(),
        usable: pool.usable,
        held: pool.with_standing(Standing::Held),
        would_hold: pool.would_hold,
        refused: pool.refused_machines(),
        on_wrong_image: pool.on_wrong_image.map(|next| next.to_string()),
        last_seen: pool.memory.as_ref().filter(|_| pool.is_empty()).map(|memory| memory.last_seen),
        skew_is_the_cause: skew_is_the_cause(&findings),
        findings,
        risks: risks::named(its_risks, pool.name.as_deref(), Adviser::new(survey, suggest)),
        machines,
        source: survey.plane.source,
        caveats: Caveats::of(survey, strict),
        would_lose: pool.would_lose,
        can_tell: survey.plane.trusted_window().is_ok() && pool.nodes.keys().all(|(minor, _)| minor.is_some()),
    })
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
        ready: node.health == Health::Ready,
        reason: survey.plane.skew_of(node),
        unheld: decision.unheld,
    }
}

fn refused_member(refusal: &Refusal, survey: &Survey) -> Member {
    Member {
        name: refusal.name.clone(),
        kubelet_version: refusal.kubelet_version.clone(),
        standing: None,
        ready: false,
        reason: survey.plane.skew_of(&refusal.node()),
        unheld: None,
    }
}
