//! A control plane with a running guard, for the output tests.

use std::time::Duration;

use super::{ControlPlane, Source};
use crate::{
    observe::node::Record,
    policy::{
        address::Address,
        fixtures::{apiservers, window, worker},
        node::Node,
        reason::Reason,
        roster::Origin,
        settings::Policy,
        view::View,
    },
    stored::{
        refusals::Refusal,
        status::{Canary, FORMAT, Published},
    },
};

pub fn control_plane(minors: &[u16]) -> ControlPlane {
    let addresses = apiservers(minors).into_iter().map(|server| Address {
        address: server.address,
        origin: Origin::Discovered,
        listed: true,
        versions: vec![server.version],
        seconds_since_answer: Some(0),
        ..Address::default()
    });
    let now = "2026-01-01T12:00:00Z".parse().unwrap();
    let guard = Published {
        format: FORMAT,
        published_at: now,
        guard_version: "0.1.0".into(),
        leader: "guard-1".into(),
        settled: true,
        blind: None,
        apiservers: addresses.collect(),
        slice_error: None,
        policy: Policy::default(),
        canary: Canary::Reached,
        ..Published::default()
    };
    ControlPlane {
        source: Source::Published,
        addresses: guard.apiservers.clone(),
        view: View::Settled(window(minors)),
        policy: Policy::default(),
        guard: Some(guard),
        pause: None,
        now,
        unproven: false,
        unseen_drain: false,
        doubt: None,
        notes: Vec::new(),
        failed_read: None,
    }
}

pub fn records(nodes: impl IntoIterator<Item = Node>) -> Vec<Record> {
    nodes.into_iter().map(|node| Record { node, ..Record::default() }).collect()
}

pub fn refusal(plane: &ControlPlane) -> Refusal {
    let node = Node {
        name: "c-1".into(),
        pool: Some("c".into()),
        provider_id: Some("aws:///zone/i-0abc".into()),
        ..worker(34)
    };
    let refusal = Refusal::new(&node, &Reason::of(&node, plane.view.window().unwrap()).unwrap(), plane.now);
    Refusal { first_seen: plane.now - Duration::from_secs(180), attempts: 26, ..refusal }
}
