//! Snapshots of the lab's etcd, and a second etcd.

use std::{fs, process::Command};

use super::{
    Lab, path,
    process::{Process, output_of, tool},
    start_etcd,
};

/// Makes an apiserver keep its Events in `etcd_for_events`, as kops does.
pub const EVENTS_APART: &str = "--etcd-servers-overrides=/events#http://127.0.0.1:2479";
/// Makes an apiserver serve `etcd_for_a_copy`.
pub const COPY: &str = "--etcd-servers=http://127.0.0.1:2479";

pub fn etcd_for_events() -> Process {
    second_etcd()
}

fn second_etcd() -> Process {
    let mut etcd = Command::new(tool("bin/etcd"));
    etcd.arg("--data-dir").arg(path("second-etcd")).args([
        "--listen-client-urls=http://127.0.0.1:2479",
        "--advertise-client-urls=http://127.0.0.1:2479",
        "--listen-peer-urls=http://127.0.0.1:2480",
        "--log-level=error",
    ]);
    Process::start("second-etcd", &mut etcd)
}

impl Lab {
    pub fn save_snapshot(&self) {
        output_of(Command::new(tool("bin/etcdctl")).args(["snapshot", "save"]).arg(path("snapshot.db")));
    }

    /// Another cluster's, made from the snapshot.
    pub fn etcd_for_a_copy(&self) -> Process {
        restore_to("second-etcd");
        second_etcd()
    }

    /// Without `--bump-revision`, so resource versions go back. Running apiservers keep their caches.
    pub fn restore_snapshot(&mut self) {
        restore_to("restored");
        self.etcd.kill();
        fs::remove_dir_all(path("etcd")).unwrap();
        fs::rename(path("restored"), path("etcd")).unwrap();
        self.etcd = start_etcd();
    }
}

fn restore_to(directory: &str) {
    let mut restore = Command::new(tool("bin/etcdutl"));
    output_of(restore.args(["snapshot", "restore"]).arg(path("snapshot.db")).arg("--data-dir").arg(path(directory)));
}
