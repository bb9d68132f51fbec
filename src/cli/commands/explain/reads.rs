//! What `explain` reads about one machine.

use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1 as core};
use kube::ResourceExt;
use serde::Serialize;
use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};

use crate::{
    api,
    api::{
        Client,
        follow::{Query, list},
        names,
    },
    cli::diagnose::Csr,
};

/// A pod that was on a node before it was held, or got past the hold.
#[derive(Serialize)]
pub struct StrandedPod {
    pub namespace: String,
    pub name: String,
    pub running: bool,
    /// As kubectl shows it.
    pub status: String,
}

pub async fn ready_message(client: &Client, name: &str) -> Result<String, api::Error> {
    let node: core::Node = client.get(&names::object::<core::Node>(None, name)).await?;
    let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
    let ready = conditions.into_iter().find(|condition| condition.type_ == "Ready");
    Ok(ready.and_then(|ready| ready.message).unwrap_or_else(|| "its kubelet has given no reason".to_owned()))
}

/// A bootstrapping kubelet asks under a token's name, so the node's own is only in the request's subject.
pub async fn pending_csrs(client: &Client, node: &str) -> Result<Vec<Csr>, api::Error> {
    let subject = format!("system:node:{node}");
    let if_pending = |csr: CertificateSigningRequest| {
        let undecided = csr.status.as_ref().and_then(|status| status.conditions.as_ref()).is_none_or(Vec::is_empty);
        let pem = pem::parse(&csr.spec.request.0).ok().filter(|_| undecided)?;
        let (_, request) = X509CertificationRequest::from_der(pem.contents()).ok()?;
        let mut names = request.certification_request_info.subject.iter_common_name();
        let serving = csr.spec.signer_name == "kubernetes.io/kubelet-serving";
        names.any(|name| name.as_str() == Ok(&subject)).then(|| Csr { name: csr.name_any(), serving })
    };
    Ok(list(client, &Query::all::<CertificateSigningRequest>(None), if_pending).await?.into_iter().flatten().collect())
}

/// Those that are not running come first. Mirror pods and those of DaemonSets belong on the node, and are left out.
pub async fn stranded_pods(client: &Client, node: &str) -> Result<Vec<StrandedPod>, api::Error> {
    let query = Query::all::<core::Pod>(None)
        .fields(&format!("spec.nodeName={node},status.phase!=Succeeded,status.phase!=Failed"));
    let if_ordinary = |pod: core::Pod| {
        let belongs = pod.annotations().contains_key("kubernetes.io/config.mirror")
            || pod.owner_references().iter().any(|owner| owner.kind == "DaemonSet");
        let waiting = why_waiting(&pod);
        (!belongs).then(|| StrandedPod {
            namespace: pod.namespace().unwrap_or_default(),
            name: pod.name_any(),
            running: waiting.is_none(),
            status: waiting.unwrap_or_else(|| "Running".to_owned()),
        })
    };
    let mut pods: Vec<StrandedPod> = list(client, &query, if_ordinary).await?.into_iter().flatten().collect();
    pods.sort_by_key(|pod| pod.running);
    Ok(pods)
}

/// `None` for a pod that is running or has ended.
pub fn why_waiting(pod: &core::Pod) -> Option<String> {
    let status = pod.status.as_ref()?;
    let containers = status.init_container_statuses.iter().chain(&status.container_statuses).flatten();
    let mut reasons = containers.filter_map(|container| container.state.as_ref()?.waiting.as_ref()?.reason.clone());
    match status.phase.as_deref() {
        Some("Succeeded" | "Failed") => None,
        Some("Running") => reasons.next(),
        phase => reasons.next().or(phase.map(str::to_owned)),
    }
}
