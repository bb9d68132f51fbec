//! Properties of the decision, over seeded random inputs.

use proptest::{
    prelude::*,
    sample::select,
    test_runner::{Config, RngSeed},
};

use super::{
    apiservers::View,
    fixtures::{World, window, worker},
    holds::Phase,
    nodes::{Health, HoldKind, Marks, Node, Role, Taint},
    settings::{Mode, Policy, Selector},
    version::Minor,
};

prop_compose! {
    fn marks()(
        taint in prop::option::of((select(vec!["join", "running", ""]), select(vec!["NoSchedule", "NoExecute", "PreferNoSchedule"]))),
        label in prop::option::of(select(vec!["too-new", "too-old", "x"])),
        reason in prop::option::of(Just("stale".to_owned())),
    ) -> Marks {
        let taint = taint.map(|(value, effect)| Taint { key: "readiness.k8s.io/kubelet-version-skew".into(), value: value.into(), effect: effect.into() });
        Marks { taint, label: label.map(Into::into), reason, reason_says_join: false }
    }
}

prop_compose! {
    fn node()(
        minor in 28..37u16,
        known in prop::bool::weighted(0.9),
        role in select(vec![Role::Worker, Role::Worker, Role::Worker, Role::ControlPlane, Role::Exempted]),
        health in select(vec![Health::Ready, Health::Silent]),
        marks in marks(),
    ) -> Node {
        Node { minor: known.then_some(Minor::v1(minor)), role, health, marks, ..worker(minor) }
    }
}

prop_compose! {
    fn world()(
        minors in prop::collection::vec(32..35u16, 1..4),
        state in 0..3,
        modes in [select(vec![Mode::Auto, Mode::Taint, Mode::Reject, Mode::Audit]), select(vec![Mode::Taint, Mode::Audit])],
        paused in prop::bool::weighted(0.1),
        fleet in prop::collection::vec(node(), 0..4),
    ) -> World {
        let view = [World::blind().view, View::Settling(window(&minors)), View::Settled(window(&minors))][state as usize].clone();
        let policy = Policy { mode: modes[0], too_old_mode: Some(modes[1]), ..Policy::default() };
        World { policy, view, paused, ..World::blind() }.with_nodes(&fleet)
    }
}

proptest! {
    #![proptest_config(Config { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn deciding_again_after_applying_a_decision_changes_nothing(mut node in node(), world in world(), registering: bool) {
        let phase = if registering { Phase::Registering } else { Phase::Running };
        if let Some(marks) = world.decide(&node, phase).change {
            node.marks = marks;
        }
        prop_assert_eq!(world.decide(&node, phase).change, None);
        prop_assert_eq!(world.decide(&node, Phase::Running).change, None);
    }

    #[test]
    fn no_sequence_of_kubelet_upgrades_takes_running_holds_past_the_share(
        size in 1..12usize,
        percent in 0..=100u8,
        steps in prop::collection::vec((0..12usize, 29..36u16, any::<bool>()), 0..60),
    ) {
        let mut nodes = vec![worker(33); size];
        for (index, minor, settled) in steps {
            let node = &mut nodes[index % size];
            *node = Node { marks: node.marks.clone(), ..worker(minor) };
            let mut world = World::settled(&[33]);
            world.policy.max_hold_percent = percent;
            if !settled {
                world.view = View::Settling(window(&[33]));
            }
            // One verdict on the fleet for the whole pass, as when the writes go out together.
            let world = world.with_nodes(&nodes);
            for node in &mut nodes {
                if let Some(marks) = world.decide(node, Phase::Running).change {
                    node.marks = marks;
                }
            }
            let held = nodes.iter().filter(|node| node.marks.kind() == Some(HoldKind::Running)).count();
            prop_assert!(held * 100 <= size * usize::from(percent), "{held} of {size} held at {percent}%");
        }
    }

    #[test]
    fn a_suffix_never_changes_the_minor(minor in 0..500u16, patch in 0..99u8, suffix in "([-+].{0,20})?") {
        prop_assert_eq!(Minor::parse(&format!("v1.{minor}.{patch}{suffix}")), Some(Minor::v1(minor)));
    }

    #[test]
    fn a_selector_survives_publishing(terms in prop::collection::vec(" ?(!?[ab]|[ab] ?(=|==|!=) ?[ab]?|[ab] (not)?in ?\\([ab](, ?[ab])?\\)) ?", 1..4)) {
        let selector: Selector = terms.join(",").parse()?;
        prop_assert_eq!(serde_json::from_value::<Selector>(serde_json::to_value(&selector)?)?, selector);
    }
}
