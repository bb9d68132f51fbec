//! The rest of the skew policy: components other than the kubelet, judged by their image tags.

mod identify;
mod judge;

use serde::Serialize;

pub use identify::{Container, Identified, Program, identify};
pub use judge::{Breach, Compliance, ComponentPod, Judged, apiserver_pods, has_host_name, judge};

use super::{
    apiservers::{Apiserver, oldest_kubelet},
    version::Minor,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ComponentKind {
    KubeControllerManager,
    KubeScheduler,
    CloudControllerManager,
    KubeProxy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Component {
    pub kind: ComponentKind,
    pub minor: Minor,
}

impl ComponentKind {
    pub const ALL: [Self; 4] =
        [Self::KubeControllerManager, Self::KubeScheduler, Self::CloudControllerManager, Self::KubeProxy];

    /// Installers pin the cloud-controller-manager apart from Kubernetes, so its skew is a note and blocks nothing.
    pub fn is_only_a_note(self) -> bool {
        self == Self::CloudControllerManager
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::KubeControllerManager => "kube-controller-manager",
            Self::KubeScheduler => "kube-scheduler",
            Self::CloudControllerManager => "cloud-controller-manager",
            Self::KubeProxy => "kube-proxy",
        }
    }

    /// The lowest and highest minor that all these apiservers allow.
    pub fn range(self, apiservers: &[Apiserver]) -> Option<(Minor, Minor)> {
        let versions = || apiservers.iter().map(|server| &server.version);
        let min = versions().map(|version| match self {
            Self::KubeProxy => oldest_kubelet(version),
            _ => version.min_compatibility.unwrap_or(version.serves.back(1)),
        });
        Some((min.max()?, versions().map(|version| version.serves).min()?))
    }
}

impl Component {
    pub fn suits(self, apiservers: &[Apiserver]) -> bool {
        self.kind.range(apiservers).is_none_or(|(min, max)| (min..=max).contains(&self.minor))
    }
}

/// The oldest and newest release that these apiservers serve.
pub fn spread(apiservers: &[Apiserver]) -> Option<(Minor, Minor)> {
    let minors = || apiservers.iter().map(|server| server.version.serves);
    Some((minors().min()?, minors().max()?))
}

pub fn upgrade_in_progress(apiservers: &[Apiserver]) -> bool {
    spread(apiservers).is_some_and(|(oldest, newest)| oldest != newest)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixtures::apiservers;

    #[test]
    fn a_scheduler_may_lag_by_one_and_kube_proxy_by_three() {
        let range =
            |kind: ComponentKind, minors| kind.range(&apiservers(minors)).map(|(min, max)| (min.minor, max.minor));
        assert_eq!(range(ComponentKind::KubeScheduler, &[34]), Some((33, 34)));
        assert_eq!(range(ComponentKind::KubeScheduler, &[33, 34]), Some((33, 33)));
        assert_eq!(range(ComponentKind::KubeProxy, &[33, 34]), Some((31, 33)));
    }
}
