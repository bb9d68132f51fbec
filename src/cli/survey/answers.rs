//! What the apiservers say for themselves. A stored view alone is no evidence, since its guard may have just died, and
//! one address may hide several replicas.

use std::{collections::BTreeSet, time::Duration};

use futures::{StreamExt, future::join_all, stream};

use super::{ControlPlane, Source};
use crate::{
    api::{Client, Error},
    feed::probe,
    policy::apiservers::Apiserver,
};

/// Enough that one replica of three behind a random balancer is missed twice in a million.
const CONNECTIONS: usize = 32;
const AT_ONCE: usize = 8;
const DEADLINE: Duration = Duration::from_secs(5);
/// A replica that restarts while it is being counted would count twice, so a process this young does not count.
const YOUNG: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Answers {
    pub versions: Vec<Apiserver>,
    /// How many replicas behind the kubeconfig's server were told apart.
    pub replicas: Result<usize, Error>,
}

impl Answers {
    pub async fn ask(client: &Client, plane: &ControlPlane) -> Self {
        let direct = || plane.addresses.iter().filter(|address| address.is_direct());
        let stored = direct().filter(|_| plane.source == Source::Published);
        let ask = async |address: &str| {
            // From outside the cluster's network, it is normal that these cannot be reached.
            let version = probe::ask(&client.unpooled_at(address).ok()?).await.ok()?;
            Some(Apiserver { address: address.to_owned(), version })
        };
        let versions: Vec<_> = join_all(stored.map(|known| ask(&known.address))).await.into_iter().flatten().collect();
        let reached = match plane.source {
            Source::Published => versions.len(),
            Source::Probed | Source::Sampled => direct().filter(|address| address.is_answering()).count(),
        };
        let mut answers = Self { versions, replicas: Ok(0) };
        if plane.running_apiservers() > reached.max(1) {
            answers.sample_replicas(client, plane).await;
        }
        answers
    }

    /// A balancer keeps a connection with one replica, which tells its version and when its process started. All the
    /// samples are taken even so, for a balancer that chooses anew for each request.
    async fn sample_replicas(&mut self, client: &Client, plane: &ControlPlane) {
        let connections: Vec<_> = (0..CONNECTIONS).map(|_| client.with_own_pool()).collect();
        let mut answered = Vec::new();
        let ask = async |connection| Some((probe::ask(&connection).await.ok()?, connection));
        for (version, connection) in in_time(connections.into_iter().map(ask)).await.into_iter().flatten() {
            self.versions.push(Apiserver { address: client.server(), version });
            answered.push(connection);
        }
        // Only now, so that slow metrics cost no version.
        let (mut starts, mut failure) = (BTreeSet::new(), None);
        for start in in_time(answered.into_iter().map(start_time)).await {
            match start {
                Ok(start) if start + YOUNG.as_secs_f64() > plane.now.as_second() as f64 => {}
                Ok(start) => drop(starts.insert(start.to_bits())),
                Err(error) => failure = Some(error),
            }
        }
        self.replicas = failure.filter(|_| starts.is_empty()).map_or(Ok(starts.len()), Err);
    }
}

/// The results of those that end before the deadline.
async fn in_time<T>(requests: impl Iterator<Item = impl Future<Output = T>>) -> Vec<T> {
    stream::iter(requests).buffer_unordered(AT_ONCE).take_until(tokio::time::sleep(DEADLINE)).collect().await
}

/// In seconds since the epoch.
async fn start_time(connection: Client) -> Result<f64, Error> {
    let metrics = connection.fetch("/metrics/slis").await?.body;
    let metrics = String::from_utf8_lossy(&metrics);
    let start = metrics.lines().find_map(|line| line.strip_prefix("process_start_time_seconds ")?.parse().ok());
    start.filter(|start| *start > 0.0).ok_or_else(|| Error::Unreadable("/metrics/slis has no start time".to_owned()))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{
        api::scripted::{Answer, Scripted},
        cli::survey::fixtures::control_plane,
    };

    #[tokio::test(start_paused = true)]
    async fn metrics_that_hang_cost_no_version() {
        let server = Scripted::new();
        server.always("/version", Answer::json(json!({ "gitVersion": "v1.33.0" })));
        server.always("/metrics/slis", Answer::hang());
        let plane = ControlPlane { source: Source::Sampled, renewing: vec![String::new(); 2], ..control_plane(&[34]) };
        let answers = Answers::ask(&server.client(), &plane).await;
        assert_eq!((answers.versions.len(), answers.replicas.unwrap_or(0)), (CONNECTIONS, 0));
    }
}
