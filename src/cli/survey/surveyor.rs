//! Takes a survey: a running guard's view if there is one, else that of the same probes as the guard's.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{ControlPlane, GuardState, Source, Survey, installation, inventory};
use crate::{
    api::{
        Client, Error,
        follow::{Change, Query, list},
    },
    cli::home::Home,
    feed::{self, SharedIndex},
    index::{Discovery, Index, Input, Listing, Purpose, Settings},
    policy::{
        apiservers::{Address, Origin},
        settings::{Policy, Selector},
    },
    stored::{history::History, status::StoredStatus},
};

const DEADLINE: Duration = Duration::from_secs(5);
const NEXT_LOOK: Duration = Duration::from_millis(500);
/// For a command that looks again and again.
const HISTORY_INTERVAL: Duration = Duration::from_secs(10);
/// An apiserver renews its identity Lease every 10 s, and leaves it behind when it stops.
const RENEWING: Duration = Duration::from_secs(20);

pub struct Surveyor<'a> {
    client: &'a Client,
    namespace: &'a str,
    discovery: Discovery,
    /// The label that names a Node's pool.
    pub pool_label: Option<String>,
    /// Narrows `Survey::selected`.
    pub selector: Option<Selector>,
    index: SharedIndex,
    /// Started when first needed, and then kept, so that an address that leaves the slice is still asked.
    probes: Option<AbortOnDropHandle<()>>,
    /// Of the Nodes and the pods, with the policy that the Nodes are read by.
    watches: Option<(Policy, [AbortOnDropHandle<()>; 2])>,
    /// As last read, and when.
    history: Option<(Result<History, Error>, Instant)>,
    /// The namespace that the guard was found in.
    home: String,
}

impl<'a> Surveyor<'a> {
    pub fn new(client: &'a Client, namespace: &'a str, discovery: impl Into<Discovery>) -> Self {
        let discovery = discovery.into();
        let (purpose, server) = (Purpose::Command, client.server());
        let settings = Settings { purpose, policy: Policy::default(), discovery: discovery.clone(), server };
        Self {
            client,
            namespace,
            discovery,
            pool_label: None,
            selector: None,
            index: SharedIndex::new(settings, client),
            probes: None,
            watches: None,
            history: None,
            home: namespace.to_owned(),
        }
    }

    pub async fn survey(&mut self) -> Result<Survey, Error> {
        let (mut plane, deadline) = (self.look().await?, Instant::now() + DEADLINE);
        // A guard may publish between finding an apiserver and its first answer.
        let is_being_asked = |address: &Address| address.is_unheard() && address.error.is_none();
        while plane.addresses.iter().any(is_being_asked) && Instant::now() < deadline {
            tokio::time::sleep(NEXT_LOOK).await;
            plane = self.look().await?;
        }
        let history = self.read_history(&mut plane).await;
        let (index, client) = (&self.index, self.client);
        tokio::join!(feed::nodes::list(index, client, self.selector.clone()), feed::components::list(index, client));
        Ok(Survey::new(plane, index.read().clone(), history))
    }

    /// The same, for a command that calls it in a loop: the lists are read once, and then watched.
    pub async fn survey_again(&mut self) -> Result<Survey, Error> {
        let mut plane = self.look().await?;
        if self.watches.as_ref().is_none_or(|(policy, _)| *policy != plane.policy) {
            let (index, client) = (self.index.clone(), self.client.unpooled()?);
            index.apply(Input::Nodes(Change::ListBegun));
            let watches = [
                tokio::spawn(feed::nodes::follow(index.clone(), client.clone(), self.selector.clone())),
                tokio::spawn(feed::components::follow(index, client)),
            ];
            self.watches = Some((plane.policy.clone(), watches.map(AbortOnDropHandle::new)));
        }
        let history = self.read_history(&mut plane).await;
        self.index.until(|index| index.nodes_outcome().is_some() && index.pods_outcome().is_some()).await;
        Ok(Survey::new(plane, self.index.read().clone(), history))
    }

    /// No answer depends on it, so a failure is only a note.
    async fn read_history(&mut self, plane: &mut ControlPlane) -> History {
        if plane.guard_state == GuardState::NotInstalled {
            return History::default();
        }
        let (history, _) = match self.history.take().filter(|(_, at)| at.elapsed() < HISTORY_INTERVAL) {
            Some(recent) => self.history.insert(recent),
            None => self
                .history
                .insert((inventory::history(&self.client.within(DEADLINE), &self.home).await, Instant::now())),
        };
        history.clone().unwrap_or_else(|error| {
            plane.notes.push(format!("could not see the history, so empty pools and rollbacks are not known: {error}"));
            History::default()
        })
    }

    /// The guard and the apiservers that can be asked, without the evidence of their pods.
    async fn look(&mut self) -> Result<ControlPlane, Error> {
        let client = self.client.within(DEADLINE);
        let now = client.fetch("/version").await?.date().unwrap_or_else(Timestamp::now);
        let home = Home::find(&client, self.namespace).await;
        let stored = home.status.iter().flatten().next();
        let guard = stored.and_then(StoredStatus::current).cloned();
        let mut policy = guard.as_ref().map(|guard| guard.policy.clone()).unwrap_or_default();
        policy.pool_label = self.pool_label.clone().or(policy.pool_label);
        self.index.apply(Input::Policy(policy.clone()));
        self.home.clone_from(&home.namespace);

        let (source, addresses, view, slice) = match &guard {
            Some(guard) if self.discovery.named.is_empty() => {
                (Source::Published, guard.apiservers.clone(), guard.view(), None)
            }
            _ => {
                self.probe(stored).await?;
                let index = self.index.read();
                let source = if index.reached_directly() { Source::Probed } else { Source::Sampled };
                (source, index.addresses().to_vec(), index.view().clone(), index.listing().cloned())
            }
        };
        let mut plane = ControlPlane {
            source,
            doubt: doubt(&addresses, source),
            addresses,
            known_from_pods: Vec::new(),
            renewing: None,
            view,
            policy,
            guard,
            guard_state: GuardState::Unknown,
            pause: None,
            now,
            unproven: None,
            unseen_drain: false,
            notes: Vec::new(),
            unread: Vec::new(),
            failed_read: None,
        };
        plane.guard_state = installation::state(&home, &mut plane);
        if plane.guard_state != GuardState::NotInstalled {
            plane.pause = stored.and_then(|stored| stored.pause.clone());
        }
        plane.notes.extend(home.surprise(self.namespace));
        plane.notes.extend(plane.pause.iter().filter_map(|pause| pause.until.as_ref().err()).map(ToString::to_string));
        match (&slice, plane.guard.as_ref().and_then(|guard| guard.slice_error.as_ref())) {
            (None, Some(error)) => {
                plane.note_unread(format!("the guard cannot see the apiservers' addresses: {error}"))
            }
            (Some(Err(error)), _) => plane.needed(Err(error.clone()), "the apiservers' addresses"),
            _ => {}
        }
        self.count_apiservers(&mut plane, slice).await;
        Ok(plane)
    }

    async fn probe(&mut self, stored: Option<&StoredStatus>) -> Result<(), Error> {
        if self.probes.is_none() {
            self.index.apply(Input::Stored(stored.cloned().map(Box::new)));
            let probes = feed::apiservers::follow(self.index.clone(), self.client.unpooled()?);
            self.probes = Some(AbortOnDropHandle::new(tokio::spawn(probes)));
        }
        self.index.until(Index::first_round_done).await;
        self.index.tick(self.client);
        Ok(())
    }

    /// Identity Leases tell how many apiservers there are, though not where or of which version.
    async fn count_apiservers(&self, plane: &mut ControlPlane, slice: Option<Result<Listing, Error>>) {
        let query =
            Query::all::<Lease>(Some("kube-system")).labelled("apiserver.kubernetes.io/identity=kube-apiserver");
        let host_if_renewing = |lease: Lease| {
            let renewed = lease.spec.as_ref()?.renew_time.as_ref()?.0;
            let host = lease.labels().get("kubernetes.io/hostname").cloned().unwrap_or_default();
            (plane.since(renewed) < RENEWING).then_some(host)
        };
        let hosts = list(self.client, &query, host_if_renewing).await;
        let hosts = hosts.map(|hosts| hosts.into_iter().flatten().collect::<Vec<String>>());
        let known = plane.addresses.iter().filter(|a| a.is_direct() && (a.listed || a.is_answering())).count();
        let may_be_more = match &hosts {
            Ok(hosts) => hosts.len() > known,
            // Someone with few rights gets the answer that those allow.
            Err(error) => !error.is(http::StatusCode::FORBIDDEN),
        };
        // A platform that always hides its replicas behind one address never changes the slice.
        let changed = slice.and_then(|slice| slice.ok()?.changed);
        plane.unseen_drain =
            may_be_more && changed.is_some_and(|at| plane.since(at) < self.discovery.timing.silent_limit);
        match hosts {
            Ok(hosts) => plane.renewing = Some(hosts),
            Err(error) => plane.note_unread(format!("could not count the apiservers: {error}")),
        }
    }
}

/// That no listed address answers is normal from outside the cluster's network. One that was named must answer.
fn doubt(addresses: &[Address], source: Source) -> Option<String> {
    let others_answer = source == Source::Probed || addresses.iter().any(|a| a.is_direct() && a.is_answering());
    let unheard = || addresses.iter().filter(|address| address.is_unheard());
    let Address { address, error, .. } =
        unheard().find(|address| address.origin == Origin::Named).or_else(|| unheard().find(|_| others_answer))?;
    Some(format!("the apiserver at {address} has never answered ({})", error.as_deref().unwrap_or("not asked yet")))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::{
            names::GUARD,
            scripted::{Answer, Scripted},
        },
        cli::survey::fixtures::control_plane,
        policy::fixtures::TIMING,
        stored::status::{Published, VIEW_KEY, path},
    };

    fn cluster() -> Scripted {
        let server = Scripted::new();
        server.always("/version", Answer::json(json!({ "gitVersion": "v1.34.0" })));
        server
    }

    fn publish(server: &Scripted, apiservers: Vec<Address>) {
        let view = Published { published_at: Timestamp::now(), apiservers, ..control_plane(&[34]).guard.unwrap() };
        server.put(&path(GUARD), json!({ "metadata": {}, "data": { VIEW_KEY: json!(view).to_string() } }));
    }

    async fn surveyed(server: &Scripted, named: &[&str]) -> ControlPlane {
        let discovery = Discovery { timing: TIMING, named: named.iter().map(ToString::to_string).collect() };
        Surveyor::new(&server.client(), GUARD, discovery).survey().await.unwrap().plane
    }

    #[tokio::test(start_paused = true)]
    async fn a_named_apiserver_must_answer_the_command_even_if_it_answers_the_guard() {
        let server = cluster();
        publish(&server, control_plane(&[34]).addresses);
        assert_eq!(surveyed(&server, &["192.0.2.1:6443"]).await.doubt, None);
        server.always("192.0.2.1:6443", Answer::broken());
        let doubt = surveyed(&server, &["192.0.2.1:6443"]).await.doubt;
        assert!(doubt.is_some_and(|doubt| doubt.contains("192.0.2.1:6443 has never answered")));
    }

    #[tokio::test(start_paused = true)]
    async fn only_a_missing_right_excuses_an_unread_list_of_addresses() {
        for (code, can_tell) in [(403, true), (429, false), (500, false)] {
            let server = cluster();
            server.always("endpointslices", Answer::status(code));
            let plane = surveyed(&server, &[]).await;
            assert!(plane.unread[0].contains("the apiservers' addresses"), "{:?}", plane.unread);
            assert_eq!(plane.ensure_no_read_failed().is_ok(), can_tell, "{code}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_guard_gets_a_moment_to_ask_an_apiserver_that_it_has_just_found() {
        let (server, both) = (cluster(), control_plane(&[34, 34]).addresses);
        publish(
            &server,
            vec![both[0].clone(), Address { versions: vec![], seconds_since_answer: None, ..both[1].clone() }],
        );
        assert!(surveyed(&server, &[]).await.doubt.is_some());
        let (plane, ()) = tokio::join!(surveyed(&server, &[]), async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            publish(&server, both);
        });
        assert_eq!(plane.doubt, None);
    }
}
