//! The status ConfigMap: the view that the leader publishes.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{earlier, pause::Pause};
use crate::{
    api::{names, names::STATUS_CONFIG_MAP},
    policy::{
        apiservers::{Address, Blindness, View, Window},
        holds::{KnownControlPlane, Spared},
        settings::Policy,
    },
};

pub const VIEW_KEY: &str = "view.json";
/// Fields may be added within a format; a reader passes over a format that it does not know.
pub const FORMAT: u32 = 1;
/// Three of the leader's heartbeats.
const CURRENT_FOR: Duration = Duration::from_secs(30);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Published {
    pub format: u32,
    pub published_at: Timestamp,
    pub guard_version: String,
    pub leader: String,
    pub settled: bool,
    pub blind: Option<Blindness>,
    pub apiservers: Vec<Address>,
    /// Why the EndpointSlice has never been read.
    pub slice_error: Option<String>,
    pub policy: Policy,
    pub canary: Canary,
    /// Those that the leader is refusing. In a mass refusal their Events lag behind.
    #[serde(default)]
    pub refused_machines: usize,
    /// Present while the leader is blind, or has late joins to hold.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unguarded_since: Option<Timestamp>,
    #[serde(default)]
    pub spared: Spared,
    /// Absent until the Nodes and the apiservers have both been listed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub control_plane: Option<KnownControlPlane>,
    /// Why the guard cannot switch the check of binds on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bind_check_error: Option<String>,
    /// The leader's Node cache is out of contact, so it holds no running node that it has not heard of.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stale_node_cache: bool,
    /// Why the last write to a Node failed, for the first few such Nodes by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub failed_writes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "state", content = "detail", rename_all = "kebab-case")]
pub enum Canary {
    #[default]
    Untried,
    Reached,
    Failing(String),
}

/// The ConfigMap as read at one moment.
#[derive(Clone, Debug)]
pub struct StoredStatus {
    pub published: Option<Published>,
    /// Of the published view, by the server's clock.
    pub age: Duration,
    /// A laptop's clock may be far from the cluster's.
    pub server_time: Timestamp,
    pub pause: Option<Pause>,
}

impl Published {
    /// Without what changes by the second, and so is not worth a write of its own.
    pub fn without_times(mut self) -> Self {
        (self.published_at, self.refused_machines) = (Timestamp::UNIX_EPOCH, self.refused_machines.min(1));
        for address in &mut self.apiservers {
            address.seconds_since_answer = address.seconds_since_answer.and(Some(0));
            address.seconds_since_sign_of_life = None;
            address.error = address.error.take().and(Some(String::new()));
            address.fading.iter_mut().for_each(|fading| fading.seconds_left = 0);
        }
        self
    }

    pub fn view(&self) -> View {
        match (self.blind, Window::seen(&self.apiservers, self.policy.max_lag)) {
            (None, Some(window)) if self.settled => View::Settled(window),
            (None, Some(window)) => View::Settling(window),
            (blind, _) => View::Blind(blind.unwrap_or(Blindness::NoVersion)),
        }
    }
}

impl StoredStatus {
    /// The published view, if a guard is still keeping it up.
    pub fn current(&self) -> Option<&Published> {
        self.published.as_ref().filter(|_| self.age < CURRENT_FOR)
    }

    /// Since when Nodes may have joined unchecked, if no guard has run since this was written.
    pub fn unguarded_since(&self) -> Option<Timestamp> {
        let earlier_gap = self.published.as_ref().and_then(|published| published.unguarded_since);
        earlier_gap.or(self.server_time.checked_sub(self.age).ok())
    }

    pub fn from_config_map(status: &ConfigMap, server_time: Timestamp) -> Self {
        let published = (status.data.as_ref().and_then(|data| data.get(VIEW_KEY)))
            .and_then(|json| Published::deserialize(earlier::migrate_view(serde_json::from_str(json).ok()?)).ok())
            .filter(|published| published.format == FORMAT);
        // The apiserver stamps each manager's last write, so the guard's clock does not come into it.
        let stamped = status.managed_fields().iter().filter(|entry| entry.manager.as_deref() == Some(names::GUARD));
        let written = stamped.filter_map(|entry| Some(entry.time.as_ref()?.0)).max();
        let written = written.or(published.as_ref().map(|published| published.published_at));
        let age = written.map_or(Duration::MAX, |at| server_time.duration_since(at).try_into().unwrap_or_default());
        Self { published, age, server_time, pause: Pause::read(status) }
    }
}

pub fn path(namespace: &str) -> String {
    names::object::<ConfigMap>(Some(namespace), STATUS_CONFIG_MAP)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::settings::Mode;

    /// Every later release must read this, whole.
    const FORMAT_1: &str = r#"{
        "format": 1, "publishedAt": "2026-01-01T00:00:00Z", "guardVersion": "0.1.0", "leader": "a", "settled": true, "blind": null,
        "sliceError": "forbidden",
        "apiservers": [{
            "address": "192.0.2.1:6443", "origin": "discovered", "listed": true, "secondsSinceAnswer": 3, "error": "refused",
            "versions": [{ "gitVersion": "v1.34.3", "serves": "1.32", "minCompatibility": "1.31" }]
        }],
        "policy": {
            "mode": "reject", "tooOldMode": "audit", "rejectSelector": "pool in (a,b)", "exemptSelector": null,
            "maxLag": 2, "maxHoldPercent": 50, "taintPrefix": "example.com"
        },
        "canary": { "state": "failing", "detail": "timeout" }
    }"#;

    fn stored(view: &str, metadata: Value) -> StoredStatus {
        let status = serde_json::from_value(json!({ "metadata": metadata, "data": { VIEW_KEY: view } })).unwrap();
        StoredStatus::from_config_map(&status, "2026-06-01T00:00:20Z".parse().unwrap())
    }

    #[test]
    fn format_1_is_read_whole() {
        let published = stored(FORMAT_1, json!({})).published.unwrap();
        let mut expected: Value = serde_json::from_str(FORMAT_1).unwrap();
        let added = json!({ "refusedMachines": 0, "spared": { "minors": [], "liftsHolds": false }, "policy": { "maxJoinHolds": "0", "taintPrefix": null } });
        json_patch::merge(&mut expected, &added);
        assert_eq!(json!(published), expected);
        assert_eq!(published.view().window().map(|window| (window.min.minor, window.max.minor)), Some((30, 32)));
    }

    #[test]
    fn a_mode_and_a_rollback_are_read_as_earlier_releases_stored_them() {
        let mut view: Value = serde_json::from_str(FORMAT_1).unwrap();
        let policy = json!({ "mode": "taint", "tooOldMode": "taint", "auto": true, "tooOldAuto": true });
        json_patch::merge(&mut view, &json!({ "policy": policy, "rolledBackFrom": "1.34" }));
        let published = stored(&view.to_string(), json!({})).published.unwrap();
        assert_eq!((published.policy.mode, published.policy.too_old_mode), (Mode::Auto, Some(Mode::Auto)));
        assert_eq!(json!(published.spared.minors), json!(["1.34"]));
        assert_eq!(json!(published)["policy"]["mode"], "auto");
    }

    #[test]
    fn an_unknown_format_or_a_damaged_view_is_passed_over() {
        assert_eq!(stored(&FORMAT_1.replace(r#""format": 1"#, r#""format": 2"#), json!({})).published, None);
        assert_eq!(stored("{", json!({})).published, None);
    }

    #[test]
    fn the_age_goes_by_the_servers_stamp_of_the_guards_own_write() {
        let managed = json!({ "managedFields": [
            { "manager": "kube-skew-guard", "time": "2026-06-01T00:00:00Z" },
            { "manager": "kubectl-annotate", "time": "2026-06-01T00:00:19Z" },
        ] });
        assert_eq!(stored(FORMAT_1, managed).age, Duration::from_secs(20));
    }
}
