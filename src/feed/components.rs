//! The pods in kube-system that run the apiservers and the other components.

use std::time::Duration;

use super::SharedIndex;
use crate::index::{Input, NamedPod};

use k8s_openapi::api::{coordination::v1::Lease, core::v1 as core};
use serde::{Deserialize, de::IgnoredAny};

use crate::{
    api::{
        Client, Error, OrAbsent, follow,
        follow::{Followed, Query},
        names,
    },
    policy::components::{ComponentKind, ComponentPod, Container, Identified, identify},
    text::printable,
};

const NAMESPACE: &str = "kube-system";
/// A watch to a frozen apiserver hides changes until it is due to end, and they must be noticed within a minute.
const WATCH_LENGTH: Duration = Duration::from_secs(40);

#[derive(Clone, Debug, Deserialize)]
struct PodObject {
    metadata: Metadata,
    #[serde(default)]
    spec: Spec,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    resource_version: String,
    deletion_timestamp: Option<IgnoredAny>,
    labels: Labels,
    annotations: Annotations,
}

/// Those that name an application.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Labels {
    component: String,
    #[serde(rename = "k8s-app")]
    k8s_app: String,
    #[serde(rename = "app.kubernetes.io/name")]
    name: String,
    app: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    node_name: String,
    containers: Vec<ContainerSpec>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerSpec {
    name: String,
    image: String,
    command: Vec<String>,
    args: Vec<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodStatus {
    phase: String,
    container_statuses: Vec<ContainerStatus>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct ContainerStatus {
    name: String,
    state: ContainerState,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct ContainerState {
    running: Option<IgnoredAny>,
}

fn query() -> Query {
    Query::all::<core::Pod>(Some(NAMESPACE)).fields("status.phase!=Succeeded,status.phase!=Failed")
}

pub async fn list(index: &SharedIndex, client: &Client) {
    follow::list_once(client, &query(), PodObject::named, |change| index.apply(Input::Pods(change))).await;
}

/// Never returns. `client` should be unpooled.
pub async fn follow(index: SharedIndex, client: Client) {
    let sink = |change| index.apply(Input::Pods(change));
    follow::follow(client, query().lasting(WATCH_LENGTH), PodObject::named, sink).await;
}

/// Tries a list and a watch that match no pod, and so cost the apiserver nothing.
pub async fn check_rights(client: &Client) -> Result<(), Error> {
    let list = format!("{}?fieldSelector=metadata.name%3Dnone", names::collection::<core::Pod>(Some(NAMESPACE)));
    client.fetch(&list).await?;
    client.fetch(&format!("{list}&watch=true&timeoutSeconds=1")).await.map(drop)
}

/// The host name of the process that leads this component.
pub async fn lease_holder(client: &Client, kind: ComponentKind) -> Result<Option<String>, Error> {
    let lease = client.get::<Lease>(&names::object::<Lease>(Some(NAMESPACE), kind.as_str())).await.or_absent()?;
    let identity = lease.and_then(|lease| lease.spec?.holder_identity).unwrap_or_default();
    let host = identity.rsplit_once('_').map_or(identity.as_str(), |(host, _random)| host);
    Ok(Some(printable(host, 253)).filter(|host| !host.is_empty()))
}

impl Followed for PodObject {
    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl PodObject {
    fn named(self) -> NamedPod {
        NamedPod { component: self.trim(), name: self.metadata.name }
    }

    fn trim(&self) -> Option<ComponentPod> {
        let Self { metadata, spec, status } = self;
        if metadata.deletion_timestamp.is_some() {
            return None;
        }
        let containers: Vec<Container<'_>> = spec.containers.iter().map(ContainerSpec::trim).collect();
        let Labels { component, k8s_app, name, app } = &metadata.labels;
        let Identified { program, container, tag, minor } = identify(&containers, &[component, k8s_app, name, app])?;
        let state = status.container_statuses.iter().find(|status| status.name == container);
        Some(ComponentPod {
            name: metadata.name.as_str().into(),
            node: spec.node_name.as_str().into(),
            program,
            tag: printable(tag, 64).into(),
            minor,
            is_static: metadata.annotations.mirror.is_some(),
            running: status.phase == "Running" && state.is_none_or(|status| status.state.running.is_some()),
        })
    }
}

impl ContainerSpec {
    fn trim(&self) -> Container<'_> {
        // Splitting finds the flag inside a shell's command line too.
        let words = self.command.iter().chain(&self.args).flat_map(|argument| argument.split_ascii_whitespace());
        let mut from_flag = words.skip_while(|word| !word.starts_with("--emulated-version"));
        let emulated_version =
            from_flag.next().and_then(|flag| flag.split_once('=').map(|(_, value)| value).or_else(|| from_flag.next()));
        Container { name: &self.name, image: &self.image, emulated_version }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::policy::{components::Program, version::Minor};

    fn object(name: &str, image: &str, more: Value) -> PodObject {
        let mut pod = json!({
            "metadata": { "name": name },
            "spec": { "nodeName": "n", "containers": [{ "name": "main", "image": image }] },
            "status": { "phase": "Running" },
        });
        json_patch::merge(&mut pod, &more);
        PodObject::deserialize(pod).unwrap()
    }

    #[test]
    fn a_mirror_pod_gives_its_program_node_and_the_release_that_it_emulates() {
        for args in [json!(["--emulated-version=kube=1.33"]), json!(["--v=2", "--emulated-version", "1.33"])] {
            let more = json!({
                "metadata": {
                    "labels": { "component": "kube-apiserver" },
                    "annotations": { "kubernetes.io/config.mirror": "1" },
                },
                "spec": { "containers": [{ "name": "main", "image": "hardened-kubernetes:v1.34.3", "args": args }] },
            });
            let expected = ComponentPod {
                name: "a".into(),
                node: "n".into(),
                program: Program::Apiserver,
                tag: "v1.34.3".into(),
                minor: Some(Minor::v1(33)),
                is_static: true,
                running: true,
            };
            assert_eq!(object("a", "", more).trim(), Some(expected));
        }
    }

    #[test]
    fn a_pod_that_keeps_crashing_is_not_running() {
        let waiting = json!({ "status": { "containerStatuses": [{ "name": "main", "state": { "waiting": {} } }] } });
        assert!(!object("a", "kube-apiserver:v1.34.3", waiting).trim().unwrap().running);
    }
}
