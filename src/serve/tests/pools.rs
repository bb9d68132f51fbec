use super::*;
use crate::feed::now;

fn in_pool(pool: &str, mut node: Value) -> Value {
    node["metadata"]["labels"][EKS_POOL] = json!(pool);
    node
}

#[tokio::test(start_paused = true)]
async fn audit_mode_says_what_enforcing_would_cost_each_pool() {
    let server = cluster(6);
    (0..2).for_each(|number| put(&server, &in_pool("windows", node(&format!("w{number}"), 29))));
    let policy = Policy { mode: Mode::Audit, ..Policy::default() };
    let guard = Guard::with(&server, policy).await;
    let pool = guard.index.read().pools([], &[], now()).remove(0);
    assert_eq!((pool.label(), pool.usable, pool.would_hold), ("windows", 2, 2));
    assert_eq!([guard.metric("mode{mode=\"audit\"}").await, guard.metric("mode{mode=\"auto\"}").await], [1, 0]);
}

#[tokio::test(start_paused = true)]
async fn thousands_of_pools_and_minors_with_any_names_make_few_series_and_the_troubled_keep_their_names() {
    let server = cluster(0);
    for number in 0..1200 {
        put(&server, &in_pool(&format!("pool-{number}"), node(&format!("n{number}"), 33)));
    }
    for minor in 100..150 {
        put(&server, &labelled(node(&format!("odd-{minor}"), minor), "type"));
    }
    let guard = Guard::start(&server).await;
    let mut refused = node("refused", 34);
    refused["metadata"]["labels"][KARPENTER_POOL] = json!("z\"\n\u{1b}[2J");
    guard.join(&refused).await;
    let scrape = guard.scrape().await;
    assert!(scrape.contains("pool_refused_machines{minor=\"1.34\",pool=\"z\\\" \u{fffd}[2J\"} 1\n"), "{scrape}");
    assert_eq!(guard.metric(r#"pool_nodes{minor="1.33",pool="(other)",standing="ok"}"#).await, 1200 - 98);
    assert_eq!(guard.metric(r#"pool_nodes{minor="other",pool="(none)",standing="held"}"#).await, 50 - 11);
    assert_eq!(scrape.matches("_kubelets{").count(), 12 + 2);
}
