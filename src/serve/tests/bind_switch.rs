//! The bind check's switch, and the secret paths.

use super::*;

const PATCHES: &str = "PATCH validatingwebhookconfigurations";

fn is_checking(server: &Scripted) -> bool {
    let selector = server.object(WEBHOOKS[1]).unwrap()["webhooks"][0]["objectSelector"].take();
    selector.as_object().is_none_or(|selector| selector.is_empty())
}

fn published_error(server: &Scripted) -> Value {
    let view = server.object(STATUS).unwrap()["data"]["view.json"].take();
    serde_json::from_str::<Value>(view.as_str().unwrap()).unwrap()["bindCheckError"].take()
}

fn writes(server: &Scripted) -> usize {
    server.requests(PATCHES).iter().filter(|seen| !seen.matches("dryRun")).count()
}

/// The follower has the address 192.0.2.101, and every apiserver runs 1.34.
async fn at_rest() -> (Scripted, [Guard; 2]) {
    let server = cluster(4);
    server.always("/version", version(34));
    let leader = Guard::start(&server).await;
    let follower = Guard::with_issuer(&server.client_at("192.0.2.101:6443"), "follower", Policy::default(), None);
    sleep(seconds(149)).await;
    assert!(is_checking(&server), "the grace and the quiet time have not passed");
    sleep(seconds(6)).await;
    assert!(!is_checking(&server));
    (server, [leader, follower])
}

#[tokio::test(start_paused = true)]
async fn each_reason_switches_the_check_on_at_once_and_it_goes_off_two_minutes_after_the_last() {
    let (server, _guards) = at_rest().await;
    put(&server, &node("good-0", 35));
    sleep(MOMENT).await;
    assert!(is_checking(&server) && hold(&server, "good-0") == "running");
    sleep(seconds(600)).await;
    put(&server, &node("good-0", 34));
    sleep(seconds(119)).await;
    assert!(is_checking(&server));
    sleep(seconds(6)).await;
    assert!(!is_checking(&server));

    server.always("192.0.2.2:6443 /version", version(35));
    list_apiservers(&server, &[1, 2]);
    sleep(MOMENT).await;
    let before = writes(&server);
    sleep(seconds(600)).await;
    assert!(is_checking(&server) && writes(&server) == before, "the apiservers differ");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_leaves_the_check_off_and_so_does_a_replica_that_never_gets_ready() {
    let (server, [leader, _follower]) = at_rest().await;
    assert_eq!(leader.join(&labelled(node("early", 35), KARPENTER_POOL)).await, "denied");
    server.always("192.0.2.102:6443 /nodes", Answer::hang());
    let _stuck = Guard::with_issuer(&server.client_at("192.0.2.102:6443"), "stuck", Policy::default(), None);
    sleep(seconds(600)).await;
    assert_eq!(writes(&server), 1);
}

#[tokio::test(start_paused = true)]
async fn a_follower_switches_it_on_for_what_the_leader_has_missed_and_the_two_do_not_fight() {
    let (server, _guards) = at_rest().await;
    server.always("192.0.2.101:6443 /version", version(33));
    sleep(seconds(4)).await;
    assert!(is_checking(&server));
    let before = writes(&server);
    sleep(seconds(600)).await;
    assert!(is_checking(&server) && writes(&server) - before <= 10, "{}", writes(&server) - before);
}

#[tokio::test(start_paused = true)]
async fn only_the_leader_switches_it_off() {
    let server = cluster(1);
    server.always("leases", Answer::status(500));
    let _guard = Guard::start(&server).await;
    sleep(seconds(600)).await;
    assert!(is_checking(&server));
}

#[tokio::test(start_paused = true)]
async fn a_switch_that_hangs_delays_no_taint_and_is_reported_until_it_works() {
    let (server, guards) = at_rest().await;
    server.always(PATCHES, Answer::hang());
    put(&server, &node("good-0", 35));
    sleep(MOMENT).await;
    assert_eq!(hold(&server, "good-0"), "running");
    sleep(seconds(4)).await;
    for guard in &guards {
        assert_eq!(guard.metric("bind_check_failing").await, 1);
    }
    assert!(published_error(&server).as_str().unwrap().starts_with("no answer from"));
    server.forget(PATCHES);
    sleep(seconds(8)).await;
    assert!(is_checking(&server) && published_error(&server).is_null());
    for guard in &guards {
        assert_eq!(guard.metric("bind_check_failing").await, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_right_that_is_lost_at_rest_is_reported_before_it_is_needed() {
    let (server, [leader, _follower]) = at_rest().await;
    server.always(PATCHES, Answer::status(403));
    sleep(seconds(306)).await;
    assert_eq!((leader.metric("bind_check_failing").await, published_error(&server)), (1, json!("scripted 403")));
}

#[tokio::test(start_paused = true)]
async fn a_follower_that_cannot_switch_it_on_says_so_until_the_leader_has() {
    let (server, [leader, follower]) = at_rest().await;
    let failing = async || [leader.metric("bind_check_failing").await, follower.metric("bind_check_failing").await];
    server.always(&format!("{PATCHES} 192.0.2.101"), Answer::broken());
    server.always("192.0.2.101:6443 /version", version(33));
    sleep(seconds(4)).await;
    assert_eq!((is_checking(&server), failing().await), (false, [0, 1]));
    put(&server, &node("good-0", 35));
    sleep(MOMENT * 3).await;
    assert_eq!((is_checking(&server), failing().await), (true, [0, 0]));
}

#[tokio::test(start_paused = true)]
async fn with_no_right_to_patch_binds_stay_checked_and_nothing_is_failing() {
    let server = cluster(1);
    server.always(PATCHES, Answer::status(403));
    let guard = Guard::start(&server).await;
    sleep(seconds(1200)).await;
    assert!(is_checking(&server) && writes(&server) <= 4, "{}", writes(&server));
    assert_eq!(guard.metric("bind_check_failing").await, 0);
}

#[tokio::test(start_paused = true)]
async fn replicas_agree_on_one_random_path_for_each_webhook_and_read_no_body_on_any_other() {
    let server = cluster(1);
    let install = || {
        let service = json!({ "name": "kube-skew-guard", "namespace": "guard" });
        WEBHOOKS.map(|webhook| server.put(webhook, json!({ "webhooks": [{ "clientConfig": { "service": service } }] })))
    };
    let path = |webhook| {
        let path = server.object(webhook).unwrap()["webhooks"][0]["clientConfig"]["service"]["path"].take();
        path.as_str().unwrap().to_owned()
    };
    install();
    let guards = ["a", "b"].map(|name| Guard::with_issuer(&server.client(), name, Policy::default(), None));
    sleep(seconds(1)).await;
    let [first, _] = WEBHOOKS.map(path);
    install();
    sleep(seconds(1)).await;
    let [nodes, binds] = WEBHOOKS.map(path);
    assert!(nodes.len() == 33 && nodes != binds && nodes != first);

    for guard in &guards {
        assert_eq!(guard.review(&nodes, &node("new", 33), false).await["auditAnnotations"]["decision"], "ok");
        let binding = json!({ "kind": "Binding", "metadata": { "name": "p" }, "target": { "name": "good-0" } });
        assert_eq!(guard.review(&binds, &binding, false).await, json!({ "uid": "1", "allowed": true }));
        for wrong in ["/", "/nodes", "/binds", &first, &nodes[..32], &format!("{nodes}/")] {
            let body = futures::stream::poll_fn(|_| -> std::task::Poll<Option<std::io::Result<Vec<u8>>>> {
                panic!("the body was read")
            });
            let request = http::Request::post(wrong).body(Body::from_stream(body)).unwrap();
            assert_eq!(guard.webhooks.clone().oneshot(request).await.unwrap().status(), 404, "{wrong}");
        }
    }
}
