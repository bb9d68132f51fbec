//! Whole replicas, in process, over a stand-in for the apiservers and on a paused clock.

mod at_rest;
mod bind_switch;
mod binds;
mod breaker;
mod components;
mod control_plane;
mod history;
mod joins;
mod observing;
mod pools;
mod staleness;
mod writes;

use std::time::Duration;

use axum::{Router, body::Body};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::time::sleep;
use tower::ServiceExt;

use super::{canary, guard::Guard, tls::secret::SelfIssued};
use crate::{
    api::{
        Client,
        scripted::{Answer, Fault, Scripted},
    },
    index::{Discovery, Purpose, Settings},
    policy::{
        fixtures::TIMING,
        settings::{JoinLimit, Mode, Policy},
    },
    stored::pause::Pause,
};

const NODES: &str = "/api/v1/nodes";
const STATUS: &str = "/api/v1/namespaces/guard/configmaps/kube-skew-guard-status";
const SLICE: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const WEBHOOKS: [&str; 2] = [
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/kube-skew-guard",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/kube-skew-guard",
];
const KARPENTER_POOL: &str = "karpenter.sh/nodepool";
const EKS_POOL: &str = "eks.amazonaws.com/nodegroup";
/// Long enough for whatever is due now.
const MOMENT: Duration = Duration::from_millis(100);

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn holding_up_to(limit: u32) -> Policy {
    Policy { max_join_holds: JoinLimit::Count(limit), ..Policy::default() }
}

fn version(minor: u16) -> Answer {
    Answer::json(json!({ "gitVersion": format!("v1.{minor}.0") }))
}

fn list_apiservers(server: &Scripted, numbers: &[u8]) {
    let endpoints: Vec<_> =
        numbers.iter().map(|number| json!({ "addresses": [format!("192.0.2.{number}")] })).collect();
    server.put(SLICE, json!({ "metadata": { "labels": { "kubernetes.io/service-name": "kubernetes" } }, "addressType": "IPv4", "endpoints": endpoints, "ports": [{ "port": 6443 }] }));
}

/// One 1.33 apiserver, and this many good workers.
fn cluster(workers: usize) -> Scripted {
    let server = Scripted::new();
    server.always("/version", version(33));
    server.always("dryRun=All", Answer::json(json!({})).header("warning", canary::ANSWER));
    for webhook in WEBHOOKS {
        server.put(webhook, json!({ "webhooks": [{ "clientConfig": { "url": "https://guard.example" } }] }));
    }
    list_apiservers(&server, &[1]);
    (0..workers).for_each(|number| put(&server, &node(&format!("good-{number}"), 33)));
    server
}

fn node(name: &str, minor: u16) -> Value {
    let status = json!({ "conditions": [{ "type": "Ready", "status": "True" }], "nodeInfo": { "kubeletVersion": format!("v1.{minor}.0") } });
    json!({ "kind": "Node", "metadata": { "name": name, "uid": name }, "status": status })
}

fn labelled(mut node: Value, key: &str) -> Value {
    node["metadata"]["labels"][key] = json!("a");
    node
}

fn just_created(server: &Scripted, mut node: Value) -> Value {
    node["metadata"]["creationTimestamp"] = json!(server.now());
    node
}

fn put(server: &Scripted, node: &Value) {
    server.put(&format!("{NODES}/{}", node["metadata"]["name"].as_str().unwrap()), node);
}

fn pause(server: &Scripted, pause: Pause) {
    annotate(server, &Pause::patch(Some(&pause)));
}

fn annotate(server: &Scripted, patch: &Value) {
    let mut status = server.object(STATUS).unwrap();
    json_patch::merge(&mut status, patch);
    server.put(STATUS, status);
}

/// The value of its first taint: `join`, `running`, or nothing.
fn hold(server: &Scripted, name: &str) -> String {
    let node = server.object(&format!("{NODES}/{name}")).unwrap();
    node["spec"]["taints"][0]["value"].as_str().unwrap_or_default().to_owned()
}

fn events(server: &Scripted, reason: &str) -> Vec<String> {
    let created = server.requests("POST /events").into_iter().filter(|seen| seen.body["reason"] == reason);
    created.map(|seen| seen.body["message"].as_str().unwrap().to_owned()).collect()
}

async fn call(router: &Router, request: http::Request<Body>) -> String {
    let body = router.clone().oneshot(request).await.unwrap().into_body().collect().await.unwrap();
    String::from_utf8(body.to_bytes().into()).unwrap()
}

/// A family of metrics is served only once it has a series.
pub async fn scrape_with_every_series() -> String {
    let guard = Guard::start(&cluster(1)).await;
    guard.join(&labelled(node("early", 34), KARPENTER_POOL)).await;
    guard.scrape().await
}

impl Guard {
    pub async fn start(server: &Scripted) -> Self {
        Self::with(server, Policy::default()).await
    }

    async fn with(server: &Scripted, policy: Policy) -> Self {
        Self::named(server, "leader", policy).await
    }

    async fn named(server: &Scripted, identity: &str, policy: Policy) -> Self {
        let guard = Self::with_issuer(&server.client(), identity, policy, None);
        sleep(MOMENT).await;
        guard
    }

    pub fn with_issuer(client: &Client, identity: &str, policy: Policy, issuer: Option<SelfIssued>) -> Self {
        let discovery = Discovery { timing: TIMING, named: Vec::new() };
        let purpose = Purpose::Guard { rest_after: seconds(120) };
        let settings = Settings { purpose, policy, discovery, server: client.server() };
        Self::new(client, "guard", identity, settings, Default::default(), issuer).unwrap()
    }

    async fn review(&self, route: &str, object: &Value, dry_run: bool) -> Value {
        let request = json!({
            "uid": "1", "kind": { "kind": object["kind"] }, "operation": "CREATE", "dryRun": dry_run,
            "name": object["metadata"]["name"], "namespace": "default", "object": object,
        });
        let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request });
        let request = http::Request::post(route).body(Body::from(review.to_string())).unwrap();
        let body = call(&self.webhooks, request).await;
        serde_json::from_str::<Value>(&body).unwrap()["response"].take()
    }

    /// `ok`, `held`, `denied` and so on.
    async fn join(&self, node: &Value) -> String {
        self.review("/nodes", node, false).await["auditAnnotations"]["decision"].as_str().unwrap().to_owned()
    }

    /// Of the pod `p`.
    async fn bind(&self, node: &str) -> Value {
        let binding = json!({ "kind": "Binding", "metadata": { "name": "p" }, "target": { "name": node } });
        self.review("/binds", &binding, false).await
    }

    fn newest_kubelet(&self) -> Option<u16> {
        self.index.read().view().window().map(|window| window.max.minor)
    }

    async fn scrape(&self) -> String {
        call(&self.admin, http::Request::get("/metrics").body(Body::empty()).unwrap()).await
    }

    /// `series` is without the prefix, and with its labels.
    async fn metric(&self, series: &str) -> i64 {
        let (scrape, start) = (self.scrape().await, format!("kube_skew_guard_{series} "));
        let value = scrape.lines().find_map(|line| line.strip_prefix(&start));
        value.unwrap_or_else(|| panic!("no {series} in {scrape}")).parse().unwrap()
    }
}
