//! The form of the guard's Events about Nodes.

use jiff::Timestamp;
use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use ring::digest::{SHA256, digest};

use crate::api::{
    names,
    names::{DEFAULT_NAMESPACE, GUARD},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EventKind {
    Held,
    Released,
    Refused,
    Audited,
    ComponentSkew,
}

impl EventKind {
    pub fn reason(self) -> &'static str {
        match self {
            Self::Held => "SkewHeld",
            Self::Released => "SkewReleased",
            Self::Refused => "JoinRefused",
            Self::Audited => "SkewAudited",
            Self::ComponentSkew => "ComponentSkew",
        }
    }

    /// Part of every such Event's name, so it must never change.
    fn tag(self) -> &'static str {
        match self {
            Self::Held => "Held",
            Self::Released => "Released",
            Self::Refused => "Refused",
            Self::Audited => "Audited",
            Self::ComponentSkew => "ComponentSkew",
        }
    }
}

pub fn collection() -> String {
    names::collection::<Event>(Some(DEFAULT_NAMESPACE))
}

/// A valid name, whatever the parts hold.
pub fn name_for(kind: EventKind, parts: &[&str]) -> String {
    let quoted: Vec<String> = parts.iter().map(|part| serde_json::Value::from(*part).to_string()).collect();
    let hash = digest(&SHA256, format!("{}[{}]", kind.tag(), quoted.join(", ")).as_bytes());
    let hex: String = hash.as_ref().iter().take(10).map(|byte| format!("{byte:02x}")).collect();
    format!("{GUARD}.{hex}")
}

pub fn about_node(kind: EventKind, event_name: String, node: &str, uid: &str, message: &str, at: Timestamp) -> Event {
    let now = Some(Time(at));
    Event {
        metadata: names::own_metadata(&event_name),
        involved_object: ObjectReference {
            api_version: Some("v1".to_owned()),
            kind: Some("Node".to_owned()),
            name: Some(node.to_owned()),
            uid: Some(uid.to_owned()),
            ..ObjectReference::default()
        },
        type_: Some(if kind == EventKind::Released { "Normal" } else { "Warning" }.to_owned()),
        reason: Some(kind.reason().to_owned()),
        message: Some(message.to_owned()),
        source: Some(EventSource { component: Some(GUARD.to_owned()), host: None }),
        first_timestamp: now.clone(),
        last_timestamp: now,
        count: Some(1),
        ..Event::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_those_that_earlier_releases_gave() {
        for (kind, name) in [
            (EventKind::Held, "kube-skew-guard.bd4835103e2c88dda347"),
            (EventKind::Released, "kube-skew-guard.36699a4f08c66cf90f34"),
            (EventKind::Refused, "kube-skew-guard.a3564f05d908a155bf9e"),
            (EventKind::Audited, "kube-skew-guard.6565d8765795e7f23418"),
            (EventKind::ComponentSkew, "kube-skew-guard.042f753ae57ff4711cb7"),
        ] {
            assert_eq!(name_for(kind, &["a", "b \"é\" 'c'"]), name);
        }
    }
}
