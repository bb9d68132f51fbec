//! A stand-in for a rolling replacement with surge, in the manner of kops, Cluster API and EKS node groups.
//!
//! All three take a Ready Node for good, whatever its taints, and wait for a machine that has no Node.

use super::cloud::Cloud;

/// For a cloud with one pool.
pub struct Replacer {
    pub pool: &'static str,
    pub size: usize,
    /// How many machines it may run beyond `size`.
    pub surge: usize,
}

impl Replacer {
    /// Whether it got anywhere: it does not if it has finished, or if it is stalled.
    pub fn step(&self, cloud: &mut Cloud) -> bool {
        let (outdated, waiting) = (cloud.outdated(), cloud.waiting().len());
        let current = cloud.machines.len() - outdated.len();
        let launched = (self.size + self.surge - cloud.machines.len()).min(self.size - current);
        cloud.launch(self.pool, launched);
        cloud.step();
        let spare = (cloud.machines.len() - cloud.waiting().len()).saturating_sub(self.size);
        let ended = cloud.terminate(|machine| outdated.iter().take(spare).any(|old| old.name == machine.name));
        launched + ended > 0 || cloud.waiting().len() < waiting
    }

    /// Until it has finished or is stalled.
    pub fn run(&self, cloud: &mut Cloud) {
        while self.step(cloud) {}
    }
}
