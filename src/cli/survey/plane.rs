//! What a survey found of the apiservers and the guard, and what it could not see.

use std::time::Duration;

use http::StatusCode;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    api::Error,
    policy::{
        apiservers::{Address, Apiserver, View, Window},
        components::spread,
        holds::Reason,
        nodes::Node,
        settings::Policy,
        version::Minor,
    },
    stored::{
        pause::Pause,
        refusals::{RECENT, Refusal},
        status::{Canary, Published},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Published,
    Probed,
    Sampled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum GuardState {
    Running,
    /// Installed, but no replica is publishing a view.
    Down,
    NotInstalled,
    Unknown,
}

/// Why a guard that is installed protects nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GuardFault {
    Down,
    NotCalled,
    Blind,
    StaleNodes,
}

#[derive(Clone, Debug)]
pub struct ControlPlane {
    pub source: Source,
    pub addresses: Vec<Address>,
    /// Apiservers that could not be asked, but whose pods are running. The address is `pod/NAME`.
    pub known_from_pods: Vec<Apiserver>,
    /// The host of each apiserver that is renewing its identity Lease. `None` if they could not be read.
    pub renewing: Option<Vec<String>>,
    pub view: View,
    pub policy: Policy,
    /// What a running guard last published.
    pub guard: Option<Published>,
    pub guard_state: GuardState,
    pub pause: Option<Pause>,
    /// By the server's clock.
    pub now: Timestamp,
    /// Why `view` may leave an apiserver out.
    pub unproven: Option<String>,
    /// An apiserver left the EndpointSlice before the first look, and may still be running.
    pub unseen_drain: bool,
    /// Why the view cannot be relied on.
    pub doubt: Option<String>,
    /// All that the user should know about how this was seen. It includes `unproven` and `unread`.
    pub notes: Vec<String>,
    /// What could not be read.
    pub unread: Vec<String>,
    /// A read that failed for another cause than a missing right.
    pub failed_read: Option<CannotTell>,
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum CannotTell {
    #[error("cannot tell: {0}")]
    Because(String),
    #[error("cannot tell without {0}: {1}")]
    Without(&'static str, Error),
}

impl Source {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Published => "as published by the running guard",
            Self::Probed => "by asking each apiserver",
            Self::Sampled => {
                "by sampling through the kubeconfig's server, as no apiserver's own address can be reached"
            }
        }
    }
}

impl GuardFault {
    pub fn in_a_word(self) -> &'static str {
        match self {
            Self::Down => "down",
            Self::NotCalled => "failing",
            Self::Blind => "blind",
            Self::StaleNodes => "stale",
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Down => "the guard is installed, but not running, so it would hold no node",
            Self::NotCalled => "the apiserver does not reach the guard, so no machine is checked as it joins",
            Self::Blind => "the guard cannot tell the apiservers' versions, so it would hold no node",
            Self::StaleNodes => {
                "the guard's Node cache is out of contact, so it may miss a running node that falls outside"
            }
        }
    }
}

impl ControlPlane {
    pub fn guard_fault(&self) -> Option<GuardFault> {
        match &self.guard {
            Some(Published { canary: Canary::Failing(_), .. }) => Some(GuardFault::NotCalled),
            Some(Published { stale_node_cache: true, .. }) => Some(GuardFault::StaleNodes),
            Some(Published { blind: Some(_), .. }) => Some(GuardFault::Blind),
            None if self.guard_state == GuardState::Down => Some(GuardFault::Down),
            _ => None,
        }
    }

    /// Every apiserver that there is evidence of. A running guard's `view` rests only on those that it can ask.
    pub fn live(&self) -> Vec<Apiserver> {
        [Address::live(&self.addresses), self.known_from_pods.clone()].concat()
    }

    /// Without the version that an upgraded apiserver keeps for a while.
    pub fn serving_now(&self) -> Vec<Apiserver> {
        [Address::serving_now(&self.addresses), self.known_from_pods.clone()].concat()
    }

    /// The oldest and the newest, if the skew policy forbids them to serve together.
    pub fn too_far_apart(&self) -> Option<(Minor, Minor)> {
        spread(&self.serving_now()).filter(|(oldest, newest)| *newest > oldest.next())
    }

    /// What the apiservers that could not be asked allow. A running guard's `view` may be wider.
    pub fn window_by_pods(&self) -> Option<Window> {
        Window::of(&self.known_from_pods, None)
    }

    /// Why a kubelet does not suit some apiserver, whether or not a guard knows of that one.
    pub fn skew_of(&self, node: &Node) -> Option<Reason> {
        let seen = self.view.window().and_then(|window| Reason::of(node, window));
        seen.or_else(|| Reason::of(node, &self.window_by_pods()?))
    }

    pub fn paused_until(&self) -> Option<Timestamp> {
        self.pause.as_ref()?.in_force(self.now)
    }

    pub fn since(&self, time: Timestamp) -> Duration {
        self.now.duration_since(time).try_into().unwrap_or_default()
    }

    pub fn is_still_trying(&self, refusal: &Refusal) -> bool {
        self.since(refusal.last_seen) < RECENT
    }

    /// For a read that the answer rests on: what could be read, or else a note of what could not.
    pub fn needed<T: Default>(&mut self, read: Result<T, Error>, what: &'static str) -> T {
        if let Some(error) = read.as_ref().err().filter(|error| !error.is(StatusCode::FORBIDDEN)) {
            self.failed_read = Some(CannotTell::Without(what, error.clone()));
        }
        self.optional(read, what)
    }

    /// The same for a read that the answer does not rest on. However it fails, only `--strict` minds.
    pub fn optional<T: Default>(&mut self, read: Result<T, Error>, what: &'static str) -> T {
        read.unwrap_or_else(|error| {
            self.note_unread(format!("could not see {what}: {error}"));
            T::default()
        })
    }

    pub fn note_unread(&mut self, note: String) {
        self.unread.push(note.clone());
        self.notes.push(note);
    }

    pub fn ensure_no_read_failed(&self) -> Result<(), CannotTell> {
        self.failed_read.clone().map_or(Ok(()), Err)
    }

    /// The window, unless there is no telling.
    pub fn trusted_window(&self) -> Result<&Window, CannotTell> {
        match (&self.doubt, &self.view) {
            (Some(doubt), _) => Err(CannotTell::Because(doubt.clone())),
            (None, View::Blind(why)) => Err(CannotTell::Because(why.to_string())),
            (None, View::Settling(window) | View::Settled(window)) => Ok(window),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::survey::fixtures::control_plane;

    #[test]
    fn a_missing_right_is_a_note_and_any_other_failure_means_no_telling() {
        for (code, can_tell) in [(403, true), (429, false), (500, false)] {
            let mut plane = control_plane(&[33]);
            plane.needed::<()>(Err(Error::Refused { code, message: "no".into() }), "refused joins");
            assert_eq!(plane.notes, ["could not see refused joins: no"]);
            assert_eq!(plane.ensure_no_read_failed().is_ok(), can_tell, "{code}");
        }
    }
}
