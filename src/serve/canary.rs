//! Shows whether the apiserver reaches the webhook: behind a firewall, a webhook that fails open looks healthy.
//!
//! The Node webhook also matches a dry-run update of the status ConfigMap, which the guard may make anyway,
//! and answers it with a warning. If the warning comes back, the call went through.

use std::{sync::Arc, time::Duration};

use http::{StatusCode, header::WARNING};
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use crate::{
    api::{Client, Patch},
    stored::{status, status::Canary},
};

pub const ANSWER: &str = "kube-skew-guard canary reached the webhook";
const INTERVAL: Duration = Duration::from_secs(10);
/// The first replica cannot be called until it has its certificate and is in the Service.
const START_UP: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);
/// Longer than any webhook timeout, so that the result tells a lost call from a slow apiserver.
const DEADLINE: Duration = Duration::from_secs(35);

pub async fn run(client: Client, namespace: String, result: Arc<watch::Sender<Canary>>) {
    let client = client.within(DEADLINE);
    let path = format!("{}?dryRun=All", status::path(&namespace));
    let started = Instant::now();
    loop {
        let canary = match client.patch(&path, Patch::Merge(&json!({}))).await {
            Ok(reply)
                if reply.headers.get_all(WARNING).iter().any(|w| w.to_str().is_ok_and(|w| w.contains(ANSWER))) =>
            {
                Canary::Reached
            }
            Ok(_) => {
                Canary::Failing("the apiserver did not reach the webhook; check firewalls and caBundle".to_owned())
            }
            // The leader has not published yet.
            Err(error) if error.is(StatusCode::NOT_FOUND) => Canary::Untried,
            Err(error) => Canary::Failing(error.to_string()),
        };
        let is_starting = *result.borrow() == Canary::Untried && started.elapsed() < START_UP;
        let canary = if is_starting && canary != Canary::Reached { Canary::Untried } else { canary };
        let pause = if canary == Canary::Reached { INTERVAL } else { RETRY };
        if result.send_replace(canary.clone()) != canary {
            match canary {
                Canary::Reached => tracing::info!("the apiserver reaches the webhook"),
                Canary::Failing(cause) => {
                    tracing::warn!(cause, "the canary fails, so joins and binds may pass unchecked")
                }
                Canary::Untried => tracing::info!("the canary waits for the status ConfigMap"),
            }
        }
        tokio::time::sleep(pause).await;
    }
}
