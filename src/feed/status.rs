//! Reads the status ConfigMap.

use jiff::Timestamp;

use crate::{
    api::{Client, Error, OrAbsent},
    stored::status::{StoredStatus, path},
};

pub async fn read(client: &Client, namespace: &str) -> Result<Option<StoredStatus>, Error> {
    let Some(reply) = client.fetch(&path(namespace)).await.or_absent()? else { return Ok(None) };
    Ok(Some(StoredStatus::from_config_map(&reply.json()?, reply.date().unwrap_or_else(Timestamp::now))))
}
