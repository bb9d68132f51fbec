//! Findings about versions: a node that is held, or a machine that is refused.

use super::{Cause, Finding, OwnApiserver, Refused, Registered};
use crate::{
    cli::{
        output::some_of,
        remedy::{Adviser, Remedy, WrongPool},
        survey::GuardState,
    },
    policy::{
        apiservers::Skew,
        holds::{JoinHolds, Reason, Standing, Unheld, awaited_taint},
        nodes::{HoldKind, Node},
    },
    stored::denial::toleration,
    text::count,
};

const DRAIN: &str = "Drain it when other nodes have room for its pods";

/// How the control plane stood when a kubelet fell outside.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// The version in its way has just been replaced.
    Ending,
    Upgrade,
    Rollback,
    /// The apiservers differ, and nothing shows which way they are going.
    Mixed,
    NoUpgrade,
}

impl Occasion {
    pub fn of(reason: &Reason, adviser: Adviser<'_>) -> Self {
        match reason.lapses_within {
            Some(_) => Self::Ending,
            None if adviser.is_rolling_back() || adviser.left_behind(reason).is_some() => Self::Rollback,
            None if adviser.upgrading_to().is_some() => Self::Upgrade,
            None if adviser.undecided().is_some() => Self::Mixed,
            None => Self::NoUpgrade,
        }
    }

    pub fn held(self, reason: &Reason, remedy: Remedy) -> Finding {
        let cause = match self {
            Self::Ending => Cause::AwaitingRelease,
            Self::Upgrade => Cause::HeldDuringUpgrade,
            Self::Rollback => Cause::HeldInRollback,
            Self::Mixed => Cause::HeldWithMixedApiservers,
            Self::NoUpgrade => Cause::HeldWithNoUpgrade,
        };
        Finding::new(cause, format!("Held {}: {reason}.", self.words()), remedy)
    }

    pub fn refused(self, reason: &Reason, remedy: Remedy) -> Finding {
        let cause = match self {
            Self::Ending | Self::Upgrade => Cause::RefusedDuringUpgrade,
            Self::Rollback => Cause::RefusedInRollback,
            Self::Mixed => Cause::RefusedWithMixedApiservers,
            Self::NoUpgrade => Cause::RefusedWithNoUpgrade,
        };
        Finding::new(cause, format!("Refused {}: {reason}.", self.words()), remedy)
    }

    fn words(self) -> &'static str {
        match self {
            Self::Ending => "for a moment longer",
            Self::Upgrade => "during a control-plane upgrade",
            Self::Rollback => "in a rollback of the control plane",
            Self::Mixed => "while the apiservers differ",
            Self::NoUpgrade => "with no upgrade under way",
        }
    }
}

/// The guard has no cause of its own for a node that only an apiserver's pod shows to be outside.
pub fn why_not_held(unheld: Option<Unheld>) -> String {
    unheld.map_or("the guard cannot ask that apiserver".to_owned(), |why| why.to_string())
}

pub fn of_node(registered: &Registered<'_>, adviser: Adviser<'_>) -> Vec<Finding> {
    let Registered { node, decision, .. } = registered;
    let is_held = decision.standing == Standing::Held;
    let mut findings = Vec::new();
    match &decision.reason {
        Some(reason) if is_held => findings.push(held(registered, reason, adviser)),
        Some(reason) => {
            let why = why_not_held(decision.unheld);
            let what = format!("Its {reason}. It is not held, because {why}; new pods on it may fail.");
            findings.push(Finding::new(Cause::OutsideButNotHeld, what, remedy(registered, reason, adviser)));
        }
        None => {}
    }
    let is_due_for_release = if is_held { decision.reason.is_none() } else { node.is_tainted() };
    if is_due_for_release {
        findings.push(awaiting_release(registered, adviser));
    }
    if awaited_taint(node, decision).is_some() {
        findings.push(awaiting_taint(registered, adviser));
    }
    findings
}

fn held(registered: &Registered<'_>, reason: &Reason, adviser: Adviser<'_>) -> Finding {
    let occasion = match Occasion::of(reason, adviser) {
        // A newer control-plane machine is how an upgrade begins.
        Occasion::NoUpgrade if registered.apiserver.is_expected() && registered.node.is_held_at_join() => {
            Occasion::Upgrade
        }
        occasion => occasion,
    };
    let way_in = registered.node.marks.taint.as_ref().map(|taint| {
        Remedy::new(format!("A node shell or an upgrade Job gets onto it with the toleration {}.", toleration(taint)))
    });
    occasion.held(reason, way_in.into_iter().fold(remedy(registered, reason, adviser), Remedy::then))
}

/// A kubelet that has been in service has pods to mind, and need not have come from its pool's image.
fn remedy(
    Registered { node, decision, apiserver, .. }: &Registered<'_>,
    reason: &Reason,
    adviser: Adviser<'_>,
) -> Remedy {
    let has_served = apiserver.is_expected() || node.marks.kind() == Some(HoldKind::Running);
    if !has_served || reason.lapses_within.is_some() {
        return adviser
            .for_pool(WrongPool { held_at_join: decision.standing == Standing::Held, ..pool_of(node, reason) });
    }
    let (needed, right) = (reason.needed, adviser.right_version(reason));
    let put_back = format!("{DRAIN}, then put its kubelet back on {right}, or replace the machine.");
    if let Some(rollback) = adviser.left_behind(reason) {
        return Remedy::new(format!("{rollback} {put_back}"));
    }
    if reason.skew == Skew::TooNew && matches!(apiserver, OwnApiserver::Missing { .. }) {
        return adviser
            .finish_the_upgrade(needed)
            .after("Get its apiserver running first. Then, unless this is a rollback:");
    }
    adviser.wait_for_the_control_plane(reason).unwrap_or_else(|| {
        Remedy::new(match reason.skew {
            Skew::TooOld => format!("{DRAIN}, then upgrade its kubelet to {needed} or later, or replace the machine."),
            Skew::TooNew => format!(
                "No apiserver runs {needed}, so its kubelet was upgraded first or the control plane has gone back. \
                 {put_back} {}",
                adviser.or_upgrade_to(needed)
            ),
        })
    })
}

fn pool_of<'a>(machine: &'a Node, reason: &'a Reason) -> WrongPool<'a> {
    WrongPool {
        name: machine.pool.as_deref(),
        provisioner: machine.provisioner,
        reason,
        held_at_join: false,
        refused: false,
    }
}

fn quote(failed_write: &str) -> String {
    format!("The guard's last write to it failed: {}.", failed_write.trim_end_matches('.'))
}

fn awaiting_taint(Registered { node, failed_write, .. }: &Registered<'_>, adviser: Adviser<'_>) -> Finding {
    let cordon = match failed_write {
        Some(failure) => format!("{} Until that is mended, cordon the node:", quote(failure)),
        None => "If that lasts, read the guard's log for why it cannot write to Nodes, and cordon the node:".to_owned(),
    };
    let undo = Remedy::new("The guard never uncordons. Once the node is tainted, or its version is allowed:");
    let kubectl = |verb| adviser.suggest.kubectl(&[verb, &node.name]);
    let remedy = Remedy::new(cordon).run(kubectl("cordon")).then(undo.run(kubectl("uncordon")));
    Finding::new(Cause::AwaitingTaint, "It is not tainted yet, so pods may still land on it.", remedy)
}

fn awaiting_release(Registered { node, decision, failed_write, .. }: &Registered<'_>, adviser: Adviser<'_>) -> Finding {
    let what = match (decision.standing, node.minor) {
        (Standing::Held, Some(_)) => "Held, though no skew is in sight now.",
        (Standing::Held, None) => "Held, and its kubelet reports no readable version.",
        _ => "It still has the guard's taint, which is due to go.",
    };
    if let Some(failure) = failed_write {
        let what = format!("{what} {}", quote(failure));
        let remedy =
            "The guard keeps trying. If a webhook or a policy refuses it, let the guard's account through that.";
        return Finding::new(Cause::AwaitingRelease, what, remedy);
    }
    let (remedy, command) = match adviser.plane.guard_state {
        GuardState::NotInstalled => (
            "No guard is installed to release it. This takes the marks that one left off every Node, and deletes the \
             objects that it wrote, its history included:",
            &["uninstall", "--leftovers-only"][..],
        ),
        _ => (
            "A running guard releases it once it knows its version and has seen every apiserver for long enough. \
             To see how the guard stands:",
            &["status"][..],
        ),
    };
    Finding::new(Cause::AwaitingRelease, what, remedy).run(adviser.suggest.own(command))
}

pub fn of_refused(Refused { machine, still_trying, past_limit }: Refused<'_>, adviser: Adviser<'_>) -> Vec<Finding> {
    let kubelet = &machine.kubelet_version;
    if !still_trying {
        return vec![Finding::new(
            Cause::StoppedTrying,
            format!("It was refused with kubelet {kubelet}, and has stopped trying."),
            "Its autoscaler has probably replaced it. If the machine still exists, restart its kubelet.",
        )];
    }
    let Some(reason) = &adviser.plane.view.window().and_then(|window| Reason::of(machine, window)) else {
        return vec![Finding::new(
            Cause::RefusalLifted,
            format!("It was refused with kubelet {kubelet}, which would be admitted now."),
            "A kubelet retries every 7 s. If no Node appears, check that the machine still exists and its kubelet runs.",
        )];
    };
    let remedy = adviser.for_pool(WrongPool { refused: true, ..pool_of(machine, reason) });
    [Occasion::of(reason, adviser).refused(reason, remedy)]
        .into_iter()
        .chain(past_limit.filter(|holds| holds.limit > 0).map(of_limit))
        .collect()
}

/// A registration does not show the name of its Machine.
pub fn of_aliases(refused: &[String], adviser: Adviser<'_>) -> Option<Finding> {
    let what = format!("It may be refused under another name: the guard is refusing {}.", some_of(refused));
    let remedy = "A Machine's name often differs from its Node's. Compare its providerID or its address:";
    Some(
        Finding::new(Cause::RefusedUnderAnotherName, what, remedy)
            .run(adviser.suggest.own(&["explain", refused.first()?])),
    )
}

fn of_limit(JoinHolds { used, limit }: &JoinHolds) -> Finding {
    let held = count(*used, "new node");
    let what =
        format!("It was refused rather than held, because this cluster had {held} held already, and may have {limit}.");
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
