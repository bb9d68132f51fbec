//! Keeps the self-issued certificate. The Secret is the one authority: every replica may write it, conditionally,
//! and so all agree. No leader is needed, which lets a replica serve before there is one.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use rustls::pki_types::CertificateDer;
use tokio::time::Instant;

use super::{
    Served,
    issue::{Lifetimes, Material},
    pair::{BadPair, Pair},
};
use crate::{
    api::{
        self, Client, OrAbsent,
        names::{self, GUARD, TLS_SECRET},
    },
    serve::configuration::Configuration,
};

/// Time for every apiserver to load a new `caBundle`, before a certificate that needs it is served.
const PROPAGATION: Duration = Duration::from_secs(3);
const SOON: Duration = Duration::from_secs(1);
const KEYS: [&str; 4] = ["ca.crt", "ca.key", "tls.crt", "tls.key"];

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] api::Error),
    #[error("cannot issue a certificate: {0}")]
    Issue(#[from] rcgen::Error),
    #[error(transparent)]
    Pair(#[from] BadPair),
}

pub struct SelfIssued {
    namespace: String,
    lifetimes: Lifetimes,
    served: Arc<Served>,
    /// A CA that is replacing another, and since when every `caBundle` has held it.
    incoming: Option<(CertificateDer<'static>, Instant)>,
}

impl SelfIssued {
    pub fn new(namespace: &str, lifetimes: Lifetimes, served: Arc<Served>) -> Self {
        Self { namespace: namespace.to_owned(), lifetimes, served, incoming: None }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Brings the Secret, `caBundle` and the served certificate up to date, and gives the time until that is due again.
    ///
    /// The configurations are read before the Secret: a bundle read later could be newer, and would be "repaired" back.
    pub async fn renew(&mut self, client: &Client, configurations: &mut [Configuration]) -> Result<Duration, Error> {
        let material = self.renew_secret(client, configurations).await?;
        for configuration in configurations {
            configuration.trust(client, &material.bundle).await?;
        }
        if let Some(ca) = material.incoming_ca() {
            self.incoming.take_if(|(known, _)| *known != ca);
            if self.incoming.get_or_insert_with(|| (ca, Instant::now())).1.elapsed() < PROPAGATION {
                return Ok(SOON);
            }
        }
        self.served.set(Pair::from_pem(material.cert.as_bytes(), material.key.as_bytes())?);
        Ok(SOON.max(self.lifetimes.leaf / 15))
    }

    async fn renew_secret(&self, client: &Client, configurations: &[Configuration]) -> Result<Material, Error> {
        let path = names::object::<Secret>(Some(&self.namespace), TLS_SECRET);
        let stored = client.get::<Secret>(&path).await.or_absent()?;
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
        let renewed = current.renewed(&hosts, self.lifetimes, client.now())?;
        if renewed == current {
            return Ok(current);
        }
        match stored {
            Some(secret) => client.replace(&path, &written(secret, &renewed)).await?,
            None => {
                let type_ = Some("kubernetes.io/tls".to_owned());
                let secret = Secret { metadata: names::own_metadata(TLS_SECRET), type_, ..Secret::default() };
                client.create_named(&self.namespace, written(secret, &renewed)).await?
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

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use tokio::time::sleep;

    use super::*;
    use crate::{
        api::scripted::{Answer, Fault, Scripted},
        serve::guard::Guard,
    };

    const SECRET: &str = "/api/v1/namespaces/n/secrets/kube-skew-guard-tls";
    const WEBHOOK: &str = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/kube-skew-guard";
    const FIRST: &str = "192.0.2.1:443";
    const SECOND: &str = "192.0.2.2:443";

    fn install(server: &Scripted) {
        server.put(WEBHOOK, json!({ "webhooks": [{ "clientConfig": { "url": "https://guard.example" } }] }));
    }

    fn start_two(server: &Scripted) -> [Arc<Served>; 2] {
        install(server);
        let year = Duration::from_secs(365 * 86_400);
        [FIRST, SECOND].map(|address| {
            let (client, served) = (server.client_at(address), Arc::new(Served::default()));
            let lifetimes = Lifetimes { leaf: year, ca: year * 10 };
            let issuer = SelfIssued::new("n", lifetimes, served.clone());
            Guard::with_issuer(&client, address, Default::default(), Some(issuer)).tasks.detach_all();
            served
        })
    }

    fn stored(server: &Scripted) -> Material {
        read(&serde_json::from_value(server.object(SECRET).unwrap()).unwrap())
    }

    fn serves(served: &Served, material: &Material) -> bool {
        let certificate = pem::parse(&material.cert).unwrap();
        served.pair.read().as_ref().is_some_and(|pair| pair.key.cert[0].as_ref() == certificate.contents())
    }

    fn is_trusted(server: &Scripted) -> bool {
        let bundle: Value = server.object(WEBHOOK).unwrap()["webhooks"][0]["clientConfig"]["caBundle"].take();
        bundle == server.object(SECRET).unwrap()["data"]["ca.crt"]
    }

    async fn pass(seconds: f64) {
        sleep(Duration::from_secs_f64(seconds)).await;
    }

    #[tokio::test(start_paused = true)]
    async fn of_two_that_both_found_no_secret_the_slower_takes_the_others_ca() {
        let server = Scripted::new();
        server.once(&format!("APPLY {FIRST} secrets"), Answer::stored().after(SOON));
        let replicas = start_two(&server);
        pass(0.5).await;
        let first = stored(&server);
        pass(5.0).await;
        assert_eq!(server.requests("APPLY secrets").len(), 2);
        assert!(stored(&server) == first && is_trusted(&server));
        assert!(replicas.iter().all(|served| serves(served, &first)));
    }

    #[tokio::test(start_paused = true)]
    async fn two_replicas_at_rest_write_nothing_and_ask_twelve_times_a_minute() {
        let server = Scripted::new();
        let _replicas = start_two(&server);
        pass(10.0).await;
        pass(600.0).await;
        let mut requests = [server.requests("secrets"), server.requests("webhookconfigurations")].concat();
        requests.retain(|seen| seen.at.as_secs() >= 10);
        assert!(requests.iter().all(|seen| ["GET", "LIST", "WATCH"].contains(&seen.verb.as_str())));
        assert_eq!(requests.len(), 120);
    }

    #[tokio::test(start_paused = true)]
    async fn a_wiped_bundle_is_mended_at_once_or_when_a_frozen_watch_is_overdue() {
        let server = Scripted::new();
        let _replicas = start_two(&server);
        pass(1.0).await;
        install(&server);
        pass(0.3).await;
        assert!(is_trusted(&server));

        server.interrupt("WATCH", Fault::Freeze);
        pass(1.0).await;
        install(&server);
        pass(1.0).await;
        assert!(!is_trusted(&server));
        pass(29.0).await;
        assert!(is_trusted(&server));
    }

    #[tokio::test(start_paused = true)]
    async fn after_the_secret_is_deleted_the_old_certificate_is_served_until_the_new_ca_is_trusted() {
        let server = Scripted::new();
        let replicas = start_two(&server);
        pass(5.0).await;
        let old = stored(&server);
        server.always("PATCH", Answer::status(500));
        server.remove(SECRET);
        pass(20.0).await;
        let new = stored(&server);
        assert!(new.ca_key != old.ca_key && new.bundle.contains(old.bundle.trim()));

        server.forget("PATCH");
        while !is_trusted(&server) {
            pass(0.05).await;
        }
        pass(2.9).await;
        assert!(replicas.iter().all(|served| serves(served, &old)));
        pass(2.0).await;
        assert!(replicas.iter().all(|served| serves(served, &new)));
    }
}
