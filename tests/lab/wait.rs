//! Waiting for conditions.

use std::{
    fmt::Debug,
    sync::atomic::{AtomicBool, Ordering},
    thread,
    time::{Duration, Instant},
};

/// Generous, since tests share the machine: only a failing test ever waits this long.
const PATIENCE: Duration = Duration::from_secs(90);
const POLL: Duration = Duration::from_millis(100);
/// Twice the time between two of the guard's probes.
const SHORTEST_PERIOD: Duration = Duration::from_secs(1);

#[track_caller]
pub fn within<T>(limit: Duration, what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + limit;
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up after {limit:?} of waiting until {what}");
        thread::sleep(POLL);
    }
}

#[track_caller]
pub fn eventually<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    within(PATIENCE, what, check)
}

#[track_caller]
pub fn until(what: &str, mut check: impl FnMut() -> bool) {
    eventually(what, || check().then_some(()));
}

#[track_caller]
pub fn until_equal<T: PartialEq<U> + Debug, U: Debug>(mut read: impl FnMut() -> T, expected: U) {
    let deadline = Instant::now() + PATIENCE;
    loop {
        let value = read();
        if value == expected {
            return;
        }
        assert!(Instant::now() < deadline, "gave up waiting for {expected:?}; the last value was {value:?}");
        thread::sleep(POLL);
    }
}

/// For showing that something does not happen: `period` must be longer than it would take to.
#[track_caller]
pub fn throughout(period: Duration, what: &str, mut check: impl FnMut() -> bool) {
    assert!(period >= SHORTEST_PERIOD, "in {period:?} nothing has time to happen, so this check could not fail");
    let end = Instant::now() + period;
    loop {
        // The last check starts after the period, however slow the machine is.
        let is_last = Instant::now() >= end;
        assert!(check(), "it stopped being true that {what}");
        if is_last {
            return;
        }
        thread::sleep(POLL * 2);
    }
}

/// Repeats `step` on another thread while `story` runs. Returns how many times it ran, which is at least once.
pub fn meanwhile(pause: Duration, mut step: impl FnMut(usize) + Send, story: impl FnOnce()) -> usize {
    struct Finish<'a>(&'a AtomicBool);
    impl Drop for Finish<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    const MAX_STEPS: usize = 200_000;
    let finished = AtomicBool::new(false);
    thread::scope(|scope| {
        let steps = scope.spawn(|| {
            (0..MAX_STEPS).position(|number| {
                step(number);
                thread::sleep(pause);
                finished.load(Ordering::Relaxed)
            })
        });
        let finish = Finish(&finished);
        story();
        drop(finish);
        steps.join().unwrap().map_or(MAX_STEPS, |last| last + 1)
    })
}
