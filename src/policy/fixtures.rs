//! Small worlds for the policy's tests.

use std::time::Duration;

use super::nodes::{Hosts, Role};

use super::{
    apiservers::{Address, Apiserver, Blindness, Timing, View, Window},
    holds::{Breaker, Context, Decision, Enforcement, Phase, decide},
    nodes::{Health, HoldKind, Node, Tally},
    settings::Policy,
    version::{Minor, ServerVersion},
};

pub const TIMING: Timing = Timing { grace: Duration::from_secs(30), silent_limit: Duration::from_secs(120) };

pub fn server(minor: u16) -> ServerVersion {
    ServerVersion::plain(Minor::v1(minor))
}

pub fn apiservers(minors: &[u16]) -> Vec<Apiserver> {
    (1..)
        .zip(minors)
        .map(|(n, minor)| Apiserver { address: format!("192.0.2.{n}:6443"), version: server(*minor) })
        .collect()
}

pub fn addresses(minors: &[u16]) -> Vec<Address> {
    let answering = |Apiserver { address, version }| Address {
        address,
        listed: true,
        versions: vec![version],
        seconds_since_answer: Some(0),
        ..Address::default()
    };
    apiservers(minors).into_iter().map(answering).collect()
}

pub fn window(minors: &[u16]) -> Window {
    Window::seen(&addresses(minors), None).unwrap()
}

pub fn worker(minor: u16) -> Node {
    Node {
        name: "worker".into(),
        kubelet_version: format!("v1.{minor}.0"),
        minor: Some(Minor::v1(minor)),
        health: Health::Ready,
        ..Node::default()
    }
}

/// A worker held under a 1.33 apiserver, or one that has come back inside since.
pub fn marked(minor: u16, kind: HoldKind) -> Node {
    let phase = if kind == HoldKind::Join { Phase::Registering } else { Phase::Running };
    let when_held = if (30..=33).contains(&minor) { 34 } else { minor };
    Node { marks: World::settled(&[33]).decide(&worker(when_held), phase).change.unwrap(), ..worker(minor) }
}

#[derive(Clone, Debug)]
pub struct World {
    pub policy: Policy,
    pub addresses: Vec<Address>,
    pub view: View,
    pub hosts: Hosts,
    pub tally: Tally,
    pub breaker: Breaker,
    pub paused: bool,
    pub trusts_cache: bool,
}

impl World {
    pub fn blind() -> Self {
        Self {
            policy: Policy::default(),
            addresses: Vec::new(),
            view: View::Blind(Blindness::NoVersion),
            hosts: Hosts::default(),
            tally: Tally::default(),
            breaker: Breaker::default(),
            paused: false,
            trusts_cache: true,
        }
    }

    pub fn settled(minors: &[u16]) -> Self {
        Self { addresses: addresses(minors), view: View::Settled(window(minors)), ..Self::blind() }.with_nodes(&[])
    }

    pub fn with_nodes(mut self, nodes: &[Node]) -> Self {
        let hosts = Hosts::of(&self.addresses, nodes.iter().filter(|node| node.role == Role::ControlPlane));
        let tally = Tally::of(nodes, &hosts);
        self.breaker.update(&tally, self.view.window(), self.policy.max_hold_percent, true, std::time::Instant::now());
        Self { hosts, tally, ..self }
    }

    pub fn context(&self) -> Context<'_> {
        let Self { policy, view, hosts, tally, .. } = self;
        let enforcement = if self.paused { Enforcement::Paused } else { Enforcement::On };
        Context { policy, view, hosts, tally, breaker: &self.breaker, enforcement, trusts_cache: self.trusts_cache }
    }

    pub fn decide(&self, node: &Node, phase: Phase) -> Decision {
        decide(node, phase, self.context())
    }
}
