//! Whether a new machine outside the window is refused or held.
//!
//! A rollout takes a held Node for a good one, and removes a working node for it. So a new machine is refused, unless
//! it may be control plane: a refusal can fail that join, and it may be the one that completes the upgrade.

use std::{fmt, time::Duration};

use serde::Serialize;

use super::decide::Context;
use crate::policy::{
    apiservers::Skew,
    nodes::{Hosts, Installer, Node, Tally},
    settings::{Mode, Policy},
    version::Minor,
};

/// A Node that came in while no guard was answering is held as a join until it is this old.
pub const LATE_JOIN_AGE: Duration = Duration::from_secs(600);
/// Up to this release, kubeadm starts a control-plane machine's apiserver only once its kubelet has registered.
const LAST_OLD_KUBEADM: Minor = Minor::v1(32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Hold,
    HoldWithinLimit,
    Refuse,
}

/// How much of the cluster's limit is used.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct JoinHolds {
    pub used: usize,
    pub limit: usize,
}

/// `may_be_joining`: a control-plane machine is joining, and it could be this one.
pub fn treatment(node: &Node, skew: Skew, context: Context<'_>, may_be_joining: bool) -> Treatment {
    let has_limit = JoinHolds::of(context.tally, context.policy).limit > 0;
    match context.policy.mode_for(node, skew) {
        Mode::Taint | Mode::Audit => Treatment::Hold,
        _ if may_be_control_plane(node, skew, context.hosts, may_be_joining) => Treatment::Hold,
        // Karpenter runs away from even one held Node.
        Mode::Auto if has_limit && !node.is_karpenters() => Treatment::HoldWithinLimit,
        Mode::Auto | Mode::Reject => Treatment::Refuse,
    }
}

/// Where this is wrongly false, the machine starts its apiserver all the same, and is then seen to be joining.
fn may_be_control_plane(node: &Node, skew: Skew, hosts: &Hosts, may_be_joining: bool) -> bool {
    if hosts.include(node) {
        return true;
    }
    let is_old_kubeadm = skew == Skew::TooNew && node.minor <= Some(LAST_OLD_KUBEADM);
    match hosts.installer {
        _ if node.is_known_worker || node.in_rejected_pool => false,
        // kops registers control-plane machines with their role.
        None | Some(Installer::Kops) => false,
        Some(Installer::Kubeadm) => may_be_joining || is_old_kubeadm,
        Some(Installer::Other) => may_be_joining,
    }
}

/// A machine that has been refused for longer is not the control-plane machine that is joining.
pub fn installers_patience(hosts: &Hosts) -> Duration {
    Duration::from_secs(if hosts.installer == Some(Installer::Kubeadm) { 60 } else { 600 })
}

impl JoinHolds {
    pub fn of(tally: &Tally, policy: &Policy) -> Self {
        Self { used: tally.held_at_join, limit: policy.max_join_holds.among(tally.usable) }
    }
}

impl fmt::Display for JoinHolds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of {}", self.used, self.limit)
    }
}

#[cfg(test)]
mod tests {
    use super::{Treatment::*, *};
    use crate::policy::{
        fixtures::{World, marked, worker},
        nodes::{HoldKind, Provisioner, Role},
    };

    fn world(nodes: &[Node]) -> World {
        World::settled(&[33]).with_nodes(nodes)
    }

    fn control_plane() -> Node {
        Node { role: Role::ControlPlane, ..worker(33) }
    }

    fn kubeadm() -> Node {
        Node { by_kubeadm: true, ..control_plane() }
    }

    #[test]
    fn a_machine_is_held_only_if_it_may_be_the_control_plane_machine_that_is_joining() {
        let kops = Node { provisioner: Some(Provisioner::Kops), ..control_plane() };
        let (known, selected) =
            (Node { is_known_worker: true, ..worker(34) }, Node { in_rejected_pool: true, ..worker(34) });
        for (machine, nodes, when_joining) in [
            (worker(34), vec![], Refuse),
            (worker(34), vec![kops, control_plane()], Refuse),
            (worker(34), vec![kubeadm()], Hold),
            (worker(34), vec![control_plane()], Hold),
            (known, vec![kubeadm()], Refuse),
            (selected, vec![kubeadm()], Refuse),
        ] {
            for mode in [Mode::Auto, Mode::Reject] {
                let world = World { policy: Policy { mode, ..Policy::default() }, ..world(&nodes) };
                let found = [false, true].map(|joining| treatment(&machine, Skew::TooNew, world.context(), joining));
                assert_eq!(found, [Refuse, when_joining], "{mode:?} {machine:?} beside {nodes:?}");
            }
        }
    }

    #[test]
    fn on_kubeadm_a_too_new_kubelet_up_to_1_32_may_always_be_control_plane() {
        for (beside, machine, skew, expected) in [
            (kubeadm(), worker(32), Skew::TooNew, Hold),
            (kubeadm(), worker(33), Skew::TooNew, Refuse),
            (kubeadm(), worker(28), Skew::TooOld, Refuse),
            (kubeadm(), Node { is_known_worker: true, ..worker(32) }, Skew::TooNew, Refuse),
            (control_plane(), worker(32), Skew::TooNew, Refuse),
        ] {
            assert_eq!(treatment(&machine, skew, world(&[beside]).context(), false), expected, "{machine:?}");
        }
    }

    #[test]
    fn the_limit_applies_in_mode_auto_and_never_to_karpenter() {
        let karpenter = Node { provisioner: Some(Provisioner::Karpenter), ..worker(34) };
        for (mode, expected) in
            [(Mode::Auto, [HoldWithinLimit, Refuse]), (Mode::Reject, [Refuse; 2]), (Mode::Taint, [Hold; 2])]
        {
            let policy = Policy { mode, max_join_holds: "3".parse().unwrap(), ..Policy::default() };
            let world = World { policy, ..world(&[]) };
            let found = [&worker(34), &karpenter].map(|node| treatment(node, Skew::TooNew, world.context(), false));
            assert_eq!(found, expected, "{mode:?}");
        }
    }

    #[test]
    fn a_selector_picks_the_pools_to_refuse_and_the_mode_treats_the_rest() {
        let (selected, other) = (Node { in_rejected_pool: true, ..worker(34) }, worker(34));
        for (mode, rest, picked) in [
            (Mode::Auto, Refuse, Refuse),
            (Mode::Taint, Hold, Refuse),
            (Mode::Reject, Hold, Refuse),
            (Mode::Audit, Hold, Hold),
        ] {
            let treat = |node, skew, policy: &Policy| {
                treatment(node, skew, World { policy: policy.clone(), ..world(&[]) }.context(), false)
            };
            let mut policy = Policy { mode, reject_selector: "pool=a".parse().ok(), ..Policy::default() };
            assert_eq!([&other, &selected].map(|node| treat(node, Skew::TooOld, &policy)), [rest, picked], "{mode:?}");
            policy.too_old_mode = Some(Mode::Taint);
            assert_eq!([Skew::TooOld, Skew::TooNew].map(|skew| treat(&selected, skew, &policy)), [Hold, picked]);
        }
    }

    #[test]
    fn the_limit_is_one_count_for_the_cluster_or_a_share_of_its_good_workers() {
        for (setting, usable, limit) in [("3", 10, 3), ("3", 1, 3), ("25%", 10, 2), ("100%", 10, 10)] {
            let policy = Policy { max_join_holds: setting.parse().unwrap(), ..Policy::default() };
            let idle = [Node { cordoned: true, ..worker(33) }, marked(34, HoldKind::Join)];
            let nodes = [&vec![worker(33); usable][..], &idle].concat();
            assert_eq!(JoinHolds::of(&world(&nodes).tally, &policy), JoinHolds { used: 1, limit }, "{setting}");
        }
    }

    #[test]
    fn kubeadm_waits_a_minute_for_its_node_and_other_installers_ten() {
        let patience = |node| installers_patience(&world(&[node]).hosts).as_secs();
        assert_eq!([kubeadm(), control_plane()].map(patience), [60, 600]);
    }
}
