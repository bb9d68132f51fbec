//! `explain NODE`: gathers what can be seen of one machine, and shows the findings.

use anyhow::{Result, bail};
use serde::Serialize;

use super::{
    Seen,
    find::{find, similar_names},
    reads::{self, StrandedPod},
    show_findings,
};
use crate::{
    cli::{
        Answer, Cluster,
        output::{BOLD, Cell, Format, GOOD, Page},
    },
    observe::survey::{ControlPlane, Source},
    policy::{
        components::{Judged, Kind},
        decide::{Phase, Standing},
        diagnose::{Evidence, Finding, OwnApiserver, Refused, Registered, Surroundings, diagnose, skew_is_the_cause},
        node::{Health, Node, Role},
    },
    stored::refusals::Refusal,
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
    standing: Option<Standing>,
    refusal: Option<Refusal>,
    skew_is_the_cause: bool,
    findings: Vec<Finding>,
    similar_names: Vec<String>,
    stranded_pods: Vec<StrandedPod>,
    source: Source,
    notes: Vec<String>,
    #[serde(skip)]
    is_virtual: bool,
}

pub async fn explain(
    cluster: &Cluster,
    wanted: &str,
    seen: &Seen,
    mut plane: ControlPlane,
    format: Format,
) -> Result<Answer> {
    let report = gather(cluster, wanted, seen, &mut plane).await?;
    let answer = answer(&report, &plane);
    format.conclude(cluster, report, answer, |report| render(report, &plane, format.is_wide()))
}

async fn gather(cluster: &Cluster, wanted: &str, seen: &Seen, plane: &mut ControlPlane) -> Result<Explanation> {
    let client = &cluster.client;
    let (record, refusal) = find(wanted, &seen.records, &seen.refusals, plane)?;
    let refused = refusal.map(Refusal::node);
    let node = record.map(|record| &record.node).or(refused.as_ref());
    let name = node.map_or(wanted, |node| &node.name);
    let is_virtual = node.is_some_and(|node| node.role == Role::Virtual);
    let nodes: Vec<&Node> = seen.records.iter().map(|record| &record.node).collect();
    let decision = record.map(|record| plane.snapshot(seen.records.iter().cloned()).decide(record, Phase::Running));

    let pending_csrs = plane.or_note(reads::pending_csrs(client, name).await, "certificate requests");
    let ready_message = match record.filter(|record| record.node.health == Health::NotReady) {
        Some(_) => plane.or_note(reads::ready_message(client, name).await, "the Node's conditions"),
        None => String::new(),
    };
    let stranded_pods = match decision.as_ref().map(|decision| decision.standing) {
        Some(Standing::Held | Standing::Spared | Standing::Audited) => {
            plane.or_note(reads::stranded_pods(client, name).await, "the pods on it")
        }
        _ => Vec::new(),
    };
    let known_names = nodes.iter().map(|node| &*node.name).chain(seen.refusals.iter().map(|refusal| &*refusal.name));
    // A certificate request in that name shows that it is no slip.
    let similar_names =
        if node.is_none() && pending_csrs.is_empty() { similar_names(wanted, known_names) } else { Vec::new() };
    let registered = record.zip(decision.as_ref()).map(|(record, decision)| Registered {
        node: &record.node,
        decision,
        ready_message,
        lacks_pod_cidr: !record.has_pod_cidr && seen.records.iter().any(|other| other.has_pod_cidr),
        apiserver: OwnApiserver::of(&record.node, &nodes, &plane.addresses, &seen.pods),
    });
    if registered.as_ref().is_some_and(|registered| registered.apiserver == OwnApiserver::Unknown) {
        plane.notes.push("could not tell whether this node's own apiserver is up".to_owned());
    }
    let refused = (refused.as_ref().zip(refusal))
        .map(|(machine, refusal)| Refused { machine, still_trying: plane.is_still_trying(refusal) });

    let (apiservers, components) = (plane.live(), seen.components_outside(plane));
    let around =
        Surroundings { view: &plane.view, apiservers: &apiservers, components: &components, suggest: &cluster.suggest };
    let findings = diagnose(&Evidence { registered, refused, pending_csrs, similar_names: &similar_names }, around);
    plane.notes.extend(component_notes(&components, name, &findings));
    Ok(Explanation {
        name: name.to_owned(),
        kubelet_version: node.map(|node| node.kubelet_version.clone()),
        pool: node.and_then(|node| node.pool.clone()),
        standing: decision.map(|decision| decision.standing),
        refusal: refusal.cloned(),
        skew_is_the_cause: skew_is_the_cause(&findings),
        findings,
        similar_names,
        stranded_pods,
        source: plane.source,
        notes: plane.notes.clone(),
        is_virtual,
    })
}

/// Skew on this node, or in a component that serves every node, where no finding has named it.
fn component_notes(outside: &[Judged<'_>], node: &str, findings: &[Finding]) -> Vec<String> {
    let concerns_it = |judged: &&Judged<'_>| match judged.kind {
        Kind::KubeControllerManager | Kind::KubeScheduler => true,
        Kind::CloudControllerManager | Kind::KubeProxy => &*judged.pod.node == node,
    };
    let notes = outside.iter().filter(concerns_it).map(Judged::to_string);
    notes.filter(|note| !findings.iter().any(|finding| finding.what.contains(note))).collect()
}

fn answer(report: &Explanation, plane: &ControlPlane) -> Result<Answer> {
    plane.trusted_window()?;
    plane.ensure_no_read_failed()?;
    if report.findings.is_empty() && report.standing == Some(Standing::Unknown) {
        bail!("cannot tell: its kubelet reports no readable version");
    }
    Ok(Answer::yes_if(report.findings.is_empty()))
}

fn render(report: &Explanation, plane: &ControlPlane, wide: bool) -> Page {
    let kubelet =
        report.kubelet_version.iter().filter(|version| !version.is_empty()).map(|version| format!("kubelet {version}"));
    let machine = report.refusal.iter().map(|refusal| format!("machine {}", refusal.machine()));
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
    show_pods(&mut page, &report.stranded_pods, if wide { usize::MAX } else { PODS_SHOWN });
    page.gap();
    page.line(format!("Seen {}.", report.source.describe()));
    page.notes(&report.notes);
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

fn show_pods(page: &mut Page, pods: &[StrandedPod], limit: usize) {
    if pods.is_empty() {
        return;
    }
    page.gap();
    let stuck = pods.iter().filter(|pod| !pod.running).count();
    page.line(format!(
        "{} on it, {stuck} not running. The guard evicts nothing: delete a pod to have it made again elsewhere.",
        count(pods.len(), "pod")
    ));
    let rows = pods.iter().take(limit).map(|pod| [&pod.namespace, &pod.name, &pod.status].map(Cell::from));
    page.table(Some(["NAMESPACE", "POD", "STATUS"]), rows);
    if pods.len() > limit {
        page.line(format!("and {} more; -o wide shows them all", pods.len() - limit));
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        observe::survey::fixtures::{control_plane, refusal},
        policy::suggest::Suggest,
    };

    #[test]
    fn a_refusal_during_an_upgrade_and_with_none_under_way() {
        let explain = |minors: &[u16]| {
            let plane = control_plane(minors);
            let (refusal, live, suggest) = (refusal(&plane), plane.live(), Suggest::default());
            let node = refusal.node();
            let evidence =
                Evidence { refused: Some(Refused { machine: &node, still_trying: true }), ..Evidence::default() };
            let around = Surroundings { view: &plane.view, apiservers: &live, components: &[], suggest: &suggest };
            let report = Explanation {
                name: node.name.clone(),
                kubelet_version: Some(node.kubelet_version.clone()),
                pool: node.pool.clone(),
                standing: None,
                refusal: Some(refusal),
                skew_is_the_cause: true,
                findings: diagnose(&evidence, around),
                similar_names: vec![],
                stranded_pods: vec![],
                source: plane.source,
                notes: vec![],
                is_virtual: false,
            };
            render(&report, &plane, false).plain()
        };
        insta::assert_snapshot!(format!("{}\n{}", explain(&[33, 34]), explain(&[33])));
    }
}
