//! `explain pool/NAME` for a terminal.

use super::Members;
use crate::{
    cli::{
        commands::explain::{Explanation, show_table},
        diagnose::pool::Member,
        output::{BOLD, Cell, GOOD, Page},
        survey::ControlPlane,
    },
    policy::holds::Standing,
    text::{age, count, join},
};

pub(super) fn render(report: &Explanation<Members>, plane: &ControlPlane, wide: bool) -> Page {
    let pool = &report.subject.pool;
    let kubelets = join(pool.kubelets(), ", ");
    let kubelets = if kubelets.is_empty() { "unknown".to_owned() } else { kubelets };
    let provisioner = pool.provisioner.map(|provisioner| format!("{}, ", provisioner.name())).unwrap_or_default();
    let mut page = Page::of(Cell::styled(BOLD, format!("pool {} ({provisioner}kubelets {kubelets})", pool.label())));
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
    if !report.all.leave_doubt() && !report.skew_is_the_cause && !pool.is_empty() {
        page.line(Cell::styled(
            GOOD,
            "No skew found in its machines. The image that it would launch now was not looked at.",
        ));
    }
    report.show(&mut page, |page| show_machines(page, &report.subject.machines, wide));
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
