//! Whether a pod is Pending because of the guard.

use super::{Cause, ClusterFacts, Finding, skew};
use crate::{
    policy::{components::ComponentKind, holds::Reason},
    text::count,
};

#[derive(Clone, Debug)]
pub enum PodState {
    /// It is running, or has ended.
    Started,
    /// It has a node, where it has not started.
    Bound {
        node: String,
        waiting: String,
        skew: Option<Reason>,
    },
    Gated(Vec<String>),
    Unbound(Unbound),
}

#[derive(Clone, Debug, Default)]
pub struct Unbound {
    /// Why a scheduler has not placed it. `None` if none has tried.
    pub verdict: Option<String>,
    /// The node to which the guard denied its bind.
    pub denied_on: Option<String>,
    /// The nodes that would suit it but for the guard's taint.
    pub held: Vec<String>,
    /// Some node suits it as it is, if that node has room.
    pub has_other_nodes: bool,
    /// The machines that are being refused, and might have suited it.
    pub refused: Vec<String>,
}

/// `None` when it may be, since a refused machine's labels and size are not known.
pub fn guard_is_the_cause(findings: &[Finding]) -> Option<bool> {
    match findings.first().map(|finding| finding.cause) {
        Some(Cause::WaitingForHeldNodes | Cause::BindDenied) => Some(true),
        Some(Cause::WaitingForRefusedMachines) => None,
        _ => Some(false),
    }
}

/// Empty when nothing is wrong.
pub fn diagnose(namespace: &str, name: &str, state: &PodState, around: ClusterFacts<'_>) -> Vec<Finding> {
    let describe = around.suggest.kubectl(&["describe", "pod", "-n", namespace, name]);
    match state {
        PodState::Started => Vec::new(),
        PodState::Bound { node, waiting, skew: Some(reason) } => vec![
            Finding::new(
                Cause::OnSkewedNode,
                format!("It has not started ({waiting}) on {node}, whose {reason}."),
                "The guard evicts nothing. If a controller will make the pod again, delete it once the node is held \
                 or cordoned. About the node:",
            )
            .run(around.suggest.own(&["explain", node])),
        ],
        PodState::Bound { node, waiting, skew: None } => {
            let what = format!("It has not started ({waiting}) on {node}, where no skew is in sight.");
            vec![Finding::new(Cause::NotStarted, what, "Read its Events:").run(describe)]
        }
        PodState::Gated(gates) => {
            let what = format!("No scheduler looks at it while it has scheduling gates: {}.", gates.join(", "));
            vec![Finding::new(Cause::SchedulingGated, what, "Ask the controller that added them.")]
        }
        PodState::Unbound(unbound) => of_unbound(unbound, describe, around),
    }
}

fn naming(first: &str, number: usize, noun: &str) -> String {
    if number == 1 { format!("the {noun} {first}") } else { format!("{}, such as {first}", count(number, noun)) }
}

fn of_unbound(unbound: &Unbound, describe: String, around: ClusterFacts<'_>) -> Vec<Finding> {
    let Unbound { verdict, denied_on, held, has_other_nodes, refused } = unbound;
    let explain = |machine: &str| around.suggest.own(&["explain", machine]);
    let mut findings = Vec::new();
    if verdict.is_none() {
        findings.extend(skew::of_component(ComponentKind::KubeScheduler, "places pods", around));
    }
    if let Some(node) = denied_on {
        let what = format!("The scheduler chose {node}, and the guard denied the bind because that node is held.");
        let remedy = "The scheduler tries again, and avoids the node once it is tainted. About the node:";
        findings.push(Finding::new(Cause::BindDenied, what, remedy).run(explain(node)));
    }
    // Until a scheduler says that they are full, the other nodes may yet take it.
    let has_nowhere_to_go = denied_on.is_none() && (verdict.is_some() || !has_other_nodes);
    if let Some(first) = held.first().filter(|_| has_nowhere_to_go) {
        let others =
            if *has_other_nodes { "The scheduler found no room on the others" } else { "No other node suits it" };
        let what = format!("It could run on {}. {others}.", naming(first, held.len(), "held node"));
        let remedy = "It can be scheduled after a release. To see what that takes:";
        findings.push(Finding::new(Cause::WaitingForHeldNodes, what, remedy).run(explain(first)));
    }
    if let Some(first) = refused.first().filter(|_| has_nowhere_to_go) {
        let what = format!("The guard is refusing {}.", naming(first, refused.len(), "new machine"));
        let remedy = "An autoscaler may have been adding a node for this pod. To see what would end the refusal:";
        findings.push(Finding::new(Cause::WaitingForRefusedMachines, what, remedy).run(explain(first)));
    }
    if findings.is_empty() {
        let finding = match verdict {
            Some(_) => Finding::new(
                Cause::Unschedulable,
                "The scheduler has found no node for it, and no held node would suit it.",
                "Read its Events:",
            ),
            None => Finding::new(
                Cause::NotScheduledYet,
                "No scheduler has tried to place it yet.",
                "If that lasts, check that the scheduler that it names is running.",
            ),
        };
        findings.push(finding.run(describe));
    }
    findings
}
