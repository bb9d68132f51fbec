//! The Nodes.

use std::sync::Arc;

use k8s_openapi::api::core::v1::Node;

use super::SharedIndex;
use crate::{
    api::{
        Client,
        follow::{self, Query},
    },
    index::Input,
    policy::settings::Selector,
    stored::node::{NodeObject, NodeRecord},
};

/// Never returns. `client` should be unpooled. `selector` is a command's.
pub async fn follow(index: SharedIndex, client: Client, selector: Option<Selector>) {
    let sink = |change| index.apply(Input::Nodes(change));
    follow::follow(client, Query::all::<Node>(None), trimmer(&index, selector), sink).await;
}

pub async fn list(index: &SharedIndex, client: &Client, selector: Option<Selector>) {
    let sink = |change| index.apply(Input::Nodes(change));
    follow::list_once(client, &Query::all::<Node>(None), trimmer(index, selector), sink).await;
}

fn trimmer(index: &SharedIndex, selector: Option<Selector>) -> impl Fn(NodeObject) -> Arc<NodeRecord> + use<> {
    let policy = index.read().policy().clone();
    move |object| {
        let unselected = selector.as_ref().is_some_and(|selector| !object.matches(selector));
        Arc::new(NodeRecord { unselected, ..object.trim(&policy) })
    }
}
