//! The true state of a cluster, and what befalls it.

use fastrand::Rng;

use crate::policy::nodes::Marks;

pub const APISERVERS: usize = 3;
const MOST_WORKERS: usize = 10;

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
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Origin {
    Karpenter,
    /// A managed pool, whose rollout removes an old node for each new one that is Ready.
    NodeGroup,
    /// It registers with no role, and might be a control-plane machine.
    Kubeadm,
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
}

pub struct Cluster {
    pub tick: u32,
    /// All apiservers share the balancer's address, and take its requests in turn.
    pub hidden: bool,
    pub apiservers: [Apiserver; APISERVERS],
    pub workers: Vec<Machine>,
    /// Those that try to register at every tick.
    pub booting: Vec<Machine>,
    pub paused: bool,
    made: u32,
}

impl Cluster {
    pub fn new(rng: &mut Rng) -> Self {
        let minor = rng.u16(33..=34);
        let apiservers =
            [Apiserver { minor, state: Lifecycle::Serving, turns_guard_away: false, process: 0 }; APISERVERS];
        let hidden = rng.u8(..3) == 0;
        let mut cluster =
            Self { tick: 0, hidden, apiservers, workers: vec![], booting: vec![], paused: false, made: 0 };
        for _ in 0..rng.usize(1..8) {
            let worker = cluster.machine(rng.u16(minor - 3..=minor), Origin::NodeGroup);
            cluster.workers.push(worker);
        }
        let control_plane = cluster.machine(34, Origin::ControlPlane);
        cluster.workers.push(control_plane);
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
        }
    }

    pub fn disturb(&mut self, rng: &mut Rng) {
        let apiserver = &mut self.apiservers[rng.usize(..APISERVERS)];
        let worker = rng.usize(..self.workers.len());
        let minor = if rng.u8(..3) == 0 { 33 } else { 34 };
        match (rng.u8(..32), apiserver.state) {
            (0..=1, Lifecycle::Serving) => apiserver.state = Lifecycle::Draining,
            (2, _) | (3..=5, Lifecycle::Draining) => apiserver.state = Lifecycle::Down,
            // A restart can be so quick that the EndpointSlice never shows it.
            (3..=14, Lifecycle::Down) | (3..=4, Lifecycle::Serving) => {
                *apiserver = Apiserver {
                    minor,
                    state: Lifecycle::Serving,
                    turns_guard_away: false,
                    process: apiserver.process + 1,
                }
            }
            (15, _) => apiserver.turns_guard_away = !self.hidden,
            (16..=18, _) => self.workers[worker].minor = rng.u16(30..=34),
            (19..=21, _) => self.workers[worker].cordoned ^= true,
            (22, _) => self.paused = true,
            (23..=26, _) => self.paused = false,
            (27.., _) if self.workers.len() + self.booting.len() < MOST_WORKERS => {
                let origin =
                    rng.choice([Origin::Karpenter, Origin::NodeGroup, Origin::NodeGroup, Origin::Kubeadm]).unwrap();
                let minor = rng.choice([30, 33, 34, 34]).unwrap();
                let batch: Vec<_> = (0..rng.usize(1..4)).map(|_| self.machine(minor, origin)).collect();
                self.booting.extend(batch);
            }
            _ => {}
        }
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
        for apiserver in &mut self.apiservers {
            *apiserver = Apiserver {
                minor: 34,
                state: Lifecycle::Serving,
                turns_guard_away: false,
                process: apiserver.process + 1,
            };
        }
    }
}
