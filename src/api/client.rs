//! A JSON client over kube's transport, made for apiservers that freeze.

use std::{io, sync::Arc, time::Duration};

use futures::{AsyncBufReadExt, Stream, StreamExt, TryStreamExt, future::ready};
use http::{HeaderMap, Method, Request, header};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::{Config, Resource, api::WatchEvent};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Error, clock,
    counters::Counters,
    exchange::{Exchange, Limits},
    follow::Doubts,
    names,
    names::GUARD,
    proxy::Proxies,
    transport::Transport,
};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);
const DEFAULT_REPLY_LIMIT: usize = 512 << 20;
const JSON: &str = "application/json";
/// A resource version that no object has. An apply that creates ignores it, and one that would update conflicts.
const NO_VERSION: i64 = i64::MAX;

#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
    deadline: Duration,
    reply_limit: usize,
    field_manager: &'static str,
    for_command: bool,
    request_timeout: Option<Duration>,
    /// To an address that was discovered, and that may well be out of reach.
    direct: bool,
}

pub struct Reply {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub enum Patch<'a> {
    Json(&'a json_patch::Patch),
    Merge(&'a serde_json::Value),
}

impl Client {
    /// Blocks while a credential plugin runs.
    pub(super) fn connect(config: Config, proxies: Proxies) -> Result<Self, Error> {
        Transport::new(config, proxies, Box::new(kube::Client::try_from)).map(Self::over)
    }

    pub(super) fn over(transport: Transport) -> Self {
        Self {
            transport: Arc::new(transport),
            deadline: DEFAULT_DEADLINE,
            reply_limit: DEFAULT_REPLY_LIMIT,
            field_manager: GUARD,
            for_command: false,
            request_timeout: None,
            direct: false,
        }
    }

    /// Asks for gzip, waits as a 429 asks, and applies deadlines to silence. A `request_timeout` takes the place of
    /// every deadline and limits a whole request, as kubectl's does; for `unpooled_at` it can only shorten them.
    pub fn for_commands(self, request_timeout: Option<Duration>) -> Self {
        Self { for_command: true, request_timeout, ..self }
    }

    /// The same server, with a new connection for each request, since it may be a balancer.
    pub fn unpooled(&self) -> Result<Self, Error> {
        self.unpooled_to(None)
    }

    /// Another address of the same cluster. It gets credentials, so it must prove itself to the cluster's CA.
    pub fn unpooled_at(&self, authority: &str) -> Result<Self, Error> {
        self.unpooled_to(Some(authority))
    }

    fn unpooled_to(&self, address: Option<&str>) -> Result<Self, Error> {
        let Self { for_command, request_timeout, .. } = *self;
        let direct = self.direct || address.is_some();
        Ok(Self { for_command, request_timeout, direct, ..Self::over(self.transport.unpooled(address)?) })
    }

    /// The same server, over connections that no other client waits for or drops.
    pub fn with_own_pool(&self) -> Self {
        Self { transport: Arc::new(self.transport.with_own_pool()), ..self.clone() }
    }

    pub fn within(&self, deadline: Duration) -> Self {
        Self { deadline, ..self.clone() }
    }

    pub fn with_reply_limit(self, reply_limit: usize) -> Self {
        Self { reply_limit, ..self }
    }

    pub fn with_field_manager(self, field_manager: &'static str) -> Self {
        Self { field_manager, ..self }
    }

    /// `host:port`.
    pub fn server(&self) -> String {
        self.transport.server()
    }

    /// Adds the counts of every client of this cluster. The registry gives them their prefix.
    pub fn register_metrics(&self, registry: &prometheus::Registry) -> prometheus::Result<()> {
        self.counters().register(registry)
    }

    pub fn counters(&self) -> &Counters {
        &self.transport.cluster.counters
    }

    /// The time by the apiservers' clock.
    pub fn now(&self) -> Timestamp {
        self.transport.cluster.clock.now()
    }

    pub fn doubts(&self) -> &Doubts {
        &self.transport.cluster.doubts
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.fetch(path).await?.json()
    }

    pub async fn fetch(&self, path: &str) -> Result<Reply, Error> {
        self.send(Method::GET, path, JSON, Vec::new()).await
    }

    pub(super) async fn list<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.collect("list", Request::get(path).body(Vec::new())).await?.json()
    }

    /// Hands a list over as it arrives.
    pub async fn stream(&self, path: &str, take: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        self.exchange("list").complete(Request::get(path).body(Vec::new()).map_err(Error::setup)?, take).await.map(drop)
    }

    pub async fn create(&self, collection: &str, object: &impl Serialize) -> Result<Reply, Error> {
        self.write(Method::POST, collection, JSON, object).await
    }

    /// Like `create`, a conflict if the object exists; but by an apply, which RBAC can limit to one name.
    pub async fn create_named<K>(&self, namespace: &str, mut object: K) -> Result<Reply, Error>
    where
        K: Resource<DynamicType = ()> + Serialize,
    {
        let path = names::object::<K>(Some(namespace), object.meta().name.as_deref().unwrap_or_default());
        object.meta_mut().resource_version = Some(NO_VERSION.to_string());
        self.write(Method::PATCH, &path, "application/apply-patch+yaml", &object).await
    }

    pub async fn replace(&self, path: &str, object: &impl Serialize) -> Result<Reply, Error> {
        self.write(Method::PUT, path, JSON, object).await
    }

    pub async fn patch(&self, path: &str, patch: Patch<'_>) -> Result<Reply, Error> {
        match patch {
            Patch::Json(patch) => self.write(Method::PATCH, path, "application/json-patch+json", patch).await,
            Patch::Merge(patch) => self.write(Method::PATCH, path, "application/merge-patch+json", patch).await,
        }
    }

    pub async fn delete(&self, path: &str) -> Result<Reply, Error> {
        self.send(Method::DELETE, path, JSON, Vec::new()).await
    }

    /// The deadline covers only the opening of the stream.
    pub async fn watch<T: DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<impl Stream<Item = Result<WatchEvent<T>, Error>> + use<T>, Error> {
        let body = self.exchange("watch").open(Request::get(path).body(Vec::new()).map_err(Error::setup)?).await?;
        let lines = body.into_data_stream().map_err(io::Error::other).into_async_read().lines();
        let server = self.server();
        let events = lines.take_while(|line| ready(!line.as_ref().is_err_and(is_closed))).map(move |line| match line {
            Ok(line) => Ok(serde_json::from_str(&line)?),
            Err(error) => Err(Error::unreachable(&error, server.clone())),
        });
        Ok(events)
    }

    async fn write(&self, method: Method, path: &str, media_type: &str, body: &impl Serialize) -> Result<Reply, Error> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let path = format!("{path}{separator}fieldManager={}", self.field_manager);
        self.send(method, &path, media_type, serde_json::to_vec(body)?).await
    }

    async fn send(&self, method: Method, path: &str, media_type: &str, body: Vec<u8>) -> Result<Reply, Error> {
        let verb = match method {
            Method::POST => "create",
            Method::PUT => "update",
            Method::PATCH => "patch",
            Method::DELETE => "delete",
            _ => "get",
        };
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, media_type);
        self.collect(verb, request.body(body)).await
    }

    async fn collect(&self, verb: &'static str, request: http::Result<Request<Vec<u8>>>) -> Result<Reply, Error> {
        let mut reply = Vec::new();
        let keep = |part: &[u8]| {
            reply.extend_from_slice(part);
            Ok(())
        };
        let headers = self.exchange(verb).complete(request.map_err(Error::setup)?, keep).await?;
        Ok(Reply { headers, body: reply })
    }

    fn exchange(&self, verb: &'static str) -> Exchange<'_> {
        let given = self.request_timeout.filter(|given| !self.direct || *given < self.deadline);
        let limits = Limits {
            time: given.unwrap_or(self.deadline),
            bytes: self.reply_limit,
            for_command: self.for_command,
            of_silence: self.for_command && given.is_none(),
        };
        Exchange::new(&self.transport, verb, limits)
    }
}

/// A proxy or a dying apiserver may close a watch without ending it. That is an early end, and no failure.
fn is_closed(error: &io::Error) -> bool {
    let causes = std::iter::successors(Some(error as &dyn std::error::Error), |error| (*error).source());
    causes
        .filter_map(|cause| cause.downcast_ref::<io::Error>())
        .any(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Ok(serde_json::from_slice(&self.body)?)
    }

    /// The time by the server's clock.
    pub fn date(&self) -> Option<Timestamp> {
        clock::date(&self.headers)
    }
}

#[cfg(test)]
mod tests {
    use std::{
        io::{BufRead, BufReader, Write},
        net::TcpListener,
    };

    use super::*;

    #[tokio::test]
    async fn a_watch_whose_connection_is_closed_in_mid_event_ends_without_a_failure() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let mut config = Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
        config.root_cert = Some(Vec::new());
        let server = std::thread::spawn(move || {
            let (mut connection, _) = listener.accept().unwrap();
            let head = BufReader::new(&connection).lines().map(Result::unwrap).take_while(|line| !line.is_empty());
            let head: Vec<String> = head.collect();
            let start = "HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\nff\r\n";
            write!(connection, "{start}{{\"type\":\"ADDED\",\"object\":1}}\n{{\"type\":").unwrap();
            head
        });
        let client = Client::connect(config, Proxies::default()).unwrap().for_commands(None);
        let events: Vec<_> = client.watch::<u8>("/").await.unwrap().collect().await;
        assert!(matches!(events[..], [Ok(WatchEvent::Added(1))]), "{events:?}");
        assert!(server.join().unwrap().contains(&"accept-encoding: identity".to_owned()));
    }
}
