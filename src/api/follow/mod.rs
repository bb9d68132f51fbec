//! List, then watch, for ever.
//!
//! kube's watcher hides bookmarks and quiet reconnections, and those are how a cache knows that it is
//! still in contact.

#[cfg(test)]
mod tests;

use std::{pin::pin, time::Duration};

use futures::{StreamExt, TryStreamExt};
use http::StatusCode;
use kube::core::{Request, Resource, WatchEvent, params};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use super::{
    Client, Error, names,
    page::{Envelope, PageReader},
};

/// Each page costs the apiserver a range count in etcd. It costs the guard no memory, being read as it arrives.
const PAGE_SIZE: u32 = 1000;
const PAGE_DEADLINE: Duration = Duration::from_secs(15);
/// A watch to a frozen apiserver hangs in silence, so watches are short and lateness gives it away.
const DEFAULT_WATCH_LENGTH: Duration = Duration::from_secs(8);
const LATENESS: Duration = Duration::from_secs(2);
/// The server's clock may run a little faster.
const EARLINESS: Duration = Duration::from_millis(50);
const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(4);
/// For when lists work and watches do not.
const LAST_RELIST: Duration = Duration::from_secs(30);
const FAILURES_IN_AN_OUTAGE: u32 = 3;

/// A collection, and the selector that narrows it.
#[derive(Clone, Debug)]
pub struct Query {
    collection: Request,
    params: params::ListParams,
    watch_length: Duration,
}

pub enum Change<U> {
    /// A list comes item by item, so that a cache need not exist twice. What it did not have is gone at its end.
    ListBegun,
    Listed(U),
    ListEnded,
    Applied(U),
    Deleted(U),
    /// The server is there and has nothing new.
    Contact,
    Failed(Error),
}

pub trait Followed: Clone + DeserializeOwned {
    fn resource_version(&self) -> &str;
}

impl<K: Resource + Clone + DeserializeOwned> Followed for K {
    fn resource_version(&self) -> &str {
        self.meta().resource_version.as_deref().unwrap_or_default()
    }
}

impl Query {
    pub fn all<K: Resource<DynamicType = ()>>(namespace: Option<&str>) -> Self {
        Self {
            collection: Request::new(names::collection::<K>(namespace)),
            params: Default::default(),
            watch_length: DEFAULT_WATCH_LENGTH,
        }
    }

    /// RBAC takes this for a request about that one name.
    pub fn named(self, name: &str) -> Self {
        self.fields(&format!("metadata.name={name}"))
    }

    pub fn fields(self, selector: &str) -> Self {
        Self { params: self.params.fields(selector), ..self }
    }

    pub fn labelled(self, selector: &str) -> Self {
        Self { params: self.params.labels(selector), ..self }
    }

    /// In whole seconds, under 295. A longer watch costs fewer requests, and hides a frozen apiserver for longer.
    pub fn lasting(self, watch_length: Duration) -> Self {
        Self { watch_length, ..self }
    }

    fn resource(&self) -> &str {
        self.collection.url_path.rsplit('/').next().unwrap_or_default()
    }

    fn watch_deadline(&self) -> Duration {
        self.watch_length + LATENESS
    }

    fn ran_its_course(&self, started: Instant) -> bool {
        (self.watch_length..self.watch_deadline()).contains(&(started.elapsed() + EARLINESS))
    }

    fn page(&self, limit: u32, token: &str) -> Result<String, Error> {
        let request = self.collection.list(&self.params.clone().limit(limit).continue_token(token));
        Ok(request.map_err(Error::setup)?.uri().to_string())
    }

    fn watch(&self, version: &str, bookmarks: bool) -> Result<String, Error> {
        let params::ListParams { field_selector, label_selector, .. } = self.params.clone();
        let timeout = self.watch_length.as_secs().try_into().ok();
        let params = params::WatchParams { field_selector, label_selector, timeout, bookmarks, ..Default::default() };
        Ok(self.collection.watch(&params, version).map_err(Error::setup)?.uri().to_string())
    }
}

/// Every item, trimmed as it arrives.
pub async fn list<T: DeserializeOwned, U>(
    client: &Client,
    query: &Query,
    trim: impl Fn(T) -> U,
) -> Result<Vec<U>, Error> {
    let mut items = Vec::new();
    read_pages(client, query, |item: T| items.push(trim(item))).await?;
    Ok(items)
}

/// Returns the list's resource version.
async fn read_pages<T: DeserializeOwned>(
    client: &Client,
    query: &Query,
    mut take: impl FnMut(T),
) -> Result<String, Error> {
    let client = client.within(PAGE_DEADLINE);
    let mut next = String::new();
    loop {
        let mut page = PageReader::default();
        client.stream(&query.page(PAGE_SIZE, &next)?, |part| Ok(page.feed(part, &mut take)?)).await?;
        let metadata = page.finish(&mut take)?;
        next = metadata.continue_.unwrap_or_default();
        if next.is_empty() {
            return Ok(metadata.resource_version.unwrap_or_default());
        }
    }
}

/// `client` should be unpooled, so that each watch may reach another apiserver.
pub async fn follow<T: Followed, U>(
    client: Client,
    query: Query,
    trim: impl Fn(T) -> U,
    mut sink: impl FnMut(Change<U>),
) {
    let mut state = Follower::default();
    // So that the series starts at 0.
    client.counters().relists(query.resource());
    loop {
        state.step(&client, &query, &trim, &mut sink).await;
    }
}

#[derive(Default)]
struct Follower {
    /// The version to watch from. Without one, a list is due.
    position: Option<String>,
    /// A watch from a version that a restored etcd has not reached is accepted, and stays silent. A restore
    /// interrupts the watch, so after each interruption the position is checked.
    interrupted: bool,
    /// Both since the last watch that did not fail.
    failures: u32,
    lists: u32,
}

impl Follower {
    /// One list or one watch, and the pause after it.
    async fn step<T: Followed, U>(
        &mut self,
        client: &Client,
        query: &Query,
        trim: impl Fn(T) -> U,
        mut sink: impl FnMut(Change<U>),
    ) {
        let result = if let Some(version) = &mut self.position {
            let started = Instant::now();
            let check = check_position(client, query, version.clone(), &mut self.interrupted);
            let watched = tokio::try_join!(check, watch(client, query, version, trim, &mut sink));
            self.interrupted |= watched.is_err() || !query.ran_its_course(started);
            // A stopping apiserver ends each new watch at once.
            sleep_until(started + FIRST_RETRY).await;
            watched.map(|_| self.lists = 0)
        } else {
            sink(Change::ListBegun);
            read_pages(client, query, |item| sink(Change::Listed(trim(item)))).await.map(|version| {
                (self.position, self.interrupted, self.lists) = (Some(version), false, self.lists + 1);
                sink(Change::ListEnded);
            })
        };
        let Err(error) = result else { return self.failures = 0 };
        // After an outage a restored etcd may have overtaken the position, so only a new list can be trusted.
        // An overloaded server is no outage.
        let outage = self.failures + 1 >= FAILURES_IN_AN_OUTAGE && !error.is(StatusCode::TOO_MANY_REQUESTS);
        let expired = error.is(StatusCode::GONE) && self.position.is_some();
        if !expired {
            if self.failures == 0 {
                tracing::warn!(collection = query.collection.url_path, %error, "lost track; retrying");
            }
            sink(Change::Failed(error));
            sleep(backoff(self.failures, LAST_RETRY)).await;
            self.failures += 1;
        }
        if self.position.take_if(|_| expired || outage).is_some() {
            client.counters().relists(query.resource()).inc();
            sleep(backoff(self.lists, LAST_RELIST)).await;
        }
    }
}

/// Fails as an expired watch does if the cluster is behind `position`. With no answer, the check stays `due`.
async fn check_position(client: &Client, query: &Query, position: String, due: &mut bool) -> Result<(), Error> {
    if *due && let Ok(list) = client.within(LATENESS).list::<Envelope>(&query.page(1, "")?).await {
        *due = false;
        let current = list.metadata.resource_version.unwrap_or_default();
        if current.parse::<u64>().ok() < position.parse().ok() {
            tracing::warn!(
                collection = query.collection.url_path,
                position,
                current,
                "the cluster went back; listing again"
            );
            return Err(Error::refused(StatusCode::GONE.as_u16(), ""));
        }
    }
    Ok(())
}

fn backoff(attempts: u32, longest: Duration) -> Duration {
    longest.min(FIRST_RETRY.saturating_mul(2_u32.saturating_pow(attempts)))
}

async fn watch<T: Followed, U>(
    client: &Client,
    query: &Query,
    version: &mut String,
    trim: impl Fn(T) -> U,
    mut sink: impl FnMut(Change<U>),
) -> Result<(), Error> {
    let mut events = pin!(client.within(LATENESS).watch::<T>(&query.watch(version, true)?).await?);
    sink(Change::Contact);
    let overdue = Instant::now() + query.watch_deadline();
    let late = |_| Error::Timeout { server: client.server(), deadline: query.watch_deadline() };
    while let Some(event) = timeout_at(overdue, events.next()).await.map_err(late)? {
        let mut pass = |object: T| {
            object.resource_version().clone_into(version);
            trim(object)
        };
        sink(match event? {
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

/// Follows one object. The sink gets `None` while it does not exist.
pub async fn follow_one<K: Resource<DynamicType = ()> + Followed>(
    client: Client,
    namespace: Option<&str>,
    name: &str,
    sink: impl FnMut(Result<Option<K>, Error>),
) {
    follow_only(client, Query::all::<K>(namespace).named(name), sink).await;
}

/// The same, for a query that selects at most one.
pub async fn follow_only<K: Followed>(client: Client, query: Query, mut sink: impl FnMut(Result<Option<K>, Error>)) {
    let mut listed = None;
    follow(client, query, std::convert::identity::<K>, |change| match change {
        Change::ListBegun => listed = None,
        Change::Listed(object) => listed = Some(object),
        Change::ListEnded => sink(Ok(listed.take())),
        Change::Applied(object) => sink(Ok(Some(object))),
        Change::Deleted(_) => sink(Ok(None)),
        Change::Failed(error) => sink(Err(error)),
        Change::Contact => {}
    })
    .await;
}

/// Opens one watch, to learn whether a server keeps running. What it returns ends with the watch, and fails if that
/// broke, ended early or is late.
pub async fn hold(
    client: &Client,
    query: &Query,
    length: Duration,
) -> Result<impl Future<Output = Result<(), Error>> + use<>, Error> {
    let (started, query, server) = (Instant::now(), query.clone().lasting(length), client.server());
    // Version 0 is whatever the server has in its cache. With bookmarks, 1.34 takes that for a streaming list, which
    // fails on an older etcd.
    let events = client.within(LATENESS).watch::<IgnoredAny>(&query.watch("0", false)?).await?;
    Ok(async move {
        let deadline = query.watch_deadline();
        match timeout_at(started + deadline, events.try_for_each(async |_| Ok(()))).await {
            Ok(Ok(())) if query.ran_its_course(started) => Ok(()),
            Ok(Ok(())) => Err(Error::Unreachable { server, cause: "it ended a watch early".to_owned() }),
            Ok(Err(error)) => Err(error),
            Err(_) => Err(Error::Timeout { server, deadline }),
        }
    })
}
