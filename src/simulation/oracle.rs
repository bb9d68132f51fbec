//! The two promises, worked out from the true state of the cluster alone.

use std::collections::BTreeSet;

use super::{
    HEARTBEAT, SILENT_LIMIT,
    cluster::{APISERVERS, Cluster, Lifecycle, Machine, Origin},
};
use crate::policy::nodes::Marks;

#[derive(Default)]
pub struct Oracle {
    apiservers: [Knowable; APISERVERS],
    ever_served: BTreeSet<u16>,
    /// Those that a guard has had every chance to know of now.
    must_count: BTreeSet<u16>,
    guard_ticks: u32,
    installed: Option<u32>,
    /// At some time a guard could have taken every apiserver for 1.34.
    may_have_been_upgraded: bool,
    /// Since then most of the capacity has been in doubt, and some of it is still on 1.34.
    may_be_rolling_back: bool,
}

/// What a guard, and the ones before it, could know of one apiserver.
#[derive(Clone, Copy, Default)]
struct Knowable {
    address: bool,
    minor: Option<u16>,
    ticks_unheard: u32,
}

fn suits(kubelet: u16, apiserver: u16) -> bool {
    kubelet <= apiserver && kubelet + 3 >= apiserver
}

fn taint_of(marks: &Marks) -> Option<&str> {
    marks.taint.as_ref().map(|taint| taint.value.as_str())
}

fn workers(cluster: &Cluster) -> impl Iterator<Item = &Machine> + Clone {
    cluster.workers.iter().filter(|worker| worker.origin != Origin::ControlPlane)
}

/// Whether over half of the workers that have been in service are `lost`, with or without the cordoned ones.
fn is_most_of_the_capacity(cluster: &Cluster, lost: impl Fn(&Machine) -> bool) -> bool {
    [true, false].into_iter().any(|with_cordoned| {
        let counted = workers(cluster).filter(|w| taint_of(&w.marks) != Some("join") && (with_cordoned || !w.cordoned));
        counted.clone().filter(|worker| lost(worker)).count() * 2 > counted.count()
    })
}

pub fn all_in_service(cluster: &Cluster) -> Result<(), String> {
    let kept_out = cluster.workers.iter().filter(|worker| worker.marks != Marks::default()).chain(&cluster.booting);
    kept_out
        .into_iter()
        .find(|machine| suits(machine.minor, 34))
        .map_or(Ok(()), |m| Err(format!("never let in: {m:?}")))
}

impl Oracle {
    pub fn observe(&mut self, cluster: &Cluster, guarded: bool) {
        self.guard_ticks = if guarded { self.guard_ticks + 1 } else { 0 };
        self.installed = self.installed.or(guarded.then_some(cluster.tick));
        self.must_count.clear();
        for (apiserver, known) in cluster.apiservers.iter().zip(&mut self.apiservers) {
            let running = apiserver.state != Lifecycle::Down;
            self.ever_served.extend(running.then_some(apiserver.minor));
            // Nothing can find an apiserver that began to drain before any guard saw it.
            known.address |= guarded && apiserver.state == Lifecycle::Serving;
            known.ticks_unheard += 1;
            if guarded && running && known.address {
                known.ticks_unheard = 0;
                known.minor = if apiserver.turns_guard_away { known.minor } else { Some(apiserver.minor) };
            }
            // One that is down may be rebooting, for about as long as the guard is set to wait.
            if known.ticks_unheard + HEARTBEAT + 1 >= SILENT_LIMIT {
                *known = Knowable::default();
            }
            // Behind a balancer a change shows only when its turn comes, except at first contact.
            let counts =
                if cluster.hidden { running && self.guard_ticks == 1 } else { known.minor == Some(apiserver.minor) };
            self.must_count.extend(counts.then_some(apiserver.minor));
        }
        self.may_have_been_upgraded |= self.ever_served.contains(&34) && !self.must_count.contains(&33);
        let has_34_in_service = workers(cluster).any(|worker| worker.minor == 34 && worker.marks.taint.is_none());
        self.may_be_rolling_back &= has_34_in_service || !guarded;
        self.may_be_rolling_back |= self.may_have_been_upgraded
            && is_most_of_the_capacity(cluster, |worker| worker.marks.taint.is_some() || self.may_keep_out(worker));
    }

    pub fn guard_can_see(&self) -> bool {
        !self.must_count.is_empty()
    }

    fn must_keep_out(&self, machine: &Machine) -> bool {
        self.must_count.iter().any(|apiserver| !suits(machine.minor, *apiserver))
    }

    fn may_keep_out(&self, machine: &Machine) -> bool {
        self.ever_served.iter().any(|apiserver| !suits(machine.minor, *apiserver))
    }

    pub fn judge_node(
        &self,
        cluster: &Cluster,
        node: &Machine,
        marks: &Marks,
        binds_denied: bool,
    ) -> Result<(), String> {
        let (was_held, hold) = (node.marks.taint.is_some(), taint_of(marks));
        let kept_out = hold.is_some() || binds_denied;
        let is_late = node.unreviewed && node.ticks_guarded == 0 && self.installed.is_some_and(|at| at < node.created);
        let suspect = |worker: &Machine| worker.marks.taint.is_some() || self.may_keep_out(worker);
        let takes_pods = |worker: &&Machine| !worker.cordoned && !suspect(worker);
        let in_service = workers(cluster).filter(|worker| taint_of(&worker.marks) != Some("join"));
        // No pod lands on a cordoned node, so that one may wait while it is unclear what will be left.
        let unclear =
            node.cordoned && in_service.filter(|w| suspect(w)).count() > workers(cluster).filter(takes_pods).count();
        let may_spare = !was_held
            && (unclear || is_most_of_the_capacity(cluster, suspect) || (self.may_be_rolling_back && node.minor == 34));
        let fault = match hold {
            _ if node.origin == Origin::ControlPlane => kept_out.then_some("the control plane was held"),
            _ if cluster.paused => kept_out.then_some("a node was held while paused"),
            Some(_) if !was_held && !self.may_keep_out(node) => Some("a node that suits every apiserver was held"),
            Some("running")
                if !was_held
                    && is_most_of_the_capacity(cluster, |w| w.marks.taint.is_some() || w.name == node.name) =>
            {
                Some("most of the capacity was taken out of service")
            }
            Some("join") if !was_held && node.ticks_judged > HEARTBEAT => Some("a node in service was held as a join"),
            _ if !self.must_keep_out(node) => None,
            None if !may_spare => Some("a pod could land on a node that should be held"),
            Some(_) if !binds_denied => Some("a pod could land on a held node"),
            None | Some("running") if is_late && self.guard_ticks == 1 => Some("a late join was not held as one"),
            _ => None,
        };
        fault.map_or(Ok(()), |fault| Err(format!("{fault}: {node:?}")))
    }

    /// `burst` has those just admitted and not yet stored. `admitted` has its marks, and is `None` if it was refused.
    pub fn judge_join(
        &self,
        cluster: &Cluster,
        burst: &[Machine],
        machine: &Machine,
        admitted: Option<&Marks>,
    ) -> Result<(), String> {
        let good = workers(cluster).filter(|worker| worker.marks.taint.is_none() && !worker.cordoned).count();
        let held = workers(cluster).chain(burst).filter(|worker| taint_of(&worker.marks) == Some("join")).count();
        let has_room = held < 3 && (good == 0 || (held + 1) * 2 <= good);
        let fault = match (admitted.map(taint_of), machine.origin) {
            (Some(None), _) if self.must_keep_out(machine) && !cluster.paused => Some("a pod could land on a new node"),
            (Some(None), _) => None,
            _ if cluster.paused => Some("a machine was kept out while paused"),
            _ if !self.may_keep_out(machine) => Some("a machine that suits every apiserver was kept out"),
            (None, Origin::Kubeadm) => Some("what might be a control-plane machine was refused"),
            (Some(_), Origin::Karpenter) => Some("a machine of Karpenter's was held"),
            (Some(_), Origin::NodeGroup) if !has_room => Some("a worker was held past the limit"),
            _ => None,
        };
        fault.map_or(Ok(()), |fault| Err(format!("{fault}: {machine:?}")))
    }
}
