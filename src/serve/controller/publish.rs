//! Keeps the leader's view in the status ConfigMap, for the CLI and for the next guard to start.

use std::{collections::BTreeMap, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use crate::{
    api::{
        Client, Error, OrAbsent, Patch,
        names::{self, STATUS_CONFIG_MAP},
    },
    failure::LastingFailure,
    feed::{SharedIndex, now},
    index::Index,
    serve::parts::Parts,
    stored::status::{self, Canary, Published, VIEW_KEY},
};

const HEARTBEAT: Duration = Duration::from_secs(10);
const CHECK_INTERVAL: Duration = Duration::from_millis(500);
/// Whatever changes the view ends the rest, so this only sets how soon the canary's result or the bind check's
/// error is published.
const CHECK_INTERVAL_AT_REST: Duration = Duration::from_secs(5);

pub struct Publisher {
    client: Client,
    index: SharedIndex,
    namespace: String,
    identity: String,
    canary: watch::Receiver<Canary>,
    bind_check_error: watch::Receiver<Option<String>>,
}

impl Publisher {
    pub fn new(
        parts: &Parts,
        namespace: &str,
        identity: &str,
        canary: watch::Receiver<Canary>,
        bind_check_error: watch::Receiver<Option<String>>,
    ) -> Self {
        let (namespace, identity) = (namespace.to_owned(), identity.to_owned());
        Self { client: parts.client.clone(), index: parts.index.clone(), namespace, identity, canary, bind_check_error }
    }

    pub async fn run(&self) {
        let mut last: Option<(Published, Instant)> = None;
        let mut failure = LastingFailure::new("cannot publish the view");
        self.index.until(Index::has_started).await;
        loop {
            self.index.tick(&self.client);
            let view = self.index.read().to_publish(&self.identity, self.canary.borrow().clone(), now());
            let view = Published { bind_check_error: self.bind_check_error.borrow().clone(), ..view };
            let without_times = view.clone().without_times();
            if last.as_ref().is_none_or(|(last, at)| *last != without_times || at.elapsed() >= HEARTBEAT) {
                let result = self.write(&view).await;
                failure.note(&result);
                if result.is_ok() {
                    last = Some((without_times, Instant::now()));
                }
            }
            if !failure.is_failing() && self.index.read().is_resting() {
                _ = tokio::time::timeout(CHECK_INTERVAL_AT_REST, self.index.until(|index| !index.is_resting())).await;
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
}
