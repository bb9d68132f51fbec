//! Looks at the cluster again and again, and tells an outage, which is part of an upgrade, from a lasting failure.
//!
//! An apiserver that is starting answers 403 until its RBAC has loaded. So a missing right neither fails the gate nor
//! excuses a read that has worked before, until it has lasted for `--grace`.

use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use tokio::time::Instant;

use super::{
    Flags,
    goal::{Goal, WaitState},
};
use crate::cli::{
    Cluster,
    caveats::{Caveats, Strict},
    survey::{Survey, Surveyor, inventory},
};

pub struct Waiter<'a> {
    cluster: &'a Cluster,
    surveyor: Surveyor<'a>,
    goal: Goal,
    strict: Strict,
    grace: Duration,
    /// How many things the best look so far could not read.
    fewest_unread: usize,
    in_doubt_since: Option<Instant>,
    /// What the last look could not cover.
    pub caveats: Caveats,
}

impl<'a> Waiter<'a> {
    pub fn new(cluster: &'a Cluster, Flags { goal, strict, discovery, .. }: Flags) -> Self {
        let grace = discovery.grace;
        let mut surveyor = cluster.surveyor(discovery);
        surveyor.selector.clone_from(&goal.selector);
        let caveats = Caveats::default();
        Self { cluster, surveyor, goal, strict, grace, fewest_unread: usize::MAX, in_doubt_since: None, caveats }
    }

    /// How things stand, and whether that ends the wait.
    pub async fn look(&mut self) -> Result<(WaitState, bool)> {
        let mut lost_sight = None;
        let state = match self.surveyor.survey_again().await {
            Ok(survey) => {
                let unread = &survey.plane.unread;
                self.fewest_unread = self.fewest_unread.min(unread.len());
                lost_sight = (unread.len() > self.fewest_unread).then(|| unread.join("; "));
                self.judge(survey).await
            }
            Err(error) if error.is(StatusCode::UNAUTHORIZED) => return Err(error.into()),
            Err(error) if error.is(StatusCode::FORBIDDEN) => WaitState::Denied(error.to_string()),
            Err(error) => WaitState::CannotSee(error.to_string()),
        };
        Ok(match (state, lost_sight) {
            (state @ (WaitState::Awaiting(_) | WaitState::CannotSee(_)), _) => {
                self.in_doubt_since = None;
                (state, false)
            }
            (state @ WaitState::Reached(_), None) => (state, true),
            (WaitState::Reached(_), Some(unread)) if !self.doubt_has_lasted() => (WaitState::CannotSee(unread), false),
            (state, _) => (state, self.doubt_has_lasted()),
        })
    }

    fn doubt_has_lasted(&mut self) -> bool {
        self.in_doubt_since.get_or_insert_with(Instant::now).elapsed() >= self.grace
    }

    async fn judge(&mut self, mut survey: Survey) -> WaitState {
        if let Some(state) = self.goal.unmet(&survey, self.strict) {
            self.caveats = Caveats::of(&survey, self.strict);
            return state;
        }
        let refusals =
            if self.goal.released { inventory::refusals(&self.cluster.client).await } else { Ok(Vec::new()) };
        let refusals = survey.plane.optional(refusals, "refused joins");
        self.caveats = Caveats::of(&survey, self.strict);
        self.goal.conclude(&survey, &refusals, &mut self.caveats)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use tokio::time::sleep;

    use super::{super::until_done, *};
    use crate::{
        api::scripted::{Answer, Fault, Scripted},
        cli::commands::properties::{cluster_of, flags},
    };

    const SECOND: Duration = Duration::from_secs(1);

    fn cluster() -> Scripted {
        let server = Scripted::new();
        server.always("/version", Answer::json(json!({ "gitVersion": "v1.34.0" })));
        set_kubelet(&server, "v1.33.0");
        server
    }

    fn set_kubelet(server: &Scripted, version: &str) {
        server.put("/api/v1/nodes/a", json!({ "status": { "nodeInfo": { "kubeletVersion": version } } }));
    }

    async fn waited(server: &Scripted, line: &str) -> Result<bool> {
        Ok(until_done(&cluster_of(server), flags(line), |_| Ok(())).await?.done)
    }

    async fn refuse(server: &Scripted, resource: &str, length: Duration) {
        server.always(resource, Answer::status(403));
        server.interrupt(resource, Fault::Break);
        sleep(length).await;
        server.forget(resource);
    }

    #[tokio::test(start_paused = true)]
    async fn a_passing_403_is_ridden_out_and_a_lasting_one_fails_with_the_servers_reason() {
        for line in ["--kubelets 1.34", "--kubelets 1.34 --strict"] {
            for resource in ["/nodes", "GET /version", "/pods"] {
                let server = cluster();
                let restart = async {
                    sleep(SECOND * 40).await;
                    set_kubelet(&server, "v1.34.0");
                    refuse(&server, resource, SECOND * 3).await;
                };
                assert!(tokio::join!(waited(&server, line), restart).0.unwrap(), "{line} {resource}");
            }
        }
        let server = cluster();
        server.always("/nodes", Answer::status(403));
        let error = waited(&server, "--kubelets 1.34").await.unwrap_err();
        assert_eq!(error.to_string(), "cannot tell without the Nodes: scripted 403");
        assert_eq!(server.elapsed().as_secs(), 30);
    }

    #[tokio::test(start_paused = true)]
    async fn a_passing_403_does_not_hide_an_old_apiservers_pod() {
        let server = cluster();
        let container = json!({ "name": "kube-apiserver", "image": "example.com/kube-apiserver:v1.33.4" });
        server.put(
            "/api/v1/namespaces/kube-system/pods/kube-apiserver-a",
            json!({ "spec": { "nodeName": "a", "containers": [container] }, "status": { "phase": "Running" } }),
        );
        let restart = async {
            sleep(SECOND * 40).await;
            refuse(&server, "/pods", SECOND * 10).await;
        };
        assert!(!tokio::join!(waited(&server, "--version 1.34 --timeout 2m"), restart).0.unwrap());
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_read_shuts_only_a_gate_that_needs_it() {
        for (line, resource, opens) in [
            ("--kubelets 1.33", "/pods", true),
            ("--kubelets 1.33", "/endpointslices", true),
            ("--kubelets 1.33", "/mutatingwebhook", true),
            ("--version 1.34", "/leases", true),
            ("--released", "/events", true),
            ("--released", "/mutatingwebhook", false),
            ("--version 1.34", "/pods", false),
            ("--released --strict", "/events", false),
        ] {
            let server = cluster();
            server.always(resource, Answer::status(500));
            let result = waited(&server, &format!("{line} --timeout 2m")).await;
            assert_eq!(result.is_ok_and(|done| done), opens, "{line} {resource}");
        }
    }
}
