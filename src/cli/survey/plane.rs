//! What a survey found of the apiservers and the guard, and what it could not see.

use std::time::Duration;

use anyhow::bail;
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    api::Error,
    cli::finding::{Cause, Finding, Read},
    policy::{
        apiservers::{Address, Apiserver, Blindness, Origin, View, Window},
        holds::Reason,
        nodes::Node,
        settings::Policy,
    },
    stored::{
        pause::Pause,
        refusals::{RECENT, Refusal},
        status::Published,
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

#[derive(Clone, Debug)]
pub struct ControlPlane {
    pub source: Source,
    pub addresses: Vec<Address>,
    /// Apiservers that could not be asked, but whose pods are running. The address is `pod/NAME`.
    pub known_from_pods: Vec<Apiserver>,
    /// The host of each apiserver that is renewing its identity Lease.
    pub renewing: Vec<String>,
    pub view: View,
    pub policy: Policy,
    /// What a running guard last published.
    pub guard: Option<Published>,
    pub guard_state: GuardState,
    pub pause: Option<Pause>,
    /// By the server's clock.
    pub now: Timestamp,
    /// An apiserver left the EndpointSlice before the first look, and may still be running.
    pub unseen_drain: bool,
    /// About how all this was seen.
    pub findings: Vec<Finding>,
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

impl ControlPlane {
    /// Every apiserver that there is evidence of. A running guard's `view` rests only on those that it can ask.
    pub fn live(&self) -> Vec<Apiserver> {
        [Address::live(&self.addresses), self.known_from_pods.clone()].concat()
    }

    /// Without the version that an upgraded apiserver keeps for a while.
    pub fn serving_now(&self) -> Vec<Apiserver> {
        [Address::serving_now(&self.addresses), self.known_from_pods.clone()].concat()
    }

    /// A dead address can stay listed, so the slice counts only for want of the Leases.
    pub fn running_apiservers(&self) -> usize {
        match self.renewing.len() {
            0 => self.addresses.iter().filter(|address| address.listed).count(),
            leases => leases,
        }
    }

    /// Counts a version that the command has heard for itself, beside those of the view. So the older one wins.
    pub fn add_answer(&mut self, server: Apiserver) {
        let place = self.addresses.iter().position(|known| known.address == server.address);
        let is_direct = place.is_some_and(|place| self.addresses[place].is_direct());
        let mut rivals = self.addresses.iter().filter(|known| !is_direct || known.address == server.address);
        if rivals.any(|known| known.versions.contains(&server.version)) {
            return;
        }
        if self.source == Source::Published {
            self.note(Cause::MissedByGuard, format!("the guard has not published {server}, which answers now"));
        }
        let Apiserver { address, version } = server;
        let place = place.unwrap_or_else(|| {
            let (origin, seconds_since_answer) = (Origin::Configured, Some(0));
            self.addresses.push(Address { address, origin, seconds_since_answer, ..Address::default() });
            self.addresses.len() - 1
        });
        self.addresses[place].versions.push(version);
        self.narrow_view(Window::seen(&self.addresses, self.policy.max_lag), false);
    }

    pub fn narrow_view(&mut self, window: Option<Window>, may_stay_settled: bool) {
        self.view = match (&self.view, window) {
            (View::Blind(_), _) => return,
            (_, None) => View::Blind(Blindness::EmptyWindow),
            (View::Settled(_), Some(window)) if may_stay_settled => View::Settled(window),
            (_, Some(window)) => View::Settling(window),
        };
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

    pub fn note(&mut self, cause: Cause, what: impl Into<String>) {
        self.findings.push(Finding::of_cluster(cause, what));
    }

    /// What was read, or else nothing, and a finding that says so.
    pub fn take<T: Default>(&mut self, result: Result<T, Error>, read: Read, what: &str) -> T {
        result.unwrap_or_else(|error| {
            self.note(Cause::of_failed(read, &error), format!("could not see {what}: {error}"));
            T::default()
        })
    }

    /// Fails if this could not be read.
    pub fn require(&self, read: Read) -> anyhow::Result<()> {
        let is_about_it = |finding: &&Finding| [Cause::Unread(read), Cause::Denied(read)].contains(&finding.cause);
        match self.findings.iter().find(is_about_it) {
            Some(finding) => bail!("cannot tell: {}", finding.what),
            None => Ok(()),
        }
    }

    pub fn window(&self) -> anyhow::Result<&Window> {
        match &self.view {
            View::Blind(why) => bail!("cannot tell: {why}"),
            View::Settling(window) | View::Settled(window) => Ok(window),
        }
    }
}
