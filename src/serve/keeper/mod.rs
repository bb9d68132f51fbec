//! The one task that reads the webhook configurations, and keeps the guard's three fields of them right.
//!
//! It runs on every replica, which lets one serve before there is a leader. The watches only say when to look: each pass
//! reads afresh and writes conditionally, so that no replica undoes another's work.

pub mod switch;

use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::{
    admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
    core::v1::Secret,
};
use kube::core::DynamicObject;
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use super::{
    configuration::{Configuration, Configurations},
    tls::secret::{self, SelfIssued},
};
use crate::{
    api::{
        self, Client,
        follow::{Query, follow_one},
        names::{GUARD, TLS_SECRET},
    },
    failure::LastingFailure,
};
use switch::BindSwitch;

const DEADLINE: Duration = Duration::from_secs(3);
/// Between passes, so that a fight over a field with a GitOps tool stays slow.
const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(4);
/// Also about the longest that a frozen apiserver can hide a change.
const WATCH_LENGTH: Duration = Duration::from_secs(30);
/// A new CA shows in the configurations too, and nothing else in the Secret is urgent.
const SECRET_WATCH_LENGTH: Duration = Duration::from_secs(240);

pub struct Keeper {
    client: Client,
    /// `None` if the certificate comes from elsewhere, and `caBundle` with it.
    issuer: Option<SelfIssued>,
    latest: watch::Sender<Option<Vec<Configuration>>>,
    failure: LastingFailure,
    retry: Duration,
}

impl Keeper {
    pub fn new(client: &Client, issuer: Option<SelfIssued>) -> Self {
        let failure = LastingFailure::new("cannot keep the webhook configurations and the certificate");
        Self { client: client.within(DEADLINE), issuer, latest: watch::Sender::default(), failure, retry: FIRST_RETRY }
    }

    pub fn configurations(&self) -> Configurations {
        self.latest.subscribe()
    }

    /// Never returns. `watcher` should be unpooled.
    pub async fn run(mut self, switch: BindSwitch, watcher: Client) {
        let mut queries = vec![
            Query::all::<MutatingWebhookConfiguration>(None).named(GUARD).lasting(WATCH_LENGTH),
            Query::all::<ValidatingWebhookConfiguration>(None).named(GUARD).lasting(WATCH_LENGTH),
        ];
        let secrets = self.issuer.as_ref().map(|issuer| Query::all::<Secret>(Some(issuer.namespace())));
        queries.extend(secrets.map(|secrets| secrets.named(TLS_SECRET).lasting(SECRET_WATCH_LENGTH)));
        let changed = Notify::new();
        let watch = |query| {
            follow_one::<DynamicObject>(watcher.clone(), query, |object| _ = object.map(|_| changed.notify_one()))
        };
        let passes = async {
            loop {
                // The switch waits for no pause, and for no pass that hangs.
                tokio::select! {
                    biased;
                    () = switch.until_wish_changes() => {}
                    () = self.pass_and_pause(&switch, &changed) => {}
                }
            }
        };
        tokio::join!(passes, futures::future::join_all(queries.into_iter().map(watch)));
    }

    async fn pass_and_pause(&mut self, switch: &BindSwitch, changed: &Notify) {
        let result = self.pass(switch).await;
        let lost_a_race = matches!(&result, Err(secret::Error::Api(error)) if error.is(StatusCode::CONFLICT));
        if !lost_a_race {
            self.failure.note(&result);
        }
        let retry = std::mem::replace(&mut self.retry, FIRST_RETRY);
        let pause = result.unwrap_or_else(|_| {
            self.retry = LAST_RETRY.min(retry * 2);
            retry
        });
        sleep(SHORTEST_PAUSE).await;
        _ = timeout(pause.saturating_sub(SHORTEST_PAUSE), changed.notified()).await;
    }

    /// Gives the time until the next is due. A field that cannot be written holds up no other.
    async fn pass(&mut self, switch: &BindSwitch) -> Result<Duration, secret::Error> {
        let client = &self.client;
        let mut configurations = Configuration::read_all(client).await.inspect_err(|error| switch.failed(error))?;
        self.latest.send_replace(Some(configurations.clone()));
        let switched = switch.set(client, &mut configurations).await;
        let paths = self.fill_in_paths(&mut configurations).await;
        let renewal = match &mut self.issuer {
            Some(issuer) => issuer.renew(client, &mut configurations).await,
            None => Ok(LONGEST_PAUSE),
        };
        for configuration in &mut configurations {
            if let Err(error) = configuration.give_up_ownership(client).await {
                tracing::debug!(%error, "still a field manager of the webhook configuration");
            }
        }
        switched.and(paths)?;
        Ok(renewal?.min(LONGEST_PAUSE))
    }

    async fn fill_in_paths(&self, configurations: &mut [Configuration]) -> Result<(), api::Error> {
        for position in 0..configurations.len() {
            configurations[position].fill_in_path(&self.client).await?;
            // The apiservers call a new path at once.
            self.latest.send_replace(Some(configurations.to_vec()));
        }
        Ok(())
    }
}
