use super::*;

const HISTORY: &str = "/api/v1/namespaces/guard/configmaps/kube-skew-guard-history";

fn stored(server: &Scripted) -> Value {
    serde_json::from_str(server.object(HISTORY).unwrap()["data"]["history.json"].as_str().unwrap()).unwrap()
}

fn messages(server: &Scripted) -> Vec<String> {
    let entries = stored(server)["entries"].take();
    entries.as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn two_replicas_record_each_change_once_within_ten_seconds_and_a_restart_adds_nothing() {
    let server = cluster(4);
    let (leader, follower) = (Guard::start(&server).await, Guard::named(&server, "follower", Policy::default()).await);
    let mut seen = 0;
    let mut news = async || {
        sleep(seconds(10)).await;
        messages(&server).split_off(std::mem::replace(&mut seen, messages(&server).len()))
    };
    let guard = format!("guard {} runs in mode auto", env!("CARGO_PKG_VERSION"));
    assert_eq!(
        news().await,
        [&guard, "the apiserver at 192.0.2.1:6443 runs v1.33.0", "apiservers of 1.33 allow kubelets 1.30 to 1.33"]
    );

    sleep(seconds(200)).await;
    let paused = Pause {
        by: Some("ana".into()),
        reason: Some("capacity".into()),
        ..Pause::until("2999-01-01T00:00:00Z".parse().unwrap())
    };
    pause(&server, paused.clone());
    sleep(MOMENT).await;
    annotate(&server, &Pause::resume_patch(Some(&paused), Some("ben")));
    assert_eq!(news().await, ["paused until 2999-01-01T00:00:00Z by ana: capacity", "resumed by ben"]);

    follower.join(&labelled(node("m", 34), KARPENTER_POOL)).await;
    assert_eq!(news().await, ["at least 1 machine refused in pool a (kubelet 1.34)"]);
    put(&server, &node("good-0", 34));
    assert_eq!(news().await, ["at least 1 hold in pool (none) (kubelet 1.34)"]);

    drop(leader);
    let _restarted = Guard::start(&server).await;
    assert_eq!(news().await, [""; 0]);
    server.always("/version", version(34));
    let mut upgrade = news().await;
    upgrade.sort();
    assert_eq!(
        upgrade,
        ["apiservers of 1.33 and 1.34 allow kubelets 1.31 to 1.33", "the apiserver at 192.0.2.1:6443 runs v1.34.0"]
    );
}

#[tokio::test(start_paused = true)]
async fn a_thousand_refusals_are_one_entry_and_a_few_writes() {
    let server = cluster(1);
    let guard = Guard::start(&server).await;
    for number in 0..1000 {
        guard.join(&labelled(node(&format!("m{number}"), 34), KARPENTER_POOL)).await;
        sleep(MOMENT * 3).await;
    }
    sleep(seconds(62)).await;
    assert_eq!(messages(&server)[3..], ["at least 1000 machines refused in pool a (kubelet 1.34)"]);
    assert_eq!(server.requests(&format!("PUT {HISTORY}")).len(), 6);
}

#[tokio::test(start_paused = true)]
async fn a_pool_is_remembered_with_its_last_kubelet_and_at_rest_nothing_is_written() {
    let server = cluster(1);
    put(&server, &labelled(node("last", 31), EKS_POOL));
    let _guard = Guard::start(&server).await;
    sleep(seconds(200)).await;
    let requests = server.requests(HISTORY).len();
    sleep(seconds(600)).await;
    assert_eq!(server.requests(HISTORY).len(), requests);
    server.remove(&format!("{NODES}/last"));
    sleep(seconds(10)).await;
    let pools = stored(&server)["pools"].take();
    assert_eq!([&pools[0]["name"], &pools[0]["kubelet"], &pools[0]["provisioner"]], ["a", "1.31", "eks"]);
    put(&server, &labelled(node("next", 33), EKS_POOL));
    sleep(seconds(10)).await;
    assert_eq!(stored(&server)["pools"][0]["kubelet"], "1.33");
}

#[tokio::test(start_paused = true)]
async fn a_history_that_cannot_be_written_delays_no_hold_and_catches_up() {
    for failure in [Answer::hang(), Answer::status(403)] {
        let server = cluster(2);
        server.always(HISTORY, failure);
        let _guard = Guard::start(&server).await;
        sleep(seconds(3)).await;
        put(&server, &node("good-0", 34));
        sleep(MOMENT).await;
        assert_eq!(hold(&server, "good-0"), "running");
        sleep(seconds(100)).await;
        server.forget(HISTORY);
        sleep(seconds(65)).await;
        assert_eq!(messages(&server).len(), 4);
    }
}

#[tokio::test(start_paused = true)]
async fn a_history_that_cannot_be_read_is_left_as_it_is() {
    let server = cluster(1);
    server.put(HISTORY, json!({ "data": { "history.json": r#"{"format": 2}"# } }));
    let _guard = Guard::start(&server).await;
    sleep(seconds(100)).await;
    assert_eq!(stored(&server), json!({ "format": 2 }));
}

#[tokio::test(start_paused = true)]
async fn a_stumble_after_an_upgrade_is_no_rollback_and_a_real_one_shows_through_a_balancer_too() {
    for apiservers in [&[1][..], &[]] {
        let server = cluster(1);
        list_apiservers(&server, apiservers);
        let _guard = Guard::start(&server).await;
        let goes_to = async |minor| {
            server.always("/version", version(minor));
            sleep(seconds(3)).await;
            (0..8).for_each(|_| server.once("/version", Answer::broken()));
            sleep(seconds(60)).await;
            let history: crate::stored::history::History = serde_json::from_value(stored(&server)).unwrap();
            history.rollback().map(|rollback| (rollback.from.minor, rollback.to.minor))
        };
        sleep(seconds(10)).await;
        assert_eq!([goes_to(34).await, goes_to(33).await], [None, Some((34, 33))], "{:#?}", messages(&server));
        if !apiservers.is_empty() {
            assert_eq!(messages(&server).iter().filter(|message| message.starts_with("the apiserver at")).count(), 3);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn the_times_when_machines_went_unchecked_are_recorded() {
    let server = cluster(2);
    let guard = Guard::start(&server).await;
    sleep(seconds(20)).await;
    let unreached = || {
        let history: crate::stored::history::History = serde_json::from_value(stored(&server)).unwrap();
        let spells = history.entries.into_iter().filter(|entry| entry.message.contains("could not reach the webhook"));
        spells.map(|spell| spell.last.unwrap().duration_since(spell.time).as_mins()).collect::<Vec<_>>()
    };
    server.always("dryRun=All", Answer::json(json!({})));
    sleep(seconds(330)).await;
    server.always("dryRun=All", Answer::json(json!({})).header("warning", canary::ANSWER));
    sleep(seconds(700)).await;
    assert_eq!(unreached(), [5]);

    drop(guard);
    sleep(seconds(200)).await;
    let guard = Guard::start(&server).await;
    sleep(seconds(10)).await;
    assert_eq!(unreached(), [5, 3], "no guard was running");

    pause(&server, Pause::until(jiff::Timestamp::MAX));
    sleep(MOMENT).await;
    for (name, minor) in [("a", 34), ("b", 34), ("good", 33), ("good-0", 34)] {
        guard.join(&labelled(node(name, minor), EKS_POOL)).await;
    }
    sleep(seconds(10)).await;
    let expected = "at least 2 machines outside the window let in by a pause in pool a (kubelet 1.34)";
    assert_eq!(messages(&server).last().unwrap(), expected);
}
