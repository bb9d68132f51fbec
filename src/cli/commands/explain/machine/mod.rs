//! `explain NODE`: gathers what can be seen of one machine, and shows the findings.

mod text;

use anyhow::{Result, bail};
use serde::Serialize;

use super::{
    answer,
    find::{find, similar_names},
    reads,
    reads::StrandedPod,
    risks,
};
use crate::{
    cli::{
        Answer, Cluster,
        caveats::{Caveats, Strict},
        diagnose::{
            ApiserverSigns, ClusterFacts, Evidence, Finding, OwnApiserver, Refused, Registered, Suspect, certificates,
            diagnose, skew_is_the_cause, taints,
        },
        output::Format,
        remedy::{Adviser, NamedRisk},
        survey::{Source, Survey, inventory},
    },
    policy::{
        components::ComponentKind,
        holds::{Decision, Risk, Standing},
        nodes::{Health, Node, Provisioner, Role},
    },
    stored::{events::EventKind, refusals::Refusal},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    name: String,
    kubelet_version: Option<String>,
    pool: Option<String>,
    provisioner: Option<Provisioner>,
    standing: Option<Standing>,
    refusal: Option<Refusal>,
    /// Audit mode's record of this machine.
    audited: Option<Refusal>,
    skew_is_the_cause: bool,
    findings: Vec<Finding>,
    /// Harm that the guard cannot prevent, and that this machine has a part in.
    risks: Vec<NamedRisk>,
    similar_names: Vec<String>,
    stranded_pods: Vec<StrandedPod>,
    source: Source,
    #[serde(flatten)]
    caveats: Caveats,
    #[serde(skip)]
    is_virtual: bool,
}

pub async fn explain(
    cluster: &Cluster,
    wanted: &str,
    mut survey: Survey,
    strict: Strict,
    format: Format,
) -> Result<Answer> {
    let report = gather(cluster, wanted, &mut survey, strict).await?;
    let answer = answer(&survey, &report.findings, &report.caveats).and_then(|answer| {
        if report.findings.is_empty() && report.standing == Some(Standing::Unknown) && !report.is_virtual {
            bail!("cannot tell: its kubelet reports no readable version");
        }
        Ok(answer)
    });
    format.conclude(cluster, report, answer, |report| text::render(report, &survey.plane, format.is_wide()))
}

async fn gather(cluster: &Cluster, wanted: &str, survey: &mut Survey, strict: Strict) -> Result<Explanation> {
    let (client, index) = (&cluster.client, &survey.index);
    let (plane, records, pods) = (&mut survey.plane, &survey.records, &survey.pods);
    let (refusals, audits) = tokio::join!(inventory::refusals(client), inventory::audited(client));
    let mut events = [plane.needed(refusals, "refused joins"), plane.needed(audits, "audit mode's record")].concat();
    events.sort_by_key(|event| std::cmp::Reverse(event.last_seen));
    let (record, event) = find(wanted, records, &events, plane)?;

    let remembered = event.map(Refusal::node);
    let node = record.map(|record| &record.node).or(remembered.as_ref());
    let name = node.map_or(wanted, |node| &node.name);
    let is_about_it = |event: &&Refusal| {
        node.is_some_and(|node| (&node.name, &node.provider_id) == (&event.name, &event.provider_id))
    };
    let refusal = event.filter(|event| event.kind == EventKind::Refused);
    let audited = events.iter().filter(|event| event.kind == EventKind::Audited).find(is_about_it);
    let decision = record.map(|record| match index.decide(record) {
        ok @ Decision { standing: Standing::Ok, .. } => Decision { reason: plane.skew_of(&record.node), ..ok },
        decision => decision,
    });
    let standing = decision.as_ref().map(|decision| decision.standing);

    let csrs = plane.needed(reads::csrs(client, name).await, "certificate requests");
    let details = match record {
        Some(_) => plane.needed(reads::node_details(client, name).await, "the Node's taints and conditions"),
        None => Default::default(),
    };
    plane.notes.extend(taints::notes(&details.taints, details.unschedulable));
    let mut lacks_pod_cidr =
        record.is_some_and(|own| !own.has_pod_cidr) && records.iter().any(|other| other.has_pod_cidr);
    if lacks_pod_cidr && node.is_some_and(|node| node.health == Health::Ready) {
        lacks_pod_cidr = !plane.needed(reads::runs_a_pod_on_its_network(client, name).await, "the pods on it");
    }
    let stranded_pods = match standing {
        Some(Standing::Held | Standing::Spared | Standing::Unenforced) => {
            plane.optional(reads::stranded_pods(client, name).await, "the pods on it")
        }
        _ => Vec::new(),
    };
    let nodes: Vec<&Node> = records.iter().map(|record| &record.node).collect();
    let known_names = nodes.iter().map(|node| &*node.name).chain(events.iter().map(|event| &*event.name));
    // A certificate request in that name shows that it is no slip.
    let similar_names = if node.is_none() && csrs.is_empty() { similar_names(wanted, known_names) } else { Vec::new() };
    let renewing = plane.renewing.as_deref().unwrap_or_default();
    let signs = ApiserverSigns { nodes: &nodes, addresses: &plane.addresses, pods, renewing };
    let registered = record.zip(decision.as_ref()).map(|(record, decision)| Registered {
        node: &record.node,
        decision,
        details,
        failed_write: plane.guard.as_ref().and_then(|guard| guard.failed_writes.get(name).cloned()),
        lacks_pod_cidr,
        apiserver: OwnApiserver::of(&record.node, signs),
    });
    if registered.as_ref().is_some_and(|registered| registered.apiserver == OwnApiserver::Unknown) {
        plane.note_unread("could not tell whether this node's own apiserver is up".to_owned());
    }
    let past_limit = refusal.and_then(Refusal::join_holds);
    let refused = remembered.as_ref().zip(refusal).map(|(machine, refusal)| Refused {
        machine,
        still_trying: plane.is_still_trying(refusal),
        past_limit: past_limit.as_ref(),
    });
    let gone = event.filter(|event| event.kind == EventKind::Audited).map(|event| event.message.as_str());
    let mut evidence = Evidence {
        registered,
        refused,
        audited: gone,
        stuck_csrs: certificates::stuck(csrs),
        controller_manager: None,
        similar_names: &similar_names,
    };
    if evidence.awaited_job().is_some() {
        let kind = ComponentKind::KubeControllerManager;
        let holder = reads::leader(client, kind, plane).await;
        evidence.controller_manager = Suspect::find(kind, holder.as_deref(), survey);
    }
    let findings = diagnose(&evidence, ClusterFacts::of(survey, &cluster.suggest));
    Ok(Explanation {
        name: name.to_owned(),
        kubelet_version: node.map(|node| node.kubelet_version.clone()),
        pool: node.and_then(|node| node.pool.clone()),
        provisioner: node.and_then(|node| node.provisioner),
        standing,
        refusal: refusal.cloned(),
        audited: audited.cloned(),
        skew_is_the_cause: skew_is_the_cause(&findings),
        findings,
        risks: node
            .map(|node| risks_of(node, refused, survey.index.risks(), Adviser::new(survey, &cluster.suggest)))
            .unwrap_or_default(),
        similar_names,
        stranded_pods,
        source: survey.plane.source,
        caveats: Caveats::of(survey, strict),
        is_virtual: node.is_some_and(|node| node.role == Role::Virtual),
    })
}

fn risks_of(node: &Node, refused: Option<Refused<'_>>, risks: Vec<Risk>, adviser: Adviser<'_>) -> Vec<NamedRisk> {
    let met_the_limit = refused.is_some_and(|refused| refused.still_trying && refused.past_limit.is_some());
    let concerns_it = |risk: &Risk| risk.concerns(node) || (met_the_limit && matches!(risk, Risk::HoldsPastLimit(_)));
    risks::named(risks.into_iter().filter(concerns_it), node.pool.as_deref(), adviser)
}

#[cfg(test)]
mod tests;
