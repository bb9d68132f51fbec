//! Whether a pod may be put on a node.

use std::time::Duration;

use crate::policy::apiservers::Skew;

use super::decide::{Decision, Standing};
use crate::policy::{
    apiservers::View,
    nodes::{Node, Taint},
};

/// How long a node that is due to be held counts as tainted. After a denial the scheduler picks the
/// same node again, so denying binds to an untainted node for ever would starve pods.
pub const TAINT_PATIENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gate {
    Open,
    /// Open, but would be closed if the guard were enforcing.
    WouldClose,
    /// Open, because the taint has not come in time.
    Overdue,
    Closed {
        taint: Taint,
        /// Why the node is held, as a clause.
        why: String,
        skew: Option<Skew>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct PodToPlace {
    /// A mirror pod or a DaemonSet's. Installers such as kops wait for those before they go on upgrading.
    pub belongs_on_any_node: bool,
    pub tolerations: Vec<Toleration>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default)]
pub struct Toleration {
    pub key: String,
    pub operator: String,
    pub value: String,
    pub effect: String,
}

/// The taint that a node is due to get, if it has none yet.
pub fn awaited_taint<'a>(node: &Node, decision: &'a Decision) -> Option<&'a Taint> {
    decision.change.as_ref()?.taint.as_ref().filter(|_| !node.is_tainted())
}

/// `due_for` is how long the node has been waiting for its taint.
pub fn gate(node: &Node, decision: &Decision, view: &View, due_for: Duration) -> Gate {
    match decision.standing {
        Standing::Unenforced => return Gate::WouldClose,
        Standing::Held if view.window().is_some() => {}
        _ => return Gate::Open,
    }
    if awaited_taint(node, decision).is_some() && due_for >= TAINT_PATIENCE {
        return Gate::Overdue;
    }
    // The marks to come, so that a node is open from the moment its release is decided.
    let marks = decision.change.as_ref().unwrap_or(&node.marks);
    let Some(taint) = marks.taint.clone().filter(Taint::keeps_pods_off) else { return Gate::Open };
    let why = match &decision.reason {
        Some(reason) => reason.until("held"),
        None if node.minor.is_none() => "it stays held until its kubelet reports a version".to_owned(),
        None => "it is released once the guard has seen every apiserver for long enough".to_owned(),
    };
    Gate::Closed { taint, why, skew: decision.reason.as_ref().map(|reason| reason.skew) }
}

impl PodToPlace {
    pub fn may_pass(&self, taint: &Taint) -> bool {
        self.belongs_on_any_node || self.tolerations.iter().any(|toleration| toleration.tolerates(taint))
    }
}

impl Toleration {
    fn tolerates(&self, taint: &Taint) -> bool {
        let value_matches = match self.operator.as_str() {
            "Exists" => true,
            "" | "Equal" => self.value == taint.value,
            _ => false,
        };
        value_matches
            && (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{World, marked, window, worker},
        holds::decide::Phase,
        nodes::HoldKind,
    };

    fn gate_after(seconds: u64, world: &World, node: &Node) -> Gate {
        gate(node, &world.decide(node, Phase::Running), &world.view, Duration::from_secs(seconds))
    }

    #[test]
    fn a_node_due_to_be_held_is_closed_for_ten_seconds_and_a_tainted_one_for_good() {
        let world = World::settled(&[33]);
        assert!(matches!(gate_after(9, &world, &worker(34)), Gate::Closed { .. }));
        assert_eq!(gate_after(10, &world, &worker(34)), Gate::Overdue);
        assert!(matches!(gate_after(999, &world, &marked(34, HoldKind::Join)), Gate::Closed { .. }));
    }

    #[test]
    fn nothing_is_denied_when_blind_released_spared_or_paused() {
        let held = marked(34, HoldKind::Join);
        assert_eq!(gate_after(0, &World::blind(), &held), Gate::Open);
        assert_eq!(gate_after(0, &World::settled(&[34]), &held), Gate::Open);
        assert_eq!(gate_after(0, &World::settled(&[33]).with_nodes(&[worker(34)]), &worker(34)), Gate::Open);
        assert_eq!(gate_after(0, &World { paused: true, ..World::settled(&[33]) }, &held), Gate::WouldClose);
    }

    #[test]
    fn tolerations_match_as_in_the_scheduler() {
        let taint = Taint { key: "k".into(), value: "join".into(), effect: "NoSchedule".into() };
        for ([key, operator, value, effect], expected) in [
            (["", "Exists", "", ""], true),
            (["k", "Exists", "", "NoSchedule"], true),
            (["k", "", "join", ""], true),
            (["k", "Equal", "running", ""], false),
            (["", "Exists", "", "NoExecute"], false),
            (["other", "Exists", "", ""], false),
        ] {
            let toleration =
                Toleration { key: key.into(), operator: operator.into(), value: value.into(), effect: effect.into() };
            let pod = PodToPlace { tolerations: vec![toleration], ..PodToPlace::default() };
            assert_eq!(pod.may_pass(&taint), expected, "{pod:?}");
        }
    }

    #[test]
    fn a_held_node_that_is_not_outside_says_what_its_release_waits_for() {
        let (held, settling) = (marked(33, HoldKind::Join), View::Settling(window(&[33])));
        let world = World { view: settling, ..World::settled(&[33]) };
        for (minor, awaited) in [(held.minor, "seen every apiserver"), (None, "reports a version")] {
            let gate = gate_after(0, &world, &Node { minor, ..held.clone() });
            assert!(matches!(&gate, Gate::Closed { why, .. } if why.contains(awaited)), "{gate:?}");
        }
    }
}
