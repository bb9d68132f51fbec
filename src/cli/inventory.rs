//! What the CLI reads besides the apiservers: Nodes, refusals and the other components.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use serde::Deserialize;

use super::{Cluster, control_plane::ControlPlane};
use crate::{
    api::{
        Error,
        follow::{Query, list},
        names::DEFAULT_NAMESPACE,
    },
    observe::node::{NodeObject, Record},
    policy::{
        breaker::{Breaker, Fleet},
        components::Component,
        decide::{Context, Decision, Phase, Standing, decide},
        node::Node,
        settings::Policy,
    },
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

/// Judges nodes as the guard does.
pub struct Judge<'a> {
    plane: &'a ControlPlane,
    pub breaker: Breaker,
}

impl<'a> Judge<'a> {
    pub fn new<'n>(plane: &'a ControlPlane, nodes: impl IntoIterator<Item = &'n Node>) -> Self {
        let breaker = Fleet::from_iter(nodes).breaker(plane.view.window(), plane.policy.max_hold_percent);
        Self { plane, breaker: if plane.guard.is_some() { breaker } else { Breaker::default() } }
    }

    pub fn decide(&self, node: &Node) -> Decision {
        let ControlPlane { policy, view, guard, .. } = self.plane;
        let paused = guard.is_some() && self.plane.paused_until().is_some();
        let mut decision = decide(node, Phase::Running, Context { policy, view, breaker: self.breaker, paused });
        // With no guard running, only the marks that are there hold a node.
        if guard.is_none() && decision.standing == Standing::Held && node.marks.is_empty() {
            (decision.standing, decision.change) = (Standing::Audited, None);
        }
        decision
    }
}

/// In order of name.
pub async fn nodes(cluster: &Cluster, policy: &Policy) -> Result<Vec<Record>, Error> {
    list(&cluster.client, &Query::all::<core::Node>(None), |node: NodeObject| node.trim(policy)).await
}

/// The latest first.
pub async fn refusals(cluster: &Cluster) -> Result<Vec<Refusal>, Error> {
    let query =
        Query::all::<core::Event>(Some(DEFAULT_NAMESPACE)).fields(&format!("reason={}", Kind::Refused.reason()));
    let events = list(&cluster.client, &query, |event: core::Event| Refusal::from_event(&event)).await?;
    let mut refusals: Vec<Refusal> = events.into_iter().flatten().collect();
    refusals.sort_by(|a, b| (b.last_seen, &a.name).cmp(&(a.last_seen, &b.name)));
    Ok(refusals)
}

/// How many pods in kube-system run each component.
pub async fn components(cluster: &Cluster) -> Result<BTreeMap<Component, usize>, Error> {
    let query = Query::all::<core::Pod>(Some("kube-system")).fields("status.phase!=Succeeded,status.phase!=Failed");
    let component = |pod: Pod| pod.spec.containers.iter().find_map(|container| Component::from_image(&container.image));
    let mut counts = BTreeMap::new();
    for component in list(&cluster.client, &query, component).await?.into_iter().flatten() {
        *counts.entry(component).or_default() += 1;
    }
    Ok(counts)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::fixtures::control_plane,
        policy::{bind::awaited_taint, fixtures::worker},
    };

    #[test]
    fn with_no_guard_running_no_taint_is_awaited() {
        let (plane, early) = (ControlPlane { guard: None, ..control_plane(&[33]) }, worker(34));
        let decision = Judge::new(&plane, [&early]).decide(&early);
        assert_eq!((decision.standing, awaited_taint(&early, &decision)), (Standing::Audited, None));
    }
}
