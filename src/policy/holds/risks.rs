//! Harm that the guard cannot prevent, but can see coming.

use super::join::JoinHolds;
use crate::policy::nodes::Node;

/// cluster-autoscaler puts up with this many unready nodes, whatever their share.
const UNREADY_TOLERATED: usize = 3;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Risk {
    /// The limit here is the configured one or `UNREADY_TOLERATED`, whichever is more.
    HoldsPastLimit(JoinHolds),
    /// How many, and the pool of the first that has one.
    KarpenterInitialized(usize, Option<String>),
}

pub fn risks<'a>(nodes: impl Iterator<Item = &'a Node>, holds: JoinHolds) -> Vec<Risk> {
    let holds = JoinHolds { limit: holds.limit.max(UNREADY_TOLERATED), ..holds };
    let past_limit = (holds.used > holds.limit).then_some(Risk::HoldsPastLimit(holds));

    let pools: Vec<&Option<String>> = nodes.filter(|node| is_taken_for_good(node)).map(|node| &node.pool).collect();
    let pool = pools.iter().copied().flatten().min().cloned();
    let initialized = (!pools.is_empty()).then_some(Risk::KarpenterInitialized(pools.len(), pool));
    past_limit.into_iter().chain(initialized).collect()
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
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{fixtures::marked, nodes::HoldKind};

    fn found(nodes: &[Node], used: usize, limit: usize) -> Vec<Risk> {
        risks(nodes.iter(), JoinHolds { used, limit })
    }

    #[test]
    fn holds_are_a_risk_above_the_limit_or_three_whichever_is_more() {
        for (used, limit, expected) in [(3, 0, false), (4, 0, true), (4, 3, true), (9, 9, false), (10, 9, true)] {
            assert_eq!(matches!(found(&[], used, limit)[..], [Risk::HoldsPastLimit(_)]), expected, "{used} of {limit}");
        }
    }

    #[test]
    fn only_a_join_hold_that_karpenter_has_initialized_is_a_risk() {
        let initialized = |kind| [Node { karpenter_initialized: true, ..marked(34, kind) }];
        assert_eq!(found(&initialized(HoldKind::Join), 1, 0), [Risk::KarpenterInitialized(1, None)]);
        assert_eq!(found(&initialized(HoldKind::Running), 0, 0), []);
    }

    #[test]
    fn a_risk_concerns_only_the_nodes_that_make_it() {
        let held = marked(34, HoldKind::Join);
        let nodes = [Node { karpenter_initialized: true, ..held.clone() }, held, marked(34, HoldKind::Running)];
        let concerned = found(&nodes, 4, 0).into_iter().map(|risk| nodes.each_ref().map(|node| risk.concerns(node)));
        assert_eq!(concerned.collect::<Vec<_>>(), [[true, true, false], [true, false, false]]);
    }
}
