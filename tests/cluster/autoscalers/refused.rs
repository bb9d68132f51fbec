//! Refused machines keep trying. Neither their number nor an outage of the guard may put them into service.

use std::{collections::BTreeMap, thread, time::Instant};

use super::*;
use crate::lab::{ADMIN_TOKEN, api::Api, stand_ins::storm::Storm};

#[test]
fn none_of_a_thousand_machines_that_boot_within_ten_seconds_gets_in() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let mut guard = lab.guard(&[]);
        lab.fail_closed();
        lab.api.join("restarted", OLD);

        let storm = Storm { machines: 1000, boot_within: Duration::from_secs(10), tries: 5, connections: 16 };
        let (api, started) = (Api::pooled(&address(1)).with_token(ADMIN_TOKEN), Instant::now());
        let mut statuses = BTreeMap::new();
        // On any other answer a kubelet whose Node exists would stop heartbeating.
        let restart = |_| api.register(&node("restarted", NEW)).assert_refused(409, "already exists");
        meanwhile(Duration::from_millis(200), restart, || {
            statuses = storm.run(&api, |n| Provisioner::Karpenter.registration(&format!("new-{n}"), POOL, NEW));
        });
        assert_eq!(lab.api.items("/api/v1/nodes").len(), 1, "tries by status: {statuses:?}");
        assert_eq!(statuses, BTreeMap::from([(400, 1000 * 5)]));

        // The documented limit: ten a second after a burst of a hundred.
        let events = lab.api.items("/api/v1/namespaces/default/events?fieldSelector=reason=JoinRefused").len();
        let limit = 100 + 10 * (started.elapsed().as_secs() as usize + 1);
        assert!((1..=limit).contains(&events), "{events} Events, where the limit is {limit}");

        // Where the first few are held, a crowd at the door must not make them more.
        restart_with(&lab, &mut guard, &["--max-join-holds=3"]);
        fresh_cloud(&lab, &guard, Provisioner::EksNodeGroup, 10, OLD);
        let storm = Storm { machines: 200, boot_within: Duration::ZERO, tries: 2, ..storm };
        let statuses = storm.run(&api, |n| Provisioner::EksNodeGroup.registration(&format!("new-{n}"), POOL, NEW));
        assert_eq!(statuses, BTreeMap::from([(201, 3), (400, 197 * 2)]));
        assert_eq!(lab.api.marked_nodes().len(), 3);
    });
}

#[test]
fn machines_that_get_in_during_a_short_outage_are_held_and_take_no_pods() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let _scheduler = lab.scheduler(OLD);
        let mut guards = lab.two_guards(&[]);
        let mut cloud = fresh_cloud(&lab, &guards[0], Provisioner::Karpenter, 4, OLD);
        let good = cloud.in_service();
        cloud.set_image(POOL, NEW);
        cloud.launch(POOL, 12);
        cloud.step();
        assert_eq!(cloud.waiting().len(), 12);
        lab.published_view();

        guards.iter_mut().for_each(|guard| guard.kill());
        let back = Instant::now() + Duration::from_secs(8);
        cloud.step();
        assert_eq!(cloud.in_service().len(), 4 + 12, "with no guard, all are admitted");
        thread::sleep(back.saturating_duration_since(Instant::now()));

        let guards = [1, 2].map(|number| lab.replica(number, &[]));
        let standings = || ["held", "spared"].map(|state| guards[0].metric(&format!("nodes{{standing=\"{state}\"}}")));
        until_equal(standings, [12.0, 0.0]);
        for machine in cloud.machines.iter().filter(|machine| !good.contains(&machine.name)) {
            let taints = taints(&lab.api.wait_until_held(&machine.name));
            assert!(taints[0].ends_with("=join:NoSchedule"), "{} has {taints:?}", machine.name);
        }
        (0..24).for_each(|number| lab.api.create_pod(&format!("web-{number}")));
        until_equal(|| lab.api.placements().len(), 24);
        let placements = lab.api.placements();
        assert!(placements.iter().all(|node| good.contains(node)), "{placements:?}");
    });
}
