//! The two servers that the benchmark brings: this same program, started again.

use std::{collections::HashMap, fs, sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::Path,
    http::{StatusCode, Uri, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::{get, post},
};
use axum_server::{
    accept::NoDelayAcceptor,
    tls_rustls::{RustlsAcceptor, RustlsConfig},
};
use futures::stream;
use serde::Deserialize;
use serde_json::json;

use crate::{
    fleet::realistic,
    lab::{api::crypto, path, versions::OLD_RELEASE},
};

pub const FLOOR: &str = "127.0.0.1:9500";

fn serve(address: &str, router: Router) {
    _ = Arc::unwrap_or_clone(crypto()).install_default();
    // The same runtime as the guard's.
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
        let tls = RustlsConfig::from_pem_file(path("apiserver.crt"), path("apiserver.key")).await.unwrap();
        // An apiserver offers HTTP/2 to a URL but not to a Service, and the guard speaks HTTP/1.1 to both.
        let mut config = Arc::unwrap_or_clone(tls.get_inner());
        config.alpn_protocols = vec![b"http/1.1".to_vec()];
        let acceptor = RustlsAcceptor::new(RustlsConfig::from_config(config.into())).acceptor(NoDelayAcceptor::new());
        let server = axum_server::bind(address.parse::<std::net::SocketAddr>().unwrap()).acceptor(acceptor);
        server.serve(router.into_make_service()).await.unwrap();
    });
}

/// The least that a webhook can do: echo the uid. Under /record it also keeps the review.
pub fn floor() {
    #[derive(Deserialize)]
    struct Review<'a> {
        #[serde(borrow)]
        request: Request<'a>,
    }
    #[derive(Deserialize)]
    struct Request<'a> {
        uid: &'a str,
    }
    async fn echo(body: Bytes) -> impl IntoResponse {
        let uid = serde_json::from_slice::<Review<'_>>(&body).unwrap().request.uid;
        let response = format!(
            r#"{{"apiVersion":"admission.k8s.io/v1","kind":"AdmissionReview","response":{{"uid":"{uid}","allowed":true}}}}"#
        );
        ([(CONTENT_TYPE, "application/json")], response)
    }
    async fn record(Path(name): Path<String>, body: Bytes) -> impl IntoResponse {
        fs::write(path(&name), &body).unwrap();
        echo(body).await
    }
    serve(
        FLOOR,
        Router::new().route("/nodes", post(echo)).route("/binds", post(echo)).route("/record/{name}", post(record)),
    );
}

/// Just enough of an apiserver to hand out more Nodes than a real one would hold on this machine.
pub fn stand_in(address: &str, count: usize) {
    let nodes: Arc<Vec<String>> = Arc::new((0..count).map(|number| realistic(number, 50).to_string()).collect());
    let list = async move |uri: Uri| {
        let query: HashMap<_, _> = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()).collect();
        if query.contains_key("watch") {
            let quiet = async {
                tokio::time::sleep(Duration::from_secs(8)).await;
                Ok::<_, std::io::Error>("")
            };
            return Body::from_stream(stream::once(quiet)).into_response();
        }
        let Some(limit) = query.get("limit") else { return StatusCode::NOT_FOUND.into_response() };
        let all = if uri.path() == "/api/v1/nodes" { &nodes[..] } else { &[] };
        let start = query.get("continue").map_or(0, |token| token.parse().unwrap());
        let end = all.len().min(start + limit.parse::<usize>().unwrap());
        let metadata = json!({ "resourceVersion": "1", "continue": (end < all.len()).then(|| end.to_string()) });
        format!(r#"{{"metadata":{metadata},"items":[{}]}}"#, all[start..end].join(",")).into_response()
    };
    // With a URL, the guard answers on /nodes and /binds.
    let configuration = json!({ "metadata": {}, "webhooks": [{ "clientConfig": { "url": "https://127.0.0.1" } }] });
    let router = Router::new()
        .route("/version", get(json!({ "gitVersion": OLD_RELEASE }).to_string()))
        .route("/apis/admissionregistration.k8s.io/v1/{kind}/kube-skew-guard", get(configuration.to_string()));
    serve(address, router.fallback(list));
}
