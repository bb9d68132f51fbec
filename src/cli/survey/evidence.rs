//! Evidence of apiservers that cannot be asked. A balancer may never lead to one of them, but its identity Lease
//! shows that it runs, and its pod shows which version.

use super::{ControlPlane, Source};
use crate::{
    api::Error,
    cli::finding::{Cause, Finding, Read},
    policy::{
        apiservers::{Address, Apiserver, Origin, Window},
        components::{ComponentPod, apiserver_pods},
        nodes::Node,
    },
    text::count,
};

/// `replicas` were told apart behind the kubeconfig's server. `node` finds a Node by its name.
pub fn weigh<'n>(
    plane: &mut ControlPlane,
    pods: &[ComponentPod],
    replicas: Result<usize, Error>,
    node: impl Fn(&str) -> Option<&'n Node>,
) {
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
            None => plane
                .note(Cause::Unknown, format!("could not read the version of the apiserver {address} from its image")),
        }
    }
    narrow_view(plane);

    let asked = plane.addresses.iter().filter(|address| address.is_direct() && !address.versions.is_empty()).count();
    let by_pods = running.iter().filter(|pod| pod.minor.is_some()).count();
    let by_start = *replicas.as_ref().unwrap_or(&0);
    // One that has fallen silent may have been replaced by the one that is unheard, so it does not count here.
    let all_are_told_apart = (1..=answering.len().max(by_pods).max(by_start)).contains(&plane.renewing.len());
    if let Some(finding) = unheard(plane, all_are_told_apart) {
        plane.findings.insert(0, finding);
    }
    // Not their sum: one apiserver may be among all three.
    let shown = asked.max(by_pods).max(by_start).max(1);
    let expected = plane.running_apiservers().max(running.len());
    plane.unseen_drain &= expected > by_start;
    if expected > shown {
        let way_in = match plane.source {
            Source::Sampled => "reach the others",
            Source::Published | Source::Probed => "name the others with --apiserver, or reach them",
        };
        let failure = replicas.err().map(|error| format!(" (could not see when each started: {error})"));
        let what = format!(
            "{} are running, but the version of only {shown} could be checked{}; \
             {way_in} through a proxy-url in the kubeconfig",
            count(expected, "apiserver"),
            failure.unwrap_or_default()
        );
        plane.note(Cause::Unproven, what);
    }
}

/// That no listed address answers is normal from outside the cluster's network, and a dead one can stay listed for good.
/// One that was named must answer.
fn unheard(ControlPlane { addresses, source, .. }: &ControlPlane, all_are_told_apart: bool) -> Option<Finding> {
    let others_answer = *source == Source::Probed || addresses.iter().any(|a| a.is_direct() && a.is_answering());
    let unheard = || addresses.iter().filter(|address| address.is_unheard());
    let Address { address, error, origin, .. } =
        unheard().find(|address| address.origin == Origin::Named).or_else(|| unheard().find(|_| others_answer))?;
    let cause = match origin {
        Origin::Named => Cause::Unread(Read::Server),
        _ if all_are_told_apart => Cause::Remark,
        _ => Cause::Unproven,
    };
    let why = error.as_deref().unwrap_or("not asked yet");
    Some(Finding::of_cluster(cause, format!("the apiserver at {address} has never answered ({why})")))
}

/// A running guard goes by its own view, so that one is left as it is, and what it misses is said.
fn narrow_view(plane: &mut ControlPlane) {
    if plane.source == Source::Published {
        let seen = Address::live(&plane.addresses);
        for server in plane.known_from_pods.clone() {
            if seen.iter().all(|seen| seen.version.serves != server.version.serves) {
                plane.note(Cause::MissedByGuard, format!("the guard cannot ask {server}, and holds no node for it"));
            }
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
    plane.narrow_view(Window::seen(&all, plane.policy.max_lag), true);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::survey::fixtures::{apiserver_pod, control_plane},
        policy::{fixtures::worker, nodes::Health, version::Minor},
    };

    /// Three apiservers run, and the balancer leads only to one of 1.34.
    fn from_a_laptop() -> ControlPlane {
        let mut plane = ControlPlane { source: Source::Sampled, guard: None, ..control_plane(&[34]) };
        (plane.addresses[0].origin, plane.addresses[0].listed) = (Origin::Configured, false);
        ControlPlane { renewing: vec![String::new(); 3], ..plane }
    }

    fn weighed(mut plane: ControlPlane, pods: &[ComponentPod], nodes: &[Node]) -> ControlPlane {
        weigh(&mut plane, pods, Ok(0), |name| nodes.iter().find(|node| node.name == name));
        plane
    }

    fn nodes() -> Vec<Node> {
        (1..=3)
            .map(|n| Node { name: format!("cp{n}"), addresses: vec![format!("192.0.2.{n}")], ..worker(33) })
            .collect()
    }

    fn said(plane: &ControlPlane, cause: Cause) -> Option<String> {
        plane.findings.iter().find(|finding| finding.cause == cause).map(|finding| finding.what.clone())
    }

    fn unproven(plane: ControlPlane) -> Option<String> {
        said(&plane, Cause::Unproven)
    }

    fn top(plane: &ControlPlane) -> Minor {
        plane.view.window().unwrap().max
    }

    #[test]
    fn a_standby_counts_by_its_pod_and_pods_for_all_leave_nothing_unproven() {
        let pods = [apiserver_pod("cp1", 34), apiserver_pod("cp2", 34), apiserver_pod("cp3", 33)];
        let plane = weighed(from_a_laptop(), &pods, &nodes());
        assert_eq!((top(&plane), unproven(plane)), (Minor::v1(33), None));
        assert!(unproven(weighed(from_a_laptop(), &pods[..2], &nodes())).unwrap().contains("only 2 could be checked"));
    }

    #[test]
    fn a_pod_is_no_evidence_if_it_has_stopped_or_its_node_is_dead_or_gone() {
        let dead = [Node { name: "cp3".into(), health: Health::Silent, ..worker(33) }];
        let old = apiserver_pod("cp3", 33);
        for (pod, nodes) in
            [(ComponentPod { running: false, ..old.clone() }, &nodes()[..]), (old.clone(), &dead), (old, &[])]
        {
            let plane = weighed(from_a_laptop(), &[pod], nodes);
            assert_eq!((top(&plane), unproven(plane).is_some()), (Minor::v1(34), true));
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
        assert!(said(&plane, Cause::Unknown).unwrap().contains("pod/kube-apiserver-cp3") && unproven(plane).is_some());
    }

    #[test]
    fn an_answer_outweighs_a_pod_and_a_guards_view_is_left_alone() {
        let plane = weighed(control_plane(&[34]), &[apiserver_pod("cp1", 33)], &nodes());
        assert_eq!((plane.live().len(), plane.findings.len()), (1, 0));

        let plane = weighed(control_plane(&[34]), &[apiserver_pod("cp2", 33)], &nodes());
        assert_eq!((top(&plane), plane.live()[1].version.serves), (Minor::v1(34), Minor::v1(33)));
        assert!(
            said(&plane, Cause::MissedByGuard)
                .unwrap()
                .starts_with("the guard cannot ask kube-apiserver v1.33.4 at pod/")
        );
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
        let mut plane = ControlPlane { renewing: Vec::new(), ..from_a_laptop() };
        let unreached =
            Address { versions: vec![], seconds_since_answer: None, ..control_plane(&[33]).addresses.remove(0) };
        plane.addresses.extend([unreached.clone(), unreached]);
        assert!(unproven(weighed(plane, &[], &[])).unwrap().starts_with("2 apiservers"));
    }

    #[test]
    fn whoever_can_reach_no_apiserver_is_not_told_to_name_them() {
        let advice = |plane| unproven(weighed(plane, &[], &[])).unwrap();
        assert!(advice(from_a_laptop()).contains("proxy-url") && !advice(from_a_laptop()).contains("--apiserver"));
        assert!(advice(ControlPlane { source: Source::Probed, ..from_a_laptop() }).contains("--apiserver"));
    }

    #[test]
    fn a_listed_address_that_never_answered_is_a_remark_only_if_the_leases_leave_no_apiserver_for_it() {
        for (origin, leases, expected) in [
            (Origin::Discovered, 1, Cause::Remark),
            // The second Lease cannot be put down to the one that has fallen silent.
            (Origin::Discovered, 2, Cause::Unproven),
            (Origin::Discovered, 0, Cause::Unproven),
            (Origin::Named, 1, Cause::Unread(Read::Server)),
        ] {
            let mut plane = ControlPlane { renewing: vec![String::new(); leases], ..control_plane(&[34; 3]) };
            plane.addresses[1].error = Some("refused".into());
            let dead = &mut plane.addresses[2];
            (dead.origin, dead.versions, dead.seconds_since_answer) = (origin, vec![], None);
            let findings = weighed(plane, &[], &[]).findings;
            assert!(findings[0].what.contains("192.0.2.3:6443 has never answered"), "{findings:?}");
            assert!(findings.iter().all(|finding| finding.cause == expected), "{leases}: {findings:?}");
        }
    }
}
