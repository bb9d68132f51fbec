//! A refused machine has no Node, so its record is an Event: one series a machine, shared by all replicas.
//! Audit mode keeps its record in the same form, since that Node may soon be gone too.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Event, apimachinery::pkg::apis::meta::v1::Time};
use kube::ResourceExt;
use serde::Serialize;

use super::{events, events::EventKind};
use crate::{
    policy::{
        holds::{JoinHolds, Reason},
        nodes::{Node, Provisioner, UNNAMED_POOL},
        version::Minor,
    },
    text::printable,
};

/// A machine that has not tried for this long has joined, or is gone. A kubelet tries every 7 s, and is back within
/// 10 s when it has exited.
pub const RECENT: Duration = Duration::from_secs(60);

const ADDRESSES: &str = "kube-skew-guard/addresses";
const PROVIDER_ID: &str = "kube-skew-guard/provider-id";
const POOL: &str = "kube-skew-guard/pool";
const KUBELET_VERSION: &str = "kube-skew-guard/kubelet-version";
const APISERVER: &str = "kube-skew-guard/apiserver";
const PROVISIONER: &str = "kube-skew-guard/provisioner";
const JOIN_HOLDS: &str = "kube-skew-guard/join-holds";

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    pub name: String,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    pub addresses: Vec<String>,
    pub pool: Option<String>,
    pub kubelet_version: String,
    /// The address of the apiserver that it does not suit. Empty if that one has just been replaced.
    pub apiserver: String,
    pub message: String,
    pub first_seen: Timestamp,
    pub last_seen: Timestamp,
    pub attempts: i32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provisioner: Option<Provisioner>,
    /// Present if it would have been held but for the limit: how much of that was used, such as `3 of 3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub past_limit: Option<String>,
    /// `Refused`, or `Audited` for what audit mode let pass.
    #[serde(skip)]
    pub kind: EventKind,
}

impl Refusal {
    #[cfg(test)]
    pub fn new(node: &Node, reason: &Reason, now: Timestamp) -> Self {
        Self::of(EventKind::Refused, node, reason, &reason.until("refused"), now)
    }

    pub fn of(kind: EventKind, node: &Node, reason: &Reason, sentence: &str, now: Timestamp) -> Self {
        let mut addresses = node.addresses.clone();
        addresses.dedup();
        let mut refusal = Self {
            name: node.name.clone(),
            provider_id: node.provider_id.clone(),
            addresses,
            pool: node.pool.clone(),
            kubelet_version: node.kubelet_version.clone(),
            apiserver: if reason.lapses_within.is_some() { String::new() } else { reason.blocker.address.clone() },
            message: String::new(),
            first_seen: now,
            last_seen: now,
            attempts: 1,
            provisioner: node.provisioner,
            past_limit: None,
            kind,
        };
        let pool = node.pool.as_deref().unwrap_or(UNNAMED_POOL);
        refusal.message = format!("{sentence} (machine {}, pool {pool})", refusal.machine());
        refusal
    }

    /// The instance id, or failing that an address.
    pub fn machine(&self) -> &str {
        let instance = self.provider_id.as_deref().and_then(|id| id.rsplit('/').next());
        instance.or(self.addresses.first().map(String::as_str)).unwrap_or("unknown")
    }

    /// `past_limit`, read back.
    pub fn join_holds(&self) -> Option<JoinHolds> {
        let (used, rest) = self.past_limit.as_ref()?.split_once(" of ")?;
        // Up to 0.3.0, a pool's name may follow.
        Some(JoinHolds { used: used.parse().ok()?, limit: rest.split(' ').next()?.parse().ok()? })
    }

    /// The same on every replica. Clouds reuse a node's name, so the instance counts too.
    pub fn event_name(&self) -> String {
        event_name(self.kind, &self.name, self.provider_id.as_deref())
    }

    pub fn refusal_event_name(node: &Node) -> String {
        event_name(EventKind::Refused, &node.name, node.provider_id.as_deref())
    }

    /// Adds an earlier part of the same series.
    pub fn absorb(&mut self, earlier: &Self) {
        self.first_seen = self.first_seen.min(earlier.first_seen);
        self.last_seen = self.last_seen.max(earlier.last_seen);
        self.attempts = self.attempts.saturating_add(earlier.attempts);
    }

    /// The machine as it tried to register.
    pub fn node(&self) -> Node {
        Node {
            name: self.name.clone(),
            kubelet_version: self.kubelet_version.clone(),
            minor: Minor::parse(&self.kubelet_version),
            pool: self.pool.clone(),
            provider_id: self.provider_id.clone(),
            addresses: self.addresses.clone(),
            provisioner: self.provisioner,
            ..Node::default()
        }
    }

    pub fn to_event(&self) -> Event {
        let details = [
            (ADDRESSES, Some(self.addresses.join(","))),
            (PROVIDER_ID, self.provider_id.clone()),
            (POOL, self.pool.clone()),
            (KUBELET_VERSION, Some(self.kubelet_version.clone())),
            (APISERVER, Some(self.apiserver.clone())),
            (PROVISIONER, self.provisioner.map(|provisioner| provisioner.name().to_owned())),
            (JOIN_HOLDS, self.past_limit.clone()),
        ];
        let annotations: BTreeMap<String, String> =
            details.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
        // A kubelet puts the node's name for the uid too, and `kubectl describe node` looks for that.
        let mut event =
            events::about_node(self.kind, self.event_name(), &self.name, &self.name, &self.message, self.last_seen);
        event.metadata.annotations = Some(annotations);
        event.first_timestamp = Some(Time(self.first_seen));
        event.count = Some(self.attempts);
        event
    }

    pub fn from_event(event: &Event) -> Option<Self> {
        let detail = |key: &str| event.annotations().get(key).map(|value| printable(value, 2048));
        Some(Self {
            name: printable(event.involved_object.name.as_ref()?, 253),
            provider_id: detail(PROVIDER_ID),
            addresses: detail(ADDRESSES)?.split_terminator(',').map(str::to_owned).collect(),
            pool: detail(POOL),
            kubelet_version: detail(KUBELET_VERSION)?,
            apiserver: detail(APISERVER)?,
            message: printable(event.message.as_ref()?, 1024),
            first_seen: event.first_timestamp.as_ref()?.0,
            last_seen: event.last_timestamp.as_ref()?.0,
            attempts: event.count?,
            provisioner: detail(PROVISIONER).and_then(|name| Provisioner::named(&name)),
            past_limit: detail(JOIN_HOLDS),
            kind: [EventKind::Refused, EventKind::Audited]
                .into_iter()
                .find(|kind| event.reason.as_deref() == Some(kind.reason()))?,
        })
    }
}

fn event_name(kind: EventKind, node: &str, provider_id: Option<&str>) -> String {
    events::name_for(kind, &[node, provider_id.unwrap_or_default()])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixtures::{window, worker};

    #[test]
    fn a_refusal_survives_its_event_and_a_reused_name_is_another_machine() {
        let refusal = |instance: &str| {
            let provider_id = Some(format!("aws:///zone-a/{instance}"));
            let node = Node { provider_id, addresses: vec!["192.0.2.9".into()], pool: Some("a".into()), ..worker(34) };
            Refusal::new(&node, &Reason::of(&node, &window(&[33])).unwrap(), Timestamp::UNIX_EPOCH)
        };
        assert_eq!(Refusal::from_event(&refusal("i-1").to_event()), Some(refusal("i-1")));
        let audited = Refusal {
            kind: EventKind::Audited,
            provisioner: Some(Provisioner::Eks),
            past_limit: Some("3 of 3".into()),
            ..refusal("i-1")
        };
        assert_eq!(Refusal::from_event(&audited.to_event()), Some(audited.clone()));
        assert_ne!(audited.event_name(), refusal("i-1").event_name());
        assert_eq!(refusal("i-1").machine(), "i-1");
        assert_ne!(refusal("i-1").event_name(), refusal("i-2").event_name());
    }
}
