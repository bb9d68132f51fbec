use super::*;

const OLD: &str = "192.0.2.1:6443 /version";

/// A guard has published that a 1.33 apiserver, now out of the slice, holds a node beside one of 1.34.
async fn draining() -> (Scripted, Guard) {
    let server = cluster(2);
    server.always("/version", version(34));
    server.always(OLD, version(33));
    list_apiservers(&server, &[1, 2]);
    put(&server, &node("early", 34));
    let guard = Guard::start(&server).await;
    list_apiservers(&server, &[2]);
    sleep(seconds(40)).await;
    assert_eq!(hold(&server, "early"), "running");
    (server, guard)
}

/// Three level apiservers.
async fn at_rest() -> (Scripted, Guard) {
    let server = cluster(2);
    server.always("/version", version(34));
    list_apiservers(&server, &[1, 2, 3]);
    let guard = Guard::start(&server).await;
    sleep(seconds(160)).await;
    assert!(is_resting(&guard));
    (server, guard)
}

fn is_resting(guard: &Guard) -> bool {
    guard.index.read().is_resting()
}

#[tokio::test(start_paused = true)]
async fn a_guard_that_cannot_read_the_stored_view_is_not_ready_and_neither_releases_nor_publishes() {
    let (server, first) = draining().await;
    drop(first);
    let published = server.object(STATUS);
    server.always(&format!("GET {STATUS}"), Answer::status(500));
    let guard = Guard::start(&server).await;
    sleep(seconds(300)).await;
    assert_eq!(guard.index.read().awaited(), Some("the status ConfigMap has not been read"));
    assert_eq!((hold(&server, "early"), server.object(STATUS)), ("running".into(), published));

    server.forget(&format!("GET {STATUS}"));
    sleep(seconds(1)).await;
    assert_eq!(guard.index.read().awaited(), None);
    assert_eq!(guard.join(&node("new", 34)).await, "denied");
    sleep(seconds(300)).await;
    assert_eq!(hold(&server, "early"), "running");
}

#[tokio::test(start_paused = true)]
async fn a_listed_apiserver_that_has_long_answered_401_still_counts_after_a_restart() {
    let (server, first) = draining().await;
    list_apiservers(&server, &[1, 2]);
    server.always(OLD, Answer::status(401));
    sleep(seconds(300)).await;
    drop(first);
    let guard = Guard::start(&server).await;
    sleep(seconds(300)).await;
    assert_eq!((guard.newest_kubelet(), hold(&server, "early")), (Some(33), "running".into()));
}

#[tokio::test(start_paused = true)]
async fn at_rest_a_replica_asks_for_versions_26_times_a_minute_and_stays_settled_and_fresh() {
    let (server, guard) = at_rest().await;
    let count = |pattern: &str| server.requests(pattern).len();
    let counts = || [count("/version"), count(&format!("PATCH {STATUS}")) - count("dryRun")];
    let before = counts();
    for _ in 0..600 {
        sleep(seconds(1)).await;
        assert!(guard.index.read().view().is_settled() && is_resting(&guard));
    }
    let [versions, publications] = [0, 1].map(|index| (counts()[index] - before[index]) / 10);
    assert!((25..=26).contains(&versions) && (5..=6).contains(&publications), "{versions}, {publications}");
}

#[tokio::test(start_paused = true)]
async fn from_rest_an_older_apiserver_is_seen_at_once_if_it_is_listed_or_restarts_and_soon_if_it_is_hidden() {
    let listed: fn(&Scripted) = |server| {
        server.once("192.0.2.4:6443 /version", version(33));
        server.always("192.0.2.4:6443 /version", version(33).after(seconds(1)));
        list_apiservers(server, &[1, 2, 3, 4]);
    };
    let restarted = |server: &Scripted| {
        server.always(OLD, version(33));
        server.interrupt("192.0.2.1:6443", Fault::Break);
    };
    let hidden = |server: &Scripted| server.always("192.0.2.100:6443 /version", version(33));
    for (change, within) in [(listed, MOMENT), (restarted, MOMENT * 6), (hidden, seconds(3) + MOMENT)] {
        let (server, guard) = at_rest().await;
        change(&server);
        sleep(within).await;
        assert_eq!((guard.newest_kubelet(), is_resting(&guard)), (Some(33), false));
    }
}

#[tokio::test(start_paused = true)]
async fn a_node_or_a_registration_outside_the_window_ends_the_rest() {
    let (_, guard) = at_rest().await;
    assert_eq!(guard.join(&labelled(node("early", 35), "karpenter.sh/nodepool")).await, "denied");
    assert!(!is_resting(&guard));

    let (server, guard) = at_rest().await;
    put(&server, &node("good-0", 35));
    sleep(seconds(300)).await;
    assert!(!is_resting(&guard));
}

#[tokio::test(start_paused = true)]
async fn an_apiserver_that_freezes_at_rest_is_noticed_and_then_counts_for_the_whole_silent_limit() {
    let (server, guard) = at_rest().await;
    server.always("192.0.2.1:6443", Answer::hang());
    server.interrupt("192.0.2.1:6443", Fault::Freeze);
    let frozen = server.elapsed();
    while is_resting(&guard) {
        assert!(server.elapsed() - frozen <= seconds(33));
        sleep(MOMENT).await;
    }
    server.always("192.0.2.2:6443 /version", version(35));
    server.always("192.0.2.3:6443 /version", version(35));
    server.always("192.0.2.100:6443 /version", version(35));
    sleep(seconds(119)).await;
    assert_eq!(guard.newest_kubelet(), Some(34));
    sleep(seconds(2)).await;
    assert_eq!(guard.newest_kubelet(), Some(35));
}

#[tokio::test(start_paused = true)]
async fn a_late_join_is_held_though_the_old_apiserver_is_the_last_to_answer() {
    let server = cluster(0);
    server.always("/version", version(34));
    server.always(OLD, version(33).after(MOMENT * 2));
    server.put(
        STATUS,
        json!({ "metadata": { "managedFields": [{ "manager": "kube-skew-guard", "time": "2000-01-01T00:00:00Z" }] } }),
    );
    put(&server, &just_created(&server, node("late", 34)));
    let _guard = Guard::start(&server).await;
    sleep(seconds(5)).await;
    assert_eq!(hold(&server, "late"), "join");
}

#[tokio::test(start_paused = true)]
async fn a_replica_stays_ready_while_it_waits_for_a_new_apiservers_first_answer() {
    let (server, guard) = at_rest().await;
    server.always("192.0.2.4:6443", Answer::hang());
    list_apiservers(&server, &[1, 2, 3, 4]);
    sleep(MOMENT).await;
    assert_eq!((guard.index.read().view().state(), guard.index.read().awaited()), ("settling", None));
}

#[tokio::test(start_paused = true)]
async fn at_rest_a_node_outside_the_window_wakes_the_guard_at_once_and_a_new_view_is_published_at_once() {
    let (server, guard) = at_rest().await;
    put(&server, &node("good-0", 35));
    sleep(MOMENT).await;
    assert!(!is_resting(&guard));

    let (server, _guard) = at_rest().await;
    list_apiservers(&server, &[1, 2, 3, 4]);
    sleep(MOMENT * 6).await;
    assert!(server.object(STATUS).unwrap().to_string().contains("192.0.2.4"));
}

#[tokio::test(start_paused = true)]
async fn after_a_long_outage_an_apiserver_of_the_stored_view_gets_more_than_one_try() {
    for (failures, expected) in [(2, "join"), (1000, "")] {
        let (server, first) = draining().await;
        drop(first);
        let mut status = server.object(STATUS).unwrap();
        let mut view: Value = serde_json::from_str(status["data"]["view.json"].as_str().unwrap()).unwrap();
        view["publishedAt"] = json!(server.now() - seconds(300));
        status["data"]["view.json"] = json!(view.to_string());
        server.put(STATUS, status);
        put(&server, &just_created(&server, node("late", 34)));
        (0..failures).for_each(|_| server.once(OLD, Answer::broken()));
        let guard = Guard::start(&server).await;
        sleep(seconds(6)).await;
        assert_eq!((guard.index.read().awaited(), hold(&server, "late").as_str()), (None, expected));
    }
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_every_apiserver_turns_away_is_blind_after_the_silent_limit() {
    let server = cluster(2);
    let guard = Guard::start(&server).await;
    server.always("", Answer::status(401));
    server.interrupt("", Fault::Break);
    sleep(seconds(118)).await;
    assert_eq!(guard.newest_kubelet(), Some(33));
    sleep(seconds(3)).await;
    assert_eq!(guard.join(&node("good", 34)).await, "unknown");
}

#[tokio::test(start_paused = true)]
async fn a_restored_copy_of_a_cluster_does_not_count_the_originals_apiserver() {
    let originals_slices = json!({ "metadata": { "resourceVersion": "1" }, "items": [{
        "metadata": { "name": "kubernetes" }, "addressType": "IPv4",
        "endpoints": [{ "addresses": ["192.0.2.1"] }], "ports": [{ "port": 6443 }],
    }] });
    // The original knows the copy's token only if it was made before the snapshot.
    for (pattern, answer, within) in [
        ("192.0.2.1:6443 endpointslices", Answer::json(originals_slices), 0),
        ("192.0.2.1:6443", Answer::status(401), 121),
    ] {
        let (server, original) = draining().await;
        drop(original);
        server.always(pattern, answer);
        let guard = Guard::start(&server).await;
        sleep(seconds(within)).await;
        assert_eq!(guard.join(&node("good", 34)).await, "ok", "{pattern}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_403_from_a_starting_apiserver_hides_the_mirrored_slices_only_for_a_moment() {
    let server = cluster(2);
    server.always("192.0.2.7:6443 /version", version(32));
    let endpoints = json!([{ "addresses": ["192.0.2.7"] }]);
    server.put(
        &format!("{SLICE}-x7k2p"),
        json!({ "addressType": "IPv4", "endpoints": endpoints, "ports": [{ "port": 6443 }] }),
    );
    server.once("endpointslices labelSelector", Answer::status(403));
    let _guard = Guard::start(&server).await;
    sleep(seconds(3)).await;
    assert!(!server.requests("192.0.2.7:6443").is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_pause_goes_by_the_apiservers_clock() {
    let server = cluster(2);
    put(&server, &node("early", 34));
    server.put_clock_back(seconds(3 * 3600));
    let _guard = Guard::start(&server).await;
    pause(&server, Pause::until(server.now() + seconds(100)));
    sleep(seconds(95)).await;
    assert_eq!(hold(&server, "early"), "");
    sleep(seconds(10)).await;
    assert_eq!(hold(&server, "early"), "running");
}

#[tokio::test(start_paused = true)]
async fn one_apiserver_with_a_fast_clock_neither_ends_a_pause_nor_makes_it_flap() {
    let server = cluster(2);
    list_apiservers(&server, &[1, 2]);
    let clock = server.clone();
    server.on("192.0.2.2:6443 /version", move |_| {
        version(33).header("date", &(clock.now() + seconds(3 * 3600)).strftime("%a, %d %b %Y %T GMT").to_string())
    });
    put(&server, &node("early", 34));
    let _guard = Guard::start(&server).await;
    sleep(seconds(5)).await;
    pause(&server, Pause::until(server.now() + seconds(2 * 3600)));
    sleep(seconds(200)).await;
    assert_eq!((hold(&server, "early").as_str(), server.requests("PATCH /nodes").len()), ("", 2));
}

#[tokio::test(start_paused = true)]
async fn a_probe_or_a_write_that_fails_for_a_new_reason_logs_it_and_debug_follows_the_watches() {
    let (log, _capturing) = crate::failure::captured::Log::at(tracing::Level::DEBUG);
    let server = cluster(2);
    let _guard = Guard::start(&server).await;
    for code in [403, 500] {
        server.always(OLD, Answer::status(code));
        server.always("PATCH /nodes", Answer::status(code));
        put(&server, &node("good-0", 34));
        sleep(seconds(40)).await;
    }
    for what in ["apiserver does not answer", "cannot write the Node"] {
        let warnings: Vec<_> = log.lines_with(what).into_iter().filter(|line| line.contains("WARN")).collect();
        assert!(warnings.len() == 2 && warnings[1].contains("scripted 500"), "{warnings:?}");
    }
    assert!(!log.lines_with("a watch ended").is_empty());
    let view = server.object(STATUS).unwrap()["data"]["view.json"].take();
    assert_eq!(
        serde_json::from_str::<Value>(view.as_str().unwrap()).unwrap()["failedWrites"],
        json!({ "good-0": "scripted 500" })
    );
}
