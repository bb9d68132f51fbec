//! One Node's wait for its taint, and what happens when something else keeps taking the taint off.

use std::time::{Duration, Instant};

use super::bind::TAINT_PATIENCE;

/// Removals further apart than this are not one fight.
const MEMORY: Duration = Duration::from_secs(300);
const REMOVALS_IN_A_FIGHT: u32 = 3;
const FIRST_BACKOFF: Duration = Duration::from_millis(500);
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, Default)]
pub struct TaintHistory {
    /// Since when it has had its taint, or else been waiting for it.
    state: Option<(TaintState, Instant)>,
    removals: Option<Removals>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TaintState {
    Awaited,
    Tainted,
}

#[derive(Clone, Copy, Debug)]
struct Removals {
    count: u32,
    last: Instant,
    /// How many in a row came soon after the taint, and when that run began.
    quick: u32,
    run_began: Instant,
}

impl TaintHistory {
    /// `None` for a Node that has no taint and is due none.
    pub fn observe(&mut self, state: Option<TaintState>, now: Instant) {
        let Some(state) = state else { return *self = Self::default() };
        match self.state.replace((state, now)) {
            Some(same) if same.0 == state => self.state = Some(same),
            Some((TaintState::Tainted, since)) => {
                let earlier = self.removals.filter(|removals| now.duration_since(removals.last) < MEMORY);
                let run = earlier.filter(|_| now.duration_since(since) < TAINT_PATIENCE);
                self.removals = Some(Removals {
                    count: earlier.map_or(1, |earlier| earlier.count.saturating_add(1)),
                    last: now,
                    quick: run.map_or(0, |run| run.quick.saturating_add(1)),
                    run_began: run.map_or(now, |run| run.run_began),
                });
            }
            _ => {}
        }
    }

    /// A taint that is taken off at once does not start the wait anew, or binds would be denied for ever.
    pub fn due_for(&self, now: Instant) -> Duration {
        match self.state {
            Some((TaintState::Awaited, since)) => now.duration_since(self.removals.map_or(since, |r| r.run_began)),
            _ => Duration::ZERO,
        }
    }

    /// How much longer to wait before putting the taint back.
    pub fn backoff(&self, now: Instant) -> Duration {
        match (self.state, self.removals) {
            (Some((TaintState::Awaited, _)), Some(Removals { quick: quick @ 1.., last, .. })) => {
                let whole = FIRST_BACKOFF.saturating_mul(2_u32.saturating_pow(quick - 1)).min(LONGEST_BACKOFF);
                whole.saturating_sub(now.duration_since(last))
            }
            _ => Duration::ZERO,
        }
    }

    pub fn removals(&self, now: Instant) -> u32 {
        self.removals.filter(|removals| now.duration_since(removals.last) < MEMORY).map_or(0, |removals| removals.count)
    }

    pub fn is_contested(&self, now: Instant) -> bool {
        self.removals(now) >= REMOVALS_IN_A_FIGHT
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The taint is put back as soon as allowed, and removed `stands` later. Returns each backoff, and the end.
    fn fight(history: &mut TaintHistory, rounds: usize, stands: Duration) -> (Vec<f64>, Instant) {
        let mut now = Instant::now();
        let round = |_| {
            now += history.backoff(now);
            history.observe(Some(TaintState::Tainted), now);
            now += stands;
            history.observe(Some(TaintState::Awaited), now);
            history.backoff(now).as_secs_f64()
        };
        ((0..rounds).map(round).collect(), now)
    }

    #[test]
    fn in_a_fight_the_guard_backs_off_and_the_wait_for_the_taint_runs_on() {
        let mut history = TaintHistory::default();
        let (backoffs, now) = fight(&mut history, 10, Duration::ZERO);
        assert_eq!(backoffs, [0.0, 0.5, 1.0, 2.0, 4.0, 8.0, 16.0, 32.0, 60.0, 60.0]);
        assert_eq!(history.due_for(now).as_secs_f64(), 123.5);
        assert!(history.is_contested(now));

        history.observe(Some(TaintState::Tainted), now);
        assert!(history.due_for(now).is_zero() && history.is_contested(now) && !history.is_contested(now + MEMORY));
    }

    #[test]
    fn a_taint_that_stood_for_a_while_is_put_back_at_once_but_still_counts_as_contested() {
        let mut history = TaintHistory::default();
        let (backoffs, now) = fight(&mut history, 3, Duration::from_secs(60));
        assert_eq!((backoffs, history.due_for(now), history.is_contested(now)), (vec![0.0; 3], Duration::ZERO, true));
        history.observe(None, now);
        assert!(!history.is_contested(now));
    }

    #[test]
    fn seeing_the_same_again_neither_restarts_the_wait_nor_counts_as_a_removal() {
        let (mut history, start) = (TaintHistory::default(), Instant::now());
        let later = start + TAINT_PATIENCE;
        history.observe(Some(TaintState::Awaited), start);
        history.observe(Some(TaintState::Awaited), later);
        assert_eq!(history.due_for(later), TAINT_PATIENCE);
        history.observe(Some(TaintState::Tainted), later);
        history.observe(Some(TaintState::Tainted), later);
        assert_eq!(history.removals(later), 0);
    }

    #[test]
    fn a_taint_that_stands_for_the_patience_ends_a_run_and_one_that_outlasts_the_memory_ends_the_fight() {
        for (stands, removals) in [(TAINT_PATIENCE, 3), (MEMORY, 1)] {
            let mut history = TaintHistory::default();
            let (backoffs, now) = fight(&mut history, 3, stands);
            assert_eq!((backoffs, history.removals(now)), (vec![0.0; 3], removals), "{stands:?}");
        }
    }
}
