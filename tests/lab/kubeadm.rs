//! A real `kubeadm join` of the lab's machine. The control plane is the lab's own, with what kubeadm would store in it.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    process::{Command, ExitStatus},
};

use serde_json::{Value, json};

use super::{
    BALANCER, Lab, ROOT,
    kubelet::{self, ADDRESS, Machine, NAME, SOCKET},
    nodes::{labelled, node, with},
    path,
    process::{Process, output_of, tool},
    versions::OLD,
    wait::until,
    write,
};

/// A joining machine reads `cluster-info` before it has any credentials.
pub const APISERVER_FLAGS: &[&str] = &["--enable-bootstrap-token-auth", "--anonymous-auth=true"];
const TOKEN: &str = "labtok.0123456789abcdef";
const CONTROL_PLANE: &str = "control-plane";

pub struct Kubeadm<'a> {
    lab: &'a Lab,
    _machine: Machine,
    _controller_manager: Process,
}

pub struct Joined {
    pub status: ExitStatus,
    pub output: String,
    pub kubelet: Process,
}

impl Lab {
    /// `version` is the control plane's, such as v1.32.3.
    pub fn kubeadm(&self, version: &str) -> Kubeadm<'_> {
        let machine = self.machine();
        shield_the_host();
        let signing = [("cert", path("ca.crt")), ("key", write("ca.key", self.ca.key_pem()))]
            .map(|(part, file)| format!("--cluster-signing-{part}-file={}", file.display()));
        let controllers = "--controllers=bootstrapsigner,csrapproving,csrsigning";
        let minor = &version[1..version.rfind('.').unwrap()];
        let signer = self.component("kube-controller-manager", minor, &[controllers, &signing[0], &signing[1]]);
        let role = "node-role.kubernetes.io/control-plane";
        let taint = json!({ "spec": { "taints": [{ "key": role, "effect": "NoSchedule" }] } });
        self.api.post("/api/v1/nodes", &with(labelled(node(CONTROL_PLANE, version), role, ""), taint)).assert_ok();
        let kubeadm = Kubeadm { lab: self, _machine: machine, _controller_manager: signer };
        kubeadm.init_phase(version, &["bootstrap-token"]);
        kubeadm.upload_configuration(version);
        kubeadm
    }
}

impl Kubeadm<'_> {
    /// As `kubeadm upgrade apply` does. A kubeadm will not join a cluster that is over one minor older.
    pub fn upload_configuration(&self, version: &str) {
        self.init_phase(version, &["upload-config", "all"]);
    }

    /// Joins as a new machine with this minor's kubeadm and kubelet.
    pub fn join(&self, minor: &str) -> Joined {
        reset();
        let token = json!({ "token": TOKEN, "apiServerEndpoint": endpoint(), "unsafeSkipCAVerification": true });
        let config = json!({
            "nodeRegistration": registration(NAME), "discovery": { "bootstrapToken": token },
            // For how long kubeadm 1.33 looks for the Node. Its default is a minute.
            "timeouts": { "kubernetesAPICall": "15s" },
        });
        let config = write("join.yaml", document("JoinConfiguration", config).to_string());
        let mut kubeadm = Process::start("kubeadm", command(minor).args(["join", "--config"]).arg(config));
        until("kubeadm starts the kubelet", || {
            assert_eq!(kubeadm.ended(), None, "{}", kubeadm.log());
            path("restarted").exists()
        });
        let kubelet = start_kubelet(minor);
        Joined { status: kubeadm.wait(), output: kubeadm.log(), kubelet }
    }

    fn init_phase(&self, version: &str, phase: &[&str]) {
        reset();
        let init = json!({
            "nodeRegistration": registration(CONTROL_PLANE), "bootstrapTokens": [{ "token": TOKEN }],
            "localAPIEndpoint": { "advertiseAddress": "192.0.2.1" },
        });
        let cluster = json!({ "kubernetesVersion": version, "controlPlaneEndpoint": endpoint() });
        let documents =
            [document("InitConfiguration", init), document("ClusterConfiguration", cluster), kubelet::configuration()];
        let config = write("init.yaml", documents.map(|document| format!("---\n{document}\n")).concat());
        let mut kubeadm = command(OLD);
        kubeadm.args(["init", "phase"]).args(phase).arg("--config").arg(config);
        output_of(kubeadm.arg("--kubeconfig").arg(&self.lab.kubeconfig));
    }
}

/// Forgets the last run of kubeadm. Both directories are the lab's private ones by now.
fn reset() {
    for state in ["/etc/kubernetes", "/var/lib/kubelet"] {
        _ = fs::remove_dir_all(state);
    }
    for file in ["restarted", "logs/kubeadm"] {
        _ = fs::remove_file(path(file));
    }
}

/// As the systemd unit in kubeadm's packages does.
fn start_kubelet(minor: &str) -> Process {
    let flags = fs::read_to_string("/var/lib/kubelet/kubeadm-flags.env").unwrap();
    let mut kubelet = Command::new(tool(&format!("kubernetes/{minor}/kubelet")));
    kubelet.args(flags.split('"').nth(1).unwrap().split_whitespace()).args([
        "--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf",
        "--kubeconfig=/etc/kubernetes/kubelet.conf",
        "--config=/var/lib/kubelet/config.yaml",
    ]);
    Process::start(&format!("kubelet-{minor}"), kubelet.args(["--node-ip", ADDRESS]))
}

/// kubeadm writes under /etc and calls systemctl. It gets a private layer over the one and a stand-in for the other.
fn shield_the_host() {
    for layer in ["etc/upper", "etc/work"] {
        fs::create_dir_all(path(layer)).unwrap();
    }
    write("etc/upper/hosts", format!("127.0.0.1 localhost\n{ADDRESS} {NAME}\n"));
    let layers = format!("lowerdir=/etc,upperdir={ROOT}/etc/upper,workdir={ROOT}/etc/work");
    output_of(Command::new("mount").args(["-t", "overlay", "lab", "-o", &layers, "/etc"]));
    let systemctl = write("init/systemctl", format!("#!/bin/sh\n[ \"$1\" != restart ] || : >{ROOT}/restarted\n"));
    fs::set_permissions(systemctl, fs::Permissions::from_mode(0o755)).unwrap();
}

fn command(minor: &str) -> Command {
    let mut command = Command::new(tool(&format!("kubernetes/{minor}/kubeadm")));
    command.env("PATH", path("init"));
    command
}

fn document(kind: &str, fields: Value) -> Value {
    with(fields, json!({ "apiVersion": "kubeadm.k8s.io/v1beta4", "kind": kind }))
}

/// The preflight checks are about the host, which is not set up as a node.
fn registration(name: &str) -> Value {
    json!({ "name": name, "criSocket": format!("unix://{SOCKET}"), "ignorePreflightErrors": ["all"] })
}

fn endpoint() -> String {
    format!("{BALANCER}:6443")
}
