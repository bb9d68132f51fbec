//! A cluster as the commands see it. It feeds the same index as the daemon, and needs no running guard.

mod answers;
mod evidence;
mod findings;
#[cfg(test)]
pub mod fixtures;
mod installation;
pub mod inventory;
mod plane;
mod surveyor;

pub use plane::{ControlPlane, GuardState, Source};
pub use surveyor::Surveyor;

use crate::{
    api::{Error, follow::Change},
    cli::finding::Read,
    feed::now,
    index::{Adopted, Index, Input, Pool},
    policy::{
        components::{ComponentKind, ComponentPod, Judged, apiserver_pods, judge},
        holds::Enforcement,
        nodes::{Health, Node},
        version::Minor,
    },
    stored::{
        history::{History, POOL_MEMORY, RememberedPool},
        node::NodeRecord,
        refusals::Refusal,
    },
};

pub struct Survey {
    pub plane: ControlPlane,
    /// It judges as the running guard does, if there is one.
    pub index: Index,
    /// Every Node, in order of name.
    pub records: Vec<NodeRecord>,
    /// The pods of the apiservers and the other components.
    pub pods: Vec<ComponentPod>,
    /// It only feeds advice and notes, so it is empty if it could not be read.
    pub history: History,
}

impl Survey {
    /// `index` has been told how the lists of Nodes and pods went.
    fn new(mut plane: ControlPlane, mut index: Index, history: History, replicas: Result<usize, Error>) -> Self {
        let unseen_nodes = index.nodes_outcome().and_then(Result::err);
        if let Some(error) = &unseen_nodes {
            plane.take::<()>(Err(error.clone()), Read::Nodes, "the Nodes");
            // A part of a list, or an old one, could pass a gate.
            index.apply_all([Change::ListBegun, Change::ListEnded].map(Input::Nodes), now());
        }
        let pods = match (index.pods_outcome(), index.pods()) {
            // Someone who may list but not watch keeps the last list, which is repeated. It may show an old apiserver.
            (Some(Err(error)), Some(pods)) if error.is_denied() => pods.to_vec(),
            (Some(Err(error)), _) => plane.take(Err(error), Read::Components, "the other components"),
            (_, pods) => pods.unwrap_or_default().to_vec(),
        };
        let mut records: Vec<NodeRecord> = index.entries().map(|entry| (*entry.record).clone()).collect();
        records.sort_by(|a, b| a.node.name.cmp(&b.node.name));
        // A Node that cannot be read may well be alive.
        let unread = unseen_nodes.as_ref().map(|_| Node { health: Health::Ready, ..Node::default() });
        let node = |name: &str| index.node(name).map(|entry| &entry.record.node).or(unread.as_ref());
        evidence::weigh(&mut plane, &pods, replicas, node);

        let adopted = Adopted {
            addresses: plane.addresses.clone(),
            view: plane.view.clone(),
            enforcement: match (&plane.guard, plane.paused_until()) {
                (None, _) => Enforcement::Absent,
                (Some(_), Some(_)) => Enforcement::Paused,
                (Some(_), None) => Enforcement::On,
            },
            spared: plane.guard.as_ref().map(|guard| guard.spared.clone()).unwrap_or_default(),
        };
        let tick = Input::Tick { cluster_time: plane.now, after_restore: false };
        index.apply_all([tick, Input::Adopt(adopted.into())], now());
        Self { plane, index, records, pods, history }
    }

    /// Troubled ones first, with the machines that are still being refused. The empty ones that the guard remembers come
    /// last.
    pub fn pools(&self, refusals: &[Refusal]) -> Vec<Pool> {
        // Under a selector or another pool label, a pool that seems empty need not be.
        let sees_as_the_guard = self.names_pools_as_the_guard()
            && self.plane.require(Read::Nodes).is_ok()
            && self.records.iter().all(|record| !record.unselected);
        let is_recent = |pool: &&RememberedPool| self.plane.since(pool.last_seen) <= POOL_MEMORY;
        let remembered: Vec<_> =
            self.history.pools.iter().filter(is_recent).filter(|_| sees_as_the_guard).cloned().collect();
        self.index.pools(self.refused(refusals), &remembered, now())
    }

    /// The machines that are still being refused. A record has the pool only by the guard's own label.
    pub fn refused(&self, refusals: &[Refusal]) -> impl Iterator<Item = Node> {
        let machines = refusals.iter().filter(|refusal| self.is_still_refused(refusal)).map(Refusal::node);
        machines.map(|machine| Node { pool: machine.pool.filter(|_| self.names_pools_as_the_guard()), ..machine })
    }

    pub fn names_pools_as_the_guard(&self) -> bool {
        self.plane.guard.as_ref().is_none_or(|guard| guard.policy.pool_label == self.plane.policy.pool_label)
    }

    pub fn node(&self, name: &str) -> Option<&Node> {
        self.index.node(name).map(|entry| &entry.record.node)
    }

    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.records.iter().map(|record| &record.node)
    }

    pub fn selected(&self) -> impl Iterator<Item = &NodeRecord> {
        self.records.iter().filter(|record| !record.unselected)
    }

    /// Of the selected Nodes that pass this test.
    pub fn names(&self, wanted: impl Fn(&Node) -> bool) -> Vec<String> {
        self.selected().map(|record| &record.node).filter(|node| wanted(node)).map(|node| node.name.clone()).collect()
    }

    pub fn components(&self) -> Vec<Judged<'_>> {
        judge(&self.pods, &self.plane.serving_now(), |name| self.node(name)).collect()
    }

    /// A kube-proxy serves only its own Node. The others serve every Node, so no selector leaves them out.
    pub fn selected_components(&self) -> Vec<Judged<'_>> {
        let is_left_out = |name: &str| {
            let place = self.records.binary_search_by(|record| record.node.name.as_str().cmp(name));
            place.is_ok_and(|place| self.records[place].unselected)
        };
        let mut components = self.components();
        components.retain(|judged| judged.kind != ComponentKind::KubeProxy || !is_left_out(&judged.pod.node));
        components
    }

    /// The minor of this Node's own apiserver, by its answer or else by its pod.
    pub fn apiserver_on(&self, node: &Node) -> Option<Minor> {
        let answers = self.plane.serving_now().into_iter().filter(|server| node.is_at(&server.address));
        let by_pod = || apiserver_pods(&self.pods, |name| self.node(name)).find(|pod| *pod.node == node.name)?.minor;
        answers.map(|server| server.version.serves).max().or_else(by_pod)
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
