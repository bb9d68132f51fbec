//! Looks at the cluster again and again, and tells an outage, which is part of an upgrade, from a lasting failure.
//!
//! An apiserver that is starting answers 403 until its RBAC has loaded. So a missing right neither fails the gate nor
//! excuses a read that has worked before, until it has lasted for `--grace`.

use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use tokio::time::Instant;

use super::{Flags, goal::Goal};
use crate::cli::{
    Cluster,
    finding::{Cause, Finding, Findings, Read, Strictness, Weighed, Weight},
    survey::{Survey, Surveyor, inventory},
};

pub struct Waiter<'a> {
    cluster: &'a Cluster,
    surveyor: Surveyor<'a>,
    goal: Goal,
    strictness: Strictness,
    grace: Duration,
    /// How many of the reads that the goal needs failed in the last look, and in the best so far.
    unread: usize,
    fewest_unread: usize,
    in_doubt_since: Option<Instant>,
    /// Of the last look.
    pub findings: Findings,
    /// What it is waiting for, or what has been reached.
    pub state: String,
}

impl<'a> Waiter<'a> {
    pub fn new(cluster: &'a Cluster, Flags { goal, strictness, discovery, .. }: Flags) -> Self {
        let grace = discovery.grace;
        let mut surveyor = Surveyor::new(&cluster.client, &cluster.namespace, discovery);
        surveyor.selector.clone_from(&goal.selector);
        let (findings, state) = (Findings::default(), "waiting for the cluster to answer".to_owned());
        Self {
            cluster,
            surveyor,
            goal,
            strictness,
            grace,
            unread: 0,
            fewest_unread: usize::MAX,
            in_doubt_since: None,
            findings,
            state,
        }
    }

    /// Whether the wait is over.
    pub async fn look(&mut self) -> Result<bool> {
        // A yes must rest on what the apiservers answer now.
        Ok(self.look_once().await? && (!self.surveyor.drop_earlier_answers() || self.look_once().await?))
    }

    async fn look_once(&mut self) -> Result<bool> {
        let (found, reached) = match self.surveyor.survey_again().await {
            Ok(survey) => self.judge(survey).await,
            Err(error) if error.is(StatusCode::UNAUTHORIZED) => return Err(error.into()),
            Err(error) => (vec![Finding::of_cluster(Cause::of_failed(Read::Server, &error), error.to_string())], None),
        };
        self.findings = Findings::weigh(found, self.strictness, |finding| self.goal.weight(finding));
        let is_denied = |one: &Weighed| matches!(one.finding.cause, Cause::Denied(_));
        if let Some(first) = self.findings.obstacle() {
            self.state = match &first.finding {
                Finding { cause: Cause::Awaited, what, .. } => format!("waiting for {what}"),
                _ => format!("waiting: {first}"),
            };
            let lacks_only_rights = self.findings.iter().filter(|one| one.fails()).all(is_denied);
            self.in_doubt_since.take_if(|_| !lacks_only_rights);
            return Ok(lacks_only_rights && self.doubt_has_lasted());
        }
        let is_over = self.unread == self.fewest_unread || self.doubt_has_lasted();
        self.state = reached.filter(|_| is_over).unwrap_or_else(|| "waiting for a right that it had before".to_owned());
        Ok(is_over)
    }

    fn doubt_has_lasted(&mut self) -> bool {
        self.in_doubt_since.get_or_insert_with(Instant::now).elapsed() >= self.grace
    }

    /// The findings and, if the conditions hold, what they come to.
    async fn judge(&mut self, mut survey: Survey) -> (Vec<Finding>, Option<String>) {
        let failed =
            survey.plane.findings.iter().filter(|one| matches!(one.cause, Cause::Unread(_) | Cause::Denied(_)));
        self.unread = failed.filter(|finding| self.goal.weight(finding) == Weight::CannotTell).count();
        self.fewest_unread = self.fewest_unread.min(self.unread);
        let awaited = self.goal.awaited(&survey, self.strictness);
        let mut refusals = Vec::new();
        if self.goal.released && awaited.is_none() {
            refusals =
                survey.plane.take(inventory::refusals(&self.cluster.client).await, Read::Refusals, "refused joins");
        }
        let findings = survey.findings();
        match awaited {
            Some(awaited) => ([vec![awaited], findings].concat(), None),
            None => (
                [findings, self.goal.left_out(&survey, &refusals)].concat(),
                Some(self.goal.in_words(&survey, &refusals)),
            ),
        }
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
        assert_eq!(error.to_string(), "cannot tell: could not see the Nodes: scripted 403");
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
        assert!(!tokio::join!(waited(&server, "--version 1.34 --allow-unproven --timeout 2m"), restart).0.unwrap());
    }

    #[tokio::test(start_paused = true)]
    async fn a_right_that_was_always_missing_does_not_count_as_lost_after_an_outage() {
        let server = cluster();
        server.always("/leases", Answer::status(403));
        server.once("/leases", Answer::status(500));
        assert!(waited(&server, "--version 1.34 --allow-unproven --timeout 45s").await.unwrap());
    }

    #[tokio::test(start_paused = true)]
    async fn a_guard_that_may_not_be_seen_is_never_taken_to_be_enforcing() {
        let server = cluster();
        server.always("/configmaps", Answer::status(403));
        server.always("/mutatingwebhook", Answer::status(403));
        assert!(waited(&server, "--enforcing").await.unwrap_err().to_string().contains("scripted 403"));
        assert!(!waited(&server, "--enforcing --allow-unproven --timeout 1m").await.unwrap());
    }

    #[tokio::test(start_paused = true)]
    async fn a_failed_read_shuts_only_a_gate_that_needs_it() {
        for (line, resource, opens) in [
            ("--kubelets 1.33", "/pods", true),
            ("--kubelets 1.33", "/endpointslices", true),
            ("--kubelets 1.33", "/mutatingwebhook", true),
            ("--version 1.34", "/leases", false),
            ("--version 1.34 --allow-unproven", "/pods", false),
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
