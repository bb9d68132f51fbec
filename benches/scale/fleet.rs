//! The cluster that every part measures: a real apiserver with Nodes of realistic size.

use std::{net::SocketAddr, ops::Range, process::Command, thread, time::Duration};

use serde_json::{Value, json};

use crate::lab::{
    ADMIN_TOKEN, Lab,
    api::Api,
    apiserver::{Apiserver, address},
    guard::{Guard, binary, webhook_address},
    nodes::{node, with},
    versions::{OLD, OLD_RELEASE},
};

/// The Node that the reviews are about.
pub const SUBJECT: &str = "worker-a";
/// As often as a kubelet asks under the chart: for readiness every 2 s, and for life every 10 s.
const PROBE_INTERVAL: Duration = Duration::from_millis(1666);

pub struct Bench {
    pub lab: Lab,
    pub nodes: usize,
    pub apiserver: Apiserver,
    /// Straight to the apiserver, keeping its connections.
    pub api: Api,
}

pub fn name(number: usize) -> String {
    if number == 0 { SUBJECT.to_owned() } else { format!("worker-{number:05}") }
}

/// As a cloud's kubelet registers, with this many images.
pub fn realistic(number: usize, images: usize) -> Value {
    let (name, zone) = (name(number), format!("region-1{}", ["a", "b", "c"][number % 3]));
    let time = "2026-01-01T00:00:00Z";
    let condition = |kind: &str, status: &str, reason: &str| {
        let message = format!("kubelet reports {reason} for this node");
        json!({ "type": kind, "status": status, "reason": reason, "message": message, "lastHeartbeatTime": time, "lastTransitionTime": time })
    };
    // Each Node has its own choice of a thousand images, or a list would compress far better than a real one.
    let image = |place: usize| {
        let n = (number * 37 + place) % 1000;
        let repository = format!("registry.example.com/team-{n}/service-{n}");
        json!({ "names": [format!("{repository}@sha256:{}", hex(n, 64)), format!("{repository}:v1.{n}.0")], "sizeBytes": 90_000_000 + n })
    };
    let details = json!({
        "metadata": {
            "labels": {
                "beta.kubernetes.io/arch": "amd64", "beta.kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64",
                "node.kubernetes.io/instance-type": "m7i.16xlarge", "topology.kubernetes.io/region": "region-1",
                "topology.kubernetes.io/zone": zone, "eks.amazonaws.com/nodegroup": format!("pool-{}", number % 100),
                "eks.amazonaws.com/capacityType": "ON_DEMAND", "eks.amazonaws.com/nodegroup-image": "ami-0123456789abcdef0",
            },
            "annotations": { "volumes.kubernetes.io/controller-managed-attach-detach": "true", "node.alpha.kubernetes.io/ttl": "0" },
        },
        "spec": { "providerID": format!("aws:///{zone}/i-{number:017x}") },
        "status": {
            "conditions": [
                condition("MemoryPressure", "False", "KubeletHasSufficientMemory"), condition("DiskPressure", "False", "KubeletHasNoDiskPressure"),
                condition("PIDPressure", "False", "KubeletHasSufficientPID"), condition("Ready", "True", "KubeletReady"),
            ],
            "addresses": [
                { "type": "InternalIP", "address": format!("2001:db8::{number:x}") }, { "type": "Hostname", "address": name },
                { "type": "InternalDNS", "address": format!("{name}.region-1.compute.example.com") },
            ],
            "daemonEndpoints": { "kubeletEndpoint": { "Port": 10250 } },
            "nodeInfo": {
                "machineID": hex(number + 1_000_000, 32), "systemUUID": hex(number + 2_000_000, 36), "bootID": hex(number + 3_000_000, 36),
                "kernelVersion": "6.12.40", "osImage": "Example Linux 2026", "containerRuntimeVersion": "containerd://2.1.4",
                "operatingSystem": "linux", "architecture": "amd64",
            },
            "images": (0..images).map(image).collect::<Vec<_>>(),
        },
    });
    with(node(&name, OLD_RELEASE), details)
}

fn hex(seed: usize, digits: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed as u64);
    (0..digits).map(|_| random.digit(16)).collect()
}

pub fn in_parallel(threads: usize, numbers: Range<usize>, work: impl Fn(usize) + Sync) {
    thread::scope(|scope| {
        for thread in 0..threads {
            let (numbers, work) = (numbers.clone(), &work);
            scope.spawn(move || numbers.skip(thread).step_by(threads).for_each(work));
        }
    });
}

fn webhook_port(number: u8) -> u16 {
    webhook_address(number).parse::<SocketAddr>().unwrap().port()
}

/// A Service cannot lead to 127.0.0.1, so each replica listens on all of the lab's addresses.
pub fn listen_flag(number: u8) -> String {
    format!("--listen=0.0.0.0:{}", webhook_port(number))
}

/// Polls finely, since the time to readiness is one of the figures.
pub fn start_guard(number: u8, flags: &[&str]) -> Guard {
    let guard = Guard::start(&mut Command::new(binary()), number, &[flags, &[&listen_flag(number)]].concat());
    let is_ready = (0..20_000).any(|_| {
        thread::sleep(Duration::from_millis(5));
        guard.admin.get("/readyz").is_ok()
    });
    assert!(is_ready, "the guard never became ready");
    guard
}

impl Bench {
    pub fn new(nodes: usize) -> Self {
        eprintln!("==> making {nodes} Nodes");
        let lab = Lab::with_balancer("roundrobin", PROBE_INTERVAL);
        let apiserver = lab.apiserver(1, OLD);
        let api = Api::pooled(&address(1)).with_token(ADMIN_TOKEN);
        in_parallel(8, 0..nodes, |number| assert!(api.register(&realistic(number, 50)).is_ok()));
        // A plain install. No controller runs, so its Deployment makes no pods, and the Service leads to replica 1.
        lab.install_from(&lab.cli("manifests --image example.com/guard:1").expect(0, &[]).stdout);
        lab.route_service_to("192.0.2.9", webhook_port(1));
        Self { lab, nodes, apiserver, api }
    }

    /// The leader, with a settled view. It checks binds for as long as any part lasts.
    pub fn guard(&self) -> Running {
        let guard = start_guard(1, &["--rest-after=1h"]);
        guard.wait_until_settled();
        guard.wait_for_metric("leader", 1);
        Running(guard)
    }
}

/// Stopped gracefully when dropped, so that the next guard need not wait for the Lease.
pub struct Running(pub Guard);

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stop();
    }
}
