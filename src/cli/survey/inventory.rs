//! What the commands list besides the apiservers: Nodes and Events.

use k8s_openapi::api::core::v1 as core;

use crate::{
    api::{
        Client, Error,
        follow::{Query, list},
        names::DEFAULT_NAMESPACE,
    },
    policy::settings::{Policy, Selector},
    stored::{
        events::EventKind,
        node::{NodeObject, NodeRecord},
        refusals::Refusal,
    },
};

/// What decides how a Node is read. The selector is applied here, because the breaker counts every Node.
#[derive(Clone, PartialEq)]
pub(super) struct Trim {
    pub policy: Policy,
    pub selector: Option<Selector>,
}

#[derive(Clone)]
pub(super) struct Listed {
    pub record: NodeRecord,
    pub selected: bool,
}

impl Trim {
    pub fn apply(&self, object: NodeObject) -> Listed {
        let selected = self.selector.as_ref().is_none_or(|selector| object.matches(selector));
        Listed { record: object.trim(&self.policy), selected }
    }

    pub async fn list(&self, client: &Client) -> Result<Vec<Listed>, Error> {
        list(client, &Query::all::<core::Node>(None), |object: NodeObject| self.apply(object)).await
    }
}

/// In order of name.
pub async fn nodes(client: &Client, policy: &Policy) -> Result<Vec<NodeRecord>, Error> {
    list(client, &Query::all::<core::Node>(None), |node: NodeObject| node.trim(policy)).await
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
