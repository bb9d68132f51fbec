use super::*;

fn remove_taint(server: &Scripted, name: &str) {
    let mut node = server.object(&format!("{NODES}/{name}")).unwrap();
    if node["spec"]["taints"].take().is_array() {
        put(server, &node);
    }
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
    let Metrics { writes_ok, write_conflicts, write_errors, .. } = &*guard.metrics;
    assert_eq!([writes_ok, write_conflicts, write_errors].map(|counter| counter.get()), [1, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_fight_over_the_taint_is_slow_keeps_the_kind_of_hold_and_lets_binds_pass() {
    let server = cluster(2);
    server.put("/api/v1/namespaces/default/pods/p", json!({}));
    let guard = Guard::start(&server).await;
    put(&server, &just_created(node("fought-over", 34)));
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
    assert!(events(&server, "SkewHeld").len() <= 3);
    let now = tokio::time::Instant::now().into_std();
    assert!(guard.observer.snapshot().get("fought-over").unwrap().taint.is_contested(now));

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
    assert_eq!((guard.metrics.writes_ok.get(), events(&server, "SkewHeld").len()), (0, 0));
    assert!((5..10).contains(&guard.metrics.write_errors.get()));
}

#[tokio::test(start_paused = true)]
async fn nodes_whose_writes_keep_failing_or_hanging_delay_no_other_and_are_written_in_the_end() {
    for failure in [Answer::status(403), Answer::hang()] {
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
        assert!(tries <= 20 * 17, "{tries}");

        server.forget("PATCH /nodes/bad-");
        sleep(seconds(22)).await;
        assert!((0..100).all(|number| hold(&server, &format!("bad-{number}")) == "running"));
    }
}
