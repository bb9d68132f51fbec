//! `explain NODE`: gathers what can be seen of one machine, and shows the findings.

use anyhow::{Result, bail};
use serde::Serialize;

use super::{
    answer, diagnose_in,
    find::{find, similar_names},
    reads,
    reads::StrandedPod,
    show_findings,
};
use crate::{
    cli::{
        Answer, Cluster,
        caveats::{Caveats, Strict},
        diagnose::{ApiserverSigns, Evidence, Finding, OwnApiserver, Refused, Registered, diagnose, skew_is_the_cause},
        output::{BOLD, Cell, Format, GOOD, Page, WARN},
        remedy::{Adviser, Remedy},
        survey::{ControlPlane, Source, Survey, inventory},
    },
    policy::{
        holds::{Decision, Phase, Risk, Standing},
        nodes::{Health, Node, Provisioner, Role},
    },
    stored::{events::EventKind, refusals::Refusal},
    text::{age, count},
};

/// Without `-o wide`.
const PODS_SHOWN: usize = 10;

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

#[derive(Serialize)]
struct NamedRisk {
    kind: &'static str,
    what: String,
    remedy: Remedy,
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
    format.conclude(cluster, report, answer, |report| render(report, &survey.plane, format.is_wide()))
}

async fn gather(cluster: &Cluster, wanted: &str, survey: &mut Survey, strict: Strict) -> Result<Explanation> {
    let (client, snapshot) = (&cluster.client, survey.snapshot());
    let (plane, records, pods) = (&mut survey.plane, &survey.records, &survey.pods);
    let (refusals, audits) = tokio::join!(inventory::refusals(client), inventory::audited(client));
    let mut events = [plane.or_note(refusals, "refused joins"), plane.or_note(audits, "audit mode's record")].concat();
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
    let decision = record.map(|record| match snapshot.decide(record, Phase::Running) {
        ok @ Decision { standing: Standing::Ok, .. } => Decision { reason: plane.skew_of(&record.node), ..ok },
        decision => decision,
    });
    let standing = decision.as_ref().map(|decision| decision.standing);

    let pending_csrs = plane.or_note(reads::pending_csrs(client, name).await, "certificate requests");
    let ready_message = match record.filter(|record| record.node.health == Health::NotReady) {
        Some(_) => plane.or_note(reads::ready_message(client, name).await, "the Node's conditions"),
        None => String::new(),
    };
    let stranded_pods = match standing {
        Some(Standing::Held | Standing::Spared | Standing::Unenforced) => {
            plane.or_note(reads::stranded_pods(client, name).await, "the pods on it")
        }
        _ => Vec::new(),
    };
    let nodes: Vec<&Node> = records.iter().map(|record| &record.node).collect();
    let known_names = nodes.iter().map(|node| &*node.name).chain(events.iter().map(|event| &*event.name));
    // A certificate request in that name shows that it is no slip.
    let similar_names =
        if node.is_none() && pending_csrs.is_empty() { similar_names(wanted, known_names) } else { Vec::new() };
    let renewing = plane.renewing.as_deref().unwrap_or_default();
    let signs = ApiserverSigns { nodes: &nodes, addresses: &plane.addresses, pods, renewing };
    let registered = record.zip(decision.as_ref()).map(|(record, decision)| Registered {
        node: &record.node,
        decision,
        ready_message,
        lacks_pod_cidr: !record.has_pod_cidr && records.iter().any(|other| other.has_pod_cidr),
        apiserver: OwnApiserver::of(&record.node, signs),
    });
    if registered.as_ref().is_some_and(|registered| registered.apiserver == OwnApiserver::Unknown) {
        plane.note_unread("could not tell whether this node's own apiserver is up".to_owned());
    }
    let refused = remembered.as_ref().zip(refusal).map(|(machine, refusal)| Refused {
        machine,
        still_trying: plane.is_still_trying(refusal),
        past_limit: refusal.past_limit.as_deref(),
    });
    let gone = event.filter(|event| event.kind == EventKind::Audited).map(|event| event.message.as_str());
    let evidence = Evidence { registered, refused, audited: gone, pending_csrs, similar_names: &similar_names };
    let findings = diagnose_in(survey, &cluster.suggest, |around| diagnose(&evidence, around));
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
            .map(|node| risks_of(node, refused, snapshot.risks(), Adviser::new(&survey.plane, &cluster.suggest)))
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
    let for_its_pool = |risk: Risk| match risk {
        Risk::KarpenterInitialized(nodes, _) => Risk::KarpenterInitialized(nodes, node.pool.clone()),
        risk => risk,
    };
    let named = |risk: Risk| NamedRisk { kind: risk.kind(), what: risk.what(), remedy: adviser.for_risk(&risk) };
    risks.into_iter().filter(concerns_it).map(for_its_pool).map(named).collect()
}

fn render(report: &Explanation, plane: &ControlPlane, wide: bool) -> Page {
    let kubelet =
        report.kubelet_version.iter().filter(|version| !version.is_empty()).map(|version| format!("kubelet {version}"));
    let machine =
        report.refusal.as_ref().or(report.audited.as_ref()).map(|refusal| format!("machine {}", refusal.machine()));
    let details: Vec<String> =
        kubelet.chain(report.pool.iter().map(|pool| format!("pool {pool}"))).chain(machine).collect();
    let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
    let mut page = Page::of(Cell::styled(BOLD, format!("{}{details}", report.name)));
    if let Some(refusal) = &report.refusal {
        let attempts = count(refusal.attempts.try_into().unwrap_or_default(), "attempt");
        let (first, last) = (age(plane.since(refusal.first_seen)), age(plane.since(refusal.last_seen)));
        page.line(format!("{attempts} to join refused, the first {first} ago and the last {last} ago."));
    }
    headline(report, plane).into_iter().for_each(|headline| page.line(headline));
    show_findings(&mut page, &report.findings);
    show_risks(&mut page, report);
    if let Some(audited) = report.audited.as_ref().filter(|_| report.standing.is_some()) {
        page.gap();
        page.line(format!("Audit mode recorded {} ago: {}.", age(plane.since(audited.last_seen)), audited.message));
    }
    show_pods(&mut page, &report.stranded_pods, if wide { usize::MAX } else { PODS_SHOWN });
    page.gap();
    page.line(format!("Seen {}.", report.source.describe()));
    report.caveats.render(&mut page, &[]);
    page
}

/// What the findings alone would leave the reader to work out.
fn headline(report: &Explanation, plane: &ControlPlane) -> Option<Cell> {
    if report.findings.iter().any(|finding| finding.cause.is_skew()) || !report.similar_names.is_empty() {
        return None;
    }
    let can_tell = plane.trusted_window().is_ok() && report.standing != Some(Standing::Unknown);
    Some(match (report.findings.is_empty(), report.is_virtual) {
        (true, true) => Cell::styled(GOOD, "Nothing is wrong: it is a virtual node, which has no kubelet to judge."),
        (_, false) if !can_tell => "Whether its kubelet suits the apiservers is not known.".into(),
        (true, false) => Cell::styled(GOOD, "Nothing is wrong: it is inside the skew policy, and Ready."),
        (false, _) => "Version skew is not the cause, as far as can be seen.".into(),
    })
}

fn show_risks(page: &mut Page, report: &Explanation) {
    for NamedRisk { what, remedy, .. } in &report.risks {
        page.gap();
        page.line(Cell::styled(WARN, format!("Risk: {what}")));
        let is_given = |finding: &Finding| {
            (&finding.remedy.commands, &finding.remedy.further) == (&remedy.commands, &remedy.further)
        };
        if !remedy.commands.is_empty() && report.findings.iter().any(is_given) {
            page.indented(2, "The remedy is the one above.");
        } else {
            remedy.show(page);
        }
    }
}

fn show_pods(page: &mut Page, pods: &[StrandedPod], limit: usize) {
    if pods.is_empty() {
        return;
    }
    page.gap();
    let stuck = pods.iter().filter(|pod| !pod.running).count();
    page.line(format!(
        "{} on it, {stuck} not running. The guard evicts nothing. Leave those that run; delete one that is stuck only if a controller will make it again.",
        count(pods.len(), "pod")
    ));
    let rows = pods.iter().take(limit).map(|pod| [&pod.namespace, &pod.name, &pod.status].map(Cell::from));
    page.table(Some(["NAMESPACE", "POD", "STATUS"]), rows);
    if pods.len() > limit {
        page.line(format!("and {} more; -o wide shows them all", pods.len() - limit));
    }
}

#[cfg(test)]
mod tests;
