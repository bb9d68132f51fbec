//! What the commands list besides the apiservers: Nodes, Events and the history.

use k8s_openapi::api::core::v1 as core;

use crate::{
    api::{
        Client, Error, OrAbsent,
        follow::{Query, list},
        names::DEFAULT_NAMESPACE,
    },
    policy::settings::Policy,
    stored::{
        events::EventKind,
        history::{self, History},
        marks::HELD_LABEL,
        node::{NodeObject, NodeRecord},
        refusals::Refusal,
    },
};

/// In order of name.
pub async fn nodes(client: &Client, policy: &Policy) -> Result<Vec<NodeRecord>, Error> {
    list(client, &Query::all::<core::Node>(None), |node: NodeObject| node.trim(policy)).await
}

/// The Nodes that carry a mark. Asking for those with the label is quick, but misses a taint that stands alone.
pub async fn marked(client: &Client, by_label: bool) -> Result<Vec<NodeRecord>, Error> {
    let (all, policy) = (Query::all::<core::Node>(None), Policy::default());
    let if_marked = |object: NodeObject| Some(object.trim(&policy)).filter(|record| !record.node.marks.is_empty());
    let nodes = list(client, &if by_label { all.labelled(HELD_LABEL) } else { all }, if_marked).await?;
    Ok(nodes.into_iter().flatten().collect())
}

/// Empty if no guard has written one.
pub async fn history(client: &Client, namespace: &str) -> Result<History, Error> {
    let stored = client.get(&history::path(namespace)).await.or_absent()?;
    History::read(&stored.unwrap_or_default()).map_err(|error| Error::Unreadable(error.to_string()))
}

/// The latest first.
pub async fn refusals(client: &Client) -> Result<Vec<Refusal>, Error> {
    machines(client, EventKind::Refused).await
}

/// The machines that audit mode let pass, the latest first.
pub async fn audited(client: &Client) -> Result<Vec<Refusal>, Error> {
    machines(client, EventKind::Audited).await
}

async fn machines(client: &Client, kind: EventKind) -> Result<Vec<Refusal>, Error> {
    let query = Query::all::<core::Event>(Some(DEFAULT_NAMESPACE)).fields(&format!("reason={}", kind.reason()));
    let events = list(client, &query, |event: core::Event| Refusal::from_event(&event)).await?;
    let mut machines: Vec<Refusal> = events.into_iter().flatten().collect();
    machines.sort_by(|a, b| (b.last_seen, &a.name).cmp(&(a.last_seen, &b.name)));
    Ok(machines)
}
