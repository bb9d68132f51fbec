//! A real `kubeadm join` of the lab's machine. The control plane is the lab's own, with what kubeadm would store in it.
//! To kubeadm, the lab's etcd is an external one.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{Command, ExitStatus},
};

use serde_json::{Value, json};

use super::{
    BALANCER, Lab, ROOT,
    kubelet::{self, ADDRESS, Machine, NAME, SOCKET},
    nodes::{node, with},
    path,
    pki::Authority,
    process::{Process, output_of, tool},
    versions::{OLD, minor_of},
    wait::until,
    write,
};

/// A joining machine reads `cluster-info` before it has any credentials.
pub const APISERVER_FLAGS: &[&str] = &["--enable-bootstrap-token-auth", "--anonymous-auth=true"];
const TOKEN: &str = "labtok.0123456789abcdef";
const CONTROL_PLANE: &str = "control-plane";
const COMPONENTS: [&str; 3] = ["kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const REPOSITORY: &str = "lab.test";

pub struct Kubeadm<'a> {
    lab: &'a Lab,
    machine: Machine,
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
        let signer =
            self.component("kube-controller-manager", minor_of(version), &[controllers, &signing[0], &signing[1]]);
        let address = json!({ "status": { "addresses": [{ "type": "InternalIP", "address": "192.0.2.1" }] } });
        self.api.register(&with(node(CONTROL_PLANE, version), address)).assert_ok();
        let kubeadm = Kubeadm { lab: self, machine, _controller_manager: signer };
        kubeadm.init_phase(version, &["mark-control-plane"]);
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

    /// Joins as a new worker with this minor's kubeadm and kubelet.
    pub fn join(&self, name: &str, minor: &str) -> Joined {
        reset();
        let node_ip = json!({ "kubeletExtraArgs": arguments(&[("node-ip", ADDRESS)]) });
        // For how long kubeadm 1.33 looks for the Node. Its default is a minute.
        let timeouts = json!({ "kubernetesAPICall": "15s" });
        self.run_join(minor, json!({ "nodeRegistration": with(registration(name), node_ip), "timeouts": timeouts }))
    }

    /// Joins as a control-plane machine of the version last uploaded, whose kubelet leaves the Node's addresses to a
    /// cloud controller. Its apiserver, controller-manager and scheduler run as static pods.
    pub fn join_control_plane(&self, version: &str) -> Joined {
        reset();
        copy_shared_keys();
        for component in COMPONENTS {
            self.machine.tag(&format!("{REPOSITORY}/{component}:{version}"));
        }
        // An apiserver names its identity Lease after the host, and kubeadm the Node.
        output_of(Command::new("hostname").arg(NAME));
        let cloud = json!({ "kubeletExtraArgs": arguments(&[("cloud-provider", "external")]) });
        let config = json!({
            "nodeRegistration": with(registration(NAME), cloud),
            "controlPlane": { "localAPIEndpoint": { "advertiseAddress": ADDRESS } },
        });
        self.run_join(minor_of(version), config)
    }

    fn run_join(&self, minor: &str, config: Value) -> Joined {
        let token = json!({ "token": TOKEN, "apiServerEndpoint": endpoint(), "unsafeSkipCAVerification": true });
        let config = with(config, json!({ "discovery": { "bootstrapToken": token } }));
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
        let cluster = cluster_configuration(version);
        let documents =
            [document("InitConfiguration", init), document("ClusterConfiguration", cluster), kubelet::configuration()];
        let config = write("init.yaml", documents.map(|document| format!("---\n{document}\n")).concat());
        fs::create_dir_all("/etc/kubernetes").unwrap();
        fs::copy(&self.lab.kubeconfig, "/etc/kubernetes/admin.conf").unwrap();
        // A kubeadm takes its own minor and the one before, and the lab has none before 1.32.
        output_of(
            command(minor_of(version).clamp("1.32", OLD))
                .args(["init", "phase"])
                .args(phase)
                .arg("--config")
                .arg(config),
        );
    }
}

/// What makes a new machine's control plane agree with the lab's own.
fn cluster_configuration(version: &str) -> Value {
    let [apiserver, controller_manager, scheduler] = COMPONENTS.map(|name| program_mounts(name, version));
    let apiserver_flags = [("bind-address", ADDRESS), ("service-account-issuer", "https://kubernetes.default.svc")];
    // The lab's other Nodes have no kubelet, and the default directory is outside the lab's private ones.
    let controller_flags = [("node-monitor-grace-period", "1h"), ("flex-volume-plugin-dir", "/var/lib/flex")];
    json!({
        "kubernetesVersion": version, "controlPlaneEndpoint": endpoint(), "imageRepository": REPOSITORY,
        "encryptionAlgorithm": "ECDSA-P256",
        "etcd": { "external": { "endpoints": ["http://127.0.0.1:2379"] } },
        "networking": { "serviceSubnet": "198.51.100.0/24" },
        "apiServer": { "extraVolumes": apiserver, "extraArgs": arguments(&apiserver_flags) },
        "controllerManager": { "extraVolumes": controller_manager, "extraArgs": arguments(&controller_flags) },
        "scheduler": { "extraVolumes": scheduler },
    })
}

/// Each image is only busybox under another name, so the program is mounted into it, with the host's loader.
fn program_mounts(name: &str, version: &str) -> Value {
    let mount = |name: &str, from: &Path, to: &str| json!({ "name": name, "hostPath": from, "mountPath": to, "readOnly": true });
    let program = tool(&format!("kubernetes/{}/{name}", minor_of(version)));
    let mut mounts = vec![mount("program", &program, &format!("/bin/{name}"))];
    for directory in ["/lib", "/lib64"] {
        if let Ok(real) = fs::canonicalize(directory) {
            mounts.push(mount(&directory[1..], &real, directory));
        }
    }
    mounts.into()
}

/// As an admin does who has not uploaded them. The lab signs tokens with its apiservers' key.
fn copy_shared_keys() {
    let lab_file = |name| fs::read_to_string(path(name)).unwrap();
    let front_proxy = Authority::new();
    let files = [
        ("ca.crt", lab_file("ca.crt")),
        ("ca.key", lab_file("ca.key")),
        ("sa.pub", lab_file("apiserver.crt")),
        ("sa.key", lab_file("apiserver.key")),
        ("front-proxy-ca.key", front_proxy.key_pem()),
        ("front-proxy-ca.crt", front_proxy.pem),
    ];
    fs::create_dir_all("/etc/kubernetes/pki").unwrap();
    for (name, contents) in files {
        fs::write(format!("/etc/kubernetes/pki/{name}"), contents).unwrap();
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
    Process::start(&format!("kubelet-{minor}"), &mut kubelet)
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
    json!({
        "name": name, "criSocket": format!("unix://{SOCKET}"),
        "ignorePreflightErrors": ["all"], "imagePullPolicy": "Never",
    })
}

fn arguments(flags: &[(&str, &str)]) -> Value {
    flags.iter().map(|(name, value)| json!({ "name": name, "value": value })).collect()
}

fn endpoint() -> String {
    format!("{BALANCER}:6443")
}
