//! When the apiservers may be asked rarely.
//!
//! An apiserver cannot change version without dropping its connections, so at rest one that is kept open stands in
//! for the probes. Whatever might be a change ends the rest, and only then does silence begin to count.

use std::time::{Duration, Instant};

use super::{LastProbe, Roster};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Pace {
    #[default]
    Alert,
    CalmSince(Instant),
    Resting,
}

impl Roster {
    pub fn is_resting(&self) -> bool {
        self.pace == Pace::Resting
    }

    /// `nodes_are_calm`: the view is settled, and no worker is held or outside the window.
    pub fn rest_if_calm(&mut self, nodes_are_calm: bool, after: Duration, now: Instant) {
        let mut minors = self.records.values().flat_map(|record| &record.versions).map(|seen| seen.version.serves);
        let level = minors.next().is_some_and(|first| minors.all(|minor| minor == first));
        let all_answer = self.records.values().all(|record| record.last_probe == LastProbe::Answered);
        match self.pace {
            _ if !(nodes_are_calm && level && all_answer && self.has_list) => self.wake(now),
            Pace::Alert => self.pace = Pace::CalmSince(now),
            Pace::CalmSince(since) if now.saturating_duration_since(since) >= after && self.nothing_is_lapsing() => {
                self.pace = Pace::Resting;
            }
            Pace::CalmSince(_) | Pace::Resting => {}
        }
    }

    pub fn wake(&mut self, now: Instant) {
        if std::mem::take(&mut self.pace) == Pace::Resting {
            let last_sign = self.stood_still_since(now).unwrap_or(now);
            self.records.values_mut().for_each(|record| record.last_sign = last_sign);
        }
    }

    /// Apiservers behind one address may differ in patch release for good, and then none is ever far from an answer.
    fn nothing_is_lapsing(&self) -> bool {
        self.records.values().all(|record| self.fading(record).next().is_none())
    }
}
