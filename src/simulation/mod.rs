//! Random upgrade histories, played against the real index and its stored form.
//!
//! The oracle knows the true state of the cluster, and takes nothing from the code that it judges.

mod cluster;
mod guard;
mod oracle;
mod restart;

use std::time::Duration;

use fastrand::Rng;

use crate::index::{Lookup, faults::Fault};
use cluster::{Cluster, Machine};
use guard::{Guard, Store};
use oracle::{Oracle, Presence};

const HISTORIES: u64 = 3000;
const TICK: Duration = Duration::from_secs(1);
const TICKS: u32 = 70;
/// The guard's settings, in ticks.
const GRACE: u32 = 6;
const SILENT_LIMIT: u32 = 15;
const HEARTBEAT: u32 = 3;

#[derive(Clone, Copy)]
enum Trouble {
    Frozen,
    /// Its credentials are lost. Apiservers still call it.
    LockedOut,
}

struct History {
    fault: Option<Fault>,
    cluster: Cluster,
    guard: Option<Guard>,
    /// With the tick at which it ends.
    trouble: Option<(Trouble, u32)>,
    store: Store,
    oracle: Oracle,
}

impl History {
    fn play(seed: u64, fault: Option<Fault>) -> Result<(), String> {
        let rng = &mut Rng::with_seed(seed);
        let mut history = Self {
            fault,
            cluster: Cluster::new(rng),
            guard: None,
            trouble: None,
            store: Store::new(),
            oracle: Oracle::default(),
        };
        // Some histories are calm enough for the guard to come to rest.
        let (calm, restarts) = (rng.choice([1, 1, 4, 10]).unwrap(), rng.choice([2, 8]).unwrap());
        for _ in 0..TICKS {
            if rng.u8(..calm) == 0 {
                history.cluster.disturb(rng);
                history.guard.take_if(|_| rng.u8(..20) == 0);
            }
            if history.trouble.is_none() && history.guard.as_ref().is_some_and(Guard::is_ready) && rng.u8(..60) == 0 {
                let trouble = rng.choice([Trouble::Frozen, Trouble::LockedOut]).unwrap();
                history.trouble = Some((trouble, history.cluster.tick + rng.u32(2..25)));
                if rng.bool() {
                    history.cluster.finish_upgrade();
                }
            }
            history.step(rng.u8(..restarts) == 0)?;
        }
        history.cluster.finish_upgrade();
        history.trouble = None;
        (0..GRACE + SILENT_LIMIT + 2).try_for_each(|_| history.step(true))?;
        oracle::all_in_service(&history.cluster)
    }

    fn step(&mut self, start_guard: bool) -> Result<(), String> {
        self.cluster.tick += 1;
        if self.cluster.finish_replacement() {
            self.oracle.note_new_control_plane_node();
        }
        self.trouble.take_if(|(_, until)| *until <= self.cluster.tick || self.guard.is_none());
        self.play_tick(start_guard).map_err(|why| format!("tick {}: {why}", self.cluster.tick))
    }

    fn play_tick(&mut self, start_guard: bool) -> Result<(), String> {
        let Self { fault, cluster, guard, trouble, store, oracle } = self;
        if start_guard && guard.is_none() {
            *guard = Some(Guard::start(store, cluster, *fault));
        }
        // No apiserver calls a guard that is not ready.
        match (guard, trouble) {
            (Some(guard), None) => {
                guard.observe(cluster);
                if guard.is_ready() {
                    oracle.observe(cluster, Presence::Guarding);
                    return Self::act(cluster, guard, store, oracle);
                }
                oracle.observe(cluster, Presence::Absent);
            }
            (Some(guard), Some((Trouble::LockedOut, _))) => {
                guard.observe_locked_out(cluster);
                oracle.observe(cluster, Presence::LockedOut);
                return Self::review_joins(cluster, guard, oracle, Lookup::Unanswered);
            }
            (Some(_), Some((Trouble::Frozen, _))) => oracle.observe(cluster, Presence::Frozen),
            (None, _) => oracle.observe(cluster, Presence::Absent),
        }
        std::mem::take(&mut cluster.booting).into_iter().for_each(|machine| cluster.register(machine, false));
        Ok(())
    }

    fn act(cluster: &mut Cluster, guard: &mut Guard, store: &mut Store, oracle: &mut Oracle) -> Result<(), String> {
        for index in 0..cluster.workers.len() {
            let worker = &cluster.workers[index];
            let (change, binds_denied) = guard.reconcile(worker);
            oracle.judge_node(cluster, worker, change.as_ref().unwrap_or(&worker.marks), binds_denied)?;
            if let Some(marks) = change {
                cluster.workers[index].marks = marks;
                guard.see_nodes(cluster);
                oracle.look_at_the_fleet(cluster);
            }
        }
        oracle.note_spared(cluster);
        Self::review_joins(cluster, guard, oracle, Lookup::NotFound)?;
        guard.see_nodes(cluster);
        guard.publish(store);
        for worker in &mut cluster.workers {
            worker.ticks_guarded += 1;
            worker.ticks_judged += u32::from(oracle.guard_can_see());
        }
        Ok(())
    }

    /// A burst: all are reviewed before any is stored.
    fn review_joins(
        cluster: &mut Cluster,
        guard: &mut Guard,
        oracle: &mut Oracle,
        lookup: Lookup,
    ) -> Result<(), String> {
        let (mut admitted, mut refused) = (Vec::new(), Vec::new());
        for machine in &cluster.booting {
            let marks = guard.review(machine, lookup);
            oracle.judge_join(cluster, &admitted, machine, marks.as_ref())?;
            match marks {
                Some(marks) => admitted.push(Machine { marks, ..machine.clone() }),
                None => refused.push(machine.clone()),
            }
        }
        cluster.booting = refused;
        admitted.into_iter().for_each(|machine| cluster.register(machine, true));
        oracle.look_at_the_fleet(cluster);
        Ok(())
    }
}

fn violations(fault: Option<Fault>) -> impl Iterator<Item = String> {
    (0..HISTORIES).filter_map(move |seed| History::play(seed, fault).err().map(|why| format!("seed {seed}, {why}")))
}

#[test]
fn thousands_of_random_upgrades_keep_both_promises() {
    assert_eq!(violations(None).next(), None);
}

#[test]
fn the_simulation_finds_each_planted_fault() {
    for (fault, expected) in [
        (Fault::ForgetsWhatLeavesTheSlice, "a pod could land"),
        (Fault::OneSampleAtFirstContact, "a pod could land"),
        (Fault::NoPatienceWithSilence, "a pod could land"),
        (Fault::SkipsTheStoredView, "a pod could land"),
        (Fault::RestsThroughADroppedConnection, "a pod could land"),
        (Fault::BreakerStuckOpen, "a pod could land"),
        (Fault::NoBreaker, "most of the capacity"),
        (Fault::BreakerCountsCordonedNodes, "most of the capacity"),
        (Fault::NoLateJoins, "a late join"),
        (Fault::NoJoinLimit, "a worker was held"),
        (Fault::ForgetsWhomItAdmitted, "a worker was held"),
        (Fault::HoldsKarpenter, "Karpenter"),
        (Fault::RefusesTheControlPlane, "a control-plane machine was refused"),
        (Fault::ForgetsWhatWasJoining, "a control-plane machine was refused"),
        (Fault::ForgetsWhomItSpared, "held on the way"),
        (Fault::TakesA401ForAnAnswer, "shut out"),
        (Fault::TrustsWhatItKnewBeforeItFroze, "before it froze"),
        (Fault::IgnoresAPause, "paused"),
    ] {
        assert!(violations(Some(fault)).any(|found| found.contains(expected)), "{fault:?} was not caught");
    }
}
