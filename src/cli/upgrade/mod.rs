//! Whether a control-plane step is safe now, and what would get there.

mod plan;

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use crate::policy::{
    apiservers::{Apiserver, Window},
    components::{Component, ComponentKind, spread},
    nodes::{Node, Role, UNNAMED_POOL},
    version::{Minor, ServerVersion},
};
pub use plan::Step;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "kind", rename_all = "kebab-case")]
pub enum Blocker {
    SkipsMinor { from: Minor },
    UnfinishedUpgrade { oldest: Minor, newest: Minor },
    Kubelets { pool: String, minor: Minor, nodes: Vec<String> },
    Component { component: ComponentKind, minor: Minor },
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Assessment {
    pub direction: Direction,
    pub blockers: Vec<Blocker>,
    pub plan: Vec<Step>,
    /// Kubelets that the step leaves on the oldest minor allowed, so that they block the step after it.
    pub at_limit: Vec<KubeletGroup>,
    /// Nodes that have stopped heartbeating, and so were left out.
    pub dead_nodes: Vec<String>,
    /// Those of them that would be outside the window if they came back.
    pub dead_nodes_outside: Vec<String>,
    /// Once the step is taken.
    #[serde(skip)]
    pub window: Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Direction {
    Upgrade,
    /// Some apiserver would go back to an older minor.
    Downgrade,
    AlreadyThere,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct KubeletGroup {
    pub pool: String,
    pub minor: Minor,
    pub nodes: Vec<String>,
}

type KubeletGroups = BTreeMap<(String, Minor), Vec<String>>;

/// `None` when there is no apiserver to start from, or no kubelet would suit the target.
pub fn check<'a>(
    target: Minor,
    apiservers: &[Apiserver],
    nodes: impl IntoIterator<Item = &'a Node>,
    components: &BTreeSet<Component>,
    max_lag: Option<u16>,
) -> Option<Assessment> {
    let (oldest, newest) = spread(apiservers)?;
    let after = control_plane_at(target);
    let window = Window::of(&after, max_lag)?;
    // A virtual node reports a version but runs no kubelet.
    let (live, dead): (Vec<&Node>, Vec<&Node>) =
        nodes.into_iter().filter(|node| node.role != Role::Virtual).partition(|node| node.is_live());
    let pools = pools(live);

    let mut blockers = Vec::new();
    if target > oldest.next() {
        blockers.push(Blocker::SkipsMinor { from: oldest });
    } else if target < newest.back(1) {
        blockers.push(Blocker::SkipsMinor { from: newest });
    }
    // Finishing the step under way, or undoing it, is not a new step.
    if oldest != newest && !(oldest..=newest).contains(&target) {
        blockers.push(Blocker::UnfinishedUpgrade { oldest, newest });
    }
    for ((pool, minor), nodes) in pools.iter().filter(|((_, minor), _)| window.skew(*minor).is_some()) {
        blockers.push(Blocker::Kubelets { pool: pool.clone(), minor: *minor, nodes: nodes.clone() });
    }
    for component in components.iter().filter(|component| !component.suits(&after)) {
        blockers.push(Blocker::Component { component: component.kind, minor: component.minor });
    }
    let plan = plan::plan((oldest, newest), target, &pools, components, max_lag);
    let at_limit = pools.into_iter().filter(|((_, minor), _)| *minor == window.min);
    let is_outside = |node: &&&Node| node.minor.is_some_and(|minor| window.skew(minor).is_some());
    Some(Assessment {
        direction: match target {
            _ if target < newest => Direction::Downgrade,
            _ if target > oldest => Direction::Upgrade,
            _ => Direction::AlreadyThere,
        },
        blockers,
        plan,
        at_limit: at_limit.map(|((pool, minor), nodes)| KubeletGroup { pool, minor, nodes }).collect(),
        dead_nodes: dead.iter().map(|node| node.name.clone()).collect(),
        dead_nodes_outside: dead.iter().filter(is_outside).map(|node| node.name.clone()).collect(),
        window: window.clone(),
    })
}

pub fn control_plane_at(minor: Minor) -> [Apiserver; 1] {
    [Apiserver { address: String::new(), version: ServerVersion::plain(minor) }]
}

fn pools(nodes: Vec<&Node>) -> KubeletGroups {
    let mut pools = KubeletGroups::new();
    for node in nodes {
        let unnamed = if node.role == Role::ControlPlane { "(control plane)" } else { UNNAMED_POOL };
        if let Some(minor) = node.minor {
            let pool = node.pool.as_deref().unwrap_or(unnamed).to_owned();
            pools.entry((pool, minor)).or_default().push(node.name.clone());
        }
    }
    pools
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::suggest::Suggest,
        policy::{
            fixtures::{apiservers, worker},
            nodes::Health,
        },
    };

    fn verdict(target: u16, servers: &[u16], nodes: &[Node], components: &[Component]) -> Assessment {
        check(Minor::v1(target), &apiservers(servers), nodes, &components.iter().copied().collect(), None).unwrap()
    }

    fn steps(verdict: &Assessment) -> Vec<String> {
        verdict.plan.iter().map(|step| step.describe(&Suggest::default())).collect()
    }

    #[test]
    fn the_next_minor_and_the_step_under_way_are_safe() {
        assert_eq!(verdict(34, &[33], &[worker(31)], &[]).blockers, []);
        assert_eq!(verdict(34, &[33, 34], &[worker(34)], &[]).blockers, []);
        let there = verdict(33, &[33], &[worker(33)], &[]);
        assert_eq!((there.direction, there.blockers, there.plan), (Direction::AlreadyThere, vec![], vec![]));
    }

    #[test]
    fn an_unfinished_upgrade_blocks_the_next() {
        let (oldest, newest) = (Minor::v1(33), Minor::v1(34));
        assert_eq!(
            verdict(35, &[33, 34], &[], &[]).blockers,
            [Blocker::SkipsMinor { from: oldest }, Blocker::UnfinishedUpgrade { oldest, newest }]
        );
    }

    #[test]
    fn dead_and_virtual_nodes_block_nothing() {
        let nodes = [Node { health: Health::Silent, ..worker(28) }, Node { role: Role::Virtual, ..worker(19) }];
        let verdict = verdict(34, &[33], &nodes, &[]);
        assert_eq!((verdict.blockers, verdict.dead_nodes.len(), verdict.dead_nodes_outside.len()), (vec![], 1, 1));
    }

    #[test]
    fn undoing_the_step_under_way_is_a_downgrade_too() {
        let direction = |target, servers| verdict(target, servers, &[], &[]).direction;
        assert_eq!([direction(32, &[33]), direction(33, &[33, 34])], [Direction::Downgrade; 2]);
        assert_eq!([direction(34, &[33]), direction(34, &[33, 34])], [Direction::Upgrade; 2]);
    }

    #[test]
    fn a_pool_three_minors_behind_the_target_is_at_the_limit() {
        let nodes = [Node { pool: Some("gpu".into()), ..worker(31) }, worker(32)];
        let gpu = KubeletGroup { pool: "gpu".into(), minor: Minor::v1(31), nodes: vec!["worker".into()] };
        assert_eq!(verdict(34, &[33], &nodes, &[]).at_limit, [gpu]);
    }

    #[test]
    fn the_plan_moves_what_lags_just_before_the_hop_that_would_strand_it() {
        let nodes = [Node { pool: Some("gpu".into()), ..worker(30) }];
        let scheduler = Component { kind: ComponentKind::KubeScheduler, minor: Minor::v1(32) };
        assert_eq!(
            steps(&verdict(34, &[32], &nodes, &[scheduler])),
            [
                "move every apiserver to 1.33, then run `kube-skew-guard wait --version 1.33`",
                "move kube-scheduler from 1.32 to 1.33",
                "move the kubelets of gpu from 1.30 to 1.33",
                "move every apiserver to 1.34, then run `kube-skew-guard wait --version 1.34`",
            ]
        );
    }

    #[test]
    fn a_rollback_waits_for_the_kubelets_to_go_back_first() {
        let verdict = verdict(33, &[34], &[worker(34)], &[]);
        assert_eq!(verdict.blockers.len(), 1);
        assert_eq!(
            steps(&verdict),
            [
                "move the kubelets of (none) from 1.34 to 1.33",
                "move every apiserver back to 1.33, then run `kube-skew-guard wait --version 1.33 --exact`"
            ]
        );
    }

    #[test]
    fn with_no_lag_allowed_the_plan_begins_by_allowing_one() {
        let steps = |target, kubelet| {
            steps(&check(Minor::v1(target), &apiservers(&[33]), &[worker(kubelet)], &BTreeSet::new(), Some(0)).unwrap())
        };
        assert!(steps(34, 33)[0].starts_with("raise --max-lag to 1"), "{:?}", steps(34, 33));
        assert_eq!(steps(33, 32), ["move the kubelets of (none) from 1.32 to 1.33"]);
    }

    #[test]
    fn an_absurd_target_gets_a_short_plan() {
        assert_eq!(verdict(9999, &[33], &[], &[]).plan.len(), plan::MAX_HOPS + 1);
    }
}
