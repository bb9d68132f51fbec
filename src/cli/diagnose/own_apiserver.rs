//! Whether a control-plane node's apiserver is up. A Node lists one interface, and its apiserver may advertise another.

use crate::policy::{
    apiservers::Address,
    components::{ComponentPod, Program, has_host_name},
    nodes::{Node, Role},
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OwnApiserver {
    /// It is no control-plane node, or runs only etcd.
    NotExpected,
    Serving,
    Missing {
        pod: Option<String>,
    },
    Unknown,
}

/// What the whole cluster shows of its apiservers.
#[derive(Clone, Copy, Debug)]
pub struct ApiserverSigns<'a> {
    pub nodes: &'a [&'a Node],
    pub addresses: &'a [Address],
    pub pods: &'a [ComponentPod],
    /// The host names of the apiservers that are renewing their identity Leases.
    pub renewing: &'a [String],
}

impl OwnApiserver {
    pub fn of(node: &Node, ApiserverSigns { nodes, addresses, pods, renewing }: ApiserverSigns<'_>) -> Self {
        let apiservers: Vec<&ComponentPod> = pods.iter().filter(|pod| pod.program == Program::Apiserver).collect();
        let pod_on = |node: &Node| apiservers.iter().copied().find(|pod| *pod.node == node.name);
        let is_at = |node: &Node, address: &Address| node.is_at(&address.address);
        let direct = || addresses.iter().filter(|address| address.is_direct());
        let answering = || addresses.iter().filter(|address| address.is_answering());
        // kubeadm gives a node its role only once its apiserver is up, so until then it takes other signs.
        let is_expected = |node: &Node| {
            (node.role == Role::ControlPlane && !node.etcd_only)
                || pod_on(node).is_some_and(|pod| pod.is_static)
                || direct().any(|address| address.listed && is_at(node, address))
        };
        if !is_expected(node) {
            return Self::NotExpected;
        }
        if answering().any(|address| is_at(node, address)) {
            return Self::Serving;
        }
        let pod = pod_on(node);
        let missing = Self::Missing { pod: pod.map(|pod| pod.name.to_string()) };
        let can_ask = direct().any(Address::is_answering);
        if can_ask && direct().any(|address| is_at(node, address)) {
            return missing;
        }
        if renewing.iter().any(|host| has_host_name(node, host)) {
            return Self::Serving;
        }
        let is_another_nodes = |host: &String| nodes.iter().any(|node| has_host_name(node, host));
        if pod.is_some_and(|pod| !pod.running) || (!renewing.is_empty() && renewing.iter().all(is_another_nodes)) {
            return missing;
        }
        if !can_ask {
            return if pod.is_some() { Self::Serving } else { Self::Unknown };
        }
        // One of these may be its other interface, if the version fits: an apiserver is upgraded before its kubelet.
        let unclaimed: Vec<&Address> = direct()
            .filter(|address| address.is_answering() && !nodes.iter().any(|node| is_at(node, address)))
            .collect();
        let least = pod.map_or(node.minor, |pod| pod.minor);
        if !unclaimed.iter().flat_map(|address| &address.versions).any(|version| Some(version.serves) >= least) {
            return missing;
        }
        let has_no_address = |node: &Node| !answering().any(|address| is_at(node, address));
        let claimants = nodes.iter().filter(|node| node.is_live() && is_expected(node) && has_no_address(node));
        if pod.is_some() || claimants.count() <= unclaimed.len() { Self::Serving } else { Self::Unknown }
    }

    pub fn is_expected(&self) -> bool {
        *self != Self::NotExpected
    }
}

#[cfg(test)]
mod tests {
    use super::{OwnApiserver::*, *};
    use crate::policy::{
        fixtures::{server, worker},
        version::Minor,
    };

    fn node(name: &str, host: u8, minor: u16) -> Node {
        let addresses = vec![format!("192.0.2.{host}")];
        Node { name: name.into(), role: Role::ControlPlane, addresses, ..worker(minor) }
    }

    fn address(host: u8, answers: bool) -> Address {
        Address {
            address: format!("192.0.2.{host}:6443"),
            listed: true,
            versions: vec![server(33)],
            seconds_since_answer: answers.then_some(0),
            ..Address::default()
        }
    }

    fn pod(minor: u16, running: bool) -> ComponentPod {
        let (program, minor) = (Program::Apiserver, Some(Minor::v1(minor)));
        ComponentPod { name: "p".into(), node: "a".into(), program, tag: "".into(), minor, is_static: true, running }
    }

    fn of_first(nodes: &[Node], addresses: &[Address], pods: &[ComponentPod]) -> OwnApiserver {
        OwnApiserver::of(
            &nodes[0],
            ApiserverSigns { nodes: &nodes.iter().collect::<Vec<_>>(), addresses, pods, renewing: &[] },
        )
    }

    #[test]
    fn an_identity_lease_tells_which_of_two_nodes_has_the_apiserver() {
        let (a, b) = (node("a.example.com", 51, 33), node("b", 52, 33));
        let signs =
            ApiserverSigns { nodes: &[&a, &b], addresses: &[address(1, true)], pods: &[], renewing: &["a".into()] };
        assert_eq!([OwnApiserver::of(&a, signs), OwnApiserver::of(&b, signs)], [Serving, Missing { pod: None }]);
    }

    #[test]
    fn an_apiserver_at_no_nodes_address_may_be_on_a_second_interface() {
        let (a, b, answering) = (node("a", 51, 33), node("b", 52, 33), [address(1, true)]);
        assert_eq!(of_first(std::slice::from_ref(&a), &answering, &[]), Serving);
        assert_eq!(of_first(&[a.clone(), b.clone()], &answering, &[]), Unknown);
        assert_eq!(of_first(&[a, b], &answering, &[pod(33, true)]), Serving);
    }

    #[test]
    fn it_is_missing_when_no_apiserver_that_answers_can_be_its_own() {
        let answering = [address(1, true)];
        assert_eq!(of_first(&[node("a", 2, 33), node("b", 1, 33)], &answering, &[]), Missing { pod: None });
        assert_eq!(of_first(&[node("a", 2, 34)], &answering, &[]), Missing { pod: None });
        assert_eq!(of_first(&[node("a", 2, 33)], &[address(1, true), address(2, false)], &[]), Missing { pod: None });
        assert_eq!(of_first(&[node("a", 2, 33)], &answering, &[pod(34, true)]), Missing { pod: Some("p".into()) });
    }

    #[test]
    fn from_a_laptop_only_its_pod_tells_even_before_it_has_its_role() {
        let (joining, unreachable) = ([Node { role: Role::Worker, ..node("a", 2, 34) }], [address(1, false)]);
        assert_eq!(of_first(&joining, &unreachable, &[pod(34, false)]), Missing { pod: Some("p".into()) });
        assert_eq!(of_first(&joining, &unreachable, &[pod(34, true)]), Serving);
        assert_eq!(of_first(&joining, &unreachable, &[]), NotExpected);
        assert_eq!(of_first(&[node("a", 2, 34)], &unreachable, &[]), Unknown);
    }
}
