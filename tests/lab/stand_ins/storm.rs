//! Stand-ins for many machines that boot at about the same time. Here the rate is the point, so they keep wall time.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BinaryHeap},
    sync::Mutex,
    thread,
    time::{Duration, Instant},
};

use serde_json::Value;

use crate::lab::api::Api;

/// A kubelet's wait after a failed registration doubles from the first of these to the second.
const FIRST_WAIT: Duration = Duration::from_millis(200);
const LONGEST_WAIT: Duration = Duration::from_secs(7);

pub struct Storm {
    pub machines: usize,
    pub boot_within: Duration,
    /// Each machine stops after this many, or once it is in.
    pub tries: u32,
    /// Requests under way at once. An apiserver that cannot keep up delays the rest.
    pub connections: usize,
}

impl Storm {
    /// How many tries were answered with each status. `api` should keep its connections.
    pub fn run(&self, api: &Api, node: impl Fn(usize) -> Value + Sync) -> BTreeMap<u16, usize> {
        let started = Instant::now();
        let boot = |number| started + self.boot_within.mul_f64(number as f64 / self.machines as f64);
        let due: BinaryHeap<_> = (0..self.machines).map(|number| Reverse((boot(number), number, 1))).collect();
        let (due, statuses) = (Mutex::new(due), Mutex::new(BTreeMap::new()));
        let next = || due.lock().unwrap().pop();
        let send_tries = || {
            while let Some(Reverse((time, number, attempt))) = next() {
                thread::sleep(time.saturating_duration_since(Instant::now()));
                let reply = api.register(&node(number));
                *statuses.lock().unwrap().entry(reply.status).or_default() += 1;
                if !reply.is_ok() && attempt < self.tries {
                    let wait = (FIRST_WAIT * 2u32.pow(attempt - 1)).min(LONGEST_WAIT);
                    due.lock().unwrap().push(Reverse((Instant::now() + wait, number, attempt + 1)));
                }
            }
        };
        thread::scope(|scope| (0..self.connections).for_each(|_| _ = scope.spawn(send_tries)));
        statuses.into_inner().unwrap()
    }
}
