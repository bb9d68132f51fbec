//! The guard's two webhook configurations: the names that they call, and their `caBundle`.

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
    },
};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::json;

use crate::api::{Client, Error, OrAbsent, Patch, names, names::GUARD};

/// Either kind.
#[derive(Deserialize)]
pub struct Configuration {
    #[serde(skip)]
    path: String,
    metadata: ObjectMeta,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    client_config: WebhookClientConfig,
}

impl Configuration {
    /// Those that exist: the bind webhook is optional.
    pub async fn read_all(client: &Client) -> Result<Vec<Self>, Error> {
        let mut found = Vec::new();
        for path in [
            names::object::<MutatingWebhookConfiguration>(None, GUARD),
            names::object::<ValidatingWebhookConfiguration>(None, GUARD),
        ] {
            found.extend(
                client.get::<Self>(&path).await.or_absent()?.map(|configuration| Self { path, ..configuration }),
            );
        }
        Ok(found)
    }

    pub fn host_names(&self) -> impl Iterator<Item = String> {
        self.webhooks.iter().filter_map(|Webhook { client_config }| match &client_config.service {
            Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
            None => {
                Some(client_config.url.as_ref()?.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned())
            }
        })
    }

    pub fn bundles(&self) -> impl Iterator<Item = &[u8]> {
        self.webhooks.iter().map(|webhook| webhook.client_config.ca_bundle.as_ref().map_or(&[][..], |bundle| &bundle.0))
    }

    pub async fn trust(&self, client: &Client, bundle: &str) -> Result<(), Error> {
        if self.bundles().all(|current| current == bundle.as_bytes()) {
            if let Err(error) = self.give_up_ownership(client).await {
                tracing::debug!(%error, path = self.path, "still the field manager of caBundle");
            }
            return Ok(());
        }
        let version =
            json!({ "op": "replace", "path": "/metadata/resourceVersion", "value": self.metadata.resource_version });
        let bundles = (0..self.webhooks.len()).map(|position| {
            json!({ "op": "add", "path": format!("/webhooks/{position}/clientConfig/caBundle"), "value": ByteString(bundle.into()) })
        });
        let patch = serde_json::from_value([version].into_iter().chain(bundles).collect())?;
        client.patch(&self.path, Patch::Json(&patch)).await?;
        tracing::info!(path = self.path, "caBundle set");
        Ok(())
    }

    /// A write makes the guard the field manager of `caBundle`. An installer that applies server-side, as Helm 4 does,
    /// would then fail on a change to the user's own CA, after it has rolled the pods.
    async fn give_up_ownership(&self, client: &Client) -> Result<(), Error> {
        let mut entries = self.metadata.managed_fields.iter().flatten();
        let Some(position) = entries.position(|entry| entry.manager.as_deref() == Some(GUARD)) else { return Ok(()) };
        let patch = serde_json::from_value(json!([
            { "op": "replace", "path": "/metadata/resourceVersion", "value": self.metadata.resource_version },
            { "op": "remove", "path": format!("/metadata/managedFields/{position}") },
        ]))?;
        client.patch(&self.path, Patch::Json(&patch)).await?;
        Ok(())
    }
}
