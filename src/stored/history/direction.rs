//! Which way the control plane last moved.

use std::collections::BTreeMap;

use super::{EntryKind, History};
use crate::policy::version::Minor;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rollback {
    pub from: Minor,
    pub to: Minor,
}

impl History {
    /// Present if the last apiserver to change its minor went back. One that returns as it was has not moved.
    pub fn rollback(&self) -> Option<Rollback> {
        let mut by_address: BTreeMap<&Option<String>, &[Minor]> = BTreeMap::new();
        let mut in_cluster: &[Minor] = &[];
        let mut rollback = None;
        for entry in self.entries.iter().filter(|entry| !entry.minors.is_empty()) {
            match entry.kind {
                EntryKind::Window => in_cluster = &entry.minors,
                EntryKind::Apiserver => {
                    let earlier = by_address.insert(&entry.address, &entry.minors);
                    // Several minors behind one address do not show which way they are going.
                    let [to] = entry.minors[..] else { continue };
                    // An apiserver at a new address replaces one of the others.
                    let has_moved = earlier.map_or(!in_cluster.contains(&to), |earlier| earlier != [to]);
                    if let Some(&from) = earlier.unwrap_or(in_cluster).iter().max().filter(|_| has_moved) {
                        rollback = (to < from).then_some(Rollback { from, to });
                    }
                }
                _ => {}
            }
        }
        rollback
    }
}
