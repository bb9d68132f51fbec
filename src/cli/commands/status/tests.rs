use super::{
    report::StatusReport,
    text::{Detail, render},
};
use crate::{
    cli::{
        finding::Strictness,
        suggest::Suggest,
        survey::{
            ControlPlane, GuardState, Source,
            fixtures::{apiserver_pod, component_pod, control_plane, refusal, survey},
        },
    },
    policy::{
        apiservers::{Blindness, Fading, View, Window},
        components::{ComponentKind, ComponentPod},
        fixtures::{marked, server, worker},
        nodes::{Health, HoldKind, Node, Provisioner, Role},
        settings::Mode,
        version::{Minor, ServerVersion},
    },
    stored::{
        history::{Entry, EntryKind, RememberedPool},
        pause::Pause,
        refusals::Refusal,
        status::Canary,
    },
};
use std::time::Duration;

fn named(name: &str, pool: &str, node: Node) -> Node {
    Node { name: name.into(), pool: Some(pool.into()), ..node }
}

fn status(plane: ControlPlane, nodes: Vec<Node>, pods: Vec<ComponentPod>, refusals: Vec<Refusal>) -> StatusReport {
    StatusReport::new(&survey(plane, nodes, pods), refusals, vec![], Strictness::default(), &Suggest::default())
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
    assert!(beside_a_standby(33).findings.is_yes() && !beside_a_standby(34).findings.is_yes());
    assert!(render(&beside_a_standby(34), Detail::default()).plain().contains("problem: 1 node outside"));
}

#[test]
fn the_limit_on_join_holds_and_each_risk() {
    let plane = control_plane(&[33]);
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
        assert_eq!(status.findings.is_yes(), fine, "{phrase}");
        assert!(render(&status, Detail::default()).plain().contains(phrase), "{phrase}");
    }
}

#[test]
fn a_scheduler_that_is_newer_than_every_apiserver_is_a_problem() {
    let pods = vec![component_pod(ComponentKind::KubeScheduler, "worker", 34)];
    let status = status(control_plane(&[33]), vec![worker(33)], pods, vec![]);
    assert!(!status.findings.is_yes() && status.verdict.summary.contains("is newer than kube-apiserver"));
}

#[test]
fn a_node_that_a_paused_guard_has_not_released_is_a_problem() {
    let plane = ControlPlane { pause: Some(Pause::until(jiff::Timestamp::MAX)), ..control_plane(&[33]) };
    assert_eq!(
        status(plane, vec![marked(33, HoldKind::Running)], vec![], vec![]).problems,
        ["1 node not released yet"]
    );
}

#[test]
fn a_blind_guard_is_a_problem_though_the_command_can_see() {
    let mut plane = ControlPlane { source: Source::Probed, ..control_plane(&[33]) };
    plane.guard.as_mut().unwrap().blind = Some(Blindness::StaleNodes);
    let status = status(plane, vec![worker(33)], vec![], vec![]);
    assert!(!status.findings.is_yes());
    assert!(render(&status, Detail::default()).plain().contains("blind: the Node cache is out of contact"));
}

#[test]
fn a_canary_that_has_not_been_tried_fails_only_a_strict_status() {
    let mut plane = control_plane(&[33]);
    plane.guard.as_mut().unwrap().canary = Canary::Untried;
    let survey = survey(plane, [worker(33)], vec![]);
    let is_fine = |strict| {
        StatusReport::new(&survey, vec![], vec![], Strictness { strict, allow_unproven: false }, &Suggest::default())
            .findings
            .is_yes()
    };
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
    assert!(!row.contains("192.0.2.1") && row.contains("the old apiserver, which counts for 12s more"), "{row}");
}

fn first_lines(report: &StatusReport, lines: usize) -> Vec<String> {
    let text = render(report, Detail::default()).plain();
    text.lines().take(lines).map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect()
}

fn pool_of(pool: &str, size: usize, node: Node) -> Vec<Node> {
    (0..size).map(|number| named(&format!("{pool}-{number}"), pool, node.clone())).collect()
}

#[test]
fn a_wrong_pool_leads_the_verdict_and_an_empty_one_is_shown_only_if_the_next_step_leaves_it_outside() {
    let plane = control_plane(&[33]);
    let gpu = pool_of("c", 2, Node { provisioner: Some(Provisioner::Karpenter), ..worker(33) });
    let mut survey = survey(plane.clone(), [gpu, pool_of("a", 40, worker(33))].concat(), vec![]);
    let empty = |name: &str, minor| RememberedPool {
        name: name.into(),
        kubelet: Some(Minor::v1(minor)),
        last_seen: plane.now - Duration::from_secs(3 * 86_400),
        ..RememberedPool::default()
    };
    survey.history.pools = vec![empty("batch", 30), empty("renamed", 31)];
    let report = |refusals| {
        StatusReport::new(
            &survey,
            refusals,
            vec![],
            Strictness { strict: true, allow_unproven: false },
            &Suggest::default(),
        )
    };
    assert_eq!(
        first_lines(&report(vec![Refusal { name: "c-new".into(), ..refusal(&plane) }]), 8),
        [
            "Pool c is being refused: its kubelets are 1.34, and no upgrade is under way. It has 2 working nodes.",
            "kube-skew-guard explain pool/c",
            "",
            "POOL KUBELETS USABLE HELD REFUSED",
            "c 1.33, 1.34 2/2 0 1",
            "batch 1.30 empty for 3d",
            "a 1.33 40/40 0 0",
            "",
        ]
    );
    assert!(report(vec![]).findings.is_yes());
}

#[test]
fn audit_mode_says_what_a_pool_would_lose_and_never_that_it_holds() {
    let mut plane = control_plane(&[33]);
    plane.policy.mode = Mode::Audit;
    plane.guard.as_mut().unwrap().policy.mode = Mode::Audit;
    plane.view = View::Settling(plane.view.window().unwrap().clone());
    let report =
        status(plane, [pool_of("windows", 2, worker(29)), pool_of("linux", 8, worker(33))].concat(), vec![], vec![]);
    let lines = first_lines(&report, 99);
    assert!(
        lines[0].starts_with("Pool windows would lose 2 of its 2 working nodes if the guard enforced"),
        "{lines:?}"
    );
    assert_eq!(lines[3..5], ["POOL KUBELETS USABLE WOULD HOLD", "windows 1.29 2/2 2"]);
    assert!(!lines.concat().contains("it holds"));
}

#[test]
fn neither_the_control_plane_nor_a_dead_worker_passes_for_a_good_worker() {
    let control_plane_node = Node { name: "cp".into(), role: Role::ControlPlane, ..worker(33) };
    let nodes = [vec![control_plane_node], pool_of("a", 5, marked(34, HoldKind::Join))].concat();
    assert!(status(control_plane(&[33]), nodes, vec![], vec![]).verdict.summary.ends_with("No worker is usable."));

    let nodes = [pool_of("a", 1, worker(33)), pool_of("b", 2, Node { health: Health::Silent, ..worker(33) })].concat();
    let report = status(control_plane(&[33]), nodes, vec![], vec![]);
    assert_eq!(report.verdict.summary, "No worker is held or refused, and 1 of 3 are usable; 2 stopped heartbeating.");
    assert_eq!(
        report.nodes.iter().map(|node| node.standing.as_str()).collect::<Vec<_>>(),
        ["ok", "unknown", "unknown"]
    );
}

#[test]
fn the_first_advice_is_to_wait_during_an_upgrade_and_not_during_a_rollback() {
    let mut survey = survey(control_plane(&[33, 34]), pool_of("a", 4, worker(34)), vec![]);
    let verdict =
        |survey: &_| StatusReport::new(survey, vec![], vec![], Strictness::default(), &Suggest::default()).verdict;
    assert_eq!(verdict(&survey).commands, ["kube-skew-guard wait --version 1.34"]);
    survey.history.entries.clear();
    assert!(verdict(&survey).summary.contains("the apiservers differ"));
    let runs = |minor| Entry { kind: EntryKind::Apiserver, minors: vec![Minor::v1(minor)], ..Entry::default() };
    survey.history.entries = vec![runs(34), runs(33)];
    assert!(verdict(&survey).summary.contains("the control plane has gone back to 1.33"));
    assert_eq!(verdict(&survey).commands, ["kube-skew-guard explain pool/a"]);
}

#[test]
fn thousands_of_pools_with_any_names_fold_into_a_screen() {
    let mut nodes: Vec<Node> = (0..3000).flat_map(|number| pool_of(&format!("p{number}"), 1, worker(33))).collect();
    nodes.push(named("odd", "a b\u{1b}[2J;$(x)", marked(34, HoldKind::Join)));
    let report = status(control_plane(&[33]), nodes, vec![], vec![]);
    let lines = first_lines(&report, 99);
    assert_eq!(lines[1], "kube-skew-guard explain 'pool/a b\u{fffd}[2J;$(x)'");
    assert_eq!(
        lines[24],
        "and 2981 more pools, 2981 of them quiet, with 2981 of 2981 nodes usable; --all lists each one"
    );
    assert_eq!(render(&report, Detail { all: true, wide: false }).plain().matches("   1/1   ").count(), 3000);
}

#[test]
fn a_flag_that_narrows_the_window_is_named() {
    let mut plane = control_plane(&[34]);
    plane.addresses[0].versions = vec![ServerVersion::from_fields("v1.34.3", "34", "34").unwrap()];
    plane.view = View::Settled(Window::seen(&plane.addresses, None).unwrap());
    let text = render(&status(plane, vec![], vec![], vec![]), Detail::default()).plain();
    assert!(
        text.contains("kubelets 1.32 to 1.34, narrowed by the apiserver's --min-compatibility-version=1.34"),
        "{text}"
    );
}
