//! How long two replicas at rest take to notice an older apiserver.

use std::{
    thread,
    time::{Duration, Instant},
};

use crate::{
    fleet::{Bench, Running, start_guard},
    lab::{
        ADMIN_TOKEN,
        api::Api,
        apiserver::{Apiserver, address},
        versions::{self, OLD, OLD_MINUS_1},
        wait::until,
    },
    rest::wait_until_at_rest,
    results::{Results, Target::AtMost},
    samples::{Samples, rounds},
};

/// These shorten only the way back to rest, between rounds.
const FLAGS: &[&str] = &["--rest-after=3s", "--silent-limit=3s"];
const POLL: Duration = Duration::from_millis(25);
const PATIENCE: Duration = Duration::from_secs(150);

pub fn older_apiservers(bench: &mut Bench, results: &Results) {
    let lab = &bench.lab;
    let _second = lab.apiserver(2, OLD);
    let guards = [1, 2].map(|number| Running(start_guard(number, FLAGS)));
    let retire = |mut third: Apiserver| {
        third.stop();
        third.wait_until_out_of_rotation();
        until("its address is forgotten", || lab.published_address(&address(3)).is_null());
    };
    let newcomer = |flags: &[&str]| {
        let (seconds, third) = time_to_notice(&guards, || lab.apiserver_with(3, OLD_MINUS_1, flags));
        retire(third);
        seconds
    };
    let report = |case: &str, times: Samples| {
        results.figure(&format!("From rest to notice an older apiserver {case}, s"), &times);
        results.against("… the slowest of those, s", &times.quantile(1.0).into(), AtMost(2.0));
    };

    report("that is listed", Samples(rounds(40).map(|_| newcomer(&[])).collect()));

    let mut third = lab.apiserver(3, OLD);
    let restart = |round: usize| {
        if round > 0 {
            third.restart_as(OLD);
        }
        let crash = || {
            third.kill();
            third.restart_as(OLD_MINUS_1);
        };
        time_to_notice(&guards, crash).0
    };
    report("that restarts at a known address", Samples(rounds(40).map(restart).collect()));
    retire(third);

    let hidden = Samples(rounds(70).map(|_| newcomer(&["--endpoint-reconciler-type=none"])).collect());
    results.figure("From rest to notice an older apiserver that only the balancer shows, s", &hidden);
}

/// From the first answer of the older apiserver that `start` brings up, until the later replica's window has moved.
fn time_to_notice<T>(guards: &[Running; 2], start: impl FnOnce() -> T) -> (f64, T) {
    guards.iter().for_each(|guard| guard.0.wait_for_metric("window_max_minor", versions::number_of(OLD)));
    until("both replicas stay at rest", || {
        wait_until_at_rest(guards);
        // Or the apiserver would always come at the same point between two of the guard's rare requests.
        thread::sleep(Duration::from_millis(fastrand::u64(500..2500)));
        guards.iter().all(|guard| guard.0.metric("at_rest") == 1.0)
    });
    let third = Api::pooled(&address(3)).with_token(ADMIN_TOKEN);
    thread::scope(|scope| {
        let timer = scope.spawn(|| {
            let serving =
                moment("the apiserver answers", || third.get("/version").text.contains(&format!("v{OLD_MINUS_1}.")));
            let has_noticed =
                |guard: &Running| guard.0.metric("window_max_minor") == f64::from(versions::number_of(OLD_MINUS_1));
            (moment("both replicas have noticed", || guards.iter().all(has_noticed)) - serving).as_secs_f64()
        });
        let started = start();
        (timer.join().unwrap(), started)
    })
}

fn moment(what: &str, has_come: impl Fn() -> bool) -> Instant {
    let deadline = Instant::now() + PATIENCE;
    while !has_come() {
        assert!(Instant::now() < deadline, "gave up after {PATIENCE:?} of waiting until {what}");
        thread::sleep(POLL);
    }
    Instant::now()
}
