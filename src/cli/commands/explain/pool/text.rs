//! `explain pool/NAME` for a terminal.

use super::PoolExplanation;
use crate::{
    cli::{
        commands::explain::{risks, show_findings},
        diagnose::pool::Member,
        output::{BOLD, Cell, GOOD, Page},
        survey::ControlPlane,
    },
    policy::{settings::Mode, version::Minor},
    text::{age, count},
};

/// Without `-o wide`.
const MACHINES_SHOWN: usize = 10;

pub(super) fn render(report: &PoolExplanation, plane: &ControlPlane, wide: bool) -> Page {
    let kubelets: Vec<String> = report.kubelets.iter().map(Minor::to_string).collect();
    let kubelets = if kubelets.is_empty() { "unknown".to_owned() } else { kubelets.join(", ") };
    let provisioner = report.provisioner.map(|provisioner| format!("{}, ", provisioner.name())).unwrap_or_default();
    let title = report.name.as_ref().map_or("workers in no named pool".to_owned(), |name| format!("pool {name}"));
    let mut page = Page::of(Cell::styled(BOLD, format!("{title} ({provisioner}kubelets {kubelets})")));
    let PoolExplanation { nodes, usable, held, refused, would_hold, would_lose, .. } = *report;
    page.line(match report.last_seen {
        Some(time) => format!("It has been empty for {}.", age(plane.since(time))),
        None => {
            format!("{usable} of {} usable, {held} held, {} refused.", count(nodes, "node"), count(refused, "machine"))
        }
    });
    if would_hold > 0 {
        page.line(format!(
            "Enforcing would hold {}, and leave {} usable.",
            count(would_hold, "node"),
            usable - would_lose
        ));
    }
    if let Some(next) = &report.on_wrong_image {
        let condition = if plane.policy.mode == Mode::Audit { ", if it were enforced" } else { "" };
        page.line(format!("New machines on a wrong image{condition}: {next}."));
    }
    if report.can_tell && !report.skew_is_the_cause && report.last_seen.is_none() {
        page.line(Cell::styled(
            GOOD,
            "No skew found in its machines. The image that it would launch now was not looked at.",
        ));
    }
    show_findings(&mut page, &report.findings);
    risks::show(&mut page, &report.risks, &report.findings);
    show_machines(&mut page, &report.machines, if wide { usize::MAX } else { MACHINES_SHOWN });
    page.gap();
    page.line(format!("Seen {}.", report.source.describe()));
    report.caveats.render(&mut page, &[]);
    page
}

fn show_machines(page: &mut Page, machines: &[Member], limit: usize) {
    let row = |machine: &Member| {
        let standing = match machine.standing {
            None => "refused".to_owned(),
            Some(standing) if machine.ready => standing.as_str().to_owned(),
            Some(standing) => format!("{}, not Ready", standing.as_str()),
        };
        [&machine.name, &machine.kubelet_version, &standing].map(Cell::from)
    };
    page.table(Some(["MACHINE", "KUBELET", "STANDING"]), machines.iter().take(limit).map(row));
    if machines.len() > limit {
        page.line(format!("and {} more; -o wide shows them all", machines.len() - limit));
    }
}
