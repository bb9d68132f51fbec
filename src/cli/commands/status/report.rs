//! What `status` found: the form of `-o json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{pools, verdict::Verdict, weight};
use crate::{
    cli::{
        commands::check::NextStep,
        finding::{Cause, Finding, Findings, Strictness},
        fleet::{Summarized, Summary},
        remedy::Adviser,
        suggest::Suggest,
        survey::{ControlPlane, GuardState, Source, Survey},
    },
    index::{Index, Pool},
    policy::{
        apiservers::{Address, Apiserver},
        components::ComponentKind,
        holds::{JoinHolds, Standing, awaited_taint},
        settings::{Mode, Policy},
        version::{Minor, ServerVersion},
    },
    stored::{node::NodeRecord, refusals::Refusal, status::Canary},
    text::count,
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct StatusReport {
    pub verdict: Verdict,
    pub pools: Vec<Pool>,
    /// Why it exits 1, `--strict` aside.
    pub problems: Vec<String>,
    pub source: Source,
    pub view: &'static str,
    pub window: Option<Range>,
    pub apiservers: Vec<ApiserverRow>,
    pub guard_state: GuardState,
    pub guard: Option<GuardRow>,
    pub paused_until: Option<Timestamp>,
    pub breaker_open: bool,
    /// Present when a running guard limits them.
    pub join_holds: Option<JoinHolds>,
    /// Harm that the guard cannot prevent. They do not change the exit status.
    pub risks: Vec<serde_json::Value>,
    pub nodes: Vec<NodeRow>,
    pub refused_joins: Vec<Refusal>,
    /// With those that have no Event yet.
    pub refused_machines: usize,
    /// Audit mode's record, for as long as the cluster keeps Events.
    pub audited_machines: Vec<Refusal>,
    pub components: Vec<ComponentRow>,
    /// What `check` would say.
    pub next_step: Option<NextStep>,
    #[serde(flatten)]
    pub findings: Findings,
    #[serde(skip)]
    pub plane: ControlPlane,
    #[serde(skip)]
    summary: Summary,
}

#[derive(Clone, Copy, Serialize)]
pub struct Range {
    pub min: Minor,
    pub max: Minor,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ApiserverRow {
    pub address: String,
    pub version: Option<String>,
    pub serves: Option<Minor>,
    pub listed: bool,
    pub seconds_since_answer: Option<u64>,
    pub error: Option<String>,
    /// For a version that the address no longer answers with: how long it still counts.
    pub seconds_left: Option<u64>,
    #[serde(skip)]
    pub label: String,
    pub state: &'static str,
}

#[derive(Serialize)]
pub struct GuardRow {
    pub version: String,
    pub leader: String,
    pub policy: Policy,
    pub canary: Canary,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRow {
    pub name: String,
    pub kubelet_version: String,
    pub standing: Standing,
    pub tainted: bool,
    pub pool: Option<String>,
    pub reason: Option<String>,
    pub address: Option<String>,
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentRow {
    pub component: ComponentKind,
    pub minor: Minor,
    pub pods: usize,
    pub allowed: Range,
    pub outside: Vec<PodRow>,
}

#[derive(Serialize)]
pub struct PodRow {
    pub pod: String,
    pub node: String,
    pub reason: String,
}

impl StatusReport {
    pub fn new(
        survey: &Survey,
        mut refusals: Vec<Refusal>,
        audited: Vec<Refusal>,
        strictness: Strictness,
        suggest: &Suggest,
    ) -> Self {
        let (plane, index) = (&survey.plane, &survey.index);
        let unlisted = survey.refused_besides(&refusals);
        refusals.retain(|refusal| survey.is_still_refused(refusal));
        let limits_joins =
            plane.guard.is_some() && [Some(plane.policy.mode), plane.policy.too_old_mode].contains(&Some(Mode::Auto));
        let adviser = Adviser::new(survey, suggest);
        let nodes: Vec<NodeRow> = survey.selected().map(|record| node_row(record, index, plane)).collect();
        let risks = index.risks().iter().map(|risk| adviser.for_risk(risk)).collect();
        let found = [survey.findings(), own_findings(survey, &nodes, refusals.len(), unlisted), risks].concat();
        let findings = Findings::weigh(found, strictness, weight);
        let pools = pools::worth_showing(survey, &refusals);
        // Whatever keeps it from being known is among the findings.
        let (next_step, mut summary) = (NextStep::of(survey, None, None).ok(), Summary::of(survey, &findings));
        next_step.iter().for_each(|step| step.summarize(&mut summary));
        Self {
            verdict: Verdict::of(&pools, &findings, adviser),
            pools,
            problems: findings.problems().map(|problem| problem.what.clone()).collect(),
            source: plane.source,
            view: plane.view.state(),
            window: plane.view.window().map(|window| Range { min: window.min, max: window.max }),
            apiservers: apiserver_rows(plane),
            guard_state: plane.guard_state,
            guard: plane.guard.clone().map(|guard| GuardRow {
                version: guard.guard_version,
                leader: guard.leader,
                policy: guard.policy,
                canary: guard.canary,
            }),
            paused_until: plane.paused_until(),
            breaker_open: index.breaker_is_open(),
            nodes,
            refused_machines: refusals.len() + unlisted,
            refused_joins: refusals,
            audited_machines: audited,
            join_holds: limits_joins.then(|| index.join_holds()),
            risks: findings.risks(),
            components: component_rows(survey),
            next_step,
            findings,
            plane: plane.clone(),
            summary,
        }
    }
}

/// `listed` refused machines have an Event, and `unlisted` ones have none yet.
fn own_findings(survey: &Survey, nodes: &[NodeRow], listed: usize, unlisted: usize) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut add = |cause, number: usize, noun: &str, state: &str| {
        findings.extend((number > 0).then(|| Finding::of_cluster(cause, format!("{} {state}", count(number, noun)))));
    };
    for standing in Standing::ALL.into_iter().filter(|standing| standing.needs_attention()) {
        let number = nodes.iter().filter(|node| node.standing == standing).count();
        add(Cause::OutsideWindow, number, "node", standing.as_str());
    }
    // A paused or auditing guard still has to take the marks off.
    let is_marked = |row: &&NodeRow| survey.node(&row.name).is_some_and(|node| !node.marks.is_empty());
    let marked = nodes.iter().filter(|row| !row.standing.needs_attention()).filter(is_marked).count();
    add(Cause::OutsideWindow, marked, "node", "not released yet");
    add(Cause::OutsideWindow, listed + unlisted, "machine", "refused");
    add(Cause::Remark, unlisted, "refused machine", "with no Event yet");
    if let Some(window) = survey.plane.window_by_pods() {
        let ok = nodes.iter().filter(|row| row.standing == Standing::Ok);
        let missed = ok.filter_map(|row| window.skew(survey.node(&row.name)?.minor?)).count();
        add(Cause::OutsideWindow, missed, "node", "outside the skew policy for an apiserver that the guard cannot ask");
    }
    if survey.plane.guard.as_ref().is_some_and(|guard| guard.canary == Canary::Untried) {
        findings
            .push(Finding::of_cluster(Cause::Unknown, "the guard does not know yet whether the apiserver reaches it"));
    }
    findings
}

impl Summarized for StatusReport {
    const RESULTS: [&str; 2] = ["ok", "not ok"];

    fn summary(&self) -> &Summary {
        &self.summary
    }
}

/// One row for each version of each component.
fn component_rows(survey: &Survey) -> Vec<ComponentRow> {
    let (apiservers, mut rows) = (survey.plane.serving_now(), BTreeMap::new());
    for judged in survey.selected_components() {
        let (Some(minor), Some((min, max))) = (judged.pod.minor, judged.kind.range(&apiservers)) else { continue };
        let row = rows.entry((judged.kind, minor)).or_insert(ComponentRow {
            component: judged.kind,
            minor,
            pods: 0,
            allowed: Range { min, max },
            outside: Vec::new(),
        });
        row.pods += 1;
        if judged.is_outside() {
            let (pod, node) = (judged.pod.name.to_string(), judged.pod.node.to_string());
            row.outside.push(PodRow { pod, node, reason: judged.to_string() });
        }
    }
    rows.into_values().collect()
}

fn node_row(record: &NodeRecord, index: &Index, plane: &ControlPlane) -> NodeRow {
    let (decision, node) = (index.decide(record), &record.node);
    let reason = match (&decision.reason, decision.standing) {
        (Some(reason), _) if awaited_taint(node, &decision).is_some() => Some(format!("not tainted yet: {reason}")),
        (Some(reason), _) => Some(reason.to_string()),
        (None, Standing::Ok) if !node.is_live() => Some("it has stopped heartbeating".to_owned()),
        (None, Standing::Ok) => None,
        _ if node.minor.is_none() => Some("its kubelet reports no readable version".to_owned()),
        _ if plane.view.window().is_none() => Some("the view is blind".to_owned()),
        _ => Some("inside the window, and waiting for its release".to_owned()),
    };
    NodeRow {
        name: node.name.clone(),
        kubelet_version: node.kubelet_version.clone(),
        // What a dead machine last reported says nothing of how it will come back.
        standing: if decision.standing == Standing::Ok && !node.is_live() {
            Standing::Unknown
        } else {
            decision.standing
        },
        tainted: node.is_tainted(),
        pool: node.pool.clone(),
        reason,
        address: node.addresses.first().cloned(),
        provider_id: node.provider_id.clone(),
    }
}

/// One row for each version at each address.
fn apiserver_rows(plane: &ControlPlane) -> Vec<ApiserverRow> {
    let row = |address: &Address, version: Option<&ServerVersion>| ApiserverRow {
        address: address.address.clone(),
        version: version.map(|version| version.git_version.clone()),
        serves: version.map(|version| version.serves),
        listed: address.listed,
        seconds_since_answer: address.seconds_since_answer,
        error: address.error.clone(),
        seconds_left: address
            .fading
            .iter()
            .find(|fading| Some(&fading.version) == version)
            .map(|fading| fading.seconds_left),
        label: version.map_or_else(|| "-".to_owned(), ToString::to_string),
        state: match (address.is_answering(), version) {
            (_, Some(version)) if address.is_fading(version) => "no longer seen, and still counted",
            (true, _) if !address.is_direct() => "seen through the balancer",
            (true, _) if !address.is_expected() => "answering, but not in the EndpointSlice",
            (true, _) => "answering",
            (false, Some(_)) => "silent, and still counted",
            (false, None) if address.seconds_since_answer.is_some() => "silent for too long, and ignored",
            (false, None) => "not reached",
        },
    };
    let mut rows = Vec::new();
    for address in &plane.addresses {
        rows.extend(address.own_versions(&plane.addresses).map(|version| row(address, Some(version))));
        rows.extend((address.versions.is_empty() && address.is_expected()).then(|| row(address, None)));
    }
    rows.extend(plane.known_from_pods.iter().map(|Apiserver { address, version }| ApiserverRow {
        address: address.clone(),
        version: Some(version.git_version.clone()),
        serves: Some(version.serves),
        listed: false,
        seconds_since_answer: None,
        error: None,
        seconds_left: None,
        label: version.to_string(),
        state: "running, by its pod",
    }));
    rows
}
