use std::collections::BTreeSet;

use super::*;

fn remove_taint(server: &Scripted, name: &str) {
    let mut node = server.object(&format!("{NODES}/{name}")).unwrap();
    if node["spec"]["taints"].take().is_array() {
        put(server, &node);
    }
}

/// Those that succeeded, conflicted and failed.
async fn writes(guard: &Guard) -> Vec<i64> {
    let series = ["ok", "conflict", "error"].map(|result| format!("node_writes_total{{result=\"{result}\"}}"));
    futures::future::join_all(series.iter().map(|series| guard.metric(series))).await
}

#[tokio::test(start_paused = true)]
async fn a_hold_and_its_release_take_one_event_each_and_the_release_waits_for_the_grace() {
    let server = cluster(2);
    let _guard = Guard::start(&server).await;
    put(&server, &node("good-0", 34));
    sleep(MOMENT).await;
    assert_eq!((hold(&server, "good-0"), server.requests("PATCH /nodes").len()), ("running".into(), 1));

    server.always("/version", version(34));
    sleep(seconds(29)).await;
    let reason =
        &server.object(&format!("{NODES}/good-0")).unwrap()["metadata"]["annotations"]["kube-skew-guard/reason"];
    assert!(reason.as_str().unwrap().contains("has just been replaced; held for at most 30s more"), "{reason}");
    sleep(seconds(2)).await;
    assert_eq!(hold(&server, "good-0"), "");
    assert_eq!((events(&server, "SkewHeld").len(), events(&server, "SkewReleased").len()), (1, 1));
    assert_eq!(server.requests("PATCH /nodes").len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_retried_at_once_and_a_lost_event_fails_no_write() {
    let server = cluster(2);
    let guard = Guard::start(&server).await;
    server.always("POST /events", Answer::status(500));
    server.once("PATCH /nodes", Answer::stored().after(MOMENT / 2));
    put(&server, &node("good-0", 34));
    sleep(MOMENT / 4).await;
    put(&server, &node("good-0", 34));
    sleep(MOMENT).await;
    assert_eq!(hold(&server, "good-0"), "running");
    assert_eq!(writes(&guard).await, [1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn frozen_events_delay_no_hold_and_no_pause_and_are_written_in_the_end() {
    let server = cluster(200);
    let _guard = Guard::start(&server).await;
    server.always("/events", Answer::hang());
    let names: Vec<_> = (0..100).map(|number| format!("good-{number}")).collect();
    names.iter().for_each(|name| put(&server, &node(name, 34)));
    sleep(MOMENT).await;
    assert!(names.iter().all(|name| hold(&server, name) == "running"));
    pause(&server, Pause::until(jiff::Timestamp::MAX));
    sleep(MOMENT).await;
    assert!(names.iter().all(|name| hold(&server, name).is_empty()));

    sleep(seconds(30)).await;
    server.forget("/events");
    sleep(seconds(5)).await;
    let stored = server.client().get::<Value>("/api/v1/namespaces/default/events").await.unwrap();
    assert_eq!(stored["items"].as_array().unwrap().len(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_leader_whose_pooled_connections_answer_401_keeps_its_lease_and_goes_on_holding() {
    let server = cluster(2);
    let guard = Guard::start(&server).await;
    let pool = server.requests("leases")[0].pool;
    for pattern in ["leases", "PATCH /nodes"] {
        server.on(pattern, move |seen| if seen.pool == pool { Answer::status(401) } else { Answer::stored() });
    }
    sleep(seconds(10)).await;
    put(&server, &node("good-0", 34));
    sleep(MOMENT).await;
    assert_eq!((guard.metric("leader").await, hold(&server, "good-0")), (1, "running".into()));
}

#[tokio::test(start_paused = true)]
async fn a_fight_over_the_taint_is_slow_keeps_the_kind_of_hold_and_lets_binds_pass() {
    let server = cluster(2);
    server.put("/api/v1/namespaces/default/pods/p", json!({}));
    let guard = Guard::start(&server).await;
    put(&server, &just_created(&server, node("fought-over", 34)));
    let mut kinds = Vec::new();
    for round in 0..3000 {
        sleep(MOMENT).await;
        kinds.extend(Some(hold(&server, "fought-over")).filter(|kind| !kind.is_empty()));
        remove_taint(&server, "fought-over");
        if round == 50 || round == 120 {
            assert_eq!(guard.bind("fought-over").await["allowed"], round == 120, "after {round} tenths of a second");
        }
    }
    assert_eq!(kinds, ["join"; 12], "five minutes of it");
    let names: BTreeSet<_> =
        server.requests("POST /events").iter().map(|seen| seen.body["metadata"]["name"].to_string()).collect();
    assert_eq!((events(&server, "SkewHeld").len(), names.len()), (3, 1), "they are one Event, and the fight adds none");
    assert_eq!(guard.metric("contested_holds").await, 1);

    drop(guard);
    let _next = Guard::start(&server).await;
    assert_eq!(hold(&server, "fought-over"), "join");
}

#[tokio::test(start_paused = true)]
async fn a_taint_that_another_webhook_drops_is_a_failed_write() {
    let server = cluster(2);
    let guard = Guard::start(&server).await;
    server.always("PATCH /nodes", Answer::json(node("good-0", 34)));
    put(&server, &node("good-0", 34));
    sleep(seconds(60)).await;
    // At once, and after 0.5, 1, 2, 4, 8, 16 and 16 s, with half a second more after each retry.
    assert_eq!((writes(&guard).await, events(&server, "SkewHeld").len()), (vec![0, 0, 8], 0));
}

#[tokio::test(start_paused = true)]
async fn nodes_whose_writes_keep_failing_or_hanging_delay_no_other_and_are_written_in_the_end() {
    for (failure, least_tries) in [(Answer::status(403), 100), (Answer::hang(), 24)] {
        let server = cluster(102);
        server.always("PATCH /nodes/bad-", failure);
        (0..100).for_each(|number| put(&server, &node(&format!("bad-{number}"), 34)));
        let _guard = Guard::start(&server).await;
        sleep(seconds(10)).await;
        let before = server.requests("PATCH /nodes/bad-").len();
        sleep(seconds(20)).await;
        put(&server, &node("good-0", 34));
        sleep(MOMENT).await;
        assert_eq!(hold(&server, "good-0"), "running");
        let tries = server.requests("PATCH /nodes/bad-").len() - before;
        assert!((least_tries..=20 * 17).contains(&tries), "{tries}");

        server.forget("PATCH /nodes/bad-");
        sleep(seconds(22)).await;
        assert!((0..100).all(|number| hold(&server, &format!("bad-{number}")) == "running"));
    }
}
