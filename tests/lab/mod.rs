//! The lab: a real Kubernetes control plane in namespaces of its own, for the tests, the demo and the benchmark.
//!
//! Its addresses are from the documentation ranges and exist only on the lab's own loopback device.

pub mod api;
pub mod apiserver;
pub mod balancer;
pub mod cli;
pub mod etcd;
pub mod guard;
pub mod isolation;
pub mod kubeadm;
pub mod kubelet;
pub mod nodes;
pub mod pki;
pub mod pods;
pub mod process;
pub mod service;
pub mod stand_ins;
pub mod versions;
pub mod wait;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    time::Duration,
};

use serde_json::{Value, json};

use api::Api;
use pki::Authority;
use process::{Process, output_of, tool};

/// On a tmpfs that only the lab can see.
pub const ROOT: &str = "/run/lab";
pub const BALANCER: &str = "192.0.2.100";
pub const ADMIN_TOKEN: &str = "lab-admin";

pub struct Lab {
    pub ca: Authority,
    /// As the cluster's admin, through the balancer.
    pub api: Api,
    pub kubeconfig: PathBuf,
    etcd: Process,
    _balancer: Process,
}

pub fn path(name: &str) -> PathBuf {
    Path::new(ROOT).join(name)
}

pub fn write(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = path(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(&path, contents).unwrap();
    path
}

pub fn add_address(address: &str) {
    output_of(Command::new(tool("bin/ip")).args(["address", "add", address, "dev", "lo"]));
}

fn start_etcd() -> Process {
    let mut etcd = Command::new(tool("bin/etcd"));
    etcd.args(["--data-dir", &format!("{ROOT}/etcd"), "--logger=zap", "--log-level=error"]);
    Process::start("etcd", &mut etcd)
}

impl Lab {
    /// etcd and a round-robin balancer, with no apiserver yet. Call it inside `isolation`.
    pub fn new() -> Self {
        Self::balanced_by("roundrobin")
    }

    /// `algorithm` is haproxy's.
    pub fn balanced_by(algorithm: &str) -> Self {
        Self::with_balancer(algorithm, Duration::from_millis(200))
    }

    pub fn with_balancer(algorithm: &str, probe_interval: Duration) -> Self {
        assert!(isolation::is_inside(), "the lab runs only in its own namespaces");
        for host in [1, 2, 3, 9, 50, 100] {
            add_address(&format!("192.0.2.{host}"));
        }
        add_address(apiserver::SERVICE_ADDRESS);
        let ca = Authority::new();
        apiserver::write_credentials(&ca);
        let server = format!("{BALANCER}:6443");
        Self {
            api: Api::new(&server, &ca.pem).with_token(ADMIN_TOKEN),
            kubeconfig: kubeconfig("admin", &server, json!({ "token": ADMIN_TOKEN })),
            etcd: start_etcd(),
            _balancer: balancer::start(algorithm, probe_interval),
            ca,
        }
    }

    /// Stops etcd, replaces the directory `to` with a copy of `from`, and starts it again. Its own is `etcd`.
    /// The apiserver is down meanwhile and returns as `minor`: one that ran on would turn unready a moment later.
    pub fn copy_etcd_data(&mut self, from: &str, to: &str, apiserver: &mut apiserver::Apiserver, minor: &str) {
        apiserver.kill();
        self.etcd.kill();
        _ = fs::remove_dir_all(path(to));
        output_of(Command::new("cp").arg("-a").arg(path(from)).arg(path(to)));
        self.etcd = start_etcd();
        apiserver.restart_as(minor);
    }

    pub fn kubectl(&self, arguments: &[&str]) -> String {
        output_of(self.command(tool("bin/kubectl")).args(arguments))
    }

    pub fn apply(&self, manifests: &str) {
        let file = write("applied.yaml", manifests);
        self.kubectl(&["apply", "--server-side", "--validate=false", "-f", file.to_str().unwrap()]);
    }

    pub fn helm(&self, arguments: &[&str]) -> String {
        output_of(self.command(tool("bin/helm")).args(arguments).current_dir(env!("CARGO_MANIFEST_DIR")))
    }

    pub fn command(&self, program: PathBuf) -> Command {
        let mut command = Command::new(program);
        command.env("KUBECONFIG", &self.kubeconfig);
        command
    }

    pub fn scheduler(&self, minor: &str) -> Process {
        self.component("kube-scheduler", minor, &["--kube-api-qps=5000", "--kube-api-burst=5000"])
    }

    /// Most of the lab's Nodes have no kubelet, and must not be given up for dead.
    pub fn controller_manager(&self, minor: &str) -> Process {
        let root_ca = format!("--root-ca-file={ROOT}/ca.crt");
        self.component("kube-controller-manager", minor, &["--node-monitor-grace-period=1h", &root_ca])
    }

    fn component(&self, name: &str, minor: &str, flags: &[&str]) -> Process {
        let mut command = Command::new(tool(&format!("kubernetes/{minor}/{name}")));
        command.arg("--kubeconfig").arg(&self.kubeconfig).args(["--leader-elect=false", "--secure-port=0"]).args(flags);
        Process::start(name, &mut command)
    }
}

pub fn kubeconfig(name: &str, server: &str, user: Value) -> PathBuf {
    let cluster = json!({ "server": format!("https://{server}"), "certificate-authority": path("ca.crt") });
    let config = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "lab",
        "clusters": [{ "name": "lab", "cluster": cluster }],
        "users": [{ "name": name, "user": user }],
        "contexts": [{ "name": "lab", "context": { "cluster": "lab", "user": name } }],
    });
    write(&format!("{name}.kubeconfig"), config.to_string())
}
