use super::*;
use crate::policy::components::ComponentKind;

const PODS: &str = "/api/v1/namespaces/kube-system/pods";
const MINUTE: Duration = Duration::from_secs(60);
const TICK: Duration = Duration::from_secs(2);

/// A 1.33 apiserver, and one Node.
fn one_node() -> Scripted {
    let server = cluster(0);
    put(&server, &node("n", 33));
    server
}

fn run_pod(server: &Scripted, name: &str, image: &str) {
    let spec = json!({ "nodeName": "n", "containers": [{ "name": "main", "image": image }] });
    server.put(&format!("{PODS}/{name}"), json!({ "spec": spec, "status": { "phase": "Running" } }));
}

async fn outside(guard: &Guard, kind: ComponentKind) -> i64 {
    guard.metric(&format!("components_outside{{component=\"{}\"}}", kind.as_str())).await
}

fn messages(server: &Scripted) -> Vec<Value> {
    server.requests("POST /events").into_iter().map(|mut seen| seen.body["message"].take()).collect()
}

#[tokio::test(start_paused = true)]
async fn at_rest_it_makes_at_most_four_requests_a_minute_even_with_a_lagging_cloud_controller() {
    let server = one_node();
    run_pod(&server, "scheduler", "kube-scheduler:v1.33.4");
    let guard = Guard::start(&server).await;
    sleep(MINUTE).await;
    assert_eq!((guard.metric("components_watched").await, server.requests("kube-system/leases").len()), (1, 0));

    run_pod(&server, "cloud", "cloud-controller-manager:v1.31.0");
    sleep(MINUTE).await;
    let before = server.requests("kube-system").len();
    sleep(10 * MINUTE).await;
    let requests = server.requests("kube-system").len() - before;
    assert!(requests <= 40, "{requests} requests in ten minutes");
    assert_eq!((outside(&guard, ComponentKind::CloudControllerManager).await, messages(&server).len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_change_is_noticed_within_a_minute_even_if_the_watch_has_frozen() {
    let server = one_node();
    let guard = Guard::start(&server).await;
    sleep(2 * TICK).await;
    assert_eq!(guard.metric("components_watched").await, 1);
    server.interrupt(PODS, Fault::Freeze);
    sleep(TICK).await;
    run_pod(&server, "s", "kube-scheduler:v1.34.3");
    sleep(5 * TICK).await;
    assert_eq!(outside(&guard, ComponentKind::KubeScheduler).await, 0);
    sleep(MINUTE - 5 * TICK).await;
    assert_eq!(outside(&guard, ComponentKind::KubeScheduler).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_fleet_of_old_proxies_is_counted_whole_and_gets_few_events_however_it_churns() {
    let server = one_node();
    let name = |number: usize| format!("proxy-{number:03}");
    (0..200).for_each(|number| run_pod(&server, &name(number), "kube-proxy:v1.29.0"));
    let guard = Guard::start(&server).await;
    sleep(MINUTE).await;
    assert_eq!(outside(&guard, ComponentKind::KubeProxy).await, 200);
    for number in 0..100 {
        server.remove(&format!("{PODS}/{}", name(number)));
        sleep(2 * TICK).await;
    }
    assert_eq!((outside(&guard, ComponentKind::KubeProxy).await, messages(&server).len()), (100, 5));

    guard.draining.cancel();
    sleep(MOMENT).await;
    assert_eq!((outside(&guard, ComponentKind::KubeProxy).await, guard.metric("components_watched").await), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_pod_that_takes_over_the_lease_is_announced_again() {
    let server = one_node();
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/kube-scheduler";
    let give_lease_to = |holder: &str| server.put(lease, json!({ "spec": { "holderIdentity": holder } }));
    give_lease_to("other_1f");
    run_pod(&server, "s", "kube-scheduler:v1.34.3");
    let _running = Guard::start(&server).await;
    sleep(MINUTE).await;
    give_lease_to("s_2e");
    sleep(2 * MINUTE).await;
    let fact = "kube-scheduler 1.34 (pod s on n) is newer than kube-apiserver v1.33.0 at 192.0.2.1:6443";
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
        let (server, pattern) = (one_node(), format!("{verb} {PODS}"));
        server.always(&pattern, Answer::status(403));
        run_pod(&server, "s", "kube-scheduler:v1.34.3");
        let guard = Guard::start(&server).await;
        sleep(10 * MINUTE).await;
        assert!(server.requests(PODS).len() <= 22, "{verb}");
        assert_eq!(guard.metric("components_watched").await, 0);

        server.forget(&pattern);
        sleep(2 * MINUTE).await;
        assert_eq!(
            (guard.metric("components_watched").await, outside(&guard, ComponentKind::KubeScheduler).await),
            (1, 1)
        );
    }
}

#[tokio::test(start_paused = true)]
async fn only_components_are_kept_and_one_that_is_terminating_or_gone_is_not() {
    let server = one_node();
    let guard = Guard::start(&server).await;
    for (name, image) in [
        ("b", "kube-proxy:v1.33.4"),
        ("a", "kube-proxy:v1.33.4"),
        ("c", "kube-proxy:v1.33.4"),
        ("d", "coredns:v1.12.0"),
    ] {
        run_pod(&server, name, image);
    }
    let names = || guard.index.read().pods().unwrap().iter().map(|pod| &*pod.name).collect::<String>();
    sleep(TICK).await;
    assert_eq!(names(), "abc");
    let mut terminating = server.object(&format!("{PODS}/a")).unwrap();
    terminating["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    server.put(&format!("{PODS}/a"), terminating);
    server.remove(&format!("{PODS}/c"));
    sleep(MOMENT).await;
    assert_eq!(names(), "b");
}
