//! Keeps the self-issued certificate. The Secret is the one authority: every replica may write it, conditionally,
//! and so all agree. No leader is needed, which lets a replica serve before there is one.

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use http::StatusCode;
use jiff::Timestamp;
use k8s_openapi::{
    ByteString,
    api::{
        admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration},
        core::v1::Secret,
    },
};
use rustls::pki_types::CertificateDer;
use tokio::sync::Notify;

use super::{
    Served,
    bundles::Configuration,
    issue::{Lifetimes, Material},
    pair::{BadPair, Pair},
};
use crate::api::{
    self, Client, OrAbsent,
    follow::follow_one,
    names::{self, GUARD, TLS_SECRET},
};

/// Time for every apiserver to load a new `caBundle`, before a certificate that needs it is served.
const PROPAGATION: Duration = Duration::from_secs(3);
const SOON: Duration = Duration::from_secs(1);
const LONGEST_REST: Duration = Duration::from_secs(60);
/// Between passes, so that a fight over `caBundle` with a GitOps tool stays slow.
const SHORTEST_REST: Duration = Duration::from_millis(200);
const KEYS: [&str; 4] = ["ca.crt", "ca.key", "tls.crt", "tls.key"];

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Api(#[from] api::Error),
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Pair(#[from] BadPair),
}

pub struct SelfIssued {
    client: Client,
    namespace: String,
    lifetimes: Lifetimes,
    served: Arc<Served>,
    /// A CA that is replacing another, and since when every `caBundle` has held it.
    incoming: Option<(CertificateDer<'static>, Instant)>,
}

impl SelfIssued {
    pub fn new(client: &Client, namespace: &str, lifetimes: Lifetimes, served: Arc<Served>) -> Self {
        Self {
            client: client.within(Duration::from_secs(3)),
            namespace: namespace.to_owned(),
            lifetimes,
            served,
            incoming: None,
        }
    }

    /// The watches only say when to look. Each pass reads afresh, so that no replica undoes another's work.
    pub async fn run(mut self, watcher: Client) {
        let (changed, namespace) = (Notify::new(), self.namespace.clone());
        let keep = async {
            let mut last_error = None;
            loop {
                let result = self.pass().await;
                let rest = if matches!(result, Ok(true)) {
                    (self.lifetimes.leaf / 15).clamp(SOON, LONGEST_REST)
                } else {
                    SOON
                };
                let lost_a_race = |error: &Error| matches!(error, Error::Api(error) if error.is(StatusCode::CONFLICT));
                let error = result.err().filter(|error| !lost_a_race(error)).map(|error| error.to_string());
                if error.is_some() && error != last_error {
                    tracing::warn!(error, "cannot keep the certificate");
                }
                last_error = error;
                tokio::time::sleep(SHORTEST_REST).await;
                _ = tokio::time::timeout(rest - SHORTEST_REST, changed.notified()).await;
            }
        };
        tokio::join!(
            keep,
            follow_one::<Secret>(watcher.clone(), Some(&namespace), TLS_SECRET, |_| changed.notify_one()),
            follow_one::<MutatingWebhookConfiguration>(watcher.clone(), None, GUARD, |_| changed.notify_one()),
            follow_one::<ValidatingWebhookConfiguration>(watcher.clone(), None, GUARD, |_| changed.notify_one()),
        );
    }

    /// Whether the Secret's certificate is now being served.
    async fn pass(&mut self) -> Result<bool, Error> {
        // Before the Secret: a bundle read later could be newer than it, and would be "repaired" back.
        let configurations = Configuration::read_all(&self.client).await?;
        let material = self.renew_secret(&configurations).await?;
        for configuration in &configurations {
            configuration.trust(&self.client, &material.bundle).await?;
        }
        if let Some(ca) = material.incoming_ca() {
            self.incoming.take_if(|(known, _)| *known != ca);
            if self.incoming.get_or_insert_with(|| (ca, Instant::now())).1.elapsed() < PROPAGATION {
                return Ok(false);
            }
        }
        self.served.set(Pair::from_pem(material.cert.as_bytes(), material.key.as_bytes(), Timestamp::now())?);
        Ok(true)
    }

    async fn renew_secret(&self, configurations: &[Configuration]) -> Result<Material, Error> {
        let path = names::object::<Secret>(Some(&self.namespace), TLS_SECRET);
        let stored = self.client.get::<Secret>(&path).await.or_absent()?;
        let current = match &stored {
            Some(secret) => read(secret),
            // Other replicas may still be serving under the CAs of a deleted Secret.
            None => {
                let trusted = configurations.iter().flat_map(Configuration::bundles).max_by_key(|bundle| bundle.len());
                Material {
                    bundle: String::from_utf8_lossy(trusted.unwrap_or_default()).into_owned(),
                    ..Material::default()
                }
            }
        };
        let mut hosts: BTreeSet<String> = configurations.iter().flat_map(Configuration::host_names).collect();
        hosts.insert(format!("{GUARD}.{}.svc", self.namespace));
        let renewed = current.renewed(&hosts, self.lifetimes, Timestamp::now())?;
        if renewed == current {
            return Ok(current);
        }
        match stored {
            Some(secret) => self.client.replace(&path, &written(secret, &renewed)).await?,
            None => {
                let type_ = Some("kubernetes.io/tls".to_owned());
                let secret = Secret { metadata: names::own_metadata(TLS_SECRET), type_, ..Secret::default() };
                self.client
                    .create(&names::collection::<Secret>(Some(&self.namespace)), &written(secret, &renewed))
                    .await?
            }
        };
        tracing::info!(?hosts, new_ca = renewed.ca_key != current.ca_key, "certificate Secret written");
        Ok(renewed)
    }
}

fn read(secret: &Secret) -> Material {
    let value = |key: &str| secret.data.as_ref()?.get(key).map(|value| String::from_utf8_lossy(&value.0).into_owned());
    let [bundle, ca_key, cert, key] = KEYS.map(|key| value(key).unwrap_or_default());
    Material { bundle, ca_key, cert, key }
}

fn written(mut secret: Secret, Material { bundle, ca_key, cert, key }: &Material) -> Secret {
    let values = [bundle, ca_key, cert, key].map(|value| ByteString(value.as_bytes().to_vec()));
    secret.data.get_or_insert_default().extend(KEYS.map(str::to_owned).into_iter().zip(values));
    secret
}
