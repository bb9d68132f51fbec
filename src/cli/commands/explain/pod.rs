//! `explain pod/NAMESPACE/NAME`: is this pod Pending because of the guard?

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    Explanation,
    fit::{Fit, fit, wanted_values},
    reads::{leader, why_waiting},
};
use crate::{
    api::{
        Client, OrAbsent,
        follow::{Query, list},
        names,
    },
    cli::{
        Answer, Cluster,
        diagnose::{
            Suspect,
            pod::{Halt, PodState, Unbound, diagnose, guard_is_the_cause},
        },
        finding::{Finding, Read},
        output::{BOLD, Cell, GOOD, Page},
        question::Question,
        remedy::Adviser,
        survey::{Survey, inventory},
    },
    policy::{
        components::ComponentKind,
        nodes::{Node, POOL_LABELS, Role},
    },
    stored::{denial::denied_node, refusals::Refusal},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Pod {
    namespace: String,
    name: String,
    phase: Option<String>,
    node: Option<String>,
    scheduler_message: Option<String>,
    /// Null when it may be.
    guard_is_the_cause: Option<bool>,
    /// Those that would suit it but for the guard's taint.
    held_nodes: Vec<String>,
}

pub async fn explain(
    cluster: &Cluster,
    (namespace, name): (&str, &str),
    mut survey: Survey,
    question: &Question,
) -> Result<Answer> {
    let pod = cluster.client.get::<core::Pod>(&names::object::<core::Pod>(Some(namespace), name)).await.or_absent()?;
    let pod = pod.with_context(|| format!("there is no pod {name} in namespace {namespace}"))?;
    let spec = pod.spec.clone().unwrap_or_default();
    let node = spec.node_name.clone().filter(|node| !node.is_empty());
    let machine = node.as_ref().and_then(|node| survey.node(node)).filter(|machine| machine.role != Role::Virtual);
    let skew = machine.and_then(|machine| survey.plane.skew_of(machine));
    let closed = machine.is_some_and(|machine| machine.is_tainted() || machine.cordoned);
    let gates: Vec<String> = spec.scheduling_gates.iter().flatten().map(|gate| gate.name.clone()).collect();
    let state = match (why_waiting(&pod), node.clone()) {
        (None, node) => {
            let remark = node.zip(skew).map(|(node, reason)| format!("on its node {node}, {reason}"));
            survey.plane.findings.extend(remark.map(Finding::remark));
            PodState::Started
        }
        (Some(waiting), Some(node)) => PodState::Bound { node, waiting, skew, closed },
        (Some(_), None) if !gates.is_empty() => PodState::Gated(gates),
        (Some(_), None) => PodState::Unbound(Box::new(unbound(&cluster.client, &pod, &spec, &mut survey).await?)),
    };
    let findings = diagnose(namespace, name, &state, Adviser::new(&survey, &cluster.suggest));
    let Unbound { verdict, held, .. } =
        if let PodState::Unbound(unbound) = state { *unbound } else { Unbound::default() };
    let pod = Pod {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        phase: pod.status.and_then(|status| status.phase),
        node,
        scheduler_message: verdict,
        guard_is_the_cause: guard_is_the_cause(&findings),
        held_nodes: held,
    };
    Explanation::new(pod, findings, &survey, question.strictness).conclude(cluster, question.format, render)
}

async fn unbound(client: &Client, pod: &core::Pod, spec: &core::PodSpec, survey: &mut Survey) -> Result<Unbound> {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let failure = conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let verdict = failure.map(|failure| failure.message.clone().unwrap_or_default());
    let fits = list(client, &Query::all::<core::Node>(None), |node: core::Node| (node.name_any(), fit(spec, &node)))
        .await
        .context("cannot tell without the Nodes")?;
    let refusals = survey.plane.take(inventory::refusals(client).await, Read::Refusals, "refused joins");
    let own_scheduler = spec.scheduler_name.clone().filter(|name| name != "default-scheduler");
    let mut scheduler = None;
    if verdict.is_none() && own_scheduler.is_none() {
        let holder = leader(client, ComponentKind::KubeScheduler, &mut survey.plane).await;
        scheduler = Suspect::find(ComponentKind::KubeScheduler, holder.as_deref(), survey);
    }
    let held: Vec<String> = fits.iter().filter(|(_, fit)| *fit == Fit::Held).map(|(name, _)| name.clone()).collect();
    let names = wanted_values(spec, |key| matches!(key, "metadata.name" | "kubernetes.io/hostname"));
    // No new machine is of use to a pod that names its node.
    let is_pinned = names.is_some_and(|names| names.len() == 1);
    let pinned_to = held.first().filter(|_| is_pinned);
    Ok(Unbound {
        denied_on: verdict.as_deref().and_then(denied_node),
        verdict,
        has_other_nodes: fits.iter().any(|(_, fit)| *fit == Fit::Suits),
        refused: if is_pinned { Vec::new() } else { likeliest(spec, &refusals, &fits, survey) },
        pinned_under: pinned_to.and_then(|name| survey.node(name)?.marks.taint.clone()),
        held,
        halt: Halt::of(&survey.nodes().collect::<Vec<_>>()).filter(|_| !is_pinned),
        scheduler,
        own_scheduler,
    })
}

/// The refused machines that are likeliest to have been meant for this pod. Their pool is the only label that is known.
fn likeliest(spec: &core::PodSpec, refusals: &[Refusal], fits: &[(String, Fit)], survey: &Survey) -> Vec<String> {
    let wanted_by_name = wanted_values(spec, |key| match &survey.plane.policy.pool_label {
        Some(label) => label == key,
        None => POOL_LABELS.iter().any(|(label, _)| *label == key && key != "pool"),
    });
    let wanted_by_bare_label = wanted_values(spec, |key| key == "pool");
    let suited = fits.iter().filter(|(_, fit)| *fit != Fit::Unsuited);
    let suited_pools: BTreeSet<&String> = suited.filter_map(|(name, _)| survey.node(name)?.pool.as_ref()).collect();
    let (mut likely, mut possible) = (Vec::new(), Vec::new());
    for Node { name, pool, provisioner, .. } in survey.refused(refusals) {
        let is_wanted =
            |pool| [&wanted_by_name, &wanted_by_bare_label].into_iter().flatten().any(|all| all.contains(pool));
        // A provisioner's name for a pool says nothing of the bare label that its machines have.
        let is_named_by_what_it_selects =
            wanted_by_name.is_some() || (wanted_by_bare_label.is_some() && provisioner.is_none());
        match &pool {
            Some(pool) if is_wanted(pool) || suited_pools.contains(pool) => likely.push(name),
            Some(_) if is_named_by_what_it_selects => {}
            // kops and Cluster API label a Node with its pool only after it has registered.
            _ => possible.push(name),
        }
    }
    if likely.is_empty() { possible } else { likely }
}

fn render(explanation: &Explanation<Pod>) -> Page {
    let report = &explanation.subject;
    let phase = report.phase.as_deref().unwrap_or("Unknown");
    let place = report.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let mut page = Page::of(Cell::styled(BOLD, format!("pod {}/{} ({phase}{place})", report.namespace, report.name)));
    page.line(match (report.guard_is_the_cause, explanation.skew_is_the_cause) {
        _ if explanation.findings.is_empty() => Cell::styled(GOOD, "It is not waiting for a node, or to start."),
        (Some(true), _) => "Yes, the guard is keeping it Pending.".into(),
        (None, _) => "The guard may be keeping it Pending.".into(),
        (Some(false), true) => "The guard is not the cause, but version skew may be.".into(),
        (Some(false), false) => "The guard is not the cause, as far as can be seen.".into(),
    });
    explanation.show(&mut page, |page| {
        if let Some(message) = &report.scheduler_message {
            page.gap();
            page.line(format!("The scheduler says: {message}"));
        }
    });
    page
}
