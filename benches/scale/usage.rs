//! What a process uses of the machine.

use std::{fs, time::Instant};

use crate::lab::process::Process;

impl Process {
    /// In MiB.
    pub fn resident_memory(&self) -> f64 {
        self.memory("VmRSS:")
    }

    /// The CPU time of the threads that it has now, to the nanosecond.
    pub fn thread_seconds(&self) -> f64 {
        let threads = fs::read_dir(format!("/proc/{}/task", self.id())).unwrap().flatten();
        let stats = threads.filter_map(|thread| fs::read_to_string(thread.path().join("schedstat")).ok());
        let nanoseconds: f64 = stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum();
        assert!(nanoseconds > 0.0, "this kernel keeps no schedstat");
        nanoseconds / 1e9
    }

    /// The CPU time of all the threads that it has had, to two clock ticks, which is 0.02% of 100 s.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.id())).unwrap();
        let fields = stat.rsplit_once(") ").unwrap().1.split(' ');
        let ticks: f64 = fields.skip(11).take(2).map(|ticks| ticks.parse::<f64>().unwrap()).sum();
        ticks / rustix::param::clock_ticks_per_second() as f64
    }
}

/// Each process's share of one core while `work` runs, in percent, by this clock.
pub fn cpu_percent<const N: usize>(
    processes: [&Process; N],
    clock: fn(&Process) -> f64,
    work: impl FnOnce(),
) -> [f64; N] {
    let (before, started) = (processes.map(clock), Instant::now());
    work();
    std::array::from_fn(|index| (clock(processes[index]) - before[index]) * 100.0 / started.elapsed().as_secs_f64())
}
