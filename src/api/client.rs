//! A JSON client over kube's transport, made for apiservers that freeze.

use std::{sync::Arc, time::Duration};

use futures::{Stream, StreamExt};
use http::{HeaderMap, HeaderValue, Method, Request, header};
use http_body_util::BodyExt;
use jiff::Timestamp;
use kube::{
    Config,
    api::WatchEvent,
    client::{Body, ConfigExt, middleware::AuthLayer},
};
use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use tower::{Layer, ServiceExt};

use super::{Error, names::GUARD};

const DEFAULT_DEADLINE: Duration = Duration::from_secs(10);
const DEFAULT_REPLY_LIMIT: usize = 512 << 20;
/// Every apiserver's certificate carries this name, whatever its address.
const APISERVER_NAME: &str = "kubernetes.default.svc";

#[derive(Clone)]
pub struct Client {
    transport: Arc<Transport>,
    deadline: Duration,
    reply_limit: usize,
    field_manager: &'static str,
}

struct Transport {
    config: Config,
    open: OpenPool,
    pool: Mutex<kube::Client>,
}

/// Shared by all clients of a cluster, so that a credential plugin runs once.
type OpenPool = Arc<dyn Fn(&Config) -> Result<kube::Client, Error> + Send + Sync>;

pub struct Reply {
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

pub enum Patch<'a> {
    Json(&'a json_patch::Patch),
    Merge(&'a serde_json::Value),
}

impl Client {
    pub fn new(mut config: Config) -> Result<Self, Error> {
        // kube would retry a 429 or 503 for minutes.
        config.default_retry = false;
        let agent = HeaderValue::from_static(concat!("kube-skew-guard/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        let auth = config.auth_layer().map_err(|error| Error::credentials(&error, &config))?;
        if auth.is_some() {
            let user = &mut config.auth_info;
            (user.exec, user.auth_provider, user.token, user.token_file) = (None, None, None, None);
            (user.username, user.password) = (None, None);
        }
        Self::over(config, Arc::new(move |config| open_pool(config, auth.as_ref())))
    }

    /// Every request of this client, and of those made from it, goes to `service` with its whole URL.
    #[cfg(test)]
    pub fn over_service<S, B>(address: &str, service: S) -> Self
    where
        S: tower::Service<Request<Body>, Response = http::Response<B>, Future: Send, Error: Into<tower::BoxError>>,
        S: Clone + Send + Sync + 'static,
        B: hyper::body::Body<Data = hyper::body::Bytes, Error: Into<tower::BoxError>> + Send + 'static,
    {
        let mut config = Config::new(format!("https://{address}").parse().unwrap());
        config.root_cert = Some(Vec::new());
        let open = move |config: &Config| {
            let service = config.extra_headers_layer().map_err(Error::setup)?.layer(service.clone());
            Ok(kube::Client::new(config.base_uri_layer().layer(service), ""))
        };
        Self::over(config, Arc::new(open)).unwrap()
    }

    fn over(config: Config, open: OpenPool) -> Result<Self, Error> {
        let pool = Mutex::new(open(&config)?);
        let transport = Arc::new(Transport { config, open, pool });
        Ok(Self { transport, deadline: DEFAULT_DEADLINE, reply_limit: DEFAULT_REPLY_LIMIT, field_manager: GUARD })
    }

    /// The same server, with a new connection for each request, since it may be a balancer.
    pub fn unpooled(&self) -> Result<Self, Error> {
        self.unpooled_with(self.transport.config.clone())
    }

    /// Another address of the same cluster. It gets credentials, so it must prove itself to the cluster's CA.
    pub fn unpooled_at(&self, authority: &str) -> Result<Self, Error> {
        let mut config = self.transport.config.clone();
        if config.root_cert.is_none() || config.accept_invalid_certs {
            return Err(Error::Setup("the kubeconfig has no cluster CA to verify this address against".to_owned()));
        }
        let url = http::Uri::builder().scheme("https").authority(authority).path_and_query("/").build();
        config.cluster_url = url.map_err(Error::setup)?;
        config.tls_server_name = Some(APISERVER_NAME.to_owned());
        self.unpooled_with(config)
    }

    fn unpooled_with(&self, mut config: Config) -> Result<Self, Error> {
        config.headers.push((header::CONNECTION, HeaderValue::from_static("close")));
        Self::over(config, self.transport.open.clone())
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
        authority(&self.transport.config.cluster_url)
    }

    pub async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Error> {
        self.fetch(path).await?.json()
    }

    pub async fn fetch(&self, path: &str) -> Result<Reply, Error> {
        self.send(Method::GET, path, "application/json", Vec::new()).await
    }

    /// Hands the body over as it arrives.
    pub async fn stream(&self, path: &str, take: impl FnMut(&[u8]) -> Result<(), Error>) -> Result<(), Error> {
        self.exchange(Request::get(path).body(Body::empty()).map_err(Error::setup)?, take).await.map(drop)
    }

    pub async fn create(&self, collection: &str, object: &impl Serialize) -> Result<Reply, Error> {
        self.write(Method::POST, collection, "application/json", object).await
    }

    pub async fn replace(&self, path: &str, object: &impl Serialize) -> Result<Reply, Error> {
        self.write(Method::PUT, path, "application/json", object).await
    }

    pub async fn patch(&self, path: &str, patch: Patch<'_>) -> Result<Reply, Error> {
        match patch {
            Patch::Json(patch) => self.write(Method::PATCH, path, "application/json-patch+json", patch).await,
            Patch::Merge(patch) => self.write(Method::PATCH, path, "application/merge-patch+json", patch).await,
        }
    }

    pub async fn delete(&self, path: &str) -> Result<Reply, Error> {
        self.send(Method::DELETE, path, "application/json", Vec::new()).await
    }

    /// The deadline covers only the opening of the stream.
    pub async fn watch<T: Clone + DeserializeOwned>(
        &self,
        path: &str,
    ) -> Result<impl Stream<Item = Result<WatchEvent<T>, Error>> + use<T>, Error> {
        let request = Request::get(path).body(Vec::new()).map_err(Error::setup)?;
        let server = self.server();
        let open =
            async { self.pool().request_events::<T>(request).await.map_err(|error| Error::from_kube(error, &server)) };
        let events = self.in_time(open).await?;
        Ok(events.map(move |event| event.map_err(|error| Error::from_kube(error, &server))))
    }

    async fn write(&self, method: Method, path: &str, media_type: &str, body: &impl Serialize) -> Result<Reply, Error> {
        let separator = if path.contains('?') { '&' } else { '?' };
        let path = format!("{path}{separator}fieldManager={}", self.field_manager);
        self.send(method, &path, media_type, serde_json::to_vec(body)?).await
    }

    async fn send(&self, method: Method, path: &str, media_type: &str, body: Vec<u8>) -> Result<Reply, Error> {
        let request = Request::builder().method(method).uri(path).header(header::CONTENT_TYPE, media_type);
        let mut reply = Vec::new();
        let keep = |part: &[u8]| {
            reply.extend_from_slice(part);
            Ok(())
        };
        let headers = self.exchange(request.body(Body::from(body)).map_err(Error::setup)?, keep).await?;
        Ok(Reply { headers, body: reply })
    }

    async fn exchange(
        &self,
        request: Request<Body>,
        mut take: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<HeaderMap, Error> {
        let failed = |error: kube::Error| Error::from_kube(error, &self.server());
        self.in_time(async {
            let (head, mut frames) = self.pool().send(request).await.map_err(failed)?.into_parts();
            let (mut length, mut complaint) = (0, Vec::new());
            while let Some(frame) = frames.frame().await {
                let part = frame.map_err(failed)?.into_data().unwrap_or_default();
                length += part.len();
                if length > self.reply_limit {
                    return Err(Error::Unreadable(format!("it is longer than {} bytes", self.reply_limit)));
                }
                if head.status.is_success() { take(&part)? } else { complaint.extend_from_slice(&part) }
            }
            if !head.status.is_success() {
                let status: kube::core::Status = serde_json::from_slice(&complaint).unwrap_or_default();
                return Err(Error::refused(head.status.as_u16(), &status.message));
            }
            Ok(head.headers)
        })
        .await
    }

    async fn in_time<T>(&self, work: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let Ok(result) = tokio::time::timeout(self.deadline, work).await else {
            // The other pooled connections may lead to the same frozen server.
            if let Ok(pool) = (self.transport.open)(&self.transport.config) {
                *self.transport.pool.lock() = pool;
            }
            return Err(Error::Timeout { server: self.server(), deadline: self.deadline });
        };
        result
    }

    fn pool(&self) -> kube::Client {
        self.transport.pool.lock().clone()
    }
}

impl Reply {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T, Error> {
        Ok(serde_json::from_slice(&self.body)?)
    }

    /// The time by the server's clock.
    pub fn date(&self) -> Option<Timestamp> {
        let date = self.headers.get(header::DATE)?.to_str().ok()?;
        jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(date).ok()
    }
}

pub fn authority(url: &http::Uri) -> String {
    let default_port = if url.scheme_str() == Some("http") { 80 } else { 443 };
    format!("{}:{}", url.host().unwrap_or_default().to_ascii_lowercase(), url.port_u16().unwrap_or(default_port))
}

fn open_pool(config: &Config, auth: Option<&AuthLayer>) -> Result<kube::Client, Error> {
    let anonymous = kube::Client::try_from(config.clone()).map_err(Error::setup)?;
    let Some(auth) = auth else { return Ok(anonymous) };
    let send = tower::service_fn(move |request: Request<Body>| {
        let client = anonymous.clone();
        async move { client.send(request).await }
    });
    Ok(kube::Client::new(auth.layer(send.map_err(tower::BoxError::from)), ""))
}
