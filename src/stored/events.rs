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
}

pub fn collection() -> String {
    names::collection::<Event>(Some(DEFAULT_NAMESPACE))
}

/// A valid name, whatever the parts hold.
pub fn name_for(kind: EventKind, parts: &[&str]) -> String {
    let hash = digest(&SHA256, format!("{kind:?}{parts:?}").as_bytes());
    let hex: String = hash.as_ref().iter().take(10).map(|byte| format!("{byte:02x}")).collect();
    format!("{GUARD}.{hex}")
}

pub fn about_node(kind: EventKind, event_name: String, node: &str, uid: &str, message: &str) -> Event {
    let now = Some(Time(Timestamp::now()));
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
