//! Trims a Node's JSON to what the guard reads.

use jiff::Timestamp;
use serde::Deserialize;

use super::signs::NodeSigns;
use crate::{
    api::{
        capped::{Labels, List},
        follow::Followed,
    },
    policy::{
        nodes::{Health, Marks, Node, Provisioner, Role, Taint, machine_deployment},
        settings::{Policy, Selector},
        version::Minor,
    },
    stored::{
        marks,
        marks::{HELD_LABEL, Layout},
    },
    text::{into_printable, printable},
};

const EXEMPT_LABEL: &str = "kube-skew-guard/exempt";
const MAX_ADDRESSES: usize = 8;

/// One version of a Node: the facts, and what it takes to patch it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRecord {
    pub node: Node,
    pub layout: Layout,
    pub uid: String,
    pub resource_version: String,
    pub created: Option<Timestamp>,
    pub has_pod_cidr: bool,
    /// A command's selector does not match it. It is still counted, since the breaker counts every Node.
    pub unselected: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct NodeObject {
    metadata: Metadata,
    spec: Option<Spec>,
    #[serde(default)]
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    resource_version: String,
    creation_timestamp: Option<Timestamp>,
    deletion_timestamp: Option<serde::de::IgnoredAny>,
    labels: Option<Labels>,
    annotations: Option<Annotations>,
    managed_fields: Option<List<FieldManager>>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct FieldManager {
    manager: Word,
}

#[derive(Clone, Debug, Default, Deserialize)]
struct Annotations {
    #[serde(rename = "kube-skew-guard/reason")]
    reason: Option<String>,
    /// With an external cloud provider, a registration may have no other address.
    #[serde(rename = "alpha.kubernetes.io/provided-node-ip")]
    provided_ips: Option<String>,
    #[serde(rename = "cluster.x-k8s.io/owner-name")]
    owner_name: Option<String>,
    #[serde(rename = "cluster.x-k8s.io/owner-kind")]
    owner_kind: Option<Word>,
    #[serde(rename = "cluster.x-k8s.io/machine")]
    machine: Option<String>,
}

impl Annotations {
    fn cluster_api_pool(&self) -> Option<&str> {
        let owner = self.owner_name.as_deref()?;
        Some(if self.owner_kind == Some(Word::MachineSet) { machine_deployment(owner) } else { owner })
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Option<List<Taint>>,
    unschedulable: bool,
    #[serde(rename = "providerID")]
    provider_id: Option<String>,
    #[serde(rename = "podCIDR")]
    pod_cidr: Option<serde::de::IgnoredAny>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    conditions: Option<List<Condition>>,
    addresses: Option<List<Address>>,
    node_info: NodeInfo,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: Word,
    status: Word,
}

/// The few words that matter, which so need no allocation.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(field_identifier)]
enum Word {
    Ready,
    True,
    Unknown,
    MachineSet,
    #[serde(rename = "kubeadm")]
    Kubeadm,
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Address {
    address: String,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeInfo {
    kubelet_version: String,
}

impl Followed for NodeObject {
    fn resource_version(&self) -> &str {
        &self.metadata.resource_version
    }
}

impl NodeObject {
    pub fn matches(&self, selector: &Selector) -> bool {
        selector.matches(|key| self.metadata.labels.as_ref()?.get(key))
    }

    /// Selectors are applied here, so that no label needs keeping. What a kubelet wrote is made printable here too.
    pub fn trim(self, policy: &Policy) -> NodeRecord {
        let selects = |selector: &Option<Selector>| selector.as_ref().is_some_and(|selector| self.matches(selector));
        let (in_rejected_pool, in_exempt_pool) = (selects(&policy.reject_selector), selects(&policy.exempt_selector));
        let Self { metadata, spec, status } = self;
        let mut layout = Layout {
            has_spec: spec.is_some(),
            has_taints: spec.as_ref().is_some_and(|spec| spec.taints.is_some()),
            has_labels: metadata.labels.is_some(),
            has_annotations: metadata.annotations.is_some(),
            ours: Vec::new(),
        };
        let (labels, annotations) = (metadata.labels.unwrap_or_default(), metadata.annotations.unwrap_or_default());
        let spec = spec.unwrap_or_default();
        let taints = spec.taints.unwrap_or_default();
        let taint;
        (taint, layout.ours) = marks::find_taint(&taints.items, labels.get(HELD_LABEL).is_some());

        let kubelet_version = into_printable(status.node_info.kubelet_version, 64);
        // What was not read might have been an exemption or our own taint, so such a Node is left alone.
        let read_whole = !labels.cut_short && !taints.cut_short;
        let others = taints.items.iter().filter(|other| !Taint::is_ours(&other.key) && Some(*other) != taint.as_ref());
        let signs = NodeSigns::read(&labels, others);
        let chosen_pool = policy.pool_label.as_ref().and_then(|key| labels.get(key));
        let pool = chosen_pool.or(signs.pool).or(annotations.cluster_api_pool());
        let reported = status.addresses.unwrap_or_default().items;
        let provided = annotations.provided_ips.iter().flat_map(|ips| ips.split(',')).map(str::to_owned);
        let addresses = provided.chain(reported.into_iter().map(|entry| entry.address));
        let is_exempt =
            in_exempt_pool || labels.get(EXEMPT_LABEL).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        let managers = metadata.managed_fields.unwrap_or_default().items;
        let provider_id = spec.provider_id.filter(|id| !id.is_empty());
        let node = Node {
            name: into_printable(metadata.name, 253),
            minor: Minor::parse(&kubelet_version).filter(|_| read_whole),
            kubelet_version,
            role: signs.role().unwrap_or(if is_exempt { Role::Exempted } else { Role::Worker }),
            etcd_only: signs.etcd && !signs.control_plane,
            health: health(&status.conditions.unwrap_or_default().items),
            cordoned: spec.unschedulable || signs.unavailable || metadata.deletion_timestamp.is_some(),
            dedicated: signs.dedicated,
            provisioner: signs.provisioner.or(annotations.owner_name.as_ref().map(|_| Provisioner::ClusterApi)),
            is_known_worker: signs.is_known_worker,
            karpenter_initialized: signs.karpenter_initialized,
            by_kubeadm: managers.iter().any(|entry| entry.manager == Word::Kubeadm),
            in_rejected_pool,
            pool: pool.map(|pool| printable(pool, 63)),
            machine: annotations.machine.map(|name| into_printable(name, 253)),
            provider_id: provider_id.map(|id| into_printable(id, 320)),
            addresses: addresses.take(MAX_ADDRESSES).map(|address| into_printable(address, 253)).collect(),
            marks: marks::read(taint, labels.get(HELD_LABEL), annotations.reason),
        };
        NodeRecord {
            node,
            layout,
            uid: metadata.uid,
            resource_version: metadata.resource_version,
            created: metadata.creation_timestamp,
            has_pod_cidr: spec.pod_cidr.is_some(),
            unselected: false,
        }
    }
}

impl NodeRecord {
    /// The patch that gives this version of the stored Node these marks.
    pub fn patch_to(&self, wanted: &Marks) -> json_patch::Patch {
        marks::patch(&self.layout, &self.node.marks, wanted, Some(&self.resource_version))
    }
}

fn health(conditions: &[Condition]) -> Health {
    match conditions.iter().find(|condition| condition.r#type == Word::Ready).map(|ready| ready.status) {
        Some(Word::True) => Health::Ready,
        Some(Word::Unknown) => Health::Silent,
        _ => Health::NotReady,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::api::capped::MAX_ITEMS;

    fn trim(labels: Value, taints: Value) -> Node {
        let node = json!({
            "metadata": { "labels": labels },
            "spec": { "taints": taints },
            "status": { "nodeInfo": { "kubeletVersion": "v1.34.3-\u{1b}[2J" } },
        });
        let policy = Policy { exempt_selector: "team=infra".parse().ok(), ..Policy::default() };
        NodeObject::deserialize(node).unwrap().trim(&policy).node
    }

    #[test]
    fn roles_come_from_labels_taints_and_the_selector() {
        for (labels, role) in [
            (json!({ "node-role.kubernetes.io/control-plane": "" }), Role::ControlPlane),
            (json!({ "node-role.kubernetes.io/etcd": "true" }), Role::ControlPlane),
            (json!({ "node-role.kubernetes.io/master": "false" }), Role::Worker),
            (json!({ "node-role.kubernetes.io/api-server": "" }), Role::ControlPlane),
            (json!({ "node.kubernetes.io/microk8s-controlplane": "microk8s-controlplane" }), Role::ControlPlane),
            (
                json!({ "node.kubernetes.io/microk8s-worker": "microk8s-worker", "microk8s.io/cluster": "true" }),
                Role::Worker,
            ),
            (json!({ "node.k0sproject.io/role": "control-plane" }), Role::ControlPlane),
            (json!({ "k8sd.io/role": "control-plane", "node-role.kubernetes.io/worker": "" }), Role::ControlPlane),
            (json!({ "k8sd.io/role": "worker" }), Role::Worker),
            (json!({ "juju-application": "kubernetes-control-plane" }), Role::ControlPlane),
            (json!({ "juju-application": "kubernetes-worker" }), Role::Worker),
            (json!({ "type": "virtual-kubelet" }), Role::Virtual),
            (json!({ "liqo.io/type": "virtual-node" }), Role::Virtual),
            (json!({ "vcluster.loft.sh/fake-node": "true" }), Role::Virtual),
            (json!({ "kube-skew-guard/exempt": "True" }), Role::Exempted),
            (json!({ "kube-skew-guard/exempt": "false" }), Role::Worker),
            (json!({ "team": "infra" }), Role::Exempted),
        ] {
            assert_eq!(trim(labels.clone(), json!([])).role, role, "{labels}");
        }
        assert_eq!(trim(json!({}), json!([{ "key": "node-role.kubernetes.io/master" }])).role, Role::ControlPlane);
    }

    #[test]
    fn pool_labels_name_pools_and_only_what_a_control_plane_machine_never_has_proves_a_worker() {
        use Provisioner::*;
        let label = |key: &str| trim(json!({ key: "a", "pool": "plain" }), json!([]));
        let taint = |key: &str| trim(json!({}), json!([{ "key": key, "effect": "NoSchedule" }]));
        for (node, is_known_worker, provisioner, pool) in [
            (label("karpenter.sh/nodepool"), true, Some(Karpenter), Some("a")),
            (taint("karpenter.sh/unregistered"), true, Some(Karpenter), None),
            (taint("node.cluster.x-k8s.io/uninitialized"), true, Some(ClusterApi), None),
            (label("node.openshift.io/os_id"), true, None, Some("plain")),
            (taint("node.cloudprovider.kubernetes.io/uninitialized"), false, None, None),
            (label("node-role.kubernetes.io/worker"), false, None, Some("plain")),
            (label("eks.amazonaws.com/nodegroup"), false, Some(Eks), Some("a")),
            (label("alpha.eksctl.io/nodegroup-name"), false, Some(Eks), Some("a")),
            (label("cloud.google.com/gke-nodepool"), false, Some(Gke), Some("a")),
            (label("kubernetes.azure.com/agentpool"), false, Some(Aks), Some("a")),
            (label("kops.k8s.io/instancegroup"), false, Some(Kops), Some("a")),
            (label("kops.k8s.io/kops-controller-pki"), false, Some(Kops), Some("plain")),
            (label("doks.digitalocean.com/node-pool"), false, None, Some("a")),
            (label("lke.linode.com/pool-id"), false, None, Some("a")),
            (label("k8s.scaleway.com/pool-name"), false, None, Some("a")),
            (label("nodepool"), false, None, Some("a")),
            (label("worker.gardener.cloud/pool"), false, None, Some("a")),
            (label("oke.oraclecloud.com/pool.name"), false, None, Some("a")),
        ] {
            assert_eq!(
                (node.is_known_worker, node.provisioner, node.pool.as_deref()),
                (is_known_worker, provisioner, pool)
            );
        }
        let both = trim(json!({ "eks.amazonaws.com/nodegroup": "a", "karpenter.sh/nodepool": "b" }), json!([]));
        assert_eq!((both.provisioner, both.pool.as_deref()), (Some(Karpenter), Some("b")));
    }

    #[test]
    fn in_cluster_api_the_pool_is_the_machine_deployment() {
        for (kind, owner, pool) in [
            ("MachineSet", "prod-md-0-x7k2p", "prod-md-0"),
            ("MachineSet", "prod-md-0-5d8f9c7b64", "prod-md-0"),
            ("MachineSet", "prod-workers", "prod-workers"),
            ("MachinePool", "prod-mp-x7k2p", "prod-mp-x7k2p"),
        ] {
            let annotations = json!({
                "cluster.x-k8s.io/owner-kind": kind, "cluster.x-k8s.io/owner-name": owner, "cluster.x-k8s.io/machine": "m",
            });
            let object = NodeObject::deserialize(json!({ "metadata": { "annotations": annotations } })).unwrap();
            let node = object.trim(&Policy::default()).node;
            assert_eq!((node.pool.as_deref(), node.machine.as_deref()), (Some(pool), Some("m")));
        }
    }

    #[test]
    fn a_taint_closes_a_node_to_all_pods_to_some_or_to_none() {
        for (key, effect, cordoned, dedicated) in [
            ("ToBeDeletedByClusterAutoscaler", "NoSchedule", true, false),
            ("node.kubernetes.io/disk-pressure", "NoSchedule", true, false),
            ("example.com/gpu", "NoExecute", false, true),
            ("example.com/gpu", "PreferNoSchedule", false, false),
            ("readiness.k8s.io/kubelet-version-skew", "NoSchedule", false, false),
            ("example.com/kubelet-version-skew", "NoSchedule", false, true),
        ] {
            let node = trim(json!({}), json!([{ "key": key, "effect": effect }]));
            assert_eq!((node.cordoned, node.dedicated), (cordoned, dedicated), "{key}:{effect}");
        }
    }

    #[test]
    fn a_kubelets_text_is_made_printable() {
        assert_eq!(trim(json!({}), json!([])).kubelet_version, "v1.34.3-\u{fffd}[2J");
    }

    #[test]
    fn a_node_too_large_to_read_whole_has_an_unknown_version() {
        assert_eq!(trim(json!({}), json!(vec![json!({}); MAX_ITEMS])).minor, Some(Minor::v1(34)));
        assert_eq!(trim(json!({}), json!(vec![json!({}); MAX_ITEMS + 1])).minor, None);
        assert_eq!(trim((0..=MAX_ITEMS).map(|n| (n.to_string(), "")).collect(), json!([])).minor, None);
    }
}
