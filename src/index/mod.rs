//! The cluster as last seen, and every answer that follows from it.
//!
//! It is synchronous, does no I/O, and takes the time as an argument. The daemon, the commands and the simulation all
//! feed it through `apply`. A Node's change judges that Node again; only a change in what all decisions rest on judges
//! them all.

mod apiservers;
mod binds;
#[cfg(test)]
pub mod faults;
mod freshness;
mod input;
mod joins;
mod journal;
mod machines;
mod nodes;
mod pods;
mod pools;
mod publish;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Instant};

use jiff::Timestamp;

use crate::{
    policy::{
        apiservers::{Address, Blindness, View},
        holds::{Breaker, Context, Enforcement, KnownControlPlane},
        nodes::{Hosts, Tally},
        settings::Policy,
    },
    stored::{
        pause::{Pause, Resumed},
        status::StoredStatus,
    },
};
use apiservers::Apiservers;
pub use apiservers::{NextProbe, PROBE_INTERVAL};
pub use input::{Adopted, Discovery, Input, Listing, NamedPod, Purpose, Settings, Update};
use joins::AdmittedMachine;
pub use joins::{Admission, Lookup, Registration};
use journal::Journal;
pub use machines::Attempt;
use machines::Machines;
use nodes::Nodes;
use pods::Pods;
pub use pools::Pool;

#[derive(Clone)]
pub struct Index {
    purpose: Purpose,
    apiservers: Apiservers,
    nodes: Nodes,
    pods: Pods,
    basis: Basis,
    adopted: Option<Box<Adopted>>,
    /// The cluster's time at one moment.
    clock: (Timestamp, Instant),
    after_restore: bool,
    pause: Option<Pause>,
    resumed: Option<Resumed>,
    admitted: Vec<AdmittedMachine>,
    machines: Machines,
    control_plane: Option<KnownControlPlane>,
    /// Since when a control-plane machine has been joining, or could have been unseen.
    joining_since: Option<Instant>,
    journal: Journal,
}

/// What every decision rests on.
#[derive(Clone)]
struct Basis {
    policy: Arc<Policy>,
    /// For saying what audit mode would have done.
    enforcing: Arc<Policy>,
    view: View,
    hosts: Hosts,
    tally: Tally,
    breaker: Breaker,
    enforcement: Enforcement,
    trusts_cache: bool,
}

impl Basis {
    fn context(&self) -> Context<'_> {
        let Self { policy, view, hosts, tally, breaker, enforcement, trusts_cache, .. } = self;
        Context { policy, view, hosts, tally, breaker, enforcement: *enforcement, trusts_cache: *trusts_cache }
    }

    fn if_enforcing(&self) -> Context<'_> {
        Context { policy: &self.enforcing, enforcement: Enforcement::On, ..self.context() }
    }
}

impl Index {
    pub fn new(settings: Settings, cluster_time: Timestamp, now: Instant) -> Self {
        Self {
            purpose: settings.purpose,
            apiservers: Apiservers::new(&settings, now),
            nodes: Nodes::default(),
            pods: Pods::default(),
            basis: Basis {
                enforcing: settings.policy.enforcing().into(),
                policy: settings.policy.into(),
                view: View::Blind(Blindness::Starting),
                hosts: Hosts::default(),
                tally: Tally::default(),
                breaker: Breaker::default(),
                enforcement: Enforcement::On,
                trusts_cache: false,
            },
            adopted: None,
            clock: (cluster_time, now),
            after_restore: false,
            pause: None,
            resumed: None,
            admitted: Vec::new(),
            machines: Machines::default(),
            control_plane: None,
            joining_since: None,
            journal: Journal::default(),
        }
    }

    pub fn apply(&mut self, input: Input, now: Instant) -> Option<Update> {
        self.apply_all([input], now)
    }

    /// For inputs that belong to one moment.
    pub fn apply_all(&mut self, inputs: impl IntoIterator<Item = Input>, now: Instant) -> Option<Update> {
        let (mut update, mut is_wide) = (None, false);
        for input in inputs {
            is_wide |= !input.is_about_one_object();
            update = join(update, self.take(input, now));
        }
        if is_wide { join(update, self.refresh(now)) } else { update }
    }

    fn take(&mut self, input: Input, now: Instant) -> Option<Update> {
        match input {
            Input::Nodes(change) => return self.take_node_change(change, now),
            Input::Read(record) => return self.take_read(record, now),
            Input::Pods(change) => self.pods.take(change, now),
            Input::Tick { cluster_time, after_restore } => {
                self.clock = (cluster_time, now);
                self.after_restore = after_restore;
            }
            Input::Stored(stored) => self.take_stored(stored.as_deref(), now),
            Input::Pause(pause, resumed) => self.take_pause(pause, resumed),
            Input::Spared(minors) => self.basis.breaker.spared.minors.extend(minors),
            Input::Slices(listing) => self.apiservers.take_listing(listing, now),
            Input::Glimpsed { address, version } => self.apiservers.roster.glimpsed(&address, &version, now),
            Input::Probed { address, samples } => self.apiservers.take_samples(&address, samples, now),
            Input::Unreached => self.journal.note_unreached(self.cluster_time(now), self.cluster_time(now)),
            Input::Foreign(address) => self.apiservers.roster.disown(&address, now),
            Input::Disconnected => self.apiservers.roster.wake(now),
            Input::Wrote { node, error } => self.nodes.note_write(node, error),
            Input::Policy(policy) => {
                self.basis.enforcing = policy.enforcing().into();
                self.basis.policy = policy.into();
            }
            Input::Adopt(adopted) => {
                self.basis.breaker = Breaker::restored(adopted.spared.clone());
                self.adopted = Some(adopted);
                self.refresh(now);
                return Some(self.recount(now));
            }
        }
        None
    }

    /// Only the stored status can tell of an apiserver that is draining outside the EndpointSlice, or of a pause.
    fn take_stored(&mut self, stored: Option<&StoredStatus>, now: Instant) {
        self.apiservers.take_stored(stored, self.purpose, now);
        let Some(stored) = stored.filter(|_| self.purpose != Purpose::Command) else { return };
        self.clock = (stored.server_time, now);
        self.take_pause(stored.pause.clone(), None);
        self.nodes.follow_earlier_guard(stored.unguarded_since());
        let Some(published) = &stored.published else { return };
        self.basis.breaker = Breaker::restored(published.spared.clone());
        self.control_plane.clone_from(&published.control_plane);
        if let (None, Ok(last_sign)) = (stored.current(), stored.server_time.checked_sub(stored.age)) {
            self.journal.note_unreached(last_sign, stored.server_time);
        }
    }

    fn take_pause(&mut self, pause: Option<Pause>, resumed: Option<Resumed>) {
        if let Some(Pause { until: Err(error), .. }) = pause.as_ref().filter(|_| pause != self.pause) {
            tracing::warn!(%error, "not paused");
        }
        self.pause = pause;
        self.resumed = resumed;
    }

    /// Works out again what every decision rests on.
    fn refresh(&mut self, now: Instant) -> Option<Update> {
        let is_command = self.purpose == Purpose::Command;
        let trusts_cache = is_command || self.nodes.freshness.is_trusted(now);
        let has_nodes = is_command || self.nodes.freshness.has_listed();
        let own_view = self.apiservers.look(has_nodes, self.basis.policy.max_lag, now);
        let (view, enforcement) = match (&self.adopted, own_view) {
            (Some(adopted), _) => (adopted.view.clone(), adopted.enforcement),
            (None, View::Settled(window)) if !trusts_cache => (View::Settling(window), self.own_enforcement(now)),
            (None, view) => (view, self.own_enforcement(now)),
        };
        let hosts = Hosts::of(self.addresses(), self.nodes.control_plane());
        self.look_for_joining(now);
        self.look_over_admitted(trusts_cache, now);

        let basis = &self.basis;
        let is_same = (&basis.view, &basis.hosts, basis.enforcement, basis.trusts_cache)
            == (&view, &hosts, enforcement, trusts_cache);
        let mut update = None;
        if !is_same {
            self.log_view(&view, enforcement);
            self.nodes.note_sight(view.window().is_some() && trusts_cache, self.cluster_time(now));
            self.basis = Basis { view, hosts, enforcement, trusts_cache, ..self.basis.clone() };
            update = Some(self.recount(now));
        } else if self.update_breaker(now) {
            update = Some(self.judge_all(now));
        }
        self.rest_if_calm(now);
        self.keep_journal(now);
        update
    }

    fn look_for_joining(&mut self, now: Instant) {
        let has_both_lists = matches!(self.listing(), Some(Ok(_))) && self.nodes.freshness.is_whole();
        if has_both_lists && self.apiservers.has_started {
            let (known, time) = (self.control_plane.take(), self.cluster_time(now));
            self.control_plane =
                Some(KnownControlPlane::updated(known, self.addresses(), self.nodes.control_plane(), time));
        }
        let is_seen = self.control_plane.as_ref().is_some_and(|known| known.joining_since.is_some());
        self.joining_since =
            (is_seen || self.apiservers.has_lost_the_list(now)).then(|| self.joining_since.unwrap_or(now));
    }

    fn own_enforcement(&self, now: Instant) -> Enforcement {
        if self.pause_in_force(now).is_some() { Enforcement::Paused } else { Enforcement::On }
    }

    fn pause_in_force(&self, now: Instant) -> Option<&Pause> {
        self.pause.as_ref().filter(|pause| pause.in_force(self.cluster_time(now)).is_some())
    }

    fn rest_if_calm(&mut self, now: Instant) {
        let Purpose::Guard { rest_after } = self.purpose else { return };
        let nodes_are_calm = self.basis.view.window().is_some_and(|window| self.basis.tally.is_calm(window));
        self.apiservers.rest_if_calm(nodes_are_calm && self.nodes.freshness.is_in_contact(now), rest_after, now);
    }

    fn log_view(&self, view: &View, enforcement: Enforcement) {
        let as_logged = |view: &View| (view.state(), view.window().map(|w| (w.min, w.max, w.oldest.clone())));
        if as_logged(&self.basis.view) == as_logged(view) && self.basis.enforcement == enforcement {
            return;
        }
        let paused = enforcement == Enforcement::Paused;
        match view {
            // Every start begins so, and a list that fails is logged as such.
            View::Blind(Blindness::Starting | Blindness::StaleNodes) => {}
            View::Blind(why) => tracing::warn!(%why, paused, "blind: admitting everything and changing no hold"),
            View::Settling(window) | View::Settled(window) => tracing::info!(
                state = view.state(), min = %window.min, max = %window.max, oldest = %window.oldest, paused, "view changed"
            ),
        }
    }

    /// What start-up still waits for. An apiserver that turns up later is not awaited: every replica would leave the
    /// Service at once, in the middle of an upgrade.
    pub fn awaited(&self) -> Option<&'static str> {
        if !self.apiservers.has_stored_view {
            Some("the status ConfigMap has not been read")
        } else if !self.nodes.freshness.has_listed() {
            Some("the Nodes have not been listed")
        } else if !self.apiservers.has_started {
            Some("the apiservers have not all been asked")
        } else {
            None
        }
    }

    pub fn context(&self) -> Context<'_> {
        self.basis.context()
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.basis.policy
    }

    pub fn view(&self) -> &View {
        &self.basis.view
    }

    pub fn addresses(&self) -> &[Address] {
        self.adopted.as_ref().map_or(&self.apiservers.addresses, |adopted| &adopted.addresses)
    }

    /// With no guard there is no breaker.
    pub fn breaker_is_open(&self) -> bool {
        self.basis.breaker.is_open() && self.basis.enforcement != Enforcement::Absent
    }

    pub fn cluster_time(&self, now: Instant) -> Timestamp {
        let (time, at) = self.clock;
        time.checked_add(now.saturating_duration_since(at)).unwrap_or(time)
    }
}

fn join(first: Option<Update>, second: Option<Update>) -> Option<Update> {
    match (first, second) {
        (Some(_), Some(_)) => Some(Update::All),
        (first, second) => first.or(second),
    }
}
