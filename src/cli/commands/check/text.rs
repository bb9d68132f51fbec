//! `check` for people.

use super::{Check, NextStep};
use crate::{
    cli::{
        output::{BAD, Cell, GOOD, Page, WARN, some_of},
        upgrade::{Blocker, Direction, KubeletGroup},
    },
    text::count,
};

pub fn render(Check { safe, source, step, steps, caveats, .. }: &Check, wide: bool) -> Page {
    let NextStep { from, to, max_lag, verdict } = step;
    let names = |nodes: &[String]| if wide { nodes.join(", ") } else { some_of(nodes) };
    let blocked = !verdict.blockers.is_empty();
    let mut page = Page::of(match (*safe, verdict.direction) {
        (true, Direction::Upgrade) => Cell::styled(GOOD, format!("Yes: the control plane can go to {to} from {from}.")),
        (true, Direction::AlreadyThere) => Cell::styled(GOOD, format!("Yes: the control plane already runs {to}.")),
        (true, Direction::Downgrade) => {
            Cell::styled(WARN, format!("Yes, as far as version skew goes, but {to} is a downgrade."))
        }
        _ if !blocked => Cell::styled(BAD, format!("No: nothing blocks {to}, but --strict is not satisfied.")),
        (false, Direction::AlreadyThere) => {
            Cell::styled(BAD, format!("No: the control plane already runs {to}, but not everything suits it."))
        }
        (false, _) => Cell::styled(BAD, format!("No: the control plane cannot go to {to} yet.")),
    });
    let outside =
        if verdict.direction == Direction::AlreadyThere { "outside the skew policy" } else { "would fall outside" };
    for blocker in &verdict.blockers {
        let line = match blocker {
            Blocker::SkipsMinor { from } => format!("From {from} that skips a minor"),
            Blocker::UnfinishedUpgrade { oldest, newest } => {
                format!("The upgrade from {oldest} to {newest} is unfinished")
            }
            Blocker::Kubelets { pool, minor, nodes } => {
                format!("{pool}: {} on {minor} {outside} ({})", count(nodes.len(), "kubelet"), names(nodes))
            }
            Blocker::Component { component, minor } => {
                format!("{} {minor} (by its image tag) {outside}", component.as_str())
            }
        };
        page.indented(2, format!("- {line}."));
    }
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
            page.indented(2, format!("- {pool}: {} on {minor} ({}).", count(nodes.len(), "kubelet"), names(nodes)));
        }
    }
    page.gap();
    let lag = max_lag.map(|lag| format!(", with --max-lag {lag}")).unwrap_or_default();
    page.line(format!("Seen {}{lag}.", source.describe()));
    caveats.render(&mut page, &[]);
    page
}

pub fn in_brief(blocker: &Blocker) -> String {
    match blocker {
        Blocker::SkipsMinor { from } => format!("skips a minor from {from}"),
        Blocker::UnfinishedUpgrade { newest, .. } => format!("the upgrade to {newest} is unfinished"),
        Blocker::Kubelets { pool, minor, nodes } => format!("{pool}: {} on {minor}", count(nodes.len(), "kubelet")),
        Blocker::Component { component, minor } => format!("{} {minor}", component.as_str()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::{
            caveats::Strict,
            suggest::Suggest,
            survey::{
                Survey,
                fixtures::{component_pod, control_plane, survey},
            },
        },
        policy::{
            components::ComponentKind,
            fixtures::worker,
            nodes::{Health, Node},
            version::Minor,
        },
    };

    fn check(survey: &Survey, to: Option<u16>, max_lag: Option<u16>) -> Check {
        Check::new(survey, &[], to.map(Minor::v1), max_lag, Strict { strict: false }, &Suggest::default()).unwrap()
    }

    fn gpus() -> impl Iterator<Item = Node> {
        (0..5).map(|n| Node { name: format!("gpu-{n}"), pool: Some("gpu".into()), ..worker(31) })
    }

    #[test]
    fn a_step_with_every_kind_of_blocker() {
        let survey =
            survey(control_plane(&[33, 34]), gpus(), vec![component_pod(ComponentKind::KubeScheduler, "gpu-0", 33)]);
        let check = check(&survey, Some(35), None);
        insta::assert_snapshot!(format!("{}\n{}", render(&check, false).plain(), serde_json::json!(check)));
    }

    #[test]
    fn a_yes_says_what_it_assumed() {
        let dead = Node { name: "dead".into(), health: Health::Silent, ..worker(30) };
        let pods = vec![
            component_pod(ComponentKind::CloudControllerManager, "gpu-0", 32),
            component_pod(ComponentKind::KubeProxy, "dead", 29),
        ];
        let survey = survey(control_plane(&[33]), gpus().chain([dead]), pods);
        let pages = [None, Some(33), Some(32)].map(|to| render(&check(&survey, to, None), false).plain());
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
    fn wide_output_names_every_node() {
        let nodes = (0..1000).map(|n| Node { name: format!("gpu-{n}"), ..worker(30) });
        let text = render(&check(&survey(control_plane(&[33]), nodes, vec![]), None, None), true).plain();
        assert_eq!(text.matches("gpu-").count(), 1000);
    }
}
