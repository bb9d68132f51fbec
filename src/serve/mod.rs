//! Runs the guard and supervises it: if any task ends, so does the process.

mod admin;
mod canary;
mod configuration;
mod controller;
pub mod flags;
pub mod guard;
mod history;
mod http;
mod keeper;
pub mod logging;
mod metrics;
mod outbox;
mod parts;
mod rate_limit;
#[cfg(test)]
pub mod tests;
pub mod tls;
pub mod webhook;

use std::{io, net::SocketAddr, sync::Arc};

use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

use crate::{
    api::{self, Client},
    index::{Purpose, Settings},
    policy::settings::Policy,
};
use flags::ServeFlags;
use guard::Guard;
use http::Server;
use tls::{Served, files::Files, issue::Lifetimes, secret::SelfIssued};

/// With the limits on bodies, this keeps a flood within the chart's memory limit.
const WEBHOOK_CONNECTIONS: usize = 256;
const ADMIN_CONNECTIONS: usize = 64;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Api(#[from] api::Error),
    #[error(transparent)]
    Files(#[from] tls::files::Error),
    #[error("--cert-lifetime is longer than --ca-lifetime")]
    Lifetimes,
    #[error("cannot listen on {flag} {address}: {cause}")]
    Listen { flag: &'static str, address: SocketAddr, cause: io::Error },
    #[error("cannot handle signals: {0}")]
    Signals(io::Error),
    #[error(transparent)]
    Metrics(#[from] prometheus::Error),
    #[error(transparent)]
    Tls(#[from] rustls::Error),
    #[error("a background task ended: {0}")]
    TaskEnded(String),
}

pub async fn run(client: Client, namespace: String, flags: ServeFlags) -> Result<(), Error> {
    let on = |kind| signal(kind).map_err(Error::Signals);
    let (mut terminate, mut interrupt) = (on(SignalKind::terminate())?, on(SignalKind::interrupt())?);
    let mut next_signal = async || tokio::select! { _ = terminate.recv() => {}, _ = interrupt.recv() => {} };
    let listen = |flag, address| http::listen(address).map_err(|cause| Error::Listen { flag, address, cause });
    let (webhook_listener, admin_listener) =
        (listen("--listen", flags.listen)?, listen("--admin-listen", flags.admin_listen)?);
    let certificate = Arc::new(Served::default());
    // Before the rest, so that a replica with unusable files ends before it can take the Lease.
    let (files, issuer) = certificate_source(&client, &namespace, &flags, certificate.clone()).await?;
    let Guard { webhooks, admin, configurations, mut tasks, mut services, draining, .. } =
        Guard::new(&client, &namespace, &identity(), settings(&client, &flags), certificate.clone(), issuer)?;
    if let Some(files) = files {
        tasks.spawn(files.keep_fresh(configurations));
    }

    let stopped = CancellationToken::new();
    let server = |router, tls, max_connections| Server {
        router,
        tls,
        max_connections,
        draining: draining.clone(),
        stopped: stopped.clone(),
    };
    services.spawn(server(webhooks, Some(certificate.acceptor()?), WEBHOOK_CONNECTIONS).run(webhook_listener));
    services.spawn(server(admin, None, ADMIN_CONNECTIONS).run(admin_listener));

    tokio::select! {
        () = next_signal() => {}
        ended = tasks.join_next() => return Err(Error::TaskEnded(format!("{ended:?}"))),
        ended = services.join_next() => return Err(Error::TaskEnded(format!("{ended:?}"))),
    }
    tracing::info!(delay = ?flags.shutdown_delay, "shutting down; a second signal skips the wait");
    draining.cancel();
    let drain = async {
        tokio::time::sleep(flags.shutdown_delay).await;
        stopped.cancel();
        while services.join_next().await.is_some() {}
    };
    tokio::select! {
        () = drain => {}
        () = next_signal() => {}
    }
    Ok(())
}

/// One of the two.
async fn certificate_source(
    client: &Client,
    namespace: &str,
    flags: &ServeFlags,
    served: Arc<Served>,
) -> Result<(Option<Files>, Option<SelfIssued>), Error> {
    let lifetimes = Lifetimes { leaf: flags.cert_lifetime, ca: flags.ca_lifetime };
    match flags.tls_cert.clone().zip(flags.tls_key.clone()) {
        Some((cert, key)) => Ok((Some(Files::open(cert, key, client, served).await?), None)),
        None if lifetimes.leaf > lifetimes.ca => Err(Error::Lifetimes),
        None => Ok((None, Some(SelfIssued::new(namespace, lifetimes, served)))),
    }
}

fn settings(client: &Client, flags: &ServeFlags) -> Settings {
    let policy = Policy::from(flags.policy.clone());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = client.server(), policy = %serde_json::json!(policy), "starting");
    let purpose = Purpose::Guard { rest_after: flags.rest_after };
    Settings { purpose, policy, discovery: flags.discovery.clone().into(), server: client.server() }
}

/// The pod's name, and enough to tell two processes on one host apart.
fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| api::names::GUARD.to_owned());
    format!("{host}_{}_{:x}", std::process::id(), jiff::Timestamp::now().subsec_nanosecond())
}
