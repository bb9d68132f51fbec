//! What the guard is compared with, and the reviews that all of them are sent.

use std::{env, fs, path::PathBuf, process::Command};

use serde_json::{Value, json};

use crate::{
    fleet::{Bench, SUBJECT, name, realistic},
    lab::{
        self,
        api::Api,
        guard::WEBHOOKS,
        nodes::with,
        pods::PODS,
        process::{Process, tool},
        versions::{self, OLD, OLD_MINUS_3},
        wait::until,
    },
    servers::FLOOR,
};

pub const OPA: &str = "127.0.0.1:9502";
const REVIEWS: [&str; 2] = ["pod-binding.json", "node-create.json"];

/// The guard's decision, for a settled view in taint mode.
const REGO: &str = r#"package system

main := {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": object.union({"uid": input.request.uid}, verdict)}

default verdict := {"allowed": true}

verdict := {"allowed": false, "status": {"code": 403, "message": "the node is held"}} if {
	input.request.kind.kind == "Binding"
	outside(data.nodes[input.request.object.target.name].minor)
}

verdict := {"allowed": true, "patchType": "JSONPatch", "patch": base64.encode(json.marshal(patch))} if {
	input.request.kind.kind == "Node"
	not exempt
	outside(to_number(split(input.request.object.status.nodeInfo.kubeletVersion, ".")[1]))
	patch := [{"op": "add", "path": "/spec/taints", "value": [{"key": "kubelet-version-skew", "value": "join", "effect": "NoSchedule"}]}]
}

exempt if input.request.object.metadata.labels["node-role.kubernetes.io/control-plane"]
exempt if input.request.object.metadata.labels["kube-skew-guard/exempt"] == "true"

outside(minor) if minor > data.window.max
outside(minor) if minor < data.window.min
"#;

/// This program as one of its servers.
pub fn own_server(address: &str, arguments: &[&str]) -> Process {
    let server = Process::start(arguments[0], Command::new(env::current_exe().unwrap()).args(arguments));
    until("the server answers", || Api::unverified(address).get("/").status != 0);
    server
}

pub fn floor() -> Process {
    own_server(FLOOR, &["--floor"])
}

pub fn opa(nodes: usize) -> Process {
    let nodes: Value = (0..nodes).map(|number| (name(number), json!({ "minor": versions::number_of(OLD) }))).collect();
    let data = lab::write(
        "opa/data.json",
        json!({ "nodes": nodes, "window": { "min": versions::number_of(OLD_MINUS_3), "max": versions::number_of(OLD) } })
            .to_string(),
    );
    let mut command = Command::new(tool("bin/opa"));
    command
        .args(["run", "--server", "--log-level=error", "--skip-version-check", "--addr", OPA])
        .current_dir(lab::ROOT);
    command.args(["--tls-cert-file=apiserver.crt", "--tls-private-key-file=apiserver.key"]);
    let server = Process::start("opa", command.arg(lab::write("opa/policy.rego", REGO)).arg(data));
    until("OPA answers", || Api::unverified(OPA).get("/health").is_ok());
    server
}

impl Bench {
    /// A copy of one of the guard's webhook configurations that calls the floor instead. Returns its path.
    pub fn floor_webhook(&self, original: &str, route: &str, change: Value) -> String {
        let mut copy = self.api.read(original);
        copy["metadata"] = json!({ "name": "floor" });
        let ca = k8s_openapi::ByteString(self.lab.ca.pem.clone().into_bytes());
        let client = json!({
            "clientConfig": { "service": null, "url": format!("https://{FLOOR}{route}"), "caBundle": ca },
            "objectSelector": null,
        });
        copy["webhooks"][0] = with(with(copy["webhooks"][0].take(), client), change);
        let collection = original.rsplit_once('/').unwrap().0;
        self.api.post(collection, &copy).assert_ok();
        format!("{collection}/floor")
    }

    /// Keeps a bind and a registration as the real apiserver sends them.
    pub fn record_reviews(&self) {
        let _floor = floor();
        let copies = [(WEBHOOKS[1], REVIEWS[0]), (WEBHOOKS[0], REVIEWS[1])]
            .map(|(original, name)| self.floor_webhook(original, &format!("/record/{name}"), json!({})));
        self.api.create_pod("recorded");
        until("both reviews are recorded", || {
            self.api.bind("recorded", SUBJECT);
            self.api.register(&realistic(0, 1));
            REVIEWS.iter().all(|name| fs::metadata(lab::path(name)).is_ok_and(|file| file.len() > 0))
        });
        self.api.delete(&format!("{PODS}/recorded")).assert_ok();
        copies.iter().for_each(|copy| self.api.delete(copy).assert_ok());
    }
}

/// The recorded bind and registration, or those in `SKEW_LAB_REVIEWS`.
pub fn reviews() -> [PathBuf; 2] {
    let directory = PathBuf::from(env::var_os("SKEW_LAB_REVIEWS").unwrap_or(lab::ROOT.into()));
    REVIEWS.map(|name| directory.join(name))
}
