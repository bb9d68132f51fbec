//! How much the guard can trust what it sees.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{address::Address, roster::Roster, window::Window};
use crate::policy::nodes::{Node, Role};

/// A Node cache that has had no contact for this long is no ground for a decision.
pub const CACHE_LIMIT: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum View {
    Blind(Blindness),
    /// May hold, but not release: an old apiserver could still turn up.
    Settling(Window),
    Settled(Window),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "kebab-case")]
pub enum Blindness {
    #[error("no apiserver has told its version")]
    NoVersion,
    #[error("the apiservers are so far apart that no kubelet suits them all")]
    EmptyWindow,
    #[error("the Node cache is out of contact")]
    StaleNodes,
    /// Never published, so the first release need not know it.
    #[error("the stored view has not been read, or the apiservers have not all been asked")]
    Starting,
}

impl View {
    pub const STATES: [&str; 3] = ["blind", "settling", "settled"];

    pub fn window(&self) -> Option<&Window> {
        match self {
            Self::Blind(_) => None,
            Self::Settling(window) | Self::Settled(window) => Some(window),
        }
    }

    /// Whatever its labels say, a Node at the address of a live apiserver is part of the control plane.
    pub fn role_of(&self, node: &Node) -> Role {
        let is_rebooting = node.marks.is_empty() && self.window().is_some_and(|window| node.is_at_any(&window.silent));
        if is_rebooting { Role::ControlPlane } else { self.role_at_join(node) }
    }

    /// A new machine may have been given the address of one that has gone.
    pub fn role_at_join(&self, node: &Node) -> Role {
        let hosts_apiserver = self.window().is_some_and(|window| node.is_at_any(&window.answering));
        if hosts_apiserver { Role::ControlPlane } else { node.role }
    }

    pub fn is_settled(&self) -> bool {
        matches!(self, Self::Settled(_))
    }

    pub fn state(&self) -> &'static str {
        match self {
            Self::Blind(_) => "blind",
            Self::Settling(_) => "settling",
            Self::Settled(_) => "settled",
        }
    }
}

/// Remembers since when the view has not been blind.
#[derive(Debug, Default)]
pub struct Sight {
    since: Option<Instant>,
}

impl Sight {
    pub fn look(&mut self, roster: &Roster, nodes_fresh: bool, max_lag: Option<u16>, now: Instant) -> View {
        let addresses = Address::all(roster, now);
        let seen = match Window::seen(&addresses, max_lag) {
            None if addresses.iter().all(|address| address.versions.is_empty()) => Err(Blindness::NoVersion),
            None => Err(Blindness::EmptyWindow),
            Some(_) if !nodes_fresh => Err(Blindness::StaleNodes),
            Some(window) => Ok(window),
        };
        self.since = seen.is_ok().then(|| self.since.unwrap_or(now));
        let is_settled = self.since.is_some_and(|since| roster.is_settled(since, now));
        seen.map_or_else(View::Blind, if is_settled { View::Settled } else { View::Settling })
    }
}
