//! What `status` found: the form of `-o json`.

use std::collections::{BTreeMap, HashSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::{
    observe::{
        node::Record,
        survey::{ControlPlane, Source},
    },
    policy::{
        address::Address,
        bind::awaited_taint,
        components::{Component, Kind, spread},
        decide::{Phase, Standing},
        node::Node,
        settings::Policy,
        version::{Minor, ServerVersion},
    },
    stored::{refusals::Refusal, status::Canary},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    pub source: Source,
    pub view: &'static str,
    pub unproven: bool,
    pub window: Option<Range>,
    pub apiservers: Vec<ApiserverRow>,
    pub apiservers_too_far_apart: bool,
    pub guard: Option<Guard>,
    pub paused_until: Option<Timestamp>,
    pub breaker_open: bool,
    pub nodes: Vec<NodeRow>,
    pub refused_joins: Vec<Refusal>,
    pub components: Vec<ComponentRow>,
    pub notes: Vec<String>,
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
    #[serde(skip)]
    pub label: String,
    #[serde(skip)]
    pub state: &'static str,
}

#[derive(Serialize)]
pub struct Guard {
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
    #[serde(skip)]
    pub minor: Option<Minor>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ComponentRow {
    pub component: Kind,
    pub minor: Minor,
    pub read_from: &'static str,
    pub pods: usize,
    pub allowed: Range,
    pub inside: bool,
}

impl Status {
    pub fn new(
        plane: &ControlPlane,
        records: Vec<Record>,
        mut refusals: Vec<Refusal>,
        components: &BTreeMap<Component, usize>,
    ) -> Self {
        let live = plane.live();
        let snapshot = plane.snapshot(records.iter().cloned());
        let joined: HashSet<&str> = records.iter().map(|record| record.node.name.as_str()).collect();
        refusals.retain(|refusal| plane.is_still_trying(refusal) && !joined.contains(refusal.name.as_str()));
        let components = components.iter().filter_map(|(component, &pods)| {
            let (min, max) = component.kind.range(&live)?;
            let (allowed, inside) = (Range { min, max }, component.suits(&live));
            Some(ComponentRow {
                component: component.kind,
                minor: component.minor,
                read_from: "image tag",
                pods,
                allowed,
                inside,
            })
        });
        Self {
            source: plane.source,
            view: plane.view.state(),
            unproven: plane.unproven,
            window: plane.view.window().map(|window| Range { min: window.min, max: window.max }),
            apiservers: apiserver_rows(plane),
            apiservers_too_far_apart: spread(&live).is_some_and(|(oldest, newest)| newest > oldest.next()),
            guard: plane.guard.clone().map(|guard| Guard {
                version: guard.guard_version,
                leader: guard.leader,
                policy: guard.policy,
                canary: guard.canary,
            }),
            paused_until: plane.paused_until(),
            breaker_open: snapshot.context().breaker.open,
            nodes: records.into_iter().map(|record| node_row(record, &snapshot, plane)).collect(),
            refused_joins: refusals,
            components: components.collect(),
            notes: plane.notes.clone(),
        }
    }

    pub fn is_fine(&self) -> bool {
        self.refused_joins.is_empty() && !self.nodes.iter().any(|node| node.standing.needs_attention())
    }
}

fn node_row(record: Record, snapshot: &crate::observe::snapshot::Snapshot, plane: &ControlPlane) -> NodeRow {
    let (decision, node) = (snapshot.decide(&record, Phase::Running), record.node);
    let reason = match (&decision.reason, decision.standing) {
        (Some(reason), _) if awaited_taint(&node, &decision).is_some() => Some(format!("not tainted yet: {reason}")),
        (Some(reason), _) => Some(reason.to_string()),
        (None, Standing::Ok) => None,
        _ if node.minor.is_none() => Some("its kubelet reports no readable version".to_owned()),
        _ if plane.view.window().is_none() => Some("the view is blind".to_owned()),
        _ => Some("inside the window, and waiting for its release".to_owned()),
    };
    let tainted = node.is_tainted();
    let Node { name, kubelet_version, pool, minor, .. } = node;
    NodeRow { name, kubelet_version, standing: decision.standing, tainted, pool, reason, minor }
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
        label: version.map_or_else(|| "-".to_owned(), ToString::to_string),
        state: match (address.is_answering(), version) {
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
    rows
}
