//! The pods in kube-system that run the apiservers and the other components. Other pods take no room.

use std::time::Instant;

use super::{Index, NamedPod, freshness::Freshness};
use crate::{
    api::{Error, follow::Change},
    policy::components::ComponentPod,
};

#[derive(Clone, Default)]
pub(super) struct Pods {
    /// In order of name. A map would take half as much memory again.
    pods: Vec<ComponentPod>,
    freshness: Freshness,
    revision: u64,
}

impl Pods {
    pub fn take(&mut self, change: Change<NamedPod>, now: Instant) {
        self.freshness.take(&change, now);
        match change {
            Change::ListBegun => self.pods = Vec::new(),
            Change::ListEnded => self.revision += 1,
            Change::Listed(pod) | Change::Applied(pod) => self.set(&pod.name, pod.component),
            Change::Deleted(pod) => self.set(&pod.name, None),
            Change::Contact | Change::Doubted | Change::Confirmed | Change::Failed(_) => {}
        }
    }

    fn set(&mut self, name: &str, pod: Option<ComponentPod>) {
        match (self.pods.binary_search_by(|known| (*known.name).cmp(name)), pod) {
            (Ok(place), Some(pod)) if self.pods[place] != pod => self.pods[place] = pod,
            (Ok(place), None) => drop(self.pods.remove(place)),
            (Err(place), Some(pod)) => self.pods.insert(place, pod),
            _ => return,
        }
        self.revision += 1;
    }
}

impl Index {
    /// In order of name. `None` until a list has ended.
    pub fn pods(&self) -> Option<&[ComponentPod]> {
        self.pods.freshness.is_whole().then_some(&self.pods.pods)
    }

    /// Goes up whenever they change.
    pub fn pods_revision(&self) -> u64 {
        self.pods.revision
    }

    /// `None` while a list is under way.
    pub fn pods_outcome(&self) -> Option<Result<(), Error>> {
        self.pods.freshness.outcome()
    }
}
