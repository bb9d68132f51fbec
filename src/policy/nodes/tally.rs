//! The Nodes, counted by class, so that the breaker and the limit on join holds need no scan of them.

use std::collections::BTreeMap;

use super::{
    hosts::Hosts,
    node::{Node, Role},
};
use crate::policy::{apiservers::Window, version::Minor};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    running: BTreeMap<WorkerClass, usize>,
    /// Workers that are Ready, uncordoned and not held, exempt ones included.
    pub usable: usize,
    pub held_at_join: usize,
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

impl Tally {
    pub fn of<'a>(nodes: impl IntoIterator<Item = &'a Node>, hosts: &Hosts) -> Self {
        let mut tally = Self::default();
        nodes.into_iter().for_each(|node| tally.add(node, hosts));
        tally
    }

    pub fn add(&mut self, node: &Node, hosts: &Hosts) {
        self.count(node, hosts.role_of(node), 1);
    }

    /// `hosts` must be those that it was added under.
    pub fn remove(&mut self, node: &Node, hosts: &Hosts) {
        self.count(node, hosts.role_of(node), -1);
    }

    pub fn running(&self) -> impl Iterator<Item = (WorkerClass, usize)> {
        self.running.iter().map(|(class, count)| (*class, *count))
    }

    /// No worker is held or outside the window.
    pub fn is_calm(&self, window: &Window) -> bool {
        self.held_at_join == 0 && !self.running.keys().any(|class| class.is_lost(window))
    }

    fn count(&mut self, node: &Node, role: Role, step: isize) {
        let count_if = |counter: &mut usize, condition: bool| {
            *counter = counter.saturating_add_signed(step * isize::from(condition))
        };
        count_if(&mut self.usable, role.takes_ordinary_pods() && node.is_usable());
        count_if(&mut self.held_at_join, node.is_held_at_join());
        if role == Role::Worker && !node.is_held_at_join() {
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
    pub fn minor_outside(self, window: &Window) -> Option<Minor> {
        self.minor.filter(|minor| window.skew(*minor).is_some())
    }

    /// A node that is back inside but not yet released is still out of service.
    pub fn is_lost(self, window: &Window) -> bool {
        self.held || self.minor_outside(window).is_some()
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
        let gone = [worker(33), marked(34, HoldKind::Join), Node { role: Role::ControlPlane, ..worker(33) }];
        let World { mut tally, hosts, .. } = world().with_nodes(&[&gone[..], &[worker(34)]].concat());
        assert_eq!((tally.usable, tally.held_at_join), (2, 1));
        gone.iter().for_each(|node| tally.remove(node, &hosts));
        assert_eq!(tally, world().with_nodes(&[worker(34)]).tally);
    }

    #[test]
    fn only_a_machine_that_takes_ordinary_pods_is_a_good_worker() {
        for (role, usable) in [(Role::Worker, 1), (Role::Exempted, 1), (Role::ControlPlane, 0), (Role::Virtual, 0)] {
            let world = World::settled(&[33]).with_nodes(&[Node { role, ..worker(33) }]);
            assert_eq!(world.tally.usable, usable, "{role:?}");
        }
    }
}
