//! Keeps the leader's view in the status ConfigMap, for the CLI and for the next guard to start.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use crate::{
    api::{Client, Error, OrAbsent, Patch, names, names::STATUS_CONFIG_MAP},
    feed::Observer,
    policy::apiservers::{Address, View},
    stored::{
        status,
        status::{Canary, FORMAT, Published, VIEW_KEY},
    },
};

const HEARTBEAT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Whatever changes the view ends the rest, so this only sets how soon the canary's result is published.
const CHECK_INTERVAL_AT_REST: Duration = Duration::from_secs(5);

pub struct Publisher {
    pub client: Client,
    pub namespace: String,
    pub identity: String,
    pub observer: Arc<Observer>,
    pub canary: watch::Receiver<Canary>,
    pub refused_machines: Box<dyn Fn() -> usize + Send + Sync>,
}

impl Publisher {
    pub async fn run(&self) {
        let mut last: Option<(Published, Instant)> = None;
        let mut failing = false;
        loop {
            // A guard that has only just started knows less than the view that it would overwrite.
            if self.observer.has_started() {
                let view = self.view();
                let without_times = view.clone().without_times();
                if last.as_ref().is_none_or(|(last, at)| *last != without_times || at.elapsed() >= HEARTBEAT) {
                    let result = self.write(&view).await;
                    match &result {
                        Ok(()) => last = Some((without_times, Instant::now())),
                        Err(_) if failing => {}
                        Err(error) => tracing::warn!(%error, "cannot publish the view"),
                    }
                    failing = result.is_err();
                }
            }
            let apiservers = &self.observer.apiservers;
            if !failing && apiservers.known().roster.is_resting() {
                _ = tokio::time::timeout(CHECK_INTERVAL_AT_REST, apiservers.until_resting_is(false)).await;
            } else {
                tokio::time::sleep(CHECK_INTERVAL).await;
            }
        }
    }

    async fn write(&self, view: &Published) -> Result<(), Error> {
        let client = self.client.within(Duration::from_secs(5));
        let data = BTreeMap::from([(VIEW_KEY.to_owned(), serde_json::to_string_pretty(view)?)]);
        let change = json!({ "data": data });
        if client.patch(&status::path(&self.namespace), Patch::Merge(&change)).await.or_absent()?.is_none() {
            let metadata = names::own_metadata(STATUS_CONFIG_MAP);
            client
                .create_named(&self.namespace, ConfigMap { metadata, data: Some(data), ..ConfigMap::default() })
                .await?;
        }
        Ok(())
    }

    fn view(&self) -> Published {
        // The addresses first: if one turns up in between, the view that goes with it is the more cautious.
        let apiservers = Address::all(&self.observer.apiservers.known().roster, Instant::now().into_std());
        let view = self.observer.look();
        let unguarded_since = self.observer.snapshot().unguarded_since();
        Published {
            format: FORMAT,
            published_at: Timestamp::now(),
            guard_version: env!("CARGO_PKG_VERSION").to_owned(),
            leader: self.identity.clone(),
            settled: view.is_settled(),
            blind: if let View::Blind(why) = view { Some(why) } else { None },
            apiservers,
            slice_error: self.observer.apiservers.known().slice_error(),
            policy: (*self.observer.policy).clone(),
            canary: self.canary.borrow().clone(),
            unguarded_since,
            refused_machines: (self.refused_machines)(),
        }
    }
}
