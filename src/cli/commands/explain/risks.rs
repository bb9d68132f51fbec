//! Harm that the guard cannot prevent, and that the machine or the pool in question has a part in.

use crate::{
    cli::{
        diagnose::Finding,
        output::{Cell, Page, WARN},
        remedy::{Adviser, NamedRisk},
    },
    policy::holds::Risk,
};

/// With the remedies for this pool.
pub fn named(risks: impl Iterator<Item = Risk>, pool: Option<&str>, adviser: Adviser<'_>) -> Vec<NamedRisk> {
    let for_its_pool = |risk: Risk| match risk {
        Risk::KarpenterInitialized(nodes, _) => Risk::KarpenterInitialized(nodes, pool.map(str::to_owned)),
        risk => risk,
    };
    risks.map(for_its_pool).map(|risk| adviser.for_risk(&risk)).collect()
}

pub fn show(page: &mut Page, risks: &[NamedRisk], findings: &[Finding]) {
    for NamedRisk { what, remedy, .. } in risks {
        page.gap();
        page.line(Cell::styled(WARN, format!("Risk: {what}")));
        let commands = remedy.every_command();
        if !commands.is_empty() && findings.iter().any(|finding| finding.remedy.every_command() == commands) {
            page.indented(2, "The remedy is the one above.");
        } else {
            remedy.show(page);
        }
    }
}
