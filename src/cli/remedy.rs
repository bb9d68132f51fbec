//! What to do about a wrong pool or a risk. No suggested command removes a working node.

use serde::Serialize;

use super::suggest::Suggest;
use crate::{
    policy::{
        holds::{JoinHolds, Risk},
        nodes::Provisioner,
    },
    text::count,
};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Remedy {
    pub text: String,
    pub commands: Vec<String>,
}

impl Provisioner {
    /// How to get capacity back when a pool has the wrong image.
    pub fn remedy(self, pool: Option<&str>, suggest: &Suggest) -> Remedy {
        let name = pool.unwrap_or("POOL");
        let advice = |text: String| Remedy { text, commands: Vec::new() };
        match self {
            Self::Karpenter => Remedy {
                text: format!(
                    "Karpenter does not fall back to another NodePool by itself. These two commands move it off {name}. \
                     The second also drains that pool's working nodes; to keep them, delete only the NodeClaims of \
                     held or refused machines. If you can correct the image, skip the first."
                ),
                commands: vec![
                    suggest.kubectl(&[
                        "patch",
                        "nodepool",
                        name,
                        "--type=merge",
                        "-p",
                        r#"{"spec":{"limits":{"cpu":"0"}}}"#,
                    ]),
                    suggest.kubectl(&["delete", "nodeclaims", "-l", &format!("karpenter.sh/nodepool={name}")]),
                ],
            },
            Self::ClusterApi => advice(
                "In the management cluster, put the MachineDeployment back on its previous version and machine \
                 template. Cluster API then replaces the held and refused machines."
                    .to_owned(),
            ),
            Self::Eks => advice(format!(
                "Put the node group {name} back on its previous AMI or launch template version, then terminate its \
                 held and refused instances."
            )),
            Self::Gke | Self::Aks => advice(format!(
                "Stop or roll back the upgrade of the {} node pool {name}, and upgrade the control plane first.",
                self.name()
            )),
            Self::Kops => advice(format!(
                "Roll the control plane first (kops reconcile cluster keeps that order), or put the instance group \
                 {name} back on the control plane's version and terminate its held and refused instances."
            )),
        }
    }
}

impl Risk {
    pub fn what(&self) -> String {
        match self {
            Self::HoldsPastLimit(JoinHolds { used, limit, .. }) => format!(
                "{} held at join, past the limit of {limit}. cluster-autoscaler stops scaling every pool about 18 \
                 minutes after such nodes join, if they are more than 3 and over 45% of the cluster.",
                count(*used, "node")
            ),
            Self::KarpenterInitialized(nodes, _) => format!(
                "Karpenter has marked {} as initialized. It takes them for working nodes, so it goes on launching \
                 machines for the same pods, and may drain a working node in their favour.",
                count(*nodes, "held node")
            ),
            Self::CustomTaintPrefix(prefix) => format!(
                "cluster-autoscaler does not know the taint prefix {prefix}. It may launch machine after machine for \
                 the same pods, and then stop using that pool until it is restarted."
            ),
        }
    }

    pub fn remedy(&self, suggest: &Suggest) -> Remedy {
        match self {
            Self::HoldsPastLimit(_) => Remedy {
                text: "Finish the control-plane upgrade, or correct the pool's image and remove the held machines: \
                       correcting the image alone does not end a halt. This lists the held nodes."
                    .to_owned(),
                commands: vec![suggest.kubectl(&["get", "nodes", "-l", "kube-skew-guard/held"])],
            },
            Self::KarpenterInitialized(_, pool) => Provisioner::Karpenter.remedy(pool.as_deref(), suggest),
            Self::CustomTaintPrefix(_) => Remedy {
                text: "Remove --taint-prefix (the chart value taintPrefix), unless no autoscaler runs here.".to_owned(),
                commands: Vec::new(),
            },
        }
    }
}
