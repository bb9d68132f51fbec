//! A Node cache that is old, in doubt or wrong.

use super::*;

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/guard/leases/kube-skew-guard";

fn of_karpenter(name: &str) -> Value {
    labelled(node(name, 34), KARPENTER_POOL)
}

fn throttle_the_cache(server: &Scripted) {
    server.always("WATCH /nodes", Answer::status(429));
    server.always("LIST /nodes", Answer::status(429));
    server.interrupt("/nodes", Fault::Break);
}

#[tokio::test(start_paused = true)]
async fn with_an_old_cache_machines_are_still_refused_or_held_and_binds_denied() {
    let server = cluster(10);
    put(&server, &node("early", 34));
    server.put("/api/v1/namespaces/default/pods/p", json!({}));
    let guard = Guard::with(&server, holding_up_to(3)).await;
    throttle_the_cache(&server);
    sleep(seconds(70)).await;
    assert_eq!(guard.join(&of_karpenter("new")).await, "denied");
    assert_eq!(guard.bind("early").await["allowed"], false);

    let mut answers = Vec::new();
    for number in 0..4 {
        answers.push(guard.join(&labelled(node(&number.to_string(), 34), EKS_POOL)).await);
        sleep(seconds(60)).await;
    }
    assert_eq!(answers, ["held", "held", "held", "denied"], "the cache cannot show that they got their Nodes");
    server.always(&format!("GET {NODES}/"), Answer::status(429));
    assert_eq!(guard.join(&of_karpenter("unknown")).await, "denied");
    assert_eq!(guard.join(&of_karpenter("new")).await, "denied", "it was refused before");
    sleep(seconds(30)).await;
    assert_eq!(guard.join(&of_karpenter("new")).await, "held", "it may have a Node by now");
}

#[tokio::test(start_paused = true)]
async fn with_an_old_cache_only_a_pause_releases() {
    let server = cluster(2);
    put(&server, &node("early", 34));
    let _guard = Guard::start(&server).await;
    throttle_the_cache(&server);
    sleep(seconds(40)).await;
    server.always("/version", version(34));
    sleep(seconds(120)).await;
    assert_eq!(hold(&server, "early"), "running");
    pause(&server, Pause::until(jiff::Timestamp::MAX));
    sleep(seconds(1)).await;
    assert_eq!(hold(&server, "early"), "");
}

#[tokio::test(start_paused = true)]
async fn the_first_machine_to_retry_after_an_outage_is_refused() {
    let server = cluster(2);
    let guard = Guard::start(&server).await;
    server.always("", Answer::broken());
    server.interrupt("", Fault::Break);
    sleep(seconds(65)).await;
    server.forget("");
    assert_eq!(guard.join(&of_karpenter("new")).await, "denied");
}

#[tokio::test(start_paused = true)]
async fn an_apiserver_that_restarts_costs_a_check_of_each_cache_and_no_list() {
    let server = cluster(2);
    let _guard = Guard::start(&server).await;
    sleep(seconds(3)).await;
    let lists = |limit: &str| {
        server
            .requests("LIST")
            .iter()
            .filter(|seen| seen.query.get("limit").is_some_and(|found| found == limit))
            .count()
    };
    let before = (lists("1"), lists("1000"));
    server.once("192.0.2.1:6443 /version", Answer::broken());
    sleep(seconds(2)).await;
    // The Nodes, the slices, the pause, the pods and the two webhook configurations.
    assert_eq!((lists("1"), lists("1000")), (before.0 + 6, before.1));
}

/// With no watch interrupted. `busy` has the restored cluster overtake every watch at once.
#[tokio::test(start_paused = true)]
async fn after_a_restore_both_replicas_are_right_again_and_meanwhile_refuse_no_node_that_exists() {
    for busy in [false, true] {
        let server = cluster(4);
        put(&server, &of_karpenter("restored"));
        let (leader, follower) =
            (Guard::start(&server).await, Guard::named(&server, "follower", Policy::default()).await);
        sleep(seconds(160)).await;
        let (backup, write_a_lot) =
            (server.backup(), |count| (0..count).for_each(|_| server.put("/api/v1/other/a", json!({}))));
        write_a_lot(300);
        server.remove(&format!("{NODES}/restored"));
        sleep(seconds(20)).await;

        server.restore(backup);
        put(&server, &node("good-0", 34));
        list_apiservers(&server, &[1, 2]);
        for guard in [&leader, &follower] {
            assert_eq!(guard.join(&of_karpenter("restored")).await, "held");
        }
        sleep(seconds(3)).await;
        write_a_lot(if busy { 600 } else { 0 });
        sleep(seconds(20)).await;
        assert_eq!(hold(&server, "good-0"), "running");
        assert_eq!(server.object(LEASE).unwrap()["spec"]["holderIdentity"], "leader");
        pause(&server, Pause::until(jiff::Timestamp::MAX));
        sleep(MOMENT).await;
        for guard in [&leader, &follower] {
            assert_eq!([guard.metric("paused").await, guard.metric("apiservers{minor=\"1.33\"}").await], [1, 2]);
            assert!(guard.index.read().node("restored").is_some());
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_lease_alone_tells_of_a_restore_that_the_cluster_overtakes_before_any_check() {
    let server = cluster(4);
    let _guard = Guard::start(&server).await;
    let backup = server.backup();
    (0..20).for_each(|_| server.put("/api/v1/other/a", json!({})));
    sleep(seconds(9)).await;
    server.restore(backup);
    put(&server, &node("good-0", 34));
    sleep(seconds(3)).await;
    (0..100).for_each(|_| server.put("/api/v1/other/a", json!({})));
    sleep(seconds(30)).await;
    assert_eq!(hold(&server, "good-0"), "running");
}

#[tokio::test(start_paused = true)]
async fn a_replica_with_an_old_cache_lets_pods_onto_a_node_that_another_has_released() {
    let server = cluster(2);
    put(&server, &node("early", 34));
    server.put("/api/v1/namespaces/default/pods/p", json!({}));
    let guard = Guard::start(&server).await;
    throttle_the_cache(&server);
    server.always("/version", version(34));
    sleep(seconds(70)).await;
    assert_eq!(guard.bind("early").await["allowed"], false);
    put(&server, &node("early", 34));
    assert_eq!(guard.bind("early").await["allowed"], true);
}

#[tokio::test(start_paused = true)]
async fn with_an_old_cache_more_machines_stay_refused_than_can_be_read_at_every_try() {
    let server = cluster(2);
    let guard = Guard::start(&server).await;
    throttle_the_cache(&server);
    sleep(seconds(40)).await;
    for _ in 0..3 {
        for number in 0..400 {
            assert_eq!(guard.join(&of_karpenter(&format!("m{number}"))).await, "denied");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn machines_that_were_held_long_ago_do_not_use_up_the_limit_when_the_cache_falls_into_doubt() {
    let server = cluster(10);
    let guard = Guard::with(&server, holding_up_to(3)).await;
    let join = async |name: &str| guard.join(&labelled(node(name, 34), EKS_POOL)).await;
    assert_eq!([join("a").await, join("b").await, join("c").await], ["held"; 3]);
    sleep(seconds(60)).await;
    throttle_the_cache(&server);
    sleep(seconds(5)).await;
    assert_eq!(join("d").await, "held");
}

#[tokio::test(start_paused = true)]
async fn after_a_restore_a_broken_watch_costs_a_list_and_a_scale_up_does_not() {
    let server = cluster(2);
    let guard = Guard::start(&server).await;
    let backup = server.backup();
    (0..300).for_each(|_| server.put("/api/v1/other/a", json!({})));
    sleep(seconds(20)).await;
    server.restore(backup);
    sleep(seconds(90)).await;
    let lists = || server.requests("LIST /nodes limit=1000").len();
    let before = lists();
    server.on(&format!("GET {NODES}/new"), {
        let server = server.clone();
        move |_| Answer::json(just_created(&server, node("new", 33)))
    });
    guard.bind("new").await;
    sleep(seconds(5)).await;
    assert_eq!(lists(), before);
    server.interrupt("/nodes", Fault::Break);
    sleep(seconds(5)).await;
    assert_eq!(lists(), before + 1);
}

#[tokio::test(start_paused = true)]
async fn a_read_that_hangs_on_one_apiserver_is_tried_again_in_time_to_find_a_node_that_exists() {
    let server = cluster(2);
    let guard = Guard::start(&server).await;
    throttle_the_cache(&server);
    sleep(seconds(40)).await;
    put(&server, &node("unseen", 33));
    server.once(&format!("GET {NODES}/unseen"), Answer::hang());
    assert_eq!(guard.join(&node("unseen", 34)).await, "held");
}
