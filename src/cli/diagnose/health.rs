//! What can be wrong with a machine besides its version.

use super::{Cause, Finding, OwnApiserver, Registered};
use crate::{
    cli::suggest::Suggest,
    policy::nodes::{Health, Node},
};

const CHECK_KUBELET: &str = "check that its kubelet runs and reaches the apiserver: journalctl -u kubelet";

pub fn silence(node: &Node) -> Option<Finding> {
    (node.health == Health::Silent).then(|| {
        Finding::new(
            Cause::StoppedHeartbeating,
            "Its machine has stopped heartbeating.",
            "Check that the machine and its kubelet are running. Delete the Node only if the machine is gone for good: its pods are then started elsewhere.",
        )
    })
}

pub fn missing_apiserver(registered: &Registered<'_>, suggest: &Suggest) -> Option<Finding> {
    let OwnApiserver::Missing { pod } = &registered.apiserver else { return None };
    let finding = Finding::new(
        Cause::NoLiveApiserver,
        "It is a control-plane node, and no apiserver answers at its address.",
        "Read the logs of kube-apiserver and etcd on the machine.",
    );
    Some(match pod {
        Some(pod) => finding.run(suggest.kubectl(&["logs", "-n", "kube-system", pod])),
        None => finding,
    })
}

pub fn no_registration(similar_names: &[String], awaits_certificate: bool) -> Finding {
    if awaits_certificate {
        let what = "It has no Node yet, because its kubelet has no certificate.";
        return Finding::new(Cause::NoRegistration, what, "It registers once it is given one; its request is below.");
    }
    if similar_names.is_empty() {
        let what = "No registration seen: there is no such Node, and the guard has refused no such machine lately.";
        return Finding::new(Cause::NoRegistration, what, format!("On the machine, {CHECK_KUBELET}"));
    }
    Finding::new(
        Cause::NoRegistration,
        format!("No Node or refused machine has this name. Did you mean {}?", similar_names.join(" or ")),
        format!("If the name is right, the machine has not registered; {CHECK_KUBELET}"),
    )
}

pub fn not_ready(registered: &Registered<'_>) -> Option<Finding> {
    (registered.node.health == Health::NotReady).then(|| {
        Finding::new(
            Cause::NotReady,
            format!("It is NotReady: {}", registered.details.ready_message),
            "Read the kubelet's log on the machine; a network plugin that has not started is the usual cause.",
        )
    })
}

pub fn no_pod_cidr() -> Finding {
    Finding::new(
        Cause::NoPodCidr,
        "It has no pod CIDR, while other Nodes do, and no pod runs on its pod network.",
        "Unless the network plugin gives out addresses itself, check that kube-controller-manager runs and has CIDRs left.",
    )
}
