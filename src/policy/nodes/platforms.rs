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

/// What a label or a taint says of a Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    ControlPlane,
    /// Part of the control plane, but it runs no apiserver.
    Etcd,
    Virtual,
    /// Its distribution registers control-plane machines with their role, so one without is a worker.
    RegistersWithRole,
    /// Only this provisioner's workers have it. A label's value is the pool.
    WorkerOf(Provisioner),
    /// This provisioner's, whether a worker or not. The label's value is the pool.
    PoolOf(Provisioner),
    /// This provisioner's, whether a worker or not.
    MadeBy(Provisioner),
    /// The label's value is the pool, and that is all that it says.
    Pool,
    /// A cloud provider has yet to initialise it.
    CloudMachine,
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
        ("eks.amazonaws.com/nodegroup" | "alpha.eksctl.io/nodegroup-name", _) => WorkerOf(Eks),
        ("cloud.google.com/gke-nodepool", _) => WorkerOf(Gke),
        ("kubernetes.azure.com/agentpool", _) => WorkerOf(Aks),
        ("kops.k8s.io/instancegroup", _) => PoolOf(Kops),
        _ if key.starts_with("kops.k8s.io/") => MadeBy(Kops),
        ("node.cluster.x-k8s.io/pool", _) => PoolOf(ClusterApi),
        ("pool", _) => Pool,
        ("type", "virtual-kubelet") | ("vcluster.loft.sh/fake-node", "true") => Virtual,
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
        "node.cloudprovider.kubernetes.io/uninitialized" => CloudMachine,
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

/// cluster-autoscaler leaves taints with these prefixes out of its picture of a new node.
pub fn is_known_to_cluster_autoscaler(taint_prefix: &str) -> bool {
    let kind = taint_prefix.strip_suffix("-taint.cluster-autoscaler.kubernetes.io");
    matches!(kind, Some("startup" | "status" | "ignore"))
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

    /// Then a registration does not show the pool, and only the cluster's limit on holds applies to it.
    pub fn names_the_pool_after_joining(self) -> bool {
        matches!(self, Self::ClusterApi | Self::Kops)
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|provisioner| provisioner.name() == name)
    }
}
