//! Real kube-apiservers, each with its own address and host name, over the one etcd.

use std::{
    ops::{Deref, DerefMut},
    process::Command,
};

use serde_json::json;

use super::{
    ADMIN_TOKEN, BALANCER, Lab, ROOT,
    api::Api,
    balancer,
    pki::Authority,
    process::{Process, tool},
    wait::until,
    write,
};

/// That of the Service `kubernetes`.
pub const SERVICE_ADDRESS: &str = "198.51.100.1";
/// With this, SIGTERM takes an apiserver out of the EndpointSlice, and it serves on until it is killed.
pub const DRAINS_FOR_LONG: &str = "--shutdown-delay-duration=10m";
pub const SLICE: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const LEASES: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";

pub struct Apiserver {
    process: Process,
    number: u8,
    flags: Vec<String>,
    /// As the admin, straight to this apiserver.
    pub api: Api,
}

pub(super) fn write_credentials(ca: &Authority) {
    let hosts = ["kubernetes.default.svc", "127.0.0.1", "::1", BALANCER, SERVICE_ADDRESS];
    let (certificate, key) = ca.issue("kube-apiserver", "lab", &hosts);
    write("ca.crt", &ca.pem);
    write("apiserver.crt", certificate);
    write("apiserver.key", key);
    write("tokens.csv", format!("{ADMIN_TOKEN},admin,admin,system:masters\n"));
}

pub fn address(number: u8) -> String {
    format!("192.0.2.{number}:6443")
}

impl Lab {
    /// Number 1, 2 or 3, ready behind the balancer.
    pub fn apiserver(&self, number: u8, minor: &str) -> Apiserver {
        self.apiserver_with(number, minor, &[])
    }

    /// Later flags override the lab's.
    pub fn apiserver_with(&self, number: u8, minor: &str, flags: &[&str]) -> Apiserver {
        let flags: Vec<String> = flags.iter().map(|flag| flag.to_string()).collect();
        // The certificate names no apiserver's own address, so that the guard has to ask under the service name.
        let api = Api::unverified(&address(number)).with_token(ADMIN_TOKEN);
        let mut apiserver = Apiserver { process: launch(number, minor, &flags), number, flags, api };
        apiserver.wait_until_ready();
        // The controller-manager would make it, and no pod is admitted without it.
        for namespace in ["default", "kube-system"] {
            let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts");
            until("there is a default account", || {
                [201, 409].contains(&apiserver.api.post(&path, &json!({ "metadata": { "name": "default" } })).status)
            });
        }
        apiserver
    }
}

impl Apiserver {
    /// Stops it gracefully if it is running, and starts it as this version.
    pub fn restart_as(&mut self, minor: &str) {
        if self.process.ended().is_none() {
            self.process.stop();
        }
        // Or the old process's place in the rotation would pass for the new one's.
        self.wait_until_out_of_rotation();
        self.process = launch(self.number, minor, &self.flags);
        self.wait_until_ready();
    }

    pub fn wait_until_out_of_rotation(&self) {
        balancer::wait_until_out_of_rotation(&self.balancer_name());
    }

    /// The balancer, the slice and the Lease each follow `/readyz` in their own time.
    fn wait_until_ready(&mut self) {
        until("the apiserver is ready", || {
            assert_eq!(self.process.ended(), None, "the apiserver has ended");
            self.api.get("/readyz").is_ok()
        });
        balancer::wait_until_in_rotation(&self.balancer_name());
        let shows = |path: &str, value: &str| self.api.get(path).text.contains(&format!("\"{value}\""));
        until("the apiserver has an identity Lease", || shows(LEASES, &format!("apiserver-{}", self.number)));
        if self.flag("--endpoint-reconciler-type=") != Some("none") {
            let own = format!("192.0.2.{}", self.number);
            until("the slice lists the apiserver", || shows(SLICE, self.flag("--advertise-address=").unwrap_or(&own)));
        }
    }

    fn balancer_name(&self) -> String {
        format!("apiservers/apiserver-{}", self.number)
    }

    fn flag(&self, prefix: &str) -> Option<&str> {
        self.flags.iter().find_map(|flag| flag.strip_prefix(prefix))
    }
}

fn launch(number: u8, minor: &str, flags: &[String]) -> Process {
    let mut command = Command::new("unshare");
    // An identity Lease is named after the host.
    command.args(["--uts", "sh", "-c", "hostname \"$0\" && exec \"$@\"", &format!("apiserver-{number}")]);
    command.arg(tool(&format!("kubernetes/{minor}/kube-apiserver"))).current_dir(ROOT);
    command.args([format!("--bind-address=192.0.2.{number}"), format!("--advertise-address=192.0.2.{number}")]);
    command.args([
        "--tls-cert-file=apiserver.crt",
        "--tls-private-key-file=apiserver.key",
        "--client-ca-file=ca.crt",
        "--token-auth-file=tokens.csv",
        "--anonymous-auth=false",
        "--authorization-mode=Node,RBAC",
        "--service-account-issuer=https://kubernetes.default.svc",
        "--service-account-key-file=apiserver.crt",
        "--service-account-signing-key-file=apiserver.key",
        "--enable-admission-plugins=NodeRestriction",
        // Only a controller-manager would take the not-ready taint off again.
        "--disable-admission-plugins=TaintNodesByCondition",
        // Reaches a Service's pods with no kube-proxy.
        "--enable-aggregator-routing",
        "--shutdown-send-retry-after",
        "--shutdown-watch-termination-grace-period=1s",
    ]);
    // A later one of these would add to the first.
    for (name, value) in
        [("--service-cluster-ip-range=", "198.51.100.0/24"), ("--etcd-servers=", "http://127.0.0.1:2379")]
    {
        if !flags.iter().any(|flag| flag.starts_with(name)) {
            command.arg(format!("{name}{value}"));
        }
    }
    Process::start(&format!("apiserver-{number}"), command.args(flags))
}

impl Deref for Apiserver {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Apiserver {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
