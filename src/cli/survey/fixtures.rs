//! A control plane with a running guard, for the output tests.

use std::time::Duration;

use crate::{
    api::follow::Change,
    feed::now,
    index::{Discovery, Index, Input, NamedPod, Purpose, Settings},
    policy::fixtures::TIMING,
    stored::history::{Entry, EntryKind, History},
};

use super::{ControlPlane, GuardState, Source, Survey};
use crate::{
    policy::{
        apiservers::{Address, Origin, View},
        components::{ComponentKind, ComponentPod, Program},
        fixtures::{apiservers, window, worker},
        holds::Reason,
        nodes::Node,
        settings::Policy,
        version::Minor,
    },
    stored::{
        node::NodeRecord,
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
        apiservers: addresses.collect(),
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
        guard_state: GuardState::Running,
        known_from_pods: Vec::new(),
        renewing: vec![String::new(); minors.len()],
        unseen_drain: false,
        findings: Vec::new(),
    }
}

pub fn survey(plane: ControlPlane, nodes: impl IntoIterator<Item = Node>, pods: Vec<ComponentPod>) -> Survey {
    let discovery = Discovery { timing: TIMING, named: Vec::new() };
    let settings =
        Settings { purpose: Purpose::Command, policy: plane.policy.clone(), discovery, server: String::new() };
    let mut index = Index::new(settings, plane.now, now());
    let nodes = nodes.into_iter().map(|node| Change::Listed(NodeRecord { node, ..NodeRecord::default() }.into()));
    index.apply_all(nodes.chain([Change::ListEnded]).map(Input::Nodes), now());
    let named = |pod: ComponentPod| NamedPod { name: pod.name.to_string(), component: Some(pod) };
    let pods = pods.into_iter().map(named).map(Change::Listed);
    index.apply_all(pods.chain([Change::ListEnded]).map(Input::Pods), now());
    // Apiservers that differ are being upgraded, unless a test says otherwise.
    let mut history = History::default();
    let minors = Vec::from_iter(plane.view.window().map(|window| window.max));
    history.entries.push(Entry { kind: EntryKind::Window, minors, ..Entry::default() });
    Survey::new(plane, index, history, Ok(0))
}

pub fn apiserver_pod(node: &str, minor: u16) -> ComponentPod {
    let name = format!("kube-apiserver-{node}").into();
    ComponentPod {
        name,
        program: Program::Apiserver,
        is_static: true,
        ..component_pod(ComponentKind::KubeProxy, node, minor)
    }
}

pub fn component_pod(kind: ComponentKind, node: &str, minor: u16) -> ComponentPod {
    ComponentPod {
        name: format!("{}-{node}", kind.as_str()).into(),
        node: node.into(),
        program: Program::Component(kind),
        tag: format!("v1.{minor}.4").into(),
        minor: Some(Minor::v1(minor)),
        is_static: false,
        running: true,
    }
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
