//! What two replicas ask of a cluster in which nothing changes.

use super::*;

/// Three level apiservers.
async fn two_at_rest() -> (Scripted, [Guard; 2]) {
    let server = cluster(2);
    list_apiservers(&server, &[1, 2, 3]);
    let guards = [Guard::start(&server).await, Guard::named(&server, "follower", Policy::default()).await];
    sleep(seconds(170)).await;
    assert!(guards.iter().all(|guard| guard.index.read().is_resting()));
    (server, guards)
}

#[tokio::test(start_paused = true)]
async fn the_pause_is_watched_rarely_and_only_the_leader_sends_its_canary_every_ten_seconds() {
    let (server, [leader, _follower]) = two_at_rest().await;
    let in_ten_minutes = async || {
        let count = || ["WATCH configmaps", "PATCH configmaps dryRun"].map(|pattern| server.requests(pattern).len());
        let before = count();
        sleep(seconds(600)).await;
        [count()[0] - before[0], count()[1] - before[1]]
    };
    assert_eq!(in_ten_minutes().await, [2 * 5, 60 + 10]);
    drop(leader);
    sleep(seconds(20)).await;
    assert_eq!(in_ten_minutes().await, [5, 60]);
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_a_frozen_watch_hides_is_seen_as_soon_as_it_matters() {
    let (server, [leader, _follower]) = two_at_rest().await;
    server.interrupt("WATCH configmaps", Fault::Freeze);
    sleep(MOMENT).await;
    pause(&server, Pause::until(jiff::Timestamp::MAX));
    sleep(MOMENT).await;
    assert_eq!(leader.metric("paused").await, 0);
    put(&server, &node("good-0", 34));
    sleep(MOMENT).await;
    assert_eq!((leader.metric("paused").await, hold(&server, "good-0")), (1, String::new()));
}
