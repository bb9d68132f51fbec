//! Whether a guard is installed, and whether it is running.

use std::time::Duration;

use http::StatusCode;

use super::GuardState;
use crate::{
    api::{Client, Error},
    cli::home::Home,
    stored::status::StoredStatus,
};

/// A status that was written this recently has a guard behind it, even if it cannot be read.
const LATELY: Duration = Duration::from_secs(30);

pub struct Installation {
    pub state: GuardState,
    pub stored: Option<StoredStatus>,
    /// The namespace that it is in, if that is not the one that was named.
    pub elsewhere: Option<String>,
    /// Why the state is unknown.
    pub unread: Option<String>,
}

pub async fn find(client: &Client, namespace: &str) -> Result<Installation, Error> {
    let home = Home::find(client, namespace).await;
    let elsewhere = Some(home.namespace.clone()).filter(|home| home != namespace);
    if home.is_running() {
        return Ok(Installation { state: GuardState::Running, stored: home.status?, elsewhere, unread: None });
    }
    let (stored, webhook) = (unless_forbidden(home.status)?, unless_forbidden(home.has_webhook)?);
    let (state, unread) = match (&stored, &webhook) {
        (_, Ok(false)) => (GuardState::NotInstalled, None),
        (Err(error), _) => (GuardState::Unknown, Some(format!("whether a guard is running: {error}"))),
        (Ok(None), Err(error)) => (GuardState::Unknown, Some(format!("whether a guard is installed: {error}"))),
        (Ok(Some(stored)), _) if stored.published.is_none() && stored.age < LATELY => {
            (GuardState::Unknown, Some("what the guard publishes: it may be of a later release".to_owned()))
        }
        (Ok(_), _) => (GuardState::Down, None),
    };
    Ok(Installation { state, stored: stored.unwrap_or_default(), elsewhere, unread })
}

/// Only a missing right stays inside.
fn unless_forbidden<T>(read: Result<T, Error>) -> Result<Result<T, Error>, Error> {
    match read {
        Err(error) if !error.is(StatusCode::FORBIDDEN) => Err(error),
        read => Ok(read),
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use k8s_openapi::api::admissionregistration::v1::MutatingWebhookConfiguration;
    use serde_json::json;

    use super::*;
    use crate::{
        api::{
            names,
            names::GUARD,
            scripted::{Answer, Scripted},
        },
        stored::status::{FORMAT, Published, VIEW_KEY, path},
    };

    /// `home` is the namespace that the webhook leads to, and `age` that of the view in it, in seconds.
    fn cluster(home: Option<&str>, age: Option<u64>) -> Scripted {
        let cluster = Scripted::new();
        if let Some(home) = home {
            let webhook = json!({ "name": "a", "clientConfig": { "service": { "name": GUARD, "namespace": home } } });
            let path = names::object::<MutatingWebhookConfiguration>(None, GUARD);
            cluster.put(&path, json!({ "metadata": { "name": GUARD }, "webhooks": [webhook] }));
        }
        if let Some(age) = age {
            let published_at = Timestamp::now() - Duration::from_secs(age);
            let view = json!(Published { format: FORMAT, published_at, ..Published::default() }).to_string();
            cluster.put(&path(home.unwrap_or(GUARD)), json!({ "metadata": {}, "data": { VIEW_KEY: view } }));
        }
        cluster
    }

    #[tokio::test(start_paused = true)]
    async fn a_guard_that_is_down_is_told_from_one_that_is_gone_or_elsewhere() {
        use GuardState::*;
        for (home, age, with_rights, without_the_webhook) in [
            (Some(GUARD), Some(0), Running, Running),
            (Some(GUARD), Some(600), Down, Down),
            (Some(GUARD), None, Down, Unknown),
            (None, None, NotInstalled, Unknown),
            (None, Some(600), NotInstalled, Down),
            (Some("other"), Some(0), Running, Unknown),
            (Some("other"), Some(600), Down, Unknown),
        ] {
            let cluster = cluster(home, age);
            assert_eq!(find(&cluster.client(), GUARD).await.unwrap().state, with_rights, "{home:?} {age:?}");
            cluster.always("mutatingwebhookconfigurations", Answer::status(403));
            let found = find(&cluster.client(), GUARD).await.unwrap();
            assert_eq!((found.state, found.unread.is_some()), (without_the_webhook, without_the_webhook == Unknown));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_read_is_not_taken_for_no_guard() {
        let cluster = cluster(Some(GUARD), None);
        cluster.always("mutatingwebhookconfigurations", Answer::status(500));
        assert!(find(&cluster.client(), GUARD).await.is_err());
    }
}
