//! List, then watch, for ever.
//!
//! kube's watcher hides bookmarks and quiet reconnections, and those are how a cache knows that it is
//! still in contact.

mod doubts;
mod follower;
#[cfg(test)]
mod tests;

use std::time::Duration;

use futures::TryStreamExt;
use kube::core::{Request, Resource, params};
use serde::de::{DeserializeOwned, IgnoredAny};
use tokio::time::{Instant, timeout_at};

use super::{Client, Error, names, page::PageReader};
pub use doubts::Doubts;
use follower::Follower;

/// Each page costs the apiserver a range count in etcd. It costs the guard no memory, being read as it arrives.
const PAGE_SIZE: u32 = 1000;
const PAGE_DEADLINE: Duration = Duration::from_secs(15);
/// A watch to a frozen apiserver hangs in silence, so watches are short and lateness gives it away.
const DEFAULT_WATCH_LENGTH: Duration = Duration::from_secs(8);
const LATENESS: Duration = Duration::from_secs(2);
/// The server's clock may run a little faster.
const EARLINESS: Duration = Duration::from_millis(50);

/// A collection, and the selector that narrows it.
#[derive(Clone, Debug)]
pub struct Query {
    collection: Request,
    params: params::ListParams,
    watch_length: Duration,
}

#[derive(Clone, Debug)]
pub enum Change<U> {
    /// A list comes item by item, so that a cache need not exist twice. What it did not have is gone at its end.
    ListBegun,
    Listed(U),
    ListEnded,
    Applied(U),
    Deleted(U),
    /// The server is there and has nothing new.
    Contact,
    /// The cache may be behind, until `Confirmed` or the end of a list.
    Doubted,
    Confirmed,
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
pub async fn follow<T: Followed, U>(client: Client, query: Query, trim: impl Fn(T) -> U, sink: impl FnMut(Change<U>)) {
    let mut follower = Follower::new(&client, &query, sink);
    loop {
        follower.step(&trim).await;
    }
}

/// One list, told to the sink as `follow` would tell it. It needs no right to watch.
pub async fn list_once<T: DeserializeOwned, U>(
    client: &Client,
    query: &Query,
    trim: impl Fn(T) -> U,
    mut sink: impl FnMut(Change<U>),
) {
    sink(Change::ListBegun);
    let listed = read_pages(client, query, |item| sink(Change::Listed(trim(item)))).await;
    sink(listed.map_or_else(Change::Failed, |_| Change::ListEnded));
}

/// For a query that selects at most one object. The sink gets `None` while it does not exist.
pub async fn follow_one<K: Followed>(client: Client, query: Query, mut sink: impl FnMut(Result<Option<K>, Error>)) {
    let mut listed = None;
    follow(client, query, std::convert::identity::<K>, |change| match change {
        Change::ListBegun => listed = None,
        Change::Listed(object) => listed = Some(object),
        Change::ListEnded => sink(Ok(listed.take())),
        Change::Applied(object) => sink(Ok(Some(object))),
        Change::Deleted(_) => sink(Ok(None)),
        Change::Failed(error) => sink(Err(error)),
        Change::Contact | Change::Doubted | Change::Confirmed => {}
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
