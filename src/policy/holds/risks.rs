//! Harm that the guard cannot prevent, but can see coming.

use super::join::JoinHolds;
use crate::policy::{
    nodes::{Node, Tally, is_known_to_cluster_autoscaler},
    settings::{Mode, Policy},
};

/// cluster-autoscaler puts up with this many unready nodes, whatever their share.
const UNREADY_TOLERATED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Risk {
    HoldsPastLimit(JoinHolds),
    /// How many, and the pool of the first that has one.
    KarpenterInitialized(usize, Option<String>),
    CustomTaintPrefix(String),
}

pub fn risks<'a>(nodes: impl Iterator<Item = &'a Node>, tally: &Tally, policy: &Policy) -> Vec<Risk> {
    let holds = JoinHolds::in_cluster(tally, policy);
    // The limit falls as a stalled rollout removes good workers, and that alone is no danger.
    let harmless = holds.limit.max(policy.max_join_holds.among(tally.cluster.usable).min(UNREADY_TOLERATED));
    let past_limit = (holds.used > harmless).then_some(Risk::HoldsPastLimit(holds));

    let pools: Vec<&Option<String>> = nodes.filter(|node| is_taken_for_good(node)).map(|node| &node.pool).collect();
    let pool = pools.iter().copied().flatten().min().cloned();
    let initialized = (!pools.is_empty()).then_some(Risk::KarpenterInitialized(pools.len(), pool));

    let taints = [Some(policy.mode), policy.too_old_mode].into_iter().flatten().any(|mode| mode != Mode::Audit);
    let prefix = policy.taint_prefix.clone().filter(|prefix| taints && !is_known_to_cluster_autoscaler(prefix));
    [past_limit, initialized, prefix.map(Risk::CustomTaintPrefix)].into_iter().flatten().collect()
}

/// A node held while running was initialized before that, and rightly.
fn is_taken_for_good(node: &Node) -> bool {
    node.karpenter_initialized && node.is_held_at_join()
}

impl Risk {
    /// Whether this Node is part of it.
    pub fn concerns(&self, node: &Node) -> bool {
        match self {
            Self::HoldsPastLimit(_) => node.is_held_at_join(),
            Self::KarpenterInitialized(..) => is_taken_for_good(node),
            Self::CustomTaintPrefix(_) => !node.marks.is_empty(),
        }
    }

    pub fn kind(&self) -> &'static str {
        match self {
            Self::HoldsPastLimit(_) => "holds-past-limit",
            Self::KarpenterInitialized(..) => "karpenter-initialized",
            Self::CustomTaintPrefix(_) => "custom-taint-prefix",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{World, marked, worker},
        nodes::HoldKind,
    };

    fn kinds(nodes: &[Node], policy: &Policy) -> Vec<&'static str> {
        let tally = World::settled(&[33]).with_nodes(nodes).tally;
        risks(nodes.iter(), &tally, policy).iter().map(Risk::kind).collect()
    }

    #[test]
    fn holds_past_the_limit_are_a_risk_but_not_those_that_the_guard_itself_would_allow() {
        for (good, held, setting, expected) in [
            (5, 6, "3", true),
            (10, 4, "3", true),
            (3, 2, "3", false),
            (10, 2, "1", true),
            (4, 4, "9", true),
            (20, 9, "9", false),
        ] {
            let nodes = [vec![worker(33); good], vec![marked(34, HoldKind::Join); held]].concat();
            let policy = Policy { max_join_holds: setting.parse().unwrap(), ..Policy::default() };
            assert_eq!(kinds(&nodes, &policy) == ["holds-past-limit"], expected, "{held} beside {good} at {setting}");
        }
    }

    #[test]
    fn only_a_join_hold_that_karpenter_has_initialized_is_a_risk() {
        let initialized = |kind| [Node { karpenter_initialized: true, ..marked(34, kind) }];
        assert_eq!(kinds(&initialized(HoldKind::Join), &Policy::default()), ["karpenter-initialized"]);
        assert_eq!(kinds(&initialized(HoldKind::Running), &Policy::default()), [""; 0]);
    }

    #[test]
    fn a_prefix_that_cluster_autoscaler_does_not_know_is_a_risk_before_any_hold() {
        let with = |prefix: &str| Policy { taint_prefix: Some(prefix.into()), ..Policy::default() };
        assert_eq!(kinds(&[], &with("example.com")), ["custom-taint-prefix"]);
        assert_eq!(kinds(&[], &with("status-taint.cluster-autoscaler.kubernetes.io")), [""; 0]);
    }
}
