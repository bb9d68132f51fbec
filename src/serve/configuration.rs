//! The guard's two webhook configurations, and the three fields of them that it owns: `caBundle`, the Service's `path`
//! and the bind webhook's `objectSelector`.

use k8s_openapi::{
    ByteString,
    api::admissionregistration::v1::{
        MutatingWebhookConfiguration, ValidatingWebhookConfiguration, WebhookClientConfig,
    },
};
use kube::api::ObjectMeta;
use serde::Deserialize;
use serde_json::{Value, json};
use subtle::ConstantTimeEq;
use tokio::sync::watch;

use crate::api::{Client, Error, OrAbsent, Patch, names, names::GUARD};

/// Those that exist, as last read. `None` before the first read.
pub type Configurations = watch::Receiver<Option<Vec<Configuration>>>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    #[default]
    Nodes,
    Binds,
}

#[derive(Clone, Deserialize)]
pub struct Configuration {
    #[serde(skip)]
    pub kind: Kind,
    metadata: ObjectMeta,
    #[serde(default)]
    webhooks: Vec<Webhook>,
}

#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Webhook {
    client_config: WebhookClientConfig,
    #[serde(default)]
    object_selector: serde_json::Map<String, Value>,
}

impl Kind {
    fn object(self) -> String {
        match self {
            Self::Nodes => names::object::<MutatingWebhookConfiguration>(None, GUARD),
            Self::Binds => names::object::<ValidatingWebhookConfiguration>(None, GUARD),
        }
    }

    fn fixed_path(self) -> &'static str {
        match self {
            Self::Nodes => "/nodes",
            Self::Binds => "/binds",
        }
    }
}

impl Webhook {
    /// With no path, an apiserver calls `/`, which anyone could guess.
    fn path(&self, kind: Kind) -> Option<&str> {
        let Some(service) = &self.client_config.service else { return Some(kind.fixed_path()) };
        service.path.as_deref().filter(|path| !["", "/"].contains(path))
    }
}

impl Configuration {
    /// Those that exist: the bind webhook is optional.
    pub async fn read_all(client: &Client) -> Result<Vec<Self>, Error> {
        let read = async |kind: Kind| {
            let found = client.get::<Self>(&kind.object()).await.or_absent()?;
            Ok::<_, Error>(found.map(|configuration| Self { kind, ..configuration }))
        };
        let (nodes, binds) = tokio::try_join!(read(Kind::Nodes), read(Kind::Binds))?;
        Ok(nodes.into_iter().chain(binds).collect())
    }

    pub fn host_names(&self) -> impl Iterator<Item = String> {
        self.webhooks.iter().filter_map(|Webhook { client_config, .. }| match &client_config.service {
            Some(service) => Some(format!("{}.{}.svc", service.name, service.namespace)),
            None => {
                Some(client_config.url.as_ref()?.parse::<http::Uri>().ok()?.host()?.trim_matches(['[', ']']).to_owned())
            }
        })
    }

    pub fn bundles(&self) -> impl Iterator<Item = &[u8]> {
        self.webhooks.iter().map(|webhook| webhook.client_config.ca_bundle.as_ref().map_or(&[][..], |bundle| &bundle.0))
    }

    pub fn names_path(&self, path: &str) -> bool {
        let mut paths = self.webhooks.iter().filter_map(|webhook| webhook.path(self.kind));
        paths.any(|named| named.as_bytes().ct_eq(path.as_bytes()).into())
    }

    pub fn lacks_a_path(&self) -> bool {
        self.webhooks.iter().any(|webhook| webhook.path(self.kind).is_none())
    }

    pub fn selects_everything(&self) -> bool {
        self.webhooks.iter().all(|webhook| webhook.object_selector.is_empty())
    }

    pub async fn trust(&mut self, client: &Client, bundle: &str) -> Result<(), Error> {
        if self.bundles().all(|current| current == bundle.as_bytes()) {
            return Ok(());
        }
        self.set(client, "clientConfig/caBundle", json!(ByteString(bundle.into())), |_| true).await
    }

    pub async fn fill_in_path(&mut self, client: &Client) -> Result<(), Error> {
        if !self.lacks_a_path() {
            return Ok(());
        }
        let random = ring::rand::generate::<[u8; 16]>(&ring::rand::SystemRandom::new());
        let random = random.map_err(|_| Error::Setup("the system gives no random numbers".to_owned()))?;
        // An apiserver accepts only what could be a DNS name.
        let (path, kind) = (format!("/{:032x}", u128::from_be_bytes(random.expose())), self.kind);
        self.set(client, "clientConfig/service/path", json!(path), |webhook| webhook.path(kind).is_none()).await
    }

    pub async fn select_everything(&mut self, client: &Client) -> Result<(), Error> {
        self.set(client, "objectSelector", json!({}), |_| true).await
    }

    /// Whether `select_everything` would work.
    pub async fn try_selecting_everything(&self, client: &Client) -> Result<(), Error> {
        let patch = self.conditional(self.setting("objectSelector", json!({}), |_| true))?;
        client.patch(&format!("{}?dryRun=All", self.kind.object()), Patch::Json(&patch)).await.map(drop)
    }

    pub async fn select_nothing(&mut self, client: &Client) -> Result<(), Error> {
        let terms =
            ["Exists", "DoesNotExist"].map(|test| json!({ "key": "kube-skew-guard/at-rest", "operator": test }));
        self.set(client, "objectSelector", json!({ "matchExpressions": terms }), |_| true).await
    }

    /// A write makes the guard the manager of its field. An installer that applies server-side, as Helm 4 does, would
    /// then fail once its manifests set that field, after it has rolled the pods.
    pub async fn give_up_ownership(&mut self, client: &Client) -> Result<(), Error> {
        let mut entries = self.metadata.managed_fields.iter().flatten();
        let Some(position) = entries.position(|entry| entry.manager.as_deref() == Some(GUARD)) else { return Ok(()) };
        self.patch(client, vec![json!({ "op": "remove", "path": format!("/metadata/managedFields/{position}") })]).await
    }

    async fn set(
        &mut self,
        client: &Client,
        field: &str,
        value: Value,
        applies_to: impl Fn(&Webhook) -> bool,
    ) -> Result<(), Error> {
        self.patch(client, self.setting(field, value, applies_to)).await?;
        tracing::info!(object = self.kind.object(), field, "webhook configuration changed");
        Ok(())
    }

    fn setting(&self, field: &str, value: Value, applies_to: impl Fn(&Webhook) -> bool) -> Vec<Value> {
        let positions = self.webhooks.iter().enumerate().filter(|(_, webhook)| applies_to(webhook));
        let add =
            |(position, _)| json!({ "op": "add", "path": format!("/webhooks/{position}/{field}"), "value": value });
        positions.map(add).collect()
    }

    async fn patch(&mut self, client: &Client, operations: Vec<Value>) -> Result<(), Error> {
        let reply = client.patch(&self.kind.object(), Patch::Json(&self.conditional(operations)?)).await?;
        *self = Self { kind: self.kind, ..reply.json()? };
        Ok(())
    }

    /// Every replica writes, so a patch holds only for the version that was read.
    fn conditional(&self, operations: Vec<Value>) -> serde_json::Result<json_patch::Patch> {
        let version =
            json!({ "op": "replace", "path": "/metadata/resourceVersion", "value": self.metadata.resource_version });
        serde_json::from_value([version].into_iter().chain(operations).collect())
    }
}
