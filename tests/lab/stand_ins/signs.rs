//! What each provisioner's Nodes carry when they register, and what they are given only afterwards.

use serde_json::{Value, json};

use crate::lab::{
    api::Api,
    nodes::{labelled, node, node_path, with},
    wait::until,
};

/// The lab's own label, by which a pod chooses a pool.
pub const POOL: &str = "lab.test/pool";

#[derive(Clone, Copy, Debug)]
pub enum Provisioner {
    Karpenter,
    /// With user data that does not pass the NodePool's label to the kubelet.
    KarpenterUnlabelled,
    Kops,
    ClusterApi,
    /// With the bootstrap provider for RKE2, k3s, Talos or k0s, none of which taints a new worker.
    ClusterApiUntainted,
    EksNodeGroup,
    OpenShift,
    /// A cloud whose control plane has no Node, and whose labels the guard does not know.
    Hosted,
    /// Machines with no label at all, beside control-plane Nodes.
    K3s,
    Kubeadm,
}

use Provisioner::*;

impl Provisioner {
    /// The Node that a machine's kubelet sends.
    pub fn registration(self, name: &str, pool: &str, version: &str) -> Value {
        let mut node = labelled(node(name, version), POOL, pool);
        if let Some((key, effect)) = self.startup_taint() {
            node["spec"]["taints"] = json!([{ "key": key, "effect": effect }]);
        }
        match self {
            Karpenter => labelled(node, "karpenter.sh/nodepool", pool),
            EksNodeGroup => with(labelled(node, "eks.amazonaws.com/nodegroup", pool), provider_id(name)),
            OpenShift => labelled(node, "node.openshift.io/os_id", "rhcos"),
            KarpenterUnlabelled | Kops | ClusterApi | ClusterApiUntainted | Hosted | K3s | Kubeadm => node,
        }
    }

    /// Labels a Node that has registered and takes off the provisioner's own taint, whatever other taints it has.
    pub fn initialize(self, api: &Api, name: &str, pool: &str) {
        let metadata = match self {
            Karpenter | KarpenterUnlabelled => json!({ "labels": {
                "karpenter.sh/nodepool": pool, "karpenter.sh/registered": "true", "karpenter.sh/initialized": "true",
            } }),
            Kops => json!({ "labels": { "kops.k8s.io/instancegroup": pool, "node-role.kubernetes.io/node": "" } }),
            ClusterApi | ClusterApiUntainted => json!({ "annotations": {
                "cluster.x-k8s.io/owner-kind": "MachineSet", "cluster.x-k8s.io/owner-name": format!("{pool}-x7k2p"),
                "cluster.x-k8s.io/machine": format!("machine-of-{name}"),
            } }),
            Hosted => json!({}),
            EksNodeGroup | OpenShift | K3s | Kubeadm => return,
        };
        until("the Node is initialized", || {
            let mut node = with(with(api.node(name), json!({ "metadata": metadata })), provider_id(name));
            if let (Some(taints), Some((own, _))) = (node["spec"]["taints"].as_array_mut(), self.startup_taint()) {
                taints.retain(|taint| taint["key"] != own);
            }
            api.put(&node_path(name), &node).is_ok()
        });
    }

    /// A managed control plane has no Node.
    pub fn add_control_plane_node(self, api: &Api, name: &str, version: &str) {
        let role = "node-role.kubernetes.io/control-plane";
        let taint = json!({ "spec": { "taints": [{ "key": role, "effect": "NoSchedule" }] } });
        let node = with(labelled(node(name, version), role, ""), taint);
        let (node, manager) = match self {
            Kops => (labelled(node, "kops.k8s.io/instancegroup", "control-plane"), "kubelet"),
            ClusterApi | Kubeadm => (node, "kubeadm"),
            ClusterApiUntainted | OpenShift | K3s => (node, "kubelet"),
            Karpenter | KarpenterUnlabelled | EksNodeGroup | Hosted => return,
        };
        api.post(&format!("/api/v1/nodes?fieldManager={manager}"), &node).assert_ok();
    }

    fn startup_taint(self) -> Option<(&'static str, &'static str)> {
        match self {
            Karpenter | KarpenterUnlabelled => Some(("karpenter.sh/unregistered", "NoExecute")),
            Kops | ClusterApiUntainted | Hosted => {
                Some(("node.cloudprovider.kubernetes.io/uninitialized", "NoSchedule"))
            }
            ClusterApi => Some(("node.cluster.x-k8s.io/uninitialized", "NoSchedule")),
            EksNodeGroup | OpenShift | K3s | Kubeadm => None,
        }
    }
}

fn provider_id(name: &str) -> Value {
    json!({ "spec": { "providerID": format!("aws:///region-1a/{name}") } })
}
