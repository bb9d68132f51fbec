//! How a follower learns of the Lease: by a watch while renewals arrive on it, and else by polling.
//!
//! A silent watch may mean a dead leader, a frozen apiserver or a Role without the right. Polling suits them all.

use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use tokio::{
    sync::watch,
    time::{Instant, timeout_at},
};
use tokio_util::task::AbortOnDropHandle;

use super::RENEW_INTERVAL;
use crate::api::{
    Client,
    follow::{Query, follow_one},
    names::GUARD,
};

const WATCH_LENGTH: Duration = Duration::from_secs(60);
const LONGEST_SILENCE: Duration = RENEW_INTERVAL.saturating_add(Duration::from_millis(500));

pub struct Standby {
    /// The latest Lease, and when it arrived.
    latest: watch::Receiver<Option<(Lease, Instant)>>,
    _watch: AbortOnDropHandle<()>,
}

impl Standby {
    pub fn start(client: Client, namespace: &str) -> Self {
        let (sender, latest) = watch::channel(None::<(Lease, Instant)>);
        let query = Query::all::<Lease>(Some(namespace)).named(GUARD).lasting(WATCH_LENGTH);
        let watch = tokio::spawn(follow_one(client, query, move |lease: Result<Option<Lease>, _>| {
            let Ok(lease) = lease else { return };
            // A new list of the same version is no sign that the watch works.
            let known = sender.borrow().as_ref().and_then(|(lease, _)| lease.resource_version());
            if lease.as_ref().and_then(Lease::resource_version) != known {
                sender.send_replace(lease.map(|lease| (lease, Instant::now())));
            }
        }));
        Self { latest, _watch: AbortOnDropHandle::new(watch) }
    }

    /// The next version that the watch brings, or `None` when it is time to read the Lease.
    pub async fn next(&mut self, next_poll: Instant, expiry: Instant) -> Option<Lease> {
        let overdue = self.latest.borrow().as_ref().map_or(next_poll, |(_, heard)| *heard + LONGEST_SILENCE);
        timeout_at(overdue.max(next_poll).min(expiry), self.latest.changed()).await.ok()?.ok()?;
        self.latest.borrow_and_update().as_ref().map(|(lease, _)| lease.clone())
    }
}
