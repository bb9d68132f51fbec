//! The true state of a cluster, and what befalls it.

use fastrand::Rng;

use crate::policy::nodes::Marks;

pub const APISERVERS: usize = 3;
const MOST_NODES: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Lifecycle {
    Serving,
    /// Out of the EndpointSlice, and still answering.
    Draining,
    Down,
}

#[derive(Clone, Copy, Debug)]
pub struct Apiserver {
    pub minor: u16,
    pub state: Lifecycle,
    /// It serves kubelets, and answers the guard with 401.
    pub turns_guard_away: bool,
    /// Goes up with each restart.
    pub process: u32,
    /// Goes up when its machine is replaced.
    pub address: u32,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Karpenter,
    /// A managed pool, whose rollout removes an old node for each new one that is Ready.
    NodeGroup,
    /// A worker that nothing tells from a control-plane machine.
    Unlabelled,
    /// It registers with no role, after its apiserver has started, and is given one a moment later.
    NewControlPlane,
    ControlPlane,
}

#[derive(Clone, Debug)]
pub struct Machine {
    pub name: String,
    pub minor: u16,
    pub origin: Origin,
    pub cordoned: bool,
    pub marks: Marks,
    pub created: u32,
    /// It registered while no guard was running.
    pub unreviewed: bool,
    pub ticks_guarded: u32,
    /// Those of them in which the guard must have known a version.
    pub ticks_judged: u32,
    /// The minor on which it is being left in service, though it should be held.
    pub spared_on: Option<u16>,
}

pub struct Cluster {
    pub tick: u32,
    /// All apiservers share the balancer's address, and take its requests in turn.
    pub hidden: bool,
    /// The control plane has no Node.
    pub hosted: bool,
    pub max_join_holds: u32,
    pub apiservers: [Apiserver; APISERVERS],
    /// The apiserver whose machine was replaced last.
    pub last_replaced: usize,
    pub workers: Vec<Machine>,
    /// Those that try to register at every tick.
    pub booting: Vec<Machine>,
    pub paused: bool,
    made: u32,
}

impl Cluster {
    pub fn new(rng: &mut Rng) -> Self {
        let minor = rng.u16(33..=34);
        let apiserver = Apiserver { minor, state: Lifecycle::Serving, turns_guard_away: false, process: 0, address: 0 };
        let mut cluster = Self {
            tick: 0,
            hidden: rng.u8(..3) == 0,
            hosted: rng.u8(..3) == 0,
            max_join_holds: rng.choice([0, 0, 3]).unwrap(),
            apiservers: [apiserver; APISERVERS],
            last_replaced: 0,
            workers: vec![],
            booting: vec![],
            paused: false,
            made: 0,
        };
        for _ in 0..rng.usize(1..8) {
            let worker = cluster.machine(rng.u16(minor - 3..=minor), Origin::NodeGroup);
            cluster.workers.push(worker);
        }
        for _ in 0..if cluster.hosted { 0 } else { APISERVERS } {
            let control_plane = cluster.machine(34, Origin::ControlPlane);
            cluster.workers.push(control_plane);
        }
        cluster
    }

    fn machine(&mut self, minor: u16, origin: Origin) -> Machine {
        self.made += 1;
        let (name, marks) = (format!("n{}", self.made), Marks::default());
        Machine {
            name,
            minor,
            origin,
            cordoned: false,
            marks,
            created: 0,
            unreviewed: false,
            ticks_guarded: 0,
            ticks_judged: 0,
            spared_on: None,
        }
    }

    pub fn disturb(&mut self, rng: &mut Rng) {
        let may_replace = !self.hidden && !self.hosted && !self.has_control_plane_joining();
        let number = rng.usize(..APISERVERS);
        let apiserver = &mut self.apiservers[number];
        let worker = rng.usize(..self.workers.len());
        let minor = if rng.u8(..3) == 0 { 33 } else { 34 };
        match (rng.u8(..32), apiserver.state) {
            (0..=1, Lifecycle::Serving) => apiserver.state = Lifecycle::Draining,
            (2, _) | (3..=5, Lifecycle::Draining) => apiserver.state = Lifecycle::Down,
            (3..=6, Lifecycle::Down) if may_replace => {
                apiserver.start(minor);
                apiserver.address += 1;
                self.last_replaced = number;
                let machine = self.machine(minor, Origin::NewControlPlane);
                self.booting.push(machine);
            }
            // A restart can be so quick that the EndpointSlice never shows it.
            (3..=14, Lifecycle::Down) | (3..=4, Lifecycle::Serving) => apiserver.start(minor),
            (13..=14, _) if self.workers[worker].is_worker() && self.workers.len() > 1 => {
                drop(self.workers.remove(worker))
            }
            (15, _) => apiserver.turns_guard_away = !self.hidden,
            (16..=18, _) => self.workers[worker].minor = rng.u16(30..=34),
            (19..=21, _) => self.workers[worker].cordoned ^= true,
            (22, _) => self.paused = true,
            (23..=26, _) => self.paused = false,
            (27.., _) if self.workers.len() + self.booting.len() < MOST_NODES => {
                let origin =
                    rng.choice([Origin::Karpenter, Origin::NodeGroup, Origin::Unlabelled, Origin::Unlabelled]).unwrap();
                let minor = rng.choice([30, 33, 34, 34]).unwrap();
                let batch: Vec<_> = (0..rng.usize(1..4)).map(|_| self.machine(minor, origin)).collect();
                self.booting.extend(batch);
            }
            _ => {}
        }
    }

    pub fn has_control_plane_joining(&self) -> bool {
        self.workers.iter().chain(&self.booting).any(|machine| machine.origin == Origin::NewControlPlane)
    }

    /// Gives a new control-plane Node its role, and deletes the one that it replaces. Whether there was one.
    pub fn finish_replacement(&mut self) -> bool {
        let Some(new) = self.workers.iter_mut().find(|node| node.origin == Origin::NewControlPlane) else {
            return false;
        };
        new.origin = Origin::ControlPlane;
        let old = self.workers.iter().position(|node| node.origin == Origin::ControlPlane);
        self.workers.remove(old.unwrap());
        true
    }

    pub fn register(&mut self, machine: Machine, reviewed: bool) {
        let is_old =
            |old: &Machine| old.origin == Origin::NodeGroup && old.minor != machine.minor && old.marks.is_empty();
        if let Some(old) = self.workers.iter().position(is_old).filter(|_| machine.origin == Origin::NodeGroup) {
            self.workers.remove(old);
        }
        self.workers.push(Machine { created: self.tick, unreviewed: !reviewed, ..machine });
    }

    pub fn finish_upgrade(&mut self) {
        self.paused = false;
        self.apiservers.iter_mut().for_each(|apiserver| apiserver.start(34));
    }
}

impl Apiserver {
    fn start(&mut self, minor: u16) {
        *self = Self { minor, state: Lifecycle::Serving, turns_guard_away: false, process: self.process + 1, ..*self };
    }
}

impl Machine {
    pub fn is_worker(&self) -> bool {
        !matches!(self.origin, Origin::ControlPlane | Origin::NewControlPlane)
    }
}
