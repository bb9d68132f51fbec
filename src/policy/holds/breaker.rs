//! Stops the guard from taking most of a running fleet out of service.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use serde::{Deserialize, Serialize};

use crate::policy::{
    apiservers::Window,
    nodes::{Node, Tally, WorkerClass},
    version::Minor,
};

/// A worker that has been silent for less may be rebooting, or cut off. After this, Kubernetes evicts its pods too.
const SILENCE_OF_THE_DEAD: Duration = Duration::from_secs(300);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Breaker {
    is_open: bool,
    over_the_share: bool,
    /// The same, were every worker that is outside able to take pods again. After an outage none is able to, and
    /// that must not be taken as leave to hold them all.
    over_if_they_return: bool,
    /// Since when every live worker has been held.
    all_held_since: Option<Instant>,
    pub spared: Spared,
}

/// What the breaker has taken on. It is stored, so that the next guard sees it through.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spared {
    /// Their workers stay spared as they move one by one, or half of the fleet would be held at once, half way through.
    pub minors: BTreeSet<Minor>,
    /// No other worker was left, so those of them that are held are being released.
    pub lifts_holds: bool,
}

impl Breaker {
    /// As another guard left it.
    pub fn restored(spared: Spared) -> Self {
        Self { spared, ..Self::default() }
    }

    /// A worker that is not held has turned up on another minor. One that was spared may be taking a step on its way.
    /// Another must not pass for a dead one that has come back.
    pub fn note_move(&mut self, was_spared: bool, to: Minor) {
        if was_spared {
            self.spared.minors.insert(to);
        } else if !self.is_open {
            self.spared.minors.remove(&to);
        }
    }

    /// After a change in the Nodes or the window, and as time passes. `is_whole` is false while the Nodes are being listed.
    pub fn update(
        &mut self,
        tally: &Tally,
        window: Option<&Window>,
        max_hold_percent: u8,
        is_whole: bool,
        now: Instant,
    ) {
        let Some(window) = window else { return };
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
        self.over_the_share = is_over_the_share(&|class| class.live) || is_over_among(&|class| class.can_take_pods);
        self.over_if_they_return = is_over_among(&|class| class.can_take_pods || class.is_lost(window));

        if is_whole {
            self.lift_holds_if_none_is_left(tally, window, now);
        }
        let Spared { minors, lifts_holds } = &mut self.spared;
        let needing = |class: WorkerClass| class.minor_outside(window).filter(|_| !class.held || *lifts_holds);
        let in_need = |live_only: bool| -> BTreeSet<Minor> {
            tally
                .running()
                .filter(|(class, _)| class.live || !live_only)
                .filter_map(|(class, _)| needing(class))
                .collect()
        };
        let (by_the_live, by_any) = (in_need(true), in_need(false));
        if is_whole {
            minors.extend(by_the_live.iter().filter(|_| self.over_the_share));
            // A silent worker keeps the breaker open for no other, but is not held for rebooting.
            minors.retain(|minor| by_any.contains(minor));
        }
        self.is_open = self.over_the_share || !minors.is_disjoint(&by_the_live);
    }

    fn lift_holds_if_none_is_left(&mut self, tally: &Tally, window: &Window, now: Instant) {
        let workers = || tally.running().map(|(class, _)| class);
        let stays_held =
            |class: WorkerClass| class.held && (class.minor.is_none() || class.minor_outside(window).is_some());
        let all_are_held =
            self.over_the_share && tally.usable == 0 && workers().all(|class| !class.live || stays_held(class));
        self.all_held_since = all_are_held.then(|| self.all_held_since.unwrap_or(now));
        let none_is_left =
            self.all_held_since.is_some_and(|since| workers().all(stays_held) || since + SILENCE_OF_THE_DEAD <= now);
        let has_holds = workers().any(|class| class.live && class.held && class.minor_outside(window).is_some());
        self.spared.lifts_holds = (self.spared.lifts_holds || none_is_left) && has_holds;
    }

    pub fn is_open(&self) -> bool {
        self.is_open
    }

    /// For a running node outside the window. One that cannot take pods is judged again when it can.
    pub fn spares(&self, node: &Node) -> bool {
        let has_spared_minor = node.minor.is_some_and(|minor| self.spared.minors.contains(&minor));
        if !node.marks.is_empty() {
            return has_spared_minor && self.spared.lifts_holds && !node.is_held_at_join();
        }
        has_spared_minor || self.over_the_share || (!node.can_take_pods() && self.over_if_they_return)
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
        assert!(breaker(&[silent(34), silent(34)]).spares(&silent(34)));
        assert!(!breaker(&[silent(34), worker(33)]).spares(&silent(34)));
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
                assert!(breaker(&[idle, blinking.clone()]).spares(&blinking));
            }
        }
    }

    #[test]
    fn a_node_that_is_drained_for_its_upgrade_can_still_be_held() {
        let drained = Node { cordoned: true, ..worker(34) };
        assert!(!breaker(&[drained.clone(), worker(33)]).spares(&drained));
    }

    /// The breaker after the fleet has been each of these in turn.
    fn after(fleets: &[&[Node]]) -> Breaker {
        fleets.iter().fold(World::settled(&[33]), |world, nodes| world.with_nodes(nodes)).breaker
    }

    #[test]
    fn the_minors_that_opened_it_stay_spared_in_either_direction_while_a_live_worker_needs_that() {
        for (minor, other) in [(29, 34), (34, 29)] {
            let (opens, good) = ([worker(minor), worker(minor), worker(33)], [worker(33), worker(33), worker(33)]);
            let with = |last: Node| after(&[&opens, &[&good[..], &[last]].concat()]);
            let half_way = with(worker(minor));
            assert!(half_way.is_open() && half_way.spares(&worker(minor)) && !half_way.spares(&worker(other)));
            let mut with_a_dead_one = with(silent(minor));
            assert!(!with_a_dead_one.is_open() && with_a_dead_one.spares(&silent(minor)));
            with_a_dead_one.note_move(false, Minor::v1(minor));
            assert!(!with_a_dead_one.spares(&worker(minor)));
            for last in [worker(33), marked(minor, HoldKind::Running), marked(minor, HoldKind::Join)] {
                let ended = with(last.clone());
                assert!(!ended.is_open() && !ended.spares(&worker(minor)), "{last:?}");
            }
        }
    }

    #[test]
    fn holds_are_lifted_when_no_other_worker_is_left_and_to_the_last_one() {
        let (held, joined) = (marked(34, HoldKind::Running), marked(34, HoldKind::Join));
        let alone = [held.clone(), held.clone(), joined.clone()];
        assert!(after(&[&alone]).spares(&held) && !after(&[&alone]).spares(&joined));
        assert!(after(&[&alone, &[worker(34), held.clone()]]).spares(&held));
        assert!(!after(&[&alone, &[worker(34), worker(34)], &[worker(34), held.clone()]]).spares(&held));

        let (exempt, drained) = (Node { role: Role::Exempted, ..worker(33) }, Node { cordoned: true, ..worker(33) });
        for other in [worker(33), worker(34), silent(33), exempt, drained, marked(33, HoldKind::Running)] {
            assert!(!after(&[&[held.clone(), held.clone(), other.clone()]]).spares(&held), "{other:?}");
        }
        let mut never_opens = World::settled(&[33]);
        never_opens.policy.max_hold_percent = 100;
        assert!(!never_opens.with_nodes(&alone).breaker.spares(&held));
    }

    #[test]
    fn holds_are_lifted_once_the_others_have_been_dead_for_five_minutes_and_never_beside_a_live_one() {
        let held = marked(34, HoldKind::Running);
        let is_lifted = |other: Node, seconds: u64| {
            let World { mut breaker, tally, view, policy, .. } =
                World::settled(&[33]).with_nodes(&[held.clone(), held.clone(), other]);
            let later = Instant::now() + Duration::from_secs(seconds);
            breaker.update(&tally, view.window(), policy.max_hold_percent, true, later);
            breaker.spares(&held)
        };
        assert!(!is_lifted(silent(33), 200) && is_lifted(silent(33), 300));
        assert!(!is_lifted(Node { cordoned: true, ..worker(33) }, 3600));
    }

    #[test]
    fn those_that_it_spared_stay_spared_after_a_restart() {
        let (opens, done) = ([worker(29), worker(29), worker(33)], [worker(33), worker(33), worker(33)]);
        let spares_half_way = |breaker: Breaker| {
            let world = World { breaker, ..World::settled(&[33]) };
            world.with_nodes(&[worker(29), worker(33), worker(33)]).breaker.spares(&worker(29))
        };
        assert!(spares_half_way(Breaker::restored(after(&[&opens]).spared)));

        assert!(!spares_half_way(after(&[&opens, &done])));
    }
}
