//! How much the guard can trust what it sees.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::{address::Address, roster::Roster, window::Window};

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
    /// Until the Nodes are first listed.
    #[error("the Node cache is out of contact")]
    StaleNodes,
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

/// A view settles only after a whole grace in which it was never blind.
#[derive(Clone, Debug, Default)]
pub struct SettlingClock {
    sighted_since: Option<Instant>,
}

impl SettlingClock {
    /// `window` is that of this roster, or the reason why there is none.
    pub fn view(&mut self, roster: &Roster, window: Result<Window, Blindness>, now: Instant) -> View {
        self.sighted_since = window.is_ok().then(|| self.sighted_since.unwrap_or(now));
        let is_settled = self.sighted_since.is_some_and(|since| roster.is_settled(since, now));
        window.map_or_else(View::Blind, if is_settled { View::Settled } else { View::Settling })
    }
}

pub fn window_of(addresses: &[Address], max_lag: Option<u16>) -> Result<Window, Blindness> {
    let has_versions = || addresses.iter().any(|address| !address.versions.is_empty());
    Window::seen(addresses, max_lag)
        .ok_or_else(|| if has_versions() { Blindness::EmptyWindow } else { Blindness::NoVersion })
}
