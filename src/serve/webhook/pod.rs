//! The parts of a Binding or a Pod that say where a pod is going and whether it may.

use std::borrow::Cow;

use serde::{
    Deserialize,
    de::{DeserializeOwned, IgnoredAny},
};
use serde_json::value::RawValue;

use crate::{api::capped::List, policy::holds::PodToPlace};

/// Either kind: they share no field but `metadata`. Its lists stay text until `pod` is called, since a review may wait
/// for a live read, and a parsed list can be many times the size.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Placement<'a> {
    #[serde(borrow)]
    metadata: Metadata<'a>,
    #[serde(borrow)]
    pub target: Target<'a>,
    #[serde(borrow)]
    pub spec: Spec<'a>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata<'a> {
    annotations: Option<Annotations>,
    #[serde(borrow)]
    owner_references: Option<&'a RawValue>,
}

#[derive(Debug, Deserialize)]
struct Annotations {
    #[serde(rename = "kubernetes.io/config.mirror")]
    mirror: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Owner {
    kind: String,
}

/// Its `kind` is not read: the legacy resource may leave it out, and only a Node is valid there.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Target<'a> {
    #[serde(borrow)]
    pub name: Cow<'a, str>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec<'a> {
    pub node_name: String,
    #[serde(borrow)]
    tolerations: Option<&'a RawValue>,
}

impl Placement<'_> {
    pub fn pod(&self) -> serde_json::Result<PodToPlace> {
        let Metadata { annotations, owner_references } = &self.metadata;
        let is_mirror = annotations.as_ref().is_some_and(|annotations| annotations.mirror.is_some());
        let is_of_daemon_set = items::<Owner>(*owner_references)?.iter().any(|owner| owner.kind == "DaemonSet");
        Ok(PodToPlace {
            belongs_on_any_node: is_mirror || is_of_daemon_set,
            tolerations: items(self.spec.tolerations)?,
        })
    }
}

fn items<T: DeserializeOwned>(list: Option<&RawValue>) -> serde_json::Result<Vec<T>> {
    Ok(serde_json::from_str::<List<T>>(list.map_or("[]", RawValue::get))?.items)
}
