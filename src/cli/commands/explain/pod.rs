//! `explain pod/NAMESPACE/NAME`: is this pod Pending because of the guard?

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use serde::Serialize;

use super::{
    answer, diagnose_in,
    fit::{Fit, fit},
    reads::why_waiting,
    show_findings,
};
use crate::{
    api::{
        Client, OrAbsent,
        follow::{Query, list},
        names,
    },
    cli::{
        Answer, Cluster,
        caveats::{Caveats, Strict},
        diagnose::{
            Finding,
            pod::{PodState, Unbound, diagnose, guard_is_the_cause},
        },
        output::{BOLD, Cell, Format, GOOD, Page},
        survey::{Source, Survey, inventory},
    },
    policy::nodes::{Meaning, Role, meaning_of_label},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PodExplanation {
    namespace: String,
    name: String,
    phase: Option<String>,
    node: Option<String>,
    scheduler_message: Option<String>,
    /// Null when it may be.
    guard_is_the_cause: Option<bool>,
    skew_is_the_cause: bool,
    /// Those that would suit it but for the guard's taint.
    held_nodes: Vec<String>,
    findings: Vec<Finding>,
    source: Source,
    #[serde(flatten)]
    caveats: Caveats,
}

pub async fn explain(
    cluster: &Cluster,
    (namespace, name): (&str, &str),
    mut survey: Survey,
    strict: Strict,
    format: Format,
) -> Result<Answer> {
    let pod = cluster.client.get::<core::Pod>(&names::object::<core::Pod>(Some(namespace), name)).await.or_absent()?;
    let pod = pod.with_context(|| format!("there is no pod {name} in namespace {namespace}"))?;
    let spec = pod.spec.clone().unwrap_or_default();
    let node = spec.node_name.clone().filter(|node| !node.is_empty());
    let machine = node.as_ref().and_then(|node| survey.node(node)).filter(|machine| machine.role != Role::Virtual);
    let skew = machine.and_then(|machine| survey.plane.skew_of(machine));
    let gates: Vec<String> = spec.scheduling_gates.iter().flatten().map(|gate| gate.name.clone()).collect();
    let state = match (why_waiting(&pod), node.clone()) {
        (None, node) => {
            survey.plane.notes.extend(node.zip(skew).map(|(node, reason)| format!("on its node {node}, {reason}")));
            PodState::Started
        }
        (Some(waiting), Some(node)) => PodState::Bound { node, waiting, skew },
        (Some(_), None) if !gates.is_empty() => PodState::Gated(gates),
        (Some(_), None) => PodState::Unbound(unbound(&cluster.client, &pod, &spec, &mut survey).await?),
    };
    let findings = diagnose_in(&survey, &cluster.suggest, |around| diagnose(namespace, name, &state, around));
    let Unbound { verdict, held, .. } =
        if let PodState::Unbound(unbound) = state { unbound } else { Unbound::default() };
    let report = PodExplanation {
        namespace: namespace.to_owned(),
        name: name.to_owned(),
        phase: pod.status.and_then(|status| status.phase),
        node,
        scheduler_message: verdict,
        guard_is_the_cause: guard_is_the_cause(&findings),
        skew_is_the_cause: findings.iter().any(|finding| finding.cause.is_skew()),
        held_nodes: held,
        findings,
        source: survey.plane.source,
        caveats: Caveats::of(&survey, strict),
    };
    let answer = answer(&survey, &report.findings, &report.caveats);
    format.conclude(cluster, report, answer, render)
}

async fn unbound(client: &Client, pod: &core::Pod, spec: &core::PodSpec, survey: &mut Survey) -> Result<Unbound> {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    let failure = conditions.find(|condition| condition.type_ == "PodScheduled" && condition.status == "False");
    let verdict = failure.map(|failure| failure.message.clone().unwrap_or_default());
    let fits = list(client, &Query::all::<core::Node>(None), |node: core::Node| (node.name_any(), fit(spec, &node)))
        .await
        .context("cannot tell without the Nodes")?;
    // The pool is the only label that is known of a refused machine.
    let names_a_pool = |(key, value): &(&String, &String)| {
        survey.plane.policy.pool_label.as_ref() == Some(key)
            || matches!(meaning_of_label(key, value), Some(Meaning::WorkerOf(_) | Meaning::PoolOf(_) | Meaning::Pool))
    };
    let pools: Vec<&String> = spec.node_selector.iter().flatten().filter(names_a_pool).map(|(_, pool)| pool).collect();
    let refusals = survey.plane.or_note(inventory::refusals(client).await, "refused joins");
    let refused = refusals.iter().filter(|refusal| {
        survey.is_still_refused(refusal)
            && refusal.pool.as_ref().is_none_or(|pool| pools.is_empty() || pools.contains(&pool))
    });
    Ok(Unbound {
        denied_on: verdict.as_deref().and_then(denied_node),
        verdict,
        has_other_nodes: fits.iter().any(|(_, fit)| *fit == Fit::Suits),
        held: fits.into_iter().filter(|(_, fit)| *fit == Fit::Held).map(|(name, _)| name).collect(),
        refused: refused.map(|refusal| refusal.name.clone()).collect(),
    })
}

/// The scheduler quotes the webhook's denial, which begins "node NAME is held".
fn denied_node(message: &str) -> Option<String> {
    let (before, _) = message.split_once(" is held: ").filter(|_| message.contains(names::GUARD))?;
    before.rsplit(' ').next().map(str::to_owned)
}

fn render(report: &PodExplanation) -> Page {
    let phase = report.phase.as_deref().unwrap_or("Unknown");
    let place = report.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
    let mut page = Page::of(Cell::styled(BOLD, format!("pod {}/{} ({phase}{place})", report.namespace, report.name)));
    page.line(match (report.guard_is_the_cause, report.skew_is_the_cause) {
        _ if report.findings.is_empty() => Cell::styled(GOOD, "It is not waiting for a node, or to start."),
        (Some(true), _) => "Yes, the guard is keeping it Pending.".into(),
        (None, _) => "The guard may be keeping it Pending.".into(),
        (Some(false), true) => "The guard is not the cause, but version skew may be.".into(),
        (Some(false), false) => "The guard is not the cause, as far as can be seen.".into(),
    });
    show_findings(&mut page, &report.findings);
    if let Some(message) = &report.scheduler_message {
        page.gap();
        page.line(format!("The scheduler says: {message}"));
    }
    page.gap();
    page.line(format!("Seen {}.", report.source.describe()));
    report.caveats.render(&mut page, &[]);
    page
}
