//! A real kubelet over a real containerd, which needs root.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use serde_json::{Value, json};

use super::{
    BALANCER, Lab, ROOT, isolation, kubeconfig,
    nodes::with,
    path,
    process::{Process, output_of, tool, tools},
    wait::until,
    write,
};

pub const IMAGE: &str = "lab.test/busybox:1";
pub const ADDRESS: &str = "192.0.2.50";
pub const NAME: &str = "machine";
pub(super) const SOCKET: &str = "/run/containerd/containerd.sock";

/// A container runtime with one image, which sleeps.
pub struct Machine {
    _containerd: Process,
    kubeconfig: PathBuf,
}

impl Lab {
    pub fn machine(&self) -> Machine {
        shield_the_host();
        let (certificate, key) = self.ca.issue(&format!("system:node:{NAME}"), "system:nodes", &[]);
        let user =
            json!({ "client-certificate": write("kubelet.crt", certificate), "client-key": write("kubelet.key", key) });
        let machine =
            Machine { _containerd: containerd(), kubeconfig: kubeconfig("kubelet", &format!("{BALANCER}:6443"), user) };
        until("containerd answers", || ctr().arg("version").output().unwrap().status.success());
        machine.import(&busybox_image());
        machine
    }
}

impl Machine {
    pub fn import(&self, archive: &Path) {
        output_of(ctr().args(["images", "import", "--snapshotter=native"]).arg(archive));
    }

    /// Gives the one image another name.
    pub fn tag(&self, name: &str) {
        output_of(ctr().args(["images", "tag", IMAGE, name]));
    }

    pub fn kubelet(&self, minor: &str) -> Process {
        let open = json!({
            "authentication": { "webhook": { "enabled": false }, "anonymous": { "enabled": true } },
            "authorization": { "mode": "AlwaysAllow" },
        });
        let config = with(configuration(), open);
        let mut command = Command::new(tool(&format!("kubernetes/{minor}/kubelet")));
        command
            .arg("--config")
            .arg(write("kubelet.json", config.to_string()))
            .arg("--kubeconfig")
            .arg(&self.kubeconfig);
        Process::start("kubelet", command.args(["--hostname-override", NAME, "--node-ip", ADDRESS]))
    }
}

/// What lets a kubelet run in the lab without managing the host.
pub(super) fn configuration() -> Value {
    json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration",
        "containerRuntimeEndpoint": format!("unix://{SOCKET}"), "cgroupDriver": "cgroupfs",
        "cgroupsPerQOS": false, "enforceNodeAllocatable": ["none"], "failSwapOn": false, "oomScoreAdj": 0, "maxOpenFiles": 4096,
        "makeIPTablesUtilChains": false, "resolvConf": "", "localStorageCapacityIsolation": false,
        "evictionHard": { "memory.available": "1Mi" }, "imageGCHighThresholdPercent": 100,
        "nodeStatusUpdateFrequency": "2s", "syncFrequency": "5s",
    })
}

fn ctr() -> Command {
    let mut command = Command::new(tool("bin/ctr"));
    command.args(["--address", SOCKET, "--namespace=k8s.io", "--connect-timeout=1s"]);
    command
}

/// A kubelet writes under /var and sets kernel tunables that no namespace covers.
fn shield_the_host() {
    isolation::mount_tmpfs("/var/lib");
    isolation::mount_tmpfs("/var/log");
    let tunables = [
        "vm/overcommit_memory",
        "vm/panic_on_oom",
        "kernel/panic",
        "kernel/panic_on_oops",
        "kernel/keys/root_maxkeys",
        "kernel/keys/root_maxbytes",
    ];
    for tunable in tunables {
        let real = Path::new("/proc/sys").join(tunable);
        if let Ok(value) = fs::read(&real) {
            output_of(Command::new("mount").arg("--bind").arg(write(&format!("tunables/{tunable}"), value)).arg(real));
        }
    }
}

fn containerd() -> Process {
    let ipam = json!({ "type": "host-local", "subnet": "203.0.113.0/24", "routes": [{ "dst": "0.0.0.0/0" }] });
    let bridge = json!({ "type": "bridge", "bridge": "pods", "isGateway": true, "ipam": ipam });
    write("cni/lab.conflist", json!({ "cniVersion": "0.4.0", "name": "lab", "plugins": [bridge] }).to_string());
    // Moves each container's cgroup under the lab's own, which is removed afterwards.
    let script = format!(
        "#!/bin/sh\n[ ! -f config.json ] || sed -i 's|\"cgroupsPath\":\"/k8s.io|\"cgroupsPath\":\"/{}|' config.json\nexec '{}' \"$@\"\n",
        isolation::cgroup_name(),
        tool("bin/runc").display()
    );
    let runc = write("runc", script);
    fs::set_permissions(&runc, fs::Permissions::from_mode(0o755)).unwrap();
    let (tools, runc) = (tools().display().to_string(), runc.display());
    let config = format!(
        r#"version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "{IMAGE}"
  restrict_oom_score_adj = true
  disable_apparmor = true
  cni = {{ bin_dir = "{tools}/cni", conf_dir = "{ROOT}/cni" }}
[plugins."io.containerd.grpc.v1.cri".containerd]
  snapshotter = "native"
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {{ BinaryName = "{runc}" }}
"#
    );
    Process::start(
        "containerd",
        Command::new(tool("bin/containerd")).arg("--config").arg(write("containerd.toml", config)),
    )
}

/// In the format of `docker save`.
fn busybox_image() -> PathBuf {
    fs::set_permissions(
        write("layer/busybox", fs::read(tool("bin/busybox")).unwrap()),
        fs::Permissions::from_mode(0o755),
    )
    .unwrap();
    let tar = |directory: &str, archive: &Path| {
        output_of(Command::new("tar").arg("-C").arg(path(directory)).arg("-cf").arg(archive).arg("."))
    };
    let layer = write("image/layer.tar", "");
    tar("layer", &layer);
    let digest = output_of(Command::new("sha256sum").arg(&layer));
    let config = json!({
        "os": "linux", "architecture": if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
        "config": { "Entrypoint": ["/busybox", "sleep", "86400"] },
        "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", &digest[..64])] },
    });
    write("image/config.json", config.to_string());
    write(
        "image/manifest.json",
        json!([{ "Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"] }]).to_string(),
    );
    tar("image", &path("busybox.tar"));
    path("busybox.tar")
}
