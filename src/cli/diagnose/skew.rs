//! Findings about versions: a node that is held, a machine that is refused, a component that is outside.

use super::{Cause, ClusterFacts, Finding, OwnApiserver, Refused, Registered};
use crate::{
    policy::{
        apiservers::Skew,
        components::{Breach, Compliance, ComponentKind, spread, upgrade_in_progress},
        holds::{Enforcement, Reason, Standing, awaited_taint},
        nodes::{HoldKind, Node, Role},
    },
    text::age,
};

const DURING: &str = "during a control-plane upgrade";
const WITHOUT: &str = "with no upgrade under way";

/// A machine outside the window.
struct Outside<'a> {
    machine: &'a Node,
    reason: &'a Reason,
    own: &'a OwnApiserver,
    /// What happens once the skew is gone.
    ending: &'static str,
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
            let outside = Outside { machine: node, reason, own, ending: "it is released by itself" };
            outside.finding(cause, format!("Held {when}: {reason}."), around)
        }
        (Some(reason), standing) => {
            let why = match (standing, around.enforcement) {
                (Standing::Spared, _) => "that would take too many workers out of service",
                (Standing::Exempt, _) if around.view.role_of(node) == Role::ControlPlane => {
                    "it is in the control plane"
                }
                (Standing::Exempt, _) => "it is exempt",
                (Standing::Ok, _) => "the guard cannot ask that apiserver",
                (_, Enforcement::Absent) => "no guard is seen running",
                (_, Enforcement::Paused) => "the guard is paused",
                (_, Enforcement::On) => "the guard is in audit mode",
            };
            let what = format!("Its {reason}. It is not held, because {why}; new pods on it may fail.");
            Outside { machine: node, reason, own, ending: "the skew ends" }.finding(
                Cause::OutsideButNotHeld,
                what,
                around,
            )
        }
        (None, Standing::Held) => awaiting_release(registered, around),
        (None, _) => return Vec::new(),
    };
    let missing_taint = awaited_taint(node, decision).map(|_| {
        Finding::new(
            Cause::AwaitingTaint,
            "It is not tainted yet, so pods may still land on it.",
            "If that lasts, read the guard's log for why it cannot write to Nodes, and cordon the node:",
        )
        .run(around.suggest.kubectl(&["cordon", &node.name]))
    });
    [finding].into_iter().chain(missing_taint).collect()
}

fn awaiting_release(registered: &Registered<'_>, around: ClusterFacts<'_>) -> Finding {
    let what = match registered.node.minor {
        Some(_) => "Held, though no skew is in sight now.",
        None => "Held, and its kubelet reports no readable version.",
    };
    let remedy = format!(
        "A running guard releases it once it knows its version and has seen every apiserver for long enough. \
         With no guard, `{}` removes the marks. To see which:",
        around.suggest.own(&["uninstall"])
    );
    Finding::new(Cause::AwaitingRelease, what, remedy).run(around.suggest.own(&["status"]))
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
    let outside = Outside { machine, reason, own: &OwnApiserver::NotExpected, ending: "it joins by itself" };
    let limit = past_limit.map(|used| {
        Finding::new(
            Cause::JoinHoldLimit,
            format!("It was refused rather than held, because the limit on nodes held at join is reached ({used})."),
            "Leave the limit (--max-join-holds) as it is: a held node takes no pods either, and many of them make \
             cluster-autoscaler stop scaling.",
        )
    });
    [outside.finding(cause, format!("Refused {when}: {reason}."), around)].into_iter().chain(limit).collect()
}

pub fn of_audited(record: &str) -> Finding {
    Finding::new(
        Cause::AuditedAndGone,
        format!("Its Node is gone. Audit mode recorded: {record}."),
        "Nothing was enforced. Check that new machines of its pool suit the apiservers before you end audit mode.",
    )
}

impl Outside<'_> {
    /// Adds the remedy.
    fn finding(&self, cause: Cause, what: String, around: ClusterFacts<'_>) -> Finding {
        let Self { machine, reason, own, ending } = self;
        let needed = reason.needed;
        let newest = spread(around.apiservers).map_or(needed, |(_, newest)| newest);
        let finding = |remedy: String| Finding::new(cause, &what, remedy);
        let finish = |first: &str| {
            finding(format!("{first}: {ending} once every apiserver runs {needed}. To follow that:"))
                .run(around.suggest.own(&["wait", "--version", &needed.to_string()]))
        };
        if let Some(within) = reason.lapses_within {
            return finding(format!(
                "Nothing to do: {ending} within {}, unless that version answers again.",
                age(within)
            ));
        }
        match (reason.skew, own) {
            (Skew::TooOld, _) => {
                finding(format!("Upgrade its kubelet to {needed} or later, or replace the machine from a newer image."))
            }
            (Skew::TooNew, OwnApiserver::Missing { .. }) => {
                finish("Get its apiserver running, then finish the upgrade")
            }
            (Skew::TooNew, _) if needed <= newest => finish("Finish the upgrade"),
            (Skew::TooNew, _) if own.is_expected() || machine.marks.kind() == Some(HoldKind::Running) => {
                finding(format!(
                    "No apiserver runs {needed}, so its kubelet was upgraded first or the control plane has gone back. \
                 Upgrade the control plane to {needed}, or put the kubelet back on {newest}."
                ))
            }
            (Skew::TooNew, _) => {
                let wrong_image = format!("No apiserver runs {needed}, so its pool probably has the wrong image.");
                let Some(provisioner) = machine.provisioner else {
                    return finding(format!(
                        "{wrong_image} Put the pool back on {newest} and replace the machine, or upgrade the control plane."
                    ));
                };
                let remedy = provisioner.remedy(machine.pool.as_deref(), around.suggest);
                let either = format!("Either upgrade the control plane, or get the pool back on {newest}.");
                Finding { commands: remedy.commands, ..finding(format!("{wrong_image} {either} {}", remedy.text)) }
            }
        }
    }
}

/// `job` is what this component does that has not been done.
pub fn of_component(kind: ComponentKind, job: &str, around: ClusterFacts<'_>) -> Option<Finding> {
    let judged = around.components.iter().find(|judged| judged.kind == kind)?;
    let Compliance::Outside(Breach::Apiserver(skew, apiserver)) = &judged.verdict else { return None };
    let (component, serves) = (kind.as_str(), apiserver.version.serves);
    let remedy = match skew {
        Skew::TooNew => format!("Finish upgrading the apiservers, or put {component} back on {serves}. Its log:"),
        Skew::TooOld => format!("Upgrade {component} to {serves}. Its log:"),
    };
    let what = format!("{judged}. It {job}, and outside the skew policy it may do no work at all.");
    let logs = around.suggest.kubectl(&["logs", "-n", "kube-system", &judged.pod.name]);
    Some(Finding::new(Cause::ComponentOutside, what, remedy).run(logs))
}
