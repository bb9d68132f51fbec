//! A cluster as the commands see it. It is made of the daemon's own parts, and needs no running guard.

mod evidence;
#[cfg(test)]
pub mod fixtures;
mod installation;
pub mod inventory;
mod mirror;
mod plane;
mod surveyor;

pub use plane::{CannotTell, ControlPlane, GuardState, Source};
pub use surveyor::Surveyor;

use crate::{
    api::Error,
    index::snapshot::Snapshot,
    policy::{
        components::{ComponentPod, Judged, judge},
        nodes::{Health, Node},
    },
    stored::{node::NodeRecord, refusals::Refusal},
};
use inventory::Listed;

pub struct Survey {
    pub plane: ControlPlane,
    /// Every Node, in order of name.
    pub records: Vec<NodeRecord>,
    /// The pods of the apiservers and the other components.
    pub pods: Vec<ComponentPod>,
    /// For each record, whether the user's selector matches it.
    is_selected: Vec<bool>,
    unseen_nodes: Option<Error>,
}

impl Survey {
    fn new(mut plane: ControlPlane, nodes: Result<Vec<Listed>, Error>, pods: Result<Vec<ComponentPod>, Error>) -> Self {
        let unseen_nodes = nodes.as_ref().err().cloned();
        let (mut nodes, pods) = (plane.or_note(nodes, "the Nodes"), plane.or_note(pods, "the other components"));
        nodes.sort_by(|a, b| a.record.node.name.cmp(&b.record.node.name));
        let (records, is_selected): (Vec<_>, _) = nodes.into_iter().map(|node| (node.record, node.selected)).unzip();
        // A Node that cannot be read may well be alive.
        let unread = unseen_nodes.as_ref().map(|_| Node { health: Health::Ready, ..Node::default() });
        evidence::weigh(&mut plane, &pods, |name| find(&records, name).or(unread.as_ref()));
        Self { plane, records, pods, is_selected, unseen_nodes }
    }

    pub fn ensure_nodes(&self) -> Result<(), CannotTell> {
        self.unseen_nodes.clone().map_or(Ok(()), |error| Err(CannotTell::Without("the Nodes", error)))
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        find(&self.records, name)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.records.iter().map(|record| &record.node)
    }

    pub fn selected(&self) -> impl Iterator<Item = &NodeRecord> {
        self.records.iter().zip(&self.is_selected).filter_map(|(record, selected)| selected.then_some(record))
    }

    pub fn snapshot(&self) -> Snapshot {
        self.plane.snapshot(self.records.iter().cloned())
    }

    pub fn components(&self) -> Vec<Judged<'_>> {
        judge(&self.pods, &self.plane.serving_now(), |name| self.node(name)).collect()
    }

    /// It has tried lately, and has not joined since.
    pub fn is_still_refused(&self, refusal: &Refusal) -> bool {
        self.plane.is_still_trying(refusal) && self.node(&refusal.name).is_none()
    }

    /// How many machines the guard is refusing besides these. Events lag in a mass refusal, or may be unreadable.
    pub fn refused_besides(&self, refusals: &[Refusal]) -> usize {
        let on_record = refusals.iter().filter(|refusal| self.plane.is_still_trying(refusal)).count();
        self.plane.guard.as_ref().map_or(0, |guard| guard.refused_machines).saturating_sub(on_record)
    }
}

fn find<'a>(records: &'a [NodeRecord], name: &str) -> Option<&'a Node> {
    let index = records.binary_search_by(|record| record.node.name.as_str().cmp(name)).ok()?;
    Some(&records[index].node)
}
