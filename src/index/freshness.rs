//! How far a cache can be trusted, from what its list and watch have reported.

use std::time::{Duration, Instant};

use crate::api::{Error, follow::Change};

/// Were such a cache wrong about a Node's absence, the kubelet's next try would pass before its Node is given up for
/// dead.
pub const RECENT_CONTACT: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub(super) struct Freshness {
    /// `None` until a list has ended.
    contact: Option<Instant>,
    is_whole: bool,
    in_doubt: bool,
    failure: Option<Error>,
}

impl Freshness {
    pub fn take<U>(&mut self, change: &Change<U>, now: Instant) {
        match change {
            Change::ListBegun => {
                self.is_whole = false;
                self.failure = None;
            }
            Change::Listed(_) => {}
            Change::ListEnded => *self = Self { contact: Some(now), is_whole: true, in_doubt: false, failure: None },
            Change::Applied(_) | Change::Deleted(_) | Change::Contact => {
                self.contact = Some(now);
                self.failure = None;
            }
            Change::Doubted => self.in_doubt = true,
            Change::Confirmed => self.in_doubt = false,
            Change::Failed(error) => self.failure = Some(error.clone()),
        }
    }

    pub fn has_listed(&self) -> bool {
        self.contact.is_some()
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn age(&self, now: Instant) -> Option<Duration> {
        self.contact.map(|contact| now.saturating_duration_since(contact))
    }

    pub fn is_in_contact(&self, now: Instant) -> bool {
        self.age(now).is_some_and(|age| age < RECENT_CONTACT)
    }

    pub fn is_trusted(&self, now: Instant) -> bool {
        self.is_whole && !self.in_doubt && self.is_in_contact(now)
    }

    /// How the last request went. `None` while a list is under way, since a part of one could pass a gate.
    pub fn outcome(&self) -> Option<Result<(), Error>> {
        self.failure.clone().map(Err).or(self.is_whole.then_some(Ok(())))
    }
}
