//! The steps that take a cluster to a version without leaving the skew policy on the way.

use std::collections::BTreeSet;

use serde::Serialize;

use super::{KubeletGroups, control_plane_at};
use crate::{
    cli::suggest::Suggest,
    policy::{
        apiservers::Window,
        components::{Component, ComponentKind},
        version::Minor,
    },
};

/// Keeps the plan for an absurd target short.
pub const MAX_HOPS: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Step {
    RaiseMaxLag { lag: u16 },
    MoveComponent { component: ComponentKind, from: Minor, to: Minor },
    MoveKubelets { pool: String, from: Minor, to: Minor },
    MoveApiservers { from: Minor, to: Minor },
    RepeatUpTo { to: Minor },
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part<'a> {
    Component(ComponentKind),
    Kubelets(&'a str),
}

impl Step {
    pub fn describe(&self, suggest: &Suggest) -> String {
        match self {
            Self::RaiseMaxLag { lag } => {
                format!("raise --max-lag to {lag}: at 0, no kubelet suits the apiservers both before and after a step")
            }
            Self::MoveComponent { component, from, to } => format!("move {} from {from} to {to}", component.as_str()),
            Self::MoveKubelets { pool, from, to } => format!("move the kubelets of {pool} from {from} to {to}"),
            Self::MoveApiservers { from, to } if to < from => {
                let wait = suggest.own(&["wait", "--version", &to.to_string(), "--exact"]);
                format!("move every apiserver back to {to}, then run `{wait}`")
            }
            Self::MoveApiservers { to, .. } => {
                let wait = suggest.own(&["wait", "--version", &to.to_string()]);
                format!("move every apiserver to {to}, then run `{wait}`")
            }
            Self::RepeatUpTo { to } => format!("go on in the same way up to {to}"),
        }
    }
}

/// One minor at a time. Before each hop, whatever would fall outside moves to a version that suits both sides of it.
pub fn plan(
    (oldest, newest): (Minor, Minor),
    target: Minor,
    pools: &KubeletGroups,
    components: &BTreeSet<Component>,
    mut max_lag: Option<u16>,
) -> Vec<Step> {
    let kubelets = pools.keys().map(|(pool, minor)| (Part::Kubelets(pool), *minor));
    let others = components.iter().map(|component| (Part::Component(component.kind), component.minor));
    let mut parts: BTreeSet<(Part<'_>, Minor)> = kubelets.chain(others).collect();
    let mut steps = Vec::new();
    let mut at = if target > oldest { oldest } else { newest };
    if max_lag == Some(0) && target != at && pools.keys().any(|(_, minor)| *minor != target) {
        steps.push(Step::RaiseMaxLag { lag: 1 });
        max_lag = Some(1);
    }
    for _ in 0..MAX_HOPS {
        let hop = if target > at { at.next() } else { target.max(at.back(1)) };
        let after = control_plane_at(hop);
        let mut moved = BTreeSet::new();
        for (part, from) in parts {
            let range = match part {
                Part::Component(kind) => kind.range(&after),
                Part::Kubelets(_) => Window::of(&after, max_lag).map(|window| (window.min, window.max)),
            };
            let to = match range {
                Some((min, _)) if from < min => at.min(hop),
                // What is ahead of this hop but not of the target is waiting for the control plane.
                Some((_, max)) if from > max && from > target => max.max(target),
                _ => from,
            };
            steps.extend((to != from).then(|| match part {
                Part::Component(component) => Step::MoveComponent { component, from, to },
                Part::Kubelets(pool) => Step::MoveKubelets { pool: pool.to_owned(), from, to },
            }));
            moved.insert((part, to));
        }
        parts = moved;
        if hop != at {
            steps.push(Step::MoveApiservers { from: at, to: hop });
        }
        at = hop;
        if at == target {
            return steps;
        }
    }
    steps.push(Step::RepeatUpTo { to: target });
    steps
}
