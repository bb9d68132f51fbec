use super::*;
use crate::policy::{
    apiservers::{
        address::Address,
        view::{Blindness, SettlingClock, View},
        window_of,
    },
    fixtures::{TIMING, server},
};

/// A roster of listed addresses and a clock that moves a second at a time.
struct Scene {
    roster: Roster,
    sight: SettlingClock,
    now: Instant,
}

impl Scene {
    fn listing(addresses: &[&str]) -> Self {
        let mut scene = Self { roster: Roster::new(TIMING), sight: SettlingClock::default(), now: Instant::now() };
        scene.list(addresses);
        scene
    }

    fn list(&mut self, addresses: &[&str]) {
        self.roster.set_listed(&addresses.iter().map(|a| a.to_string()).collect::<Vec<_>>(), self.now);
    }

    /// For `seconds`, these addresses answer and the others are silent. Returns the state and the top.
    fn run(&mut self, seconds: u32, answers: &[(&str, u16)]) -> (&'static str, Option<u16>) {
        let mut view = View::Blind(Blindness::NoVersion);
        for _ in 0..seconds {
            self.now += Duration::from_secs(1);
            for address in self.roster.records.keys().cloned().collect::<Vec<_>>() {
                match answers.iter().find(|(answering, _)| *answering == address) {
                    Some((_, minor)) => self.roster.answered(&address, &[server(*minor)], self.now),
                    None => self.roster.failed(&address, "silent".into(), self.now),
                }
            }
            self.roster.prune(self.now);
            view = self.sight.view(&self.roster, window_of(&Address::all(&self.roster, self.now), None), self.now);
        }
        (view.state(), view.window().map(|window| window.max.minor))
    }
}

#[test]
fn an_answering_address_loses_a_version_after_the_grace() {
    let mut scene = Scene::listing(&["a"]);
    assert_eq!(scene.run(30, &[("a", 33)]), ("settling", Some(33)));
    assert_eq!(scene.run(29, &[("a", 34)]), ("settled", Some(33)));
    assert_eq!(scene.run(1, &[("a", 34)]), ("settled", Some(34)));
}

#[test]
fn silence_does_not_count_towards_the_grace() {
    let mut scene = Scene::listing(&["a", "b"]);
    scene.run(40, &[("a", 33), ("b", 34)]);
    scene.run(100, &[("b", 34)]);
    assert_eq!(scene.run(30, &[("a", 34), ("b", 34)]), ("settled", Some(33)));
    assert_eq!(scene.run(1, &[("a", 34), ("b", 34)]), ("settled", Some(34)));
}

#[test]
fn a_silent_address_counts_until_the_limit_and_stays_visible_only_while_listed() {
    let mut scene = Scene::listing(&["a", "b"]);
    scene.run(40, &[("a", 33), ("b", 34)]);
    assert_eq!(scene.run(119, &[("b", 34)]), ("settled", Some(33)));
    assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(34)));
    assert!(scene.roster.records.contains_key("a"));
    scene.list(&["b"]);
    scene.run(1, &[("b", 34)]);
    assert!(!scene.roster.records.contains_key("a"));
}

#[test]
fn an_address_that_left_the_slice_counts_while_it_answers() {
    let mut scene = Scene::listing(&["a", "b"]);
    scene.list(&["b"]);
    assert_eq!(scene.run(500, &[("a", 33), ("b", 34)]), ("settled", Some(33)));
}

#[test]
fn a_listed_address_that_never_answered_delays_settling_until_the_limit() {
    let mut scene = Scene::listing(&["a", "b"]);
    assert_eq!(scene.run(119, &[("b", 34)]), ("settling", Some(34)));
    assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(34)));
}

#[test]
fn a_slice_that_cannot_be_read_delays_settling_until_the_limit() {
    let mut scene = Scene { roster: Roster::new(TIMING), sight: SettlingClock::default(), now: Instant::now() };
    scene.roster.add("own", Origin::Configured, scene.now);
    assert_eq!(scene.run(119, &[("own", 34)]), ("settling", Some(34)));
    assert_eq!(scene.run(1, &[("own", 34)]), ("settled", Some(34)));
}

#[test]
fn an_apiserver_that_answers_with_errors_keeps_its_versions_but_a_balancer_does_not() {
    let mut scene = Scene::listing(&["a", "b"]);
    scene.roster.add("own", Origin::Configured, scene.now);
    scene.run(40, &[("a", 33), ("b", 34), ("own", 32)]);
    for _ in 0..200 {
        scene.run(1, &[("b", 34)]);
        ["a", "own"].iter().for_each(|address| scene.roster.refused(address, "401".into(), scene.now));
    }
    assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(33)));
}

#[test]
fn a_full_outage_breaks_the_sight_even_when_it_is_too_short_to_blind() {
    let mut scene = Scene::listing(&["a", "b"]);
    scene.run(40, &[("a", 33), ("b", 34)]);
    assert_eq!(scene.run(115, &[]), ("settling", Some(33)));
    assert_eq!(scene.run(30, &[("b", 34)]), ("settling", Some(34)));
    assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(34)));
    assert_eq!(scene.run(120, &[]), ("blind", None));
}

fn stored(address: &str, minor: u16) -> [Address; 1] {
    let (address, versions) = (address.to_owned(), vec![server(minor)]);
    [Address { address, versions, seconds_since_answer: Some(0), ..Address::default() }]
}

#[test]
fn for_a_command_stored_versions_count_for_a_silent_address_and_yield_to_its_first_answer() {
    let mut scene = Scene::listing(&["b"]);
    scene.roster.for_command = true;
    scene.roster.recall(&stored("a", 33), Duration::from_secs(10), scene.now);
    assert_eq!(scene.run(60, &[("b", 34)]), ("settled", Some(33)));
    assert_eq!(scene.run(1, &[("a", 34), ("b", 34)]), ("settled", Some(34)));
}

#[test]
fn for_a_guard_stored_versions_last_a_whole_grace_and_its_own_absence_is_not_silence() {
    let mut scene = Scene::listing(&["b"]);
    scene.roster.restore(&stored("a", 33), Duration::from_secs(100), scene.now);
    assert_eq!(scene.run(60, &[("b", 34)]), ("settled", Some(33)));
    assert_eq!(scene.run(30, &[("a", 34), ("b", 34)]), ("settled", Some(33)));
    assert_eq!(scene.run(1, &[("a", 34), ("b", 34)]), ("settled", Some(34)));
}

#[test]
fn a_view_from_long_ago_holds_nothing_but_delays_settling() {
    let mut scene = Scene::listing(&["b"]);
    scene.roster.restore(&stored("a", 30), Duration::from_secs(86_400), scene.now);
    assert_eq!(scene.run(119, &[("b", 34)]), ("settling", Some(34)));
    assert_eq!(scene.run(1, &[("b", 34)]), ("settled", Some(34)));
}

#[test]
fn a_replaced_version_is_fading_at_once_but_behind_a_balancer_only_after_half_the_grace() {
    let seconds_left = |scene: &Scene| Address::all(&scene.roster, scene.now)[0].fading.first().map(|f| f.seconds_left);
    let mut scene = Scene::listing(&["a"]);
    scene.run(5, &[("a", 33)]);
    scene.run(1, &[("a", 34)]);
    assert_eq!(seconds_left(&scene), Some(29));
    scene.run(1, &[("a", 33)]);
    assert_eq!(seconds_left(&scene), None);
    scene.run(14, &[("a", 34)]);
    assert_eq!(seconds_left(&scene), None);
    scene.run(1, &[("a", 34)]);
    assert_eq!(seconds_left(&scene), Some(15));
}

#[test]
fn blindness_restarts_the_settling() {
    let mut scene = Scene::listing(&["a"]);
    scene.run(40, &[("a", 33)]);
    assert_eq!(scene.sight.view(&scene.roster, Err(Blindness::EmptyWindow), scene.now).state(), "blind");
    assert_eq!(scene.run(30, &[("a", 33)]), ("settling", Some(33)));
}

#[test]
fn what_is_remembered_is_capped() {
    let mut scene = Scene::listing(&[]);
    scene.roster.set_listed(&(0..1000).map(|n| n.to_string()).collect::<Vec<_>>(), scene.now);
    scene.roster.answered("0", &(0..100).map(server).collect::<Vec<_>>(), scene.now);
    assert_eq!(scene.roster.records.len(), MAX_ADDRESSES);
    assert_eq!(Address::live(&Address::all(&scene.roster, scene.now)).len(), MAX_VERSIONS_PER_ADDRESS);
}

fn at_rest() -> Scene {
    let mut scene = Scene::listing(&["a", "b"]);
    for second in 0..=120 {
        assert!(!scene.roster.is_resting(), "after {second} s");
        scene.run(1, &[("a", 33), ("b", 33)]);
        scene.roster.rest_if_calm(true, Duration::from_secs(120), scene.now);
    }
    assert!(scene.roster.is_resting());
    scene
}

#[test]
fn whatever_might_be_a_change_ends_the_rest() {
    type Event = fn(&mut Scene);
    let events: [(bool, Event); 8] = [
        (false, |scene| scene.list(&["b", "a"])),
        (false, |scene| scene.roster.answered("a", &[server(33)], scene.now)),
        (true, |scene| scene.list(&["a"])),
        (true, |scene| scene.list(&["a", "b", "c"])),
        (true, |scene| scene.roster.answered("a", &[server(34)], scene.now)),
        (true, |scene| scene.roster.failed("a", "silent".into(), scene.now)),
        (true, |scene| scene.roster.refused("a", "401".into(), scene.now)),
        (true, |scene| scene.roster.rest_if_calm(false, Duration::ZERO, scene.now)),
    ];
    for (number, (wakes, event)) in events.into_iter().enumerate() {
        let mut scene = at_rest();
        event(&mut scene);
        assert_eq!(scene.roster.is_resting(), !wakes, "event {number}");
    }
}

#[test]
fn time_at_rest_counts_neither_as_silence_nor_towards_the_grace() {
    let mut scene = at_rest();
    for _ in 0..30 {
        scene.now += Duration::from_secs(3);
        scene.roster.answered("b", &[server(33)], scene.now);
    }
    scene.run(119, &[("b", 34)]);
    assert_eq!(scene.run(1, &[("b", 34)]).1, Some(33));
    assert_eq!(scene.run(1, &[("b", 34)]).1, Some(34));

    let mut scene = at_rest();
    scene.now += Duration::from_secs(3);
    assert_eq!(scene.run(30, &[("a", 34), ("b", 34)]).1, Some(33));
    assert_eq!(scene.run(1, &[("a", 34), ("b", 34)]).1, Some(34));
}

#[test]
fn after_standing_still_for_longer_than_the_grace_new_answers_replace_the_old_at_once() {
    for (frozen, newest) in [(29, 33), (45, 34)] {
        let mut scene = at_rest();
        scene.now += Duration::from_secs(frozen);
        assert_eq!(scene.roster.is_first_contact("b", scene.now), newest == 34);
        assert_eq!(scene.run(1, &[("a", 34), ("b", 34)]).1, Some(newest));
    }
    let mut scene = at_rest();
    scene.now += Duration::from_secs(110);
    assert_eq!([9, 1].map(|seconds| scene.run(seconds, &[("b", 34)]).1), [Some(33), Some(34)], "that time was silence");
}

#[test]
fn apiservers_that_differ_or_fail_never_rest() {
    for answers in [&[("a", 33), ("b", 34)][..], &[("a", 33)]] {
        let mut scene = Scene::listing(&["a", "b"]);
        for _ in 0..300 {
            scene.run(1, answers);
            scene.roster.rest_if_calm(true, Duration::from_secs(120), scene.now);
            assert!(!scene.roster.is_resting());
        }
    }
}

#[test]
fn a_view_from_long_ago_counts_for_an_apiserver_that_still_turns_the_guard_away() {
    let mut scene = Scene::listing(&["b"]);
    scene.roster.restore(&stored("a", 33), Duration::from_secs(600), scene.now);
    scene.list(&["a", "b"]);
    scene.run(1, &[("b", 34)]);
    scene.roster.refused("a", "401".into(), scene.now);
    assert_eq!(scene.run(1, &[("b", 34)]).1, Some(33));
}

#[test]
fn the_first_addresses_of_a_list_get_in_however_many_came_before() {
    let many: Vec<String> = (0..100).map(|n| format!("stray-{n}")).collect();
    let mut scene = Scene::listing(&many.iter().map(String::as_str).collect::<Vec<_>>());
    scene.roster.set_listed(&[&["a".to_owned()], &many[..]].concat(), scene.now);
    assert_eq!(scene.run(1, &[("a", 33)]).1, Some(33));
}

impl Roster {
    /// For planting a fault.
    pub fn forget_when_it_last_asked(&mut self) {
        self.last_asked = None;
    }
}
