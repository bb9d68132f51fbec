//! Watches the other components for skew, on the leader alone. Nothing is enforced.

mod announce;
#[cfg(test)]
mod tests;

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use prometheus::{IntGauge, IntGaugeVec, Opts, Registry};
use tokio::{
    sync::Notify,
    time::{Instant, sleep},
};

use super::events::Recorder;
use crate::{
    api::{Client, follow::Change},
    feed::{Observer, components, components::Cache},
    policy::{
        apiservers::{Address, Apiserver},
        components::{ComponentKind, judge},
    },
    serve::Error,
};
use announce::{Announcer, Outside};

/// How often to look for a change in the pods or the apiservers, which costs no request.
const TICK: Duration = Duration::from_secs(2);
/// Nothing tells of a change in a Node, so all is judged again this often.
const REFRESH: Duration = Duration::from_secs(30);
const RIGHTS_RETRY: Duration = Duration::from_secs(60);

pub struct ComponentWatch {
    client: Client,
    observer: Arc<Observer>,
    recorder: Recorder,
    gauges: Gauges,
}

struct Gauges {
    outside: IntGaugeVec,
    watched: IntGauge,
}

#[derive(Default)]
struct Pods {
    cache: Cache,
    changed: bool,
}

/// A term ends by dropping its future, and a follower must report nothing.
struct ZeroOnDrop<'a>(&'a Gauges);

impl ComponentWatch {
    pub fn new(client: &Client, observer: Arc<Observer>, registry: &Registry) -> Result<Self, Error> {
        let outside = Opts::new("components_outside", "Pods outside their range of the skew policy. 0 on a follower.");
        let gauges = Gauges {
            outside: IntGaugeVec::new(outside, &["component"])?,
            watched: IntGauge::new("components_watched", "1 on a leader that has listed the pods in kube-system.")?,
        };
        gauges.zero();
        registry.register(Box::new(gauges.outside.clone()))?;
        registry.register(Box::new(gauges.watched.clone()))?;
        Ok(Self { client: client.unpooled()?, observer, recorder: Recorder::new(client)?, gauges })
    }

    /// For one term as leader. Never returns.
    pub async fn run(&self) {
        let mut warned = false;
        loop {
            match components::check_rights(&self.client).await {
                Err(error) if error.is_denied() => {
                    if !std::mem::replace(&mut warned, true) {
                        tracing::warn!(
                            %error,
                            "not watching component skew, which needs the Role kube-skew-guard-components in \
                             kube-system; nodes are guarded as usual"
                        );
                    }
                }
                // The watch has its own retries for any other failure.
                _ => {
                    warned = false;
                    self.watch_until_denied().await;
                }
            }
            sleep(RIGHTS_RETRY).await;
        }
    }

    async fn watch_until_denied(&self) {
        let _zero = ZeroOnDrop(&self.gauges);
        let (pods, denied) = (Mutex::new(Pods::default()), Notify::new());
        let follow = components::follow(self.client.clone(), |change| match change {
            Change::Failed(error) if error.is(http::StatusCode::FORBIDDEN) => denied.notify_one(),
            change => {
                let mut pods = pods.lock();
                pods.changed |= pods.cache.apply(change);
            }
        });
        tokio::select! {
            () = follow => {}
            () = self.keep_judging(&pods) => {}
            () = denied.notified() => {}
        }
    }

    async fn keep_judging(&self, pods: &Mutex<Pods>) {
        let mut announcers = ComponentKind::ALL.map(|kind| Announcer::new(kind, &self.client, &self.recorder));
        let (mut judged_at, mut judged_against) = (Instant::now(), Vec::new());
        loop {
            sleep(TICK).await;
            let addresses = Address::all(&self.observer.apiservers.known().roster, Instant::now().into_std());
            let apiservers = Address::current(&addresses);
            let changed = std::mem::take(&mut pods.lock().changed) || apiservers != judged_against;
            if !changed && judged_at.elapsed() < REFRESH {
                continue;
            }
            let Some(outside) = self.find_outside(&pods.lock().cache, &apiservers) else { continue };
            (judged_at, judged_against) = (Instant::now(), apiservers);
            self.gauges.watched.set(1);
            for (kind, outside) in ComponentKind::ALL.into_iter().zip(&outside) {
                self.gauges.set(kind, outside.count);
            }
            for (announcer, outside) in announcers.iter_mut().zip(outside) {
                announcer.update(outside).await;
            }
        }
    }

    /// In the order of `Kind::ALL`. `None` while there is no telling, so that the last result stands.
    fn find_outside(&self, cache: &Cache, apiservers: &[Apiserver]) -> Option<[Outside; 4]> {
        let pods = cache.pods().filter(|_| !apiservers.is_empty() && self.observer.awaited().is_none())?;
        let snapshot = self.observer.snapshot();
        let record = |name: &str| snapshot.get(name).map(|entry| &entry.record);
        let mut outside: [Outside; 4] = Default::default();
        for judged in judge(pods, apiservers, |name| Some(&record(name)?.node)).filter(|judged| judged.is_outside()) {
            // A pod that has no Node yet runs nowhere.
            if let Some(record) = record(&judged.pod.node) {
                outside[judged.kind as usize].add(&judged, record);
            }
        }
        Some(outside)
    }
}

impl Gauges {
    fn set(&self, kind: ComponentKind, count: usize) {
        self.outside.with_label_values(&[kind.as_str()]).set(count.try_into().unwrap_or(i64::MAX));
    }

    fn zero(&self) {
        self.watched.set(0);
        ComponentKind::ALL.into_iter().for_each(|kind| self.set(kind, 0));
    }
}

impl Drop for ZeroOnDrop<'_> {
    fn drop(&mut self) {
        self.0.zero();
    }
}
