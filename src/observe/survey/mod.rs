//! One look at a cluster, for the commands: a running guard's view if there is one, else that of the same probes.

#[cfg(test)]
pub mod fixtures;
pub mod inventory;

use std::time::{Duration, Instant};

use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use serde::Serialize;

use super::{
    apiservers::{Apiservers, Discovery, Known, Slice},
    node::Record,
    snapshot::Snapshot,
    status,
};
use crate::{
    api::{
        Client, Error,
        follow::{Query, list},
    },
    policy::{
        address::Address,
        decide::Enforcement,
        settings::Policy,
        view::{Sight, View},
        window::{Apiserver, Window},
    },
    stored::{
        pause::Pause,
        refusals::{RECENT, Refusal},
        status::{Published, Stored},
    },
    text::count,
};

const DEADLINE: Duration = Duration::from_secs(5);
/// An apiserver renews its identity Lease every 10 s, and leaves it behind when it stops.
const RENEWING: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Published,
    Probed,
    Sampled,
}

#[derive(Clone, Debug)]
pub struct ControlPlane {
    pub source: Source,
    pub addresses: Vec<Address>,
    pub view: View,
    pub policy: Policy,
    /// What a running guard last published.
    pub guard: Option<Published>,
    pub pause: Option<Pause>,
    /// By the server's clock.
    pub now: Timestamp,
    /// More apiservers are renewing their identity Leases than could be asked one by one.
    pub unproven: bool,
    /// An apiserver left the EndpointSlice before the first look, and is still running.
    pub unseen_drain: bool,
    /// Why the view cannot be relied on.
    pub doubt: Option<String>,
    /// What could not be seen.
    pub notes: Vec<String>,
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

pub struct Surveyor<'a> {
    client: &'a Client,
    namespace: &'a str,
    discovery: Discovery,
    /// Started when first needed, and then kept, so that an address that leaves the slice is still asked.
    apiservers: Option<Apiservers>,
    sight: Sight,
    reached_directly: bool,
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
    pub fn live(&self) -> Vec<Apiserver> {
        Address::live(&self.addresses)
    }

    pub fn paused_until(&self) -> Option<Timestamp> {
        self.pause.as_ref()?.in_force(self.now)
    }

    /// These Nodes, judged as the guard judges them.
    pub fn snapshot(&self, records: impl IntoIterator<Item = Record>) -> Snapshot {
        let enforcement = match (&self.guard, self.paused_until()) {
            (None, _) => Enforcement::Absent,
            (_, Some(_)) => Enforcement::Paused,
            _ => Enforcement::On,
        };
        Snapshot::of(self.policy.clone(), self.view.clone(), enforcement, records)
    }

    pub fn since(&self, time: Timestamp) -> Duration {
        self.now.duration_since(time).try_into().unwrap_or_default()
    }

    pub fn is_still_trying(&self, refusal: &Refusal) -> bool {
        self.since(refusal.last_seen) < RECENT
    }

    /// What could be read, or a note of what could not.
    pub fn or_note<T: Default>(&mut self, read: Result<T, Error>, what: &'static str) -> T {
        read.unwrap_or_else(|error| {
            self.notes.push(format!("could not see {what}: {error}"));
            if !error.is(StatusCode::FORBIDDEN) {
                self.failed_read = Some(CannotTell::Without(what, error));
            }
            T::default()
        })
    }

    /// Someone with few rights gets the answer that those allow. An outage must not turn a no into a yes.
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

impl<'a> Surveyor<'a> {
    pub fn new(client: &'a Client, namespace: &'a str, discovery: impl Into<Discovery>) -> Self {
        Self {
            client,
            namespace,
            discovery: discovery.into(),
            apiservers: None,
            sight: Sight::default(),
            reached_directly: false,
        }
    }

    pub async fn look(&mut self) -> Result<ControlPlane, Error> {
        let client = self.client.within(DEADLINE);
        let now = client.fetch("/version").await?.date().unwrap_or_else(Timestamp::now);
        let mut notes = Vec::new();
        let stored = match status::read(&client, self.namespace).await {
            Err(error) if error.is(StatusCode::FORBIDDEN) => {
                notes.push(format!("could not see whether a guard is running: {error}"));
                None
            }
            stored => stored?,
        };
        let pause = stored.as_ref().and_then(|stored| stored.pause.clone());
        notes.extend(pause.iter().filter_map(|pause| pause.until.as_ref().err()).map(ToString::to_string));
        let guard = stored.as_ref().and_then(Stored::current).cloned();
        let policy = guard.as_ref().map(|guard| guard.policy.clone()).unwrap_or_default();

        let (source, addresses, view, slice) = match &guard {
            Some(guard) if self.discovery.named.is_empty() => {
                let unlisted = guard
                    .slice_error
                    .iter()
                    .map(|error| format!("the guard cannot see the apiservers' addresses: {error}"));
                notes.extend(unlisted);
                (Source::Published, guard.apiservers.clone(), guard.view(), None)
            }
            _ => {
                let Known { mut roster, slice } = self.probe(stored.as_ref()).await?;
                let addresses = Address::all(&roster, Instant::now());
                self.reached_directly |= addresses.iter().any(|address| address.is_direct() && address.is_answering());
                if !self.reached_directly {
                    // From here they will never answer, so there is no point in waiting for them.
                    roster.set_listed(&[], Instant::now());
                }
                let view = self.sight.look(&roster, true, policy.max_lag, Instant::now());
                (if self.reached_directly { Source::Probed } else { Source::Sampled }, addresses, view, Some(slice))
            }
        };
        let others_answer = source == Source::Probed || addresses.iter().any(|a| a.is_direct() && a.is_answering());
        let unheard = addresses.iter().find(|address| address.is_expected() && address.seconds_since_answer.is_none());
        let doubt = unheard.filter(|_| others_answer).map(|Address { address, error, .. }| {
            format!("the apiserver at {address} has never answered ({})", error.as_deref().unwrap_or("not asked yet"))
        });
        let mut plane = ControlPlane {
            source,
            addresses,
            view,
            policy,
            guard,
            pause,
            now,
            unproven: false,
            unseen_drain: false,
            doubt,
            notes,
            failed_read: None,
        };
        self.count_apiservers(&mut plane, slice).await?;
        Ok(plane)
    }

    async fn probe(&mut self, stored: Option<&Stored>) -> Result<Known, Error> {
        let apiservers = match &self.apiservers {
            Some(apiservers) => apiservers,
            None => {
                let apiservers = Apiservers::new(self.client, &self.discovery, stored)?;
                tokio::spawn(apiservers.clone().run());
                self.apiservers.insert(apiservers)
            }
        };
        // It cannot fail while `apiservers` holds the sender.
        _ = apiservers.subscribe().wait_for(Known::first_round_done).await;
        Ok(apiservers.known().clone())
    }

    /// Identity Leases tell how many apiservers there are, though not where or of which version.
    async fn count_apiservers(&self, plane: &mut ControlPlane, slice: Option<Slice>) -> Result<(), Error> {
        if let Some(Slice::Unreadable(error)) = &slice {
            plane.notes.push(format!("could not see the apiservers' addresses: {error}"));
        }
        let query =
            Query::all::<Lease>(Some("kube-system")).labelled("apiserver.kubernetes.io/identity=kube-apiserver");
        let renewals = match list(self.client, &query, |lease: Lease| lease.spec?.renew_time).await {
            Ok(renewals) => renewals,
            Err(error) if error.is(StatusCode::FORBIDDEN) => {
                plane.notes.push(format!("could not count the apiservers: {error}"));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        let running = renewals.into_iter().flatten().filter(|renewed| plane.since(renewed.0) < RENEWING).count();
        let direct = || plane.addresses.iter().filter(|address| address.is_direct());
        let asked = direct().filter(|address| !address.versions.is_empty()).count().max(1);
        // A platform that always hides its replicas behind one address never changes the slice.
        let slice_just_changed =
            matches!(slice, Some(Slice::Read(Some(at))) if plane.since(at) < self.discovery.timing.silent_limit);
        plane.unseen_drain = slice_just_changed && running > direct().filter(|a| a.listed || a.is_answering()).count();
        plane.unproven = running > asked;
        if plane.unproven {
            let asked = if asked == 1 { "1 address".to_owned() } else { format!("{asked} addresses") };
            plane.notes.push(format!(
                "unproven: {} renewing identity Leases, but only {asked} could be asked; name the others with --apiserver",
                count(running, "apiserver")
            ));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{fixtures::control_plane, *};

    #[test]
    fn a_missing_right_is_a_note_and_any_other_failure_means_no_telling() {
        for (code, can_tell) in [(403, true), (429, false), (500, false)] {
            let mut plane = control_plane(&[33]);
            plane.or_note::<()>(Err(Error::Refused { code, message: "no".into() }), "refused joins");
            assert_eq!(plane.notes, ["could not see refused joins: no"]);
            assert_eq!(plane.ensure_no_read_failed().is_ok(), can_tell, "{code}");
        }
    }
}
