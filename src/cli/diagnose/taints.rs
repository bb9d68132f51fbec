//! Others' taints on a Node. One that should have gone while the node joined is a fault; the rest are someone's choice.

use super::{Cause, Finding};
use crate::{cli::suggest::Suggest, policy::nodes::Taint};

/// A pod that tolerates this may go on a cordoned node.
pub const CORDON_TAINT: &str = "node.kubernetes.io/unschedulable";

/// Who removes this taint from a new node, if it is one that a node only starts with.
fn remover(key: &str) -> Option<&'static str> {
    Some(match key.split_once('/')? {
        ("node.cloudprovider.kubernetes.io", "uninitialized") => "the cloud-controller-manager",
        ("node.cluster.x-k8s.io", "uninitialized") => "Cluster API, in the management cluster",
        ("node.gardener.cloud", "critical-components-not-ready") => "Gardener, once the node's critical pods are ready",
        ("node.kubernetes.io", "network-unavailable") => "the network plugin or the cloud's route controller",
        ("karpenter.sh", "unregistered") => "Karpenter",
        // Cilium and the CSI drivers.
        (_, "agent-not-ready") => "that agent's pod on the node",
        ("readiness.k8s.io" | "startup-taint.cluster-autoscaler.kubernetes.io", _) => "whatever prepares the node",
        _ => return None,
    })
}

fn keeping_pods_off(taints: &[Taint]) -> impl Iterator<Item = &Taint> {
    taints.iter().filter(|taint| taint.keeps_pods_off() && !Taint::is_ours(&taint.key))
}

pub fn still_joining(node: &str, taints: &[Taint], suggest: &Suggest) -> Vec<Finding> {
    let finding = |Taint { key, .. }: &Taint| {
        let remedy =
            format!("Removing it is up to {}. See what that waits for, rather than remove it by hand.", remover(key)?);
        let what = format!("It has not finished joining: it still has the taint {key}, which keeps pods off.");
        Some(Finding::new(Cause::JoiningTaint, what, remedy).run(suggest.kubectl(&["describe", "node", node])))
    };
    keeping_pods_off(taints).filter_map(finding).collect()
}

pub fn notes(taints: &[Taint], cordoned: bool) -> Vec<Finding> {
    let others = keeping_pods_off(taints).filter(|taint| remover(&taint.key).is_none());
    let others = others.filter(|taint| !(cordoned && taint.key == CORDON_TAINT));
    let note = |Taint { key, value, effect }: &Taint| {
        let sign = if value.is_empty() { "" } else { "=" };
        format!("it has the taint {key}{sign}{value}:{effect}, so it takes only pods that tolerate that")
    };
    let cordon = cordoned.then(|| "it is cordoned, so it takes no new pods".to_owned());
    cordon.into_iter().chain(others.map(note)).map(Finding::remark).collect()
}
