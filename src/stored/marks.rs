//! Between a Node's JSON and the guard's marks: the one patch builder for the webhook, the controller and `uninstall`.

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, ReplaceOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use crate::policy::nodes::{HoldKind, Marks, Taint};

pub const HELD_LABEL: &str = "kube-skew-guard/held";
pub const REASON_ANNOTATION: &str = "kube-skew-guard/reason";
/// A key, a value and an effect, each at its longest.
const MAX_TAINT: usize = 317 + 63 + 16;

/// Where the marks are in one version of a Node, and which of their parents exist.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    pub has_spec: bool,
    pub has_taints: bool,
    pub has_labels: bool,
    pub has_annotations: bool,
    /// The positions of the guard's taints, the one that `Marks` holds first.
    pub ours: Vec<usize>,
}

pub fn read(taint: Option<Taint>, label: Option<&str>, reason: Option<String>) -> Marks {
    let reason_says_join = reason.as_ref().is_some_and(|reason| reason.contains(HoldKind::Join.wording()));
    Marks { taint, label: label.map(str::to_owned), reason, reason_says_join }
}

/// The guard's taint that does the most, and the positions of them all.
pub fn find_taint(taints: &[Taint]) -> (Option<Taint>, Vec<usize>) {
    // Anything longer is invalid, so it can only come from a forged review, and must not be echoed in a patch.
    let is_ours = |Taint { key, value, effect }: &Taint| {
        key.len() + value.len() + effect.len() <= MAX_TAINT && Taint::is_ours(key)
    };
    let mut ours: Vec<(usize, Taint)> = (taints.iter().enumerate().filter(|(_, taint)| is_ours(taint)))
        .map(|(position, taint)| (position, taint.clone()))
        .collect();
    ours.sort_by_key(|(_, taint)| !taint.keeps_pods_off());
    let positions = ours.iter().map(|(position, _)| *position).collect();
    (ours.into_iter().next().map(|(_, taint)| taint), positions)
}

/// Taints go by position, so that no one else's is ever rewritten. The positions hold for one version of
/// the Node only: give `resource_version` for a stored Node, and the apiserver refuses the patch for any other.
pub fn patch(layout: &Layout, current: &Marks, wanted: &Marks, resource_version: Option<&str>) -> Patch {
    let mut operations = Vec::new();
    if let Some(version) = resource_version {
        operations.push(replace(&["metadata", "resourceVersion"], json!(version)));
    }
    if wanted.taint != current.taint {
        operations.extend(taint_operations(layout, wanted.taint.as_ref()));
    }
    for (map, exists, key, current, wanted) in [
        ("labels", layout.has_labels, HELD_LABEL, &current.label, &wanted.label),
        ("annotations", layout.has_annotations, REASON_ANNOTATION, &current.reason, &wanted.reason),
    ] {
        operations.extend((wanted != current).then(|| match wanted {
            Some(value) if exists => add(&["metadata", map, key], json!(value)),
            Some(value) => add(&["metadata", map], json!({ key: value })),
            None => remove(&["metadata", map, key]),
        }));
    }
    Patch(operations)
}

fn taint_operations(layout: &Layout, wanted: Option<&Taint>) -> Vec<PatchOperation> {
    let Some(Taint { key, value, effect }) = wanted else {
        let mut positions = layout.ours.clone();
        positions.sort_unstable();
        return positions.iter().rev().map(|position| remove(&["spec", "taints", &position.to_string()])).collect();
    };
    let taint = json!({ "key": key, "value": value, "effect": effect });
    vec![match layout.ours.first() {
        Some(position) => replace(&["spec", "taints", &position.to_string()], taint),
        None if layout.has_taints => add(&["spec", "taints", "-"], taint),
        None if layout.has_spec => add(&["spec", "taints"], json!([taint])),
        None => add(&["spec"], json!({ "taints": [taint] })),
    }]
}

fn pointer(path: &[&str]) -> PointerBuf {
    PointerBuf::from_tokens(path.iter().copied())
}

fn add(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Add(AddOperation { path: pointer(path), value })
}

fn replace(path: &[&str], value: Value) -> PatchOperation {
    PatchOperation::Replace(ReplaceOperation { path: pointer(path), value })
}

fn remove(path: &[&str]) -> PatchOperation {
    PatchOperation::Remove(RemoveOperation { path: pointer(path) })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        policy::{fixtures::marked, settings::Policy},
        stored::node::{NodeObject, NodeRecord},
    };
    use serde::Deserialize;

    fn read(node: &Value) -> NodeRecord {
        NodeObject::deserialize(node).unwrap().trim(&Policy::default())
    }

    fn with_marks(node: &Value, wanted: &Marks) -> Value {
        let mut patched = node.clone();
        let record = read(node);
        json_patch::patch(&mut patched, &patch(&record.layout, &record.node.marks, wanted, None)).unwrap();
        assert_eq!(read(&patched).node.marks, *wanted);
        patched
    }

    #[test]
    fn holding_and_releasing_leaves_everything_else_as_it_was() {
        let node = json!({
            "metadata": { "labels": { "a": "b" }, "annotations": { "c": "d" } },
            "spec": { "taints": [{ "key": "e", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z" }] },
        });
        let held = with_marks(&node, &marked(34, HoldKind::Join).marks);
        let rewritten = with_marks(&held, &marked(29, HoldKind::Running).marks);
        assert_eq!(rewritten["spec"]["taints"].as_array().unwrap().len(), 2);
        assert_eq!(with_marks(&rewritten, &Marks::default()), node);
    }

    #[test]
    fn an_impossibly_long_taint_is_not_ours() {
        let taint =
            |prefix: usize| Taint { key: format!("{}/kubelet-version-skew", "a".repeat(prefix)), ..Taint::default() };
        assert_eq!(find_taint(&[taint(1000), taint(253)]).1, [1]);
    }

    #[test]
    fn missing_parents_are_made() {
        for node in [json!({ "metadata": {} }), json!({ "metadata": { "labels": null }, "spec": { "taints": null } })] {
            with_marks(&node, &marked(34, HoldKind::Join).marks);
        }
    }

    #[test]
    fn a_release_removes_every_taint_of_our_name_and_no_lookalike() {
        let taint = |key: &str, effect: &str| json!({ "key": key, "effect": effect });
        let lookalike = taint("a/not-kubelet-version-skew", "NoSchedule");
        let taints = [
            taint("kubelet-version-skew", "PreferNoSchedule"),
            lookalike.clone(),
            taint("a/kubelet-version-skew", "NoSchedule"),
        ];
        let released = with_marks(&json!({ "metadata": {}, "spec": { "taints": taints } }), &Marks::default());
        assert_eq!(released["spec"]["taints"], json!([lookalike]));
    }
}
