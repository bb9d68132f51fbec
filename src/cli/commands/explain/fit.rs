//! Whether a Node would suit a pod if the guard did not hold it: the scheduler's filters that need no other pod.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::{Container, Node, NodeSelectorRequirement, NodeSelectorTerm, PodSpec},
    apimachinery::pkg::api::resource::Quantity,
};
use kube::ResourceExt;

use super::reads::taints_of;
use crate::{
    cli::diagnose::taints::CORDON_TAINT,
    policy::{
        holds::{Toleration, bind},
        nodes::{NO_SCHEDULE, Taint},
    },
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fit {
    Suits,
    /// Only the guard's taint keeps the pod off.
    Held,
    Unsuited,
}

pub fn fit(pod: &PodSpec, node: &Node) -> Fit {
    let is_cordoned = node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true));
    let cordon =
        is_cordoned.then(|| Taint { key: CORDON_TAINT.into(), value: String::new(), effect: NO_SCHEDULE.into() });
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    let tolerations = pod.tolerations.iter().flatten().map(|toleration| Toleration {
        key: text(&toleration.key),
        operator: text(&toleration.operator),
        value: text(&toleration.value),
        effect: text(&toleration.effect),
    });
    let tolerant = bind::PodToPlace { tolerations: tolerations.collect(), ..bind::PodToPlace::default() };
    let (ours, others): (Vec<Taint>, Vec<Taint>) = taints_of(node)
        .into_iter()
        .chain(cordon)
        .filter(|taint| taint.keeps_pods_off() && !tolerant.may_pass(taint))
        .partition(|taint| Taint::is_ours(&taint.key));
    if !others.is_empty() || !is_selected(pod, node) || !is_large_enough(pod, node) {
        Fit::Unsuited
    } else if ours.is_empty() {
        Fit::Suits
    } else {
        Fit::Held
    }
}

fn is_selected(pod: &PodSpec, node: &Node) -> bool {
    let labels = node.labels();
    let matches = |term: &NodeSelectorTerm| {
        let (expressions, fields) = (term.match_expressions.iter().flatten(), term.match_fields.iter().flatten());
        // The only field that a term may name is the Node's name.
        let mut results = (expressions.map(|rule| holds(rule, labels.get(&rule.key))))
            .chain(fields.map(|rule| holds(rule, node.metadata.name.as_ref())))
            .peekable();
        results.peek().is_some() && results.all(|holds| holds)
    };
    pod.node_selector.iter().flatten().all(|(key, value)| labels.get(key) == Some(value))
        && required_terms(pod).is_none_or(|terms| terms.iter().any(matches))
}

/// A node must match one of them.
fn required_terms(pod: &PodSpec) -> Option<&[NodeSelectorTerm]> {
    let affinity = pod.affinity.as_ref()?.node_affinity.as_ref()?;
    Some(&affinity.required_during_scheduling_ignored_during_execution.as_ref()?.node_selector_terms)
}

/// The values of which a node must have one, under a label or a field that `is_key` picks. `None` if any will do.
pub fn wanted_values(pod: &PodSpec, is_key: impl Fn(&str) -> bool) -> Option<Vec<String>> {
    let selected = pod.node_selector.iter().flatten().filter(|(key, _)| is_key(key));
    let selected: Vec<String> = selected.map(|(_, value)| value.clone()).collect();
    if !selected.is_empty() {
        return Some(selected);
    }
    let of_term = |term: &NodeSelectorTerm| {
        let mut rules = term.match_expressions.iter().chain(&term.match_fields).flatten();
        rules.find(|rule| rule.operator == "In" && is_key(&rule.key))?.values.clone()
    };
    Some(required_terms(pod)?.iter().map(of_term).collect::<Option<Vec<_>>>()?.concat())
}

fn holds(rule: &NodeSelectorRequirement, value: Option<&String>) -> bool {
    let values = rule.values.as_deref().unwrap_or_default();
    let number = |text: Option<&String>| text?.parse::<i64>().ok();
    let numbers = number(value).zip(number(values.first()));
    match rule.operator.as_str() {
        "In" => value.is_some_and(|value| values.contains(value)),
        "NotIn" => value.is_none_or(|value| !values.contains(value)),
        "Exists" => value.is_some(),
        "DoesNotExist" => value.is_none(),
        "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
        "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
        _ => false,
    }
}

/// When empty, which a held node nearly is.
fn is_large_enough(pod: &PodSpec, node: &Node) -> bool {
    fn requests(container: &Container) -> impl Iterator<Item = (&String, f64)> {
        let requests = container.resources.iter().flat_map(|resources| resources.requests.iter().flatten());
        requests.map(|(resource, quantity)| (resource, amount(quantity).unwrap_or_default()))
    }
    let mut together: BTreeMap<&String, f64> = BTreeMap::new();
    for (resource, amount) in pod.containers.iter().flat_map(requests) {
        *together.entry(resource).or_default() += amount;
    }
    let allocatable = node.status.as_ref().and_then(|status| status.allocatable.as_ref());
    let has = |resource: &String| allocatable.and_then(|all| amount(all.get(resource)?)).unwrap_or_default();
    // The margin is for rounding: 0.1 + 0.2 must fit in 0.3.
    (together.into_iter().chain(pod.init_containers.iter().flatten().flat_map(requests)))
        .all(|(resource, wanted)| wanted <= has(resource) * (1.0 + 1e-12))
}

fn amount(Quantity(text): &Quantity) -> Option<f64> {
    let digits = text.trim_end_matches(char::is_alphabetic);
    let power =
        |suffix: &str| (1..).zip(["K", "M", "G", "T", "P", "E"]).find(|(_, known)| known.eq_ignore_ascii_case(suffix));
    let scale = match &text[digits.len()..] {
        "" => 1.0,
        "m" => 1e-3,
        "u" => 1e-6,
        "n" => 1e-9,
        suffix => match suffix.strip_suffix('i') {
            Some(binary) => 1024_f64.powi(power(binary)?.0),
            None => 1000_f64.powi(power(suffix)?.0),
        },
    };
    Some(digits.parse::<f64>().ok()? * scale)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn fit_on_held_node(pod: Value, other_taints: &[&str]) -> Fit {
        let keys = other_taints.iter().chain(&["status-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew"]);
        let node = json!({
            "metadata": { "name": "n", "labels": { "pool": "gpu", "cores": "4" } },
            "spec": { "taints": keys.map(|key| json!({ "key": key, "effect": "NoSchedule" })).collect::<Vec<_>>() },
            "status": { "allocatable": { "cpu": "300m", "memory": "1Gi" } },
        });
        fit(&serde_json::from_value(pod).unwrap(), &serde_json::from_value(node).unwrap())
    }

    #[test]
    fn a_held_node_counts_only_if_the_pod_could_otherwise_use_it() {
        let tolerating = |key: &str| json!({ "tolerations": [{ "key": key, "operator": "Exists" }] });
        assert_eq!(fit_on_held_node(json!({ "nodeSelector": { "pool": "gpu" } }), &[]), Fit::Held);
        assert_eq!(fit_on_held_node(json!({ "nodeSelector": { "pool": "web" } }), &[]), Fit::Unsuited);
        assert_eq!(fit_on_held_node(json!({}), &["gpu"]), Fit::Unsuited);
        assert_eq!(fit_on_held_node(tolerating("gpu"), &["gpu"]), Fit::Held);
        assert_eq!(fit_on_held_node(tolerating(""), &["gpu"]), Fit::Suits);
    }

    #[test]
    fn one_term_of_a_node_affinity_must_hold_whole() {
        let rule = |key, operator, value| json!({ "key": key, "operator": operator, "values": [value] });
        for (terms, expected) in [
            (json!([{ "matchExpressions": [rule("pool", "In", "gpu"), rule("cores", "Gt", "3")] }]), Fit::Held),
            (json!([{ "matchExpressions": [rule("pool", "In", "gpu"), rule("cores", "Lt", "4")] }]), Fit::Unsuited),
            (json!([{}, { "matchExpressions": [rule("zone", "NotIn", "a")] }]), Fit::Held),
            (json!([{ "matchFields": [rule("metadata.name", "In", "other")] }]), Fit::Unsuited),
            (json!([{}]), Fit::Unsuited),
        ] {
            let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } });
            assert_eq!(fit_on_held_node(json!({ "affinity": { "nodeAffinity": required } }), &[]), expected, "{terms}");
        }
    }

    #[test]
    fn a_pod_is_bound_to_some_pools_only_if_every_term_names_them() {
        let term = |key, operator, value| json!({ "matchExpressions": [{ "key": key, "operator": operator, "values": [value] }] });
        for (terms, expected) in [
            (json!([term("pool", "In", "a"), term("pool", "In", "b")]), Some("a b")),
            (json!([term("pool", "In", "a"), term("zone", "In", "b")]), None),
            (json!([term("pool", "NotIn", "a")]), None),
        ] {
            let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": terms } });
            let pod = serde_json::from_value(json!({ "affinity": { "nodeAffinity": required } })).unwrap();
            assert_eq!(wanted_values(&pod, |key| key == "pool").map(|pools| pools.join(" ")).as_deref(), expected);
        }
    }

    #[test]
    fn the_containers_requests_must_fit_together() {
        for (resource, amounts, expected) in [
            ("cpu", ["100m", "0.2"], Fit::Held),
            ("cpu", ["101m", "0.2"], Fit::Unsuited),
            ("memory", ["512Mi", "536870k"], Fit::Held),
            ("memory", ["512Mi", "537e6"], Fit::Unsuited),
            ("example.com/gpu", ["1", "0"], Fit::Unsuited),
        ] {
            let containers = amounts.map(|amount| json!({ "resources": { "requests": { resource: amount } } }));
            assert_eq!(fit_on_held_node(json!({ "containers": containers }), &[]), expected, "{amounts:?}");
        }
    }
}
