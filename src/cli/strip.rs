//! Takes the guard's marks off Nodes, for when no guard is there to release them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;

use crate::{
    api::{Client, OrAbsent, Patch, names},
    policy::{nodes::Marks, settings::Policy},
    stored::node::{NodeObject, NodeRecord},
};

const AT_ONCE: usize = 32;
/// For a Node that others keep changing.
const ATTEMPTS: usize = 5;

#[derive(Default)]
pub struct Stripped {
    pub nodes: BTreeSet<String>,
    /// The Nodes that keep their marks, each with the apiserver's own words.
    pub failures: BTreeMap<String, String>,
}

impl Stripped {
    /// Fails with the first failure, since one policy or one missing right usually causes them all.
    pub fn ensure_complete(&self) -> Result<()> {
        let Some((node, cause)) = self.failures.first_key_value() else { return Ok(()) };
        match self.failures.len() - 1 {
            0 => bail!("cannot strip node {node}: {cause}"),
            others => bail!("cannot strip node {node} and {others} more: {cause}"),
        }
    }
}

/// A Node that fails does not stop the others. One that has gone, or lost its marks meanwhile, is in neither list.
pub async fn strip(client: &Client, marked: Vec<NodeRecord>) -> Stripped {
    let attempt = async |record: NodeRecord| (record.node.name.clone(), strip_one(client, record).await);
    let mut results = stream::iter(marked).map(attempt).buffer_unordered(AT_ONCE);
    let mut stripped = Stripped::default();
    while let Some((name, result)) = results.next().await {
        match result {
            Ok(true) => _ = stripped.nodes.insert(name),
            Ok(false) => {}
            Err(error) => _ = stripped.failures.insert(name, error.to_string()),
        }
    }
    stripped
}

/// Whether there was anything to take off.
async fn strip_one(client: &Client, mut record: NodeRecord) -> Result<bool> {
    let (path, policy) = (names::object::<Node>(None, &record.node.name), Policy::default());
    let mut attempts = 0;
    while !record.node.marks.is_empty() {
        attempts += 1;
        let error = match client.patch(&path, Patch::Json(&record.patch_to(&Marks::default()))).await.or_absent() {
            Ok(None) => break,
            Ok(Some(reply)) if reply.json::<NodeObject>()?.trim(&policy).node.marks.is_empty() => return Ok(true),
            Ok(Some(_)) => bail!("a mutating webhook or policy put the marks back"),
            Err(error) if error.may_be_stale() && attempts < ATTEMPTS => error,
            Err(error) => return Err(error.into()),
        };
        // A policy denies with the same status as a patch that is out of date. Only a newer Node tells them apart.
        let Some(latest) = client.get::<NodeObject>(&path).await.or_absent()? else { break };
        let latest = latest.trim(&policy);
        if latest.resource_version == record.resource_version {
            return Err(error.into());
        }
        record = latest;
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::{
        api::scripted::{Answer, Scripted},
        stored::marks::HELD_LABEL,
    };

    fn path(name: &str) -> String {
        names::object::<Node>(None, name)
    }

    fn held(name: &str) -> Value {
        json!({ "metadata": { "name": name, "labels": { HELD_LABEL: "too-new" } } })
    }

    fn put_held(cluster: &Scripted, name: &str) -> NodeRecord {
        cluster.put(&path(name), held(name));
        let stored = cluster.object(&path(name)).unwrap().to_string();
        serde_json::from_str::<NodeObject>(&stored).unwrap().trim(&Policy::default())
    }

    #[tokio::test(start_paused = true)]
    async fn a_node_that_has_changed_is_read_again_and_one_that_has_gone_is_no_failure() {
        let cluster = Scripted::new();
        let marked = ["changed", "gone"].map(|name| put_held(&cluster, name));
        put_held(&cluster, "changed");
        cluster.remove(&path("gone"));
        let stripped = strip(&cluster.client(), marked.into()).await;
        assert_eq!((stripped.nodes, stripped.failures), (["changed".to_owned()].into(), BTreeMap::new()));
        assert_eq!(cluster.object(&path("changed")).unwrap()["metadata"]["labels"], json!({}));
    }

    #[tokio::test(start_paused = true)]
    async fn any_denial_is_quoted_and_the_other_nodes_are_stripped() {
        let denials = [400, 403, 409, 422].map(|code| (Answer::status(code), format!("scripted {code}")));
        for (answer, cause) in denials.into_iter().chain([(Answer::json(held("a")), "put the marks back".to_owned())]) {
            let cluster = Scripted::new();
            let marked = ["a", "b"].map(|name| put_held(&cluster, name));
            cluster.always("PATCH /nodes/a", answer);
            let stripped = strip(&cluster.client(), marked.into()).await;
            let error = stripped.ensure_complete().unwrap_err().to_string();
            assert!(error.starts_with("cannot strip node a: ") && error.ends_with(&cause), "{error}");
            assert_eq!(stripped.nodes, ["b".to_owned()].into());
        }
    }
}
