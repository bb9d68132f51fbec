use super::*;
use crate::{feed::now, index::NextMachine};

fn in_pool(pool: &str, mut node: Value) -> Value {
    node["metadata"]["labels"][EKS_POOL] = json!(pool);
    node
}

/// The index's forecast, beside what then happens to ten too-new machines.
#[tokio::test(start_paused = true)]
async fn what_is_said_of_a_pool_is_what_happens_to_its_next_machines() {
    let labels = |labels: Value| json!({ "metadata": { "labels": labels } });
    let of_cluster_api = json!({ "metadata": { "annotations": { "cluster.x-k8s.io/owner-name": "md" } }, "spec": { "providerID": "a" } });
    let with_its_taint =
        json!({ "spec": { "providerID": "a", "taints": [{ "key": "node.cluster.x-k8s.io/uninitialized" }] } });
    let (eks, plain) = (labels(json!({ EKS_POOL: "a" })), json!({}));
    let openshift = labels(json!({ "node-role.kubernetes.io/worker": "", "node.openshift.io/os_id": "rhcos" }));
    let (karpenter, exempt) =
        (labels(json!({ KARPENTER_POOL: "a" })), labels(json!({ "kube-skew-guard/exempt": "true" })));
    for (installer, size, running, registering, said, held, refused) in [
        ("", 10, &eks, &eks, "3 held, then refused", 3, 7),
        ("", 2, &eks, &eks, "1 held, then refused", 1, 9),
        ("", 1, &eks, &eks, "refused", 0, 10),
        ("", 10, &karpenter, &karpenter, "refused", 0, 10),
        ("", 10, &exempt, &exempt, "let in: exempt", 0, 0),
        ("openshift", 6, &openshift, &openshift, "3 held, then refused", 3, 7),
        ("kubeadm", 6, &plain, &plain, "3 held, then refused", 3, 7),
        ("kubeadm", 6, &of_cluster_api, &with_its_taint, "3 held, then refused", 3, 7),
        ("rke2", 6, &of_cluster_api, &json!({ "spec": { "providerID": "a" } }), "held, with no limit", 10, 0),
    ] {
        let with = |mut node: Value, more: &Value| {
            json_patch::merge(&mut node, more);
            node
        };
        let server = cluster(0);
        if !installer.is_empty() {
            let more = json!({ "metadata": { "managedFields": [{ "manager": installer }] }, "status": { "addresses": [{ "address": "192.0.2.1" }] } });
            put(&server, &with(labelled(node("cp", 33), "node-role.kubernetes.io/control-plane"), &more));
        }
        (0..size).for_each(|number| put(&server, &with(node(&format!("old-{number}"), 33), running)));
        let guard = Guard::start(&server).await;
        let pools = guard.index.read().pools([], &[], now());
        assert_eq!(pools.iter().map(|pool| pool.on_wrong_image.unwrap().to_string()).collect::<Vec<_>>(), [said]);
        let mut answers = Vec::new();
        for number in 0..10 {
            answers.push(guard.join(&with(node(&format!("new-{number}"), 34), registering)).await);
        }
        let count = |answer: &str| answers.iter().filter(|found| *found == answer).count();
        assert_eq!((count("held"), count("denied")), (held, refused), "{installer} {running}");
    }
}

#[tokio::test(start_paused = true)]
async fn audit_mode_says_what_enforcing_would_cost_each_pool() {
    let server = cluster(6);
    (0..2).for_each(|number| put(&server, &in_pool("windows", node(&format!("w{number}"), 29))));
    let policy = Policy { mode: Mode::Audit, max_join_holds: "0".parse().unwrap(), ..Policy::default() };
    let guard = Guard::with(&server, policy).await;
    let pool = guard.index.read().pools([], &[], now()).remove(0);
    assert_eq!((pool.label(), pool.usable, pool.would_hold), ("windows", 2, 2));
    assert_eq!(pool.on_wrong_image, Some(NextMachine::Refused));
    assert_eq!([guard.metric("mode{mode=\"audit\"}").await, guard.metric("mode{mode=\"auto\"}").await], [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_pools_and_minors_with_any_names_make_few_series_and_the_troubled_keep_their_names() {
    let server = cluster(0);
    for number in 0..1200 {
        put(&server, &in_pool(&format!("pool-{number}"), node(&format!("n{number}"), 33)));
    }
    for minor in 100..150 {
        put(&server, &labelled(node(&format!("odd-{minor}"), minor), "type"));
    }
    let guard = Guard::start(&server).await;
    let mut refused = node("refused", 34);
    refused["metadata"]["labels"][KARPENTER_POOL] = json!("z\"\n\u{1b}[2J");
    guard.join(&refused).await;
    let scrape = guard.scrape().await;
    assert!(scrape.contains("pool_refused_machines{minor=\"1.34\",pool=\"z\\\" \u{fffd}[2J\"} 1\n"), "{scrape}");
    assert_eq!(guard.metric(r#"pool_nodes{minor="1.33",pool="(other)",standing="ok"}"#).await, 1200 - 98);
    assert_eq!(guard.metric(r#"pool_nodes{minor="other",pool="(none)",standing="held"}"#).await, 50 - 11);
    assert_eq!(scrape.matches("_kubelets{").count(), 12 + 2);
}

#[tokio::test(start_paused = true)]
async fn workers_that_follow_a_rollback_one_at_a_time_all_stay_in_service_across_a_restart() {
    let server = cluster(0);
    server.always("/version", version(34));
    let names: Vec<_> = (0..10).map(|number| format!("w{number}")).collect();
    names.iter().for_each(|name| put(&server, &node(name, 34)));
    let mut guard = Guard::start(&server).await;
    server.always("/version", version(33));
    sleep(seconds(40)).await;
    for name in &names {
        assert_eq!(guard.metric("breaker_open").await, 1);
        put(&server, &node(name, 33));
        sleep(seconds(1)).await;
        drop(guard);
        guard = Guard::start(&server).await;
        assert_eq!(server.requests("PATCH /nodes").len(), 0, "after {name}");
    }
    put(&server, &node("w0", 34));
    sleep(MOMENT).await;
    assert_eq!(hold(&server, "w0"), "running", "the rollback is over");
}

#[tokio::test(start_paused = true)]
async fn a_rollback_is_seen_through_though_the_workers_were_silent_when_it_began() {
    let server = cluster(0);
    server.always("/version", version(34));
    let names: Vec<_> = (0..10).map(|number| format!("w{number}")).collect();
    for name in &names {
        let mut silent = node(name, 34);
        silent["status"]["conditions"][0]["status"] = json!("Unknown");
        put(&server, &silent);
    }
    let _guard = Guard::start(&server).await;
    server.always("/version", version(33));
    for minor in [34, 33] {
        sleep(seconds(40)).await;
        for name in &names {
            put(&server, &node(name, minor));
            sleep(seconds(1)).await;
        }
    }
    assert_eq!(server.requests("PATCH /nodes").len(), 0);
}

#[tokio::test(start_paused = true)]
async fn one_node_that_was_exempted_does_not_make_its_pool_exempt() {
    let server = cluster(0);
    (0..8).for_each(|number| put(&server, &in_pool("a", node(&format!("n{number}"), 33))));
    let mut exempted = just_created(&server, in_pool("a", node("newest", 34)));
    exempted["metadata"]["labels"]["kube-skew-guard/exempt"] = json!("true");
    put(&server, &exempted);
    let pools = Guard::start(&server).await.index.read().pools([], &[], now());
    assert_eq!(pools[0].on_wrong_image, Some(NextMachine::HeldThenRefused(3)));
}

#[tokio::test(start_paused = true)]
async fn on_kubeadm_no_new_machine_is_refused_while_a_new_apiserver_could_not_be_seen() {
    let server = cluster(1);
    let mut control_plane = labelled(node("cp", 33), "node-role.kubernetes.io/control-plane");
    control_plane["metadata"]["managedFields"] = json!([{ "manager": "kubeadm" }]);
    control_plane["status"]["addresses"] = json!([{ "address": "192.0.2.1" }]);
    put(&server, &control_plane);
    let guard = Guard::start(&server).await;
    for _ in 0..10 {
        assert_eq!(guard.join(&node("a", 34)).await, "denied");
        sleep(seconds(7)).await;
    }
    server.always("endpointslices", Answer::status(429));
    server.interrupt("endpointslices", Fault::Break);
    sleep(seconds(65)).await;
    for _ in 0..2 {
        assert_eq!(guard.join(&node("a", 34)).await, "denied", "kubeadm had given up on it before the outage");
    }
    assert_eq!(guard.join(&node("b", 34)).await, "held");
    server.forget("endpointslices");
    sleep(seconds(5)).await;
    assert_eq!(guard.join(&node("c", 34)).await, "denied");
}
