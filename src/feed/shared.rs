//! The index, shared between the tasks that feed it and those that ask it.

use std::{sync::Arc, time::Duration};

use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::{broadcast, watch};

use crate::{
    api::Client,
    index::{Index, Input, PROBE_INTERVAL, Settings, Update},
    policy::holds::Enforcement,
};

/// Waking up is much of what a guard at rest spends. A sample comes sooner than this, and wakes it anyway.
const TICK_AT_REST: Duration = Duration::from_secs(4);

#[derive(Clone)]
pub struct SharedIndex(Arc<Shared>);

struct Shared {
    index: RwLock<Index>,
    updates: broadcast::Sender<Update>,
    /// Signalled at every change but that of a single Node or pod.
    changed: watch::Sender<()>,
}

/// The runtime's time, which a test can pause.
pub fn now() -> std::time::Instant {
    tokio::time::Instant::now().into_std()
}

/// At rest, and with no pause that could end.
pub(super) fn can_doze(index: &Index) -> bool {
    index.is_resting() && index.context().enforcement == Enforcement::On
}

impl SharedIndex {
    pub fn new(settings: Settings, client: &Client) -> Self {
        let index = RwLock::new(Index::new(settings, client.now(), now()));
        Self(Arc::new(Shared { index, updates: broadcast::Sender::new(1024), changed: watch::Sender::default() }))
    }

    pub fn read(&self) -> RwLockReadGuard<'_, Index> {
        self.0.index.read()
    }

    pub fn apply(&self, input: Input) {
        let is_wide = !input.is_about_one_object();
        if let Some(update) = self.change(|index| index.apply(input, now())) {
            _ = self.0.updates.send(update);
        }
        if is_wide {
            self.0.changed.send_replace(());
        }
    }

    /// For a question whose answer the index must remember, as one step.
    pub fn change<T>(&self, change: impl FnOnce(&mut Index) -> T) -> T {
        let mut index = self.0.index.write();
        let was_resting = index.is_resting();
        let result = change(&mut index);
        if index.is_resting() != was_resting {
            match was_resting {
                true => tracing::info!("the cluster is no longer at rest; asking the apiservers twice a second"),
                false => tracing::info!("the cluster is at rest; asking the apiservers rarely"),
            }
            self.0.changed.send_replace(());
        }
        result
    }

    /// A receiver that falls behind must take that for `Update::All`.
    pub fn updates(&self) -> broadcast::Receiver<Update> {
        self.0.updates.subscribe()
    }

    pub async fn until(&self, condition: impl Fn(&Index) -> bool) {
        let mut changed = self.0.changed.subscribe();
        while !condition(&self.read()) {
            // It cannot fail while `self` holds the sender.
            _ = changed.changed().await;
        }
    }

    pub fn tick(&self, client: &Client) {
        self.apply(Input::Tick { cluster_time: client.now(), after_restore: client.doubts().is_after_restore() });
    }

    /// Limits run out between probes too. Never returns.
    pub async fn keep_time(self, client: Client) {
        loop {
            self.tick(&client);
            if can_doze(&self.read()) {
                _ = tokio::time::timeout(TICK_AT_REST, self.until(|index| !can_doze(index))).await;
            } else {
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
        }
    }
}
