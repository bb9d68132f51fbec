//! Control-plane upgrades, with the old apiserver in every state that it can be in.

use std::sync::Mutex;

use crate::{lab::BALANCER, prelude::*};

#[test]
fn a_node_stays_held_while_the_old_apiserver_restarts_is_frozen_or_drains() {
    isolated(|| {
        let lab = Lab::new();
        let mut old = lab.apiserver_with(1, OLD, &[DRAINS_FOR_LONG]);
        let new = lab.apiserver(2, NEW);
        let guard = lab.guard(&[HOLD_JOINS]);

        let held = [old.api.join("through-old", NEW), new.api.join("through-new", NEW), lab.api.join("balanced", NEW)];
        assert!(held.iter().all(|node| taints(node) == [JOIN_TAINT] && marks(node) == 3), "{held:?}");
        let good = lab.api.join("good", OLD);
        assert_eq!(marks(&good), 0);
        until_equal(|| lab.events("balanced", "SkewHeld").len(), 1);
        let stays_held = |when: &str| {
            throughout(GRACE * 2, when, || held.iter().all(|node| new.api.is_untouched(node)));
            assert_eq!(guard.metric("window_max_minor"), f64::from(number_of(OLD)), "{when}");
        };

        old.kill();
        stays_held("it is held while the old apiserver is down");
        old.restart_as(OLD);

        old.freeze();
        guard.wait_for_metric("apiservers_unreachable", 1);
        stays_held("it is held while the old apiserver is frozen");
        old.thaw();

        until_equal(|| lab.published_address(&address(1))["error"].clone(), Value::Null);
        until_equal(|| lab.published_address(&address(1))["listed"].clone(), true);
        old.terminate();
        until_equal(|| lab.published_address(&address(1))["listed"].clone(), false);
        stays_held("it is held while the old apiserver drains");

        old.kill();
        old.restart_as(NEW);
        lab.api.wait_until_all_are_released();
        assert!(lab.api.is_untouched(&good));
    });
}

#[test]
fn a_node_stays_held_while_the_old_apiserver_shares_an_address_with_the_new() {
    isolated(|| {
        let lab = Lab::balanced_by("random(1)");
        let shared = format!("--advertise-address={BALANCER}");
        let mut old = lab.apiserver_with(1, OLD, &[&shared]);
        let new = lab.apiserver_with(2, NEW, &[&shared]);
        // Long enough that the balancer will not pick the new one for a whole grace by chance.
        let grace = Duration::from_secs(15);
        let _guard = lab.guard(&[HOLD_JOINS, &format!("--grace={}s", grace.as_secs())]);
        assert_eq!(lab.published_view()["apiservers"].as_array().unwrap().len(), 1);

        let held = new.api.join("early", NEW);
        assert_eq!(marks(&held), 3);
        throughout(grace + GRACE, "it is held", || new.api.is_untouched(&held));
        old.restart_as(NEW);
        lab.api.wait_until_released("early");
    });
}

#[test]
fn three_apiservers_roll_while_nodes_join_and_the_scheduler_places_500_pods() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiservers = [1, 2, 3].map(|number| lab.apiserver(number, OLD));
        let _guards = lab.two_guards(&[HOLD_JOINS]);
        let _scheduler = lab.scheduler(OLD);
        // As a client would, when the apiserver that it reached is stopping.
        let create = |send: &dyn Fn() -> u16| until("the object is created", || [201, 409].contains(&send()));

        let (compliant, pods) = (Mutex::new(Vec::new()), Mutex::new(0..500));
        let add_pods = |count| {
            let batch: Vec<_> = pods.lock().unwrap().by_ref().take(count).collect();
            batch.iter().for_each(|n| create(&|| lab.api.post(PODS, &pod(&format!("p{n}"))).status));
        };
        let churn = |n| {
            create(&|| lab.api.register(&node(&format!("new-{n}"), NEW)).status);
            create(&|| lab.api.register(&node(&format!("old-{n}"), OLD)).status);
            let old = lab.api.node(&format!("old-{n}"));
            compliant.lock().unwrap().push(old);
            add_pods(8);
        };
        meanwhile(Duration::from_millis(400), churn, || {
            apiservers[0].restart_as(NEW);
            apiservers[1].restart_as(NEW);
            assert!(apiservers[2].stop().success());
            // The last old apiserver may yet come back as it was, so every pod so far must have kept off.
            add_pods(500);
            until_equal(|| lab.api.placements().len(), 500);
            let strays: Vec<_> = lab.api.placements().into_iter().filter(|node| node.starts_with("new-")).collect();
            assert_eq!(strays, [""; 0]);
            assert!(lab.api.marked_nodes().len() > 3);
            apiservers[2].restart_as(NEW);
        });

        lab.api.wait_until_all_are_released();
        assert!(compliant.lock().unwrap().iter().all(|node| marks(node) == 0 && lab.api.is_untouched(node)));
    });
}
