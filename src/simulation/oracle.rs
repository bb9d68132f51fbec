//! The two promises, worked out from the true state of the cluster alone.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    GRACE, HEARTBEAT, SILENT_LIMIT,
    cluster::{APISERVERS, Cluster, Lifecycle, Machine, Origin},
};
use crate::policy::nodes::Marks;

#[derive(Default)]
pub struct Oracle {
    apiservers: [Knowable; APISERVERS],
    ever_served: BTreeSet<u16>,
    /// Those that a guard has had every chance to know of now.
    must_count: BTreeSet<u16>,
    presence: Presence,
    /// For how many ticks that has been so, and what came before it for how many.
    ticks: u32,
    before: (Presence, u32),
    installed: Option<u32>,
    /// A guard has seen the control plane as it was before the machine that is joining now.
    knows_control_plane: bool,
    /// Each apiserver's addresses that a guard has seen listed.
    seen_listed: BTreeSet<(usize, u32)>,
    /// One more has been listed since the last control-plane Node appeared.
    has_new_address: bool,
    has_new_node: bool,
    /// Most of the capacity has been in doubt, and these minors have had a worker in service ever since.
    may_be_spared: BTreeSet<u16>,
    may_have_been_spared: BTreeSet<u16>,
    /// Each worker's minor when a guard last saw it.
    minors: BTreeMap<String, u16>,
    /// Only held workers were left, and some are still held.
    may_lift_holds: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Presence {
    #[default]
    Absent,
    Guarding,
    Frozen,
    LockedOut,
}

/// What a guard, and the ones before it, could know of one apiserver.
#[derive(Clone, Copy, Default)]
struct Knowable {
    address: Option<u32>,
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

/// Those that have been in service.
fn running(cluster: &Cluster) -> impl Iterator<Item = &Machine> + Clone {
    workers(cluster).filter(|worker| taint_of(&worker.marks) != Some("join"))
}

/// Whether over half of the workers that have been in service are `lost`, with or without the cordoned ones.
fn is_most_of_the_capacity(cluster: &Cluster, lost: impl Fn(&Machine) -> bool) -> bool {
    [true, false].into_iter().any(|with_cordoned| {
        let counted = running(cluster).filter(|worker| with_cordoned || !worker.cordoned);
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
    pub fn observe(&mut self, cluster: &Cluster, presence: Presence) {
        if presence != self.presence {
            self.before = (std::mem::replace(&mut self.presence, presence), std::mem::take(&mut self.ticks));
        }
        self.ticks += 1;
        let (guarded, has_just_started) = (presence == Presence::Guarding, self.has_just_been(Presence::Absent));
        self.installed = self.installed.or(guarded.then_some(cluster.tick));
        if guarded {
            self.look_at_the_control_plane(cluster);
        }
        self.must_count.clear();
        let one_answers = cluster.apiservers.iter().any(|one| one.state == Lifecycle::Serving && !one.turns_guard_away);
        for (apiserver, known) in cluster.apiservers.iter().zip(&mut self.apiservers) {
            let (running, listed) = (apiserver.state != Lifecycle::Down, apiserver.state == Lifecycle::Serving);
            self.ever_served.extend(running.then_some(apiserver.minor));
            known.ticks_unheard += 1;
            if known.address != Some(apiserver.address) {
                // Nothing can find an apiserver that began to drain before any guard saw it.
                *known = Knowable { address: (guarded && listed).then_some(apiserver.address), ..Knowable::default() };
            }
            // A 401 shows that a listed apiserver lives, if it is not just the guard that is shut out.
            if guarded && running && known.address.is_some() && (!apiserver.turns_guard_away || (listed && one_answers))
            {
                known.ticks_unheard = 0;
                known.minor = if apiserver.turns_guard_away { known.minor } else { Some(apiserver.minor) };
            }
            // One that is down may be rebooting, for about as long as the guard is set to wait.
            if known.ticks_unheard + HEARTBEAT + 1 >= SILENT_LIMIT {
                *known = Knowable::default();
            }
            // Behind a balancer a change shows only when its turn comes, except at first contact.
            let counts =
                if cluster.hidden { running && has_just_started } else { known.minor == Some(apiserver.minor) };
            self.must_count.extend(counts.then_some(apiserver.minor));
        }
        if self.has_just_resumed() {
            // For all that it knows, etcd was restored meanwhile.
            self.may_be_spared.extend(&self.may_have_been_spared);
        }
        self.look_at_the_fleet(cluster);
    }

    fn look_at_the_control_plane(&mut self, cluster: &Cluster) {
        self.knows_control_plane |= !cluster.has_control_plane_joining();
        for (number, apiserver) in
            cluster.apiservers.iter().enumerate().filter(|(_, one)| one.state == Lifecycle::Serving)
        {
            self.has_new_address |=
                self.seen_listed.insert((number, apiserver.address)) && self.installed < Some(cluster.tick);
        }
        self.has_new_address &= !std::mem::take(&mut self.has_new_node);
    }

    pub fn look_at_the_fleet(&mut self, cluster: &Cluster) {
        if self.presence != Presence::Guarding {
            return;
        }
        for worker in running(cluster) {
            let from = self.minors.insert(worker.name.clone(), worker.minor);
            if from.is_some_and(|from| self.may_be_spared.contains(&from)) {
                self.may_be_spared.insert(worker.minor);
                self.may_have_been_spared.insert(worker.minor);
            }
        }
        if is_most_of_the_capacity(cluster, |worker| worker.marks.taint.is_some() || self.may_keep_out(worker)) {
            self.may_be_spared.extend(running(cluster).map(|worker| worker.minor));
            self.may_have_been_spared.extend(&self.may_be_spared);
        }
        self.may_lift_holds |= running(cluster).all(|worker| worker.marks.taint.is_some());
    }

    /// Once every Node has been judged.
    pub fn note_spared(&mut self, cluster: &mut Cluster) {
        for worker in &mut cluster.workers {
            let is_spared = worker.is_worker() && worker.marks.taint.is_none() && self.must_keep_out(worker);
            worker.spared_on = (is_spared && !cluster.paused && !worker.cordoned).then_some(worker.minor);
        }
        if self.guard_can_see() {
            self.may_lift_holds &= running(cluster).any(|worker| worker.marks.taint.is_some());
            self.may_be_spared
                .retain(|minor| running(cluster).any(|worker| worker.minor == *minor && worker.marks.taint.is_none()));
        }
    }

    pub fn note_new_control_plane_node(&mut self) {
        (self.knows_control_plane, self.has_new_node) = (false, true);
    }

    fn has_just_been(&self, presence: Presence) -> bool {
        self.presence == Presence::Guarding && self.ticks == 1 && self.before.0 == presence
    }

    fn has_just_resumed(&self) -> bool {
        self.has_just_been(Presence::Frozen) || self.has_just_been(Presence::LockedOut)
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
        // No pod lands on a cordoned node, so that one may wait while it is unclear what will be left.
        let unclear = node.cordoned
            && running(cluster).filter(|w| suspect(w)).count() > workers(cluster).filter(takes_pods).count();
        let may_spare = match was_held {
            true => self.may_lift_holds && taint_of(&node.marks) == Some("running"),
            false => unclear || is_most_of_the_capacity(cluster, suspect) || self.may_be_spared.contains(&node.minor),
        };
        let none_is_left = running(cluster).all(|worker| worker.marks.taint.is_some() && self.must_keep_out(worker));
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
            Some("running") if none_is_left => Some("no worker is left, and holds were not lifted"),
            Some("running") if node.spared_on == Some(node.minor) && !self.has_just_resumed() => {
                Some("a spared node was held on the way")
            }
            None if !may_spare => Some("a pod could land on a node that should be held"),
            Some(_) if !binds_denied => Some("a pod could land on a held node"),
            None | Some("running") if is_late && self.has_just_been(Presence::Absent) => {
                Some("a late join was not held as one")
            }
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
        let held = cluster.workers.iter().chain(burst).filter(|node| taint_of(&node.marks) == Some("join")).count();
        let has_room = held < cluster.max_join_holds as usize;
        let all_answer = cluster
            .apiservers
            .iter()
            .all(|one| one.state == Lifecycle::Serving && !one.turns_guard_away && one.address == 0);
        let suits_them_now = all_answer && cluster.apiservers.iter().all(|one| suits(machine.minor, one.minor));
        let has_slept_long = self.has_just_been(Presence::Frozen) && self.before.1 >= GRACE + 2;
        let is_kept_out = admitted.is_none_or(|marks| marks.taint.is_some());
        let fault = match (admitted.is_some(), machine.origin) {
            _ if self.presence == Presence::LockedOut => {
                (is_kept_out && self.ticks > SILENT_LIMIT).then_some("a guard that is shut out blocked a machine")
            }
            _ if !is_kept_out => {
                (self.must_keep_out(machine) && !cluster.paused).then_some("a pod could land on a new node")
            }
            _ if cluster.paused => Some("a machine was kept out while paused"),
            _ if !self.may_keep_out(machine) => Some("a machine that suits every apiserver was kept out"),
            _ if has_slept_long && suits_them_now => {
                Some("a machine was blocked on what the guard knew before it froze")
            }
            (false, Origin::NewControlPlane)
                if self.knows_control_plane
                    && cluster.apiservers[cluster.last_replaced].state == Lifecycle::Serving =>
            {
                Some("a control-plane machine was refused")
            }
            (true, Origin::Karpenter) => Some("a machine of Karpenter's was held"),
            (true, _) if !has_room && (cluster.hosted || !self.has_new_address) => {
                Some("a worker was held, and not refused")
            }
            _ => None,
        };
        fault.map_or(Ok(()), |fault| Err(format!("{fault}: {machine:?}")))
    }
}
