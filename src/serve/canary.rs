//! Shows whether the apiserver reaches the webhook: behind a firewall, a webhook that fails open looks healthy.
//!
//! The Node webhook also matches a dry-run update of the status ConfigMap, which the guard may make anyway,
//! and answers it with a warning. If the warning comes back, the call went through.

use std::{sync::Arc, time::Duration};

use http::{HeaderMap, StatusCode, header::WARNING};
use serde_json::json;
use tokio::{sync::watch, time::Instant};

use super::{
    configuration::{Configuration, Configurations},
    controller::leader::Leadership,
    tls::Served,
};
use crate::{
    api::{Client, Patch},
    failure::LastingFailure,
    feed::SharedIndex,
    index::{Index, Input},
    stored::{status, status::Canary},
};

pub const ANSWER: &str = "kube-skew-guard canary reached the webhook";
const INTERVAL: Duration = Duration::from_secs(10);
/// Every replica's canary takes the same way, so at rest the leader's is enough to notice a fault.
const FOLLOWER_PAUSE_AT_REST: Duration = Duration::from_secs(50);
/// The first replica cannot be called until it has its certificate and is in the Service.
const START_UP: Duration = Duration::from_secs(15);
const RETRY: Duration = Duration::from_secs(2);
/// Longer than any webhook timeout, so that the result tells a lost call from a slow apiserver.
const DEADLINE: Duration = Duration::from_secs(35);

/// What can explain a call that was lost.
pub struct Suspects {
    pub certificate: Arc<Served>,
    pub configurations: Configurations,
}

pub async fn run(
    index: SharedIndex,
    client: Client,
    namespace: String,
    leadership: Leadership,
    suspects: Suspects,
    result: watch::Sender<Canary>,
) {
    let client = client.within(DEADLINE);
    let path = format!("{}?dryRun=All", status::path(&namespace));
    let started = Instant::now();
    let mut failure = LastingFailure::new("the canary fails, so joins and binds may pass unchecked");
    loop {
        let is_starting = *result.borrow() == Canary::Untried && started.elapsed() < START_UP;
        let unreached = |cause: &str| {
            index.apply(Input::Unreached);
            Canary::Failing(format!("the apiserver did not reach the webhook{cause}"))
        };
        let lacks_a_path = || suspects.configurations.borrow().iter().flatten().any(Configuration::lacks_a_path);
        let canary = match (client.patch(&path, Patch::Merge(&json!({}))).await, suspects.certificate.flaw()) {
            (Ok(reply), _) if has_the_answer(&reply.headers) => Canary::Reached,
            (Ok(_), Some(flaw)) => unreached(&format!(": {flaw}")),
            _ if is_starting => Canary::Untried,
            (Ok(_), None) if lacks_a_path() => unreached(": it has no path, and the guard's log says why none is set"),
            (Ok(_), None) => unreached("; check firewalls and caBundle"),
            // The leader has not published yet.
            (Err(error), _) if error.is(StatusCode::NOT_FOUND) => Canary::Untried,
            (Err(error), _) => Canary::Failing(error.to_string()),
        };
        let has_changed = result.send_replace(canary.clone()) != canary;
        match &canary {
            Canary::Failing(cause) => failure.failed(cause),
            Canary::Reached if has_changed => {
                failure.ended();
                tracing::info!("the apiserver reaches the webhook");
            }
            Canary::Untried if has_changed => tracing::info!("the canary waits for the status ConfigMap"),
            Canary::Reached | Canary::Untried => {}
        }
        if canary == Canary::Reached {
            tokio::time::sleep(INTERVAL).await;
            let is_needed = |index: &Index| leadership.is_held() || !index.is_resting();
            _ = tokio::time::timeout(FOLLOWER_PAUSE_AT_REST, index.until(is_needed)).await;
        } else {
            tokio::time::sleep(RETRY).await;
        }
    }
}

fn has_the_answer(headers: &HeaderMap) -> bool {
    headers.get_all(WARNING).iter().any(|warning| warning.to_str().is_ok_and(|warning| warning.contains(ANSWER)))
}
