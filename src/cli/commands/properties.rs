//! The gates over generated clusters: a yes is never given when the true state says no, whatever could not be seen.
//!
//! Each cluster is served by the stand-in apiserver and asked through the command's own flags. The oracle has only
//! the generated numbers, and takes nothing from the policy.

use std::time::Duration;

use clap::Args;
use fastrand::Rng;
use serde_json::{Value, json};

use super::{check, status, wait};
use crate::{
    api::{
        names::GUARD,
        scripted::{Answer as Reply, SERVER, Scripted},
    },
    cli::{Answer, Cluster, Identity, suggest::Suggest},
};

const CASES: u64 = 400;
/// No clock reaches it, so what is stamped with it is always fresh.
const FRESH: &str = "2999-01-01T00:00:00Z";

/// A minor and a patch.
type Release = (u16, u16);

#[derive(Clone, Debug)]
struct World {
    /// The balancer leads only to the first.
    apiservers: Vec<Release>,
    apiservers_can_be_reached: bool,
    nodes: Vec<Machine>,
    /// The first apiserver has just been restarted a minor older, and the guard died before it could publish that.
    view_is_stale: bool,
    /// The minor of a controller-manager that reaches the apiservers through the balancer.
    controller_manager: Option<u16>,
    guard: Guard,
    /// The kubelet of a machine that a running guard is refusing.
    refused: Option<u16>,
    /// The resource whose reads fail, and how.
    fault: Option<(&'static str, u16)>,
    suffix: &'static str,
}

#[derive(Clone, Copy, Debug)]
struct Machine {
    kubelet: Release,
    life: Life,
    is_virtual: bool,
    is_held: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Life {
    Lives,
    DiesSoon,
    Dead,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Guard {
    NotInstalled,
    Down,
    NotCalled,
    /// Its view still says that it is called.
    LostItsPath,
    Paused,
    Working,
}

fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

/// Mostly 1.33.4, or nearly every answer would be no.
fn release(random: &mut Rng) -> Release {
    (pick(random, &[33, 33, 33, 33, 33, 33, 34, 32, 30]), pick(random, &[4, 4, 4, 10, 2]))
}

impl World {
    fn generate(random: &mut Rng) -> Self {
        let machine = |random: &mut Rng| Machine {
            kubelet: release(random),
            life: pick(random, &[Life::Lives, Life::Lives, Life::Lives, Life::DiesSoon, Life::Dead]),
            is_virtual: random.u8(..8) == 0,
            is_held: random.u8(..8) == 0,
        };
        let resources = ["/nodes", "/pods", "/leases", "/events", "/endpointslices", "/configmaps", "/mutatingwebhook"];
        Self {
            apiservers: (0..random.u8(1..=3)).map(|_| release(random)).collect(),
            apiservers_can_be_reached: random.u8(..4) > 0,
            nodes: (0..random.u8(1..=3)).map(|_| machine(random)).collect(),
            view_is_stale: random.u8(..5) == 0,
            controller_manager: pick(random, &[None, None, Some(33), Some(33), Some(32), Some(34)]),
            refused: pick(random, &[None, None, None, None, Some(29), Some(34)]),
            guard: pick(
                random,
                &[
                    Guard::NotInstalled,
                    Guard::Down,
                    Guard::NotCalled,
                    Guard::LostItsPath,
                    Guard::Paused,
                    Guard::Working,
                    Guard::Working,
                    Guard::Working,
                ],
            ),
            fault: match random.u8(..8) {
                0 => Some(("/pods", 403)),
                1 | 2 => Some((pick(random, &resources), pick(random, &[403, 500]))),
                _ => None,
            },
            suffix: pick(random, &["", "-eks-036c24b", "+k3s1"]),
        }
    }

    fn reported(&self, (minor, patch): Release) -> String {
        format!("v1.{minor}.{patch}{}", self.suffix)
    }

    fn serve(&self) -> Cluster {
        let server = Scripted::new();
        self.serve_apiservers(&server);
        self.serve_guard(&server);
        for (number, machine) in self.nodes.iter().enumerate() {
            let path = format!("/api/v1/nodes/node-{number}");
            server.put(&path, self.node(machine, machine.life != Life::Dead));
            if machine.life == Life::DiesSoon {
                let (server, dead) = (server.clone(), self.node(machine, false));
                tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    server.put(&path, dead);
                });
            }
        }
        if let Some(minor) = self.controller_manager {
            let container =
                json!({ "name": "main", "image": format!("example.com/kube-controller-manager:v1.{minor}.4") });
            let pod = json!({ "spec": { "containers": [container] }, "status": { "phase": "Running" } });
            server.put("/api/v1/namespaces/kube-system/pods/controller-manager", pod);
        }
        if let Some((resource, code)) = self.fault {
            server.always(resource, Reply::status(code));
        }
        cluster_of(&server)
    }

    fn serve_apiservers(&self, server: &Scripted) {
        let version = |release| Reply::json(json!({ "gitVersion": self.reported(release) }));
        server.always(&format!("{SERVER} /version"), version(self.apiservers[0]));
        let mut endpoints = Vec::new();
        for (number, release) in (1..).zip(&self.apiservers) {
            let reply = if self.apiservers_can_be_reached { version(*release) } else { Reply::broken() };
            server.always(&format!("192.0.2.{number}:6443 /version"), reply);
            endpoints.push(json!({ "addresses": [format!("192.0.2.{number}")] }));
            let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/apiserver-{number}");
            server.put(&lease, json!({ "spec": { "renewTime": FRESH } }));
        }
        server.put(
            "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes",
            json!({
                "metadata": { "labels": { "kubernetes.io/service-name": "kubernetes" } },
                "addressType": "IPv4", "endpoints": endpoints, "ports": [{ "name": "https", "port": 6443 }],
            }),
        );
    }

    fn serve_guard(&self, server: &Scripted) {
        if self.guard != Guard::NotInstalled {
            let path = (self.guard != Guard::LostItsPath).then_some("/nodes");
            let service = json!({ "name": GUARD, "namespace": GUARD, "path": path });
            let webhooks = json!({ "webhooks": [{ "clientConfig": { "service": service } }] });
            server.put("/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/kube-skew-guard", webhooks);
        }
        let canary = match self.guard {
            Guard::NotInstalled | Guard::Down => return,
            Guard::NotCalled => json!({ "state": "failing", "detail": "timeout" }),
            // Without the right to read the webhook, a command learns of it only once the canary has failed.
            Guard::LostItsPath if self.fault == Some(("/mutatingwebhook", 403)) => {
                json!({ "state": "failing", "detail": "404" })
            }
            Guard::LostItsPath | Guard::Paused | Guard::Working => json!({ "state": "reached" }),
        };
        let address = |(number, &(minor, patch)): (u8, &Release)| {
            let release = (minor + u16::from(self.view_is_stale && number == 1), patch);
            json!({
                "address": format!("192.0.2.{number}:6443"), "origin": "discovered", "listed": true, "secondsSinceAnswer": 0,
                "versions": [{ "gitVersion": self.reported(release), "serves": format!("1.{}", release.0) }],
            })
        };
        let view = json!({
            "format": 1, "publishedAt": FRESH, "guardVersion": "0.2.0", "leader": "a", "settled": true, "canary": canary,
            "apiservers": (1..).zip(&self.apiservers).map(address).collect::<Vec<_>>(),
            "policy": { "mode": "reject", "maxHoldPercent": 50 }, "refusedMachines": usize::from(self.refused.is_some()),
        });
        if let Some(minor) = self.refused {
            let event = json!({
                "metadata": { "annotations": {
                    "kube-skew-guard/kubelet-version": format!("v1.{minor}.0"),
                    "kube-skew-guard/addresses": "", "kube-skew-guard/apiserver": "192.0.2.1:6443",
                } },
                "involvedObject": { "kind": "Node", "name": "refused" }, "reason": "JoinRefused",
                "message": "refused", "count": 1, "firstTimestamp": FRESH, "lastTimestamp": FRESH,
            });
            server.put("/api/v1/namespaces/default/events/refused", event);
        }
        let path = "/api/v1/namespaces/kube-skew-guard/configmaps/kube-skew-guard-status";
        let pause = (self.guard == Guard::Paused).then_some(("kube-skew-guard/paused-until", FRESH));
        let metadata = json!({ "annotations": Value::from_iter(pause) });
        server.put(path, json!({ "metadata": metadata, "data": { "view.json": view.to_string() } }));
    }

    fn node(&self, machine: &Machine, is_live: bool) -> Value {
        let labels =
            [("type", "virtual-kubelet", machine.is_virtual), ("kube-skew-guard/held", "too-new", machine.is_held)];
        let labels = labels.into_iter().filter(|(.., has)| *has).map(|(key, value, _)| (key, value));
        json!({
            "metadata": { "labels": Value::from_iter(labels) },
            "status": {
                "conditions": [{ "type": "Ready", "status": if is_live { "True" } else { "Unknown" } }],
                "nodeInfo": { "kubeletVersion": self.reported(machine.kubelet) },
            },
        })
    }

    fn kubelets(&self) -> impl Iterator<Item = &Machine> {
        self.nodes.iter().filter(|machine| !machine.is_virtual)
    }

    fn refused(&self) -> Option<u16> {
        self.refused.filter(|_| !matches!(self.guard, Guard::NotInstalled | Guard::Down))
    }

    fn components_suit(&self) -> bool {
        let minors = || self.apiservers.iter().map(|(minor, _)| *minor);
        let suits_all = |own: u16| minors().all(|minor| (minor - 1..=minor).contains(&own));
        self.controller_manager.is_none_or(suits_all) && minors().all(|a| minors().all(|b| a.abs_diff(b) <= 1))
    }

    fn guard_fails(&self) -> bool {
        matches!(self.guard, Guard::Down | Guard::NotCalled | Guard::LostItsPath)
    }
}

pub fn cluster_of(server: &Scripted) -> Cluster {
    let client = server.client().for_commands(None);
    Cluster { client, namespace: GUARD.to_owned(), identity: Identity::default(), suggest: Suggest::default() }
}

pub fn flags<F: Args>(line: &str) -> F {
    let command = F::augment_args(clap::Command::new(GUARD).no_binary_name(true));
    F::from_arg_matches(&command.try_get_matches_from(line.split_whitespace()).unwrap()).unwrap()
}

/// `ask` gives a command line, what the command said to it, and the truth. Both answers must be common, or a gate
/// that is always shut would pass.
fn holds(ask: impl AsyncFn(&World, &mut Rng) -> (String, bool, bool)) {
    let mut yeses = 0;
    for seed in 0..CASES {
        let mut random = Rng::with_seed(seed);
        let world = World::generate(&mut random);
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        let (line, said_yes, is_true) = runtime.block_on(ask(&world, &mut random));
        assert!(is_true || !said_yes, "seed {seed}: a wrong yes to `{line}` in {world:#?}");
        yeses += u64::from(said_yes);
    }
    assert!((CASES / 20..CASES * 9 / 10).contains(&yeses), "{yeses} of {CASES} answers were yes");
}

#[test]
fn wait_never_passes_before_what_it_waits_for_is_true() {
    holds(async |world, random| {
        let (minor, patch) = (pick(random, &[32, 33, 33, 33, 34]), pick(random, &[None, None, Some(4), Some(9)]));
        let (exact, strict) = (random.u8(..4) == 0, random.u8(..3) == 0);
        let is_met = |(own_minor, own_patch): Release| {
            let (own, wanted) = ((own_minor, patch.and(Some(own_patch))), (minor, patch));
            if exact { own == wanted } else { own >= wanted }
        };
        let typed = format!("v1.{minor}{}", patch.map(|patch| format!(".{patch}")).unwrap_or_default());
        let typed = typed + if exact { " --exact" } else { "" };
        let (goal, is_true) = match random.u8(..6) {
            0 | 1 => (format!("--version {typed}"), world.apiservers.iter().copied().all(is_met)),
            2 | 3 => {
                let mut counted = world.kubelets().filter(|machine| strict || machine.life != Life::Dead);
                (format!("--kubelets {typed}"), counted.all(|machine| is_met(machine.kubelet)))
            }
            4 => ("--enforcing".to_owned(), world.guard == Guard::Working),
            _ => ("--released".to_owned(), !world.nodes.iter().any(|node| node.is_held && node.life == Life::Lives)),
        };
        let line = format!("{goal} --grace 1s --timeout 4s {}", if strict { "--strict" } else { "" });
        let result = wait::until_done(&world.serve(), flags(&line), |_| Ok(())).await;
        (line, result.is_ok_and(|result| result.done), is_true && !(strict && world.guard_fails()))
    });
}

#[test]
fn check_never_allows_a_step_that_the_skew_policy_forbids() {
    holds(async |world, random| {
        let (target, strict) = (pick(random, &[32u16, 33, 34, 34, 34, 35]), random.u8(..3) == 0);
        let is_one_step = world.apiservers.iter().all(|(minor, _)| minor.abs_diff(target) <= 1);
        let mut live = world.kubelets().filter(|machine| machine.life != Life::Dead);
        let kubelets_suit = live.all(|machine| (target - 3..=target).contains(&machine.kubelet.0));
        let components_suit = world.components_suit()
            && world.controller_manager.is_none_or(|minor| (target - 1..=target).contains(&minor));
        let stays_refused = world.refused().is_some_and(|minor| !(target - 3..=target).contains(&minor));
        let line = format!("--to 1.{target} {}", if strict { "--strict" } else { "" });
        let result = check::examine(&world.serve(), &flags(&line)).await;
        let said_yes = matches!(result, Ok((_, Ok(Answer::Yes))));
        (
            line,
            said_yes,
            is_one_step && kubelets_suit && components_suit && !(strict && (world.guard_fails() || stays_refused)),
        )
    });
}

#[test]
fn status_is_never_fine_with_anything_outside_the_policy_or_a_guard_that_fails() {
    holds(async |world, random| {
        let strict = random.u8(..3) == 0;
        let apiservers = &world.apiservers;
        let suits = |kubelet: u16| apiservers.iter().all(|(minor, _)| (minor - 3..=*minor).contains(&kubelet));
        let mut live = world.kubelets().filter(|machine| machine.life != Life::Dead);
        let nodes_are_fine = live.all(|machine| suits(machine.kubelet.0) && !machine.is_held);
        let line = if strict { "--strict" } else { "" };
        let result = flags::<status::Flags>(line).once(&world.serve()).await;
        let is_fine = nodes_are_fine && world.components_suit() && !world.guard_fails() && world.refused().is_none();
        (line.to_owned(), matches!(result, Ok((_, Ok(Answer::Yes)))), is_fine)
    });
}
