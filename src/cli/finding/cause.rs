//! Every cause of a finding, and what it usually weighs.

use http::StatusCode;
use serde::Serialize;

use crate::api::Error;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    // About the cluster.
    /// More apiservers are running than were told apart.
    Unproven,
    /// A read failed, and may work the next time.
    Unread(Read),
    /// Asking again will not help, as when a right is missing.
    Denied(Read),
    /// What was read does not tell, such as an image with no tag.
    Unknown,
    /// An apiserver or its pod shows a version that the guard does not know of.
    MissedByGuard,
    Paused,
    GuardNotWorking,
    NoLiveApiserver,
    ComponentSkew,
    StillRefused,
    DeadNodes,
    /// Machines are held, refused, or in service outside the window.
    OutsideWindow,
    BlocksStep,
    Awaited,
    HoldsPastLimit,
    KarpenterInitialized,
    Remark,

    // About a machine or a pool, and skew.
    HeldDuringUpgrade,
    HeldWithNoUpgrade,
    HeldInRollback,
    HeldWithMixedApiservers,
    RefusedDuringUpgrade,
    RefusedWithNoUpgrade,
    RefusedInRollback,
    RefusedWithMixedApiservers,
    RefusedWithNoPool,
    RefusedUnderAnotherName,
    JoinHoldLimit,
    RefusalLifted,
    StoppedTrying,
    AwaitingTaint,
    AwaitingRelease,
    OutsideButNotHeld,
    AuditedAndGone,
    ComponentOutside,

    // About a pod, and skew.
    WaitingForHeldNodes,
    WaitingForRefusedMachines,
    AutoscalerHalted,
    BindDenied,
    OnSkewedNode,

    // About a machine or a pod, and not skew.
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
    SchedulingGated,
    Unschedulable,
    NotScheduledYet,
    NotStarted,
}

/// What a command reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Read {
    /// The kubeconfig's server, or one that `--apiserver` names.
    Server,
    /// Where the apiservers are, how many there are, and which kubelets they allow.
    Apiservers,
    Nodes,
    /// The pods in kube-system.
    Components,
    Guard,
    Refusals,
    /// What `explain` reads about its subject.
    Subject,
    /// What is shown, and decides nothing.
    Extra,
}

/// The heaviest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Weight {
    No,
    CannotTell,
    /// Fails only with `--strict`.
    Caution,
    Note,
}

impl Cause {
    pub fn of_failed(read: Read, error: &Error) -> Self {
        if error.is(StatusCode::FORBIDDEN) { Self::Denied(read) } else { Self::Unread(read) }
    }

    /// Unless a command's own table says otherwise.
    pub fn usual_weight(self) -> Weight {
        use Cause::*;
        match self {
            Unread(Read::Extra) | Denied(Read::Extra) => Weight::Caution,
            Unproven | Unread(_) | Denied(_) => Weight::CannotTell,
            Unknown | MissedByGuard | Paused | GuardNotWorking => Weight::Caution,
            NoLiveApiserver | ComponentSkew | StillRefused | DeadNodes => Weight::Caution,
            HoldsPastLimit | KarpenterInitialized | Remark => Weight::Note,
            _ => Weight::No,
        }
    }

    /// Whether `--allow-unproven` can excuse it. An outage must not turn a no into a yes, and without the server or the
    /// Nodes there is nothing to go by.
    pub fn can_be_allowed(self) -> bool {
        match self {
            Self::Denied(read) => !matches!(read, Read::Server | Read::Nodes),
            cause => cause == Self::Unproven,
        }
    }

    /// Its `kind` among the `concerns` of the JSON output.
    pub fn concern(self) -> Option<&'static str> {
        use Cause::*;
        Some(match self {
            Unproven | MissedByGuard => "unproven",
            Unread(_) | Denied(_) | Unknown => "unread",
            Paused => "paused",
            GuardNotWorking => "guard-not-working",
            NoLiveApiserver => "no-live-apiserver",
            ComponentSkew => "component-skew",
            StillRefused => "still-refused",
            DeadNodes => "dead-nodes",
            _ => return None,
        })
    }

    /// Harm that the guard cannot prevent.
    pub fn is_risk(self) -> bool {
        matches!(self, Self::HoldsPastLimit | Self::KarpenterInitialized)
    }

    /// For a cause of `explain`'s own.
    pub fn is_skew(self) -> bool {
        use Cause::*;
        let of_certificate = matches!(self, PendingCsr | PendingServingCsr | DeniedCsr | FailedCsr | UnsignedCsr);
        let of_joining = matches!(self, NoRegistration | JoiningTaint | NoPodCidr);
        let of_health = matches!(self, NotReady | StoppedHeartbeating | NoLiveApiserver);
        let of_pod = matches!(self, SchedulingGated | Unschedulable | NotScheduledYet | NotStarted);
        !(of_certificate || of_joining || of_health || of_pod)
    }
}
