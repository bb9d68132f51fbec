//! Judges each component's pod against the apiservers that it talks to.
//! <https://kubernetes.io/releases/version-skew-policy/#kube-proxy>

use std::{fmt, slice};

use super::{Component, ComponentKind, Program};
use crate::policy::{
    apiservers::{Apiserver, Skew, oldest_kubelet},
    nodes::{Node, same_host},
    version::{Minor, ServerVersion},
};

/// A pod that runs a part of Kubernetes. The guard keeps one for each Node, so it is small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ComponentPod {
    pub name: Box<str>,
    /// Empty until it is scheduled.
    pub node: Box<str>,
    pub program: Program,
    /// Its image's tag, which may be empty.
    pub tag: Box<str>,
    /// `None` when its version cannot be read.
    pub minor: Option<Minor>,
    /// A kubelet runs it from a file, and this is its mirror pod.
    pub is_static: bool,
    /// Its container has started, and is not waiting to be restarted.
    pub running: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Judged<'a> {
    pub pod: &'a ComponentPod,
    pub kind: ComponentKind,
    pub verdict: Compliance,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Compliance {
    Inside,
    Outside(Breach),
    /// Its version cannot be read.
    Unread,
}

/// What a component is too far from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Breach {
    Apiserver(Skew, Apiserver),
    /// kube-proxy, and the kubelet of its own node.
    Kubelet(Skew, Minor),
}

impl ComponentPod {
    /// The Node may be gone or dead long before the pod's object is.
    fn is_on_a_dead_node(&self, node: Option<&Node>) -> bool {
        !self.node.is_empty() && !node.is_some_and(Node::is_live)
    }

    /// Whether a Lease's holder with this host name is this pod. On the host's network, a pod has its machine's name.
    pub fn is_holder(&self, host: &str, node: &Node) -> bool {
        let on_host_network =
            self.is_static || self.program == Program::Component(ComponentKind::CloudControllerManager);
        host == &*self.name || (on_host_network && has_host_name(node, host))
    }

    /// What an apiserver's pod says of it. Its Node's name stands for the address.
    pub fn as_apiserver(&self) -> Option<Apiserver> {
        let serves = self.minor.filter(|_| self.program == Program::Apiserver)?;
        let version = ServerVersion { git_version: self.tag.to_string(), ..ServerVersion::plain(serves) };
        Some(Apiserver { address: self.node.to_string(), version })
    }
}

impl Judged<'_> {
    pub fn component(&self) -> Option<Component> {
        Some(Component { kind: self.kind, minor: self.pod.minor? })
    }

    pub fn is_outside(&self) -> bool {
        matches!(self.verdict, Compliance::Outside(_))
    }
}

/// A Node's name may be its machine's host name, with or without the domain. If not, one of its addresses is.
pub fn has_host_name(node: &Node, host: &str) -> bool {
    let is_short_for = |short: &str, full: &str| full.split('.').next().is_some_and(|first| same_host(first, short));
    let is_host = |name: &String| same_host(name, host) || is_short_for(host, name) || is_short_for(name, host);
    node.addresses.iter().chain([&node.name]).any(is_host)
}

/// The kube-apiserver pods on live Nodes. `node` finds a Node by its name.
pub fn apiserver_pods<'a, 'n>(
    pods: &'a [ComponentPod],
    node: impl Fn(&str) -> Option<&'n Node>,
) -> impl Iterator<Item = &'a ComponentPod> {
    pods.iter().filter(move |pod| pod.program == Program::Apiserver && node(&pod.node).is_some_and(Node::is_live))
}

/// Every component, but for those on dead Nodes. `node` finds a Node by its name.
pub fn judge<'a, 'n>(
    pods: &'a [ComponentPod],
    apiservers: &[Apiserver],
    node: impl Fn(&str) -> Option<&'n Node>,
) -> impl Iterator<Item = Judged<'a>> {
    let mirrored: Vec<Apiserver> = pods.iter().filter_map(ComponentPod::as_apiserver).collect();
    pods.iter().filter_map(move |pod| {
        let (kind, node) = (pod.program.component()?, node(&pod.node));
        if pod.is_on_a_dead_node(node) {
            return None;
        }
        let Some(minor) = pod.minor else { return Some(Judged { pod, kind, verdict: Compliance::Unread }) };
        // Installers point a static controller-manager or scheduler at the apiserver beside it. Any other pod goes
        // through a Service or a balancer, and may reach them all.
        let stays_local =
            pod.is_static && matches!(kind, ComponentKind::KubeControllerManager | ComponentKind::KubeScheduler);
        let own = node.filter(|_| stays_local).and_then(|node| apiserver_on(node, apiservers, &mirrored));
        let kubelet = node.and_then(|node| node.minor).filter(|_| kind == ComponentKind::KubeProxy);
        let breach = against_apiservers(kind, minor, own.map_or(apiservers, slice::from_ref))
            .or_else(|| against_kubelet(minor, kubelet?));
        Some(Judged { pod, kind, verdict: breach.map_or(Compliance::Inside, Compliance::Outside) })
    })
}

/// An address keeps its old version for a while after an upgrade, so the newest there is the one that runs.
fn apiserver_on<'a>(node: &Node, probed: &'a [Apiserver], mirrored: &'a [Apiserver]) -> Option<&'a Apiserver> {
    let at_its_address = probed.iter().filter(|server| node.is_at(&server.address));
    at_its_address
        .max_by_key(|server| server.version.serves)
        .or_else(|| mirrored.iter().find(|server| server.address == node.name))
}

/// Too new comes first: it is the skew that stops a component from working.
fn against_apiservers(kind: ComponentKind, minor: Minor, apiservers: &[Apiserver]) -> Option<Breach> {
    let is_too_old_for = |server: &&Apiserver| kind.range(slice::from_ref(server)).is_some_and(|(min, _)| minor < min);
    let (skew, server) = match apiservers.iter().find(|server| minor > server.version.serves) {
        Some(older) => (Skew::TooNew, older),
        None => (Skew::TooOld, apiservers.iter().find(is_too_old_for)?),
    };
    Some(Breach::Apiserver(skew, server.clone()))
}

/// Either may lag the other by as much as a kubelet may lag an apiserver.
fn against_kubelet(proxy: Minor, kubelet: Minor) -> Option<Breach> {
    let skew = if proxy > kubelet { Skew::TooNew } else { Skew::TooOld };
    (proxy.min(kubelet) < oldest_kubelet(&ServerVersion::plain(proxy.max(kubelet))))
        .then_some(Breach::Kubelet(skew, kubelet))
}

/// A whole clause, which names the pod and its node.
impl fmt::Display for Judged<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ComponentPod { name, node, tag, minor, .. } = self.pod;
        let version = minor.map(|minor| format!(" {minor}")).unwrap_or_default();
        let place = if node.is_empty() { ", not scheduled".to_owned() } else { format!(" on {node}") };
        write!(f, "{}{version} (pod {name}{place}) ", self.kind.as_str())?;
        match &self.verdict {
            Compliance::Inside => write!(f, "is inside the skew policy"),
            Compliance::Unread if tag.is_empty() => write!(f, "has no readable version: its image has no tag"),
            Compliance::Unread => write!(f, "has no readable version: its image's tag is {tag}"),
            Compliance::Outside(Breach::Apiserver(Skew::TooNew, server)) => write!(f, "is newer than {server}"),
            Compliance::Outside(Breach::Apiserver(Skew::TooOld, server)) => write!(f, "is too old for {server}"),
            Compliance::Outside(Breach::Kubelet(skew, kubelet)) => {
                let side = if *skew == Skew::TooNew { "new" } else { "old" };
                write!(f, "is too {side} for its node's kubelet {kubelet}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{apiservers, worker},
        nodes::Health,
    };

    fn pod(program: Program, minor: u16, node: &str) -> ComponentPod {
        let (tag, minor) = (format!("v1.{minor}.0").into(), Some(Minor::v1(minor)));
        ComponentPod { name: "p".into(), node: node.into(), program, tag, minor, is_static: true, running: true }
    }

    fn scheduler(minor: u16, node: &str) -> ComponentPod {
        pod(Program::Component(ComponentKind::KubeScheduler), minor, node)
    }

    fn proxy(minor: u16, node: &str) -> ComponentPod {
        pod(Program::Component(ComponentKind::KubeProxy), minor, node)
    }

    /// cp-1 and cp-2 are at the addresses of the first two apiservers.
    fn not_inside(pods: &[ComponentPod], apiservers: &[Apiserver]) -> Vec<String> {
        let node = |name: &str, address: &str, minor| Node {
            name: name.into(),
            addresses: vec![address.into()],
            ..worker(minor)
        };
        let nodes = [
            node("cp-1", "192.0.2.1", 33),
            node("cp-2", "192.0.2.2", 33),
            node("other", "192.0.2.50", 33),
            node("old", "192.0.2.51", 30),
            node("new", "192.0.2.52", 34),
            Node { health: Health::Silent, ..node("dead", "192.0.2.53", 33) },
        ];
        let judged = judge(pods, apiservers, |name| nodes.iter().find(|node| node.name == name));
        judged.filter(|judged| judged.verdict != Compliance::Inside).map(|judged| judged.to_string()).collect()
    }

    #[test]
    fn no_step_of_an_orderly_kubeadm_upgrade_is_outside() {
        for (servers, schedulers, kube_proxy) in
            [([34, 33], [33, 33], 33), ([34, 33], [34, 33], 33), ([34, 34], [34, 33], 33), ([34, 34], [34, 34], 34)]
        {
            let pods = [scheduler(schedulers[0], "cp-1"), scheduler(schedulers[1], "cp-2"), proxy(kube_proxy, "cp-1")];
            assert_eq!(not_inside(&pods, &apiservers(&servers)), [""; 0], "{servers:?} {schedulers:?}");
        }
    }

    #[test]
    fn the_version_that_its_own_apiserver_has_just_left_does_not_count() {
        let mut servers = apiservers(&[33, 33]);
        servers.extend(apiservers(&[34]));
        assert_eq!(not_inside(&[scheduler(34, "cp-1")], &servers), [""; 0]);
    }

    #[test]
    fn a_scheduler_that_can_reach_an_older_apiserver_is_outside() {
        let in_a_deployment = ComponentPod { is_static: false, ..scheduler(34, "cp-1") };
        for pod in [scheduler(34, "cp-2"), scheduler(34, "other"), in_a_deployment] {
            let expected = format!(
                "kube-scheduler 1.34 (pod p on {}) is newer than kube-apiserver v1.33 at 192.0.2.2:6443",
                pod.node
            );
            assert_eq!(not_inside(&[pod], &apiservers(&[34, 33])), [expected]);
        }
    }

    #[test]
    fn a_mirror_pod_tells_of_an_apiserver_whose_address_is_not_its_nodes() {
        let beside = |minor| [scheduler(34, "other"), pod(Program::Apiserver, minor, "other")];
        assert_eq!(not_inside(&beside(34), &apiservers(&[34, 33])), [""; 0]);
        assert_eq!(
            not_inside(&beside(33), &apiservers(&[34])),
            ["kube-scheduler 1.34 (pod p on other) is newer than kube-apiserver v1.33.0 at other"]
        );
    }

    #[test]
    fn kube_proxy_is_judged_against_every_apiserver_and_its_own_kubelet() {
        let said = |pod, servers: &[u16]| not_inside(&[pod], &apiservers(servers)).concat();
        assert!(said(proxy(34, "cp-1"), &[34, 33]).ends_with("is newer than kube-apiserver v1.33 at 192.0.2.2:6443"));
        assert!(said(proxy(30, "old"), &[34]).ends_with("is too old for kube-apiserver v1.34 at 192.0.2.1:6443"));
        assert!(said(proxy(34, "old"), &[34]).ends_with("is too new for its node's kubelet 1.30"));
        assert!(said(proxy(30, "new"), &[33]).ends_with("is too old for its node's kubelet 1.34"));
        assert_eq!(said(proxy(33, "old"), &[33]) + &said(proxy(31, "new"), &[34]), "");
    }

    #[test]
    fn only_a_pod_on_the_hosts_network_leads_under_its_machines_name() {
        let node = Node { name: "cp-1.example.com".into(), addresses: vec!["ip-1".into()], ..worker(33) };
        let holds = |pod: ComponentPod| {
            ["p", "cp-1", "CP-1.example.com", "ip-1", "cp-10"].map(|host| pod.is_holder(host, &node))
        };
        assert_eq!(holds(scheduler(33, "")), [true, true, true, true, false]);
        assert_eq!(holds(ComponentPod { is_static: false, ..scheduler(33, "") }), [true, false, false, false, false]);
    }

    #[test]
    fn pods_on_dead_nodes_are_passed_over_and_an_unread_version_is_named() {
        let unread = ComponentPod { minor: None, tag: "latest".into(), ..proxy(33, "other") };
        assert_eq!(
            not_inside(&[proxy(20, "dead"), proxy(20, "deleted"), unread], &apiservers(&[33])),
            ["kube-proxy (pod p on other) has no readable version: its image's tag is latest"]
        );
    }
}
