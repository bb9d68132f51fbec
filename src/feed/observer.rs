//! Feeds the snapshot from the probes, the Node watch and the pause annotation.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{ConfigMap, Node};
use parking_lot::{Mutex, RwLock, RwLockReadGuard};
use tokio::{sync::broadcast, time::Instant};

use super::{
    apiservers::{Apiservers, Discovery},
    status,
};
use crate::{
    api::{
        Client, Error,
        follow::{Change, Query, follow, follow_one},
        names::STATUS_CONFIG_MAP,
    },
    index::snapshot::{Snapshot, Start, Update},
    policy::{
        apiservers::{Blindness, CACHE_LIMIT, Sight, View},
        holds::Enforcement,
        settings::Policy,
    },
    stored::{
        node::{NodeObject, NodeRecord},
        pause::Pause,
    },
};

/// Limits run out between probes too.
const TICK: Duration = Duration::from_millis(500);
/// Waking up is much of what a guard at rest spends. A sample comes sooner than this, and wakes it anyway.
const TICK_AT_REST: Duration = Duration::from_secs(4);

const REST_AFTER: Duration = Duration::from_secs(120);

pub struct Observer {
    pub policy: Arc<Policy>,
    pub apiservers: Apiservers,
    updates: broadcast::Sender<Update>,
    watcher: Client,
    rest_after: Duration,
    snapshot: RwLock<Snapshot>,
    inputs: Mutex<Inputs>,
}

#[derive(Default)]
struct Inputs {
    sight: Sight,
    node_contact: Option<Instant>,
    /// What the last guard published has been read, or is known to be absent.
    has_stored_view: bool,
    /// And every address has been asked since. A window from the first answer alone could be too wide.
    has_started: bool,
    pause: Option<Pause>,
}

impl Observer {
    pub fn new(client: &Client, policy: Policy, discovery: &Discovery) -> Result<Self, Error> {
        let policy = Arc::new(policy);
        Ok(Self {
            apiservers: Apiservers::new(client, discovery, None)?,
            updates: broadcast::Sender::new(1024),
            watcher: client.unpooled()?,
            rest_after: REST_AFTER,
            snapshot: RwLock::new(Snapshot::new(policy.clone())),
            inputs: Mutex::default(),
            policy,
        })
    }

    pub fn resting_after(self, rest_after: Duration) -> Self {
        Self { rest_after, ..self }
    }

    pub fn snapshot(&self) -> RwLockReadGuard<'_, Snapshot> {
        self.snapshot.read()
    }

    /// A receiver that falls behind must take that for `Update::All`.
    pub fn updates(&self) -> broadcast::Receiver<Update> {
        self.updates.subscribe()
    }

    fn update(&self, change: impl FnOnce(&mut Snapshot, std::time::Instant) -> Option<Update>) {
        if let Some(update) = change(&mut self.snapshot.write(), Instant::now().into_std()) {
            _ = self.updates.send(update);
        }
    }

    /// What start-up still waits for. Readiness implies a view that takes in all of it. An apiserver that turns up
    /// later is not awaited: every replica would leave the Service at once, in the middle of an upgrade.
    pub fn awaited(&self) -> Option<&'static str> {
        if !self.inputs.lock().has_stored_view {
            Some("the status ConfigMap has not been read")
        } else if self.cache_age().is_none() {
            Some("the Nodes have not been listed")
        } else {
            self.look();
            (!self.has_started()).then_some("the apiservers have not all been asked")
        }
    }

    pub fn has_started(&self) -> bool {
        self.inputs.lock().has_started
    }

    /// `None` until the Nodes have been listed.
    pub fn cache_age(&self) -> Option<Duration> {
        self.inputs.lock().node_contact.map(|contact| contact.elapsed())
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>, namespace: String) {
        let status = async {
            self.restore(&namespace).await;
            self.follow_pause(&namespace).await;
        };
        tokio::join!(status, self.follow_nodes(), self.apiservers.clone().run(), self.keep_looking());
    }

    /// Only the stored view can tell of an apiserver that is draining outside the EndpointSlice, or of a pause.
    async fn restore(&self, namespace: &str) {
        let (client, mut failed) = (self.watcher.within(Duration::from_secs(3)), false);
        let stored = loop {
            match status::read(&client, namespace).await {
                Ok(stored) => break stored,
                Err(_) if failed => {}
                Err(error) => tracing::warn!(%error, "cannot read the status ConfigMap, and will not guard without it"),
            }
            failed = true;
            tokio::time::sleep(TICK).await;
        };
        stored.iter().for_each(|stored| self.apiservers.restore(stored));
        self.snapshot.write().set_start(Start::after(stored.as_ref(), Instant::now().into_std()));
        let mut inputs = self.inputs.lock();
        (inputs.pause, inputs.has_stored_view) = (stored.and_then(|stored| stored.pause), true);
    }

    async fn follow_nodes(&self) {
        let trim = |object: NodeObject| Arc::new(object.trim(&self.policy));
        follow(self.watcher.clone(), Query::all::<Node>(None), trim, |change: Change<Arc<NodeRecord>>| {
            match change {
                Change::ListBegun => return self.snapshot.write().begin_list(),
                Change::Listed(record) => return self.update(|snapshot, now| snapshot.apply(record, now)),
                Change::ListEnded => {
                    self.update(Snapshot::end_list);
                    tracing::info!(count = self.snapshot().entries().count(), "Nodes listed");
                }
                Change::Applied(record) => self.update(|snapshot, now| snapshot.apply(record, now)),
                Change::Deleted(record) => self.update(|snapshot, now| snapshot.delete(&record.node.name, now)),
                Change::Contact => {}
                Change::Doubted | Change::Confirmed | Change::Failed(_) => return,
            }
            self.inputs.lock().node_contact = Some(Instant::now());
        })
        .await;
    }

    async fn follow_pause(&self, namespace: &str) {
        follow_one(
            self.watcher.clone(),
            Some(namespace),
            STATUS_CONFIG_MAP,
            |status: Result<Option<ConfigMap>, Error>| {
                let Ok(status) = status else { return };
                let pause = status.as_ref().and_then(Pause::read);
                let before = std::mem::replace(&mut self.inputs.lock().pause, pause.clone());
                if let Some(Err(error)) = pause.filter(|pause| Some(pause) != before.as_ref()).map(|pause| pause.until)
                {
                    tracing::warn!(%error, "not paused");
                }
                self.look();
            },
        )
        .await;
    }

    async fn keep_looking(&self) {
        let mut probes = self.apiservers.subscribe();
        let mut was_resting = false;
        loop {
            self.look();
            let nodes_are_calm = self.snapshot().is_calm();
            self.apiservers.rest_if_calm(nodes_are_calm, self.rest_after);
            let resting = self.apiservers.known().roster.is_resting();
            match (std::mem::replace(&mut was_resting, resting), resting) {
                (false, true) => tracing::info!("the cluster is at rest; asking the apiservers rarely"),
                (true, false) => {
                    tracing::info!("the cluster is no longer at rest; asking the apiservers twice a second")
                }
                _ => {}
            }
            // A pause ends by the clock alone.
            let can_doze = resting && self.snapshot().context().enforcement == Enforcement::On;
            let mut news = self.updates();
            tokio::select! {
                _ = probes.changed() => {}
                _ = news.recv(), if can_doze => {}
                () = tokio::time::sleep(if can_doze { TICK_AT_REST } else { TICK }) => {}
            }
        }
    }

    /// Brings the view up to date.
    pub fn look(&self) -> View {
        // Held throughout, so that two callers cannot store their views in the wrong order.
        let mut inputs = self.inputs.lock();
        let now = Instant::now();
        let nodes_fresh = inputs.node_contact.is_some_and(|contact| now - contact < CACHE_LIMIT);
        if !inputs.has_started && inputs.has_stored_view {
            let known = self.apiservers.known();
            inputs.has_started = known.first_round_done() && !known.roster.awaits_dormant(now.into_std());
        }
        let view = match inputs.has_started {
            true => {
                inputs.sight.look(&self.apiservers.known().roster, nodes_fresh, self.policy.max_lag, now.into_std())
            }
            false => View::Blind(Blindness::Starting),
        };
        let paused = inputs.pause.as_ref().is_some_and(|pause| pause.in_force(Timestamp::now()).is_some());
        let enforcement = if paused { Enforcement::Paused } else { Enforcement::On };
        let is_news = {
            let snapshot = self.snapshot();
            let before = snapshot.context();
            if *before.view == view && before.enforcement == enforcement {
                return view;
            }
            let as_logged = |view: &View| (view.state(), view.window().map(|w| (w.min, w.max, w.oldest.clone())));
            as_logged(before.view) != as_logged(&view) || before.enforcement != enforcement
        };
        match &view {
            // Every start begins so, and a list that fails is logged as such.
            View::Blind(_) if inputs.node_contact.is_none() || !inputs.has_started => {}
            View::Blind(why) => tracing::warn!(%why, paused, "blind: admitting everything and changing no hold"),
            _ if !is_news => {}
            View::Settling(window) | View::Settled(window) => tracing::info!(
                state = view.state(), min = %window.min, max = %window.max, oldest = %window.oldest, paused, "view changed"
            ),
        }
        self.update(|snapshot, now| snapshot.set_view(view.clone(), enforcement, now));
        view
    }
}
