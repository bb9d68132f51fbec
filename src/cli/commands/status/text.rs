//! `status` for people.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use super::{
    pools,
    report::{NodeRow, StatusReport},
};
use crate::{
    cli::{
        finding::Cause,
        output::{BAD, BOLD, Cell, GOOD, Page, WARN},
        survey::{GuardState, Source},
    },
    policy::{
        apiservers::{Skew, View, Window},
        holds::Standing,
        nodes::UNNAMED_POOL,
        settings::Mode,
    },
    stored::status::Canary,
    text::age,
};

/// Past this many rows, nodes that are alike are folded.
const ROWS_IN_FULL: usize = 40;
const ROWS_PER_GROUP: usize = 2;

#[derive(Clone, Copy, Default)]
pub struct Detail {
    /// Fold no rows.
    pub all: bool,
    /// More columns.
    pub wide: bool,
}

pub fn render(report: &StatusReport, detail: Detail) -> Page {
    let mut page = Page::of(Cell::styled(if report.findings.is_yes() { BOLD } else { BAD }, &report.verdict.summary));
    report.verdict.commands.iter().for_each(|command| page.indented(2, command));
    pools::table(&mut page, &report.pools, &report.plane, detail.all);
    summary(&mut page, report);
    apiservers(&mut page, report, detail);
    nodes(&mut page, report, detail);
    let limit = if detail.all { usize::MAX } else { ROWS_IN_FULL };
    refusals(&mut page, report, limit);
    audited(&mut page, report, limit);
    report.findings.show(&mut page, |one| one.fails() || one.finding.cause != Cause::Paused);
    page
}

fn summary(page: &mut Page, report: &StatusReport) {
    let plane = &report.plane;
    let window = match &plane.view {
        View::Blind(why) => Cell::styled(BAD, format!("none: {why}")),
        View::Settling(window) if report.source == Source::Published && plane.policy.mode != Mode::Audit => {
            format!("{} (settling: it holds, but does not release yet)", range(window)).into()
        }
        View::Settling(window) | View::Settled(window) => range(window).into(),
    };
    let mut rows = vec![("Window", window), ("Seen", report.source.describe().into())];
    match &report.guard {
        None if report.guard_state == GuardState::Down => {
            rows.push(("Guard", Cell::styled(BAD, "installed, but not running: no replica has reported lately")));
        }
        None if report.guard_state == GuardState::NotInstalled => {
            rows.push(("Guard", Cell::styled(WARN, "not installed")))
        }
        None => rows.push(("Guard", Cell::styled(WARN, "none seen running"))),
        Some(guard) => {
            rows.push(("Guard", format!("{}, mode {}", guard.version, guard.policy.mode.as_str()).into()));
            let blind = plane.guard.as_ref().and_then(|guard| guard.blind);
            rows.extend(blind.map(|why| ("Its view", Cell::styled(BAD, format!("blind: {why}")))));
            rows.push((
                "Canary",
                match &guard.canary {
                    Canary::Reached => Cell::styled(GOOD, "the apiserver reaches the webhook"),
                    Canary::Untried => "not tried yet".into(),
                    Canary::Failing(why) => Cell::styled(BAD, format!("failing: {why}")),
                },
            ));
        }
    }
    if let Some(until) = report.paused_until {
        let reason = plane.pause.as_ref().and_then(|pause| pause.reason.as_deref()).unwrap_or("no reason given");
        let by = plane.pause.iter().filter_map(|pause| pause.by.as_ref()).map(|user| format!(", by {user}"));
        rows.push(("Paused", Cell::styled(WARN, format!("until {until}{} ({reason})", by.collect::<String>()))));
    }
    if report.breaker_open {
        let classes = report.pools.iter().flat_map(|pool| pool.nodes.keys());
        let minors: BTreeSet<_> =
            classes.filter(|(_, standing)| *standing == Standing::Spared).flat_map(|(minor, _)| *minor).collect();
        let spared = format!("open: running workers on {} are spared until the last has moved", pools::minors(minors));
        rows.push(("Breaker", Cell::styled(BAD, spared)));
    }
    page.table(None, rows.into_iter().map(|(title, value)| [Cell::styled(BOLD, format!("{title}:")), value]));
}

fn range(window: &Window) -> String {
    let mut flags: Vec<String> =
        [Skew::TooOld, Skew::TooNew].into_iter().filter_map(|end| window.narrowing_flag(end)).collect();
    flags.dedup();
    let narrowed =
        if flags.is_empty() { String::new() } else { format!(", narrowed by the apiserver's {}", flags.join(" and ")) };
    format!("kubelets {} to {}{narrowed}", window.min, window.max)
}

fn apiservers(page: &mut Page, report: &StatusReport, Detail { wide, .. }: Detail) {
    let rows = report.apiservers.iter().map(|row| {
        // The address answers, but not with a version that is on its way out.
        let answered = row.seconds_since_answer.map(|seconds| format!("{} ago", age(Duration::from_secs(seconds))));
        let never = if row.version.is_some() { "-" } else { "never" };
        let last = answered.filter(|_| row.seconds_left.is_none()).unwrap_or(never.to_owned());
        let left = row.seconds_left.map(|seconds| format!(" for about {}", age(Duration::from_secs(seconds))));
        let state = format!("{}{}", row.state, left.unwrap_or_default());
        let state = if row.error.is_some() { Cell::styled(WARN, state) } else { state.into() };
        [(&row.address).into(), (&row.label).into(), last.into(), state, or_dash(row.error.as_deref())]
    });
    page.table_without(
        if wide { &[] } else { &["ERROR"] },
        ["APISERVER", "VERSION", "LAST ANSWER", "STATE", "ERROR"],
        rows,
    );
}

fn nodes(page: &mut Page, report: &StatusReport, Detail { all, wide }: Detail) {
    let mut groups: BTreeMap<_, Vec<&NodeRow>> = BTreeMap::new();
    for node in report.nodes.iter().filter(|node| node.standing != Standing::Ok || (all && wide)) {
        groups.entry((node.standing, &node.pool, &node.reason)).or_default().push(node);
    }
    let total: usize = groups.values().map(Vec::len).sum();
    let fold = !all && total > ROWS_IN_FULL;
    let mut rows = Vec::new();
    for ((standing, pool, reason), members) in &groups {
        let row = |name: &str, node: Option<&NodeRow>| {
            let style = match standing {
                Standing::Ok => GOOD,
                _ if standing.needs_attention() => BAD,
                _ => WARN,
            };
            [
                name.into(),
                Cell::styled(style, standing.as_str()),
                pool.as_deref().unwrap_or(UNNAMED_POOL).into(),
                or_dash(node.map(|node| node.kubelet_version.as_str())),
                or_dash(node.and_then(|node| node.address.as_deref())),
                or_dash(node.and_then(|node| node.provider_id.as_deref())),
                or_dash(reason.as_deref()),
            ]
        };
        let shown = if fold && members.len() > ROWS_PER_GROUP + 1 { ROWS_PER_GROUP } else { members.len() };
        rows.extend(members[..shown].iter().map(|node| row(&node.name, Some(node))));
        rows.extend((shown < members.len()).then(|| row(&format!("(and {} more)", members.len() - shown), None)));
    }
    let folded = rows.len() < total;
    let hidden: &[&str] = if wide { &[] } else { &["KUBELET", "ADDRESS", "PROVIDER ID"] };
    page.table_without(hidden, ["NODE", "STANDING", "POOL", "KUBELET", "ADDRESS", "PROVIDER ID", "REASON"], rows);
    if folded {
        page.line("Use --all to list each one.");
    }
}

fn refusals(page: &mut Page, report: &StatusReport, limit: usize) {
    let replaced = match report.apiservers.iter().filter_map(|row| row.seconds_left).max() {
        Some(seconds) => format!("the old apiserver, which counts for {} more", age(Duration::from_secs(seconds))),
        None => "an apiserver that has since been replaced".to_owned(),
    };
    let rows = report.refused_joins.iter().map(|refusal| {
        let ago = |time| format!("{} ago", age(report.plane.since(time)));
        [
            Cell::styled(BAD, &refusal.name),
            refusal.machine().into(),
            refusal.pool.as_deref().unwrap_or(UNNAMED_POOL).into(),
            (&refusal.kubelet_version).into(),
            if refusal.apiserver.is_empty() { &replaced } else { &refusal.apiserver }.into(),
            refusal.attempts.to_string().into(),
            ago(refusal.first_seen).into(),
            ago(refusal.last_seen).into(),
        ]
    });
    let header = ["REFUSED JOIN", "MACHINE", "POOL", "KUBELET", "BLOCKED BY", "ATTEMPTS", "FIRST", "LAST"];
    page.table_up_to(limit, "--all", header, rows.collect());
}

fn audited(page: &mut Page, report: &StatusReport, limit: usize) {
    let rows = report.audited_machines.iter().map(|machine| {
        let when = format!("{} ago", age(report.plane.since(machine.last_seen)));
        [Cell::styled(WARN, &machine.name), when.into(), (&machine.message).into()]
    });
    page.table_up_to(limit, "--all", ["AUDITED", "WHEN", "WHAT ENFORCEMENT WOULD HAVE DONE"], rows.collect());
}

fn or_dash(text: Option<&str>) -> Cell {
    text.filter(|text| !text.is_empty()).unwrap_or("-").into()
}
