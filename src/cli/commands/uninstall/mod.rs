//! `uninstall`. The order matters: first nothing may mark a Node any more, then the marks go, then the rest.

mod objects;

use std::{
    collections::BTreeSet,
    fmt,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail};
use k8s_openapi::api::{core::v1::Pod, rbac::v1::ClusterRoleBinding};
use serde::{Serialize, de::IgnoredAny};
use serde_json::Value;

use crate::{
    api::{
        OrAbsent,
        follow::{Query, list},
        names,
        names::{GUARD, NAME_LABEL},
    },
    cli::{
        Answer, Cluster,
        home::Home,
        output,
        output::{Format, Page},
        strip::strip,
        survey::inventory,
    },
    text::count,
};
use objects::{HELM_HOOK, MEANS_TO_MARK, OPTIONAL, THE_REST, WRITTEN_BY_CERT_MANAGER, WRITTEN_BY_THE_GUARD};

const STOP_DEADLINE: Duration = Duration::from_secs(30);
const STRIP_PASSES: usize = 20;
/// For every apiserver to stop calling the webhooks and honouring the guard's rights.
const PROPAGATION: Duration = Duration::from_secs(1);

/// Remove the guard and every mark that it made, but not its namespace. Safe to repeat
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  kube-skew-guard uninstall --dry-run\n  kube-skew-guard uninstall")]
pub struct Flags {
    /// Change nothing, and say what would go. It needs the same rights
    #[arg(long)]
    dry_run: bool,

    /// Remove only the marks and the objects that the guard wrote, and nothing while a guard is installed. Helm's hook sets this
    #[arg(long, env = "SKEW_GUARD_LEFTOVERS_ONLY")]
    leftovers_only: bool,

    #[command(flatten)]
    format: Format,
}

/// What has been done so far, or would be.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Removed {
    dry_run: bool,
    /// `RESOURCE/NAME`, which objects in two namespaces can share.
    deleted: Vec<String>,
    deleted_objects: Vec<Object>,
    stripped_nodes: BTreeSet<String>,
    notes: Vec<String>,
}

#[derive(Serialize)]
struct Object {
    resource: String,
    name: String,
    namespace: Option<String>,
}

impl Object {
    fn at(path: &str) -> Self {
        let mut segments = path.rsplit('/').map(str::to_owned);
        let name = segments.next().unwrap_or_default();
        let resource = segments.next().unwrap_or_default();
        let parent = segments.next();
        let is_namespaced = segments.next().is_some_and(|segment| segment == "namespaces");
        Self { resource, name, namespace: parent.filter(|_| is_namespaced) }
    }
}

impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.resource, self.name)?;
        match &self.namespace {
            Some(namespace) => write!(f, " in namespace {namespace}"),
            None => Ok(()),
        }
    }
}

/// Ends `--leftovers-only`. Helm's hook runs once its own install has gone, so any that it finds is a later one.
#[derive(Debug, thiserror::Error)]
#[error("a guard is installed, so its marks and objects stay")]
struct Installed;

struct Uninstall<'a> {
    cluster: &'a Cluster,
    format: Format,
    leftovers_only: bool,
    removed: Removed,
}

pub async fn run(cluster: &Cluster, Flags { dry_run, leftovers_only, format }: Flags) -> Result<Answer> {
    let removed = Removed { dry_run, ..Removed::default() };
    let mut uninstall = Uninstall { cluster, format, leftovers_only, removed };
    let result = if leftovers_only {
        uninstall.remove_leftovers().await
    } else {
        ensure_right_namespace(cluster).await?;
        uninstall.remove_all().await
    };
    let (ending, answer) = match result {
        Err(error) if error.is::<Installed>() => {
            uninstall.removed.notes.push(error.to_string());
            ("stopped", Ok(Answer::Yes))
        }
        Err(error) => ("not finished; it is safe to run again", Err(error)),
        Ok(()) => ("uninstalled", Ok(Answer::Yes)),
    };
    format.conclude(cluster, uninstall.removed, answer, |removed| {
        let mut page = Page::of(if dry_run { "dry run: nothing was changed" } else { ending });
        page.notes(&removed.notes);
        page
    })
}

impl Uninstall<'_> {
    async fn remove_all(&mut self) -> Result<()> {
        for path in MEANS_TO_MARK {
            self.delete(path).await?;
        }
        self.remove_marks().await?;
        for path in OPTIONAL.into_iter().chain([WRITTEN_BY_CERT_MANAGER]) {
            self.delete_if_labelled(path).await?;
        }
        for path in WRITTEN_BY_THE_GUARD.into_iter().chain(THE_REST).chain(HELM_HOOK) {
            self.delete(path).await?;
        }
        Ok(())
    }

    async fn remove_leftovers(&mut self) -> Result<()> {
        self.stop_for_a_later_install().await?;
        self.remove_marks().await?;
        for path in WRITTEN_BY_THE_GUARD {
            self.stop_for_a_later_install().await?;
            self.delete(path).await?;
        }
        self.stop_for_a_later_install().await?;
        self.delete_if_labelled(WRITTEN_BY_CERT_MANAGER).await
    }

    /// Asked before each step, since an install can come at any time. Every install has this binding.
    async fn stop_for_a_later_install(&self) -> Result<()> {
        if !self.leftovers_only {
            return Ok(());
        }
        let path = names::object::<ClusterRoleBinding>(None, GUARD);
        let binding = self.cluster.client.get::<ClusterRoleBinding>(&path).await.or_absent();
        match binding.context("cannot tell whether a guard is installed")? {
            Some(binding) if binding.metadata.deletion_timestamp.is_none() => Err(Installed.into()),
            _ => Ok(()),
        }
    }

    async fn remove_marks(&mut self) -> Result<()> {
        if self.removed.dry_run {
            let marked = inventory::marked(&self.cluster.client, false).await?;
            self.removed.stripped_nodes.extend(marked.into_iter().map(|record| record.node.name));
        } else {
            if !pods_have_ended(self.cluster).await? {
                self.removed.notes.push("the guard's pods have not ended yet; they can mark no node".to_owned());
            }
            self.strip_marks().await?;
        }
        let nodes = count(self.removed.stripped_nodes.len(), "node");
        self.say(["stripped", "would strip"], &format!("the marks from {nodes}"))
    }

    /// Until a pass finds nothing, since a join or a write may have been under way.
    async fn strip_marks(&mut self) -> Result<()> {
        let cluster = self.cluster;
        for _ in 0..STRIP_PASSES {
            tokio::time::sleep(PROPAGATION).await;
            let marked = inventory::marked(&cluster.client, false).await?;
            if marked.is_empty() {
                return Ok(());
            }
            self.stop_for_a_later_install().await?;
            let stripped = strip(&cluster.client, marked).await;
            self.removed.stripped_nodes.extend(stripped.nodes.iter().cloned());
            stripped.ensure_complete()?;
        }
        bail!("marks keep coming back: is a guard running under another account, or a pool registering with the taint?")
    }

    async fn delete_if_labelled(&mut self, path: &str) -> Result<()> {
        let path = path.replace("{}", &self.cluster.namespace);
        let object = Object::at(&path);
        let stored = self.cluster.client.get::<Value>(&path).await.or_absent();
        match stored.with_context(|| format!("cannot read {object}"))? {
            Some(stored) if stored["metadata"]["labels"][NAME_LABEL] == GUARD => self.delete(&path).await?,
            Some(_) => self.removed.notes.push(format!("left {object}, which no install made")),
            None => {}
        }
        Ok(())
    }

    async fn delete(&mut self, path: &str) -> Result<()> {
        let path = path.replace("{}", &self.cluster.namespace);
        let object = Object::at(&path);
        // By default a Job's pods outlive it.
        let query = if self.removed.dry_run { "dryRun=All" } else { "propagationPolicy=Background" };
        let deleted = self.cluster.client.delete(&format!("{path}?{query}")).await.or_absent();
        if deleted.with_context(|| format!("cannot delete {object}"))?.is_some() {
            self.say(["deleted", "would delete"], &object.to_string())?;
            self.removed.deleted.push(format!("{}/{}", object.resource, object.name));
            self.removed.deleted_objects.push(object);
        }
        Ok(())
    }

    fn say(&self, [did, would]: [&str; 2], what: &str) -> Result<()> {
        let verb = if self.removed.dry_run { would } else { did };
        if self.format.is_data() { Ok(()) } else { output::say(format!("{verb} {what}")) }
    }
}

/// In the wrong one, this would revoke the guard's rights and leave it running. It does not just follow the install:
/// the first deletions remove the way there, so a second run would leave the rest behind.
async fn ensure_right_namespace(cluster: &Cluster) -> Result<()> {
    let installed_in = Home::find(&cluster.client, &cluster.namespace).await.installed_in;
    match installed_in.context("cannot delete the guard without knowing where it is installed")? {
        Some(home) if home != cluster.namespace => {
            bail!("the guard is installed in namespace {home}, not {}; pass --namespace {home}", cluster.namespace)
        }
        _ => Ok(()),
    }
}

/// A pod on a dead node never ends, and without its rights it can do nothing, so this waits only so long.
async fn pods_have_ended(cluster: &Cluster) -> Result<bool> {
    let query = Query::all::<Pod>(Some(&cluster.namespace))
        .labelled(&format!("{NAME_LABEL}={GUARD},app.kubernetes.io/component=guard"));
    let started = Instant::now();
    while !list(&cluster.client, &query, |_: IgnoredAny| ()).await?.is_empty() {
        if started.elapsed() > STOP_DEADLINE {
            return Ok(false);
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(true)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::scripted::Scripted;

    #[tokio::test(start_paused = true)]
    async fn cert_managers_secret_goes_only_if_it_has_the_guards_label() {
        let path = "/api/v1/namespaces/kube-skew-guard/secrets/kube-skew-guard-cert-manager";
        for (leftovers_only, label) in [(false, GUARD), (false, "other"), (true, GUARD), (true, "other")] {
            let server = Scripted::new();
            server.put(path, json!({ "metadata": { "labels": { NAME_LABEL: label } } }));
            let (identity, suggest) = Default::default();
            let cluster = Cluster { client: server.client(), namespace: GUARD.into(), identity, suggest };
            run(&cluster, Flags { dry_run: false, leftovers_only, format: Format::default() }).await.unwrap();
            assert_eq!(server.object(path).is_none(), label == GUARD, "{leftovers_only} {label}");
        }
    }
}
