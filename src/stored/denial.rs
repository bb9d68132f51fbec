//! The denial of a bind. The scheduler stores it in the pod's condition, where `explain` finds it.

use crate::{
    api::names::GUARD,
    policy::{apiservers::Skew, nodes::Taint},
};

const IS_HELD: &str = " is held: ";

pub fn fact(node: &str, why: &str) -> String {
    format!("node {node}{IS_HELD}{why}")
}

/// The fact, and the way in for a pod that is meant to mend the node.
pub fn message(fact: &str, taint: &Taint, skew: Option<Skew>) -> String {
    let drain = if skew == Some(Skew::TooOld) { " Drain the node before you upgrade its kubelet." } else { "" };
    format!("{fact}. A node shell or an upgrade Job gets in with the toleration {}.{drain}", toleration(taint))
}

/// As YAML, for a pod's `tolerations`.
pub fn toleration(taint: &Taint) -> String {
    format!("{{key: {}, operator: Exists}}", taint.key)
}

/// The node that a denial names, if the scheduler's message quotes one.
pub fn denied_node(message: &str) -> Option<String> {
    let (before, _) = message.split_once(IS_HELD).filter(|_| message.contains(GUARD))?;
    before.rsplit(' ').next().map(str::to_owned)
}
