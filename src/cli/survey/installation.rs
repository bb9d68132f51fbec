//! Whether a guard is installed, and whether it is running.

use std::time::Duration;

use http::StatusCode;

use super::{ControlPlane, GuardState};
use crate::{
    cli::{
        finding::{Cause, Read},
        home::Home,
    },
    stored::status::Canary,
};

/// A status that was written this recently has a guard behind it, even if it cannot be read.
const LATELY: Duration = Duration::from_secs(30);

/// Tells `plane` of whatever kept the state from being known, and of a webhook that cannot lead to the guard.
pub fn state(home: &Home, plane: &mut ControlPlane) -> GuardState {
    if let Some((guard, fault)) = plane.guard.as_mut().zip(home.webhook_fault()) {
        guard.canary = Canary::Failing(fault.to_owned());
    }
    match (&home.status, &home.webhook) {
        (_, webhook) if home.is_running() => {
            // Whoever may not read it still has the guard's canary to go by.
            if let Some(error) = webhook.as_ref().err().filter(|error| !error.is(StatusCode::FORBIDDEN)) {
                plane.take::<()>(Err(error.clone()), Read::Guard, "the webhook that leads to the guard");
            }
            return GuardState::Running;
        }
        (_, Ok(None)) => return GuardState::NotInstalled,
        (Err(error), _) => {
            plane.take(Err(error.clone()), Read::Guard, "the status that says whether a guard is running")
        }
        (Ok(status), Err(error)) if status.is_none() || !error.is(StatusCode::FORBIDDEN) => {
            plane.take(Err(error.clone()), Read::Guard, "the webhook that says whether a guard is installed")
        }
        (Ok(Some(status)), _) if status.published.is_none() && status.age < LATELY => {
            let what = "could not see what the guard publishes: it may be of a later release";
            plane.note(Cause::Denied(Read::Guard), what);
        }
        (Ok(status), _) => {
            if let (None, Err(error)) = (status, &home.installed_in) {
                plane.note(Cause::Remark, format!("could not see whether the guard is in another namespace: {error}"));
            }
            return GuardState::Down;
        }
    }
    GuardState::Unknown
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
        cli::survey::fixtures::control_plane,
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

    async fn found(cluster: &Scripted) -> ControlPlane {
        let mut plane = control_plane(&[33]);
        plane.guard_state = state(&Home::find(&cluster.client(), GUARD).await, &mut plane);
        plane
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
            assert_eq!(found(&cluster).await.guard_state, with_rights, "{home:?} {age:?}");
            cluster.always("mutatingwebhookconfigurations", Answer::status(403));
            let plane = found(&cluster).await;
            assert_eq!(
                (plane.guard_state, plane.require(Read::Guard).is_ok()),
                (without_the_webhook, without_the_webhook != Unknown)
            );
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_read_is_taken_neither_for_no_guard_nor_for_one_that_works() {
        for age in [None, Some(0)] {
            let cluster = cluster(Some(GUARD), age);
            cluster.always("mutatingwebhookconfigurations", Answer::status(500));
            assert!(found(&cluster).await.require(Read::Guard).is_err());
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_fresh_view_does_not_outweigh_a_webhook_that_is_absent_or_has_no_path() {
        let service = |path: Option<&str>| json!({ "service": { "name": GUARD, "namespace": GUARD, "path": path } });
        for (config, works) in [
            (None, false),
            (Some(service(None)), false),
            (Some(service(Some("/"))), false),
            (Some(service(Some("/nodes"))), true),
            (Some(json!({ "url": "https://192.0.2.9/nodes" })), true),
        ] {
            let cluster = cluster(None, Some(0));
            if let Some(config) = &config {
                let object = json!({ "metadata": {}, "webhooks": [{ "name": "a", "clientConfig": config }] });
                cluster.put(&names::object::<MutatingWebhookConfiguration>(None, GUARD), object);
            }
            assert_eq!(found(&cluster).await.guard_fault().is_none(), works, "{config:?}");
            cluster.always("mutatingwebhookconfigurations", Answer::status(403));
            assert_eq!(found(&cluster).await.guard_fault(), None);
        }
    }
}
