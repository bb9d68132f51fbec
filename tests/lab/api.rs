//! A small blocking HTTP client, which shares no code with the guard's.

use std::{
    io::{BufRead, BufReader},
    sync::Arc,
    time::{Duration, Instant},
};

use rustls::crypto::{CryptoProvider, ring};
use serde_json::Value;
use ureq::{
    Agent,
    tls::{PemItem, RootCerts, TlsConfig, parse_pem},
};

use super::wait::eventually;

#[derive(Clone)]
pub struct Api {
    agent: Agent,
    base: String,
    headers: Vec<(&'static str, String)>,
}

#[derive(Debug)]
pub struct Reply {
    /// 0 if there was no answer.
    pub status: u16,
    pub text: String,
    pub warnings: Vec<String>,
}

#[expect(deprecated, reason = "the guard's own provider")]
pub fn crypto() -> Arc<CryptoProvider> {
    CryptoProvider { kx_groups: vec![ring::kx_group::X25519], ..ring::default_provider() }.into()
}

impl Api {
    /// Each request takes a new connection, so that a balancer spreads them.
    pub fn new(server: &str, ca: &str) -> Self {
        Self::build(format!("https://{server}"), Some(ca), 0)
    }

    pub fn unverified(server: &str) -> Self {
        Self::build(format!("https://{server}"), None, 0)
    }

    /// Unverified, and keeping its connections.
    pub fn pooled(server: &str) -> Self {
        Self::build(format!("https://{server}"), None, 64)
    }

    pub fn plain(server: &str) -> Self {
        Self::build(format!("http://{server}"), None, 0)
    }

    fn build(base: String, ca: Option<&str>, connections: usize) -> Self {
        let roots = parse_pem(ca.unwrap_or_default().as_bytes()).filter_map(|item| match item {
            Ok(PemItem::Certificate(certificate)) => Some(certificate),
            _ => None,
        });
        let tls = TlsConfig::builder().root_certs(RootCerts::from(roots)).disable_verification(ca.is_none());
        let tls = tls.unversioned_rustls_crypto_provider(crypto());
        let config = Agent::config_builder().tls_config(tls.build()).proxy(None).http_status_as_error(false);
        let config = config.max_idle_connections(connections).max_idle_connections_per_host(connections);
        let patience = Some(Duration::from_secs(30));
        let agent = config.timeout_connect(patience).timeout_recv_response(patience).build().into();
        Self { agent, base, headers: Vec::new() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { headers: vec![("Authorization", format!("Bearer {token}"))], ..self.clone() }
    }

    /// Impersonates a kubelet, so that NodeRestriction applies.
    pub fn as_kubelet(&self, node: &str) -> Self {
        let mut api = self.clone();
        api.headers.push(("Impersonate-User", format!("system:node:{node}")));
        api.headers.push(("Impersonate-Group", "system:nodes".into()));
        api
    }

    pub fn send(&self, method: &str, path: &str, media_type: &str, body: &[u8]) -> Reply {
        let answer = self.open(method, path, media_type, body).and_then(|mut response| {
            let warnings =
                response.headers().get_all("warning").iter().map(|w| w.to_str().unwrap().to_owned()).collect();
            let text = response.body_mut().with_config().limit(u64::MAX).read_to_string()?;
            Ok(Reply { status: response.status().as_u16(), text, warnings })
        });
        answer.unwrap_or_else(|error| Reply { status: 0, text: error.to_string(), warnings: vec![] })
    }

    pub fn get(&self, path: &str) -> Reply {
        self.send("GET", path, "application/json", b"")
    }

    /// Rides out an apiserver's restart.
    #[track_caller]
    pub fn read(&self, path: &str) -> Value {
        eventually(&format!("{path} can be read"), || Some(self.get(path)).filter(Reply::is_ok)).json()
    }

    #[track_caller]
    pub fn items(&self, path: &str) -> Vec<Value> {
        serde_json::from_value(self.read(path)["items"].take()).unwrap()
    }

    pub fn post(&self, path: &str, object: &Value) -> Reply {
        self.send("POST", path, "application/json", object.to_string().as_bytes())
    }

    pub fn put(&self, path: &str, object: &Value) -> Reply {
        self.send("PUT", path, "application/json", object.to_string().as_bytes())
    }

    /// A JSON patch if it is a list, and else a merge patch.
    pub fn patch(&self, path: &str, patch: &Value) -> Reply {
        let media_type = if patch.is_array() { "application/json-patch+json" } else { "application/merge-patch+json" };
        self.send("PATCH", path, media_type, patch.to_string().as_bytes())
    }

    pub fn delete(&self, path: &str) -> Reply {
        self.send("DELETE", path, "application/json", b"")
    }

    /// Every change to a collection from now on, for ten minutes. A busy apiserver cuts off a watch that falls
    /// behind, so this goes on from the last change.
    pub fn changes(&self, collection: &str, selector: &str) -> impl Iterator<Item = Value> + use<> {
        let version_of = |object: &Value| object["metadata"]["resourceVersion"].as_str().unwrap().to_owned();
        let (api, started) = (self.clone(), Instant::now());
        let path = format!("{collection}?watch=1&timeoutSeconds=600&{selector}&resourceVersion=");
        let mut version = version_of(&self.read(&format!("{collection}?limit=1")));
        let mut objects = self.watch_from(&path, &version);
        std::iter::from_fn(move || {
            loop {
                match objects.as_mut()?.next() {
                    Some(object) => {
                        version = version_of(&object);
                        return Some(object);
                    }
                    None if started.elapsed().as_secs() >= 600 => return None,
                    None => objects = api.watch_from(&path, &version),
                }
            }
        })
    }

    fn watch_from(&self, path: &str, version: &str) -> Option<impl Iterator<Item = Value> + use<>> {
        let response = self.open("GET", &format!("{path}{version}"), "application/json", b"").ok();
        response.filter(|response| response.status() == 200).map(objects_of)
    }

    fn open(
        &self,
        method: &str,
        path: &str,
        media_type: &str,
        body: &[u8],
    ) -> Result<http::Response<ureq::Body>, ureq::Error> {
        let mut request = http::Request::builder().method(method).uri(format!("{}{path}", self.base));
        for (name, value) in &self.headers {
            request = request.header(*name, value);
        }
        self.agent.run(request.header("Content-Type", media_type).body(body)?)
    }
}

fn objects_of(watch: http::Response<ureq::Body>) -> impl Iterator<Item = Value> {
    let lines = BufReader::new(watch.into_body().into_reader()).lines().map_while(Result::ok);
    lines.map_while(|line| Some(serde_json::from_str::<Value>(&line).ok()?["object"].take()))
}

impl Reply {
    pub fn is_ok(&self) -> bool {
        (200..300).contains(&self.status)
    }

    #[track_caller]
    pub fn assert_ok(&self) {
        assert!(self.is_ok(), "{self:?}");
    }

    /// The body of a reply that must be a success.
    #[must_use = "to check only that it succeeded, call assert_ok"]
    #[track_caller]
    pub fn json(self) -> Value {
        self.assert_ok();
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub fn assert_refused(&self, status: u16, message: &str) {
        assert!(self.status == status && self.text.contains(message), "expected {status} {message:?}, got {self:?}");
    }
}
