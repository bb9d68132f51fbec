//! Over a stand-in apiserver, on a paused clock.

use serde_json::{Value, json};

use super::*;
use crate::{
    api::scripted::{Answer, Fault, Scripted},
    feed::apiservers::Discovery,
    policy::{fixtures::TIMING, settings::Policy},
};

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const MINUTE: Duration = Duration::from_secs(60);

/// Under a 1.33 apiserver, with one Node.
fn start(server: &Scripted) -> (Arc<ComponentWatch>, tokio::task::JoinHandle<()>) {
    server.always("/version", Answer::json(json!({ "gitVersion": "v1.33.4" })));
    server.put("/api/v1/nodes/n", json!({ "status": { "nodeInfo": { "kubeletVersion": "v1.33.4" } } }));
    let discovery = Discovery { timing: TIMING, named: Vec::new() };
    let observer = Arc::new(Observer::new(&server.client(), Policy::default(), &discovery).unwrap());
    tokio::spawn(observer.clone().run("guard".into()));
    let watch = Arc::new(ComponentWatch::new(&server.client(), observer, &Registry::new()).unwrap());
    let leader = watch.clone();
    (watch, tokio::spawn(async move { leader.run().await }))
}

fn run_pod(server: &Scripted, name: &str, image: &str) {
    let spec = json!({ "nodeName": "n", "containers": [{ "name": "main", "image": image }] });
    server.put(&format!("{PODS}/{name}"), json!({ "spec": spec, "status": { "phase": "Running" } }));
}

fn outside(watch: &ComponentWatch, kind: ComponentKind) -> i64 {
    watch.gauges.outside.with_label_values(&[kind.as_str()]).get()
}

fn messages(server: &Scripted) -> Vec<Value> {
    server.requests("POST /events").into_iter().map(|mut seen| seen.body["message"].take()).collect()
}

#[tokio::test(start_paused = true)]
async fn at_rest_it_makes_at_most_four_requests_a_minute_even_with_a_lagging_cloud_controller() {
    let server = Scripted::new();
    run_pod(&server, "scheduler", "kube-scheduler:v1.33.4");
    let (watch, _term) = start(&server);
    sleep(MINUTE).await;
    assert_eq!((watch.gauges.watched.get(), server.requests("leases").len()), (1, 0));

    run_pod(&server, "cloud", "cloud-controller-manager:v1.31.0");
    sleep(MINUTE).await;
    let before = server.requests("kube-system").len();
    sleep(10 * MINUTE).await;
    let requests = server.requests("kube-system").len() - before;
    assert!(requests <= 40, "{requests} requests in ten minutes");
    assert_eq!((outside(&watch, ComponentKind::CloudControllerManager), messages(&server).len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_change_is_noticed_within_a_minute_even_if_the_watch_has_frozen() {
    let server = Scripted::new();
    let (watch, _term) = start(&server);
    sleep(2 * TICK).await;
    assert_eq!(watch.gauges.watched.get(), 1);
    server.interrupt(PODS, Fault::Freeze);
    sleep(TICK).await;
    run_pod(&server, "s", "kube-scheduler:v1.34.3");
    sleep(5 * TICK).await;
    assert_eq!(outside(&watch, ComponentKind::KubeScheduler), 0);
    sleep(MINUTE - 5 * TICK).await;
    assert_eq!(outside(&watch, ComponentKind::KubeScheduler), 1);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_of_old_proxies_is_counted_whole_and_gets_few_events_however_it_churns() {
    let server = Scripted::new();
    let name = |number: usize| format!("proxy-{number:03}");
    (0..200).for_each(|number| run_pod(&server, &name(number), "kube-proxy:v1.29.0"));
    let (watch, term) = start(&server);
    sleep(MINUTE).await;
    assert_eq!(outside(&watch, ComponentKind::KubeProxy), 200);
    for number in 0..100 {
        server.remove(&format!("{PODS}/{}", name(number)));
        sleep(2 * TICK).await;
    }
    assert_eq!((outside(&watch, ComponentKind::KubeProxy), messages(&server).len()), (100, 5));

    term.abort();
    _ = term.await;
    assert_eq!((outside(&watch, ComponentKind::KubeProxy), watch.gauges.watched.get()), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_takes_over_the_lease_is_announced_again() {
    let server = Scripted::new();
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler";
    let give_lease_to = |holder: &str| server.put(lease, json!({ "spec": { "holderIdentity": holder } }));
    give_lease_to("other_1f");
    run_pod(&server, "s", "kube-scheduler:v1.34.3");
    let _running = start(&server);
    sleep(MINUTE).await;
    give_lease_to("s_2e");
    sleep(2 * MINUTE).await;
    let fact = "kube-scheduler 1.34 (pod s on n) is newer than kube-apiserver v1.33.4 at 192.0.2.100:6443";
    assert_eq!(
        messages(&server),
        [
            format!("{fact}; it does not hold the leader Lease, other does"),
            format!("{fact}; it holds the leader Lease")
        ]
    );
}

#[tokio::test(start_paused = true)]
async fn without_the_rights_it_asks_rarely_and_starts_once_it_has_them() {
    for verb in ["LIST", "WATCH"] {
        let (server, pattern) = (Scripted::new(), format!("{verb} {PODS}"));
        server.always(&pattern, Answer::status(403));
        run_pod(&server, "s", "kube-scheduler:v1.34.3");
        let (watch, _term) = start(&server);
        sleep(10 * MINUTE).await;
        assert!(server.requests(PODS).len() <= 22, "{verb}");
        assert_eq!(watch.gauges.watched.get(), 0);

        server.forget(&pattern);
        sleep(2 * MINUTE).await;
        assert_eq!((watch.gauges.watched.get(), outside(&watch, ComponentKind::KubeScheduler)), (1, 1));
    }
}
