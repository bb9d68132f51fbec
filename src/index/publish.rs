//! What the leader publishes in the status ConfigMap.

use std::time::Instant;

use super::Index;
use crate::{
    policy::apiservers::View,
    stored::status::{Canary, FORMAT, Published},
};

const MAX_FAILED_WRITES: usize = 20;

impl Index {
    /// Until then, a guard knows less than the view that it would overwrite.
    pub fn has_started(&self) -> bool {
        self.apiservers.has_started
    }

    pub fn to_publish(&self, leader: &str, canary: Canary, now: Instant) -> Published {
        let is_still_due =
            |name: &str| self.node(name).is_some_and(|entry| entry.decide(self.context()).change.is_some());
        let failed_writes = self.nodes.failed_writes.iter().filter(|(name, _)| is_still_due(name));
        Published {
            format: FORMAT,
            published_at: self.cluster_time(now),
            guard_version: env!("CARGO_PKG_VERSION").to_owned(),
            leader: leader.to_owned(),
            settled: self.view().is_settled(),
            blind: if let View::Blind(why) = self.view() { Some(*why) } else { None },
            apiservers: self.addresses().to_vec(),
            slice_error: self.listing().and_then(|listing| listing.as_ref().err()).map(ToString::to_string),
            policy: (*self.basis.policy).clone(),
            canary,
            refused_machines: self.refused_machines(now).count(),
            unguarded_since: self.nodes.unguarded_since(),
            spared: self.basis.breaker.spared.clone(),
            control_plane: self.control_plane.clone(),
            bind_check_error: None,
            stale_node_cache: !self.nodes.freshness.is_in_contact(now),
            failed_writes: failed_writes
                .take(MAX_FAILED_WRITES)
                .map(|(name, why)| (name.clone(), why.clone()))
                .collect(),
        }
    }
}
