//! Whether a new machine outside the window is held or refused.
//!
//! A few holds are useful: cluster-autoscaler backs off and moves to another pool, and the Node is there to look at.
//! Many make it halt, and let a rollout trade working nodes for held ones. Karpenter mishandles even one. A refusal
//! is safe for a worker, but can fail the join of a kubeadm control-plane machine, which is the cure.

use std::{fmt, time::Duration};

use serde::Serialize;

use super::decide::Context;
use crate::policy::{
    apiservers::Skew,
    nodes::{Node, Tally, WorkerEvidence, Workers},
    settings::{Mode, Policy},
    version::Minor,
};

/// A Node that came in while no guard was answering is held as a join until it is this old.
pub const LATE_JOIN_AGE: Duration = Duration::from_secs(600);
/// From this release on, kubeadm starts a control-plane machine's apiserver before its kubelet registers.
const KUBEADM_STARTS_APISERVER_FIRST: Minor = Minor::v1(34);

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

/// `may_run_new_apiserver`: some apiserver has no Node yet, and it could be this machine's.
pub fn treatment(node: &Node, skew: Skew, context: Context<'_>, may_run_new_apiserver: bool) -> Treatment {
    let is_kubeadm_worker =
        context.tally.is_kubeadms() && node.minor >= Some(KUBEADM_STARTS_APISERVER_FIRST) && !may_run_new_apiserver;
    let is_known_worker = match node.evidence {
        WorkerEvidence::Certain => true,
        WorkerEvidence::Cloud => is_kubeadm_worker || !context.tally.control_plane_may_join_unannounced(),
        WorkerEvidence::None => is_kubeadm_worker,
    };
    match context.policy.mode_for(node, skew) {
        // A control-plane machine whose apiserver is not up yet may show no role either.
        _ if context.hosts.include(node) => Treatment::Hold,
        Mode::Reject => Treatment::Refuse,
        Mode::Auto if node.is_karpenters() => Treatment::Refuse,
        Mode::Auto if is_known_worker => Treatment::HoldWithinLimit,
        Mode::Auto | Mode::Taint | Mode::Audit => Treatment::Hold,
    }
}

impl JoinHolds {
    pub fn in_cluster(tally: &Tally, policy: &Policy) -> Self {
        Self::among(tally.cluster, None, policy.max_join_holds.among(tally.cluster.usable))
    }

    /// Of the cluster's limit and the pool's, the one with less room. `admitted` has the pool of each machine that was
    /// let in with a hold and is not in the tally yet. `as_if_enforcing` takes the workers that are outside for held.
    pub fn tightest<'a>(
        pool: Option<&str>,
        context: Context<'_>,
        admitted: impl Iterator<Item = Option<&'a str>>,
        as_if_enforcing: bool,
    ) -> Self {
        let lose_outside = as_if_enforcing && !context.breaker.is_open();
        let left = |workers: Workers| Workers {
            usable: workers.usable - if lose_outside { workers.usable_but_outside } else { 0 },
            ..workers
        };
        let workers = left(context.tally.cluster);
        let mut in_cluster = Self::among(workers, None, context.policy.max_join_holds.among(workers.usable));
        let mut in_pool = pool.map(|name| Self::among(left(context.tally.pool(name)), pool, in_cluster.limit));
        for its_pool in admitted {
            in_cluster.used += 1;
            if let Some(in_pool) = in_pool.as_mut().filter(|_| its_pool == pool) {
                in_pool.used += 1;
            }
        }
        in_pool.filter(|in_pool| in_pool.room() < in_cluster.room()).unwrap_or(in_cluster)
    }

    pub fn room(&self) -> usize {
        self.limit.saturating_sub(self.used)
    }

    /// Why a machine that meets this limit is refused rather than held, as a clause.
    pub fn why_refused(&self) -> String {
        match (self.limit, &self.pool) {
            (0, None) => "this cluster refuses new workers rather than hold them".to_owned(),
            (0, Some(pool)) => format!("pool {pool} has too few working nodes to trade one for a held node"),
            _ => format!("the limit on nodes held at join is reached: {self}"),
        }
    }

    fn among(workers: Workers, pool: Option<&str>, most: usize) -> Self {
        // Where there is no usable worker, a rollout has nothing to trade.
        let limit = if workers.usable == 0 { most } else { most.min(workers.usable / 2) };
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

    fn world(nodes: &[Node]) -> World {
        World::settled(&[33]).with_nodes(nodes)
    }

    fn in_pool(pool: &str, node: Node) -> Node {
        Node { pool: Some(pool.into()), ..node }
    }

    fn with(evidence: WorkerEvidence) -> Node {
        Node { evidence, ..worker(34) }
    }

    #[test]
    fn by_default_karpenter_is_refused_a_known_worker_is_limited_and_a_possible_control_plane_is_held() {
        let treat = |node: &Node, others: &[Node]| treatment(node, Skew::TooNew, world(others).context(), false);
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
    fn on_kubeadm_a_machine_of_1_34_or_later_is_a_worker_unless_a_new_apiserver_may_be_its_own() {
        let control_plane = |by_kubeadm| world(&[Node { role: Role::ControlPlane, by_kubeadm, ..worker(33) }]);
        for (by_kubeadm, minor, new_apiserver, expected) in [
            (true, 34, false, Treatment::HoldWithinLimit),
            (false, 34, false, Treatment::Hold),
            (true, 33, false, Treatment::Hold),
            (true, 34, true, Treatment::Hold),
        ] {
            let found = treatment(&worker(minor), Skew::TooNew, control_plane(by_kubeadm).context(), new_apiserver);
            assert_eq!(found, expected, "{by_kubeadm} {minor} {new_apiserver}");
        }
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
            let treat = |node, skew, policy: &Policy| {
                treatment(node, skew, World { policy: policy.clone(), ..world(&[]) }.context(), false)
            };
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
        for (setting, usable, limit) in
            [("3", 10, 3), ("3", 5, 2), ("3", 1, 0), ("3", 0, 3), ("0", 0, 0), ("25%", 10, 2), ("100%", 10, 5)]
        {
            let policy = Policy { max_join_holds: setting.parse().unwrap(), ..Policy::default() };
            let idle = [Node { cordoned: true, ..worker(33) }, marked(34, HoldKind::Running)];
            let nodes = [&vec![worker(33); usable][..], &idle].concat();
            assert_eq!(JoinHolds::in_cluster(&world(&nodes).tally, &policy).limit, limit, "{setting} of {usable}");
        }
    }

    #[test]
    fn a_small_pool_has_its_own_half_and_machines_just_admitted_count() {
        let nodes = [vec![in_pool("large", worker(33)); 20], vec![in_pool("small", worker(33)); 2]].concat();
        let reached = |pool: &str, held: &[&str], admitted: &[&str]| {
            let held: Vec<_> = held.iter().map(|pool| in_pool(pool, marked(34, HoldKind::Join))).collect();
            let (world, admitted) = (world(&[nodes.clone(), held].concat()), admitted.iter().copied().map(Some));
            let holds = JoinHolds::tightest(Some(pool), world.context(), admitted, false);
            (holds.room() == 0).then(|| holds.to_string())
        };
        assert_eq!(reached("small", &["large"], &["large"]), None);
        assert_eq!(reached("small", &["small"], &[]).unwrap(), "1 of 1 in pool small");
        assert_eq!(reached("small", &[], &["small"]).unwrap(), "1 of 1 in pool small");
        assert_eq!(reached("new", &["large", "small"], &["large"]).unwrap(), "3 of 3");
    }
}
