use serde_json::json;
use tokio::{task::JoinHandle, time::sleep};

use super::*;
use crate::api::scripted::{Answer, Fault, Scripted};

const LEASE: &str = "/apis/coordination.k8s.io/v1/namespaces/n/leases/kube-skew-guard";
const FIRST: &str = "192.0.2.1:443";
const SECOND: &str = "192.0.2.2:443";
const TICK: Duration = Duration::from_millis(10);

struct Replica {
    leadership: Leadership,
    retire: CancellationToken,
    task: JoinHandle<()>,
}

impl Replica {
    /// Its address is also its name.
    fn start(server: &Scripted, address: &str) -> Self {
        let (elector, retire) = (Elector::new(&server.client_at(address), "n", address), CancellationToken::new());
        Self { leadership: elector.leadership(), retire: retire.clone(), task: tokio::spawn(elector.run(retire)) }
    }

    /// In seconds from now. Fails if the other leads at that time too.
    async fn time_to_lead(&self, other: Option<&Self>) -> f64 {
        let started = Instant::now();
        while !self.leadership.is_held() {
            assert!(started.elapsed() < Duration::from_secs(100), "it never leads");
            sleep(TICK).await;
        }
        assert!(other.is_none_or(|other| !other.leadership.is_held()), "there are two leaders");
        started.elapsed().as_secs_f64()
    }
}

async fn pass(seconds: f64) {
    sleep(Duration::from_secs_f64(seconds)).await;
}

#[derive(Clone, Copy, Debug)]
enum Watch {
    Works,
    JustFroze,
    LongFrozen,
    Forbidden,
}

/// A leader and its follower, 0.1 s after a renewal.
async fn pair(watch: Watch) -> (Scripted, Replica, Replica) {
    let server = Scripted::new();
    if matches!(watch, Watch::Forbidden) {
        ["LIST", "WATCH"].into_iter().for_each(|verb| server.always(verb, Answer::status(403)));
    }
    let leader = Replica::start(&server, FIRST);
    pass(0.3).await;
    let follower = Replica::start(&server, SECOND);
    pass(9.8).await;
    if matches!(watch, Watch::LongFrozen) {
        server.interrupt("WATCH", Fault::Freeze);
    }
    pass(20.0).await;
    if matches!(watch, Watch::JustFroze) {
        server.interrupt("WATCH", Fault::Freeze);
        tokio::task::yield_now().await;
    }
    assert!(leader.leadership.is_held() && !follower.leadership.is_held(), "{watch:?}");
    (server, leader, follower)
}

#[tokio::test(start_paused = true)]
async fn at_rest_the_leader_renews_every_two_seconds_and_the_follower_asks_once_a_minute() {
    let (server, _leader, _follower) = pair(Watch::Works).await;
    let count = || [FIRST, &format!("PUT {FIRST}"), SECOND].map(|pattern| server.requests(pattern).len());
    let before = count();
    pass(600.0).await;
    assert_eq!(count(), [before[0] + 300, before[1] + 300, before[2] + 10]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_leader_is_replaced_eight_seconds_after_its_last_renewal_whatever_befalls_the_watch() {
    for watch in [Watch::Works, Watch::JustFroze, Watch::LongFrozen, Watch::Forbidden] {
        let (_server, leader, follower) = pair(watch).await;
        leader.task.abort();
        let seconds = 0.1 + follower.time_to_lead(Some(&leader)).await;
        assert!((7.99..=8.77).contains(&seconds), "{watch:?}: {seconds}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_retiring_leader_hands_over_without_the_lease_running_out() {
    for (watch, limit) in
        [(Watch::Works, 0.02), (Watch::JustFroze, 2.5), (Watch::LongFrozen, 0.77), (Watch::Forbidden, 0.77)]
    {
        let (server, leader, follower) = pair(watch).await;
        leader.retire.cancel();
        let seconds = follower.time_to_lead(Some(&leader)).await;
        assert!(seconds <= limit, "{watch:?}: {seconds}");
        assert_eq!(server.object(LEASE).unwrap()["spec"]["leaseTransitions"], 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_drops_its_work_before_another_starts_and_follows_on_its_return() {
    let (server, leader, follower) = pair(Watch::Works).await;
    let (working, terms) = (std::sync::Arc::new(tokio::sync::Mutex::new(())), leader.leadership.clone());
    let work = working.clone();
    tokio::spawn(terms.during_each_term(move || {
        let work = work.clone();
        async move {
            let _busy = work.lock().await;
            std::future::pending().await
        }
    }));
    server.always(FIRST, Answer::hang());
    pass(5.8).await;
    assert!(working.try_lock().is_err());
    pass(0.2).await;
    assert!(working.try_lock().is_ok() && !follower.leadership.is_held());
    follower.time_to_lead(Some(&leader)).await;
    server.forget(FIRST);
    pass(30.0).await;
    assert!(follower.leadership.is_held() && !leader.leadership.is_held());
}

#[tokio::test(start_paused = true)]
async fn one_renewal_that_hangs_does_not_break_a_term() {
    let (server, leader, _follower) = pair(Watch::Works).await;
    server.once("PUT", Answer::hang());
    for _ in 0..1000 {
        sleep(TICK).await;
        assert!(leader.leadership.is_held());
    }
}

#[tokio::test(start_paused = true)]
async fn the_duration_that_another_holder_claims_is_trusted_only_within_bounds() {
    for (claimed, trusted) in [(json!(86_400), 30.0), (json!(15), 15.0), (json!(0), 8.0), (json!(null), 8.0)] {
        let server = Scripted::new();
        server.put(LEASE, json!({ "spec": { "holderIdentity": "other", "leaseDurationSeconds": claimed } }));
        let seconds = Replica::start(&server, FIRST).time_to_lead(None).await;
        assert!((seconds - trusted).abs() < 0.02, "{claimed}: {seconds}");
    }
}

#[tokio::test(start_paused = true)]
async fn of_two_that_both_found_no_lease_only_the_first_to_create_it_leads() {
    let server = Scripted::new();
    server.once(&format!("APPLY {FIRST}"), Answer::stored().after(Duration::from_secs(1)));
    let (slow, quick) = (Replica::start(&server, FIRST), Replica::start(&server, SECOND));
    for _ in 0..1000 {
        sleep(TICK).await;
        assert!(quick.leadership.is_held() && !slow.leadership.is_held());
    }
    assert_eq!(server.requests("APPLY").len(), 2);
}
