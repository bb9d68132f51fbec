//! The status ConfigMap: what the last guard published, and the pause.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;

use super::{SharedIndex, shared::can_doze};
use crate::{
    api::{
        Client, Error, OrAbsent,
        follow::{Query, follow_one},
        names::STATUS_CONFIG_MAP,
    },
    failure::LastingFailure,
    index::Input,
    stored::{
        pause::{Pause, Resumed},
        status::{StoredStatus, path},
    },
};

const DEADLINE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(500);
/// A frozen apiserver can hide a pause until a watch ends. At rest a pause changes nothing, and whatever ends the rest
/// starts a new watch.
const WATCH_LENGTH_AT_REST: Duration = Duration::from_secs(120);

pub async fn read(client: &Client, namespace: &str) -> Result<Option<StoredStatus>, Error> {
    let Some(reply) = client.fetch(&path(namespace)).await.or_absent()? else { return Ok(None) };
    Ok(Some(StoredStatus::from_config_map(&reply.json()?, reply.date().unwrap_or_else(|| client.now()))))
}

/// Never returns. `client` should be unpooled.
pub async fn follow(index: SharedIndex, client: Client, namespace: String) {
    let mut failure = LastingFailure::new("cannot read the status ConfigMap, and will not guard without it");
    let stored = loop {
        let read = read(&client.within(DEADLINE), &namespace).await;
        failure.note(&read);
        match read {
            Ok(stored) => break stored,
            Err(_) => tokio::time::sleep(RETRY).await,
        }
    };
    index.apply(Input::Stored(stored.map(Box::new)));
    index.tick(&client);
    let query = Query::all::<ConfigMap>(Some(&namespace)).named(STATUS_CONFIG_MAP);
    let take = |status: Result<Option<ConfigMap>, Error>| {
        let Ok(status) = status else { return };
        index.apply(Input::Pause(status.as_ref().and_then(Pause::read), status.as_ref().and_then(Resumed::read)));
        let published = status.and_then(|status| StoredStatus::from_config_map(&status, client.now()).published);
        if let Some(minors) = published.map(|published| published.spared.minors).filter(|minors| !minors.is_empty()) {
            index.apply(Input::Spared(minors));
        }
    };
    loop {
        let dozes = can_doze(&index.read());
        let query = if dozes { query.clone().lasting(WATCH_LENGTH_AT_REST) } else { query.clone() };
        tokio::select! {
            () = follow_one(client.clone(), query, take) => {}
            () = index.until(|index| can_doze(index) != dozes) => {}
        }
    }
}
