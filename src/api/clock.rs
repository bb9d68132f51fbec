//! The time by the apiservers' clock, which is the one that certificates and pauses go by.

use http::{HeaderMap, header};
use jiff::{SignedDuration, Timestamp};
use parking_lot::Mutex;
use tokio::time::Instant;

/// A `Date` header has whole seconds, so a local clock this close to it is the better of the two.
const AGREEMENT: SignedDuration = SignedDuration::from_secs(2);

/// The latest `Date` header, and when it arrived.
#[derive(Default)]
pub struct Clock(Mutex<Option<(Timestamp, Instant)>>);

impl Clock {
    pub fn set_by(&self, headers: &HeaderMap) {
        if let Some(date) = date(headers) {
            *self.0.lock() = Some((date, Instant::now()));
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
