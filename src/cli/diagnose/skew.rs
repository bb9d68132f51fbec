//! Findings about versions: a node that is held, or a machine that is refused.

use super::{Cause, ClusterFacts, Finding, OwnApiserver, Refused, Registered, taints};
use crate::{
    cli::{
        remedy::{Adviser, Remedy, WrongPool},
        survey::GuardState,
    },
    policy::{
        apiservers::Skew,
        components::upgrade_in_progress,
        holds::{Enforcement, JoinHolds, Reason, Standing, Unheld, awaited_taint},
        nodes::{HoldKind, Node},
    },
    text::count,
};

const DURING: &str = "during a control-plane upgrade";
const DRAIN: &str = "Drain it when other nodes have room for its pods";
const WITHOUT: &str = "with no upgrade under way";

/// A machine outside the window.
struct Outside<'a> {
    machine: &'a Node,
    reason: &'a Reason,
    own: &'a OwnApiserver,
    held: bool,
    refused: bool,
}

pub fn of_node(registered: &Registered<'_>, around: ClusterFacts<'_>) -> Vec<Finding> {
    let Registered { node, decision, apiserver: own, .. } = registered;
    let finding = match (&decision.reason, decision.standing) {
        (Some(reason), Standing::Held) => {
            let (cause, when) = match reason.lapses_within {
                Some(_) => (Cause::AwaitingRelease, "for a moment longer"),
                // A newer control-plane machine is how an upgrade begins.
                None if upgrade_in_progress(around.apiservers) || own.is_expected() => {
                    (Cause::HeldDuringUpgrade, DURING)
                }
                None => (Cause::HeldWithNoUpgrade, WITHOUT),
            };
            let outside = Outside { machine: node, reason, own, held: true, refused: false };
            let way_in = node.marks.taint.as_ref().map(|taint| {
                let toleration = taints::toleration(&taint.key);
                Remedy::new(format!("A node shell or an upgrade Job gets onto it with the toleration {toleration}."))
            });
            let remedy = way_in.into_iter().fold(outside.remedy(around.adviser), Remedy::then);
            Finding::with(cause, format!("Held {when}: {reason}."), remedy)
        }
        (Some(reason), standing) => {
            let why = match (standing, around.enforcement) {
                (Standing::Spared, _) => "that would take too many workers out of service",
                (Standing::Exempt, _) if decision.unheld == Some(Unheld::ControlPlane) => "it is in the control plane",
                (Standing::Exempt, _) => "it is exempt",
                (Standing::Ok, _) => "the guard cannot ask that apiserver",
                (_, Enforcement::Absent) => "no guard is seen running",
                (_, Enforcement::Paused) => "the guard is paused",
                (_, Enforcement::On) => "the guard is in audit mode",
            };
            let what = format!("Its {reason}. It is not held, because {why}; new pods on it may fail.");
            Outside { machine: node, reason, own, held: false, refused: false }.finding(
                Cause::OutsideButNotHeld,
                what,
                around,
            )
        }
        (None, Standing::Held) => awaiting_release(registered, around),
        (None, _) => return Vec::new(),
    };
    let missing_taint = awaited_taint(node, decision).map(|_| {
        let cordon =
            Remedy::new("If that lasts, read the guard's log for why it cannot write to Nodes, and cordon the node:");
        let undo = Remedy::new("The guard never uncordons. Once the node is tainted, or its version is allowed:");
        let kubectl = |verb| around.suggest.kubectl(&[verb, &node.name]);
        let remedy = cordon.run(kubectl("cordon")).then(undo.run(kubectl("uncordon")));
        Finding::with(Cause::AwaitingTaint, "It is not tainted yet, so pods may still land on it.", remedy)
    });
    [finding].into_iter().chain(missing_taint).collect()
}

fn awaiting_release(registered: &Registered<'_>, around: ClusterFacts<'_>) -> Finding {
    let what = match registered.node.minor {
        Some(_) => "Held, though no skew is in sight now.",
        None => "Held, and its kubelet reports no readable version.",
    };
    let (remedy, command) = match around.guard {
        GuardState::NotInstalled => {
            ("No guard is installed to release it. This takes the marks that one left off every Node:", "uninstall")
        }
        _ => (
            "A running guard releases it once it knows its version and has seen every apiserver for long enough. \
             To see how the guard stands:",
            "status",
        ),
    };
    Finding::new(Cause::AwaitingRelease, what, remedy).run(around.suggest.own(&[command]))
}

pub fn of_refused(
    Refused { machine, still_trying, past_limit }: Refused<'_>,
    around: ClusterFacts<'_>,
) -> Vec<Finding> {
    let kubelet = &machine.kubelet_version;
    if !still_trying {
        return vec![Finding::new(
            Cause::StoppedTrying,
            format!("It was refused with kubelet {kubelet}, and has stopped trying."),
            "Its autoscaler has probably replaced it. If the machine still exists, restart its kubelet.",
        )];
    }
    let Some(reason) = &around.view.window().and_then(|window| Reason::of(machine, window)) else {
        return vec![Finding::new(
            Cause::RefusalLifted,
            format!("It was refused with kubelet {kubelet}, which would be admitted now."),
            "A kubelet retries every 7 s. If no Node appears, check that the machine still exists and its kubelet runs.",
        )];
    };
    let (cause, when) = match reason.lapses_within {
        Some(_) => (Cause::RefusedDuringUpgrade, "for a moment longer"),
        None if upgrade_in_progress(around.apiservers) => (Cause::RefusedDuringUpgrade, DURING),
        None => (Cause::RefusedWithNoUpgrade, WITHOUT),
    };
    let outside = Outside { machine, reason, own: &OwnApiserver::NotExpected, held: false, refused: true };
    let limit = past_limit.map(of_limit);
    [outside.finding(cause, format!("Refused {when}: {reason}."), around)].into_iter().chain(limit).collect()
}

fn of_limit(JoinHolds { used, limit, pool }: &JoinHolds) -> Finding {
    let place = pool.as_ref().map_or("this cluster".to_owned(), |pool| format!("its pool {pool}"));
    let what = match (limit, pool) {
        (0, None) => "This cluster refuses new workers rather than hold them.".to_owned(),
        (0, Some(_)) => {
            format!("It was refused rather than held, because {place} has too few working nodes for a hold.")
        }
        _ => format!(
            "It was refused rather than held, because {place} had {} held already, and may have {limit}.",
            count(*used, "new node")
        ),
    };
    let remedy = "Leave --max-join-holds as it is: a held node takes no pods either, and many of them make \
                  cluster-autoscaler stop scaling.";
    Finding::new(Cause::JoinHoldLimit, what, remedy)
}

pub fn of_audited(record: &str) -> Finding {
    Finding::new(
        Cause::AuditedAndGone,
        format!("Its Node is gone. Audit mode recorded: {record}."),
        "Nothing was enforced. Check that new machines of its pool suit the apiservers before you end audit mode.",
    )
}

impl Outside<'_> {
    fn finding(&self, cause: Cause, what: String, around: ClusterFacts<'_>) -> Finding {
        Finding::with(cause, what, self.remedy(around.adviser))
    }

    /// A kubelet that has been in service has pods to mind, and need not have come from its pool's image.
    fn remedy(&self, adviser: Adviser<'_>) -> Remedy {
        let Self { machine, reason, own, held, refused } = *self;
        let (needed, right) = (reason.needed, adviser.right_version(reason));
        let pool = WrongPool { name: machine.pool.as_deref(), provisioner: machine.provisioner, reason, held, refused };
        let has_served = own.is_expected() || machine.marks.kind() == Some(HoldKind::Running);
        match (reason.skew, own) {
            _ if reason.lapses_within.is_some() => adviser.for_pool(pool),
            (Skew::TooNew, OwnApiserver::Missing { .. }) => {
                adviser.finish_the_upgrade(needed).after("Get its apiserver running first.")
            }
            _ if !has_served => adviser.for_pool(pool),
            (Skew::TooOld, _) => Remedy::new(format!(
                "{DRAIN}, then upgrade its kubelet to {needed} or later, or replace the machine from a newer image."
            )),
            (Skew::TooNew, _) if adviser.upgrading_to() >= Some(needed) => adviser.finish_the_upgrade(needed),
            (Skew::TooNew, _) => Remedy::new(format!(
                "No apiserver runs {needed}, so its kubelet was upgraded first or the control plane has gone back. \
                 {DRAIN}, then put its kubelet back on {right}. {}",
                adviser.or_upgrade_to(needed)
            )),
        }
    }
}
