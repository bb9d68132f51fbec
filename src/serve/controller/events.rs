//! Records an Event for each hold and release.

use std::time::Duration;

use http::StatusCode;
use k8s_openapi::api::core::v1::Event;

use crate::{
    api::{Client, Error},
    serve::rate_limit::RateLimit,
    stored::{
        events::{EventKind, about_node, collection, name_for},
        node::NodeRecord,
    },
};

const DEADLINE: Duration = Duration::from_secs(2);

pub struct Recorder {
    client: Client,
    /// For a second try, which a balancer can send to another apiserver.
    unpooled: Client,
    budget: RateLimit,
}

impl Recorder {
    pub fn new(client: &Client) -> Result<Self, Error> {
        // The burst covers holding and releasing the largest cluster.
        let budget = RateLimit::new(10, 10_000);
        Ok(Self { client: client.within(DEADLINE), unpooled: client.unpooled()?.within(DEADLINE), budget })
    }

    /// One Event for each `occasion`, however many leaders report it. A failure is logged and no more.
    pub async fn record(&self, kind: EventKind, record: &NodeRecord, occasion: &str, message: &str) {
        let name = name_for(kind, &[&record.uid, occasion]);
        self.create(&about_node(kind, name, &record.node.name, &record.uid, message)).await;
    }

    /// False if it was there already.
    pub async fn create(&self, event: &Event) -> bool {
        if !self.budget.spend() {
            return true;
        }
        let created = match self.client.create(&collection(), event).await {
            Err(error) if error.may_be_of_one_server() => self.unpooled.create(&collection(), event).await,
            first_try => first_try,
        };
        match created {
            Ok(_) => {}
            Err(error) if error.is(StatusCode::CONFLICT) => return false,
            Err(error) => tracing::warn!(node = event.involved_object.name, %error, "Event lost"),
        }
        true
    }
}
