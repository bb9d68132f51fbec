//! The Events that wait to be written, and whose turn it is.
//!
//! Refused machines can retry by the thousand, so their attempts have a room and a rate of their own.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, VecDeque},
};

use jiff::Timestamp;

use crate::{
    failure::LastingFailure,
    index::Attempt,
    serve::rate_limit::RateLimit,
    stored::{events::EventKind, refusals::Refusal},
};

/// Enough for holding and releasing the largest cluster.
const MAX_LETTERS: usize = 10_000;
const MAX_SERIES: usize = 1024;
const PER_SECOND: u32 = 10;
const SERIES_BURST: u32 = 100;
/// Of each kind. Requests to a frozen etcd take up the guard's share of the apiserver.
const AT_ONCE: usize = 8;

pub enum Letter {
    Notice(Notice),
    Record(Box<Refusal>),
    Attempts(Box<Refusal>),
}

/// An Event takes many times the memory.
pub struct Notice {
    pub kind: EventKind,
    pub name: String,
    pub node: String,
    pub uid: String,
    pub message: String,
    pub time: Timestamp,
}

pub struct Queue {
    letters: VecDeque<Letter>,
    letter_budget: RateLimit,
    /// By the name of the machine's Event.
    series: BTreeMap<String, Box<Refusal>>,
    series_budget: RateLimit,
    overflow: LastingFailure,
}

impl Letter {
    pub fn time(&self) -> Timestamp {
        match self {
            Self::Notice(notice) => notice.time,
            Self::Record(record) | Self::Attempts(record) => record.last_seen,
        }
    }
}

impl Default for Queue {
    fn default() -> Self {
        Self {
            letters: VecDeque::new(),
            letter_budget: RateLimit::new(PER_SECOND, MAX_LETTERS as u32),
            series: BTreeMap::new(),
            series_budget: RateLimit::new(PER_SECOND, SERIES_BURST),
            overflow: LastingFailure::new("Events are being dropped"),
        }
    }
}

impl Queue {
    pub fn is_empty(&self) -> bool {
        self.letters.is_empty() && self.series.is_empty()
    }

    pub fn add(&mut self, letter: Letter) {
        match letter {
            Letter::Attempts(mut record) => {
                let name = record.event_name();
                if let Some(waiting) = self.series.get(&name) {
                    record.absorb(waiting);
                }
                self.series.insert(name, record);
            }
            _ if self.letters.len() >= MAX_LETTERS => self.overflow.failed("too many are waiting to be written"),
            letter => self.letters.push_back(letter),
        }
    }

    pub fn offer(&mut self, Attempt { record, is_first, has_event, event_is_due }: &Attempt) -> bool {
        // Half of the room is kept for machines that have tried again and still have no Event.
        let room = if *is_first || *has_event { MAX_SERIES / 2 } else { MAX_SERIES };
        let is_taken = (*event_is_due && self.series.len() < room) || self.series.contains_key(&record.event_name());
        if is_taken {
            self.add(Letter::Attempts(Box::new(record.clone())));
        }
        is_taken
    }

    /// The series that are furthest behind come first, so each has its turn in a mass refusal, and ahead of a flood of
    /// names that are used once.
    pub fn take_some(&mut self) -> Vec<Letter> {
        let affordable =
            |waiting: usize, budget: &RateLimit| (0..waiting.min(AT_ONCE)).take_while(|_| budget.spend()).count();
        let mut taken: Vec<Letter> =
            self.letters.drain(..affordable(self.letters.len(), &self.letter_budget)).collect();
        if self.letters.is_empty() {
            self.letters.shrink_to_fit();
            self.overflow.ended();
        }
        for _ in 0..affordable(self.series.len(), &self.series_budget) {
            let next = self.series.iter().min_by_key(|(_, record)| Reverse(record.attempts));
            let name = next.map(|(name, _)| name.clone()).unwrap_or_default();
            taken.extend(self.series.remove(&name).map(Letter::Attempts));
        }
        taken
    }
}
