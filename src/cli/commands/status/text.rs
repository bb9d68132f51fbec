//! `status` for people.

use std::{collections::BTreeMap, time::Duration};

use super::report::{NodeRow, Range, Status};
use crate::{
    cli::output::{BAD, BOLD, Cell, GOOD, Page, WARN},
    observe::survey::{ControlPlane, Source},
    policy::{decide::Standing, version::Minor, view::View},
    stored::status::Canary,
    text::{age, count},
};

const BAR_WIDTH: usize = 30;
/// Past this many rows, nodes that are alike are folded.
const ROWS_IN_FULL: usize = 40;
const ROWS_PER_GROUP: usize = 2;

pub fn render(report: &Status, plane: &ControlPlane, all: bool) -> Page {
    let mut page = Page::default();
    summary(&mut page, report, plane);
    apiservers(&mut page, report);
    chart(&mut page, report);
    nodes(&mut page, report, all);
    refusals(&mut page, report, plane, all);
    components(&mut page, report);
    page.notes(&report.notes);
    page
}

fn summary(page: &mut Page, report: &Status, plane: &ControlPlane) {
    let window = match &plane.view {
        View::Blind(why) => Cell::styled(BAD, format!("none: {why}")),
        View::Settling(window) if report.source == Source::Published => {
            format!("kubelets {} to {} (settling: it holds, but does not release yet)", window.min, window.max).into()
        }
        View::Settling(window) | View::Settled(window) => format!("kubelets {} to {}", window.min, window.max).into(),
    };
    let mut rows = vec![("Window", window), ("Seen", report.source.describe().into())];
    match &report.guard {
        None => rows.push(("Guard", Cell::styled(WARN, "none seen running"))),
        Some(guard) => {
            rows.push(("Guard", format!("{}, mode {}", guard.version, guard.policy.mode.as_str()).into()));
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
        rows.push(("Paused", Cell::styled(WARN, format!("until {until} ({reason})"))));
    }
    if report.breaker_open {
        let share = plane.policy.max_hold_percent;
        rows.push((
            "Breaker",
            Cell::styled(BAD, format!("open: over {share}% of the fleet is outside, so running nodes are spared")),
        ));
    }
    let tally =
        Standing::ALL.map(|standing| (report.nodes.iter().filter(|node| node.standing == standing).count(), standing));
    let mut parts: Vec<String> =
        tally.iter().filter(|(n, _)| *n > 0).map(|(n, standing)| format!("{n} {}", standing.as_str())).collect();
    parts.extend((!report.refused_joins.is_empty()).then(|| format!("{} refused", report.refused_joins.len())));
    rows.push(("Nodes", if parts.is_empty() { "none seen".into() } else { parts.join(", ").into() }));
    page.table(None, rows.into_iter().map(|(title, value)| [Cell::styled(BOLD, format!("{title}:")), value]));
}

fn apiservers(page: &mut Page, report: &Status) {
    let rows = report.apiservers.iter().map(|row| {
        let last =
            row.seconds_since_answer.map_or("never".to_owned(), |s| format!("{} ago", age(Duration::from_secs(s))));
        let state = if row.error.is_some() { Cell::styled(WARN, row.state) } else { row.state.into() };
        [(&row.address).into(), (&row.label).into(), last.into(), state]
    });
    page.table(Some(["APISERVER", "VERSION", "LAST ANSWER", "STATE"]), rows);
    if report.apiservers_too_far_apart {
        page.line(Cell::styled(BAD, "These apiservers are more than one minor apart, which the skew policy forbids."));
    }
}

fn chart(page: &mut Page, report: &Status) {
    let mut counts: BTreeMap<Minor, usize> = BTreeMap::new();
    for minor in report.nodes.iter().filter_map(|node| node.minor) {
        *counts.entry(minor).or_default() += 1;
    }
    let Some(most) = counts.values().copied().max() else { return };
    if let Some(Range { min, max }) = report.window {
        for minor in std::iter::successors(Some(min), |minor| (*minor < max).then(|| minor.next())).take(8) {
            counts.entry(minor).or_default();
        }
    }
    let rows = counts.into_iter().rev().map(|(minor, nodes)| {
        let (style, place) = match report.window {
            Some(window) if minor > window.max => (BAD, "too new"),
            Some(window) if minor < window.min => (BAD, "too old"),
            Some(_) => (GOOD, "inside"),
            None => (WARN, "-"),
        };
        let bar = "█".repeat((nodes * BAR_WIDTH.min(most)).div_ceil(most));
        [minor.to_string().into(), place.into(), Cell::styled(style, format!("{bar} {nodes}"))]
    });
    page.table(Some(["KUBELET", "WINDOW", "NODES"]), rows);
}

fn nodes(page: &mut Page, report: &Status, all: bool) {
    let mut groups: BTreeMap<_, Vec<&NodeRow>> = BTreeMap::new();
    for node in report.nodes.iter().filter(|node| node.standing != Standing::Ok) {
        groups.entry((node.standing, &node.pool, &node.reason)).or_default().push(node);
    }
    let total: usize = groups.values().map(Vec::len).sum();
    let fold = !all && total > ROWS_IN_FULL;
    let mut rows = Vec::new();
    for ((standing, pool, reason), members) in &groups {
        let row = |name: &str| {
            let style = if standing.needs_attention() { BAD } else { WARN };
            [
                name.into(),
                Cell::styled(style, standing.as_str()),
                pool.as_deref().unwrap_or("-").into(),
                reason.as_deref().unwrap_or("-").into(),
            ]
        };
        let shown = if fold && members.len() > ROWS_PER_GROUP + 1 { ROWS_PER_GROUP } else { members.len() };
        rows.extend(members[..shown].iter().map(|node| row(&node.name)));
        rows.extend((shown < members.len()).then(|| row(&format!("(and {} more)", members.len() - shown))));
    }
    let folded = rows.len() < total;
    page.table(Some(["NODE", "STANDING", "POOL", "REASON"]), rows);
    if folded {
        page.line("Use --all to list each one.");
    }
}

fn refusals(page: &mut Page, report: &Status, plane: &ControlPlane, all: bool) {
    let shown = if all { usize::MAX } else { ROWS_IN_FULL };
    let rows = report.refused_joins.iter().take(shown).map(|refusal| {
        let ago = |time| format!("{} ago", age(plane.since(time)));
        [
            Cell::styled(BAD, &refusal.name),
            refusal.machine().into(),
            refusal.pool.as_deref().unwrap_or("-").into(),
            (&refusal.kubelet_version).into(),
            (&refusal.apiserver).into(),
            refusal.attempts.to_string().into(),
            ago(refusal.first_seen).into(),
            ago(refusal.last_seen).into(),
        ]
    });
    page.table(Some(["REFUSED JOIN", "MACHINE", "POOL", "KUBELET", "BLOCKED BY", "ATTEMPTS", "FIRST", "LAST"]), rows);
    if let Some(more) = report.refused_joins.len().checked_sub(shown).filter(|more| *more > 0) {
        page.line(format!("Use --all to list the other {}.", count(more, "machine")));
    }
}

fn components(page: &mut Page, report: &Status) {
    let rows = report.components.iter().filter(|row| !row.inside).map(|row| {
        let allowed = format!("{} to {}", row.allowed.min, row.allowed.max);
        [
            Cell::styled(BAD, row.component.as_str()),
            row.minor.to_string().into(),
            row.pods.to_string().into(),
            allowed.into(),
        ]
    });
    page.table(Some(["COMPONENT OUT OF RANGE", "MINOR (FROM IMAGE TAG)", "PODS", "ALLOWED"]), rows);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        observe::survey::fixtures::{control_plane, records, refusal},
        policy::{
            components::{Component, Kind},
            fixtures::{marked, worker},
            node::{HoldKind, Node, Role},
        },
    };

    fn named(name: &str, pool: &str, node: Node) -> Node {
        Node { name: name.into(), pool: Some(pool.into()), ..node }
    }

    fn mid_upgrade() -> (Status, ControlPlane) {
        let plane = control_plane(&[33, 34]);
        let nodes = vec![
            Node { name: "cp-2".into(), role: Role::ControlPlane, ..worker(34) },
            named("a-1", "a", worker(33)),
            named("a-2", "a", worker(32)),
            named("b-1", "b", marked(34, HoldKind::Join)),
            Node { name: "by-hand".into(), ..Node::default() },
        ];
        let components = [(Component { kind: Kind::KubeControllerManager, minor: Minor::v1(34) }, 1)].into();
        (Status::new(&plane, records(nodes), vec![refusal(&plane)], &components), plane)
    }

    #[test]
    fn a_cluster_in_mid_upgrade() {
        let (report, plane) = mid_upgrade();
        insta::assert_snapshot!(render(&report, &plane, false).plain());
    }

    #[test]
    fn the_same_as_json() {
        insta::assert_snapshot!(serde_json::to_string_pretty(&mid_upgrade().0).unwrap());
    }

    #[test]
    fn five_thousand_nodes_fit_on_a_screen_unless_all_are_asked_for() {
        let plane = control_plane(&[33]);
        let node =
            |n: usize| named(&format!("node-{n}"), &format!("pool-{}", n % 3), worker(if n < 4000 { 34 } else { 33 }));
        let report = Status::new(&plane, records((0..5000).map(node)), vec![], &BTreeMap::new());
        insta::assert_snapshot!(render(&report, &plane, false).plain());
        assert_eq!(render(&report, &plane, true).plain().matches("node-").count(), 4000);
    }
}
