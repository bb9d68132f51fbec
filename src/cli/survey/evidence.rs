//! Evidence of apiservers that cannot be asked. A balancer may never lead to one of them, but its identity Lease
//! shows that it runs, and its pod shows which version.

use super::{ControlPlane, Source};
use crate::{
    policy::{
        apiservers::{Address, Apiserver, Blindness, View, Window},
        components::{ComponentPod, apiserver_pods},
        nodes::Node,
    },
    text::count,
};

/// `node` finds a Node by its name.
pub fn weigh<'n>(plane: &mut ControlPlane, pods: &[ComponentPod], node: impl Fn(&str) -> Option<&'n Node>) {
    let answering = plane.addresses.iter().filter(|address| address.is_direct() && address.is_answering());
    let answering: Vec<String> = answering.map(|address| address.address.clone()).collect();
    let running: Vec<&ComponentPod> = apiserver_pods(pods, &node).filter(|pod| pod.running).collect();
    // An apiserver's own answer is better evidence: a mirror pod lags behind an upgrade.
    let is_at = |pod: &ComponentPod, address: &str| node(&pod.node).is_some_and(|node| node.is_at(address));
    // A Node may show no address, or another interface than its apiserver's.
    let mut unclaimed = Address::serving_now(&plane.addresses);
    unclaimed
        .retain(|server| answering.contains(&server.address) && !running.iter().any(|pod| is_at(pod, &server.address)));
    for pod in running.iter().filter(|pod| !answering.iter().any(|address| is_at(pod, address))) {
        if let Some(its_own) = unclaimed.iter().position(|server| Some(server.version.serves) == pod.minor) {
            unclaimed.remove(its_own);
            continue;
        }
        let address = format!("pod/{}", pod.name);
        match pod.as_apiserver() {
            Some(server) => plane.known_from_pods.push(Apiserver { address, ..server }),
            None => plane.note_unread(format!("could not read the version of the apiserver {address} from its image")),
        }
    }
    narrow_view(plane);

    let direct = || plane.addresses.iter().filter(|address| address.is_direct());
    let asked = direct().filter(|address| !address.versions.is_empty()).count();
    // Not their sum: a Node with two interfaces may be among both.
    let shown = asked.max(running.iter().filter(|pod| pod.minor.is_some()).count()).max(1);
    // A dead address can stay listed, so the slice counts only for want of the Leases.
    let leases = plane.renewing.as_ref().map(Vec::len).filter(|leases| *leases > 0);
    let expected = leases.unwrap_or_else(|| direct().filter(|a| a.listed).count());
    let expected = expected.max(running.len());
    if expected > shown {
        let way_in = match plane.source {
            Source::Sampled => "reach the others",
            Source::Published | Source::Probed => "name the others with --apiserver, or reach them",
        };
        let note = format!(
            "unproven: {} are running, but the version of only {shown} could be checked; \
             {way_in} through a proxy-url in the kubeconfig",
            count(expected, "apiserver")
        );
        plane.notes.push(note.clone());
        plane.unproven = Some(note);
    }
}

/// A running guard goes by its own view, so that one is left as it is, and what it misses is said.
fn narrow_view(plane: &mut ControlPlane) {
    if plane.source == Source::Published {
        let seen = Address::live(&plane.addresses);
        let is_missed = |pod: &&Apiserver| seen.iter().all(|server| server.version.serves != pod.version.serves);
        let missed = plane.known_from_pods.iter().filter(is_missed);
        for note in missed.map(|server| format!("the guard cannot ask {server}, and holds no node for it")) {
            plane.notes.push(note.clone());
            plane.unproven.get_or_insert(note);
        }
        return;
    }
    let pods = plane.known_from_pods.iter().cloned();
    let pods = pods.map(|pod| Address {
        address: pod.address,
        versions: vec![pod.version],
        listed: true,
        ..Address::default()
    });
    let all: Vec<Address> = plane.addresses.iter().cloned().chain(pods).collect();
    plane.view = match (&plane.view, Window::seen(&all, plane.policy.max_lag)) {
        (View::Blind(_), _) => return,
        (_, None) => View::Blind(Blindness::EmptyWindow),
        (View::Settling(_), Some(window)) => View::Settling(window),
        (View::Settled(_), Some(window)) => View::Settled(window),
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::survey::fixtures::{apiserver_pod, control_plane},
        policy::{apiservers::Origin, fixtures::worker, nodes::Health, version::Minor},
    };

    /// Three apiservers run, and the balancer leads only to one of 1.34.
    fn from_a_laptop() -> ControlPlane {
        let mut plane = ControlPlane { source: Source::Sampled, guard: None, ..control_plane(&[34]) };
        (plane.addresses[0].origin, plane.addresses[0].listed) = (Origin::Configured, false);
        ControlPlane { renewing: Some(vec![String::new(); 3]), ..plane }
    }

    fn weighed(mut plane: ControlPlane, pods: &[ComponentPod], nodes: &[Node]) -> ControlPlane {
        weigh(&mut plane, pods, |name| nodes.iter().find(|node| node.name == name));
        plane
    }

    fn nodes() -> Vec<Node> {
        (1..=3)
            .map(|n| Node { name: format!("cp{n}"), addresses: vec![format!("192.0.2.{n}")], ..worker(33) })
            .collect()
    }

    fn top(plane: &ControlPlane) -> Minor {
        plane.view.window().unwrap().max
    }

    #[test]
    fn a_standby_counts_by_its_pod_and_pods_for_all_leave_nothing_unproven() {
        let pods = [apiserver_pod("cp1", 34), apiserver_pod("cp2", 34), apiserver_pod("cp3", 33)];
        let plane = weighed(from_a_laptop(), &pods, &nodes());
        assert_eq!((top(&plane), plane.unproven), (Minor::v1(33), None));
        assert!(weighed(from_a_laptop(), &pods[..2], &nodes()).unproven.unwrap().contains("only 2 could be checked"));
    }

    #[test]
    fn a_pod_is_no_evidence_if_it_has_stopped_or_its_node_is_dead_or_gone() {
        let dead = [Node { name: "cp3".into(), health: Health::Silent, ..worker(33) }];
        let old = apiserver_pod("cp3", 33);
        for (pod, nodes) in
            [(ComponentPod { running: false, ..old.clone() }, &nodes()[..]), (old.clone(), &dead), (old, &[])]
        {
            let plane = weighed(from_a_laptop(), &[pod], nodes);
            assert_eq!((top(&plane), plane.unproven.is_some()), (Minor::v1(34), true));
        }
    }

    #[test]
    fn a_pod_of_unknown_version_is_named_and_covers_no_gap() {
        let pods = [
            apiserver_pod("cp1", 34),
            apiserver_pod("cp2", 34),
            ComponentPod { minor: None, ..apiserver_pod("cp3", 0) },
        ];
        let plane = weighed(from_a_laptop(), &pods, &nodes());
        assert!(plane.unproven.is_some() && plane.unread[0].contains("pod/kube-apiserver-cp3"), "{:?}", plane.notes);
    }

    #[test]
    fn an_answer_outweighs_a_pod_and_a_guards_view_is_left_alone() {
        let plane = weighed(control_plane(&[34]), &[apiserver_pod("cp1", 33)], &nodes());
        assert_eq!((plane.live().len(), plane.notes.len()), (1, 0));

        let plane = weighed(control_plane(&[34]), &[apiserver_pod("cp2", 33)], &nodes());
        assert_eq!((top(&plane), plane.live()[1].version.serves), (Minor::v1(34), Minor::v1(33)));
        assert!(plane.unproven.unwrap().starts_with("the guard cannot ask kube-apiserver v1.33.4 at pod/"));
    }

    #[test]
    fn an_apiserver_whose_node_shows_no_address_is_listed_once() {
        let nodes = [nodes().remove(0), Node { name: "joined".into(), ..worker(34) }];
        let listed = |minor| {
            weighed(control_plane(&[33, 34]), &[apiserver_pod("cp1", 33), apiserver_pod("joined", minor)], &nodes)
        };
        assert_eq!([listed(34).live().len(), listed(33).live().len()], [2, 3]);
    }

    #[test]
    fn without_the_leases_the_slice_says_how_many_there_are() {
        for renewing in [None, Some(Vec::new())] {
            let mut plane = ControlPlane { renewing, ..from_a_laptop() };
            let unreached =
                Address { versions: vec![], seconds_since_answer: None, ..control_plane(&[33]).addresses.remove(0) };
            plane.addresses.extend([unreached.clone(), unreached]);
            assert!(weighed(plane, &[], &[]).unproven.unwrap().starts_with("unproven: 2 apiservers"));
        }
    }

    #[test]
    fn whoever_can_reach_no_apiserver_is_not_told_to_name_them() {
        let advice = |plane| weighed(plane, &[], &[]).unproven.unwrap();
        assert!(advice(from_a_laptop()).contains("proxy-url") && !advice(from_a_laptop()).contains("--apiserver"));
        assert!(advice(ControlPlane { source: Source::Probed, ..from_a_laptop() }).contains("--apiserver"));
    }
}
