//! Adds what this replica has seen to the history ConfigMap. The guard works without it.

use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::core::v1::ConfigMap;
use tokio::time::sleep;

use crate::{
    api::{self, Client, OrAbsent, names},
    failure::LastingFailure,
    feed::{SharedIndex, now},
    stored::history::{self, Additions, History, Unreadable},
};

const INTERVAL: Duration = Duration::from_secs(2);
const INTERVAL_AT_REST: Duration = Duration::from_secs(8);
/// For a failure that only an admin can mend.
const LONG_PAUSE: Duration = Duration::from_secs(60);
const DEADLINE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] api::Error),
    #[error(transparent)]
    Unreadable(#[from] Unreadable),
}

/// Never returns. `client` should be unpooled.
pub async fn run(index: SharedIndex, client: Client, namespace: String) {
    let client = client.within(DEADLINE);
    let mut failure = LastingFailure::new("cannot keep the history; nodes are guarded as usual");
    loop {
        let is_resting = index.read().is_resting();
        sleep(if is_resting { INTERVAL_AT_REST } else { INTERVAL }).await;
        let Some(additions) = index.change(|index| index.due_for_history(now())) else { continue };
        let mut result = store(&client, &namespace, &additions).await;
        if matches!(&result, Err(Error::Api(error)) if error.is(StatusCode::CONFLICT)) {
            // The other replica saw the same change.
            result = store(&client, &namespace, &additions).await;
        }
        let is_lasting = failure.is_failing();
        failure.note(&result);
        match result {
            Ok(()) => index.change(|index| index.note_stored(additions, now())),
            Err(Error::Api(error)) if !(error.is_denied() && is_lasting) => {}
            Err(_) => sleep(LONG_PAUSE).await,
        }
    }
}

/// Conditional on the version that it read.
async fn store(client: &Client, namespace: &str, additions: &Additions) -> Result<(), Error> {
    let path = history::path(namespace);
    let stored = client.get::<ConfigMap>(&path).await.or_absent()?;
    let exists = stored.is_some();
    let mut map =
        stored.unwrap_or(ConfigMap { metadata: names::own_metadata(history::CONFIG_MAP), ..Default::default() });
    let before = History::read(&map)?;
    let mut history = before.clone();
    history.add(additions, client.now());
    history.write(&mut map).map_err(api::Error::from)?;
    if !exists {
        client.create_named(namespace, map).await?;
    } else if history != before {
        client.replace(&path, &map).await?;
    }
    Ok(())
}
