//! One address of the roster at one moment, in the form that is published and shown.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{
    roster::{LastProbe, Origin, Roster},
    window::Apiserver,
};
use crate::policy::version::ServerVersion;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Address {
    pub address: String,
    pub origin: Origin,
    pub listed: bool,
    /// Those that still count, oldest first.
    pub versions: Vec<ServerVersion>,
    /// Absent if it has never answered.
    pub seconds_since_answer: Option<u64>,
    /// Why the last probe failed, if it did.
    pub error: Option<String>,
    /// Present if there has been a sign of life since the last answer, such as a 401.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seconds_since_sign_of_life: Option<u64>,
    /// Those of `versions` that it no longer answers with.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fading: Vec<Fading>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fading {
    pub version: ServerVersion,
    /// Until it stops counting.
    pub seconds_left: u64,
    pub grace_seconds: u64,
}

impl Address {
    pub fn all(roster: &Roster, now: Instant) -> Vec<Self> {
        let addresses = roster.in_naming_order().map(|(address, record)| Self {
            address: address.clone(),
            origin: record.origin,
            listed: record.listed,
            versions: roster.versions(record, now).cloned().collect(),
            seconds_since_answer: record.last_answer.map(|at| now.saturating_duration_since(at).as_secs()),
            seconds_since_sign_of_life: roster.since_other_sign(record, now).map(|time| time.as_secs()),
            fading: roster.fading(record).collect(),
            error: match &record.last_probe {
                LastProbe::Failed(error) => Some(error.clone()),
                LastProbe::Pending | LastProbe::Answered => None,
            },
        });
        addresses.collect()
    }

    pub fn live(addresses: &[Self]) -> Vec<Apiserver> {
        let at = |address: &Self, version: &ServerVersion| Apiserver {
            address: address.address.clone(),
            version: version.clone(),
        };
        addresses
            .iter()
            .flat_map(|address| address.own_versions(addresses).map(move |version| at(address, version)))
            .collect()
    }

    /// `live`, without the versions that have just been replaced.
    pub fn serving_now(addresses: &[Self]) -> Vec<Apiserver> {
        let mut live = Self::live(addresses);
        live.retain(|server| !addresses.iter().any(|at| at.address == server.address && at.is_fading(&server.version)));
        live
    }

    pub fn is_fading(&self, version: &ServerVersion) -> bool {
        self.fading.iter().any(|fading| fading.version == *version)
    }

    /// A balancer counts only for what no apiserver's own address shows.
    pub fn own_versions<'a>(&'a self, all: &'a [Self]) -> impl Iterator<Item = &'a ServerVersion> {
        let seen_directly =
            |version: &ServerVersion| all.iter().any(|other| other.is_direct() && other.versions.contains(version));
        self.versions.iter().filter(move |version| self.is_direct() || !seen_directly(version))
    }

    pub fn is_direct(&self) -> bool {
        self.origin.is_direct(self.listed)
    }

    pub fn is_expected(&self) -> bool {
        self.origin.is_expected(self.listed)
    }

    /// It should be there, and has never answered.
    pub fn is_unheard(&self) -> bool {
        self.is_expected() && self.seconds_since_answer.is_none()
    }

    pub fn is_answering(&self) -> bool {
        self.error.is_none() && self.seconds_since_answer.is_some()
    }

    pub fn silent_for(&self) -> Option<Duration> {
        self.seconds_since_sign_of_life.or(self.seconds_since_answer).map(Duration::from_secs)
    }
}
