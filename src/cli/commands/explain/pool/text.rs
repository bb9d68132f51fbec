//! `explain pool/NAME` for a terminal.

use super::PoolExplanation;
use crate::{
    cli::{
        commands::explain::{risks, show_findings, show_how_it_was_seen, show_table},
        diagnose::pool::Member,
        output::{BOLD, Cell, GOOD, Page},
        survey::ControlPlane,
    },
    policy::holds::Standing,
    text::{age, count, join},
};

pub(super) fn render(report: &PoolExplanation, plane: &ControlPlane, wide: bool) -> Page {
    let pool = &report.pool;
    let kubelets = join(pool.kubelets(), ", ");
    let kubelets = if kubelets.is_empty() { "unknown".to_owned() } else { kubelets };
    let provisioner = pool.provisioner.map(|provisioner| format!("{}, ", provisioner.name())).unwrap_or_default();
    let title = pool.name.as_ref().map_or("workers in no named pool".to_owned(), |name| format!("pool {name}"));
    let mut page = Page::of(Cell::styled(BOLD, format!("{title} ({provisioner}kubelets {kubelets})")));
    page.line(match &pool.memory {
        Some(memory) if pool.is_empty() => format!("It has been empty for {}.", age(plane.since(memory.last_seen))),
        _ => format!(
            "{} of {} usable, {} held, {} refused.",
            pool.usable,
            count(pool.size(), "node"),
            pool.with_standing(Standing::Held),
            count(pool.refused_machines(), "machine")
        ),
    });
    if pool.would_hold > 0 {
        let (held, left) = (count(pool.would_hold, "node"), pool.usable - pool.would_lose);
        page.line(format!("Enforcing would hold {held}, and leave {left} usable."));
    }
    if report.can_tell && !report.skew_is_the_cause && !pool.is_empty() {
        page.line(Cell::styled(
            GOOD,
            "No skew found in its machines. The image that it would launch now was not looked at.",
        ));
    }
    show_findings(&mut page, &report.findings);
    risks::show(&mut page, &report.risks, &report.findings);
    show_machines(&mut page, &report.machines, wide);
    show_how_it_was_seen(&mut page, report.source, &report.caveats);
    page
}

fn show_machines(page: &mut Page, machines: &[Member], wide: bool) {
    let row = |machine: &Member| {
        let standing = match machine.standing {
            None => "refused",
            Some(_) if machine.held_at_join => "held at join",
            Some(standing) => standing.as_str(),
        };
        let is_unready = machine.standing.is_some() && !machine.ready;
        let standing = format!("{standing}{}", if is_unready { ", not Ready" } else { "" });
        [&machine.name, &machine.kubelet_version, &standing].map(Cell::from)
    };
    show_table(page, ["MACHINE", "KUBELET", "STANDING"], machines.iter().map(row).collect(), wide);
}
