//! A stand-in for Karpenter 1.9, which does not wait for a taint that it has not been told of.
//!
//! It calls a tainted Node initialized. From then on that machine is no longer one that is on its way, so a pod that
//! cannot use it gets another; and it is a finished replacement, so the Node that it was to replace is drained.

use super::{cloud::Cloud, workload::pending_pods};

/// In steps. A machine that has not registered by then is given up.
const REGISTRATION_LIMIT: u32 = 15;

pub struct Karpenter {
    pool: &'static str,
    /// A Node that has drifted from the pool's image, and the machine that is to replace it.
    replacing: Option<(String, String)>,
}

impl Karpenter {
    pub fn new(pool: &'static str) -> Self {
        Self { pool, replacing: None }
    }

    pub fn step(&mut self, cloud: &mut Cloud) {
        cloud.terminate(|machine| !machine.is_registered && machine.age >= REGISTRATION_LIMIT);
        self.replace_drifted(cloud);
        let on_their_way = cloud.waiting().len() - usize::from(self.replacing.is_some());
        cloud.launch(self.pool, pending_pods(&cloud.api).len().saturating_sub(on_their_way));
        cloud.step();
    }

    /// One at a time.
    fn replace_drifted(&mut self, cloud: &mut Cloud) {
        if let Some((old, new)) = &self.replacing {
            match cloud.machines.iter().find(|machine| machine.name == *new) {
                Some(new) if !new.is_registered => return,
                Some(_) => _ = cloud.terminate(|machine| machine.name == *old),
                None => {}
            }
        }
        self.replacing = cloud.outdated().into_iter().find(|machine| machine.is_registered).map(|old| {
            cloud.launch(self.pool, 1);
            (old.name, cloud.machines.last().unwrap().name.clone())
        });
    }
}
