//! The time by the apiservers' clock, which is the one that certificates and pauses go by.

use std::time::Duration;

use http::{HeaderMap, header};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

/// A `Date` header has whole seconds, so a local clock this close to it is the better of the two.
const AGREEMENT: SignedDuration = SignedDuration::from_secs(2);

/// Longer than a guard at rest takes to hear from each apiserver.
const MEMORY: Duration = Duration::from_secs(60);

/// The `Date` header that it goes by, and when that arrived.
#[derive(Default)]
pub struct Clock(Mutex<Option<(Timestamp, Instant)>>);

impl Clock {
    /// Where the apiservers' clocks differ, the one nearest the local clock counts. Taking them in turns would end a
    /// pause and begin it again.
    pub fn set_by(&self, headers: &HeaderMap) {
        let Some(date) = date(headers) else { return };
        let local = Timestamp::now();
        let distance = |time: Timestamp| time.duration_since(local).abs();
        let is_farther = distance(date) > distance(self.now()) + AGREEMENT;
        let mut chosen = self.0.lock();
        if !is_farther || chosen.is_none_or(|(_, arrived)| arrived.elapsed() > MEMORY) {
            *chosen = Some((date, Instant::now()));
        }
    }

    /// The local time until an apiserver has answered.
    pub fn now(&self) -> Timestamp {
        let local = Timestamp::now();
        let remote = self.0.lock().and_then(|(date, arrived)| date.checked_add(arrived.elapsed()).ok());
        remote.filter(|remote| remote.duration_since(local).abs() > AGREEMENT).unwrap_or(local)
    }
}

pub fn date(headers: &HeaderMap) -> Option<Timestamp> {
    let date = headers.get(header::DATE)?.to_str().ok()?;
    jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()
}
