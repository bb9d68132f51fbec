use super::*;

const POD: &str = "/api/v1/namespaces/default/pods/p";

#[tokio::test(start_paused = true)]
async fn only_a_bind_to_a_held_node_reads_the_pod() {
    let server = cluster(2);
    put(&server, &node("early", 34));
    server.put(POD, json!({}));
    let guard = Guard::start(&server).await;
    assert_eq!(guard.bind("good-0").await, json!({ "uid": "1", "allowed": true }));
    assert_eq!(server.requests(POD).len(), 0);
    let denial = guard.bind("early").await["status"].take();
    let toleration = "{key: status-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew, operator: Exists}.";
    assert!(denial["code"] == 403 && denial["message"].as_str().unwrap().ends_with(toleration), "{denial}");
    server.put(POD, json!({ "spec": { "tolerations": [{ "operator": "Exists" }] } }));
    assert_eq!(guard.bind("early").await["auditAnnotations"]["decision"], "tolerated");
}

#[tokio::test(start_paused = true)]
async fn a_read_that_one_apiserver_fails_is_tried_again_and_one_that_hangs_lets_the_bind_pass() {
    let server = cluster(2);
    put(&server, &node("early", 34));
    server.put(POD, json!({}));
    let guard = Guard::start(&server).await;
    for failure in [Answer::status(429), Answer::status(503), Answer::broken()] {
        server.once(POD, failure);
        assert_eq!(guard.bind("early").await["allowed"], false);
    }
    server.always(POD, Answer::hang());
    let before = server.elapsed();
    assert_eq!(guard.bind("early").await["auditAnnotations"]["decision"], "unchecked");
    assert_eq!((server.elapsed() - before, guard.metric("lookups_skipped_total").await), (seconds(1), 1));
}

#[tokio::test(start_paused = true)]
async fn a_new_node_that_the_cache_lacks_is_read_and_not_spared() {
    let server = cluster(0);
    put(&server, &node("opens-the-breaker", 34));
    server.put(POD, json!({}));
    let guard = Guard::start(&server).await;
    server.interrupt("/nodes", Fault::Freeze);
    sleep(MOMENT).await;
    put(&server, &just_created(&server, node("new", 34)));
    assert_eq!(guard.bind("opens-the-breaker").await["allowed"], true);
    assert_eq!(guard.bind("new").await["allowed"], false);
}
