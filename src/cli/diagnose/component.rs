//! Whether a controller-manager's or a scheduler's version may be why its work has not been done.

use super::{Cause, Finding};
use crate::{
    cli::{remedy::Adviser, survey::Survey},
    policy::{
        apiservers::{Apiserver, Skew},
        components::{Breach, Compliance, ComponentKind, Judged},
    },
};

#[derive(Clone, Debug)]
pub struct Suspect {
    kind: ComponentKind,
    pod: String,
    what: String,
    skew: Skew,
    apiserver: Apiserver,
}

impl Suspect {
    /// `holder` is the host that holds the component's Lease. Only that one works, so a standby is never blamed.
    pub fn find(kind: ComponentKind, holder: Option<&str>, survey: &Survey) -> Option<Self> {
        let pods: Vec<Judged<'_>> = survey.components().into_iter().filter(|judged| judged.kind == kind).collect();
        let leads = |Judged { pod, .. }: &&Judged<'_>| {
            holder.zip(survey.node(&pod.node)).is_some_and(|(host, node)| pod.is_holder(host, node))
        };
        match pods.iter().find(leads) {
            Some(leader) => Self::outside(leader).or_else(|| Self::ahead(leader, survey.plane.serving_now())),
            None => pods.iter().find_map(Self::outside),
        }
    }

    fn outside(judged: &Judged<'_>) -> Option<Self> {
        let Compliance::Outside(Breach::Apiserver(skew, apiserver)) = judged.verdict.clone() else { return None };
        Some(Self { kind: judged.kind, pod: judged.pod.name.to_string(), what: format!("{judged}."), skew, apiserver })
    }

    /// A static pod is judged by the apiserver beside it, but its kubeconfig may lead to a balancer.
    fn ahead(Judged { pod, kind, .. }: &Judged<'_>, apiservers: Vec<Apiserver>) -> Option<Self> {
        let minor = pod.minor?;
        let apiserver = apiservers.into_iter().find(|server| server.version.serves < minor)?;
        let what = format!(
            "A possible cause: {} {minor} (pod {} on {}) holds the Lease, and is newer than {apiserver}. That is \
             allowed if it talks only to its own node's apiserver, but not if it goes through a load balancer.",
            kind.as_str(),
            pod.name,
            pod.node
        );
        Some(Self { kind: *kind, pod: pod.name.to_string(), what, skew: Skew::TooNew, apiserver })
    }

    /// `job` is what this component does that has not been done.
    pub fn finding(&self, job: &str, adviser: Adviser<'_>) -> Finding {
        let (component, serves) = (self.kind.as_str(), self.apiserver.version.serves);
        let remedy = match self.skew {
            Skew::TooNew if adviser.upgrading_to().is_some() => {
                format!("Finish upgrading the apiservers, or put {component} back on {serves}. Its log:")
            }
            Skew::TooNew => {
                format!("Put {component} back on {serves}. Its log:")
            }
            Skew::TooOld => format!("Upgrade {component} to {serves}. Its log:"),
        };
        let what = format!("{} It {job}, and outside the skew policy it may do no work at all.", self.what);
        Finding::new(Cause::ComponentOutside, what, remedy).run(adviser.suggest.kubectl(&[
            "logs",
            "-n",
            "kube-system",
            &self.pod,
        ]))
    }
}
