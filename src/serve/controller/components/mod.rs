//! Watches the other components for skew, on the leader alone. Nothing is enforced.

mod announce;

use std::time::Duration;

use http::StatusCode;
use tokio::time::{Instant, sleep};

use crate::{
    api::{Client, Error, follow::Change},
    failure::LastingFailure,
    feed::components,
    index::{Index, Input},
    policy::{
        apiservers::{Address, Apiserver},
        components::{ComponentKind, judge},
    },
    serve::parts::Parts,
};
use announce::{Announcer, Outside};

/// How often to look for a change in the pods or the apiservers, which costs no request.
const TICK: Duration = Duration::from_secs(2);
/// Nothing tells of a change in a Node, so all is judged again this often.
const REFRESH: Duration = Duration::from_secs(30);
const RIGHTS_RETRY: Duration = Duration::from_secs(60);

pub struct ComponentWatch {
    client: Client,
    parts: Parts,
}

/// A term ends by dropping its future, and a follower must report nothing.
struct ForgetOnDrop<'a>(&'a ComponentWatch);

impl ComponentWatch {
    pub fn new(parts: &Parts) -> Result<Self, Error> {
        Ok(Self { client: parts.client.unpooled()?, parts: parts.clone() })
    }

    /// For one term as leader. Never returns.
    pub async fn run(&self) {
        let mut failure = LastingFailure::new(
            "not watching component skew, which needs the Role kube-skew-guard-components in kube-system; nodes are \
             guarded as usual",
        );
        loop {
            match components::check_rights(&self.client).await {
                Err(error) if error.is_denied() => failure.failed(error),
                // The watch has its own retries for any other failure.
                _ => {
                    failure.ended();
                    self.watch_until_denied().await;
                }
            }
            sleep(RIGHTS_RETRY).await;
        }
    }

    async fn watch_until_denied(&self) {
        let _forget = ForgetOnDrop(self);
        let index = &self.parts.index;
        let is_denied =
            |index: &Index| matches!(index.pods_outcome(), Some(Err(error)) if error.is(StatusCode::FORBIDDEN));
        tokio::select! {
            () = components::follow(index.clone(), self.client.clone()) => {}
            () = self.keep_judging() => {}
            () = index.until(is_denied) => {}
        }
    }

    async fn keep_judging(&self) {
        let Parts { index, outbox, metrics, .. } = &self.parts;
        let mut announcers = ComponentKind::ALL.map(|kind| Announcer::new(kind, &self.client, outbox));
        let (mut judged_at, mut judged) = (Instant::now(), None);
        loop {
            sleep(TICK).await;
            let (revision, apiservers) = {
                let index = index.read();
                (index.pods_revision(), Address::serving_now(index.addresses()))
            };
            if judged == Some((revision, apiservers.clone())) && judged_at.elapsed() < REFRESH {
                continue;
            }
            let Some(outside) = find_outside(&index.read(), &apiservers) else { continue };
            (judged_at, judged) = (Instant::now(), Some((revision, apiservers)));
            metrics.set_components(Some(outside.each_ref().map(|outside| outside.count)));
            for (announcer, outside) in announcers.iter_mut().zip(outside) {
                announcer.update(outside).await;
            }
        }
    }
}

/// In the order of `ComponentKind::ALL`. `None` while there is no telling, so that the last result stands.
fn find_outside(index: &Index, apiservers: &[Apiserver]) -> Option<[Outside; 4]> {
    let pods = index.pods().filter(|_| !apiservers.is_empty() && index.awaited().is_none())?;
    let record = |name: &str| index.node(name).map(|entry| &entry.record);
    let mut outside: [Outside; 4] = Default::default();
    for judged in judge(pods, apiservers, |name| Some(&record(name)?.node)).filter(|judged| judged.is_outside()) {
        // A pod that has no Node yet runs nowhere.
        if let Some(record) = record(&judged.pod.node) {
            outside[judged.kind as usize].add(&judged, record);
        }
    }
    Some(outside)
}

impl Drop for ForgetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.parts.metrics.set_components(None);
        self.0.parts.index.apply(Input::Pods(Change::ListBegun));
    }
}
