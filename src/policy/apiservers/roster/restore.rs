//! Takes over what an earlier guard published.

use std::time::{Duration, Instant};

use super::{Knowledge, MAX_VERSIONS_PER_ADDRESS, Origin, Roster, Seen};
use crate::policy::{apiservers::address::Address, version::ServerVersion};

/// More than two probes that time out.
const DORMANT_PATIENCE: Duration = Duration::from_secs(5);

impl Roster {
    /// For a command: what a guard published `age` ago counts only until each address answers for itself.
    pub fn recall(&mut self, stored: &[Address], age: Duration, now: Instant) {
        // The guard's own server may mean nothing from here.
        for address in stored.iter().filter(|address| address.is_direct()) {
            // The user named it so that this command would hear from it.
            if self.records.get(&address.address).is_none_or(|record| record.origin != Origin::Named) {
                self.inherit(&address.address, address, age, age, now);
            }
        }
    }

    /// For a guard: carries on from what an earlier one published `age` ago, and is never more lenient than that one.
    pub fn restore(&mut self, stored: &[Address], age: Duration, now: Instant) {
        // While no guard asked, an address was not silent. But what is too old to hold nodes by only delays releases.
        let recent = age < self.timing.silent_limit;
        let silence = if recent { Duration::ZERO } else { age };
        let own =
            self.records.iter().find(|(_, record)| record.origin == Origin::Configured).map(|(own, _)| own.clone());
        for address in stored {
            if address.is_direct() {
                self.inherit(&address.address, address, age, silence, now);
            }
            if let Some(own) = own.as_ref().filter(|_| address.origin == Origin::Configured) {
                self.inherit(own, address, age, silence, now);
            }
        }
    }

    /// Whether an address from a view too old to count deserves another try before anything is judged without it.
    pub fn awaits_dormant(&self, now: Instant) -> bool {
        !self.for_command
            && self.records.values().any(|record| {
                !record.dormant.is_empty()
                    && record.last_answer.is_none()
                    && now.saturating_duration_since(record.known_since) < DORMANT_PATIENCE
            })
    }

    fn inherit(&mut self, at: &str, stored: &Address, age: Duration, further_silence: Duration, now: Instant) {
        let limit = self.timing.silent_limit;
        let knowledge = if self.for_command { Knowledge::Outdated } else { Knowledge::Inherited };
        let Some(record) = self.add(at, Origin::Discovered, now) else { return };
        let silence = stored.silent_for().map(|silence| silence.saturating_add(further_silence));
        record.awaited = !stored.versions.is_empty() || stored.seconds_since_answer.is_none();
        let Some(silence) = silence.filter(|silence| *silence < limit && !stored.versions.is_empty()) else {
            record.dormant = stored.versions.iter().take(MAX_VERSIONS_PER_ADDRESS).map(Seen::now).collect();
            return;
        };
        let known = |version: &&ServerVersion| record.versions.iter().any(|seen| seen.version == **version);
        let more: Vec<Seen> = stored.versions.iter().filter(|version| !known(version)).map(Seen::now).collect();
        record.versions.extend(more.into_iter().take(MAX_VERSIONS_PER_ADDRESS));
        if record.last_answer.is_none() {
            // A machine that has only just booted cannot count back that far.
            let ago = |time: Duration| now.checked_sub(time).unwrap_or(now);
            let since_answer = Duration::from_secs(stored.seconds_since_answer.unwrap_or_default());
            (record.last_answer, record.last_sign) = (Some(ago(since_answer.saturating_add(age))), ago(silence));
            record.knowledge = knowledge;
        }
    }
}
