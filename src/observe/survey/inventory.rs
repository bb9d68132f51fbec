//! What the commands read besides the apiservers: Nodes, refusals and the other components.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use crate::{
    api::{
        Client, Error,
        follow::{Query, list},
        names::DEFAULT_NAMESPACE,
    },
    observe::node::{NodeObject, Record},
    policy::{components::Component, settings::Policy},
    stored::{events::Kind, refusals::Refusal},
};

#[derive(Deserialize)]
struct Pod {
    spec: PodSpec,
}

#[derive(Deserialize)]
struct PodSpec {
    containers: Vec<Container>,
}

#[derive(Deserialize)]
struct Container {
    #[serde(default)]
    image: String,
}

/// In order of name.
pub async fn nodes(client: &Client, policy: &Policy) -> Result<Vec<Record>, Error> {
    list(client, &Query::all::<core::Node>(None), |node: NodeObject| node.trim(policy)).await
}

/// The latest first.
pub async fn refusals(client: &Client) -> Result<Vec<Refusal>, Error> {
    let query =
        Query::all::<core::Event>(Some(DEFAULT_NAMESPACE)).fields(&format!("reason={}", Kind::Refused.reason()));
    let events = list(client, &query, |event: core::Event| Refusal::from_event(&event)).await?;
    let mut refusals: Vec<Refusal> = events.into_iter().flatten().collect();
    refusals.sort_by(|a, b| (b.last_seen, &a.name).cmp(&(a.last_seen, &b.name)));
    Ok(refusals)
}

/// How many pods in kube-system run each component.
pub async fn components(client: &Client) -> Result<BTreeMap<Component, usize>, Error> {
    let query = Query::all::<core::Pod>(Some("kube-system")).fields("status.phase!=Succeeded,status.phase!=Failed");
    let component = |pod: Pod| pod.spec.containers.iter().find_map(|container| Component::from_image(&container.image));
    let mut counts = BTreeMap::new();
    for component in list(client, &query, component).await?.into_iter().flatten() {
        *counts.entry(component).or_default() += 1;
    }
    Ok(counts)
}
