//! Asks one address for its version.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde::Deserialize;

use crate::{
    api::{Client, Error},
    policy::version::ServerVersion,
    text::printable,
};

pub const DEADLINE: Duration = Duration::from_secs(2);
const REPLY_LIMIT: usize = 16 << 10;
/// Enough that one old apiserver of three behind a random balancer is missed twice in a million.
const FIRST_CONTACT_SAMPLES: usize = 32;
const SAMPLES_AT_ONCE: usize = 8;
/// Behind a balancer with a frozen member, many samples wait out their whole deadline.
const SAMPLING_DEADLINE: Duration = Duration::from_secs(3);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Info {
    git_version: String,
    emulation_minor: String,
    min_compatibility_minor: String,
}

pub async fn ask(client: &Client) -> Result<ServerVersion, Error> {
    version_in(&client.within(DEADLINE).with_reply_limit(REPLY_LIMIT).fetch("/version").await?.body)
}

/// `body` is an answer from `/version`.
pub fn version_in(body: &[u8]) -> Result<ServerVersion, Error> {
    let info: Info = serde_json::from_slice(body)?;
    let git_version = printable(&info.git_version, 64);
    ServerVersion::from_fields(&git_version, &info.emulation_minor, &info.min_compatibility_minor)
        .ok_or_else(|| Error::Unreadable(format!("gitVersion is {git_version:?}")))
}

/// One answer, or many at first contact. Those take a while, so `glimpse` gets the first of them at once.
pub async fn sample(
    client: &Client,
    first_contact: bool,
    glimpse: impl FnOnce(&ServerVersion),
) -> Result<Vec<ServerVersion>, Error> {
    let mut samples = vec![ask(client).await?];
    if first_contact {
        glimpse(&samples[0]);
        let more = stream::iter(1..FIRST_CONTACT_SAMPLES).map(|_| ask(client)).buffer_unordered(SAMPLES_AT_ONCE);
        let more: Vec<_> = more.take_until(tokio::time::sleep(SAMPLING_DEADLINE)).collect().await;
        samples.extend(more.into_iter().flatten());
    }
    Ok(samples)
}
