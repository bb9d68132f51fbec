//! What the guard knows of each provisioner and distribution: how they mark their Nodes.

use serde::{Deserialize, Serialize};

/// In order of precedence: a Karpenter machine may carry an EKS label too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Provisioner {
    Karpenter,
    ClusterApi,
    Eks,
    Gke,
    Aks,
    Kops,
}

/// What stands for the pool of workers that name none. No label can have this value.
pub const UNNAMED_POOL: &str = "(none)";

/// The labels whose value names a pool, in order of precedence, and whose pool each is.
pub const POOL_LABELS: [(&str, Option<Provisioner>); 13] = [
    ("karpenter.sh/nodepool", Some(Provisioner::Karpenter)),
    ("eks.amazonaws.com/nodegroup", Some(Provisioner::Eks)),
    ("alpha.eksctl.io/nodegroup-name", Some(Provisioner::Eks)),
    ("cloud.google.com/gke-nodepool", Some(Provisioner::Gke)),
    ("kubernetes.azure.com/agentpool", Some(Provisioner::Aks)),
    ("kops.k8s.io/instancegroup", Some(Provisioner::Kops)),
    ("doks.digitalocean.com/node-pool", None),
    ("lke.linode.com/pool-id", None),
    ("k8s.scaleway.com/pool-name", None),
    ("worker.gardener.cloud/pool", None),
    ("oke.oraclecloud.com/pool.name", None),
    // OVH's.
    ("nodepool", None),
    ("pool", None),
];

/// What else a label or a taint says of a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    ControlPlane,
    /// Part of the control plane, but it runs no apiserver.
    Etcd,
    Virtual,
    /// Its distribution registers control-plane machines with their role, so one without is a worker.
    RegistersWithRole,
    /// Only this provisioner's workers have it.
    WorkerOf(Provisioner),
    /// This provisioner's, whether a worker or not.
    MadeBy(Provisioner),
    KarpenterInitialized,
    /// It is being drained or removed, or is not fit for pods.
    Unavailable,
}

pub fn meaning_of_label(key: &str, value: &str) -> Option<Meaning> {
    use Meaning::*;
    use Provisioner::*;
    Some(match (key, value) {
        ("karpenter.sh/nodepool", _) => WorkerOf(Karpenter),
        ("karpenter.sh/initialized", "true") => KarpenterInitialized,
        _ if key.starts_with("kops.k8s.io/") => MadeBy(Kops),
        ("type", "virtual-kubelet")
        | ("virtual-kubelet.io/provider", _)
        | ("liqo.io/type", "virtual-node")
        | ("vcluster.loft.sh/fake-node", "true") => Virtual,
        ("node.openshift.io/os_id", _) => RegistersWithRole,
        // Some installers write a role on every node, with `false` where it does not apply.
        (_, "false") => return None,
        ("node.kubernetes.io/microk8s-controlplane", _)
        // k0s, Canonical Kubernetes, Charmed Kubernetes and older kops. Their workers have these keys too.
        | ("node.k0sproject.io/role" | "k8sd.io/role", "control-plane")
        | ("juju-application", "kubernetes-control-plane")
        | ("kubernetes.io/role", "master" | "api-server") => ControlPlane,
        _ => return meaning_of_role(key),
    })
}

pub fn meaning_of_taint(key: &str) -> Option<Meaning> {
    use Meaning::*;
    use Provisioner::*;
    Some(match key {
        "karpenter.sh/unregistered" => WorkerOf(Karpenter),
        "node.cluster.x-k8s.io/uninitialized" => WorkerOf(ClusterApi),
        // What builds on virtual-kubelet gets this by default, whatever its labels.
        "virtual-kubelet.io/provider" => Virtual,
        // Charmed Kubernetes and Mirantis.
        "juju.is/kubernetes-control-plane" | "com.docker.ucp.manager" => ControlPlane,
        "ToBeDeletedByClusterAutoscaler" | "karpenter.sh/disrupted" | "karpenter.sh/disruption" => Unavailable,
        _ if key.starts_with("node.kubernetes.io/") || key.starts_with("node.cloudprovider.kubernetes.io/") => {
            Unavailable
        }
        _ => return meaning_of_role(key),
    })
}

/// kubeadm and what builds on it, kops, k3s, RKE, RKE2, Talos and OpenShift.
fn meaning_of_role(key: &str) -> Option<Meaning> {
    match key.strip_prefix("node-role.kubernetes.io/")? {
        "control-plane" | "master" | "controlplane" | "api-server" => Some(Meaning::ControlPlane),
        "etcd" | "arbiter" | "scheduler" | "kube-controller-manager" => Some(Meaning::Etcd),
        _ => None,
    }
}

/// A Node names only its MachineSet, which is new for each rollout. Cluster API names that after its
/// MachineDeployment, with a suffix from Kubernetes' alphabet for random names.
pub fn machine_deployment(machine_set: &str) -> &str {
    let is_random =
        |suffix: &str| suffix.len() >= 5 && suffix.chars().all(|c| "bcdfghjklmnpqrstvwxz2456789".contains(c));
    machine_set.rsplit_once('-').filter(|(_, suffix)| is_random(suffix)).map_or(machine_set, |(name, _)| name)
}

impl Provisioner {
    const ALL: [Self; 6] = [Self::Karpenter, Self::ClusterApi, Self::Eks, Self::Gke, Self::Aks, Self::Kops];

    pub fn name(self) -> &'static str {
        match self {
            Self::Karpenter => "Karpenter",
            Self::ClusterApi => "Cluster API",
            Self::Eks => "EKS",
            Self::Gke => "GKE",
            Self::Aks => "AKS",
            Self::Kops => "kops",
        }
    }

    /// Then a refused machine does not show its pool.
    pub fn names_the_pool_after_joining(self) -> bool {
        matches!(self, Self::ClusterApi | Self::Kops)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|provisioner| provisioner.name() == name)
    }
}
