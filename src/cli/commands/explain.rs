//! `explain`: why a machine is held, refused, or has not joined.

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1 as core};
use kube::ResourceExt;
use serde::Serialize;
use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};

use crate::{
    api::{
        self,
        follow::{Query, list},
        names,
    },
    cli::{
        Answer, Cluster,
        output::{BAD, BOLD, Cell, Format, GOOD, Page, some_of},
    },
    observe::{
        node::Record,
        survey::{ControlPlane, Source, inventory},
    },
    policy::{
        decide::{Phase, Standing},
        diagnose::{Csr, Evidence, Finding, Registered, diagnose},
        node::{Health, Node, same_host},
    },
    serve::flags::DiscoveryFlags,
    stored::refusals::Refusal,
    text::{age, count},
};

/// Say why a machine is held, refused, or has not joined
#[derive(clap::Args)]
#[command(after_help = "\
Exits 1 if it finds something wrong, whether or not skew is the cause.

Examples:
  kube-skew-guard explain worker-7
  kube-skew-guard explain 192.0.2.17
  kube-skew-guard explain i-0123456789abcdef0")]
pub struct Flags {
    /// A Node's name, one of its addresses, or its cloud instance id
    #[arg(value_name = "NODE")]
    machine: String,

    #[command(flatten)]
    format: Format,

    #[command(flatten)]
    discovery: DiscoveryFlags,
}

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
    source: Source,
    notes: Vec<String>,
}

pub async fn run(cluster: &Cluster, Flags { machine, format, discovery }: Flags) -> Result<Answer> {
    let wanted = machine.trim().to_lowercase();
    let wanted = wanted.strip_prefix("node/").or(wanted.strip_prefix("nodes/")).unwrap_or(&wanted);
    if wanted.is_empty() {
        bail!("name a Node, an address or an instance id");
    }
    let mut plane = cluster.surveyor(discovery).look().await?;
    let (records, refusals) =
        tokio::join!(inventory::nodes(&cluster.client, &plane.policy), inventory::refusals(&cluster.client));
    let records = records.context("cannot tell without the Nodes")?;
    let refusals = plane.or_note(refusals, "refused joins");
    let (record, refusal) = find(wanted, &records, &refusals, &plane)?;

    let refused = refusal.map(Refusal::node);
    let node = record.map(|record| &record.node).or(refused.as_ref());
    let name = node.map_or(wanted, |node| &node.name);
    let pending_csrs = plane.or_note(pending_csrs(cluster, name).await, "certificate requests");
    let ready_message = match record.filter(|record| record.node.health == Health::NotReady) {
        Some(_) => plane.or_note(ready_message(cluster, name).await, "the Node's conditions"),
        None => String::new(),
    };
    let snapshot = plane.snapshot(records.iter().cloned());
    let decision = record.map(|record| snapshot.decide(record, Phase::Running));
    let answering =
        plane.addresses.iter().filter(|address| address.is_answering()).map(|address| address.address.clone());
    let findings = diagnose(&Evidence {
        view: &plane.view,
        apiservers: &plane.live(),
        answering: (plane.source != Source::Sampled).then(|| answering.collect()),
        registered: record.zip(decision.as_ref()).map(|(record, decision)| Registered {
            node: &record.node,
            decision,
            ready_message,
            lacks_pod_cidr: !record.has_pod_cidr && records.iter().any(|other| other.has_pod_cidr),
        }),
        refused: refused.as_ref().zip(refusal.map(|refusal| plane.is_still_trying(refusal))),
        pending_csrs,
    });
    let report = Explanation {
        name: name.to_owned(),
        kubelet_version: node.map(|node| node.kubelet_version.clone()),
        pool: node.and_then(|node| node.pool.clone()),
        standing: decision.map(|decision| decision.standing),
        refusal: refusal.cloned(),
        skew_is_the_cause: findings.iter().any(|finding| finding.cause.is_skew()),
        findings,
        source: plane.source,
        notes: plane.notes.clone(),
    };
    let answer = answer(&report, &plane);
    format.conclude(cluster, report, answer, |report| render(report, &plane))
}

fn answer(report: &Explanation, plane: &ControlPlane) -> Result<Answer> {
    plane.trusted_window()?;
    plane.ensure_no_read_failed()?;
    if report.findings.is_empty() && report.standing == Some(Standing::Unknown) {
        bail!("cannot tell: its kubelet reports no readable version");
    }
    Ok(Answer::yes_if(report.findings.is_empty()))
}

/// Addresses are reused, so a live Node comes first, then a machine being refused now, then what is left of earlier ones.
fn find<'a>(
    wanted: &str,
    records: &'a [Record],
    refusals: &'a [Refusal],
    plane: &ControlPlane,
) -> Result<(Option<&'a Record>, Option<&'a Refusal>)> {
    let answers_to = |node: &Node| {
        let id = node.provider_id.iter().flat_map(|id| [id.as_str(), id.rsplit('/').next().unwrap_or(id)]);
        id.chain(node.addresses.iter().map(String::as_str))
            .chain([node.name.as_str()])
            .any(|known| same_host(known, wanted))
    };
    let named = |name: &str| records.iter().find(|record| record.node.name == name);
    if let Some(record) = named(wanted) {
        return Ok((Some(record), None));
    }
    let (live, silent): (Vec<&Record>, Vec<&Record>) =
        records.iter().filter(|record| answers_to(&record.node)).partition(|record| record.node.is_live());
    let refusal = refusals.iter().find(|refusal| answers_to(&refusal.node()) && named(&refusal.name).is_none());
    let is_recent = refusal.is_some_and(|refusal| plane.is_still_trying(refusal));
    match (if live.is_empty() && !is_recent { silent } else { live }).as_slice() {
        [] => Ok((None, refusal)),
        [record] => Ok((Some(record), None)),
        several => {
            let names: Vec<String> = several.iter().map(|record| record.node.name.clone()).collect();
            bail!("{wanted} could be {}; name one", some_of(&names))
        }
    }
}

async fn ready_message(cluster: &Cluster, name: &str) -> Result<String, api::Error> {
    let node: core::Node = cluster.client.get(&names::object::<core::Node>(None, name)).await?;
    let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
    let ready = conditions.into_iter().find(|condition| condition.type_ == "Ready");
    Ok(ready.and_then(|ready| ready.message).unwrap_or_else(|| "its kubelet has given no reason".to_owned()))
}

/// A bootstrapping kubelet asks under a token's name, so the node's own is only in the request's subject.
async fn pending_csrs(cluster: &Cluster, node: &str) -> Result<Vec<Csr>, api::Error> {
    let subject = format!("system:node:{node}");
    let if_pending = |csr: CertificateSigningRequest| {
        let undecided = csr.status.as_ref().and_then(|status| status.conditions.as_ref()).is_none_or(Vec::is_empty);
        let pem = pem::parse(&csr.spec.request.0).ok().filter(|_| undecided)?;
        let (_, request) = X509CertificationRequest::from_der(pem.contents()).ok()?;
        let mut names = request.certification_request_info.subject.iter_common_name();
        let serving = csr.spec.signer_name == "kubernetes.io/kubelet-serving";
        names.any(|name| name.as_str() == Ok(&subject)).then(|| Csr { name: csr.name_any(), serving })
    };
    Ok(list(&cluster.client, &Query::all::<CertificateSigningRequest>(None), if_pending)
        .await?
        .into_iter()
        .flatten()
        .collect())
}

fn render(report: &Explanation, plane: &ControlPlane) -> Page {
    let mut page = Page::default();
    let kubelet =
        report.kubelet_version.iter().filter(|version| !version.is_empty()).map(|version| format!("kubelet {version}"));
    let machine = report.refusal.iter().map(|refusal| format!("machine {}", refusal.machine()));
    let details: Vec<String> =
        kubelet.chain(report.pool.iter().map(|pool| format!("pool {pool}"))).chain(machine).collect();
    let details = if details.is_empty() { String::new() } else { format!(" ({})", details.join(", ")) };
    page.line(Cell::styled(BOLD, format!("{}{details}", report.name)));
    if let Some(refusal) = &report.refusal {
        let attempts = count(refusal.attempts.try_into().unwrap_or_default(), "attempt");
        let (first, last) = (age(plane.since(refusal.first_seen)), age(plane.since(refusal.last_seen)));
        page.line(format!("{attempts} to join refused, the first {first} ago and the last {last} ago."));
    }
    let can_tell = plane.trusted_window().is_ok() && report.standing != Some(Standing::Unknown);
    match (report.skew_is_the_cause, report.findings.is_empty()) {
        (true, _) => {}
        _ if !can_tell => page.line("Whether its kubelet suits the apiservers is not known."),
        (false, true) => page.line(Cell::styled(GOOD, "Nothing is wrong: it is inside the skew policy, and Ready.")),
        (false, false) => page.line("Version skew is not the cause, as far as can be seen."),
    }
    for finding in &report.findings {
        page.gap();
        page.line(Cell::styled(BAD, &finding.what));
        page.indented(2, &finding.remedy);
    }
    page.gap();
    page.line(format!("Seen {}.", report.source.describe()));
    page.notes(&report.notes);
    page
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        observe::survey::fixtures::{control_plane, refusal},
        policy::fixtures::worker,
    };

    #[test]
    fn a_refusal_during_an_upgrade_and_with_none_under_way() {
        let explain = |minors: &[u16]| {
            let plane = control_plane(minors);
            let (refusal, live) = (refusal(&plane), plane.live());
            let node = refusal.node();
            let evidence = Evidence {
                view: &plane.view,
                apiservers: &live,
                answering: None,
                registered: None,
                refused: Some((&node, true)),
                pending_csrs: vec![],
            };
            let report = Explanation {
                name: node.name.clone(),
                kubelet_version: Some(node.kubelet_version.clone()),
                pool: node.pool.clone(),
                standing: None,
                refusal: Some(refusal),
                skew_is_the_cause: true,
                findings: diagnose(&evidence),
                source: plane.source,
                notes: vec![],
            };
            render(&report, &plane).plain()
        };
        insta::assert_snapshot!(format!("{}\n{}", explain(&[33, 34]), explain(&[33])));
    }

    #[test]
    fn a_reused_address_means_the_machine_that_has_it_now() {
        let plane = control_plane(&[33]);
        let at = |name: &str, health| Record {
            node: Node { name: name.into(), addresses: vec!["192.0.2.9".into()], health, ..worker(33) },
            ..Record::default()
        };
        let refusals = [Refusal { addresses: vec!["192.0.2.9".into()], ..refusal(&plane) }];
        let found = |records: &[Record], refusals| {
            let found = find("192.0.2.9", records, refusals, &plane).map_err(|error| error.to_string())?;
            Ok(found.0.map(|record| record.node.name.clone()).or(found.1.map(|refusal| refusal.name.clone())).unwrap())
        };
        assert_eq!(found(&[at("dead", Health::Silent)], &[]), Ok("dead".into()));
        assert_eq!(found(&[at("dead", Health::Silent)], &refusals), Ok("c-1".into()));
        assert_eq!(found(&[at("dead", Health::Silent), at("live", Health::Ready)], &refusals), Ok("live".into()));
        assert_eq!(
            found(&[at("a", Health::Ready), at("b", Health::Ready)], &[]),
            Err("192.0.2.9 could be a, b; name one".to_owned())
        );
    }
}
