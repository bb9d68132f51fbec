//! Findings about versions: a node that is held, a machine that is refused, a component that is outside.

use super::{Cause, Finding, OwnApiserver, Refused, Registered, Surroundings};
use crate::policy::{
    bind::awaited_taint,
    components::{Breach, Kind, Verdict, spread, upgrade_in_progress},
    decide::Standing,
    reason::Reason,
    window::Skew,
};

pub fn of_node(registered: &Registered<'_>, around: Surroundings<'_>) -> Vec<Finding> {
    let Registered { node, decision, apiserver, .. } = registered;
    let not_held = |reason: &Reason, why: &str| {
        let what = format!("Its {reason}. It is not held, because {why}; new pods on it may fail.");
        with_remedy(Cause::OutsideButNotHeld, what, reason, "is inside the policy", apiserver, around)
    };
    let finding = match (&decision.reason, decision.standing) {
        (Some(reason), Standing::Held) => {
            // A newer control-plane machine is how an upgrade begins.
            let (cause, when) = match upgrade_in_progress(around.apiservers) || apiserver.is_expected() {
                true => (Cause::HeldDuringUpgrade, DURING),
                false => (Cause::HeldWithNoUpgrade, WITHOUT),
            };
            with_remedy(cause, format!("Held {when}: {reason}."), reason, "is released", apiserver, around)
        }
        (Some(reason), Standing::Spared) => not_held(reason, "that would take too many workers out of service"),
        (Some(reason), Standing::Exempt) if apiserver.is_expected() => not_held(reason, "it is in the control plane"),
        (Some(reason), Standing::Exempt) => not_held(reason, "it is exempt"),
        (Some(reason), _) => not_held(reason, "the guard is auditing, paused or not running"),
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

const DURING: &str = "during a control-plane upgrade";
const WITHOUT: &str = "with no upgrade under way";

fn awaiting_release(registered: &Registered<'_>, around: Surroundings<'_>) -> Finding {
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

pub fn of_refused(Refused { machine, still_trying }: Refused<'_>, around: Surroundings<'_>) -> Finding {
    let kubelet = &machine.kubelet_version;
    if !still_trying {
        return Finding::new(
            Cause::StoppedTrying,
            format!("It was refused with kubelet {kubelet}, and has stopped trying."),
            "Its autoscaler has probably replaced it. If the machine still exists, restart its kubelet.",
        );
    }
    let Some(reason) = around.view.window().and_then(|window| Reason::of(machine, window)) else {
        return Finding::new(
            Cause::RefusalLifted,
            format!("It was refused with kubelet {kubelet}, which would be admitted now."),
            "A kubelet retries every 7 s. If no Node appears, check that the machine still exists and its kubelet runs.",
        );
    };
    let (cause, when) = match upgrade_in_progress(around.apiservers) {
        true => (Cause::RefusedDuringUpgrade, DURING),
        false => (Cause::RefusedWithNoUpgrade, WITHOUT),
    };
    with_remedy(cause, format!("Refused {when}: {reason}."), &reason, "joins", &OwnApiserver::NotExpected, around)
}

/// `ending` is what the machine does once the skew is gone.
fn with_remedy(
    cause: Cause,
    what: String,
    reason: &Reason,
    ending: &str,
    own: &OwnApiserver,
    around: Surroundings<'_>,
) -> Finding {
    let needed = reason.needed;
    let newest = spread(around.apiservers).map_or(needed, |(_, newest)| newest);
    let finding = |remedy: String| Finding::new(cause, &what, remedy);
    let finish = |first: &str| {
        finding(format!("{first}: it {ending} by itself once every apiserver runs {needed}. To follow that:"))
            .run(around.suggest.own(&["wait", "--version", &needed.to_string()]))
    };
    match (reason.skew, own) {
        (Skew::TooOld, _) => {
            finding(format!("Upgrade its kubelet to {needed} or later, or replace the machine from a newer image."))
        }
        (Skew::TooNew, OwnApiserver::Missing { .. }) => finish("Get its apiserver running, then finish the upgrade"),
        (Skew::TooNew, _) if needed <= newest => finish("Finish the upgrade"),
        (Skew::TooNew, OwnApiserver::NotExpected) => finding(format!(
            "No apiserver runs {needed}, so its pool probably has the wrong image. Put the pool back on {newest} \
             and replace the machine, or upgrade the control plane."
        )),
        (Skew::TooNew, _) => finding(format!(
            "Its kubelet was upgraded before the apiservers. Upgrade them to {needed}, or put it back on {newest}."
        )),
    }
}

/// `job` is what this component does that has not been done.
pub fn of_component(kind: Kind, job: &str, around: Surroundings<'_>) -> Option<Finding> {
    let judged = around.components.iter().find(|judged| judged.kind == kind)?;
    let Verdict::Outside(Breach::Apiserver(skew, apiserver)) = &judged.verdict else { return None };
    let (component, serves) = (kind.as_str(), apiserver.version.serves);
    let remedy = match skew {
        Skew::TooNew => format!("Finish upgrading the apiservers, or put {component} back on {serves}. Its log:"),
        Skew::TooOld => format!("Upgrade {component} to {serves}. Its log:"),
    };
    let what = format!("{judged}. It {job}, and outside the skew policy it may do no work at all.");
    let logs = around.suggest.kubectl(&["logs", "-n", "kube-system", &judged.pod.name]);
    Some(Finding::new(Cause::ComponentOutside, what, remedy).run(logs))
}
