//! Stops the guard from taking most of a running fleet out of service.

use super::decide::Unheld;
use crate::policy::{
    apiservers::Window,
    nodes::{Node, Tally, WorkerClass},
    version::Minor,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Breaker {
    over_the_share: bool,
    /// The same, were every worker that is outside able to take pods again. After an outage none is able to, and
    /// that must not be taken as leave to hold them all.
    over_if_they_return: bool,
    /// The minor that the control plane has gone back from. Its workers stay spared as they follow one by one, or
    /// half of the fleet would be held at once, half way through.
    pub rolled_back_from: Option<Minor>,
    /// The top of the last window.
    top: Option<Minor>,
}

impl Breaker {
    /// As another guard left it.
    pub fn restored(top: Option<Minor>, rolled_back_from: Option<Minor>) -> Self {
        Self { top, rolled_back_from, ..Self::default() }
    }

    /// The breaker after a change in the Nodes or the window.
    pub fn updated(self, tally: &Tally, window: Option<&Window>, max_hold_percent: u8) -> Self {
        let Some(window) = window else { return Self::restored(self.top, self.rolled_back_from) };
        let is_over_the_share = |counts: &dyn Fn(WorkerClass) -> bool| {
            let (mut lost, mut all) = (0, 0);
            for (class, count) in tally.running().filter(|(class, _)| counts(*class)) {
                lost += if class.is_lost(window) { count } else { 0 };
                all += count;
            }
            lost * 100 > all * usize::from(max_hold_percent)
        };
        // Nor may nodes that take only some pods make up the numbers.
        let is_over_among = |capacity: &dyn Fn(WorkerClass) -> bool| {
            is_over_the_share(capacity) || is_over_the_share(&|class| capacity(class) && !class.dedicated)
        };
        let over_the_share = is_over_the_share(&|class| class.live) || is_over_among(&|class| class.can_take_pods);
        let over_if_they_return = is_over_among(&|class| class.can_take_pods || class.is_lost(window));

        let has_workers_outside = |minor: &Minor| {
            *minor > window.max && tally.running().any(|(class, _)| class.minor == Some(*minor) && !class.held)
        };
        // The workers may all be silent at that moment, if the rollback came with an outage.
        let opens = over_the_share || is_over_the_share(&|_| true);
        let just_dropped = self.top.filter(|_| opens).filter(has_workers_outside);
        let rolled_back_from = just_dropped.or(self.rolled_back_from.filter(has_workers_outside));
        Self { over_the_share, over_if_they_return, rolled_back_from, top: Some(window.max) }
    }

    pub fn is_open(self) -> bool {
        self.over_the_share || self.rolled_back_from.is_some()
    }

    /// A node that cannot take pods is judged again when it can.
    pub fn spares(self, node: &Node) -> Option<Unheld> {
        if self.rolled_back_from.is_some() && self.rolled_back_from == node.minor {
            return Some(Unheld::Rollback);
        }
        (self.over_the_share || (!node.can_take_pods() && self.over_if_they_return)).then_some(Unheld::Breaker)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{World, marked, worker},
        nodes::{Health, HoldKind, Role},
    };

    fn breaker(nodes: &[Node]) -> Breaker {
        World::settled(&[33]).with_nodes(nodes).breaker
    }

    fn silent(minor: u16) -> Node {
        Node { health: Health::Silent, ..worker(minor) }
    }

    #[test]
    fn it_opens_above_the_share_and_not_at_it() {
        assert!(!breaker(&[worker(33), worker(34)]).is_open());
        assert!(breaker(&[worker(33), worker(34), worker(29)]).is_open());
    }

    #[test]
    fn join_holds_the_control_plane_and_dead_machines_are_not_the_fleet() {
        let control_plane = Node { role: Role::ControlPlane, ..worker(34) };
        let joined = marked(34, HoldKind::Join);
        assert!(!breaker(&[worker(33), worker(34), control_plane, joined, silent(34)]).is_open());
        assert!(breaker(&[worker(34), silent(33), silent(33)]).is_open());
    }

    #[test]
    fn a_hold_that_awaits_release_still_counts() {
        assert!(breaker(&[marked(33, HoldKind::Running), worker(34)]).is_open());
    }

    #[test]
    fn a_fleet_that_has_all_gone_silent_is_spared() {
        assert!(breaker(&[silent(34), silent(34)]).spares(&silent(34)).is_some());
        assert!(breaker(&[silent(34), worker(33)]).spares(&silent(34)).is_none());
    }

    #[test]
    fn nodes_that_cannot_take_ordinary_pods_do_not_make_up_the_numbers() {
        let cordoned = Node { cordoned: true, ..worker(33) };
        let not_ready = Node { health: Health::NotReady, ..worker(33) };
        let dedicated = Node { dedicated: true, ..worker(33) };
        for idle in [cordoned, not_ready, dedicated] {
            assert!(breaker(&[idle.clone(), worker(34)]).is_open(), "{idle:?}");
            assert!(!breaker(&[idle, worker(33), worker(34)]).is_open());
        }
        let all_dedicated = [(33, true), (33, true), (34, false)].map(|(minor, cordoned)| Node {
            dedicated: true,
            cordoned,
            ..worker(minor)
        });
        assert!(breaker(&all_dedicated).is_open());
    }

    #[test]
    fn the_only_working_nodes_are_not_held_while_they_blink() {
        for health in [Health::NotReady, Health::Silent] {
            let blinking = Node { health, ..worker(34) };
            for idle in [Node { cordoned: true, ..worker(33) }, Node { dedicated: true, ..worker(33) }] {
                assert!(breaker(&[idle, blinking.clone()]).spares(&blinking).is_some());
            }
        }
    }

    #[test]
    fn a_node_that_is_drained_for_its_upgrade_can_still_be_held() {
        let drained = Node { cordoned: true, ..worker(34) };
        assert!(breaker(&[drained.clone(), worker(33)]).spares(&drained).is_none());
    }
}
