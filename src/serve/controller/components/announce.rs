//! The Event and the log line for a component's pod that is outside the policy.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use crate::{
    api::{Client, Error},
    feed::components::lease_holder,
    policy::components::{ComponentKind, ComponentPod, Judged},
    serve::outbox::Outbox,
    stored::{events, node::NodeRecord},
};

/// No more pods of one component than this are announced within `QUIET_TIME`, or while those stay outside.
const MAX_ANNOUNCED: usize = 5;
const QUIET_TIME: Duration = Duration::from_secs(600);
/// Enough to have the Lease's holder among them. Only kube-proxy runs on more Nodes, and it has no Lease.
const MAX_KEPT: usize = 16;
const LEASE_REFRESH: Duration = Duration::from_secs(60);

/// The pods of one component that are outside.
#[derive(Default)]
pub struct Outside {
    pub count: usize,
    first: Vec<Offender>,
}

struct Offender {
    pod: ComponentPod,
    node: Arc<NodeRecord>,
    clause: String,
}

pub struct Announcer<'a> {
    kind: ComponentKind,
    client: &'a Client,
    outbox: &'a Outbox,
    announced: Vec<(String, Instant)>,
    lease: Option<LeaseRead>,
    was_outside: bool,
}

struct LeaseRead {
    holder: Result<Option<String>, Error>,
    at: Instant,
    /// The pods that were outside then.
    pods: Vec<Box<str>>,
}

impl Outside {
    pub fn add(&mut self, judged: &Judged<'_>, node: &Arc<NodeRecord>) {
        self.count += 1;
        if self.first.len() < MAX_KEPT {
            self.first.push(Offender { pod: judged.pod.clone(), node: node.clone(), clause: judged.to_string() });
        }
    }
}

impl Offender {
    /// A pod is announced again when its version changes, or when it gains or loses the Lease.
    fn occasion(&self, leads: bool) -> String {
        format!("{} {} {leads}", self.pod.name, self.pod.tag)
    }
}

impl<'a> Announcer<'a> {
    pub fn new(kind: ComponentKind, client: &'a Client, outbox: &'a Outbox) -> Self {
        Self { kind, client, outbox, announced: Vec::new(), lease: None, was_outside: false }
    }

    pub async fn update(&mut self, Outside { count, first }: Outside) {
        let component = self.kind.as_str();
        if std::mem::replace(&mut self.was_outside, count > 0) && count == 0 {
            tracing::info!(component, "no pod of this component is outside the skew policy any more");
        }
        let holder = self.holder(&first).await;
        let leads = |offender: &Offender| matches!(&holder, Some(Ok(Some(holder))) if offender.pod.is_holder(holder, &offender.node.node));
        let mut offenders: Vec<_> = first.iter().map(|offender| (offender, leads(offender))).collect();
        offenders.sort_by_key(|(_, leads)| !leads);
        self.announced.retain(|(occasion, at)| {
            at.elapsed() < QUIET_TIME || offenders.iter().any(|(known, leads)| known.occasion(*leads) == *occasion)
        });
        for (offender, leads) in offenders {
            let occasion = offender.occasion(leads);
            if self.announced.len() >= MAX_ANNOUNCED || self.announced.iter().any(|(known, _)| *known == occasion) {
                continue;
            }
            let lease = match &holder {
                None => String::new(),
                _ if leads => "; it holds the leader Lease".to_owned(),
                Some(Ok(Some(holder))) => format!("; it does not hold the leader Lease, {holder} does"),
                Some(Ok(None)) => format!("; nothing holds the leader Lease {component}"),
                Some(Err(error)) => format!("; whether it holds the leader Lease is not known: {error}"),
            };
            let others = if count > 1 { format!(" ({count} pods of {component} are outside)") } else { String::new() };
            let message = format!("{}{lease}{others}", offender.clause);
            let ComponentPod { name, node, .. } = &offender.pod;
            tracing::warn!(component, pod = &**name, node = &**node, "{message}");
            self.outbox.announce(events::EventKind::ComponentSkew, &offender.node, &occasion, &message);
            self.announced.push((occasion, Instant::now()));
        }
    }

    /// `None` if there is no need to know, or the component elects no leader.
    async fn holder(&mut self, offenders: &[Offender]) -> Option<Result<Option<String>, Error>> {
        if offenders.is_empty() || self.kind == ComponentKind::KubeProxy {
            self.lease = None;
            return None;
        }
        let pods: Vec<Box<str>> = offenders.iter().map(|offender| offender.pod.name.clone()).collect();
        if self.lease.as_ref().is_none_or(|read| read.pods != pods || read.at.elapsed() >= LEASE_REFRESH) {
            self.lease =
                Some(LeaseRead { holder: lease_holder(self.client, self.kind).await, at: Instant::now(), pods });
        }
        self.lease.as_ref().map(|read| read.holder.clone())
    }
}
