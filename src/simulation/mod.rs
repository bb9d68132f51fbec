//! Random upgrade histories, played against the real index and its stored form.
//!
//! The oracle knows the true state of the cluster, and takes nothing from the code that it judges.

mod cluster;
mod guard;
mod oracle;
mod restart;

use std::time::Duration;

use fastrand::Rng;

use crate::index::faults::Fault;
use cluster::{Cluster, Machine};
use guard::{Guard, Store};
use oracle::Oracle;

const HISTORIES: u64 = 3000;
const TICK: Duration = Duration::from_secs(1);
const TICKS: u32 = 70;
/// The guard's settings, in ticks.
const GRACE: u32 = 6;
const SILENT_LIMIT: u32 = 15;
const HEARTBEAT: u32 = 3;

struct History {
    fault: Option<Fault>,
    cluster: Cluster,
    guard: Option<Guard>,
    store: Store,
    oracle: Oracle,
}

impl History {
    fn play(seed: u64, fault: Option<Fault>) -> Result<(), String> {
        let rng = &mut Rng::with_seed(seed);
        let mut history =
            Self { fault, cluster: Cluster::new(rng), guard: None, store: Store::new(), oracle: Oracle::default() };
        // Some histories are calm enough for the guard to come to rest.
        let (calm, restarts) = (rng.choice([1, 1, 4, 10]).unwrap(), rng.choice([2, 8]).unwrap());
        for _ in 0..TICKS {
            if rng.u8(..calm) == 0 {
                history.cluster.disturb(rng);
                history.guard.take_if(|_| rng.u8(..20) == 0);
            }
            history.step(rng.u8(..restarts) == 0)?;
        }
        history.cluster.finish_upgrade();
        (0..GRACE + SILENT_LIMIT + 2).try_for_each(|_| history.step(true))?;
        oracle::all_in_service(&history.cluster)
    }

    fn step(&mut self, start_guard: bool) -> Result<(), String> {
        let Self { fault, cluster, guard, store, oracle } = self;
        cluster.tick += 1;
        if start_guard && guard.is_none() {
            *guard = Some(Guard::start(store, cluster.tick, *fault));
        }
        guard.iter_mut().for_each(|guard| guard.observe(cluster));
        // No apiserver calls a guard that is not ready.
        let guard = guard.as_mut().filter(|guard| guard.is_ready());
        oracle.observe(cluster, guard.is_some());
        let tick = cluster.tick;
        Self::act(cluster, guard, store, oracle).map_err(|why| format!("tick {tick}: {why}"))
    }

    fn act(cluster: &mut Cluster, guard: Option<&mut Guard>, store: &mut Store, oracle: &Oracle) -> Result<(), String> {
        let Some(guard) = guard else {
            std::mem::take(&mut cluster.booting).into_iter().for_each(|machine| cluster.register(machine, false));
            return Ok(());
        };
        for index in 0..cluster.workers.len() {
            let worker = &cluster.workers[index];
            let (change, binds_denied) = guard.reconcile(worker);
            oracle.judge_node(cluster, worker, change.as_ref().unwrap_or(&worker.marks), binds_denied)?;
            if let Some(marks) = change {
                cluster.workers[index].marks = marks;
                guard.see_nodes(cluster);
            }
        }
        // A burst: all are reviewed before any is stored.
        let mut admitted = Vec::new();
        for machine in std::mem::take(&mut cluster.booting) {
            let marks = guard.review(&machine);
            oracle.judge_join(cluster, &admitted, &machine, marks.as_ref())?;
            match marks {
                Some(marks) => admitted.push(Machine { marks, ..machine }),
                None => cluster.booting.push(machine),
            }
        }
        admitted.into_iter().for_each(|machine| cluster.register(machine, true));
        guard.see_nodes(cluster);
        guard.publish(store);
        for worker in &mut cluster.workers {
            worker.ticks_guarded += 1;
            worker.ticks_judged += u32::from(oracle.guard_can_see());
        }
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
        (Fault::NoJoinLimit, "past the limit"),
        (Fault::ForgetsWhomItAdmitted, "past the limit"),
        (Fault::HoldsKarpenter, "Karpenter"),
        (Fault::IgnoresAPause, "paused"),
    ] {
        assert!(violations(Some(fault)).any(|found| found.contains(expected)), "{fault:?} was not caught");
    }
}
