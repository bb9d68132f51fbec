use super::*;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

fn early(name: impl ToString) -> Value {
    labelled(node(&name.to_string(), 34), EKS_POOL)
}

#[tokio::test(start_paused = true)]
async fn a_burst_is_held_up_to_the_limit_before_any_of_it_is_stored_and_the_refusal_says_why() {
    let server = cluster(10);
    let guard = Guard::with(&server, holding_up_to(3)).await;
    assert!(guard.review("/nodes", &early("dry"), true).await["patch"].is_string());
    let burst: Vec<_> = (0..5).map(early).collect();
    let answers = futures::future::join_all(burst.iter().map(|node| guard.join(node))).await;
    assert_eq!(answers, ["held", "held", "held", "denied", "denied"]);
    assert_eq!(guard.join(&burst[0]).await, "held", "a machine's own try must not count against it");

    let refusal = &guard.review("/nodes", &burst[4], false).await["status"];
    assert!(refusal["message"].as_str().unwrap().ends_with("is reached: 3 of 3 (--max-join-holds)"), "{refusal}");
    sleep(seconds(15)).await;
    assert_eq!(guard.join(&burst[4]).await, "held", "places that were never taken must come free");
}

#[tokio::test(start_paused = true)]
async fn by_default_every_new_worker_is_refused_and_never_a_machine_at_an_apiservers_address() {
    let server = cluster(10);
    list_apiservers(&server, &[1, 2]);
    server.always("192.0.2.2:6443", Answer::broken());
    let guard = Guard::start(&server).await;
    let at = |address: &str| {
        let mut node = early(address);
        node["status"]["addresses"] = json!([{ "address": address }]);
        node
    };
    assert_eq!(guard.join(&early("worker")).await, "denied");
    assert_eq!(guard.join(&at("192.0.2.1")).await, "exempt");
    assert_eq!(guard.join(&at("192.0.2.2")).await, "held");
}

#[tokio::test(start_paused = true)]
async fn thousands_of_retries_are_all_refused_with_few_reads_and_few_events() {
    let server = cluster(1);
    let guard = Guard::start(&server).await;
    for number in 0..2000 {
        assert_eq!(guard.join(&labelled(node(&format!("m{number}"), 34), "karpenter.sh/nodepool")).await, "denied");
    }
    sleep(seconds(5) + MOMENT).await;
    // Each is its burst, and for the Events ten more for each second.
    assert_eq!((server.requests(&format!("GET {NODES}/")).len(), events(&server, "JoinRefused").len()), (20, 150));
    assert_eq!(guard.metric("rejected_machines_total").await, 2000);
}

#[tokio::test(start_paused = true)]
async fn in_a_mass_refusal_every_machine_that_keeps_trying_gets_its_event_and_is_counted_once() {
    let server = cluster(1);
    let guard = Guard::start(&server).await;
    let machines: Vec<_> = (0..600).map(|number| labelled(node(&format!("m{number}"), 34), KARPENTER_POOL)).collect();
    for _ in 0..12 {
        for machine in &machines {
            guard.join(machine).await;
        }
        sleep(seconds(7)).await;
    }
    assert_eq!(events(&server, "JoinRefused").len(), 600);
    assert_eq!([guard.metric("rejected_machines_total").await, guard.metric("refused_machines").await], [600, 600]);
}

#[tokio::test(start_paused = true)]
async fn a_worker_behind_the_control_planes_nat_address_is_held_and_never_refused() {
    let server = cluster(2);
    let behind_nat = |mut node: Value| {
        node["status"]["addresses"] = json!([{ "type": "ExternalIP", "address": "192.0.2.1" }]);
        node
    };
    put(&server, &behind_nat(node("running-agent", 34)));
    let guard = Guard::with(&server, Policy { mode: Mode::Reject, ..Policy::default() }).await;
    assert_eq!(hold(&server, "running-agent"), "", "it may be the server, which has no role yet");
    put(&server, &behind_nat(labelled(node("server", 33), CONTROL_PLANE)));
    sleep(MOMENT).await;
    assert_eq!(hold(&server, "running-agent"), "running");
    assert_eq!(guard.join(&behind_nat(node("new-agent", 34))).await, "held");
}

#[tokio::test(start_paused = true)]
async fn a_kubelet_whose_node_exists_is_not_refused_whatever_the_cache_knows() {
    let server = cluster(1);
    let guard = Guard::with(&server, Policy { mode: Mode::Reject, ..Policy::default() }).await;
    assert_eq!(guard.join(&node("good-0", 34)).await, "held");

    server.always("WATCH /nodes", Answer::hang());
    server.always("LIST /nodes", Answer::hang());
    server.interrupt("/nodes", Fault::Freeze);
    put(&server, &node("unseen", 33));
    assert_eq!(guard.join(&node("unseen", 34)).await, "held");

    // With no live read and a cache in doubt, it is refused only for as long as a Node can go without its kubelet.
    server.always(&format!("GET {NODES}/"), Answer::hang());
    assert_eq!(guard.join(&node("new", 34)).await, "denied");
    sleep(seconds(30)).await;
    assert_eq!(guard.join(&node("new", 34)).await, "held");
}

#[tokio::test(start_paused = true)]
async fn audit_mode_records_each_machine_once_with_what_would_have_been_done() {
    let server = cluster(4);
    let guard = Guard::with(&server, Policy { mode: Mode::Audit, ..holding_up_to(3) }).await;
    let gone_at_once = labelled(node("gone", 34), "karpenter.sh/nodepool");
    assert_eq!(guard.join(&gone_at_once).await, "audited");
    sleep(MOMENT).await;
    assert_eq!(guard.join(&node("stays", 34)).await, "audited");
    put(&server, &node("stays", 34));
    sleep(seconds(10)).await;
    put(&server, &node("good-0", 34));
    sleep(seconds(60)).await;

    let stored = server.client().get::<Value>("/api/v1/namespaces/default/events").await.unwrap();
    let outcome = |event: &Value| {
        let message = event["message"].as_str().unwrap().split("it would have been ").nth(1).unwrap();
        format!("{} {}: {}", event["reason"], event["involvedObject"]["name"], message.split(" (").next().unwrap())
    };
    let mut outcomes: Vec<_> = stored["items"].as_array().unwrap().iter().map(outcome).collect();
    outcomes.sort();
    let expected = [
        ("gone", "refused"),
        ("good-0", "held"),
        ("stays", "held at join, or refused once the limit on such holds is reached"),
    ];
    assert_eq!(outcomes, expected.map(|(name, outcome)| format!("\"SkewAudited\" \"{name}\": {outcome}")));
    assert_eq!((guard.metric("audited_machines_total").await, server.requests("PATCH /nodes").len()), (3, 0));
}
