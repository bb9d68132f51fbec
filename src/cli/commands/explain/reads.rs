//! What `explain` reads besides the survey.

use k8s_openapi::api::{certificates::v1::CertificateSigningRequest, core::v1 as core};
use kube::ResourceExt;
use serde::Serialize;
use x509_parser::{certification_request::X509CertificationRequest, prelude::FromDer};

use crate::{
    api,
    api::{
        Client,
        follow::{Query, list},
    },
    cli::{
        diagnose::{
            NodeDetails,
            certificates::{Csr, CsrState},
        },
        finding::Read,
        survey::ControlPlane,
    },
    feed::components::lease_holder,
    policy::{components::ComponentKind, nodes::Taint},
    text::printable,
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

/// By a list, which is the right that `explain` needs anyway.
pub async fn node_details(client: &Client, name: &str) -> Result<NodeDetails, api::Error> {
    let query = Query::all::<core::Node>(None).named(name);
    let node = list(client, &query, |node: core::Node| node).await?.pop().unwrap_or_default();
    let taints = taints_of(&node);
    let conditions = node.status.and_then(|status| status.conditions).unwrap_or_default();
    let message = conditions.into_iter().find(|condition| condition.type_ == "Ready").and_then(|ready| ready.message);
    Ok(NodeDetails {
        ready_message: message.unwrap_or_else(|| "its kubelet has given no reason".to_owned()),
        taints,
        unschedulable: node.spec.is_some_and(|spec| spec.unschedulable == Some(true)),
    })
}

pub fn taints_of(node: &core::Node) -> Vec<Taint> {
    let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).cloned();
    taints.map(|taint| Taint { key: taint.key, value: taint.value.unwrap_or_default(), effect: taint.effect }).collect()
}

/// A bootstrapping kubelet asks under a token's name, so the node's own is only in the request's subject.
pub async fn csrs(client: &Client, node: &str) -> Result<Vec<Csr>, api::Error> {
    let subject = format!("system:node:{node}");
    let if_its_own = |csr: CertificateSigningRequest| {
        let pem = pem::parse(&csr.spec.request.0).ok()?;
        let (_, request) = X509CertificationRequest::from_der(pem.contents()).ok()?;
        let mut names = request.certification_request_info.subject.iter_common_name();
        names.any(|name| name.as_str() == Ok(&subject)).then(|| read_csr(csr))
    };
    Ok(list(client, &Query::all::<CertificateSigningRequest>(None), if_its_own).await?.into_iter().flatten().collect())
}

fn read_csr(csr: CertificateSigningRequest) -> Csr {
    let status = csr.status.clone().unwrap_or_default();
    let condition = |kind: &str| status.conditions.iter().flatten().find(|condition| condition.type_ == kind);
    let (state, objection) = match (condition("Denied"), condition("Failed")) {
        (Some(denied), _) => (CsrState::Denied, Some(denied)),
        (_, Some(failed)) => (CsrState::Failed, Some(failed)),
        _ if status.certificate.is_some() => (CsrState::Issued, None),
        _ if condition("Approved").is_some() => (CsrState::Unsigned, None),
        _ => (CsrState::Pending, None),
    };
    let message = objection.and_then(|condition| condition.message.as_ref().or(condition.reason.as_ref()));
    Csr {
        name: csr.name_any(),
        // EKS signs these under a name of its own.
        serving: csr.spec.usages.iter().flatten().any(|usage| usage == "server auth"),
        state,
        message: message.map(|message| printable(message, 300)).unwrap_or_default(),
        created: csr.creation_timestamp().map(|time| time.0),
    }
}

/// That shows a network plugin with addresses of its own, such as Calico's, if the Node has no pod CIDR.
pub async fn runs_a_pod_on_its_network(client: &Client, node: &str) -> Result<bool, api::Error> {
    let query = Query::all::<core::Pod>(None).fields(&format!("spec.nodeName={node},status.phase=Running"));
    let is_on_it = |pod: core::Pod| pod.spec.is_some_and(|spec| spec.host_network != Some(true));
    Ok(list(client, &query, is_on_it).await?.contains(&true))
}

pub async fn leader(client: &Client, kind: ComponentKind, plane: &mut ControlPlane) -> Option<String> {
    plane.take(lease_holder(client, kind).await, Read::Subject, "which component leads")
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
