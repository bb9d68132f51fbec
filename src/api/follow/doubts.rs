//! Tells every watch of a cluster that its cache may be behind.
//!
//! After an etcd restore, a watch from a version that the cluster has not reached is accepted and stays silent.

use std::time::Duration;

use tokio::{sync::watch, time::Instant};

/// An apiserver that ran through a restore serves its old cache until it is restarted, even to a new list.
const AFTERMATH: Duration = Duration::from_secs(3600);
/// Such an apiserver makes the cluster seem to go back again and again.
const BETWEEN_RESTORES: Duration = Duration::from_secs(15);

/// Holds the time at which the cluster was last seen to go back.
#[derive(Default)]
pub struct Doubts(watch::Sender<Option<Instant>>);

impl Doubts {
    /// Every watch checks its position.
    pub fn raise(&self, why: &str) {
        tracing::debug!(why, "checking every cache");
        self.0.send_modify(|_| {});
    }

    /// A resource version has gone back, so every watch lists again.
    pub fn went_back(&self, seen_in: &str) {
        if self.0.borrow().is_none_or(|at| at.elapsed() >= BETWEEN_RESTORES) {
            tracing::warn!(seen_in, "the cluster went back, as after an etcd restore; listing everything again");
            self.0.send_replace(Some(Instant::now()));
        }
    }

    /// While this holds, no position can be checked: the restored cluster may have overtaken it.
    pub fn is_after_restore(&self) -> bool {
        self.0.borrow().is_some_and(|at| at.elapsed() < AFTERMATH)
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Option<Instant>> {
        self.0.subscribe()
    }
}
