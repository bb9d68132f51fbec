//! Takes a survey: a running guard's view if there is one, else that of the same probes as the guard's.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::{ControlPlane, GuardState, Source, Survey, installation, inventory::Trim, mirror::Mirror};
use crate::{
    api::{
        Client, Error,
        follow::{Query, list},
    },
    feed::{
        apiservers::{Apiservers, Discovery, Known, Slice},
        components,
    },
    policy::{
        apiservers::{Address, Origin, Sight},
        settings::{Policy, Selector},
    },
    stored::status::StoredStatus,
};

const DEADLINE: Duration = Duration::from_secs(5);
const NEXT_LOOK: Duration = Duration::from_millis(500);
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
    /// Started when first needed, and then kept, so that an address that leaves the slice is still asked.
    probes: Option<(Apiservers, AbortOnDropHandle<()>)>,
    mirror: Option<Mirror>,
    sight: Sight,
    reached_directly: bool,
}

impl<'a> Surveyor<'a> {
    pub fn new(client: &'a Client, namespace: &'a str, discovery: impl Into<Discovery>) -> Self {
        Self {
            client,
            namespace,
            discovery: discovery.into(),
            pool_label: None,
            selector: None,
            probes: None,
            mirror: None,
            sight: Sight::default(),
            reached_directly: false,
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
        let trim = self.trim(&plane);
        let (nodes, pods) = tokio::join!(trim.list(self.client), components::list(self.client));
        Ok(Survey::new(plane, nodes, pods))
    }

    /// The same, for a command that calls it in a loop: the lists are read once, and then watched.
    pub async fn survey_again(&mut self) -> Result<Survey, Error> {
        let plane = self.look().await?;
        let trim = self.trim(&plane);
        let mirror = match self.mirror.take().filter(|mirror| mirror.trim == trim) {
            Some(mirror) => mirror,
            None => Mirror::start(self.client, trim)?,
        };
        let (nodes, pods) = self.mirror.insert(mirror).read().await;
        Ok(Survey::new(plane, nodes, pods))
    }

    fn trim(&self, ControlPlane { policy, .. }: &ControlPlane) -> Trim {
        Trim {
            policy: Policy { pool_label: self.pool_label.clone(), ..policy.clone() },
            selector: self.selector.clone(),
        }
    }

    /// The guard and the apiservers that can be asked, without the evidence of their pods.
    async fn look(&mut self) -> Result<ControlPlane, Error> {
        let client = self.client.within(DEADLINE);
        let now = client.fetch("/version").await?.date().unwrap_or_else(Timestamp::now);
        let installation = installation::find(&client, self.namespace).await?;
        let stored = installation.stored.as_ref();
        let guard = stored.and_then(StoredStatus::current).cloned();
        let policy = guard.as_ref().map(|guard| guard.policy.clone()).unwrap_or_default();

        let (source, addresses, view, slice) = match &guard {
            Some(guard) if self.discovery.named.is_empty() => {
                (Source::Published, guard.apiservers.clone(), guard.view(), None)
            }
            _ => {
                let Known { mut roster, slice, .. } = self.probe(stored).await?;
                let now = Instant::now().into_std();
                let addresses = Address::all(&roster, now);
                self.reached_directly |= addresses.iter().any(|address| address.is_direct() && address.is_answering());
                if !self.reached_directly {
                    // From here they will never answer, so there is no point in waiting for them.
                    roster.set_listed(&[], now);
                }
                let view = self.sight.look(&roster, true, policy.max_lag, now);
                (if self.reached_directly { Source::Probed } else { Source::Sampled }, addresses, view, Some(slice))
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
            guard_state: installation.state,
            pause: stored
                .and_then(|stored| stored.pause.clone())
                .filter(|_| installation.state != GuardState::NotInstalled),
            now,
            unproven: None,
            unseen_drain: false,
            notes: Vec::new(),
            unread: Vec::new(),
            failed_read: None,
        };
        plane.notes.extend(installation.elsewhere.map(|home| format!("the guard is installed in namespace {home}")));
        plane.notes.extend(plane.pause.iter().filter_map(|pause| pause.until.as_ref().err()).map(ToString::to_string));
        if let Some(what) = installation.unread {
            plane.note_unread(format!("could not see {what}"));
        }
        match (&slice, plane.guard.as_ref().and_then(|guard| guard.slice_error.as_ref())) {
            (None, Some(error)) => {
                plane.note_unread(format!("the guard cannot see the apiservers' addresses: {error}"))
            }
            (Some(Slice::Unreadable(error)), _) => plane.or_note(Err(error.clone()), "the apiservers' addresses"),
            _ => {}
        }
        self.count_apiservers(&mut plane, slice).await?;
        Ok(plane)
    }

    async fn probe(&mut self, stored: Option<&StoredStatus>) -> Result<Known, Error> {
        let (apiservers, _) = match &self.probes {
            Some(probes) => probes,
            None => {
                let apiservers = Apiservers::new(self.client, &self.discovery, stored)?;
                let task = AbortOnDropHandle::new(tokio::spawn(apiservers.clone().run()));
                self.probes.insert((apiservers, task))
            }
        };
        // It cannot fail while `apiservers` holds the sender.
        _ = apiservers.subscribe().wait_for(Known::first_round_done).await;
        Ok(apiservers.known().clone())
    }

    /// Identity Leases tell how many apiservers there are, though not where or of which version.
    async fn count_apiservers(&self, plane: &mut ControlPlane, slice: Option<Slice>) -> Result<(), Error> {
        let query =
            Query::all::<Lease>(Some("kube-system")).labelled("apiserver.kubernetes.io/identity=kube-apiserver");
        let host_if_renewing = |lease: Lease| {
            let renewed = lease.spec.as_ref()?.renew_time.as_ref()?.0;
            let host = lease.labels().get("kubernetes.io/hostname").cloned().unwrap_or_default();
            (plane.since(renewed) < RENEWING).then_some(host)
        };
        let hosts: Vec<String> = match list(self.client, &query, host_if_renewing).await {
            Ok(hosts) => hosts.into_iter().flatten().collect(),
            Err(error) if error.is(http::StatusCode::FORBIDDEN) => {
                plane.note_unread(format!("could not count the apiservers: {error}"));
                return Ok(());
            }
            Err(error) => return Err(error),
        };
        // A platform that always hides its replicas behind one address never changes the slice.
        let slice_just_changed =
            matches!(slice, Some(Slice::Read(Some(at))) if plane.since(at) < self.discovery.timing.silent_limit);
        let known = plane.addresses.iter().filter(|a| a.is_direct() && (a.listed || a.is_answering())).count();
        plane.unseen_drain = slice_just_changed && hosts.len() > known;
        plane.renewing = Some(hosts);
        Ok(())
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
