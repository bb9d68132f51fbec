//! `explain NODE` for a terminal.

use super::Machine;
use crate::{
    cli::{
        commands::explain::{Explanation, reads::StrandedPod, show_table},
        output::{BOLD, Cell, GOOD, Page},
        survey::ControlPlane,
    },
    text::{age, count},
};

pub(super) fn render(explanation: &Explanation<Machine>, plane: &ControlPlane, wide: bool) -> Page {
    let report = &explanation.subject;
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
    headline(explanation).into_iter().for_each(|headline| page.line(headline));
    explanation.show(&mut page, |page| {
        if let Some(audited) = report.audited.as_ref().filter(|_| report.standing.is_some()) {
            page.gap();
            page.line(format!("Audit mode recorded {} ago: {}.", age(plane.since(audited.last_seen)), audited.message));
        }
        show_pods(page, &report.stranded_pods, wide);
    });
    page
}

/// What the findings alone would leave the reader to work out.
fn headline(Explanation { subject, findings, all, .. }: &Explanation<Machine>) -> Option<Cell> {
    if findings.iter().any(|finding| finding.cause.is_skew()) || subject.may_be_a_slip {
        return None;
    }
    Some(match (findings.is_empty(), subject.is_virtual) {
        (true, true) => Cell::styled(GOOD, "No skew found: it is a virtual node, which has no kubelet to judge."),
        (_, false) if all.leave_doubt() => "Whether skew is at play is not known.".into(),
        (true, false) => Cell::styled(
            GOOD,
            "No skew found: it is inside the skew policy, and Ready. Its logs, network and workloads were not looked at.",
        ),
        (false, _) => "Version skew is not the cause, as far as can be seen.".into(),
    })
}

fn show_pods(page: &mut Page, pods: &[StrandedPod], wide: bool) {
    if pods.is_empty() {
        return;
    }
    page.gap();
    let stuck = pods.iter().filter(|pod| !pod.running).count();
    page.line(format!(
        "{} on it, {stuck} not running. The guard evicts nothing. Leave those that run; delete one that is stuck only if a controller will make it again.",
        count(pods.len(), "pod")
    ));
    let rows = pods.iter().map(|pod| [&pod.namespace, &pod.name, &pod.status].map(Cell::from));
    show_table(page, ["NAMESPACE", "POD", "STATUS"], rows.collect(), wide);
}
