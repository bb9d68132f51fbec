//! An HTTP/1.1 server that any pod may reach, and that no client can fill up.

mod connections;

use std::{
    io,
    net::{Ipv4Addr, Ipv6Addr, SocketAddr},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use axum::{Router, response::Response};
use futures::TryFutureExt;
use http::{HeaderValue, Request, header::CONNECTION};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use socket2::{Domain, Socket, Type};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
};
use tokio_rustls::TlsAcceptor;
use tokio_util::{sync::CancellationToken, task::TaskTracker};
use tower::Service;

use super::rate_limit::RateLimit;
use connections::{Activity, Connections};

const READ_BUFFER: usize = 16 << 10;
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

pub struct Server {
    pub router: Router,
    pub tls: Option<TlsAcceptor>,
    pub max_connections: usize,
    /// From now on, each answer asks the client to reconnect, so that it moves to another replica.
    pub draining: CancellationToken,
    /// From now on, only requests under way are finished.
    pub stopped: CancellationToken,
}

/// `0.0.0.0` takes IPv6 too where the host has it, so that one manifest fits every cluster.
pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let dual_stack = (address.ip() == Ipv4Addr::UNSPECIFIED).then(|| (Ipv6Addr::UNSPECIFIED, address.port()).into());
    dual_stack.and_then(|address| bind(address).ok()).map_or_else(|| bind(address), Ok)
}

fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(1024)?;
    TcpListener::from_std(socket.into())
}

/// An apiserver that does not trust the certificate shows here first.
fn log_handshake(peer: SocketAddr, error: &io::Error, budget: &RateLimit) {
    // A health check or a port scan just hangs up.
    if error.kind() == io::ErrorKind::InvalidData && budget.spend() {
        tracing::warn!(%peer, %error, "TLS handshake failed");
    } else {
        tracing::debug!(%peer, %error, "TLS handshake failed");
    }
}

impl Server {
    pub async fn run(self, listener: TcpListener) {
        let server = Arc::new(self);
        let tasks = TaskTracker::new();
        let log_budget = Arc::new(RateLimit::new(1, 10));
        let mut connections = Connections::new(server.max_connections);
        loop {
            let accepted = tokio::select! {
                accepted = listener.accept() => accepted,
                () = connections.close_overdue() => continue,
                () = server.stopped.cancelled() => break,
            };
            let Ok((stream, peer)) = accepted else {
                // Out of file descriptors, most likely; some will be free shortly.
                tokio::time::sleep(Duration::from_millis(20)).await;
                continue;
            };
            _ = stream.set_nodelay(true);
            let (server, activity) = (server.clone(), Arc::new(Activity::new(peer.ip())));
            let (seen, log_budget) = (activity.clone(), log_budget.clone());
            tracing::debug!(%peer, "connection accepted");
            let task = tasks.spawn(async move {
                match &server.tls {
                    None => server.serve_connection(stream, &seen).await,
                    Some(tls) => match tls.accept(stream).await {
                        Ok(stream) => server.serve_connection(stream, &seen).await,
                        Err(error) => log_handshake(peer, &error, &log_budget),
                    },
                }
            });
            connections.admit(task.abort_handle(), activity);
        }
        drop(listener);
        tasks.close();
        _ = tokio::time::timeout(DRAIN_DEADLINE, tasks.wait()).await;
    }

    async fn serve_connection(&self, stream: impl AsyncRead + AsyncWrite + Unpin, activity: &Activity) {
        let service = service_fn(|request: Request<Incoming>| {
            activity.note_request();
            self.router.clone().call(request).map_ok(|mut response: Response| {
                if self.draining.is_cancelled() {
                    response.headers_mut().insert(CONNECTION, HeaderValue::from_static("close"));
                }
                response
            })
        });
        let mut builder = http1::Builder::new();
        // `Connections` keeps the time limits, which saves a timer for each request.
        builder.header_read_timeout(None).max_buf_size(READ_BUFFER);
        let mut connection = pin!(builder.serve_connection(TokioIo::new(stream), service));
        if self.stopped.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            _ = connection.await;
        }
    }
}
