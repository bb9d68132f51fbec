//! Random upgrade histories, played against the real liveness, breaker, decision and bind rule.
//!
//! The referee knows the true state of every apiserver and shares no arithmetic with the policy.

use std::time::{Duration, Instant};

use fastrand::Rng;

use super::{
    bind::{self, Gate},
    decide::Phase,
    fixtures::{World, server, worker},
    node::{HoldKind, Node, Role},
    roster::{Origin, Roster, Timing},
    view::Sight,
};

const HISTORIES: u64 = 10_000;
const TICKS: u32 = 80;
const TICK: Duration = Duration::from_secs(1);
const GRACE: u32 = 6;
const SILENT_LIMIT: u32 = 15;
const APISERVERS: usize = 3;

/// A mistake made on purpose in the wiring around the policy, which the referee must catch.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    ForgetsWhatLeavesTheSlice,
    OneSampleAtFirstContact,
    NoPatienceWithSilence,
    NoBreaker,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Serving,
    /// Out of the slice, and still answering.
    Draining,
    Down,
}

struct Machine {
    minor: u16,
    state: State,
    /// The tick at which each minor last served here.
    served: Vec<(u16, u32)>,
}

struct Guard {
    roster: Roster,
    sight: Sight,
    world: World,
    started: u32,
}

struct History {
    rng: Rng,
    fault: Option<Fault>,
    /// All apiservers stand behind one address, which takes them in turn.
    balanced: bool,
    turn: usize,
    machines: Vec<Machine>,
    nodes: Vec<Node>,
    guard: Option<Guard>,
    /// The last roster, standing in for the published view.
    published: Option<Roster>,
    epoch: Instant,
    tick: u32,
}

fn suits(kubelet: u16, apiserver: u16) -> bool {
    kubelet <= apiserver && kubelet + 3 >= apiserver
}

fn minor_of(node: &Node) -> u16 {
    node.minor.unwrap().minor
}

impl History {
    fn new(seed: u64, fault: Option<Fault>) -> Self {
        let mut rng = Rng::with_seed(seed);
        let machines = (0..APISERVERS).map(|_| Machine { minor: 33, state: State::Serving, served: vec![] }).collect();
        let mut nodes: Vec<_> = (0..rng.usize(1..6)).map(|_| worker(rng.u16(30..=33))).collect();
        nodes.push(Node { role: Role::ControlPlane, ..worker(34) });
        let balanced = rng.u8(..3) == 0;
        Self {
            rng,
            fault,
            balanced,
            turn: 0,
            machines,
            nodes,
            guard: None,
            published: None,
            epoch: Instant::now(),
            tick: 0,
        }
    }

    fn now(&self) -> Instant {
        self.epoch + TICK * self.tick
    }

    fn address(&self, machine: usize) -> String {
        if self.balanced { "balancer".into() } else { format!("apiserver-{machine}") }
    }

    fn play(mut self) -> Result<(), String> {
        for _ in 0..TICKS {
            self.disturb();
            self.step().map_err(|fault| format!("tick {}: {fault}", self.tick))?;
        }
        // Then the upgrade finishes, and every hold on a node that suits it must end.
        for machine in &mut self.machines {
            (machine.minor, machine.state) = (34, State::Serving);
        }
        self.start_guard();
        for _ in 0..GRACE + SILENT_LIMIT {
            self.step()?;
        }
        match self.nodes.iter().find(|node| suits(minor_of(node), 34) && !node.marks.is_empty()) {
            Some(node) => Err(format!("never released: {node:?}")),
            None => Ok(()),
        }
    }

    /// Drains, crashes, upgrades, rollbacks, in-place kubelet changes and guard restarts.
    fn disturb(&mut self) {
        let machine = &mut self.machines[self.rng.usize(..APISERVERS)];
        match (self.rng.u8(..24), machine.state) {
            (0..=2, State::Serving) => machine.state = State::Draining,
            (3, _) | (4..=7, State::Draining) => machine.state = State::Down,
            (4..=15, State::Down) => {
                machine.minor = if self.rng.u8(..4) == 0 { 33 } else { 34 };
                machine.state = State::Serving;
            }
            (16 | 17, _) => {
                let index = self.rng.usize(..self.nodes.len());
                let changed = worker(self.rng.u16(30..=34));
                (self.nodes[index].minor, self.nodes[index].kubelet_version) = (changed.minor, changed.kubelet_version);
            }
            (18, _) => self.guard = None,
            _ => {}
        }
        if self.rng.bool() {
            self.start_guard();
        }
    }

    fn start_guard(&mut self) {
        if self.guard.is_some() {
            return;
        }
        let silent_limit = if self.fault == Some(Fault::NoPatienceWithSilence) { 1 } else { SILENT_LIMIT };
        let mut roster = Roster::new(Timing { grace: TICK * GRACE, silent_limit: TICK * silent_limit });
        let now = self.now();
        for (address, record) in self.published.iter().flat_map(Roster::records) {
            let versions: Vec<_> = self.published.iter().flat_map(|old| old.versions(record, now)).cloned().collect();
            roster.inherit(address, &versions, record.last_answer.map_or(Duration::MAX, |at| now - at), now);
        }
        // Nothing can discover an apiserver that began draining before any guard saw it.
        for machine in (0..APISERVERS).filter(|m| self.machines[*m].state == State::Draining) {
            roster.add(&self.address(machine), Origin::Discovered, now);
        }
        self.guard = Some(Guard { roster, sight: Sight::default(), world: World::blind(), started: self.tick });
    }

    fn step(&mut self) -> Result<(), String> {
        self.tick += 1;
        for machine in self.machines.iter_mut().filter(|machine| machine.state != State::Down) {
            machine.served.retain(|(minor, _)| *minor != machine.minor);
            machine.served.push((machine.minor, self.tick));
        }
        let joining = (self.nodes.len() < 10 && self.rng.u8(..8) == 0).then(|| worker(self.rng.u16(30..=34)));
        let Some(mut guard) = self.guard.take() else {
            self.nodes.extend(joining);
            return Ok(());
        };
        self.probe(&mut guard.roster);
        guard.world.view = guard.sight.look(&guard.roster, true, None, self.now());
        if let Some(mut node) = joining {
            node.marks = guard.world.decide(&node, Phase::Registering).change.unwrap_or_default();
            self.nodes.push(node);
        }
        if self.fault != Some(Fault::NoBreaker) {
            guard.world = guard.world.with_fleet(&self.nodes);
        }
        let verdict = self.reconcile(&guard);
        self.published = Some(guard.roster.clone());
        self.guard = Some(guard);
        verdict
    }

    fn probe(&mut self, roster: &mut Roster) {
        let now = self.now();
        let serving = (0..APISERVERS).filter(|m| self.machines[*m].state == State::Serving);
        let mut listed: Vec<_> = serving.map(|machine| self.address(machine)).collect();
        listed.extend(self.balanced.then(|| self.address(0)));
        roster.set_listed(&listed, now);
        for address in roster.records().keys().cloned().collect::<Vec<_>>() {
            let forgotten = self.fault == Some(Fault::ForgetsWhatLeavesTheSlice) && !listed.contains(&address);
            let behind =
                (0..APISERVERS).filter(|m| self.address(*m) == address && self.machines[*m].state != State::Down);
            let minors: Vec<_> = behind.map(|machine| self.machines[machine].minor).collect();
            if minors.is_empty() || forgotten {
                roster.failed(&address, String::new());
                continue;
            }
            let burst = roster.is_first_contact(&address, now) && self.fault != Some(Fault::OneSampleAtFirstContact);
            let count = if burst { APISERVERS } else { 1 };
            let samples: Vec<_> = (0..count).map(|n| server(minors[(self.turn + n) % minors.len()])).collect();
            roster.answered(&address, &samples, now);
        }
        self.turn += 1;
        roster.prune(now);
    }

    fn reconcile(&mut self, guard: &Guard) -> Result<(), String> {
        let mut added_running_hold = false;
        for index in 0..self.nodes.len() {
            let node = &self.nodes[index];
            let decision = guard.world.decide(node, Phase::Running);
            let closed = matches!(bind::gate(node, &decision, &guard.world.view, Duration::ZERO), Gate::Closed { .. });
            let marks = decision.change.unwrap_or_else(|| node.marks.clone());
            let (was_held, is_held) = (!node.marks.is_empty(), !marks.is_empty());
            added_running_hold |= !was_held && is_held;
            self.referee(guard, node, was_held, is_held, closed).map_err(|fault| format!("{fault}: {node:?}"))?;
            self.nodes[index].marks = marks;
        }
        let fleet = || self.nodes.iter().filter(|n| n.role == Role::Worker && n.marks.kind() != Some(HoldKind::Join));
        if added_running_hold && fleet().filter(|node| !node.marks.is_empty()).count() * 2 > fleet().count() {
            return Err("most of the running fleet was taken out of service".into());
        }
        Ok(())
    }

    fn referee(&self, guard: &Guard, node: &Node, was_held: bool, is_held: bool, closed: bool) -> Result<(), &str> {
        let kubelet = minor_of(node);
        let objections = || {
            let served =
                self.machines.iter().flat_map(|machine| machine.served.iter().map(move |s| (machine, s.0, s.1)));
            served.filter(move |(_, minor, _)| !suits(kubelet, *minor))
        };
        // Promise 1: do no harm.
        if node.role != Role::Worker {
            return if is_held || closed { Err("the control plane was held") } else { Ok(()) };
        }
        if is_held && !was_held && objections().next().is_none() {
            return Err("a node that suits every apiserver there has ever been was held");
        }
        // Promise 2: while the guard can see, no pod lands on a node that should be held.
        if guard.world.view.window().is_none() {
            return if closed { Err("a blind guard denied a bind") } else { Ok(()) };
        }
        let watched = |at: u32| at > guard.started;
        let rebooting = |(machine, minor, at): (&Machine, u16, u32)| {
            !self.balanced
                && machine.state == State::Down
                && machine.minor == minor
                && watched(at)
                && self.tick - at < SILENT_LIMIT
        };
        // Behind a balancer a change shows only when its turn comes, except at first contact.
        let visible = !self.balanced || self.tick == guard.started + 1;
        let objecting_now = objections().any(|(_, _, at)| at == self.tick);
        let should_hold = (objecting_now && visible) || objections().any(rebooting);
        let spared = !was_held && guard.world.breaker.open;
        if should_hold && !spared && !(is_held && closed) {
            return Err("a pod could land on a node that should be held");
        }
        Ok(())
    }
}

fn first_violation(fault: Option<Fault>) -> Option<String> {
    (0..HISTORIES).find_map(|seed| History::new(seed, fault).play().err().map(|why| format!("seed {seed}, {why}")))
}

#[test]
fn ten_thousand_random_upgrades_keep_both_promises() {
    assert_eq!(first_violation(None), None);
}

#[test]
fn the_simulation_finds_each_planted_fault() {
    for (fault, expected) in [
        (Fault::ForgetsWhatLeavesTheSlice, "a pod could land"),
        (Fault::OneSampleAtFirstContact, "a pod could land"),
        (Fault::NoPatienceWithSilence, "a pod could land"),
        (Fault::NoBreaker, "most of the running fleet"),
    ] {
        let found = first_violation(Some(fault)).unwrap_or_default();
        assert!(found.contains(expected), "{fault:?} gave {found:?}");
    }
}
