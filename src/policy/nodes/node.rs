//! A Node, as far as the policy cares.

use super::platforms::Provisioner;
use crate::policy::version::Minor;

/// The prefix tells an autoscaler what the taint means, so that it does not launch machine after machine.
const JOIN_TAINT: &str = "startup-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew";
const KARPENTER_JOIN_TAINT: &str = "readiness.k8s.io/kubelet-version-skew";
const RUNNING_TAINT: &str = "status-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew";
pub const NO_SCHEDULE: &str = "NoSchedule";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub kubelet_version: String,
    pub minor: Option<Minor>,
    pub role: Role,
    /// Of the control plane's roles it has only etcd's, so it runs no apiserver.
    pub etcd_only: bool,
    pub health: Health,
    /// Or otherwise closed to new pods: being drained or deleted, or tainted by Kubernetes itself.
    pub cordoned: bool,
    /// Someone else's taint keeps ordinary pods off it.
    pub dedicated: bool,
    pub provisioner: Option<Provisioner>,
    /// It has a label or taint that a control-plane machine never has alone. The lack of a role shows nothing, since
    /// kubeadm registers those with none.
    pub is_known_worker: bool,
    pub karpenter_initialized: bool,
    /// kubeadm has written to it.
    pub by_kubeadm: bool,
    /// Matches `--reject-selector`.
    pub in_rejected_pool: bool,
    pub marks: Marks,
    pub pool: Option<String>,
    /// The name of its Machine in Cluster API, which often differs from its own.
    pub machine: Option<String>,
    pub provider_id: Option<String>,
    pub addresses: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Worker,
    ControlPlane,
    Virtual,
    Exempted,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Health {
    Ready,
    #[default]
    NotReady,
    /// Ready is Unknown: the machine has stopped heartbeating.
    Silent,
}

/// What the guard has put on a Node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    pub taint: Option<Taint>,
    pub label: Option<String>,
    pub reason: Option<String>,
    /// The reason is that of a hold at join, which so keeps its kind when someone removes the taint.
    pub reason_says_join: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, serde::Deserialize)]
#[serde(default)]
pub struct Taint {
    pub key: String,
    pub value: String,
    pub effect: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldKind {
    /// Held since it registered: it has never been in service.
    Join,
    Running,
}

impl Role {
    pub fn takes_ordinary_pods(self) -> bool {
        matches!(self, Self::Worker | Self::Exempted)
    }
}

impl HoldKind {
    /// Part of the stored format: the reason annotation is searched for these words.
    pub fn wording(self) -> &'static str {
        match self {
            Self::Join => "held at join",
            Self::Running => "held",
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Join => "join",
            Self::Running => "running",
        }
    }
}

impl Marks {
    pub fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    pub fn kind(&self) -> Option<HoldKind> {
        match &self.taint {
            // A kubelet may register with the taint itself, under any value.
            Some(taint) if taint.value != HoldKind::Running.as_str() => Some(HoldKind::Join),
            None if self.reason_says_join => Some(HoldKind::Join),
            _ if self.is_empty() => None,
            _ => Some(HoldKind::Running),
        }
    }
}

impl Taint {
    pub fn is_ours(key: &str) -> bool {
        [JOIN_TAINT, KARPENTER_JOIN_TAINT, RUNNING_TAINT].contains(&key)
    }

    pub fn key_for(node: &Node, kind: HoldKind) -> &'static str {
        match kind {
            HoldKind::Join if node.is_karpenters() => KARPENTER_JOIN_TAINT,
            HoldKind::Join => JOIN_TAINT,
            HoldKind::Running => RUNNING_TAINT,
        }
    }

    pub fn keeps_pods_off(&self) -> bool {
        self.effect == NO_SCHEDULE || self.effect == "NoExecute"
    }
}

impl Node {
    pub fn is_live(&self) -> bool {
        self.health != Health::Silent
    }

    /// Leaving aside the guard's own taint.
    pub fn can_take_pods(&self) -> bool {
        self.health == Health::Ready && !self.cordoned
    }

    pub fn is_usable(&self) -> bool {
        self.can_take_pods() && self.marks.is_empty()
    }

    pub fn is_karpenters(&self) -> bool {
        self.provisioner == Some(Provisioner::Karpenter)
    }

    pub fn is_held_at_join(&self) -> bool {
        self.marks.kind() == Some(HoldKind::Join)
    }

    pub fn is_tainted(&self) -> bool {
        self.marks.taint.as_ref().is_some_and(Taint::keeps_pods_off)
    }

    /// Whether one of the Node's addresses is the host of this `host:port`.
    pub fn is_at(&self, authority: &str) -> bool {
        let host = authority.rsplit_once(':').map_or(authority, |(host, _)| host);
        self.addresses.iter().any(|address| same_host(address, host))
    }
}

/// One IPv6 address has many spellings.
pub fn same_host(a: &str, b: &str) -> bool {
    let ip = |host: &str| host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().ok();
    a.eq_ignore_ascii_case(b) || ip(a).is_some_and(|a| Some(a) == ip(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_found_at_an_address_however_it_is_spelled() {
        let node = Node { addresses: vec!["2001:DB8:0::1".into(), "192.0.2.1".into()], ..Node::default() };
        assert!(node.is_at("[2001:db8::1]:6443"));
        assert!(node.is_at("192.0.2.1:443"));
        assert!(!node.is_at("192.0.2.10:443"));
    }
}
