//! What `status` found: the form of `-o json`.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::Serialize;

use super::{pools, verdict::Verdict};
use crate::{
    cli::{
        caveats,
        caveats::{Caveats, Strict},
        commands::check::NextStep,
        fleet::{Summarized, Summary},
        remedy::{Adviser, NamedRisk},
        suggest::Suggest,
        survey::{ControlPlane, GuardFault, GuardState, Source, Survey},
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
    pub unproven: bool,
    pub window: Option<Range>,
    pub apiservers: Vec<ApiserverRow>,
    pub apiservers_too_far_apart: bool,
    pub guard_state: GuardState,
    pub guard: Option<GuardRow>,
    pub paused_until: Option<Timestamp>,
    pub breaker_open: bool,
    /// Present when a running guard limits them.
    pub join_holds: Option<JoinHolds>,
    /// Harm that the guard cannot prevent. They do not change the exit status.
    pub risks: Vec<NamedRisk>,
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
    pub caveats: Caveats,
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
    #[serde(skip)]
    minor: Option<Minor>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentRow {
    pub component: ComponentKind,
    pub minor: Minor,
    pub read_from: &'static str,
    pub pods: usize,
    pub allowed: Range,
    pub inside: bool,
    /// The pods that are not inside.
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
        strict: Strict,
        suggest: &Suggest,
    ) -> Self {
        let (plane, index) = (&survey.plane, &survey.index);
        let unlisted = survey.refused_besides(&refusals);
        refusals.retain(|refusal| survey.is_still_refused(refusal));
        let limits_joins =
            plane.guard.is_some() && [Some(plane.policy.mode), plane.policy.too_old_mode].contains(&Some(Mode::Auto));
        let adviser = Adviser::new(survey, suggest);
        let mut status = Self {
            verdict: Verdict::default(),
            pools: pools::worth_showing(survey, &refusals),
            problems: Vec::new(),
            source: plane.source,
            view: plane.view.state(),
            unproven: plane.unproven.is_some(),
            window: plane.view.window().map(|window| Range { min: window.min, max: window.max }),
            apiservers: apiserver_rows(plane),
            apiservers_too_far_apart: plane.too_far_apart().is_some(),
            guard_state: plane.guard_state,
            guard: plane.guard.clone().map(|guard| GuardRow {
                version: guard.guard_version,
                leader: guard.leader,
                policy: guard.policy,
                canary: guard.canary,
            }),
            paused_until: plane.paused_until(),
            breaker_open: index.breaker_is_open(),
            nodes: survey.selected().map(|record| node_row(record, index, plane)).collect(),
            refused_machines: refusals.len() + unlisted,
            refused_joins: refusals,
            audited_machines: audited,
            join_holds: limits_joins.then(|| index.join_holds()),
            risks: index.risks().iter().map(|risk| adviser.for_risk(risk)).collect(),
            components: component_rows(survey),
            next_step: NextStep::of(survey, None, None).ok(),
            caveats: Caveats::of(survey, strict),
            plane: plane.clone(),
            summary: Summary::of(survey),
        };
        if unlisted > 0 {
            status.caveats.notes.push(format!("no Event was found yet for {}", count(unlisted, "refused machine")));
        }
        if status.guard.as_ref().is_some_and(|guard| guard.canary == Canary::Untried) {
            let untried = "the guard does not know yet whether the apiserver reaches it";
            status.caveats.add(caveats::ConcernKind::Unread, [untried.to_owned()]);
        }
        status.problems = status.find_problems();
        status.verdict = Verdict::of(&status, survey, adviser);
        status.summary.details = [status.problems.clone(), status.caveats.failures()].concat();
        status.summary.notes = status.caveats.remarks(&[]);
        status.summary.notes.extend(status.risks.iter().map(|risk| risk.what.clone()));
        status.next_step.iter().for_each(|step| step.summarize(&mut status.summary));
        status
    }

    pub fn is_fine(&self) -> bool {
        self.problems.is_empty() && self.caveats.failures().is_empty()
    }

    /// How many nodes have each standing, of those that any has.
    fn tally(&self) -> impl Iterator<Item = (Standing, usize)> {
        let nodes = |standing| self.nodes.iter().filter(|node| node.standing == standing).count();
        Standing::ALL.map(|standing| (standing, nodes(standing))).into_iter().filter(|(_, nodes)| *nodes > 0)
    }

    fn find_problems(&self) -> Vec<String> {
        let guard = self.plane.guard_fault().map(|fault| match fault {
            GuardFault::NotCalled => "the guard's canary is failing",
            GuardFault::Blind => "the guard is blind",
            GuardFault::StaleNodes => "the guard's Node cache is out of contact",
            GuardFault::Down => "the guard is installed, but not running",
        });
        let nodes = self.tally().filter(|(standing, _)| standing.needs_attention());
        let nodes = nodes.map(|(standing, nodes)| format!("{} {}", count(nodes, "node"), standing.as_str()));
        let refused = Some(self.refused_machines).filter(|machines| *machines > 0);
        let refused = refused.map(|machines| format!("{} refused", count(machines, "machine")));
        guard.map(str::to_owned).into_iter().chain(nodes).chain(refused).chain(self.missed_by_the_guard()).collect()
    }

    /// Nodes that are ok by the guard's view, but not beside an apiserver that only its pod shows.
    pub fn missed_by_the_guard(&self) -> Option<String> {
        let window = self.plane.window_by_pods()?;
        let ok = self.nodes.iter().filter(|node| node.standing == Standing::Ok);
        let missed = ok.filter(|node| node.minor.is_some_and(|minor| window.skew(minor).is_some())).count();
        (missed > 0).then(|| {
            format!("{} outside the skew policy for an apiserver that the guard cannot ask", count(missed, "node"))
        })
    }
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
    for judged in survey.components() {
        let (Some(minor), Some((min, max))) = (judged.pod.minor, judged.kind.range(&apiservers)) else { continue };
        let row = rows.entry((judged.kind, minor)).or_insert(ComponentRow {
            component: judged.kind,
            minor,
            read_from: "image tag",
            pods: 0,
            allowed: Range { min, max },
            inside: true,
            outside: Vec::new(),
        });
        row.pods += 1;
        if judged.is_outside() {
            let (pod, node) = (judged.pod.name.to_string(), judged.pod.node.to_string());
            row.inside = false;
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
        minor: node.minor,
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
