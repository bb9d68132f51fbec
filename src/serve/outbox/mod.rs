//! Writes every Event, so that nothing else waits for one. It is bounded in size and in rate.

mod queue;

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use http::StatusCode;
use k8s_openapi::api::core::v1::Event;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::sleep};

use crate::{
    api::{Client, Error, OrAbsent},
    failure::LastingFailure,
    index::Attempt,
    stored::{
        events::{self, EventKind},
        node::NodeRecord,
        refusals::Refusal,
    },
};
use queue::{Letter, Notice, Queue};

const DEADLINE: Duration = Duration::from_secs(2);
/// After a failure, or when the budget is spent.
const PAUSE: Duration = Duration::from_secs(1);
/// An Event that could not be written for this long is given up.
const PATIENCE: Duration = Duration::from_secs(600);

pub struct Outbox {
    client: Client,
    queue: Mutex<Queue>,
    news: Notify,
}

impl Outbox {
    pub fn new(client: &Client) -> Self {
        // Events may have an etcd of their own, and a request that times out takes its whole pool with it.
        Self { client: client.with_own_pool().within(DEADLINE), queue: Mutex::default(), news: Notify::new() }
    }

    /// One Event for each `occasion`, however many leaders report it.
    pub fn announce(&self, kind: EventKind, record: &NodeRecord, occasion: &str, message: &str) {
        self.add(Letter::Notice(Notice {
            kind,
            name: events::name_for(kind, &[&record.uid, occasion]),
            node: record.node.name.clone(),
            uid: record.uid.clone(),
            message: message.to_owned(),
            time: self.client.now(),
        }));
    }

    /// Unless the machine has a record already: that of its registration says more.
    pub fn record_once(&self, record: Refusal) {
        self.add(Letter::Record(Box::new(record)));
    }

    /// Whether it was taken. A machine that finds no room has its turn at a later attempt.
    pub fn offer(&self, attempt: &Attempt) -> bool {
        let is_taken = self.queue.lock().offer(attempt);
        if is_taken {
            self.news.notify_one();
        }
        is_taken
    }

    fn add(&self, letter: Letter) {
        self.queue.lock().add(letter);
        self.news.notify_one();
    }

    /// Never returns.
    pub async fn run(self: Arc<Self>) {
        let mut failure = LastingFailure::new("cannot write Events");
        loop {
            if self.queue.lock().is_empty() {
                self.news.notified().await;
            }
            let letters = self.queue.lock().take_some();
            let results = join_all(letters.iter().map(|letter| self.send(letter))).await;
            let mut must_pause = letters.is_empty();
            for (letter, result) in letters.into_iter().zip(results) {
                match &result {
                    // The other replica has just added to the same series.
                    Err(error) if error.is(StatusCode::CONFLICT) => self.queue.lock().add(letter),
                    Err(error) if error.may_be_of_one_server() || matches!(error, Error::Timeout { .. }) => {
                        failure.failed(error);
                        must_pause = true;
                        if self.client.now().duration_since(letter.time()).unsigned_abs() < PATIENCE {
                            self.queue.lock().add(letter);
                        }
                    }
                    _ => failure.note(&result),
                }
            }
            if must_pause {
                sleep(PAUSE).await;
            }
        }
    }

    async fn send(&self, letter: &Letter) -> Result<(), Error> {
        let event = match letter {
            Letter::Attempts(record) => return self.add_to_series(record).await,
            Letter::Record(record) => record.to_event(),
            Letter::Notice(Notice { kind, name, node, uid, message, time }) => {
                events::about_node(*kind, name.clone(), node, uid, message, *time)
            }
        };
        match self.client.create(&events::collection(), &event).await {
            Err(error) if error.is(StatusCode::CONFLICT) => Ok(()),
            created => created.map(drop),
        }
    }

    async fn add_to_series(&self, record: &Refusal) -> Result<(), Error> {
        let path = format!("{}/{}", events::collection(), record.event_name());
        let Some(stored) = self.client.get::<Event>(&path).await.or_absent()? else {
            return self.client.create(&events::collection(), &record.to_event()).await.map(drop);
        };
        let mut record = record.clone();
        if let Some(earlier) = Refusal::from_event(&stored) {
            record.absorb(&earlier);
        }
        let mut event = record.to_event();
        event.metadata.resource_version = stored.metadata.resource_version;
        self.client.replace(&path, &event).await.map(drop)
    }
}
