use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};

use tokio::time::sleep;

use super::*;
use crate::api::scripted::{Answer, Fault, Scripted};

/// The list that checks a position, as opposed to one that fills the cache.
const CHECK: &str = "1";

/// What the sink was told, apart from contact.
#[derive(Clone, Default)]
struct Told(Arc<Mutex<Vec<String>>>);

impl Told {
    async fn in_the_next(&self, seconds: f64) -> String {
        sleep(Duration::from_secs_f64(seconds)).await;
        std::mem::take(&mut *self.0.lock()).join(" ")
    }
}

fn start(client: Client, query: Query) -> Told {
    let told = Told::default();
    let lines = told.0.clone();
    let sink = move |change| {
        lines.lock().extend(match change {
            Change::ListBegun => Some("[".to_owned()),
            Change::Listed(name) => Some(name),
            Change::ListEnded => Some("]".to_owned()),
            Change::Applied(name) => Some(format!("+{name}")),
            Change::Deleted(name) => Some(format!("-{name}")),
            Change::Failed(_) => Some("failed".to_owned()),
            Change::Contact | Change::Doubted | Change::Confirmed => None,
        });
    };
    tokio::spawn(follow(client, query, |node: Node| node.name_any(), sink));
    told
}

/// One second into following a cluster that has the Node `a`, at version 1.
async fn following() -> (Scripted, Told) {
    let server = Scripted::new();
    server.put("/api/v1/nodes/a", json!({}));
    let told = start(server.client(), Query::all::<Node>(None));
    assert_eq!(told.in_the_next(1.0).await, "[ a ]");
    (server, told)
}

/// When each watch began, and from which version.
fn watches(server: &Scripted) -> Vec<(f64, u32)> {
    let watches = server.requests("WATCH").into_iter();
    watches.map(|seen| (seen.at.as_secs_f64(), seen.query["resourceVersion"].parse().unwrap())).collect()
}

fn times_of_lists(server: &Scripted, checks: bool) -> Vec<f64> {
    let lists = server.requests("LIST").into_iter().filter(|seen| (seen.query["limit"] == CHECK) == checks);
    lists.map(|seen| seen.at.as_secs_f64()).collect()
}

fn page(names: &[&str], metadata: Value) -> Answer {
    let items: Vec<_> = names.iter().map(|name| json!({ "metadata": { "name": name } })).collect();
    Answer::json(json!({ "metadata": metadata, "items": items }))
}

#[tokio::test(start_paused = true)]
async fn each_watch_goes_on_from_the_last_event_or_bookmark_with_no_other_request() {
    let (server, told) = following().await;
    server.put("/api/v1/nodes/b", json!({}));
    server.remove("/api/v1/nodes/a");
    let bookmark = json!({ "kind": "Node", "apiVersion": "v1", "metadata": { "resourceVersion": "7" } });
    let line = format!("{}\n", json!({ "type": "BOOKMARK", "object": bookmark }));
    server.once("WATCH", Answer::parts(200, vec![(Duration::from_secs(8), line.into())], Fault::End));
    assert_eq!(told.in_the_next(16.0).await, "+b -a");
    assert_eq!(watches(&server), [(0.0, 1), (8.0, 3), (16.0, 7)]);
    assert_eq!(server.requests("LIST").len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_frozen_server_is_given_up_two_seconds_late_and_nothing_is_missed() {
    let (server, told) = following().await;
    server.interrupt("WATCH", Fault::Freeze);
    server.once("WATCH", Answer::hang());
    assert_eq!(told.in_the_next(1.0).await, "");
    server.put("/api/v1/nodes/b", json!({}));
    assert_eq!(told.in_the_next(12.0).await, "failed failed +b");
    assert_eq!(watches(&server), [(0.0, 1), (10.25, 1), (12.75, 1)]);
}

#[tokio::test(start_paused = true)]
async fn an_expired_version_is_no_failure_and_leads_to_a_new_list() {
    let gone = json!({ "kind": "Status", "status": "Failure", "code": 410, "reason": "Expired", "message": "too old" });
    for answer in [Answer::status(410), Answer::events([("ERROR", gone)], Fault::End)] {
        let (server, told) = following().await;
        server.once("WATCH", answer);
        assert_eq!(told.in_the_next(8.0).await, "[ a ]");
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_ends_in_a_new_list_and_overload_does_not() {
    for (answer, after) in [(Answer::broken(), "[ a ]"), (Answer::status(429), "")] {
        let (server, told) = following().await;
        (0..3).for_each(|_| server.once("WATCH", answer.clone()));
        assert_eq!(told.in_the_next(20.0).await, format!("failed failed failed {after}").trim());
    }
}

#[tokio::test(start_paused = true)]
async fn a_restored_etcd_is_noticed_after_an_interruption_even_if_the_first_check_gets_no_answer() {
    let (server, told) = following().await;
    server.once("LIST", Answer::hang());
    server.once("LIST", page(&[], json!({ "resourceVersion": "0" })));
    server.interrupt("WATCH", Fault::End);
    assert_eq!(told.in_the_next(30.0).await, "[ a ]");
    assert_eq!((times_of_lists(&server, true), times_of_lists(&server, false)), (vec![1.0, 9.0], vec![0.0, 9.5]));
}

#[tokio::test(start_paused = true)]
async fn a_server_that_ends_or_refuses_every_watch_is_not_hammered() {
    let (server, told) = following().await;
    server.always("WATCH", Answer::events([], Fault::End));
    assert_eq!(told.in_the_next(17.1).await, "");
    assert_eq!(watches(&server).len(), 2 + 4 * 10);

    server.always("WATCH", Answer::status(403));
    told.in_the_next(600.0).await;
    let lists = times_of_lists(&server, false);
    assert!(lists[lists.len() - 1] - lists[lists.len() - 2] >= 30.0, "{lists:?}");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_fails_between_pages_never_ends_and_begins_again() {
    let server = Scripted::new();
    server.always("LIST", page(&["a"], json!({ "continue": "x&y" })));
    server.always("LIST continue=x&y", page(&["b"], json!({ "resourceVersion": "5" })));
    server.once("LIST continue=x&y", Answer::status(410));
    let told = start(server.client(), Query::all::<Node>(None).labelled("k in (a,b)"));
    assert_eq!(told.in_the_next(1.0).await, "[ a failed [ a b ]");
    assert_eq!(watches(&server), [(0.25, 5)]);
    assert!(server.requests("").iter().all(|seen| seen.query["labelSelector"] == "k in (a,b)"));
}

#[tokio::test(start_paused = true)]
async fn a_longer_watch_is_renewed_and_given_up_later_and_only_a_relist_is_counted() {
    let server = Scripted::new();
    let client = server.client();
    let told = start(client.clone(), Query::all::<Node>(None).lasting(Duration::from_secs(60)));
    assert_eq!(told.in_the_next(61.0).await, "[ ]");
    assert_eq!(client.counters().relists("nodes").get(), 0);
    server.interrupt("WATCH", Fault::Freeze);
    server.once("WATCH", Answer::status(410));
    assert_eq!(told.in_the_next(63.0).await, "failed [ ]");
    assert_eq!(watches(&server), [(0.0, 0), (60.0, 0), (122.25, 0), (122.75, 0)]);
    assert_eq!(client.counters().relists("nodes").get(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_held_watch_tells_whether_it_ran_its_course() {
    for (fault, outcome) in [
        (None, (true, 30)),
        (Some(Fault::End), (false, 0)),
        (Some(Fault::Break), (false, 0)),
        (Some(Fault::Freeze), (false, 32)),
    ] {
        let server = Scripted::new();
        server.put("/api/v1/nodes/a", json!({}));
        let held = hold(&server.client(), &Query::all::<Node>(None), Duration::from_secs(30)).await.unwrap();
        fault.into_iter().for_each(|fault| server.interrupt("WATCH", fault));
        assert_eq!((held.await.is_ok(), server.elapsed().as_secs()), outcome, "{fault:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restore_that_interrupts_nothing_is_found_by_the_silence() {
    let (server, told) = following().await;
    let backup = server.backup();
    server.put("/api/v1/nodes/b", json!({}));
    server.remove("/api/v1/nodes/a");
    assert_eq!(told.in_the_next(7.5).await, "+b -a");
    server.restore(backup);
    assert_eq!(told.in_the_next(25.0).await, "[ a ]");
}

#[tokio::test(start_paused = true)]
async fn a_doubt_costs_one_check_and_no_list_unless_the_cluster_has_lately_gone_back() {
    let server = Scripted::new();
    let client = server.client();
    let told = start(client.unpooled().unwrap(), Query::all::<Node>(None));
    assert_eq!(told.in_the_next(1.0).await, "[ ]");
    client.doubts().raise("a test");
    assert_eq!((told.in_the_next(1.0).await, times_of_lists(&server, true)), (String::new(), vec![1.0]));
    client.doubts().went_back("a test");
    assert_eq!(told.in_the_next(600.0).await, "[ ]");
    client.doubts().raise("a test");
    assert_eq!(told.in_the_next(3600.0).await, "[ ]");
    client.doubts().raise("a test");
    assert_eq!(told.in_the_next(10.0).await, "");
}
