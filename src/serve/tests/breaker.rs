//! A fleet that is mostly outside the window, and follows one worker at a time.

use super::*;

fn names() -> Vec<String> {
    (0..10).map(|number| format!("w{number}")).collect()
}

fn silent(name: &str, minor: u16) -> Value {
    let mut node = node(name, minor);
    node["status"]["conditions"][0]["status"] = json!("Unknown");
    node
}

fn writes(server: &Scripted) -> usize {
    server.requests("PATCH /nodes").len()
}

/// Ten workers on this minor, which the control plane then leaves for 1.33.
async fn left_behind(minor: u16, worker: fn(&str, u16) -> Value) -> (Scripted, Guard) {
    let server = cluster(0);
    server.always("/version", version(if minor < 33 { 32 } else { 34 }));
    names().iter().for_each(|name| put(&server, &worker(name, minor)));
    let guard = Guard::start(&server).await;
    server.always("/version", version(33));
    sleep(seconds(40)).await;
    (server, guard)
}

#[tokio::test(start_paused = true)]
async fn workers_that_follow_one_at_a_time_all_stay_in_service_in_either_direction_and_across_restarts() {
    for minor in [29, 34] {
        let (server, mut guard) = left_behind(minor, node).await;
        for name in &names() {
            assert_eq!(guard.metric("breaker_open").await, 1);
            put(&server, &node(name, 33));
            sleep(seconds(1)).await;
            drop(guard);
            guard = Guard::start(&server).await;
            assert_eq!(writes(&server), 0, "after {name}");
        }
        put(&server, &node("w0", minor));
        sleep(MOMENT).await;
        assert_eq!(hold(&server, "w0"), "running", "the sparing is over");
    }
}

#[tokio::test(start_paused = true)]
async fn workers_that_an_etcd_restore_takes_back_to_a_spared_minor_are_spared_again() {
    let (server, guard) = left_behind(29, node).await;
    let names = names();
    let upgrade = |names: &[String]| names.iter().for_each(|name| put(&server, &node(name, 33)));
    upgrade(&names[..7]);
    sleep(seconds(1)).await;
    let backup = server.backup();
    upgrade(&names[7..]);
    (0..300).for_each(|_| server.put("/api/v1/other/a", json!({})));
    sleep(seconds(20)).await;
    assert_eq!(guard.metric("breaker_open").await, 0);
    server.restore(backup);
    sleep(seconds(60)).await;
    assert_eq!((guard.metric("nodes{standing=\"spared\"}").await, writes(&server)), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_rollback_is_seen_through_though_the_workers_were_silent_when_it_began() {
    let (server, _guard) = left_behind(34, silent).await;
    for minor in [34, 33] {
        for name in &names() {
            put(&server, &node(name, minor));
            sleep(seconds(1)).await;
        }
    }
    assert_eq!(writes(&server), 0);
}

#[tokio::test(start_paused = true)]
async fn a_dead_node_keeps_no_minor_spared() {
    let (server, guard) = left_behind(29, node).await;
    names()[1..].iter().for_each(|name| put(&server, &node(name, 33)));
    put(&server, &silent("w0", 29));
    put(&server, &node("w1", 29));
    sleep(MOMENT).await;
    assert_eq!((guard.metric("breaker_open").await, hold(&server, "w1").as_str()), (0, "running"));
}

#[tokio::test(start_paused = true)]
async fn when_only_held_workers_are_left_they_are_all_released_and_stay_so() {
    let (server, held) = (cluster(6), &names()[..4]);
    held.iter().for_each(|name| put(&server, &node(name, 34)));
    let guard = Guard::start(&server).await;
    let holds = || held.iter().map(|name| hold(&server, name)).collect::<Vec<_>>();
    for number in 0..6 {
        assert_eq!(holds(), ["running"; 4]);
        server.remove(&format!("{NODES}/good-{number}"));
        sleep(MOMENT).await;
    }
    assert_eq!((holds(), guard.metric("breaker_open").await), (vec![String::new(); 4], 1));
    (0..6).for_each(|number| put(&server, &node(&format!("new-{number}"), 33)));
    sleep(seconds(60)).await;
    assert_eq!(writes(&server), 4 + 4);
}

#[tokio::test(start_paused = true)]
async fn an_outage_of_the_workers_neither_holds_the_spared_nor_releases_the_held() {
    let (server, guard) = left_behind(29, node).await;
    let minor_of = |number| if number < 7 { 33 } else { 29 };
    for worker in [node, silent, node] {
        for (number, name) in names().iter().enumerate() {
            put(&server, &worker(name, minor_of(number)));
        }
        sleep(seconds(60)).await;
    }
    assert_eq!((guard.metric("breaker_open").await, writes(&server)), (1, 0));

    let server = cluster(1);
    put(&server, &node("early", 34));
    let _guard = Guard::start(&server).await;
    put(&server, &silent("good-0", 33));
    for (wait, expected) in [(290, "running"), (15, "")] {
        sleep(seconds(wait)).await;
        assert_eq!(hold(&server, "early"), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_spared_worker_is_not_held_on_a_minor_that_it_passes_through() {
    let server = cluster(0);
    names().iter().for_each(|name| put(&server, &node(name, 28)));
    let _guard = Guard::start(&server).await;
    for name in &names() {
        for minor in [29, 30] {
            put(&server, &node(name, minor));
            sleep(seconds(1)).await;
        }
    }
    assert_eq!(writes(&server), 0);
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_missed_the_opening_spares_what_the_leader_does() {
    let (server, leader) = left_behind(29, node).await;
    names()[..7].iter().for_each(|name| put(&server, &node(name, 33)));
    sleep(seconds(1)).await;
    server.once(&format!("GET {STATUS}"), Answer::status(404));
    let standby = Guard::named(&server, "standby", Policy::default()).await;
    sleep(seconds(11)).await;
    drop(leader);
    sleep(seconds(20)).await;
    assert_eq!((standby.metric("leader").await, writes(&server)), (1, 0));
}
