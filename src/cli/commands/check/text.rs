//! `check` for people.

use super::{Check, NextStep};
use crate::{
    cli::{
        finding::{Weighed, Weight},
        output::{BAD, Cell, Format, GOOD, Page, WARN},
        upgrade::{Direction, KubeletGroup},
    },
    text::count,
};

pub fn render(Check { safe, source, step, steps, findings, .. }: &Check, format: Format) -> Page {
    let NextStep { from, to, max_lag, verdict } = step;
    let blocked = !verdict.blockers.is_empty();
    let mut page = Page::of(match (*safe, verdict.direction) {
        (true, Direction::Upgrade) => Cell::styled(GOOD, format!("Yes: the control plane can go to {to} from {from}.")),
        (true, Direction::AlreadyThere) => Cell::styled(GOOD, format!("Yes: the control plane already runs {to}.")),
        (true, Direction::Downgrade) => {
            Cell::styled(WARN, format!("Yes, as far as version skew goes, but {to} is a downgrade."))
        }
        _ if findings.obstacle().is_some_and(|first| first.weight == Weight::CannotTell) => {
            Cell::styled(WARN, format!("Cannot tell whether the control plane can go to {to}."))
        }
        _ if findings.problems().next().is_none() => {
            Cell::styled(BAD, format!("No: nothing blocks {to}, but --strict is not satisfied."))
        }
        (false, Direction::AlreadyThere) => {
            Cell::styled(BAD, format!("No: the control plane already runs {to}, but not everything suits it."))
        }
        (false, _) => Cell::styled(BAD, format!("No: the control plane cannot go to {to} yet.")),
    });
    findings.show(&mut page, Weighed::fails);
    // The way down has a gate of its own, which is easy to miss.
    if blocked || verdict.direction == Direction::Downgrade {
        page.gap();
        page.line("To get there:");
        for (number, step) in (1..).zip(steps) {
            page.indented(2, format!("{number}. {step}"));
        }
    }
    if !blocked && !verdict.at_limit.is_empty() {
        page.gap();
        page.line(format!("At {to} these are as old as a kubelet may be, and must move before the next minor:"));
        for KubeletGroup { pool, minor, nodes } in &verdict.at_limit {
            page.indented(
                2,
                format!("- {pool}: {} on {minor} ({}).", count(nodes.len(), "kubelet"), format.names(nodes)),
            );
        }
    }
    page.gap();
    let lag = max_lag.map(|lag| format!(", with --max-lag {lag}")).unwrap_or_default();
    page.line(format!("Seen {}{lag}.", source.describe()));
    findings.show(&mut page, Weighed::passes);
    page
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::{
            commands::{check::Flags, properties::flags},
            suggest::Suggest,
            survey::{
                Survey,
                fixtures::{apiserver_pod, component_pod, control_plane, survey},
            },
        },
        policy::{
            components::{ComponentKind, ComponentPod},
            fixtures::worker,
            nodes::{Health, Node, Role},
            version::Minor,
        },
    };

    fn check(survey: &Survey, to: Option<u16>, max_lag: Option<u16>) -> Check {
        Check::new(survey, &[], &Flags { to: to.map(Minor::v1), max_lag, ..flags("") }, &Suggest::default()).unwrap()
    }

    fn gpus() -> impl Iterator<Item = Node> {
        (0..5).map(|n| Node { name: format!("gpu-{n}"), pool: Some("gpu".into()), ..worker(31) })
    }

    #[test]
    fn a_step_with_every_kind_of_blocker() {
        let survey =
            survey(control_plane(&[33, 34]), gpus(), vec![component_pod(ComponentKind::KubeScheduler, "gpu-0", 33)]);
        let check = check(&survey, Some(35), None);
        insta::assert_snapshot!(format!("{}\n{}", render(&check, Format::default()).plain(), serde_json::json!(check)));
    }

    #[test]
    fn a_yes_says_what_it_assumed() {
        let dead = Node { name: "dead".into(), health: Health::Silent, ..worker(30) };
        let pods = vec![
            component_pod(ComponentKind::CloudControllerManager, "gpu-0", 32),
            component_pod(ComponentKind::KubeProxy, "dead", 29),
        ];
        let survey = survey(control_plane(&[33]), gpus().chain([dead]), pods);
        let pages = [None, Some(33), Some(32)].map(|to| render(&check(&survey, to, None), Format::default()).plain());
        insta::assert_snapshot!(pages.join("\n=====\n"));
    }

    #[test]
    fn of_the_guards_lag_and_the_users_the_smaller_counts() {
        for (guards, users, safe) in [(None, None, true), (None, Some(2), false), (Some(2), Some(3), false)] {
            let mut plane = control_plane(&[33]);
            plane.policy.max_lag = guards;
            assert_eq!(check(&survey(plane, gpus(), vec![]), None, users).safe, safe, "{guards:?} {users:?}");
        }
    }

    #[test]
    fn a_rollback_blames_neither_the_kubelet_nor_the_static_pods_of_a_control_plane_machine() {
        let is_safe = |apiserver, worker_minor, is_static| {
            let nodes = [Node { name: "cp".into(), role: Role::ControlPlane, ..worker(34) }, worker(worker_minor)];
            let pod = ComponentPod { is_static, ..component_pod(ComponentKind::KubeScheduler, "cp", apiserver) };
            check(&survey(control_plane(&[apiserver]), nodes, vec![pod]), Some(33), None).safe
        };
        assert!(is_safe(34, 33, true));
        assert!(!is_safe(34, 34, true) && !is_safe(34, 33, false) && !is_safe(33, 33, true));
    }

    #[test]
    fn wide_output_names_every_node() {
        let nodes = (0..1000).map(|n| Node { name: format!("gpu-{n}"), ..worker(30) });
        let (survey, wide) = (survey(control_plane(&[33]), nodes, vec![]), flags::<Flags>("-o wide"));
        let text = render(&Check::new(&survey, &[], &wide, &Suggest::default()).unwrap(), wide.question.format).plain();
        assert_eq!(text.matches("gpu-").count(), 1000);
    }

    #[test]
    fn a_control_plane_machine_whose_apiserver_has_gone_back_is_not_excused() {
        let is_safe = |host: u8, pods| {
            let addresses = vec![format!("192.0.2.{host}")];
            let node = Node { name: "cp".into(), role: Role::ControlPlane, addresses, ..worker(34) };
            check(&survey(control_plane(&[33, 34]), [node], pods), Some(33), None).safe
        };
        assert_eq!([is_safe(1, vec![]), is_safe(2, vec![])], [false, true]);
        assert_eq!([33, 34].map(|minor| is_safe(9, vec![apiserver_pod("cp", minor)])), [false, true]);
    }
}
