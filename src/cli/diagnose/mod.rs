//! Why a machine is not taking pods, or a pod has no machine, from what can be seen. The true cause comes first.

mod health;
mod own_apiserver;
pub mod pod;
mod skew;

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    remedy::{Adviser, Remedy},
    suggest::Suggest,
    survey::GuardState,
};
use crate::policy::{
    apiservers::{Apiserver, View},
    components::{ComponentKind, Judged},
    holds::{Decision, Enforcement},
    nodes::{Node, Role},
};
pub use own_apiserver::{ApiserverSigns, OwnApiserver};

/// What is known of the cluster around a machine or a pod.
#[derive(Clone, Copy, Debug)]
pub struct ClusterFacts<'a> {
    pub view: &'a View,
    /// Without a version that has just been replaced.
    pub apiservers: &'a [Apiserver],
    pub enforcement: Enforcement,
    /// The components' pods that are outside the policy.
    pub components: &'a [Judged<'a>],
    pub guard: GuardState,
    pub adviser: Adviser<'a>,
    pub suggest: &'a Suggest,
}

/// What is known of one machine.
#[derive(Clone, Debug, Default)]
pub struct Evidence<'a> {
    pub registered: Option<Registered<'a>>,
    pub refused: Option<Refused<'a>>,
    /// What audit mode recorded of a machine whose Node is gone.
    pub audited: Option<&'a str>,
    pub pending_csrs: Vec<Csr>,
    /// Of other machines, when none has the name that was given.
    pub similar_names: &'a [String],
}

#[derive(Clone, Debug)]
pub struct Csr {
    pub name: String,
    /// For the kubelet's own server, rather than for it to join with.
    pub serving: bool,
}

#[derive(Clone, Debug)]
pub struct Registered<'a> {
    pub node: &'a Node,
    pub decision: &'a Decision,
    pub ready_message: String,
    /// It has no pod CIDR, while other Nodes do.
    pub lacks_pod_cidr: bool,
    pub apiserver: OwnApiserver,
}

#[derive(Clone, Copy, Debug)]
pub struct Refused<'a> {
    /// As it last tried to register.
    pub machine: &'a Node,
    pub still_trying: bool,
    /// How much of the limit on join holds was used, if that is why it was not held.
    pub past_limit: Option<&'a str>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    HeldDuringUpgrade,
    HeldWithNoUpgrade,
    RefusedDuringUpgrade,
    RefusedWithNoUpgrade,
    JoinHoldLimit,
    RefusalLifted,
    StoppedTrying,
    AwaitingTaint,
    AwaitingRelease,
    OutsideButNotHeld,
    AuditedAndGone,
    ComponentOutside,
    NoRegistration,
    PendingCsr,
    PendingServingCsr,
    NotReady,
    NoPodCidr,
    StoppedHeartbeating,
    NoLiveApiserver,
    // The rest are about a pod.
    WaitingForHeldNodes,
    WaitingForRefusedMachines,
    BindDenied,
    OnSkewedNode,
    SchedulingGated,
    Unschedulable,
    NotScheduledYet,
    NotStarted,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub what: String,
    #[serde(flatten, serialize_with = "as_fields")]
    pub remedy: Remedy,
}

fn as_fields<S: Serializer>(Remedy { text, commands, further }: &Remedy, serializer: S) -> Result<S::Ok, S::Error> {
    let mut fields = serializer.serialize_map(None)?;
    fields.serialize_entry("remedy", text)?;
    fields.serialize_entry("commands", commands)?;
    fields.serialize_entry("further", further)?;
    fields.end()
}

impl Cause {
    pub fn is_skew(self) -> bool {
        use Cause::*;
        !matches!(
            self,
            NoRegistration
                | PendingCsr
                | PendingServingCsr
                | NotReady
                | NoPodCidr
                | StoppedHeartbeating
                | NoLiveApiserver
                | SchedulingGated
                | Unschedulable
                | NotScheduledYet
                | NotStarted
        )
    }
}

impl Finding {
    fn new(cause: Cause, what: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self::with(cause, what, Remedy::new(remedy))
    }

    fn with(cause: Cause, what: impl Into<String>, remedy: Remedy) -> Self {
        Self { cause, what: what.into(), remedy }
    }

    fn run(self, command: String) -> Self {
        Self { remedy: self.remedy.run(command), ..self }
    }
}

/// Skew that only follows from an apiserver that does not start is not the cause.
pub fn skew_is_the_cause(findings: &[Finding]) -> bool {
    findings.iter().take_while(|finding| finding.cause != Cause::NoLiveApiserver).any(|finding| finding.cause.is_skew())
}

/// Empty when nothing is wrong.
pub fn diagnose(evidence: &Evidence<'_>, around: ClusterFacts<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    // A virtual node runs no kubelet and no pod network.
    let machine = evidence.registered.as_ref().filter(|registered| registered.node.role != Role::Virtual);
    let lacks_pod_cidr = machine.is_some_and(|machine| machine.lacks_pod_cidr);
    let awaits_certificate = evidence.pending_csrs.iter().any(|csr| !csr.serving);

    findings.extend(evidence.registered.as_ref().and_then(|registered| health::silence(registered.node)));
    findings.extend(machine.and_then(|machine| health::missing_apiserver(machine, around.suggest)));
    findings.extend(machine.into_iter().flat_map(|machine| skew::of_node(machine, around)));
    findings.extend(evidence.refused.into_iter().flat_map(|refused| skew::of_refused(refused, around)));
    findings.extend(evidence.audited.map(skew::of_audited));
    if awaits_certificate || lacks_pod_cidr {
        let job = if awaits_certificate { "approves kubelets' certificate requests" } else { "gives out pod CIDRs" };
        findings.extend(skew::of_component(ComponentKind::KubeControllerManager, job, around));
    }
    if evidence.registered.is_none() && evidence.refused.is_none() && evidence.audited.is_none() {
        findings.push(health::no_registration(evidence.similar_names, awaits_certificate));
    }
    findings.extend(evidence.registered.as_ref().and_then(health::not_ready));
    findings.extend(lacks_pod_cidr.then(health::no_pod_cidr));
    findings.extend(health::pending_requests(&evidence.pending_csrs, around.suggest));
    findings
}
