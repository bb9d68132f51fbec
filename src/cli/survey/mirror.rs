//! The Nodes and the components' pods, kept by watches for a command that looks again and again.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1 as core;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::inventory::{Listed, Trim};
use crate::{
    api::{
        Client, Error,
        follow::{Change, Query, follow},
    },
    feed::{
        components,
        components::{Cache, PodObject},
    },
    policy::components::ComponentPod,
    stored::node::NodeObject,
};

pub struct Mirror {
    pub trim: Trim,
    nodes: watch::Receiver<Nodes>,
    pods: watch::Receiver<Pods>,
    _watches: [AbortOnDropHandle<()>; 2],
}

#[derive(Default)]
struct Nodes {
    by_name: BTreeMap<String, Listed>,
    whole: bool,
    failure: Option<Error>,
}

#[derive(Default)]
struct Pods {
    cache: Cache,
    failure: Option<Error>,
}

impl Mirror {
    pub fn start(client: &Client, trim: Trim) -> Result<Self, Error> {
        let (client, trimmer) = (client.unpooled()?, trim.clone());
        let ((node_sender, nodes), (pod_sender, pods)) =
            (watch::channel(Nodes::default()), watch::channel(Pods::default()));
        let watches = [
            tokio::spawn(follow(
                client.clone(),
                Query::all::<core::Node>(None),
                move |object: NodeObject| trimmer.apply(object),
                move |change| node_sender.send_modify(|nodes| nodes.apply(change)),
            )),
            tokio::spawn(components::follow(client, move |change| pod_sender.send_modify(|pods| pods.apply(change)))),
        ];
        Ok(Self { trim, nodes, pods, _watches: watches.map(AbortOnDropHandle::new) })
    }

    /// Waits for a list that is under way, since a part of one could pass a gate.
    pub async fn read(&mut self) -> (Result<Vec<Listed>, Error>, Result<Vec<ComponentPod>, Error>) {
        let ended = |_| Error::Unreadable("the watch has ended".to_owned());
        let nodes = self.nodes.wait_for(|nodes| nodes.whole || nodes.failure.is_some()).await.map_err(ended);
        let nodes = nodes
            .and_then(|nodes| nodes.failure.clone().map_or_else(|| Ok(nodes.by_name.values().cloned().collect()), Err));
        let pods =
            self.pods.wait_for(|pods| pods.cache.pods().is_some() || pods.failure.is_some()).await.map_err(ended);
        let pods = pods.and_then(|pods| {
            pods.failure.clone().map_or_else(|| Ok(pods.cache.pods().unwrap_or_default().to_vec()), Err)
        });
        (nodes, pods)
    }
}

impl Nodes {
    fn apply(&mut self, change: Change<Listed>) {
        self.failure = None;
        match change {
            Change::ListBegun => *self = Self::default(),
            Change::ListEnded => self.whole = true,
            Change::Listed(new) | Change::Applied(new) => _ = self.by_name.insert(new.record.node.name.clone(), new),
            Change::Deleted(gone) => _ = self.by_name.remove(&gone.record.node.name),
            Change::Contact | Change::Doubted | Change::Confirmed => {}
            Change::Failed(error) => self.failure = Some(error),
        }
    }
}

impl Pods {
    fn apply(&mut self, change: Change<PodObject>) {
        self.failure = match &change {
            // Someone who may list but not watch keeps the last list, which is repeated. It may show an old apiserver.
            Change::Failed(error) if error.is_denied() && self.cache.pods().is_some() => None,
            Change::Failed(error) => Some(error.clone()),
            _ => None,
        };
        self.cache.apply(change);
    }
}
