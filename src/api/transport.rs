//! The connections to one address of a cluster.

use std::sync::Arc;

use http::{HeaderValue, Request, Response, Uri, header};
use kube::{Config, client::Body};
use parking_lot::Mutex;

use super::{
    Error,
    clock::Clock,
    counters::Counters,
    credentials::{Credentials, Issued},
    follow::Doubts,
    proxy::Proxies,
};

/// Every apiserver's certificate carries this name, whatever its address.
const APISERVER_NAME: &str = "kubernetes.default.svc";

pub struct Transport {
    config: Config,
    pub cluster: Arc<Cluster>,
    /// With the credentials that it was opened with.
    pool: Mutex<Option<(kube::Client, Arc<Issued>)>>,
}

/// What all transports to a cluster share.
pub struct Cluster {
    pub credentials: Credentials,
    pub counters: Counters,
    pub clock: Clock,
    pub doubts: Doubts,
    proxies: Proxies,
    open: OpenPool,
}

pub type OpenPool = Box<dyn Fn(Config) -> Result<kube::Client, kube::Error> + Send + Sync>;

impl Transport {
    /// Blocks while a credential plugin runs.
    pub fn new(mut config: Config, proxies: Proxies, open: OpenPool) -> Result<Self, Error> {
        // kube would retry a 429 or 503 for minutes.
        config.default_retry = false;
        let agent = HeaderValue::from_static(concat!("kube-skew-guard/", env!("CARGO_PKG_VERSION")));
        config.headers.push((header::USER_AGENT, agent));
        let (credentials, first) = Credentials::take_from(&mut config.auth_info)?;
        let counters = Counters::new().map_err(Error::setup)?;
        let cluster =
            Cluster { credentials, counters, clock: Clock::default(), doubts: Doubts::default(), proxies, open };
        let transport = Self::to(config, Arc::new(cluster))?;
        transport.pool(&first)?;
        Ok(transport)
    }

    /// With a new connection for each request, to the same server or to another `host:port`.
    pub fn unpooled(&self, address: Option<&str>) -> Result<Self, Error> {
        let mut config = self.config.clone();
        config.headers.push((header::CONNECTION, HeaderValue::from_static("close")));
        if let Some(address) = address {
            if config.root_cert.is_none() || config.accept_invalid_certs {
                return Err(Error::Setup("the kubeconfig has no cluster CA to verify this address against".to_owned()));
            }
            let url = Uri::builder().scheme("https").authority(address).path_and_query("/").build();
            config.cluster_url = url.map_err(Error::setup)?;
            config.tls_server_name = Some(APISERVER_NAME.to_owned());
        }
        Self::to(config, self.cluster.clone())
    }

    pub fn with_own_pool(&self) -> Self {
        Self { config: self.config.clone(), cluster: self.cluster.clone(), pool: Mutex::default() }
    }

    pub fn is_pooled(&self) -> bool {
        !self.config.headers.iter().any(|(name, _)| name == header::CONNECTION)
    }

    pub fn is_in_the_clear(&self) -> bool {
        self.config.cluster_url.scheme_str() == Some("http")
    }

    fn to(mut config: Config, cluster: Arc<Cluster>) -> Result<Self, Error> {
        config.proxy_url = cluster.proxies.leading_to(&config.cluster_url)?;
        Ok(Self { config, cluster, pool: Mutex::default() })
    }

    /// `host:port`.
    pub fn server(&self) -> String {
        authority(&self.config.cluster_url)
    }

    pub async fn send(&self, request: Request<Vec<u8>>, credentials: &Arc<Issued>) -> Result<Response<Body>, Error> {
        let response = self.pool(credentials)?.send(request.map(Body::from)).await;
        let response = response.map_err(|error| Error::unreachable(&error, self.server()))?;
        self.cluster.clock.set_by(response.headers());
        Ok(response)
    }

    pub fn drop_connections(&self) {
        *self.pool.lock() = None;
    }

    fn pool(&self, credentials: &Arc<Issued>) -> Result<kube::Client, Error> {
        let mut pool = self.pool.lock();
        if let Some((client, _)) = pool.as_ref().filter(|(_, own)| Arc::ptr_eq(own, credentials)) {
            return Ok(client.clone());
        }
        let mut config = self.config.clone();
        credentials.add_to(&mut config.auth_info);
        let client = (self.cluster.open)(config).map_err(Error::unusable_config)?;
        *pool = Some((client.clone(), credentials.clone()));
        Ok(client)
    }
}

pub fn authority(url: &Uri) -> String {
    let default_port = if url.scheme_str() == Some("http") { 80 } else { 443 };
    format!("{}:{}", url.host().unwrap_or_default().to_ascii_lowercase(), url.port_u16().unwrap_or(default_port))
}
