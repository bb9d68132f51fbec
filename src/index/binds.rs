//! What becomes of a bind to a node.

use std::time::{Duration, Instant};

use super::Index;
use crate::{
    policy::{
        apiservers::View,
        holds::{Gate, Phase, bind::gate, decide},
    },
    stored::node::NodeRecord,
};

impl Index {
    /// Whether a bind could be denied now, or soon enough that the check should be on already.
    pub fn must_check_binds(&self) -> bool {
        let View::Settled(window) = self.view() else { return true };
        let mut versions = self.addresses().iter().flat_map(|address| &address.versions);
        !self.basis.tally.is_calm(window) || versions.any(|version| version.serves != window.max)
    }

    /// `None` when only a live read of the Node can tell: the scheduler may hear of one before the guard does.
    pub fn gate(&self, node: &str, now: Instant) -> Option<Gate> {
        let Some(entry) = self.node(node) else { return self.view().window().is_none().then_some(Gate::Open) };
        Some(gate(&entry.record.node, &entry.decide(self.context()), self.view(), entry.taint.due_for(now)))
    }

    /// The cache shows it tainted, but may have missed its release. The scheduler would then choose it for ever.
    pub fn may_be_released(&self, node: &str) -> bool {
        !self.basis.trusts_cache && self.node(node).is_some_and(|entry| entry.record.node.is_tainted())
    }

    /// For a Node that a live read has found, and that is therefore new.
    pub fn gate_of_uncached(&self, record: &NodeRecord, now: Instant) -> Gate {
        let age = record.created.map(|created| self.cluster_time(now).duration_since(created).unsigned_abs());
        let decision = decide(&record.node, Phase::Registering, self.context());
        gate(&record.node, &decision, self.view(), age.unwrap_or(Duration::MAX))
    }
}
