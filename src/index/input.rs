//! What the index is told, and how it is set up.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use jiff::Timestamp;

use crate::{
    api::{Error, follow::Change},
    policy::{
        apiservers::{Address, Timing, View},
        components::ComponentPod,
        holds::{Enforcement, Spared},
        settings::Policy,
        version::{Minor, ServerVersion},
    },
    stored::{
        node::NodeRecord,
        pause::{Pause, Resumed},
        status::StoredStatus,
    },
};

#[derive(Clone, Debug)]
pub struct Settings {
    pub purpose: Purpose,
    pub policy: Policy,
    pub discovery: Discovery,
    /// The client's own server, as `host:port`.
    pub server: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    Guard { rest_after: Duration },
    Command,
}

#[derive(Clone, Debug)]
pub struct Discovery {
    pub timing: Timing,
    /// From `--apiserver`, as `host:port`.
    pub named: Vec<String>,
}

pub enum Input {
    /// Time has passed. `after_restore`: an etcd restore was seen lately, so even a new list may be out of date.
    Tick {
        cluster_time: Timestamp,
        after_restore: bool,
    },
    /// The status ConfigMap as it was found at the start, if there was one.
    Stored(Option<Box<StoredStatus>>),
    Pause(Option<Pause>, Option<Resumed>),
    /// The minors that the leader says it is sparing. This replica may have missed the breaker's opening.
    Spared(BTreeSet<Minor>),
    Slices(Result<Listing, Error>),
    /// The first of many samples, which counts at once.
    Glimpsed {
        address: String,
        version: ServerVersion,
    },
    Probed {
        address: String,
        samples: Result<Vec<ServerVersion>, Error>,
    },
    /// An address that is not listed serves another cluster's data.
    Foreign(String),
    /// The canary did not come through to the webhook.
    Unreached,
    /// A connection that was kept open to an apiserver has ended.
    Disconnected,
    Nodes(Change<Arc<NodeRecord>>),
    Pods(Change<NamedPod>),
    /// A Node as a write or a live read has returned it.
    Read(Arc<NodeRecord>),
    /// The outcome of a write to a Node.
    Wrote {
        node: String,
        error: Option<String>,
    },
    /// For a command, which learns the policy from the guard.
    Policy(Policy),
    /// For a command, which judges as the running guard does, or by evidence that only a command reads.
    Adopt(Box<Adopted>),
}

/// What the EndpointSlices of the Service `kubernetes` say.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub addresses: Vec<String>,
    /// Their last change since they were made, by the server's clock.
    pub changed: Option<Timestamp>,
}

#[derive(Clone, Debug)]
pub struct NamedPod {
    pub name: String,
    /// `None` if it runs no part of Kubernetes, or is terminating.
    pub component: Option<ComponentPod>,
}

#[derive(Clone, Debug)]
pub struct Adopted {
    pub addresses: Vec<Address>,
    pub view: View,
    pub enforcement: Enforcement,
    pub spared: Spared,
}

/// Whose marks may now be wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Update {
    Node(String),
    All,
}

impl Input {
    /// Most inputs are of this kind, and change nothing but their own Node or pod.
    pub fn is_about_one_object(&self) -> bool {
        fn is_of_one<U>(change: &Change<U>) -> bool {
            matches!(change, Change::Listed(_) | Change::Applied(_) | Change::Deleted(_))
        }
        match self {
            Self::Nodes(change) => is_of_one(change),
            Self::Pods(change) => is_of_one(change),
            Self::Read(_) | Self::Wrote { .. } => true,
            _ => false,
        }
    }
}
