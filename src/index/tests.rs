use std::time::Duration;

use super::*;
use crate::{
    api::follow::Change,
    policy::{
        fixtures::{TIMING, marked, server, worker},
        nodes::{HoldKind, Node},
    },
    stored::{node::NodeRecord, status::Canary},
};

/// A guard that starts at minute 60 of the cluster's clock.
struct Scene {
    index: Index,
    now: Instant,
}

fn minute(minute: i64) -> Timestamp {
    Timestamp::from_second(minute * 60).unwrap()
}

fn record(name: &str, node: Node) -> NodeRecord {
    NodeRecord { node: Node { name: name.into(), ..node }, uid: name.into(), ..NodeRecord::default() }
}

/// It is too new for 1.33, and named after the minute of its creation.
fn created(at: i64) -> NodeRecord {
    NodeRecord { created: Some(minute(at)), ..record(&at.to_string(), worker(34)) }
}

impl Scene {
    /// `last_sign` is that of an earlier guard.
    fn start(last_sign: Option<i64>, apiserver: u16, records: Vec<NodeRecord>) -> Self {
        let settings = Settings {
            purpose: Purpose::Guard { rest_after: Duration::MAX },
            policy: Policy::default(),
            discovery: Discovery { timing: TIMING, named: Vec::new() },
            server: "own".into(),
        };
        let now = Instant::now();
        let mut scene = Self { index: Index::new(settings, minute(60), now), now };
        let stored = last_sign.map(|at| {
            let age = minute(60).duration_since(minute(at)).unsigned_abs();
            Box::new(StoredStatus { published: None, age, server_time: minute(60), pause: None })
        });
        scene.index.apply_all([Input::Stored(stored), Input::Slices(Ok(Listing::default()))], now);
        scene.list(records);
        scene.answer(apiserver);
        scene
    }

    fn with(records: Vec<NodeRecord>) -> Self {
        Self::start(None, 33, records)
    }

    fn answer(&mut self, minor: u16) {
        self.index.apply(Input::Probed { address: "own".into(), samples: Ok(vec![server(minor)]) }, self.now);
    }

    fn list(&mut self, records: Vec<NodeRecord>) {
        let listed = records.into_iter().map(|record| Change::Listed(record.into()));
        let changes = [Change::ListBegun].into_iter().chain(listed).chain([Change::ListEnded]);
        self.index.apply_all(changes.map(Input::Nodes), self.now);
    }

    fn see(&mut self, record: NodeRecord) -> Option<Update> {
        self.index.apply(Input::Nodes(Change::Applied(record.into())), self.now)
    }

    /// With no word from any apiserver.
    fn pass(&mut self, seconds: u64) {
        self.now += Duration::from_secs(seconds);
        let cluster_time = self.index.cluster_time(self.now);
        self.index.apply(Input::Tick { cluster_time, after_restore: false }, self.now);
    }

    fn late_joins(&self) -> Vec<String> {
        let is_join = |decision: &crate::policy::holds::Decision| {
            decision.change.as_ref().is_some_and(|marks| marks.kind() == Some(HoldKind::Join))
        };
        let late = self.index.decisions().filter(|(_, decision)| is_join(decision));
        late.map(|(entry, _)| entry.record.node.name.clone()).collect()
    }

    fn unguarded_since(&self) -> Option<Timestamp> {
        self.index.to_publish("", Canary::Untried, self.now).unguarded_since
    }
}

#[test]
fn a_heartbeat_makes_no_job_and_looks_at_no_other_node() {
    let mut scene = Scene::with(vec![record("a", worker(33)), record("b", worker(34))]);
    assert_eq!(scene.see(record("a", worker(33))), None);
    assert_eq!(scene.see(record("b", worker(34))), Some(Update::Node("b".into())));
}

#[test]
fn a_node_that_opens_the_breaker_has_every_other_judged_again() {
    let mut scene = Scene::with(vec![record("a", worker(34)), record("b", worker(33))]);
    assert_eq!(scene.see(record("b", worker(34))), Some(Update::All));
}

#[test]
fn what_a_new_list_lacks_leaves_the_cache_and_the_tally() {
    let mut scene = Scene::with(vec![record("a", worker(33)), record("b", worker(34))]);
    scene.list(vec![record("b", worker(34))]);
    assert!(scene.index.node("a").is_none() && scene.index.breaker_is_open());
}

#[test]
fn a_late_join_is_young_and_was_created_while_no_guard_answered() {
    assert_eq!(Scene::start(Some(58), 33, vec![created(57), created(59)]).late_joins(), ["59"]);
    assert_eq!(Scene::start(Some(10), 33, vec![created(49), created(51)]).late_joins(), ["51"]);
    assert_eq!(Scene::start(None, 33, vec![created(59)]).late_joins(), [""; 0]);
}

#[test]
fn the_next_guard_is_told_of_a_gap_until_its_late_joins_are_held() {
    let mut scene = Scene::start(Some(58), 33, vec![created(59)]);
    assert_eq!(scene.unguarded_since(), Some(minute(58)));
    scene.see(record("59", marked(34, HoldKind::Join)));
    assert_eq!(scene.unguarded_since(), None);
    scene.pass(120);
    assert_eq!(scene.unguarded_since(), Some(minute(62)));
}

#[test]
fn a_node_that_gets_past_a_running_guard_is_a_late_join_unless_it_was_let_in() {
    let mut scene = Scene::start(None, 34, Vec::new());
    scene.see(created(60));
    scene.index.apply(Input::Pause(Some(Pause::until(minute(61))), None), scene.now);
    scene.answer(33);
    scene.see(created(61));
    scene.pass(180);
    scene.see(created(63));
    scene.answer(33);
    assert_eq!(scene.late_joins(), ["63"]);
}

#[test]
fn the_wait_for_a_taint_runs_on_through_heartbeats_and_relists() {
    let records = || vec![record("a", worker(33)), record("b", worker(34))];
    let mut scene = Scene::with(records());
    scene.pass(60);
    scene.see(record("b", worker(34)));
    scene.list(records());
    assert_eq!(scene.index.node("b").unwrap().taint.due_for(scene.now).as_secs(), 60);
}

#[test]
fn a_rollback_spares_one_minor_until_the_window_admits_it_again() {
    let workers = |minors: &[u16]| {
        minors.iter().zip('a'..).map(|(minor, name)| record(&name.to_string(), worker(*minor))).collect()
    };
    let mut scene = Scene::start(None, 34, workers(&[34, 34, 34, 33, 33]));
    scene.answer(33);
    scene.list(workers(&[34, 33, 33, 33, 33]));
    scene.see(record("b", worker(35)));
    let standing = |scene: &Scene, name| scene.index.decide(&scene.index.node(name).unwrap().record).standing.as_str();
    assert_eq!([standing(&scene, "a"), standing(&scene, "b")], ["spared", "held"]);

    scene.pass(120);
    scene.answer(34);
    scene.answer(33);
    assert_eq!(standing(&scene, "a"), "held", "this time the breaker did not open");
}
