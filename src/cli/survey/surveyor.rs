//! Takes a survey: a running guard's view if there is one, else that of the same probes as the guard's. To either it
//! adds what the apiservers answer now.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{ControlPlane, GuardState, Source, Survey, answers::Answers, installation, inventory};
use crate::{
    api::{
        Client, Error,
        follow::{Change, Query, list},
    },
    cli::{
        finding::{Cause, Finding, Read},
        home::Home,
    },
    feed::{self, SharedIndex},
    index::{Discovery, Index, Input, Purpose, Settings},
    policy::{
        apiservers::{Address, Apiserver},
        settings::{Policy, Selector},
    },
    stored::{history::History, status::StoredStatus},
};

const DEADLINE: Duration = Duration::from_secs(5);
const NEXT_LOOK: Duration = Duration::from_millis(500);
/// For a command that looks again and again.
const SLOW_READS_INTERVAL: Duration = Duration::from_secs(10);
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
    slow_reads: Option<SlowReads>,
    /// The namespace that the guard was found in.
    home: String,
}

/// What costs too much to read at every look.
#[derive(Clone)]
struct SlowReads {
    history: Result<History, Error>,
    answers: Answers,
    /// The apiservers as they stood then.
    beside: Vec<Apiserver>,
    at: Instant,
    is_reused: bool,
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
            slow_reads: None,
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
        let (index, client) = (&self.index, self.client);
        let nodes = feed::nodes::list(index, client, self.selector.clone());
        let (slow_reads, (), ()) = tokio::join!(self.read_slowly(&plane), nodes, feed::components::list(index, client));
        Ok(self.conclude(plane, slow_reads))
    }

    /// The same, for a command that calls it in a loop: the lists are read once, and then watched.
    pub async fn survey_again(&mut self) -> Result<Survey, Error> {
        let plane = self.look().await?;
        if self.watches.as_ref().is_none_or(|(policy, _)| *policy != plane.policy) {
            let (index, client) = (self.index.clone(), self.client.unpooled()?);
            index.apply(Input::Nodes(Change::ListBegun));
            let watches = [
                tokio::spawn(feed::nodes::follow(index.clone(), client.clone(), self.selector.clone())),
                tokio::spawn(feed::components::follow(index, client)),
            ];
            self.watches = Some((plane.policy.clone(), watches.map(AbortOnDropHandle::new)));
        }
        let is_recent = |reads: &SlowReads| reads.at.elapsed() < SLOW_READS_INTERVAL && reads.beside == plane.live();
        let slow_reads = match self.slow_reads.take().filter(is_recent) {
            Some(earlier) => SlowReads { is_reused: true, ..earlier },
            None => self.read_slowly(&plane).await,
        };
        self.slow_reads = Some(slow_reads.clone());
        self.index.until(|index| index.nodes_outcome().is_some() && index.pods_outcome().is_some()).await;
        Ok(self.conclude(plane, slow_reads))
    }

    /// Whether the last survey used answers from an earlier one. If so, the next will not.
    pub fn drop_earlier_answers(&mut self) -> bool {
        self.slow_reads.take_if(|reads| reads.is_reused).is_some()
    }

    async fn read_slowly(&self, plane: &ControlPlane) -> SlowReads {
        let client = self.client.within(DEADLINE);
        let history = async {
            match plane.guard_state {
                GuardState::NotInstalled => Ok(History::default()),
                _ => inventory::history(&client, &self.home).await,
            }
        };
        let (history, answers) = tokio::join!(history, Answers::ask(&client, plane));
        SlowReads { history, answers, beside: plane.live(), at: Instant::now(), is_reused: false }
    }

    fn conclude(&self, mut plane: ControlPlane, SlowReads { history, answers, .. }: SlowReads) -> Survey {
        answers.versions.into_iter().for_each(|server| plane.add_answer(server));
        let history = history.unwrap_or_else(|error| {
            let what = format!("could not see the history, so empty pools and rollbacks are not known: {error}");
            plane.note(Cause::Remark, what);
            History::default()
        });
        Survey::new(plane, self.index.read().clone(), history, answers.replicas)
    }

    /// The guard and the apiservers that can be asked, without the evidence of their pods.
    async fn look(&mut self) -> Result<ControlPlane, Error> {
        let client = self.client.within(DEADLINE);
        let reply = client.fetch("/version").await?;
        let now = reply.date().unwrap_or_else(Timestamp::now);
        let (home, renewing) = tokio::join!(Home::find(&client, self.namespace), renewing(self.client, now));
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
            findings: Vec::new(),
            addresses,
            known_from_pods: Vec::new(),
            renewing: Vec::new(),
            view,
            policy,
            guard,
            guard_state: GuardState::Unknown,
            pause: None,
            now,
            unseen_drain: false,
        };
        plane.add_answer(Apiserver { address: client.server(), version: feed::probe::version_in(&reply.body)? });
        plane.guard_state = installation::state(&home, &mut plane);
        if plane.guard_state != GuardState::NotInstalled {
            plane.pause = stored.and_then(|stored| stored.pause.clone());
        }
        let bad_pause = plane.pause.as_ref().and_then(|pause| Some(pause.until.as_ref().err()?.to_string()));
        plane.findings.extend(home.surprise(self.namespace).into_iter().chain(bad_pause).map(Finding::remark));
        if let (None, Some(error)) = (&slice, plane.guard.as_ref().and_then(|guard| guard.slice_error.clone())) {
            plane.note(
                Cause::Denied(Read::Apiservers),
                format!("the guard cannot see the apiservers' addresses: {error}"),
            );
        }
        let listing = plane.take(slice.transpose(), Read::Apiservers, "the apiservers' addresses");
        plane.renewing = plane.take(renewing, Read::Apiservers, "how many apiservers there are");

        let known = plane.addresses.iter().filter(|a| a.is_direct() && (a.listed || a.is_answering())).count();
        // A platform that always hides its replicas behind one address never changes the slice.
        let is_recent = |changed| plane.since(changed) < self.discovery.timing.silent_limit;
        plane.unseen_drain = plane.renewing.len() > known && listing.and_then(|l| l.changed).is_some_and(is_recent);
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
}

/// Identity Leases tell how many apiservers there are and on which hosts, though not of which version.
async fn renewing(client: &Client, now: Timestamp) -> Result<Vec<String>, Error> {
    let query = Query::all::<Lease>(Some("kube-system")).labelled("apiserver.kubernetes.io/identity=kube-apiserver");
    let host_if_renewing = |lease: Lease| {
        let renewed = lease.spec.as_ref()?.renew_time.as_ref()?.0;
        let host = lease.labels().get("kubernetes.io/hostname").cloned().unwrap_or_default();
        (renewed > now - RENEWING).then_some(host)
    };
    Ok(list(client, &query, host_if_renewing).await?.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::{
            names::GUARD,
            scripted::{Answer, Fault, Scripted},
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
        surveyed(&server, &["192.0.2.1:6443"]).await.require(Read::Server).unwrap();
        server.always("192.0.2.1:6443", Answer::broken());
        let error = surveyed(&server, &["192.0.2.1:6443"]).await.require(Read::Server).unwrap_err();
        assert!(error.to_string().contains("192.0.2.1:6443 has never answered"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_missing_right_is_told_from_an_outage() {
        for (code, cause) in [(403, Cause::Denied(Read::Apiservers)), (500, Cause::Unread(Read::Apiservers))] {
            let server = cluster();
            server.always("endpointslices", Answer::status(code));
            let finding = surveyed(&server, &[]).await.findings.remove(0);
            assert!(finding.cause == cause && finding.what.contains("the apiservers' addresses"), "{finding:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn replicas_are_told_apart_by_their_start_times_unless_one_has_just_started() {
        let now = Timestamp::now().as_second();
        for (starts, is_proven) in [([now - 600, now - 60], true), ([now - 60; 2], false), ([now - 600, now], false)] {
            let server = cluster();
            publish(&server, control_plane(&[34]).addresses);
            for name in ["a", "b"] {
                let lease = format!("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/{name}");
                server.put(&lease, json!({ "spec": { "renewTime": "2999-01-01T00:00:00Z" } }));
            }
            server.on("/metrics/slis", move |seen| {
                let text = format!("# HELP\nprocess_start_time_seconds {:e}\n", starts[seen.pool % 2] as f64);
                Answer::parts(200, vec![(Duration::ZERO, text.into_bytes())], Fault::End)
            });
            assert_eq!(!is_unproven(&surveyed(&server, &[]).await), is_proven, "{starts:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn where_every_apiserver_can_be_reached_each_is_asked_once() {
        let server = cluster();
        publish(&server, control_plane(&[34, 34]).addresses);
        surveyed(&server, &[]).await;
        assert_eq!([server.requests("/version").len(), server.requests("/metrics").len()], [3, 0]);
    }

    fn is_unproven(plane: &ControlPlane) -> bool {
        plane.findings.iter().any(|finding| finding.cause == Cause::Unproven)
    }

    #[tokio::test(start_paused = true)]
    async fn the_guard_gets_a_moment_to_ask_an_apiserver_that_it_has_just_found() {
        let (server, both) = (cluster(), control_plane(&[34, 34]).addresses);
        publish(
            &server,
            vec![both[0].clone(), Address { versions: vec![], seconds_since_answer: None, ..both[1].clone() }],
        );
        assert!(is_unproven(&surveyed(&server, &[]).await));
        let (plane, ()) = tokio::join!(surveyed(&server, &[]), async {
            tokio::time::sleep(Duration::from_secs(1)).await;
            publish(&server, both);
        });
        assert!(!is_unproven(&plane));
    }
}
