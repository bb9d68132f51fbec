//! Wires the guard together and supervises it: if any task ends, so does the process.

mod admin;
mod canary;
pub mod controller;
pub mod flags;
mod http;
pub mod logging;
pub mod metrics;
mod rate_limit;
#[cfg(test)]
mod tests;
pub mod tls;
pub mod webhook;

use std::{io, net::SocketAddr, sync::Arc};

use tokio::{
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::JoinSet,
};
use tokio_util::sync::CancellationToken;

use crate::{
    api,
    api::Client,
    feed::Observer,
    policy::settings::{Mode, Policy},
    stored::status::Canary,
};
use admin::Admin;
use controller::{components::ComponentWatch, leader::Elector, publish::Publisher, reconcile::Reconciler};
use flags::ServeFlags;
use http::Server;
use metrics::Metrics;
use tls::{Served, files::Files, issue::Lifetimes, secret::SelfIssued};
use webhook::refusals::Refusals;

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
    let mut tasks = JoinSet::new();
    let certificate = keep_certificate(&client, &namespace, &flags, &mut tasks)?;
    let observer = observe(&client, &namespace, &flags, &mut tasks)?;

    let (metrics, refusals) = (Arc::new(Metrics::new()?), Arc::new(Refusals::default()));
    client.register_metrics(&metrics.registry)?;
    let canary = Arc::new(watch::Sender::new(Canary::default()));
    tasks.spawn(refusals.clone().keep_events(client.clone(), metrics.clone()));
    tasks.spawn(canary::run(client.unpooled()?, namespace.clone(), canary.clone()));

    let identity = identity();
    let elector = Elector::new(&client, &namespace, &identity);
    let leadership = elector.leadership();
    let reconciler = Reconciler::new(&client, observer.clone(), metrics.clone())?;
    let publisher = Publisher {
        client: client.clone(),
        namespace,
        identity,
        observer: observer.clone(),
        canary: canary.subscribe(),
        refused_machines: {
            let (refusals, observer) = (refusals.clone(), observer.clone());
            Box::new(move || refusals.waiting(&observer.snapshot()))
        },
    };
    let components = ComponentWatch::new(&client, observer.clone(), &metrics.registry)?;
    let terms = leadership.clone();
    tasks.spawn(async move {
        terms.during_each_term(async || _ = tokio::join!(reconciler.run(), publisher.run(), components.run())).await
    });

    // These end by themselves at shutdown, and are waited for.
    let mut services = JoinSet::new();
    let (draining, stopped) = (CancellationToken::new(), CancellationToken::new());
    let server = |router, tls, max_connections| Server {
        router,
        tls,
        max_connections,
        draining: draining.clone(),
        stopped: stopped.clone(),
    };
    let reviews = webhook::router(&client, observer.clone(), metrics.clone(), refusals.clone())?;
    services.spawn(server(reviews, Some(certificate.clone().acceptor()?), WEBHOOK_CONNECTIONS).run(webhook_listener));
    let admin = Admin {
        observer,
        metrics,
        refusals,
        certificate,
        leadership,
        canary: canary.subscribe(),
        draining: draining.clone(),
    };
    services.spawn(server(admin::router(admin), None, ADMIN_CONNECTIONS).run(admin_listener));
    services.spawn(elector.run(draining.clone()));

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

fn keep_certificate(
    client: &Client,
    namespace: &str,
    flags: &ServeFlags,
    tasks: &mut JoinSet<()>,
) -> Result<Arc<Served>, Error> {
    let served = Arc::new(Served::default());
    let lifetimes = Lifetimes { leaf: flags.cert_lifetime, ca: flags.ca_lifetime };
    match flags.tls_cert.clone().zip(flags.tls_key.clone()) {
        Some((cert, key)) => tasks.spawn(Files::open(cert, key, served.clone())?.keep_fresh()),
        None if lifetimes.leaf > lifetimes.ca => return Err(Error::Lifetimes),
        None => tasks.spawn(SelfIssued::new(client, namespace, lifetimes, served.clone()).run(client.unpooled()?)),
    };
    Ok(served)
}

fn observe(
    client: &Client,
    namespace: &str,
    flags: &ServeFlags,
    tasks: &mut JoinSet<()>,
) -> Result<Arc<Observer>, Error> {
    let policy = Policy::from(flags.policy.clone());
    tracing::info!(version = env!("CARGO_PKG_VERSION"), server = client.server(), policy = %serde_json::json!(policy), "starting");
    if policy.reject_selector.is_none() && [Some(policy.mode), policy.too_old_mode].contains(&Some(Mode::Reject)) {
        tracing::warn!(
            "a joining kubeadm control-plane node has no role label yet and could be refused; \
             use --mode auto, or --reject-selector to refuse worker pools only"
        );
    }
    let observer =
        Arc::new(Observer::new(client, policy, &flags.discovery.clone().into())?.resting_after(flags.rest_after));
    tasks.spawn(observer.clone().run(namespace.to_owned()));
    Ok(observer)
}

/// The pod's name, and enough to tell two processes on one host apart.
fn identity() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| api::names::GUARD.to_owned());
    format!("{host}_{}_{:x}", std::process::id(), jiff::Timestamp::now().subsec_nanosecond())
}
