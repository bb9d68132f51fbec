//! A stand-in for an apiserver, for tests on a paused clock.
//!
//! A request gets the answer of the newest rule that matches it. With none, a small store of objects answers.
//! A rule's pattern is words that must all occur in the request's line, such as `WATCH 192.0.2.1:6443 /api/v1/nodes?…`.
#![allow(dead_code, reason = "each test module uses a part")]

mod store;

use std::{
    collections::BTreeMap,
    io,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use futures::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body_util::StreamBody;
use hyper::body::{Bytes, Frame};
use jiff::Timestamp;
use kube::{
    Config,
    client::{Body, ConfigExt},
};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};
use tower::Layer;

use super::{Client, authority, proxy::Proxies, transport::Transport};
use store::Store;

/// The address that `Scripted::client` is configured with.
pub const SERVER: &str = "192.0.2.100:6443";

#[derive(Clone)]
pub struct Scripted(Arc<Shared>);

struct Shared {
    started: Instant,
    started_at: Mutex<Timestamp>,
    rules: Mutex<Vec<Rule>>,
    seen: Mutex<Vec<Seen>>,
    store: Store,
    /// What last befell the open watches whose line matches a pattern.
    faults: watch::Sender<Vec<(String, Fault)>>,
}

struct Rule {
    pattern: String,
    once: bool,
    answer: Box<dyn FnMut(&Seen) -> Answer + Send>,
}

/// A request as it arrived.
#[derive(Clone, Debug)]
pub struct Seen {
    /// Since the stand-in was made.
    pub at: Duration,
    /// The method; but a GET of a collection is `LIST` or `WATCH`, and a server-side apply is `APPLY`.
    pub verb: String,
    /// The `host:port` that was meant.
    pub address: String,
    /// Which of the client's pools of connections it came through, counted from 0.
    pub pool: usize,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: Value,
}

#[derive(Clone)]
pub struct Answer {
    delay: Duration,
    headers: Vec<(&'static str, String)>,
    kind: Script,
}

#[derive(Clone)]
enum Script {
    Stored,
    Hang,
    Broken,
    /// The status, each part of the body with the pause before it, and what follows the last.
    Parts(u16, Vec<(Duration, Vec<u8>)>, Fault),
}

/// How a body stops.
#[derive(Clone, Copy, Debug)]
pub enum Fault {
    /// In good order, as when an apiserver shuts down.
    End,
    /// The connection is reset.
    Break,
    /// Nothing more comes, for ever.
    Freeze,
}

type Parts = stream::BoxStream<'static, io::Result<Vec<u8>>>;

impl Answer {
    /// What the store says; useful with `after`.
    pub fn stored() -> Self {
        Self::of(Script::Stored)
    }

    pub fn json(body: impl Serialize) -> Self {
        Self::parts(200, vec![(Duration::ZERO, serde_json::to_vec(&body).unwrap())], Fault::End)
    }

    pub fn status(code: u16) -> Self {
        let status =
            json!({ "kind": "Status", "status": "Failure", "code": code, "message": format!("scripted {code}") });
        Self::parts(code, vec![(Duration::ZERO, status.to_string().into())], Fault::End)
    }

    /// No answer, ever.
    pub fn hang() -> Self {
        Self::of(Script::Hang)
    }

    /// The connection fails before any answer.
    pub fn broken() -> Self {
        Self::of(Script::Broken)
    }

    /// A watch that sends these `(type, object)` events at once, and then stops.
    pub fn events(events: impl IntoIterator<Item = (&'static str, Value)>, then: Fault) -> Self {
        Self::parts(
            200,
            events.into_iter().map(|(kind, object)| (Duration::ZERO, event(kind, &object))).collect(),
            then,
        )
    }

    pub fn parts(code: u16, parts: Vec<(Duration, Vec<u8>)>, then: Fault) -> Self {
        Self::of(Script::Parts(code, parts, then))
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub fn header(mut self, name: &'static str, value: &str) -> Self {
        self.headers.push((name, value.to_owned()));
        self
    }

    fn of(kind: Script) -> Self {
        Self { delay: Duration::ZERO, headers: Vec::new(), kind }
    }
}

impl Fault {
    fn tail(self) -> Parts {
        match self {
            Self::End => stream::empty().boxed(),
            Self::Break => stream::iter([Err(io::ErrorKind::ConnectionReset.into())]).boxed(),
            Self::Freeze => stream::pending().boxed(),
        }
    }
}

impl Seen {
    pub fn line(&self) -> String {
        let query: Vec<String> = self.query.iter().map(|(name, value)| format!("{name}={value}")).collect();
        format!("{} {} {}?{}", self.verb, self.address, self.path, query.join("&"))
    }

    pub fn matches(&self, pattern: &str) -> bool {
        let line = self.line();
        pattern.split_whitespace().all(|word| line.contains(word))
    }
}

impl Scripted {
    pub fn new() -> Self {
        let (rules, seen, store, faults) = Default::default();
        Self(Arc::new(Shared {
            started: Instant::now(),
            started_at: Timestamp::now().into(),
            rules,
            seen,
            store,
            faults,
        }))
    }

    pub fn client(&self) -> Client {
        self.client_at(SERVER)
    }

    /// A client configured with another address, by which a rule can tell two replicas apart.
    pub fn client_at(&self, address: &str) -> Client {
        let server = self.clone();
        let pools = AtomicUsize::new(0);
        let open = move |config: Config| {
            let (server, pool) = (server.clone(), pools.fetch_add(1, Ordering::Relaxed));
            let service = tower::service_fn(move |request| server.clone().serve(request, pool));
            let service = config.extra_headers_layer()?.layer(service);
            Ok(kube::Client::new(config.base_uri_layer().layer(service), ""))
        };
        let mut config = Config::new(format!("https://{address}").parse().unwrap());
        config.root_cert = Some(Vec::new());
        Client::over(Transport::new(config, Proxies::default(), Box::new(open)).unwrap())
    }

    /// Answers every such request, until `forget`.
    pub fn always(&self, pattern: &str, answer: Answer) {
        self.on(pattern, move |_| answer.clone());
    }

    pub fn on(&self, pattern: &str, answer: impl FnMut(&Seen) -> Answer + Send + 'static) {
        self.0.rules.lock().push(Rule { pattern: pattern.to_owned(), once: false, answer: Box::new(answer) });
    }

    /// Answers one such request. These come before lasting rules, and are used up in the order given.
    pub fn once(&self, pattern: &str, answer: Answer) {
        let answer = Box::new(move |_: &Seen| answer.clone());
        self.0.rules.lock().push(Rule { pattern: pattern.to_owned(), once: true, answer });
    }

    /// Drops the rules with this very pattern.
    pub fn forget(&self, pattern: &str) {
        self.0.rules.lock().retain(|rule| rule.pattern != pattern);
    }

    /// Stops the matching watches that the store is serving now.
    pub fn interrupt(&self, pattern: &str, fault: Fault) {
        self.0.faults.send_modify(|faults| faults.push((pattern.to_owned(), fault)));
    }

    /// Writes an object to the store under a new resource version, and tells the watches.
    pub fn put(&self, path: &str, object: impl Serialize) {
        self.0.store.put(path, serde_json::to_value(object).unwrap());
    }

    pub fn remove(&self, path: &str) {
        self.0.store.remove(path);
    }

    /// What `restore` goes back to.
    pub fn backup(&self) -> usize {
        self.0.store.version()
    }

    /// As an etcd restore does: later writes are forgotten, their versions are used again, and no watch is told.
    pub fn restore(&self, backup: usize) {
        self.0.store.go_back_to(backup);
    }

    pub fn object(&self, path: &str) -> Option<Value> {
        self.0.store.get(path)
    }

    pub fn requests(&self, pattern: &str) -> Vec<Seen> {
        self.0.seen.lock().iter().filter(|seen| seen.matches(pattern)).cloned().collect()
    }

    pub fn elapsed(&self) -> Duration {
        self.0.started.elapsed()
    }

    /// The time of day on the paused clock.
    pub fn now(&self) -> Timestamp {
        *self.0.started_at.lock() + self.elapsed()
    }

    pub fn put_clock_back(&self, by: Duration) {
        *self.0.started_at.lock() -= by;
    }

    async fn serve(self, request: Request<Body>, pool: usize) -> io::Result<Response<StreamBody<Frames>>> {
        let seen = self.record(request, pool).await;
        let mut answer = self.rule_for(&seen).unwrap_or_else(Answer::stored);
        if !answer.delay.is_zero() {
            sleep(answer.delay).await;
        }
        if matches!(answer.kind, Script::Stored) && seen.verb != "WATCH" {
            answer.kind = self.0.store.answer(&seen).map_or_else(Answer::status, Answer::json).kind;
        }
        let (code, parts) = match answer.kind {
            Script::Hang => std::future::pending().await,
            Script::Broken => return Err(io::ErrorKind::ConnectionRefused.into()),
            Script::Stored => (200, self.watch(seen)),
            Script::Parts(code, parts, then) => {
                let paced = stream::iter(parts).then(|(pause, part)| async move {
                    if !pause.is_zero() {
                        sleep(pause).await;
                    }
                    Ok(part)
                });
                (code, paced.chain(then.tail()).boxed())
            }
        };
        // It comes last, so that a rule's own date counts.
        answer.headers.push(("date", self.now().strftime("%a, %d %b %Y %T GMT").to_string()));
        let head = answer.headers.into_iter().fold(Response::builder(), |head, (name, value)| head.header(name, value));
        let frames: Frames = parts.map(|part| part.map(|part| Frame::data(part.into()))).boxed();
        Ok(head.status(code).body(StreamBody::new(frames)).unwrap())
    }

    async fn record(&self, request: Request<Body>, pool: usize) -> Seen {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect_bytes().await.unwrap()).unwrap_or_default();
        let query: BTreeMap<_, _> =
            form_urlencoded::parse(head.uri.query().unwrap_or_default().as_bytes()).into_owned().collect();
        let path = head.uri.path().to_owned();
        let verb = match head.method.as_str() {
            "GET" if query.contains_key("watch") => "WATCH",
            "GET" if store::is_collection(&path) => "LIST",
            "PATCH" if head.headers["content-type"] == "application/apply-patch+yaml" => "APPLY",
            method => method,
        };
        let (at, verb, address) = (self.elapsed(), verb.to_owned(), authority(&head.uri));
        let seen = Seen { at, verb, address, pool, path, query, headers: head.headers, body };
        self.0.seen.lock().push(seen.clone());
        seen
    }

    fn rule_for(&self, seen: &Seen) -> Option<Answer> {
        let mut rules = self.0.rules.lock();
        match rules.iter().position(|rule| rule.once && seen.matches(&rule.pattern)) {
            Some(position) => Some((rules.remove(position).answer)(seen)),
            None => rules.iter_mut().rfind(|rule| seen.matches(&rule.pattern)).map(|rule| (rule.answer)(seen)),
        }
    }

    /// The store's events, until `timeoutSeconds` or an interruption.
    fn watch(&self, seen: Seen) -> Parts {
        let length = seen.query.get("timeoutSeconds").map_or(3600, |seconds| seconds.parse().unwrap());
        let (mut faults, events) = (self.0.faults.subscribe(), self.0.store.events(seen.clone()));
        let past = faults.borrow().len();
        let stop = futures::FutureExt::shared(async move {
            let first = |faults: &Vec<(String, Fault)>| {
                faults[past..].iter().find(|(pattern, _)| seen.matches(pattern)).map(|(_, fault)| *fault)
            };
            let fault = tokio::time::timeout(Duration::from_secs(length), faults.wait_for(|all| first(all).is_some()));
            fault.await.ok().and_then(|faults| first(&*faults.ok()?)).unwrap_or(Fault::End)
        });
        events.map(Ok).take_until(stop.clone()).chain(stream::once(stop).flat_map(Fault::tail)).boxed()
    }
}

type Frames = stream::BoxStream<'static, io::Result<Frame<Bytes>>>;

fn event(kind: &str, object: &Value) -> Vec<u8> {
    format!("{}\n", json!({ "type": kind, "object": object })).into()
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;
    use crate::api::{
        Error,
        follow::{Query, follow_one},
    };

    const PATH: &str = "/api/v1/namespaces/n/configmaps/c";

    #[tokio::test(start_paused = true)]
    async fn every_form_of_the_client_reaches_the_script_with_its_address() {
        let server = Scripted::new();
        server.always("/version", Answer::json(1));
        server.once("192.0.2.1:6443", Answer::hang());
        let direct = server.client().unpooled_at("192.0.2.1:6443").unwrap();
        assert!(matches!(direct.get::<u8>("/version").await, Err(Error::Timeout { .. })));
        assert_eq!(direct.get::<u8>("/version").await.unwrap(), 1);
        assert_eq!(server.client().unpooled().unwrap().get::<u8>("/version").await.unwrap(), 1);
        let seen: Vec<_> = server.requests("GET").into_iter().map(|seen| (seen.at.as_secs(), seen.address)).collect();
        assert_eq!(seen, [(0, "192.0.2.1:6443".into()), (10, "192.0.2.1:6443".into()), (10, SERVER.into())]);
    }

    #[tokio::test(start_paused = true)]
    async fn the_store_feeds_watches_and_refuses_a_stale_write() {
        let (server, (sender, mut versions)) = (Scripted::new(), tokio::sync::mpsc::unbounded_channel());
        tokio::spawn(follow_one::<ConfigMap>(
            server.client(),
            Query::all::<ConfigMap>(Some("n")).named("c"),
            move |map| {
                _ = sender.send(map.map(|map| map.and_then(|map| map.metadata.resource_version)).ok());
            },
        ));
        assert_eq!(versions.recv().await.unwrap(), Some(None));
        server.put(PATH, json!({}));
        assert_eq!(versions.recv().await.unwrap(), Some(Some("1".into())));
        let first = server.object(PATH).unwrap();
        server.client().replace(PATH, &first).await.unwrap();
        assert_eq!(versions.recv().await.unwrap(), Some(Some("2".into())));
        assert!(server.client().replace(PATH, &first).await.is_err_and(|error| error.may_be_stale()));
        server.interrupt("configmaps", Fault::Break);
        assert_eq!(versions.recv().await.unwrap(), None);
    }
}
