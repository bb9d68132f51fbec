//! The Nodes, counted by class, so that the breaker and the limit on join holds need no scan of them.

use std::collections::BTreeMap;

use super::{
    hosts::Hosts,
    node::{Node, Role},
    platforms::Provisioner,
};
use crate::policy::{apiservers::Window, version::Minor};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    running: BTreeMap<WorkerClass, usize>,
    pub cluster: Workers,
    pools: BTreeMap<String, Workers>,
    control_plane: usize,
    control_plane_by_kubeadm: usize,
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
    pub usable: usize,
    /// Those of them that are outside the window.
    pub usable_but_outside: usize,
    pub held_at_join: usize,
}

impl Tally {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>, hosts: &Hosts, window: Option<&Window>) -> Self {
        let mut tally = Self::default();
        nodes.into_iter().for_each(|node| tally.add(node, hosts, window));
        tally
    }

    pub fn add(&mut self, node: &Node, hosts: &Hosts, window: Option<&Window>) {
        self.count(node, hosts.role_of(node), window, 1);
    }

    /// `hosts` and `window` must be those that it was added under.
    pub fn remove(&mut self, node: &Node, hosts: &Hosts, window: Option<&Window>) {
        self.count(node, hosts.role_of(node), window, -1);
    }

    pub fn running(&self) -> impl Iterator<Item = (WorkerClass, usize)> {
        self.running.iter().map(|(class, count)| (*class, *count))
    }

    /// No worker is held or outside the window.
    pub fn is_calm(&self, window: &Window) -> bool {
        self.cluster.held_at_join == 0 && !self.running.keys().any(|class| class.is_lost(window))
    }

    pub fn pool(&self, name: &str) -> Workers {
        self.pools.get(name).copied().unwrap_or_default()
    }

    /// Whether a control-plane machine could register here with nothing to tell it from a worker.
    pub fn control_plane_may_join_unannounced(&self) -> bool {
        // kops registers them with their role. Its labels come later, so any Node of its own has to do as the sign.
        self.control_plane > 0 && self.of_kops == 0
    }

    pub fn is_kubeadms(&self) -> bool {
        self.control_plane_by_kubeadm > 0
    }

    fn count(&mut self, node: &Node, role: Role, window: Option<&Window>, step: isize) {
        let count_if = |counter: &mut usize, condition: bool| {
            *counter = counter.saturating_add_signed(step * isize::from(condition))
        };
        count_if(&mut self.control_plane, role == Role::ControlPlane);
        count_if(&mut self.control_plane_by_kubeadm, role == Role::ControlPlane && node.by_kubeadm);
        count_if(&mut self.of_kops, node.provisioner == Some(Provisioner::Kops));

        let usable = role.takes_ordinary_pods() && node.is_usable();
        let outside = window.zip(node.minor).is_some_and(|(window, minor)| window.skew(minor).is_some());
        let held_at_join = node.is_held_at_join();
        let pool = node.pool.as_ref().map(|pool| self.pools.entry(pool.clone()).or_default());
        for workers in pool.into_iter().chain([&mut self.cluster]) {
            count_if(&mut workers.usable, usable);
            count_if(&mut workers.usable_but_outside, usable && outside && role == Role::Worker);
            count_if(&mut workers.held_at_join, held_at_join);
        }
        if let Some(pool) = node.pool.as_ref().filter(|pool| self.pool(pool) == Workers::default()) {
            self.pools.remove(pool);
        }

        if role == Role::Worker && !held_at_join {
            let class = WorkerClass {
                minor: node.minor,
                held: !node.marks.is_empty(),
                live: node.is_live(),
                can_take_pods: node.can_take_pods(),
                dedicated: node.dedicated,
            };
            let count = self.running.entry(class).or_default();
            count_if(count, true);
            if *count == 0 {
                self.running.remove(&class);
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
        nodes::HoldKind,
    };

    #[test]
    fn removing_a_node_undoes_adding_it() {
        let world = || World::settled(&[33]);
        let in_pool = |node: Node| Node { pool: Some("a".into()), ..node };
        let gone =
            [in_pool(worker(33)), in_pool(marked(34, HoldKind::Join)), Node { role: Role::ControlPlane, ..worker(33) }];
        let World { mut tally, hosts, view, .. } = world().with_nodes(&[&gone[..], &[worker(34)]].concat());
        assert_eq!(tally.pool("a"), Workers { usable: 1, usable_but_outside: 0, held_at_join: 1 });
        gone.iter().for_each(|node| tally.remove(node, &hosts, view.window()));
        assert_eq!(tally, world().with_nodes(&[worker(34)]).tally);
    }

    #[test]
    fn only_a_machine_that_takes_ordinary_pods_is_a_good_worker() {
        for (role, usable) in [(Role::Worker, 1), (Role::Exempted, 1), (Role::ControlPlane, 0), (Role::Virtual, 0)] {
            let world = World::settled(&[33]).with_nodes(&[Node { role, ..worker(33) }]);
            assert_eq!(world.tally.cluster.usable, usable, "{role:?}");
        }
    }
}
