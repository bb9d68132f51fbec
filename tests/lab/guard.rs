//! The guard as the built binary, installed from its own manifests and running under its own account.

use std::{
    env,
    ops::{Deref, DerefMut},
    path::PathBuf,
    process::Command,
    time::Duration,
};

use serde_json::{Value, json};

use super::{
    ADMIN_TOKEN, BALANCER, Lab,
    api::Api,
    apiserver, balancer, kubeconfig,
    nodes::node,
    path,
    process::{Process, output_of},
    wait::{eventually, until, until_equal},
    write,
};

pub const NAMESPACE: &str = "/api/v1/namespaces/kube-skew-guard";
pub const HISTORY: &str = "/api/v1/namespaces/kube-skew-guard/configmaps/kube-skew-guard-history";
pub const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/kube-skew-guard/leases/kube-skew-guard";
pub const WEBHOOKS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/kube-skew-guard",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/kube-skew-guard",
];
/// Shorter than the default, to keep the tests short.
pub const GRACE: Duration = Duration::from_secs(3);

pub struct Guard {
    process: Process,
    pub number: u8,
    pub admin: Api,
    /// Straight to this replica's webhooks, as any pod could.
    pub webhook: Api,
}

/// `SKEW_LAB_BINARY`, or else the one that cargo built for the tests.
pub fn binary() -> PathBuf {
    let built = option_env!("CARGO_BIN_EXE_kube-skew-guard").map(Into::into);
    env::var_os("SKEW_LAB_BINARY").or(built).expect("SKEW_LAB_BINARY must name the guard's binary").into()
}

pub fn static_binary() -> PathBuf {
    let path = env::var_os("SKEW_LAB_STATIC_BINARY");
    path.expect("SKEW_LAB_STATIC_BINARY must name what scripts/static-binary.sh builds; scripts/test.sh sets it").into()
}

pub fn webhook_address(number: u8) -> String {
    format!("127.0.0.1:944{number}")
}

pub fn admin_port(number: u8) -> u16 {
    9080 + u16::from(number)
}

impl Lab {
    /// Installs the guard, starts one replica, and waits until it is guarding with a settled view.
    pub fn guard(&self, flags: &[&str]) -> Guard {
        self.install();
        self.first_replica(flags)
    }

    /// The same with two replicas, either of which can go without a call being lost.
    pub fn two_guards(&self, flags: &[&str]) -> [Guard; 2] {
        let guards = [self.guard(flags), self.replica(2, flags)];
        guards[1].wait_until_in_rotation();
        guards
    }

    pub fn install(&self) {
        let url = format!("https://{BALANCER}:8443");
        let mut manifests = self.command(binary());
        manifests.args(["manifests", "--url", &url]).current_dir(path(""));
        // It has no admission policies.
        if self.api.read("/version")["minor"] == "29" {
            manifests.arg("--unconfined");
        }
        self.install_from(&output_of(&mut manifests));
    }

    pub fn install_from(&self, manifests: &str) {
        self.apply(manifests);
        self.use_the_guards_account();
    }

    /// For the replicas that start from now on.
    pub fn use_the_guards_account(&self) {
        write("guard.token", self.guard_token(json!({})));
        kubeconfig("guard", &format!("{BALANCER}:6443"), json!({ "tokenFile": path("guard.token") }));
    }

    pub fn guard_token(&self, spec: Value) -> String {
        let request =
            self.api.post(&format!("{NAMESPACE}/serviceaccounts/kube-skew-guard/token"), &json!({ "spec": spec }));
        request.json()["status"]["token"].as_str().unwrap().to_owned()
    }

    pub fn first_replica(&self, flags: &[&str]) -> Guard {
        let guard = self.replica(1, flags);
        self.wait_until_called(&guard);
        guard.wait_until_settled();
        guard
    }

    /// Number 1, 2 or 3, ready.
    pub fn replica(&self, number: u8, flags: &[&str]) -> Guard {
        let guard = Guard::start(&mut Command::new(binary()), number, flags);
        guard.wait_until_ready();
        guard
    }

    /// Until every running apiserver calls both webhooks of this replica, which must be the only one. A guard at
    /// rest is called for no bind.
    pub fn wait_until_called(&self, guard: &Guard) {
        let apiservers = (1..=3).map(|number| Api::unverified(&apiserver::address(number)).with_token(ADMIN_TOKEN));
        for api in apiservers.filter(|api| api.get("/livez").status != 0) {
            let calls = || {
                ["nodes", "binds"].map(|w| guard.metric(&format!("review_duration_seconds_count{{webhook=\"{w}\"}}")))
            };
            let before = calls();
            until("the apiserver calls both webhooks", || {
                let warnings = api.post("/api/v1/nodes?dryRun=All", &node("probe", "v9.0.0")).warnings;
                let binding = json!({ "metadata": { "name": "probe" }, "target": { "name": "probe" } });
                api.post("/api/v1/namespaces/default/bindings?dryRun=All", &binding);
                // The canary calls the Node webhook too, so only the warning proves that this apiserver did.
                (calls()[1] > before[1] || !self.checks_binds())
                    && (!warnings.is_empty() || calls()[0] > before[0] + 1.0)
            });
        }
    }

    /// So that a call which does not reach the guard shows as an error.
    pub fn fail_closed(&self) {
        for webhook in WEBHOOKS {
            let patch = json!([
                { "op": "replace", "path": "/webhooks/0/failurePolicy", "value": "Fail" },
                { "op": "replace", "path": "/webhooks/0/timeoutSeconds", "value": 10 },
            ]);
            self.api.patch(webhook, &patch).assert_ok();
        }
    }

    pub fn published_view(&self) -> Value {
        let status = || self.api.read(&format!("{NAMESPACE}/configmaps/kube-skew-guard-status"));
        eventually("a view is published", || serde_json::from_str(status()["data"]["view.json"].as_str()?).ok())
    }

    pub fn published_address(&self, address: &str) -> Value {
        let view = self.published_view();
        view["apiservers"]
            .as_array()
            .unwrap()
            .iter()
            .find(|entry| entry["address"] == address)
            .cloned()
            .unwrap_or_default()
    }

    /// Messages of the Events with this reason about this node.
    pub fn events(&self, node: &str, reason: &str) -> Vec<String> {
        let path =
            format!("/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={node},reason={reason}");
        self.api.items(&path).iter().map(|event| event["message"].as_str().unwrap().to_owned()).collect()
    }
}

impl Guard {
    /// `command` runs the binary, perhaps through a wrapper. `flags` take the place of the lab's settings.
    pub fn start(command: &mut Command, number: u8, flags: &[&str]) -> Self {
        Self::start_with_default_grace(command.env("SKEW_GUARD_GRACE", format!("{}s", GRACE.as_secs())), number, flags)
    }

    pub fn start_with_default_grace(command: &mut Command, number: u8, flags: &[&str]) -> Self {
        let admin = format!("127.0.0.1:{}", admin_port(number));
        command.arg("serve").args(flags).current_dir(path("")).env("KUBECONFIG", path("guard.kubeconfig"));
        command.env("SKEW_GUARD_LISTEN", webhook_address(number)).env("SKEW_GUARD_ADMIN_LISTEN", &admin);
        command.env("SKEW_GUARD_SHUTDOWN_DELAY", "0s");
        for flag in flags.iter().filter_map(|flag| flag.strip_prefix("--")?.split('=').next()) {
            command.env_remove(format!("SKEW_GUARD_{}", flag.to_uppercase().replace('-', "_")));
        }
        let process = Process::start(&format!("guard-{number}"), command.env("HOSTNAME", format!("guard-{number}")));
        Self { process, number, admin: Api::plain(&admin), webhook: Api::unverified(&webhook_address(number)) }
    }

    pub fn wait_until_ready(&self) {
        until("the guard is ready", || self.admin.get("/readyz").is_ok());
    }

    pub fn wait_until_in_rotation(&self) {
        balancer::wait_until_in_rotation(&format!("guards/guard-{}", self.number));
    }

    #[track_caller]
    pub fn wait_until_settled(&self) {
        self.wait_for_metric("view{state=\"settled\"}", 1);
    }

    #[track_caller]
    pub fn wait_for_metric(&self, series: &str, value: u32) {
        until_equal(|| self.metric(series), f64::from(value));
    }

    /// `series` is written as in the scrape, without the prefix.
    #[track_caller]
    pub fn metric(&self, series: &str) -> f64 {
        let (scrape, prefix) = (self.admin.get("/metrics").text, format!("kube_skew_guard_{series} "));
        let value = scrape.lines().find_map(|line| line.strip_prefix(&prefix));
        value.unwrap_or_else(|| panic!("no {series} in {scrape}")).parse().unwrap()
    }

    /// The response to a review of this object's creation.
    pub fn review(&self, route: &str, object: &Value) -> Value {
        self.webhook.post(route, &review_of(object)).json()["response"].take()
    }
}

pub fn review_of(object: &Value) -> Value {
    let request = json!({
        "uid": "review-1", "kind": { "group": "", "version": "v1", "kind": object["kind"] }, "operation": "CREATE",
        "name": object["metadata"]["name"], "namespace": "default", "dryRun": false, "object": object,
    });
    json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request })
}

impl Deref for Guard {
    type Target = Process;

    fn deref(&self) -> &Process {
        &self.process
    }
}

impl DerefMut for Guard {
    fn deref_mut(&mut self) -> &mut Process {
        &mut self.process
    }
}
