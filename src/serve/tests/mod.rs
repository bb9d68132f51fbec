//! One replica that leads, in process, over a stand-in for the apiservers and on a paused clock.

mod binds;
mod joins;
mod observing;
mod writes;

use std::{sync::Arc, time::Duration};

use axum::{Router, body::Body};
use http_body_util::BodyExt;
use serde_json::{Value, json};
use tokio::{sync::watch, task::JoinSet, time::sleep};
use tower::ServiceExt;

use super::{
    controller::{publish::Publisher, reconcile::Reconciler},
    metrics::Metrics,
    webhook,
    webhook::refusals::Refusals,
};
use crate::{
    api::scripted::{Answer, Fault, Scripted},
    feed::{Observer, apiservers::Discovery},
    policy::{fixtures::TIMING, settings::Policy},
};

const NODES: &str = "/api/v1/nodes";
const STATUS: &str = "/api/v1/namespaces/guard/configmaps/kube-skew-guard-status";
const SLICE: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices/kubernetes";
const EKS_POOL: &str = "eks.amazonaws.com/nodegroup";
/// Long enough for whatever is due now.
const MOMENT: Duration = Duration::from_millis(100);

/// Stops when dropped.
struct Guard {
    observer: Arc<Observer>,
    metrics: Arc<Metrics>,
    router: Router,
    _tasks: JoinSet<()>,
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn version(minor: u16) -> Answer {
    Answer::json(json!({ "gitVersion": format!("v1.{minor}.0") }))
}

fn list_apiservers(server: &Scripted, numbers: &[u8]) {
    let endpoints: Vec<_> =
        numbers.iter().map(|number| json!({ "addresses": [format!("192.0.2.{number}")] })).collect();
    server.put(SLICE, json!({ "addressType": "IPv4", "endpoints": endpoints, "ports": [{ "port": 6443 }] }));
}

/// One 1.33 apiserver, and this many good workers.
fn cluster(workers: usize) -> Scripted {
    let server = Scripted::new();
    server.always("/version", version(33));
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

fn just_created(mut node: Value) -> Value {
    node["metadata"]["creationTimestamp"] = json!(jiff::Timestamp::now());
    node
}

fn put(server: &Scripted, node: &Value) {
    server.put(&format!("{NODES}/{}", node["metadata"]["name"].as_str().unwrap()), node);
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

impl Guard {
    async fn start(server: &Scripted) -> Self {
        Self::with(server, Policy::default()).await
    }

    async fn with(server: &Scripted, policy: Policy) -> Self {
        let (client, mut tasks) = (server.client(), JoinSet::new());
        let observer =
            Arc::new(Observer::new(&client, policy, &Discovery { timing: TIMING, named: Vec::new() }).unwrap());
        let (metrics, refusals) = (Arc::new(Metrics::new().unwrap()), Arc::new(Refusals::default()));
        let reconciler = Reconciler::new(&client, observer.clone(), metrics.clone()).unwrap();
        let publisher = Publisher {
            client: client.clone(),
            namespace: "guard".into(),
            identity: "leader".into(),
            observer: observer.clone(),
            canary: watch::Sender::default().subscribe(),
            refused_machines: Box::new(|| 0),
        };
        tasks.spawn(observer.clone().run("guard".into()));
        tasks.spawn(refusals.clone().keep_events(client.clone(), metrics.clone()));
        tasks.spawn(async move { _ = tokio::join!(reconciler.run(), publisher.run()) });
        let router = webhook::router(&client, observer.clone(), metrics.clone(), refusals).unwrap();
        sleep(MOMENT).await;
        Self { observer, metrics, router, _tasks: tasks }
    }

    async fn review(&self, route: &str, object: &Value, dry_run: bool) -> Value {
        let request = json!({
            "uid": "1", "kind": { "kind": object["kind"] }, "operation": "CREATE", "dryRun": dry_run,
            "name": object["metadata"]["name"], "namespace": "default", "object": object,
        });
        let review = json!({ "apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request });
        let request = http::Request::post(route).body(Body::from(review.to_string())).unwrap();
        let body = self.router.clone().oneshot(request).await.unwrap().into_body().collect().await.unwrap();
        serde_json::from_slice::<Value>(&body.to_bytes()).unwrap()["response"].take()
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
        self.observer.look().window().map(|window| window.max.minor)
    }
}
