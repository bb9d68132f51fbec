//! `status` for people.

use std::{collections::BTreeMap, time::Duration};

use super::report::{NodeRow, Range, StatusReport};
use crate::{
    cli::{
        caveats,
        output::{BAD, BOLD, Cell, GOOD, Page, WARN},
        survey::{GuardState, Source},
    },
    policy::{
        apiservers::View,
        holds::{JoinHolds, Standing},
        version::Minor,
    },
    stored::status::Canary,
    text::{age, count},
};

const BAR_WIDTH: usize = 30;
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
    let mut page = Page::default();
    summary(&mut page, report);
    apiservers(&mut page, report, detail);
    chart(&mut page, report);
    nodes(&mut page, report, detail);
    refusals(&mut page, report, detail);
    audited(&mut page, report, detail);
    components(&mut page, report, detail);
    risks(&mut page, report);
    report.caveats.render(
        &mut page,
        &[caveats::ConcernKind::Paused, caveats::ConcernKind::GuardNotWorking, caveats::ConcernKind::ComponentSkew],
    );
    page
}

fn summary(page: &mut Page, report: &StatusReport) {
    let plane = &report.plane;
    let window = match &plane.view {
        View::Blind(why) => Cell::styled(BAD, format!("none: {why}")),
        View::Settling(window) if report.source == Source::Published => {
            format!("kubelets {} to {} (settling: it holds, but does not release yet)", window.min, window.max).into()
        }
        View::Settling(window) | View::Settled(window) => format!("kubelets {} to {}", window.min, window.max).into(),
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
            rows.extend(guard.blind.map(|why| ("Its view", Cell::styled(BAD, format!("blind: {why}")))));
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
        let share = plane.policy.max_hold_percent;
        rows.push((
            "Breaker",
            Cell::styled(BAD, format!("open: over {share}% of the fleet is outside, so running nodes are spared")),
        ));
    }
    if let Some(JoinHolds { used, limit, .. }) = report.join_holds {
        let text = format!("{used} held at join; the limit is {limit}");
        let full = || Cell::styled(WARN, format!("{text}, so further workers are refused"));
        rows.push(("Joins", if used >= limit { full() } else { (&text).into() }));
    }
    let mut parts: Vec<String> = report.tally().map(|(standing, n)| format!("{n} {}", standing.as_str())).collect();
    parts.extend((report.refused_machines > 0).then(|| format!("{} refused", report.refused_machines)));
    rows.push(("Nodes", if parts.is_empty() { "none seen".into() } else { parts.join(", ").into() }));
    rows.extend(report.missed_by_the_guard().map(|missed| ("Missed", Cell::styled(BAD, missed))));
    page.table(None, rows.into_iter().map(|(title, value)| [Cell::styled(BOLD, format!("{title}:")), value]));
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
    if report.apiservers_too_far_apart {
        page.line(Cell::styled(BAD, "These apiservers are more than one minor apart, which the skew policy forbids."));
    }
}

fn chart(page: &mut Page, report: &StatusReport) {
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
                or_dash(pool.as_deref()),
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

fn refusals(page: &mut Page, report: &StatusReport, Detail { all, .. }: Detail) {
    let shown = if all { usize::MAX } else { ROWS_IN_FULL };
    let rows = report.refused_joins.iter().take(shown).map(|refusal| {
        let ago = |time| format!("{} ago", age(report.plane.since(time)));
        [
            Cell::styled(BAD, &refusal.name),
            refusal.machine().into(),
            or_dash(refusal.pool.as_deref()),
            (&refusal.kubelet_version).into(),
            if refusal.apiserver.is_empty() { "--grace" } else { &refusal.apiserver }.into(),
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

fn audited(page: &mut Page, report: &StatusReport, Detail { all, .. }: Detail) {
    let shown = if all { usize::MAX } else { ROWS_IN_FULL };
    let rows = report.audited_machines.iter().take(shown).map(|machine| {
        let when = format!("{} ago", age(report.plane.since(machine.last_seen)));
        [Cell::styled(WARN, &machine.name), when.into(), (&machine.message).into()]
    });
    page.table(Some(["AUDITED", "WHEN", "WHAT ENFORCEMENT WOULD HAVE DONE"]), rows);
    if let Some(more) = report.audited_machines.len().checked_sub(shown).filter(|more| *more > 0) {
        page.line(format!("Use --all to list the other {}.", count(more, "machine")));
    }
}

fn risks(page: &mut Page, report: &StatusReport) {
    for risk in &report.risks {
        page.gap();
        page.line(Cell::styled(BAD, format!("Risk: {}", risk.what)));
        risk.remedy.show(page);
    }
}

/// A cloud-controller-manager is among the notes.
fn components(page: &mut Page, report: &StatusReport, Detail { all, .. }: Detail) {
    let rows: Vec<_> = report.components.iter().filter(|row| !row.inside && !row.component.is_only_a_note()).collect();
    if !rows.is_empty() {
        page.gap();
        page.line(Cell::styled(BAD, "Components outside the skew policy, by their image tags:"));
    }
    for row in rows {
        let shown = if all || row.outside.len() <= ROWS_PER_GROUP + 1 { row.outside.len() } else { ROWS_PER_GROUP };
        row.outside[..shown].iter().for_each(|pod| page.indented(2, format!("- {}", pod.reason)));
        if shown < row.outside.len() {
            page.indented(2, format!("  (and {} more; use --all to list each one)", row.outside.len() - shown));
        }
    }
}

fn or_dash(text: Option<&str>) -> Cell {
    text.filter(|text| !text.is_empty()).unwrap_or("-").into()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::{
            caveats::Strict,
            suggest::Suggest,
            survey::{
                ControlPlane,
                fixtures::{apiserver_pod, component_pod, control_plane, refusal, survey},
            },
        },
        policy::{
            apiservers::{Blindness, Fading, Window},
            components::{ComponentKind, ComponentPod},
            fixtures::{marked, server, worker},
            nodes::{HoldKind, Node, Role},
        },
        stored::refusals::Refusal,
    };

    fn named(name: &str, pool: &str, node: Node) -> Node {
        Node { name: name.into(), pool: Some(pool.into()), ..node }
    }

    fn status(plane: ControlPlane, nodes: Vec<Node>, pods: Vec<ComponentPod>, refusals: Vec<Refusal>) -> StatusReport {
        StatusReport::new(&survey(plane, nodes, pods), refusals, vec![], Strict { strict: false }, &Suggest::default())
    }

    fn mid_upgrade() -> StatusReport {
        let plane = control_plane(&[33, 34]);
        let nodes = vec![
            Node { name: "cp-2".into(), role: Role::ControlPlane, ..worker(34) },
            named("a-1", "a", worker(33)),
            named("a-2", "a", worker(32)),
            named("b-1", "b", marked(34, HoldKind::Join)),
            Node { name: "by-hand".into(), ..Node::default() },
        ];
        let refusals = vec![refusal(&plane)];
        status(plane, nodes, vec![component_pod(ComponentKind::KubeControllerManager, "cp-2", 34)], refusals)
    }

    #[test]
    fn a_cluster_in_mid_upgrade() {
        insta::assert_snapshot!(render(&mid_upgrade(), Detail::default()).plain());
    }

    #[test]
    fn the_same_as_json() {
        insta::assert_snapshot!(serde_json::to_string_pretty(&mid_upgrade()).unwrap());
    }

    #[test]
    fn five_thousand_nodes_fit_on_a_screen_unless_all_are_asked_for() {
        let node =
            |n: usize| named(&format!("node-{n}"), &format!("pool-{}", n % 3), worker(if n < 4000 { 34 } else { 33 }));
        let proxies = (0..5000).map(|n| component_pod(ComponentKind::KubeProxy, &format!("node-{n}"), 34)).collect();
        let report = status(control_plane(&[33]), (0..5000).map(node).collect(), proxies, vec![]);
        insta::assert_snapshot!(render(&report, Detail::default()).plain());
        let rows = |all, wide| render(&report, Detail { all, wide }).plain().matches("\nnode-").count();
        assert_eq!([rows(false, true), rows(true, false), rows(true, true)], [6, 4000, 5000]);
    }

    #[test]
    fn an_apiserver_that_has_just_been_upgraded_is_not_shown_as_answering_with_its_old_version() {
        let mut plane = control_plane(&[34]);
        plane.addresses[0].versions.insert(0, server(33));
        plane.addresses[0].fading = vec![Fading { version: server(33), seconds_left: 12, grace_seconds: 30 }];
        let text = render(&status(plane, vec![], vec![], vec![]), Detail::default()).plain();
        let rows = text.lines().filter(|line| line.starts_with("192.0.2.1"));
        let rows: Vec<String> = rows.map(|row| row.split_whitespace().skip(1).collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(rows, ["v1.33 - no longer seen, and still counted for about 12s", "v1.34 0s ago answering"]);
    }

    #[test]
    fn a_node_that_is_too_new_for_an_apiserver_that_the_guard_cannot_ask_is_a_problem() {
        let beside_a_standby = |minor| {
            let nodes = vec![named("cp3", "cp", worker(33)), worker(minor)];
            status(control_plane(&[34]), nodes, vec![apiserver_pod("cp3", 33)], vec![])
        };
        assert!(beside_a_standby(33).is_fine() && !beside_a_standby(34).is_fine());
        assert!(render(&beside_a_standby(34), Detail::default()).plain().contains("Missed:   1 node outside"));
    }

    #[test]
    fn the_limit_on_join_holds_and_each_risk() {
        let mut plane = control_plane(&[33]);
        plane.policy.taint_prefix = Some("example.com".into());
        let good = (1..=4).map(|n| named(&format!("good-{n}"), "a", worker(33)));
        let held = |n| Node { karpenter_initialized: n == 1, ..marked(34, HoldKind::Join) };
        let nodes = good.chain((1..=4).map(|n| named(&format!("held-{n}"), "b", held(n)))).collect();
        insta::assert_snapshot!(render(&status(plane, nodes, vec![], vec![]), Detail::default()).plain());
    }

    #[test]
    fn a_guard_that_is_down_or_not_called_is_a_problem_and_none_at_all_is_not() {
        let absent = |guard_state| ControlPlane { guard: None, guard_state, ..control_plane(&[33]) };
        let mut failing = control_plane(&[33]);
        failing.guard.as_mut().unwrap().canary = Canary::Failing("no call came".into());
        for (plane, fine, phrase) in [
            (control_plane(&[33]), true, "reaches the webhook"),
            (failing, false, "failing: no call came"),
            (absent(GuardState::Down), false, "installed, but not running"),
            (absent(GuardState::NotInstalled), true, "not installed"),
        ] {
            let status = status(plane, vec![worker(33)], vec![], vec![]);
            assert_eq!(status.is_fine(), fine, "{phrase}");
            assert!(render(&status, Detail::default()).plain().contains(phrase), "{phrase}");
        }
    }

    #[test]
    fn a_blind_guard_is_a_problem_though_the_command_can_see() {
        let mut plane = ControlPlane { source: Source::Probed, ..control_plane(&[33]) };
        plane.guard.as_mut().unwrap().blind = Some(Blindness::StaleNodes);
        let status = status(plane, vec![worker(33)], vec![], vec![]);
        assert!(!status.is_fine());
        assert!(render(&status, Detail::default()).plain().contains("blind: the Node cache is out of contact"));
    }

    #[test]
    fn a_canary_that_has_not_been_tried_fails_only_a_strict_status() {
        let mut plane = control_plane(&[33]);
        plane.guard.as_mut().unwrap().canary = Canary::Untried;
        let survey = survey(plane, [worker(33)], vec![]);
        let is_fine =
            |strict| StatusReport::new(&survey, vec![], vec![], Strict { strict }, &Suggest::default()).is_fine();
        assert_eq!([is_fine(false), is_fine(true)], [true, false]);
    }

    #[test]
    fn a_refused_machine_counts_before_it_has_an_event_but_not_after_it_has_joined() {
        let mut plane = control_plane(&[33]);
        plane.guard.as_mut().unwrap().refused_machines = 2;
        let (event, joined) = (refusal(&plane), named("c-1", "c", worker(33)));
        let problems = |nodes, events| status(plane.clone(), nodes, vec![], events).problems;
        assert_eq!(problems(vec![], vec![]), ["2 machines refused"]);
        assert_eq!(problems(vec![], vec![event.clone()]), ["2 machines refused"]);
        assert_eq!(problems(vec![joined], vec![event]), ["1 machine refused"]);
    }

    #[test]
    fn a_refusal_just_after_an_upgrade_in_place_blames_no_apiserver() {
        let mut plane = control_plane(&[34]);
        plane.addresses[0].versions.insert(0, server(33));
        plane.addresses[0].fading = vec![Fading { version: server(33), seconds_left: 12, grace_seconds: 30 }];
        plane.view = View::Settled(Window::seen(&plane.addresses, None).unwrap());
        let stored = Refusal::from_event(&refusal(&plane).to_event()).unwrap();
        assert!(!stored.message.contains("192.0.2.1") && stored.message.contains("at most 30s more"), "{stored:?}");
        let text = render(&status(plane, vec![], vec![], vec![stored]), Detail::default()).plain();
        let row = text.lines().find(|line| line.starts_with("c-1")).unwrap();
        assert!(!row.contains("192.0.2.1") && row.contains("--grace"), "{row}");
    }
}
