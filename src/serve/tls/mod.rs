//! The serving certificate: self-issued and kept in a Secret, or read from files.

pub mod files;
mod flaw;
pub mod issue;
mod pair;
pub mod secret;

use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::RwLock;
use rustls::{
    ServerConfig,
    crypto::{
        CryptoProvider,
        ring::{
            self,
            kx_group::{SECP256R1, SECP384R1, X25519},
        },
    },
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use tokio_rustls::TlsAcceptor;

use flaw::Flaw;
use pair::Pair;

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but cross-compiles to a small static binary")]
pub fn provider() -> CryptoProvider {
    // In an apiserver's own order. rustls puts P-384 first, which doubles the cost of a probe.
    CryptoProvider { kx_groups: vec![X25519, SECP256R1, SECP384R1], ..ring::default_provider() }
}

/// The pair that new connections get.
#[derive(Debug, Default)]
pub struct Served {
    pair: RwLock<Option<Pair>>,
    flaw: RwLock<Option<Flaw>>,
}

impl Served {
    pub fn expiry(&self) -> Option<Timestamp> {
        self.pair.read().as_ref().map(|pair| pair.expiry)
    }

    /// Only the user's own certificate can have one: a self-issued one is replaced.
    pub fn flaw(&self) -> Option<Flaw> {
        self.flaw.read().clone()
    }

    pub fn acceptor(self: Arc<Self>) -> Result<TlsAcceptor, rustls::Error> {
        let builder = ServerConfig::builder_with_provider(provider().into()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_cert_resolver(self);
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        Ok(Arc::new(config).into())
    }

    fn set(&self, pair: Pair) {
        let mut served = self.pair.write();
        if served.as_ref().is_none_or(|served| served.key.cert != pair.key.cert) {
            tracing::info!(expires = %pair.expiry, "serving certificate loaded");
            *served = Some(pair);
        }
    }
}

impl ResolvesServerCert for Served {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.pair.read().as_ref().map(|pair| pair.key.clone())
    }
}
