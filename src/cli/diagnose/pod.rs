//! Whether a pod is Pending because of the guard.

use super::{Cause, Finding, Suspect};
use crate::{
    cli::remedy::{Adviser, Remedy},
    policy::{
        holds::Reason,
        nodes::{Health, Node, Taint},
    },
    stored::denial::toleration,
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
        /// The node is held or cordoned.
        closed: bool,
    },
    Gated(Vec<String>),
    Unbound(Box<Unbound>),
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
    /// It asks for one node by name, as a node shell or an upgrade Job does, and that has this taint of the guard's.
    pub pinned_under: Option<Taint>,
    pub halt: Option<Halt>,
    pub scheduler: Option<Suspect>,
    /// The scheduler that it asks for, unless that is the default one.
    pub own_scheduler: Option<String>,
}

/// Holds have made so many nodes unready, to cluster-autoscaler, that it stops scaling every pool.
#[derive(Clone, Copy, Debug)]
pub struct Halt {
    held: usize,
    nodes: usize,
}

impl Halt {
    /// By its defaults: more than 3 nodes, and more than 45% of them. It counts a node held at join as unready.
    pub fn of(nodes: &[&Node]) -> Option<Self> {
        let halts = |unready: usize| unready > 3 && unready * 100 > nodes.len() * 45;
        let held = nodes.iter().filter(|node| node.is_held_at_join()).count();
        let unready = nodes.iter().filter(|node| !node.is_held_at_join() && node.health != Health::Ready).count();
        (halts(held) || (halts(held + unready) && !halts(unready))).then_some(Self { held, nodes: nodes.len() })
    }
}

/// `None` when it may be: a refused machine's size is not known, nor whether an autoscaler runs.
pub fn guard_is_the_cause(findings: &[Finding]) -> Option<bool> {
    match findings.first().map(|finding| finding.cause) {
        Some(Cause::WaitingForHeldNodes | Cause::BindDenied) => Some(true),
        Some(Cause::WaitingForRefusedMachines | Cause::AutoscalerHalted) => None,
        _ => Some(false),
    }
}

pub fn diagnose(namespace: &str, name: &str, state: &PodState, adviser: Adviser<'_>) -> Vec<Finding> {
    let describe = adviser.suggest.kubectl(&["describe", "pod", "-n", namespace, name]);
    match state {
        PodState::Started => Vec::new(),
        PodState::Bound { node, waiting, skew: Some(reason), closed } => {
            let what = format!("It has not started ({waiting}) on {node}, whose {reason}.");
            let next = if *closed { "will go elsewhere" } else { "may land there too, as the node is not held" };
            let remedy = format!(
                "The guard evicts nothing. If a controller will make the pod again, delete it; the new one {next}. \
                 About the node:"
            );
            vec![Finding::new(Cause::OnSkewedNode, what, remedy).run(adviser.suggest.own(&["explain", node]))]
        }
        PodState::Bound { node, waiting, skew: None, .. } => {
            let what = format!("It has not started ({waiting}) on {node}, where no skew is in sight.");
            vec![Finding::new(Cause::NotStarted, what, "Read its Events:").run(describe)]
        }
        PodState::Gated(gates) => {
            let what = format!("No scheduler looks at it while it has scheduling gates: {}.", gates.join(", "));
            vec![Finding::new(Cause::SchedulingGated, what, "Ask the controller that added them.")]
        }
        PodState::Unbound(unbound) => of_unbound(unbound, describe, adviser),
    }
}

fn naming(first: &str, number: usize, noun: &str) -> String {
    if number == 1 { format!("the {noun} {first}") } else { format!("{}, such as {first}", count(number, noun)) }
}

fn of_unbound(unbound: &Unbound, describe: String, adviser: Adviser<'_>) -> Vec<Finding> {
    let Unbound { verdict, denied_on, held, has_other_nodes, refused, pinned_under, halt, scheduler, own_scheduler } =
        unbound;
    let explain = |machine: &str| adviser.suggest.own(&["explain", machine]);
    let mut findings = Vec::new();
    findings.extend(scheduler.as_ref().map(|scheduler| scheduler.finding("places pods", adviser)));
    let about_the_node = |node: &str, otherwise: &str| {
        match pinned_under {
            Some(taint) => Remedy::new(format!(
                "It asks for that node by name. If it is a node shell or an upgrade Job, give it the toleration {}. \
             Drain a node that is too old before you upgrade it. About the node:",
                toleration(taint)
            )),
            None => Remedy::new(otherwise),
        }
        .run(explain(node))
    };
    if let Some(node) = denied_on {
        let what = format!("The scheduler chose {node}, and the guard denied the bind because that node is held.");
        let remedy = "The scheduler tries again, and avoids the node once it is tainted. About the node:";
        findings.push(Finding::new(Cause::BindDenied, what, about_the_node(node, remedy)));
    }
    // Until a scheduler says that they are full, the other nodes may yet take it.
    let has_nowhere_to_go = denied_on.is_none() && (verdict.is_some() || !has_other_nodes);
    if let Some(first) = held.first().filter(|_| has_nowhere_to_go) {
        let others =
            if *has_other_nodes { "The scheduler found no room on the others" } else { "No other node suits it" };
        let what = format!("It could run on {}. {others}.", naming(first, held.len(), "held node"));
        let remedy = "It can be scheduled after a release. To see what that takes:";
        findings.push(Finding::new(Cause::WaitingForHeldNodes, what, about_the_node(first, remedy)));
    }
    if let Some(first) = refused.first().filter(|_| has_nowhere_to_go) {
        let what = format!("The guard is refusing {}.", naming(first, refused.len(), "new machine"));
        let remedy = "An autoscaler may have been adding a node for this pod. To see what would end the refusal:";
        findings.push(Finding::new(Cause::WaitingForRefusedMachines, what, remedy).run(explain(first)));
    }
    if let Some(Halt { held, nodes }) = halt.filter(|_| verdict.is_some() && denied_on.is_none()) {
        let what = format!(
            "{held} of {nodes} nodes are held since they joined. If cluster-autoscaler runs here, it counts them as \
             unready, and about 18 minutes after they joined it stops adding nodes to any pool."
        );
        findings.push(Finding::new(Cause::AutoscalerHalted, what, adviser.for_halt()));
    }
    if findings.is_empty() {
        let finding = match (verdict, own_scheduler) {
            (Some(_), _) => Finding::new(
                Cause::Unschedulable,
                "The scheduler has found no node for it, and no held node would suit it.",
                "Read its Events:",
            ),
            // Such a scheduler may have tried, and keep its reasons elsewhere.
            (None, Some(name)) => Finding::new(
                Cause::NotScheduledYet,
                format!(
                    "It asks for the scheduler {name}, which has not placed it and has given no reason on the pod."
                ),
                format!("Check that {name} is running, and read its log and the pod's Events:"),
            ),
            (None, None) => Finding::new(
                Cause::NotScheduledYet,
                "The default scheduler has not tried to place it yet.",
                "If that lasts, check that kube-scheduler is running.",
            ),
        };
        findings.push(finding.run(describe));
    }
    findings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{marked, worker},
        nodes::HoldKind,
    };

    #[test]
    fn holds_halt_cluster_autoscaler_past_three_nodes_and_45_percent() {
        for (good, held, unready, expected) in
            [(5, 6, 0, true), (11, 9, 0, false), (0, 3, 0, false), (4, 2, 2, true), (2, 1, 6, false)]
        {
            let dead = Node { health: Health::Silent, ..worker(33) };
            let nodes = [vec![worker(33); good], vec![marked(34, HoldKind::Join); held], vec![dead; unready]].concat();
            assert_eq!(Halt::of(&nodes.iter().collect::<Vec<_>>()).is_some(), expected, "{good} {held} {unready}");
        }
    }
}
