//! The state of one `follow`: when it watches, when it checks its position, and when it lists again.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use http::StatusCode;
use kube::core::WatchEvent;
use parking_lot::Mutex;
use tokio::{
    sync::watch,
    time::{Instant, sleep, sleep_until, timeout_at},
};

use super::{Change, Followed, LATENESS, Query, read_pages};
use crate::{
    api::{Client, Error, page::Envelope},
    failure::LastingFailure,
};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(4);
/// For when lists work and watches do not.
const LAST_RELIST: Duration = Duration::from_secs(30);
const FAILURES_IN_AN_OUTAGE: u32 = 3;
/// A restore behind a balancer may show in nothing but silence.
const SILENT_WATCHES_BEFORE_A_CHECK: u32 = 3;

pub struct Follower<'a, S> {
    client: &'a Client,
    query: &'a Query,
    /// Locked because a check runs beside the watch.
    sink: Mutex<S>,
    doubts: watch::Receiver<Option<Instant>>,
    /// The version to watch from. Without one, a list is due.
    position: Option<String>,
    in_doubt: bool,
    silent_watches: u32,
    /// Both since the last watch that did not fail.
    failures: u32,
    lists: u32,
    failure: LastingFailure,
}

impl<'a, S> Follower<'a, S> {
    pub fn new(client: &'a Client, query: &'a Query, sink: S) -> Self {
        // So that the series starts at 0.
        client.counters().relists(query.resource());
        Self {
            client,
            query,
            sink: Mutex::new(sink),
            doubts: client.doubts().subscribe(),
            position: None,
            in_doubt: false,
            silent_watches: 0,
            failures: 0,
            lists: 0,
            failure: LastingFailure::new("lost track; retrying").about(&query.collection.url_path),
        }
    }

    /// One list or one watch, and the pause after it.
    pub async fn step<T: Followed, U>(&mut self, trim: impl Fn(T) -> U)
    where
        S: FnMut(Change<U>),
    {
        let result = match self.position.clone() {
            Some(position) => self.watch(position, trim).await,
            None => self.list(trim).await,
        };
        let Err(error) = result else { return self.failures = 0 };
        // After an outage a restored etcd may have overtaken the position, so only a new list can be trusted.
        // An overloaded server is no outage.
        let outage = self.failures + 1 >= FAILURES_IN_AN_OUTAGE && !error.is(StatusCode::TOO_MANY_REQUESTS);
        let expired = error.is(StatusCode::GONE) && self.position.is_some();
        if !expired {
            self.failure.failed(&error);
            self.sink.get_mut()(Change::Failed(error));
            sleep(backoff(self.failures, LAST_RETRY)).await;
            self.failures += 1;
        }
        if self.position.take_if(|_| expired || outage).is_some() {
            self.client.counters().relists(self.query.resource()).inc();
            sleep(backoff(self.lists, LAST_RELIST)).await;
        }
    }

    async fn list<T: Followed, U>(&mut self, trim: impl Fn(T) -> U) -> Result<(), Error>
    where
        S: FnMut(Change<U>),
    {
        self.doubts.mark_unchanged();
        let sink = self.sink.get_mut();
        sink(Change::ListBegun);
        self.position = Some(read_pages(self.client, self.query, |item| sink(Change::Listed(trim(item)))).await?);
        sink(Change::ListEnded);
        tracing::debug!(collection = self.query.collection.url_path, position = self.position, "listed");
        self.in_doubt = false;
        self.silent_watches = 0;
        self.lists += 1;
        Ok(())
    }

    /// Checks run beside the watch, so that they delay no event.
    async fn watch<T: Followed, U>(&mut self, from: String, trim: impl Fn(T) -> U) -> Result<(), Error>
    where
        S: FnMut(Change<U>),
    {
        let Self { client, query, sink, .. } = self;
        let tell = |change| sink.lock()(change);
        let (started, mut reached) = (Instant::now(), from.clone());
        let checks = async {
            loop {
                if self.in_doubt && client.doubts().is_after_restore() {
                    return Err(expired());
                }
                let is_due = self.in_doubt || self.silent_watches >= SILENT_WATCHES_BEFORE_A_CHECK;
                if is_due && is_confirmed(client, query, &from).await? {
                    self.in_doubt = false;
                    self.silent_watches = 0;
                    tell(Change::Confirmed);
                }
                _ = self.doubts.changed().await;
                self.in_doubt = true;
                tell(Change::Doubted);
            }
        };
        let result = tokio::select! {
            biased;
            failed = checks => failed,
            watched = read_events(client, query, &mut reached, trim, &tell) => watched,
        };
        tracing::debug!(collection = query.collection.url_path, from, reached, "a watch ended");
        if result.is_err() || !query.ran_its_course(started) {
            self.in_doubt = true;
            tell(Change::Doubted);
        }
        self.silent_watches = if reached == from { self.silent_watches + 1 } else { 0 };
        self.position = Some(reached);
        // A stopping apiserver ends each new watch at once.
        sleep_until(started + FIRST_RETRY).await;
        result?;
        self.lists = 0;
        self.failure.ended();
        Ok(())
    }
}

/// False if there is no answer. Fails as an expired watch does if the cluster is behind `position`.
async fn is_confirmed(client: &Client, query: &Query, position: &str) -> Result<bool, Error> {
    let Ok(list) = client.within(LATENESS).list::<Envelope>(&query.page(1, "")?).await else { return Ok(false) };
    let current = list.metadata.resource_version.unwrap_or_default();
    if current.parse::<u64>().ok() < position.parse().ok() {
        client.doubts().went_back(&query.collection.url_path);
        return Err(expired());
    }
    Ok(true)
}

fn expired() -> Error {
    Error::refused(StatusCode::GONE.as_u16(), "")
}

fn backoff(attempts: u32, longest: Duration) -> Duration {
    longest.min(FIRST_RETRY.saturating_mul(2_u32.saturating_pow(attempts)))
}

async fn read_events<T: Followed, U>(
    client: &Client,
    query: &Query,
    version: &mut String,
    trim: impl Fn(T) -> U,
    tell: impl Fn(Change<U>),
) -> Result<(), Error> {
    let mut events = pin!(client.within(LATENESS).watch::<T>(&query.watch(version, true)?).await?);
    tell(Change::Contact);
    let overdue = Instant::now() + query.watch_deadline();
    let late = |_| Error::Timeout { server: client.server(), deadline: query.watch_deadline() };
    while let Some(event) = timeout_at(overdue, events.next()).await.map_err(late)? {
        let mut pass = |object: T| {
            object.resource_version().clone_into(version);
            trim(object)
        };
        tell(match event? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => Change::Applied(pass(object)),
            WatchEvent::Deleted(object) => Change::Deleted(pass(object)),
            WatchEvent::Bookmark(bookmark) => {
                *version = bookmark.metadata.resource_version;
                Change::Contact
            }
            WatchEvent::Error(status) => return Err(Error::refused(status.code, &status.message)),
        });
    }
    Ok(())
}
