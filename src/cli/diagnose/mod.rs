//! Why a machine is not taking pods, or a pod has no machine, from what can be seen. The true cause comes first.

pub mod certificates;
mod component;
mod health;
mod own_apiserver;
pub mod pod;
pub mod pool;
mod skew;
pub mod taints;

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::{
    remedy::{Adviser, Remedy},
    suggest::Suggest,
    survey::{GuardState, Survey},
};
use crate::policy::{
    apiservers::View,
    holds::{Decision, JoinHolds},
    nodes::{Node, Role, Taint},
};
use certificates::Csr;
pub use component::Suspect;
pub use own_apiserver::{ApiserverSigns, OwnApiserver};

/// What is known of the cluster around a machine or a pod.
#[derive(Clone, Copy, Debug)]
pub struct ClusterFacts<'a> {
    pub view: &'a View,
    pub guard: GuardState,
    pub adviser: Adviser<'a>,
    pub suggest: &'a Suggest,
}

impl<'a> ClusterFacts<'a> {
    pub fn of(survey: &'a Survey, suggest: &'a Suggest) -> Self {
        Self {
            view: &survey.plane.view,
            guard: survey.plane.guard_state,
            adviser: Adviser::new(survey, suggest),
            suggest,
        }
    }
}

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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    HeldDuringUpgrade,
    HeldWithNoUpgrade,
    HeldInRollback,
    RefusedDuringUpgrade,
    RefusedWithNoUpgrade,
    RefusedInRollback,
    RefusedWithNoPool,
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
    DeniedCsr,
    FailedCsr,
    UnsignedCsr,
    JoiningTaint,
    NotReady,
    NoPodCidr,
    StoppedHeartbeating,
    NoLiveApiserver,
    // The rest are about a pod.
    WaitingForHeldNodes,
    WaitingForRefusedMachines,
    AutoscalerHalted,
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
                | DeniedCsr
                | FailedCsr
                | UnsignedCsr
                | JoiningTaint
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

pub fn diagnose(evidence: &Evidence<'_>, around: ClusterFacts<'_>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let (machine, suggest) = (evidence.machine(), around.suggest);

    findings.extend(evidence.registered.as_ref().and_then(|registered| health::silence(registered.node)));
    findings.extend(machine.and_then(|machine| health::missing_apiserver(machine, suggest)));
    findings.extend(machine.into_iter().flat_map(|machine| skew::of_node(machine, around)));
    findings.extend(evidence.refused.into_iter().flat_map(|refused| skew::of_refused(refused, around)));
    findings.extend(evidence.audited.map(skew::of_audited));
    if let (Some(suspect), Some(job)) = (&evidence.controller_manager, evidence.awaited_job()) {
        findings.push(suspect.finding(job, around.adviser));
    }
    if evidence.registered.is_none() && evidence.refused.is_none() && evidence.audited.is_none() {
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
