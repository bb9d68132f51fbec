//! Why a machine is not taking pods, or a pod has no machine, from what can be seen. The true cause comes first.

pub mod certificates;
mod component;
mod health;
mod own_apiserver;
pub mod pod;
pub mod pool;
mod skew;
pub mod taints;

use super::{
    finding::{Cause, Finding},
    remedy::Adviser,
};
use crate::policy::{
    holds::{Decision, JoinHolds},
    nodes::{Node, Role, Taint},
};
use certificates::Csr;
pub use component::Suspect;
pub use own_apiserver::{ApiserverSigns, OwnApiserver};

/// What is known of one machine.
#[derive(Clone, Debug, Default)]
pub struct Evidence<'a> {
    pub registered: Option<Registered<'a>>,
    pub refused: Option<Refused<'a>>,
    /// What audit mode recorded of a machine whose Node is gone.
    pub audited: Option<&'a str>,
    pub stuck_csrs: Vec<Csr>,
    pub controller_manager: Option<Suspect>,
    /// Of other machines, when none has the name that was given.
    pub similar_names: &'a [String],
    /// The refused machines that may be Cluster API's, and so may have this name there.
    pub aliases: Vec<String>,
}

/// What a Node's record leaves out.
#[derive(Clone, Debug, Default)]
pub struct NodeDetails {
    pub ready_message: String,
    pub taints: Vec<Taint>,
    pub unschedulable: bool,
}

#[derive(Clone, Debug)]
pub struct Registered<'a> {
    pub node: &'a Node,
    pub decision: &'a Decision,
    pub details: NodeDetails,
    /// Why the guard's last write to it failed.
    pub failed_write: Option<String>,
    /// It has no pod CIDR, while other Nodes do, and nothing shows that it needs none.
    pub lacks_pod_cidr: bool,
    pub apiserver: OwnApiserver,
}

#[derive(Clone, Copy, Debug)]
pub struct Refused<'a> {
    /// As it last tried to register.
    pub machine: &'a Node,
    pub still_trying: bool,
    /// How much of the limit on join holds was used, if that is why it was not held.
    pub past_limit: Option<&'a JoinHolds>,
}

/// Skew that only follows from an apiserver that does not start is not the cause.
pub fn skew_is_the_cause(findings: &[Finding]) -> bool {
    findings.iter().take_while(|finding| finding.cause != Cause::NoLiveApiserver).any(|finding| finding.cause.is_skew())
}

impl Evidence<'_> {
    /// A virtual node runs no kubelet and no pod network.
    fn machine(&self) -> Option<&Registered<'_>> {
        self.registered.as_ref().filter(|registered| registered.node.role != Role::Virtual)
    }

    fn lacks_pod_cidr(&self) -> bool {
        self.machine().is_some_and(|machine| machine.lacks_pod_cidr)
    }

    /// What kube-controller-manager has not done for this machine. With nothing, it has no part in the trouble.
    pub fn awaited_job(&self) -> Option<&'static str> {
        let for_a_certificate = self.stuck_csrs.iter().find_map(Csr::awaited_job);
        for_a_certificate.or(self.lacks_pod_cidr().then_some("gives out pod CIDRs"))
    }
}

pub fn diagnose(evidence: &Evidence<'_>, adviser: Adviser<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let (machine, suggest) = (evidence.machine(), adviser.suggest);

    findings.extend(evidence.registered.as_ref().and_then(|registered| health::silence(registered.node)));
    findings.extend(machine.and_then(|machine| health::missing_apiserver(machine, suggest)));
    findings.extend(machine.into_iter().flat_map(|machine| skew::of_node(machine, adviser)));
    findings.extend(evidence.refused.into_iter().flat_map(|refused| skew::of_refused(refused, adviser)));
    findings.extend(evidence.audited.map(skew::of_audited));
    if let (Some(suspect), Some(job)) = (&evidence.controller_manager, evidence.awaited_job()) {
        findings.push(suspect.finding(job, adviser));
    }
    if evidence.registered.is_none() && evidence.refused.is_none() && evidence.audited.is_none() {
        findings.extend(skew::of_aliases(&evidence.aliases, adviser));
        let awaits_certificate = evidence.stuck_csrs.iter().any(|csr| !csr.serving);
        findings.push(health::no_registration(evidence.similar_names, awaits_certificate));
    }
    if let Some(registered) = &evidence.registered {
        findings.extend(health::not_ready(registered));
        findings.extend(taints::still_joining(&registered.node.name, &registered.details.taints, suggest));
    }
    findings.extend(evidence.lacks_pod_cidr().then(health::no_pod_cidr));
    findings.extend(evidence.stuck_csrs.iter().filter_map(|csr| csr.finding(suggest)));
    findings
}
