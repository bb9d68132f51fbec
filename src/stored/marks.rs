//! Between a Node's JSON and the guard's marks: the one patch builder for the webhook, the controller and `uninstall`.

use json_patch::{AddOperation, Patch, PatchOperation, RemoveOperation, ReplaceOperation, jsonptr::PointerBuf};
use serde_json::{Value, json};

use crate::policy::nodes::{HoldKind, Marks, NO_SCHEDULE, Taint};

pub const HELD_LABEL: &str = "kube-skew-guard/held";
pub const REASON_ANNOTATION: &str = "kube-skew-guard/reason";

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
pub fn find_taint(taints: &[Taint], has_label: bool) -> (Option<Taint>, Vec<usize>) {
    let mut ours: Vec<usize> = (0..taints.len()).filter(|position| Taint::is_ours(&taints[*position].key)).collect();
    if ours.is_empty() && has_label {
        ours.extend(taints.iter().position(is_under_a_custom_prefix));
    }
    ours.sort_by_key(|position| !taints[*position].keeps_pods_off());
    (ours.first().map(|position| taints[*position].clone()), ours)
}

/// As releases up to 0.3.0 wrote it for `--taint-prefix`.
fn is_under_a_custom_prefix(Taint { key, value, effect }: &Taint) -> bool {
    let is_a_hold = [HoldKind::Join, HoldKind::Running].iter().any(|kind| kind.as_str() == value);
    key.ends_with("/kubelet-version-skew") && is_a_hold && effect == NO_SCHEDULE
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
    fn missing_parents_are_made() {
        for node in [json!({ "metadata": {} }), json!({ "metadata": { "labels": null }, "spec": { "taints": null } })] {
            with_marks(&node, &marked(34, HoldKind::Join).marks);
        }
    }

    #[test]
    fn a_release_removes_the_guards_three_keys_and_nobody_elses_taint() {
        let taint = |prefix: &str| json!({ "key": format!("{prefix}/kubelet-version-skew"), "value": "running", "effect": "NoSchedule" });
        let prefixes = [
            "readiness.k8s.io",
            "example.com",
            "startup-taint.cluster-autoscaler.kubernetes.io",
            "status-taint.cluster-autoscaler.kubernetes.io",
        ];
        let node =
            json!({ "metadata": { "labels": { HELD_LABEL: "too-new" } }, "spec": { "taints": prefixes.map(taint) } });
        let released = with_marks(&node, &Marks::default());
        assert_eq!(released["spec"]["taints"], json!([taint("example.com")]));
    }

    #[test]
    fn a_hold_under_a_custom_prefix_is_taken_over_and_a_taint_that_no_release_wrote_is_not() {
        let taint =
            |value: &str| json!({ "key": "example.com/kubelet-version-skew", "value": value, "effect": "NoSchedule" });
        let node = |value| json!({ "metadata": { "labels": { HELD_LABEL: "too-new" } }, "spec": { "taints": [taint(value)] } });
        let wanted = marked(34, HoldKind::Running).marks;
        let taints_once_held = |value| with_marks(&node(value), &wanted)["spec"]["taints"].as_array().unwrap().len();
        assert_eq!([taints_once_held("running"), taints_once_held("theirs")], [1, 2]);
        assert_eq!(with_marks(&node("join"), &Marks::default())["spec"]["taints"], json!([]));
    }
}
