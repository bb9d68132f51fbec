//! `uninstall`. The order matters: first nothing may mark a Node any more, then the marks go, then the rest.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use http::StatusCode;
use k8s_openapi::api::{
    core::v1::{Namespace, Node, Pod},
    rbac::v1::ClusterRoleBinding,
};
use kube::ResourceExt;
use serde::de::IgnoredAny;

use crate::{
    api::{
        self, OrAbsent, Patch,
        follow::{Query, list},
        names::{self, GUARD, NAME_LABEL},
    },
    cli::{Answer, Cluster, output},
    observe::{node::Record, survey::inventory},
    policy::{node::Marks, settings::Policy},
    text::count,
};

const STOP_DEADLINE: Duration = Duration::from_secs(30);
const STRIP_PASSES: usize = 20;
/// For every apiserver to stop calling the webhooks and honouring the guard's rights.
const PROPAGATION: Duration = Duration::from_secs(1);

/// Paths, with `{}` for the guard's namespace.
const MEANS_TO_MARK: [&str; 6] = [
    "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/kube-skew-guard",
    "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/rolebindings/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings/kube-skew-guard-default",
    "/apis/apps/v1/namespaces/{}/deployments/kube-skew-guard",
];
const THE_REST: [&str; 20] = [
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/kube-skew-guard-nodes",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/kube-skew-guard-webhooks",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/kube-skew-guard-nodes",
    "/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicies/kube-skew-guard-webhooks",
    "/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/{}/roles/kube-skew-guard",
    "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles/kube-skew-guard-default",
    "/apis/policy/v1/namespaces/{}/poddisruptionbudgets/kube-skew-guard",
    "/apis/networking.k8s.io/v1/namespaces/{}/networkpolicies/kube-skew-guard",
    "/apis/monitoring.coreos.com/v1/namespaces/{}/servicemonitors/kube-skew-guard",
    "/apis/monitoring.coreos.com/v1/namespaces/{}/prometheusrules/kube-skew-guard",
    "/apis/cert-manager.io/v1/namespaces/{}/certificates/kube-skew-guard",
    "/apis/cert-manager.io/v1/namespaces/{}/issuers/kube-skew-guard",
    "/apis/coordination.k8s.io/v1/namespaces/{}/leases/kube-skew-guard",
    "/api/v1/namespaces/{}/services/kube-skew-guard",
    "/api/v1/namespaces/{}/services/kube-skew-guard-metrics",
    "/api/v1/namespaces/{}/configmaps/kube-skew-guard-status",
    "/api/v1/namespaces/{}/configmaps/kube-skew-guard-dashboard",
    "/api/v1/namespaces/{}/secrets/kube-skew-guard-tls",
    "/api/v1/namespaces/{}/serviceaccounts/kube-skew-guard",
];

pub async fn run(cluster: &Cluster) -> Result<Answer> {
    ensure_right_namespace(cluster).await?;
    delete_all(cluster, &MEANS_TO_MARK).await?;
    wait_for_pods(cluster).await?;
    output::say(format!("stripped the marks from {}", count(strip_marks(cluster).await?, "node")))?;
    delete_all(cluster, &THE_REST).await?;
    delete_own_namespace(cluster).await?;
    output::say("uninstalled")?;
    Ok(Answer::Yes)
}

/// In the wrong one, this would revoke the guard's rights and leave it running. Helm's hook, which cannot be wrong,
/// has no right to look.
async fn ensure_right_namespace(cluster: &Cluster) -> Result<()> {
    let path = names::object::<ClusterRoleBinding>(None, GUARD);
    let binding = match cluster.client.get::<ClusterRoleBinding>(&path).await.or_absent() {
        Err(error) if error.is(StatusCode::FORBIDDEN) => None,
        binding => binding?,
    };
    let subjects = binding.and_then(|binding| binding.subjects).unwrap_or_default();
    let homes: Vec<String> = subjects.into_iter().filter_map(|subject| subject.namespace).collect();
    match homes.first() {
        Some(home) if !homes.contains(&cluster.namespace) => {
            bail!("the guard is installed in namespace {home}, not {}; pass --namespace {home}", cluster.namespace)
        }
        _ => Ok(()),
    }
}

async fn delete_all(cluster: &Cluster, paths: &[&str]) -> Result<()> {
    for path in paths {
        let name = path.rsplitn(3, '/').last().map_or(*path, |parent| &path[parent.len() + 1..]);
        let deleted = cluster.client.delete(&path.replace("{}", &cluster.namespace)).await.or_absent();
        if deleted.with_context(|| format!("cannot delete {name}"))?.is_some() {
            output::say(format!("deleted {name}"))?;
        }
    }
    Ok(())
}

/// A pod on a dead node never ends, and without its rights it can do nothing, so this waits only so long.
async fn wait_for_pods(cluster: &Cluster) -> Result<()> {
    let query = Query::all::<Pod>(Some(&cluster.namespace))
        .labelled(&format!("{NAME_LABEL}={GUARD},app.kubernetes.io/component=guard"));
    let started = Instant::now();
    while !list(&cluster.client, &query, |_: IgnoredAny| ()).await?.is_empty() {
        if started.elapsed() > STOP_DEADLINE {
            return output::say("the guard's pods have not ended yet; they have no rights left");
        }
        tokio::time::sleep(Duration::from_millis(500)).await;
    }
    Ok(())
}

/// Until a pass finds nothing, since a join or a write may have been under way.
async fn strip_marks(cluster: &Cluster) -> Result<usize> {
    let mut stripped = 0;
    for _ in 0..STRIP_PASSES {
        tokio::time::sleep(PROPAGATION).await;
        let mut marked = inventory::nodes(&cluster.client, &Policy::default()).await?;
        marked.retain(|record| !record.node.marks.is_empty());
        if marked.is_empty() {
            return Ok(stripped);
        }
        let mut results = stream::iter(&marked).map(|record| strip(cluster, record)).buffer_unordered(32);
        while let Some(result) = results.next().await {
            stripped += usize::from(result?);
        }
    }
    bail!("marks keep coming back: is a guard running under another account, or a pool registering with the taint?")
}

/// False if the Node has changed or gone meanwhile.
async fn strip(cluster: &Cluster, record: &Record) -> Result<bool> {
    let (path, patch) = (names::object::<Node>(None, &record.node.name), record.patch_to(&Marks::default()));
    match cluster.client.patch(&path, Patch::Json(&patch)).await.or_absent() {
        Err(error) if error.may_be_stale() => Ok(false),
        result => Ok(result.with_context(|| format!("cannot strip node {}", record.node.name))?.is_some()),
    }
}

/// Only the one that `manifests` made: Helm's holds the release, and another may hold anything.
async fn delete_own_namespace(cluster: &Cluster) -> Result<()> {
    let namespace: Result<Option<Namespace>, api::Error> =
        cluster.client.get(&names::object::<Namespace>(None, &cluster.namespace)).await.or_absent();
    let is_ours = |namespace: Namespace| {
        namespace.labels().get(NAME_LABEL).is_some_and(|name| name == GUARD)
            && namespace.metadata.deletion_timestamp.is_none()
    };
    match namespace {
        Err(error) if error.is(StatusCode::FORBIDDEN) => Ok(()),
        namespace if namespace.clone()?.is_some_and(is_ours) => {
            cluster.client.delete(&names::object::<Namespace>(None, &cluster.namespace)).await.or_absent()?;
            output::say(format!("deleted namespaces/{}", cluster.namespace))
        }
        _ => Ok(()),
    }
}
