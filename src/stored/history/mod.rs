//! The history ConfigMap: the changes that a post-mortem needs, and the pools that the guard remembers.

mod direction;
mod merge;
#[cfg(test)]
mod tests;

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{
    api::names,
    policy::{
        nodes::{Provisioner, UNNAMED_POOL},
        version::Minor,
    },
    text::{count, first_line, join},
};
pub use direction::Rollback;
pub use merge::Additions;

pub const CONFIG_MAP: &str = "kube-skew-guard-history";
pub const KEY: &str = "history.json";
const FORMAT: u32 = 1;
/// Holds or refusals in one pool are one spell until there has been none for this long.
pub const SPELL_GAP: Duration = Duration::from_secs(600);
pub const POOL_MEMORY: Duration = Duration::from_secs(30 * 86_400);
const UNREACHED: &str = "the apiserver could not reach the webhook, so machines may have joined unchecked";
const NAMES_IN_A_SPELL: usize = 5;
const MINORS_IN_A_SPELL: usize = 5;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct History {
    format: u32,
    pub pools: Vec<RememberedPool>,
    /// Oldest first.
    pub entries: Vec<Entry>,
    /// What a later release has added, which this one writes back.
    #[serde(flatten)]
    unknown: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Entry {
    pub time: Timestamp,
    pub kind: EntryKind,
    pub message: String,
    /// It ends what the last entry of its kind began.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub ends: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Of the apiservers or, in a spell, of the kubelets.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub minors: Vec<Minor>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool: Option<String>,
    /// The end of a spell, so far.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last: Option<Timestamp>,
    /// A lower bound, since each replica counts for itself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<usize>,
    /// The first few of a spell.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub machines: Vec<String>,
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum EntryKind {
    #[default]
    Guard,
    Apiserver,
    Window,
    Blindness,
    Breaker,
    Pause,
    Held,
    Refused,
    Audited,
    /// Outside the window, and let in by a pause.
    Admitted,
    /// The apiserver could not reach the webhook.
    Unreached,
    #[serde(untagged)]
    OfLaterRelease(String),
}

/// A pool as its newest Node showed it, which is all that is known of its next machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RememberedPool {
    pub name: String,
    pub kubelet: Option<Minor>,
    pub last_seen: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioner: Option<Provisioner>,
    /// What another release knows of it.
    #[serde(flatten)]
    pub unknown: Map<String, Value>,
}

/// Such a history is left as it is, so that nothing in it is lost.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Unreadable {
    #[error("the history is in format {0}, of a later release")]
    Format(u64),
    #[error("the history is damaged ({0}); delete the ConfigMap {CONFIG_MAP} to begin a new one")]
    Damaged(String),
}

impl History {
    pub fn read(stored: &ConfigMap) -> Result<Self, Unreadable> {
        let Some(json) = stored.data.as_ref().and_then(|data| data.get(KEY)) else { return Ok(Self::default()) };
        let damaged = |error: serde_json::Error| Unreadable::Damaged(first_line(&error));
        let value: Value = serde_json::from_str(json).map_err(damaged)?;
        match value["format"].as_u64() {
            Some(format) if format > FORMAT.into() => Err(Unreadable::Format(format)),
            _ => serde_json::from_value(value).map_err(damaged),
        }
    }

    pub fn write(&self, stored: &mut ConfigMap) -> serde_json::Result<()> {
        stored.data.get_or_insert_default().insert(KEY.to_owned(), serde_json::to_string(self)?);
        Ok(())
    }
}

impl EntryKind {
    pub fn is_spell(&self) -> bool {
        matches!(self, Self::Held | Self::Refused | Self::Audited | Self::Admitted | Self::Unreached)
    }
}

impl Entry {
    /// A spell names only its first few machines and minors.
    pub fn add_to_spell(&mut self, machines: &[String], minors: &[Minor]) {
        unite(&mut self.machines, machines, NAMES_IN_A_SPELL);
        unite(&mut self.minors, minors, MINORS_IN_A_SPELL);
    }

    /// A spell's message follows from its fields.
    pub fn describe_spell(&mut self) {
        let number = self.count.unwrap_or_default();
        let what = match self.kind {
            EntryKind::Held => count(number, "hold"),
            EntryKind::Refused => format!("{} refused", count(number, "machine")),
            EntryKind::Admitted => format!("{} outside the window let in by a pause", count(number, "machine")),
            EntryKind::Unreached => return self.message = UNREACHED.to_owned(),
            _ => format!("{} outside the window and only audited", count(number, "machine")),
        };
        let pool = self.pool.as_deref().unwrap_or(UNNAMED_POOL);
        let minors = join(&self.minors, ", ");
        let kubelets = if minors.is_empty() { String::new() } else { format!(" (kubelet {minors})") };
        self.message = format!("at least {what} in pool {pool}{kubelets}");
    }
}

fn unite<T: Clone + PartialEq>(known: &mut Vec<T>, more: &[T], most: usize) {
    for item in more {
        if known.len() < most && !known.contains(item) {
            known.push(item.clone());
        }
    }
}

pub fn path(namespace: &str) -> String {
    names::object::<ConfigMap>(Some(namespace), CONFIG_MAP)
}
