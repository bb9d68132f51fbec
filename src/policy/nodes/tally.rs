//! The Nodes, counted by kind, so that the breaker and the limit on join holds need no scan of them.

use std::collections::BTreeMap;

use super::{
    node::{Node, Role},
    platforms::Provisioner,
};
use crate::policy::{
    apiservers::{View, Window},
    version::Minor,
};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    running: BTreeMap<WorkerClass, usize>,
    pub cluster: Workers,
    pools: BTreeMap<String, Workers>,
    control_plane: usize,
    of_kops: usize,
}

/// Of a worker that has been in service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkerClass {
    pub minor: Option<Minor>,
    pub held: bool,
    pub live: bool,
    /// Were it not held.
    pub can_take_pods: bool,
    pub dedicated: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Workers {
    /// Ready, uncordoned and not held.
    pub good: usize,
    pub held_at_join: usize,
}

impl Tally {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>, view: &View) -> Self {
        let mut fleet = Self::default();
        nodes.into_iter().for_each(|node| fleet.add(node, view));
        fleet
    }

    pub fn add(&mut self, node: &Node, view: &View) {
        self.count(node, view.role_of(node), 1);
    }

    /// `view` must be the one that it was added under.
    pub fn remove(&mut self, node: &Node, view: &View) {
        self.count(node, view.role_of(node), -1);
    }

    pub fn running(&self) -> impl Iterator<Item = (WorkerClass, usize)> {
        self.running.iter().map(|(kind, count)| (*kind, *count))
    }

    /// No worker is held or outside the window.
    pub fn is_calm(&self, window: &Window) -> bool {
        self.cluster.held_at_join == 0 && !self.running.keys().any(|kind| kind.is_lost(window))
    }

    pub fn pool(&self, name: &str) -> Workers {
        self.pools.get(name).copied().unwrap_or_default()
    }

    /// Whether a control-plane machine could register here with nothing to tell it from a worker.
    pub fn control_plane_may_join_unannounced(&self) -> bool {
        // kops registers them with their role. Its labels come later, so any Node of its own has to do as the sign.
        self.control_plane > 0 && self.of_kops == 0
    }

    fn count(&mut self, node: &Node, role: Role, step: isize) {
        let count_if = |counter: &mut usize, condition: bool| {
            *counter = counter.saturating_add_signed(step * isize::from(condition))
        };
        count_if(&mut self.control_plane, role == Role::ControlPlane);
        count_if(&mut self.of_kops, node.provisioner == Some(Provisioner::Kops));

        let good = matches!(role, Role::Worker | Role::Exempted) && node.can_take_pods() && node.marks.is_empty();
        let held_at_join = node.is_held_at_join();
        let pool = node.pool.as_ref().map(|pool| self.pools.entry(pool.clone()).or_default());
        for workers in pool.into_iter().chain([&mut self.cluster]) {
            count_if(&mut workers.good, good);
            count_if(&mut workers.held_at_join, held_at_join);
        }
        if let Some(pool) = node.pool.as_ref().filter(|pool| self.pool(pool) == Workers::default()) {
            self.pools.remove(pool);
        }

        if role == Role::Worker && !held_at_join {
            let kind = WorkerClass {
                minor: node.minor,
                held: !node.marks.is_empty(),
                live: node.is_live(),
                can_take_pods: node.can_take_pods(),
                dedicated: node.dedicated,
            };
            let count = self.running.entry(kind).or_default();
            count_if(count, true);
            if *count == 0 {
                self.running.remove(&kind);
            }
        }
    }
}

impl WorkerClass {
    /// A node that is back inside but not yet released is still out of service.
    pub fn is_lost(self, window: &Window) -> bool {
        self.held || self.minor.is_some_and(|minor| window.skew(minor).is_some())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{World, marked, worker},
        nodes::node::HoldKind,
    };

    #[test]
    fn removing_a_node_undoes_adding_it() {
        let view = World::settled(&[33]).view;
        let in_pool = |node: Node| Node { pool: Some("a".into()), ..node };
        let gone =
            [in_pool(worker(33)), in_pool(marked(34, HoldKind::Join)), Node { role: Role::ControlPlane, ..worker(33) }];
        let mut fleet = Tally::of(gone.iter().chain([&worker(34)]), &view);
        assert_eq!(fleet.pool("a"), Workers { good: 1, held_at_join: 1 });
        gone.iter().for_each(|node| fleet.remove(node, &view));
        assert_eq!(fleet, Tally::of([&worker(34)], &view));
    }
}
