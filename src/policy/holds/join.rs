//! Whether a new machine outside the window is held or refused.
//!
//! A few holds are useful: cluster-autoscaler backs off and moves to another pool, and the Node is there to look at.
//! Many make it halt, and let a rollout trade working nodes for held ones. Karpenter mishandles even one. A refusal
//! is safe for a worker, but can fail the join of a kubeadm control-plane machine, which is the cure.

use std::{fmt, time::Duration};

use serde::Serialize;

use crate::policy::{
    apiservers::Skew,
    nodes::{Node, Tally, WorkerEvidence, Workers},
    settings::{Mode, Policy},
};

/// A Node that came in while no guard was answering is held as a join until it is this old.
pub const LATE_JOIN_AGE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Hold,
    HoldWithinLimit,
    Refuse,
}

/// How much of the limit is used, in the cluster or in one pool.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct JoinHolds {
    pub used: usize,
    pub limit: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
}

pub fn treatment(node: &Node, skew: Skew, policy: &Policy, fleet: &Tally) -> Treatment {
    let is_known_worker = match node.evidence {
        WorkerEvidence::Certain => true,
        WorkerEvidence::Cloud => !fleet.control_plane_may_join_unannounced(),
        WorkerEvidence::None => false,
    };
    match policy.mode_for(node, skew) {
        Mode::Reject => Treatment::Refuse,
        Mode::Auto if node.is_karpenters() => Treatment::Refuse,
        Mode::Auto if is_known_worker => Treatment::HoldWithinLimit,
        Mode::Auto | Mode::Taint | Mode::Audit => Treatment::Hold,
    }
}

impl JoinHolds {
    pub fn in_cluster(fleet: &Tally, policy: &Policy) -> Self {
        Self::among(fleet.cluster, None, policy.max_join_holds.among(fleet.cluster.good))
    }

    /// The limit that leaves no room for this machine, if one does. `admitted` has the pool of each machine that was
    /// let in with a hold and is not in the fleet yet.
    pub fn reached<'a>(
        node: &Node,
        fleet: &Tally,
        policy: &Policy,
        admitted: impl Iterator<Item = Option<&'a str>> + Clone,
    ) -> Option<Self> {
        let cluster = Self::in_cluster(fleet, policy);
        let pool = node.pool.as_deref().map(|pool| Self::among(fleet.pool(pool), Some(pool), cluster.limit));
        let with_admitted = |mut holds: Self| {
            holds.used +=
                admitted.clone().filter(|pool| holds.pool.is_none() || *pool == holds.pool.as_deref()).count();
            holds
        };
        [cluster].into_iter().chain(pool).map(with_admitted).find(|holds| holds.used >= holds.limit)
    }

    fn among(workers: Workers, pool: Option<&str>, most: usize) -> Self {
        // Where there is no good worker, a rollout has nothing to trade.
        let limit = if workers.good == 0 { most } else { most.min(workers.good / 2) };
        Self { used: workers.held_at_join, limit, pool: pool.map(str::to_owned) }
    }
}

impl fmt::Display for JoinHolds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.used, self.limit)?;
        self.pool.iter().try_for_each(|pool| write!(f, " in pool {pool}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{World, marked, worker},
        nodes::{HoldKind, Provisioner, Role},
    };

    fn fleet(nodes: &[Node]) -> Tally {
        Tally::of(nodes, &World::settled(&[33]).view)
    }

    fn in_pool(pool: &str, node: Node) -> Node {
        Node { pool: Some(pool.into()), ..node }
    }

    fn with(evidence: WorkerEvidence) -> Node {
        Node { evidence, ..worker(34) }
    }

    #[test]
    fn by_default_karpenter_is_refused_a_known_worker_is_limited_and_a_possible_control_plane_is_held() {
        let treat = |node: &Node, others: &[Node]| treatment(node, Skew::TooNew, &Policy::default(), &fleet(others));
        let kubeadm = [Node { role: Role::ControlPlane, ..worker(33) }];
        let unlabelled = [Node { addresses: vec!["192.0.2.1".into()], ..worker(33) }];
        let kops = [Node { provisioner: Some(Provisioner::Kops), ..kubeadm[0].clone() }];
        let karpenter = Node { provisioner: Some(Provisioner::Karpenter), ..with(WorkerEvidence::Certain) };
        assert_eq!(treat(&karpenter, &kubeadm), Treatment::Refuse);
        assert_eq!(treat(&with(WorkerEvidence::Certain), &kubeadm), Treatment::HoldWithinLimit);
        assert_eq!(treat(&with(WorkerEvidence::Cloud), &[]), Treatment::HoldWithinLimit);
        assert_eq!(treat(&with(WorkerEvidence::Cloud), &kops), Treatment::HoldWithinLimit);
        let not_yet_labelled = [kops[0].clone(), kubeadm[0].clone()];
        assert_eq!(treat(&with(WorkerEvidence::Cloud), &not_yet_labelled), Treatment::HoldWithinLimit);
        assert_eq!(treat(&with(WorkerEvidence::Cloud), &kubeadm), Treatment::Hold);
        assert_eq!(treat(&with(WorkerEvidence::Cloud), &unlabelled), Treatment::Hold);
        assert_eq!(treat(&with(WorkerEvidence::None), &[]), Treatment::Hold);
    }

    #[test]
    fn a_selector_picks_the_pools_to_refuse_and_the_mode_treats_the_rest() {
        use Treatment::*;
        let (selected, other) = (Node { in_rejected_pool: true, ..worker(34) }, with(WorkerEvidence::Certain));
        for (mode, without, rest, picked) in [
            (Mode::Auto, HoldWithinLimit, HoldWithinLimit, Refuse),
            (Mode::Taint, Hold, Hold, Refuse),
            (Mode::Reject, Refuse, Hold, Refuse),
            (Mode::Audit, Hold, Hold, Hold),
        ] {
            let treat = |node, skew, policy: &Policy| treatment(node, skew, policy, &Tally::default());
            let mut policy = Policy { mode, ..Policy::default() };
            assert_eq!(treat(&other, Skew::TooNew, &policy), without, "{mode:?}");
            policy.reject_selector = "pool=a".parse().ok();
            assert_eq!([&other, &selected].map(|node| treat(node, Skew::TooOld, &policy)), [rest, picked], "{mode:?}");
            policy.too_old_mode = Some(Mode::Taint);
            assert_eq!([Skew::TooOld, Skew::TooNew].map(|skew| treat(&selected, skew, &policy)), [Hold, picked]);
        }
    }

    #[test]
    fn the_limit_is_never_more_than_half_of_the_good_workers_if_there_are_any() {
        for (setting, good, limit) in
            [("3", 10, 3), ("3", 5, 2), ("3", 1, 0), ("3", 0, 3), ("0", 0, 0), ("25%", 10, 2), ("100%", 10, 5)]
        {
            let policy = Policy { max_join_holds: setting.parse().unwrap(), ..Policy::default() };
            let idle = [Node { cordoned: true, ..worker(33) }, marked(34, HoldKind::Running)];
            let nodes = [&vec![worker(33); good][..], &idle].concat();
            assert_eq!(JoinHolds::in_cluster(&fleet(&nodes), &policy).limit, limit, "{setting} of {good}");
        }
    }

    #[test]
    fn a_small_pool_has_its_own_half_and_machines_just_admitted_count() {
        let nodes = [vec![in_pool("large", worker(33)); 20], vec![in_pool("small", worker(33)); 2]].concat();
        let reached = |pool: &str, held: &[&str], admitted: &[&str]| {
            let held: Vec<_> = held.iter().map(|pool| in_pool(pool, marked(34, HoldKind::Join))).collect();
            let (fleet, admitted) = (fleet(&[nodes.clone(), held].concat()), admitted.iter().copied().map(Some));
            JoinHolds::reached(&in_pool(pool, worker(34)), &fleet, &Policy::default(), admitted).map(|h| h.to_string())
        };
        assert_eq!(reached("small", &["large"], &["large"]), None);
        assert_eq!(reached("small", &["small"], &[]).unwrap(), "1 of 1 in pool small");
        assert_eq!(reached("small", &[], &["small"]).unwrap(), "1 of 1 in pool small");
        assert_eq!(reached("new", &["large", "small"], &["large"]).unwrap(), "3 of 3");
    }
}
