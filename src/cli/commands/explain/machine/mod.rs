//! `explain NODE`: gathers what can be seen of one machine, and shows the findings.

mod text;

use anyhow::Result;
use serde::Serialize;

use super::{
    Explanation,
    find::{find, similar_names},
    reads,
    reads::StrandedPod,
    risks,
};
use crate::{
    cli::{
        Answer, Cluster,
        diagnose::{
            ApiserverSigns, Evidence, OwnApiserver, Refused, Registered, Suspect, certificates, diagnose, taints,
        },
        finding::{Cause, Read, Strictness},
        question::Question,
        remedy::Adviser,
        survey::{Survey, inventory},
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
struct Machine {
    name: String,
    kubelet_version: Option<String>,
    pool: Option<String>,
    provisioner: Option<Provisioner>,
    standing: Option<Standing>,
    refusal: Option<Refusal>,
    /// Audit mode's record of this machine.
    audited: Option<Refusal>,
    stranded_pods: Vec<StrandedPod>,
    /// Another machine has nearly this name.
    #[serde(skip)]
    may_be_a_slip: bool,
    #[serde(skip)]
    is_virtual: bool,
}

pub async fn explain(cluster: &Cluster, wanted: &str, mut survey: Survey, question: &Question) -> Result<Answer> {
    let report = gather(cluster, wanted, &mut survey, question.strictness).await?;
    report.conclude(cluster, question.format, |report| text::render(report, &survey.plane, question.format.is_wide()))
}

async fn gather(
    cluster: &Cluster,
    wanted: &str,
    survey: &mut Survey,
    strictness: Strictness,
) -> Result<Explanation<Machine>> {
    let (client, index) = (&cluster.client, &survey.index);
    let (plane, records, pods) = (&mut survey.plane, &survey.records, &survey.pods);
    let (refusals, audits) = tokio::join!(inventory::refusals(client), inventory::audited(client));
    let refusals = plane.take(refusals, Read::Refusals, "refused joins");
    let mut events = [refusals.clone(), plane.take(audits, Read::Subject, "audit mode's record")].concat();
    events.sort_by_key(|event| std::cmp::Reverse(event.last_seen));
    let (record, event) = find(wanted, records, &events, plane)?;

    let with_provisioner = |node: Node| Node { provisioner: index.provisioner_of(&node), ..node };
    let own = record.map(|record| with_provisioner(record.node.clone()));
    let remembered = event.map(Refusal::node).map(with_provisioner);
    let node = own.as_ref().or(remembered.as_ref());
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

    let csrs = plane.take(reads::csrs(client, name).await, Read::Subject, "certificate requests");
    let details = match record {
        Some(_) => {
            plane.take(reads::node_details(client, name).await, Read::Subject, "the Node's taints and conditions")
        }
        None => Default::default(),
    };
    plane.findings.extend(taints::notes(&details.taints, details.unschedulable));
    let mut lacks_pod_cidr =
        record.is_some_and(|own| !own.has_pod_cidr) && records.iter().any(|other| other.has_pod_cidr);
    if lacks_pod_cidr && node.is_some_and(|node| node.health == Health::Ready) {
        lacks_pod_cidr =
            !plane.take(reads::runs_a_pod_on_its_network(client, name).await, Read::Subject, "the pods on it");
    }
    let stranded_pods = match standing {
        Some(Standing::Held | Standing::Spared | Standing::Unenforced) => {
            plane.take(reads::stranded_pods(client, name).await, Read::Extra, "the pods on it")
        }
        _ => Vec::new(),
    };
    let nodes: Vec<&Node> = records.iter().map(|record| &record.node).collect();
    let known_names = nodes.iter().map(|node| &*node.name).chain(events.iter().map(|event| &*event.name));
    // A certificate request in that name shows that it is no slip.
    let similar_names = if node.is_none() && csrs.is_empty() { similar_names(wanted, known_names) } else { Vec::new() };
    let signs = ApiserverSigns { nodes: &nodes, addresses: &plane.addresses, pods, renewing: &plane.renewing };
    let registered = own.as_ref().zip(decision.as_ref()).map(|(node, decision)| Registered {
        node,
        decision,
        details,
        failed_write: plane.guard.as_ref().and_then(|guard| guard.failed_writes.get(name).cloned()),
        lacks_pod_cidr,
        apiserver: OwnApiserver::of(node, signs),
    });
    if registered.as_ref().is_some_and(|registered| registered.apiserver == OwnApiserver::Unknown) {
        plane.note(Cause::Unknown, "could not tell whether this node's own apiserver is up");
    }
    let is_virtual = node.is_some_and(|node| node.role == Role::Virtual);
    if record.is_some_and(|record| record.node.minor.is_none()) && !is_virtual {
        plane.note(Cause::Unread(Read::Subject), "its kubelet reports no readable version");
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
        aliases: Vec::new(),
    };
    if evidence.awaited_job().is_some() {
        let kind = ComponentKind::KubeControllerManager;
        let holder = reads::leader(client, kind, plane).await;
        evidence.controller_manager = Suspect::find(kind, holder.as_deref(), survey);
    }
    let adviser = Adviser::new(survey, &cluster.suggest);
    if node.is_none() && evidence.stuck_csrs.is_empty() {
        let may_be_a_machine = |refused: &Node| {
            refused.provisioner.map_or(adviser.has_cluster_api, |made_by| made_by == Provisioner::ClusterApi)
        };
        evidence.aliases = survey.refused(&refusals).filter(may_be_a_machine).map(|refused| refused.name).collect();
    }
    let findings = diagnose(&evidence, adviser);

    let pool = node.and_then(|node| node.pool.clone());
    let met_the_limit = refused.is_some_and(|refused| refused.still_trying && refused.past_limit.is_some());
    let has_part = |risk: &Risk| {
        node.is_some_and(|node| risk.concerns(node)) || (met_the_limit && matches!(risk, Risk::HoldsPastLimit(_)))
    };
    let risks = risks(survey, pool.as_deref(), adviser, has_part);
    let machine = Machine {
        name: name.to_owned(),
        kubelet_version: node.map(|node| node.kubelet_version.clone()),
        pool,
        provisioner: node.and_then(|node| node.provisioner),
        standing,
        refusal: refusal.cloned(),
        audited: audited.cloned(),
        stranded_pods,
        may_be_a_slip: !similar_names.is_empty(),
        is_virtual,
    };
    survey.plane.findings.extend(risks);
    Ok(Explanation::new(machine, findings, survey, strictness))
}

#[cfg(test)]
mod tests;
