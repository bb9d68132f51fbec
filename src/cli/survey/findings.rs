//! What a survey shows of the cluster as a whole, whatever the question.

use std::collections::BTreeMap;

use super::{ControlPlane, GuardState, Survey};
use crate::{
    cli::{
        diagnose::{ApiserverSigns, OwnApiserver},
        finding::{Cause, Finding, Read},
        output::some_of,
    },
    policy::{
        apiservers::View,
        components::{Compliance, ComponentPod, Judged, Program, spread},
        nodes::{Node, Role},
    },
    stored::status::{Canary, Published},
    text::count,
};

impl Survey {
    pub fn findings(&self) -> Vec<Finding> {
        let (plane, mut findings) = (&self.plane, self.plane.findings.clone());
        let mut add = |cause, what: String| findings.push(Finding::of_cluster(cause, what));
        if let View::Blind(why) = plane.view {
            add(Cause::Unread(Read::Apiservers), why.to_string());
        }
        if let Some(fault) = plane.guard_fault() {
            add(Cause::GuardNotWorking, fault);
        }
        if let Some(until) = plane.paused_until() {
            add(Cause::Paused, format!("the guard is paused until {until}"));
        }
        if let Some((oldest, newest)) = spread(&plane.serving_now()).filter(|(oldest, newest)| *newest > oldest.next())
        {
            add(Cause::ComponentSkew, format!("apiservers of {oldest} and {newest} are more than one minor apart"));
        }
        let unknown = self.names(|node| node.is_live() && node.role != Role::Virtual && node.minor.is_none());
        if !unknown.is_empty() {
            add(Cause::Unknown, format!("could not read the kubelet version of {}", some_of(&unknown)));
        }
        [findings, self.missing_apiservers(), of_components(self.selected_components())].concat()
    }

    /// A new control-plane node whose apiserver cannot start is in no EndpointSlice, so the view does not miss it.
    fn missing_apiservers(&self) -> Vec<Finding> {
        let nodes: Vec<&Node> = self.nodes().collect();
        // Without kube-proxy's, which would be searched again for every Node.
        let pods: Vec<ComponentPod> =
            self.pods.iter().filter(|pod| pod.program == Program::Apiserver).cloned().collect();
        let renewing = &self.plane.renewing;
        let signs = ApiserverSigns { nodes: &nodes, addresses: &self.plane.addresses, pods: &pods, renewing };
        let finding = |node: &&Node| {
            let OwnApiserver::Missing { pod } = OwnApiserver::of(node, signs) else { return None };
            let logs = pod.map_or_else(|| "on the machine".to_owned(), |pod| format!("of pod {pod} in kube-system"));
            let what = "is a control-plane node, and no apiserver answers at its address; read the logs";
            Some(Finding::of_cluster(Cause::NoLiveApiserver, format!("{} {what} {logs}", node.name)))
        };
        nodes.iter().filter(|node| node.is_live()).filter_map(finding).collect()
    }
}

/// One for each component and version, since kube-proxy has a pod on every Node.
fn of_components(components: Vec<Judged<'_>>) -> Vec<Finding> {
    let mut alike: BTreeMap<_, (Judged<'_>, Vec<String>)> = BTreeMap::new();
    for judged in components.into_iter().filter(|judged| judged.verdict != Compliance::Inside) {
        let entry = alike.entry((judged.kind, judged.pod.minor));
        entry.and_modify(|(_, more)| more.push(judged.pod.name.to_string())).or_insert((judged, Vec::new()));
    }
    let finding = |(first, more): (Judged<'_>, Vec<String>)| {
        let cause = match first.verdict {
            _ if first.kind.is_only_a_note() => Cause::Remark,
            Compliance::Unread => Cause::Unknown,
            _ => Cause::ComponentSkew,
        };
        let what = match more.len() {
            0 => first.to_string(),
            pods => format!("{first} (and {} like it: {})", count(pods, "more pod"), some_of(&more)),
        };
        Finding::of_cluster(cause, what)
    };
    alike.into_values().map(finding).collect()
}

impl ControlPlane {
    /// Why a guard that is installed does not do its work.
    pub fn guard_fault(&self) -> Option<String> {
        let fault = match &self.guard {
            Some(Published { canary: Canary::Failing(_), .. }) => {
                "the apiserver does not reach the guard, so no machine is checked as it joins"
            }
            Some(Published { stale_node_cache: true, .. }) => {
                "the guard's Node cache is out of contact, so it may miss a running node that falls outside"
            }
            Some(Published { blind: Some(_), .. }) => {
                "the guard cannot tell the apiservers' versions, so it would hold no node"
            }
            Some(Published { bind_check_error: Some(error), .. }) => {
                return Some(format!("the guard cannot switch its check of binds on: {error}"));
            }
            None if self.guard_state == GuardState::Down => {
                "the guard is installed, but not running, so it would hold no node"
            }
            _ => return None,
        };
        Some(fault.to_owned())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::survey::fixtures::{apiserver_pod, component_pod, control_plane, survey},
        policy::{components::ComponentKind::*, fixtures::worker},
        stored::pause::Pause,
    };

    fn causes(plane: ControlPlane, node: Node, pods: Vec<ComponentPod>) -> Vec<Cause> {
        survey(plane, [node], pods).findings().iter().map(|finding| finding.cause).collect()
    }

    #[test]
    fn each_trouble_of_the_cluster_is_one_finding() {
        let plane = || control_plane(&[33]);
        let with_pods = |pods| causes(plane(), worker(33), pods);
        let pod = |kind, minor| component_pod(kind, "worker", minor);
        assert_eq!(with_pods(vec![pod(KubeProxy, 33)]), []);
        assert_eq!(with_pods(vec![pod(KubeScheduler, 34); 3]), [Cause::ComponentSkew]);
        assert_eq!(with_pods(vec![ComponentPod { minor: None, ..pod(KubeProxy, 33) }]), [Cause::Unknown]);
        assert_eq!(with_pods(vec![pod(CloudControllerManager, 31)]), [Cause::Remark]);
        let crashing = ComponentPod { running: false, ..apiserver_pod("worker", 33) };
        assert_eq!(with_pods(vec![crashing]), [Cause::NoLiveApiserver]);

        assert_eq!(causes(plane(), Node { minor: None, ..worker(33) }, vec![]), [Cause::Unknown]);
        assert_eq!(causes(control_plane(&[32, 34]), worker(32), vec![]), [Cause::ComponentSkew]);
        let guard = |guard| ControlPlane { guard: Some(guard), ..plane() };
        let working = plane().guard.unwrap();
        for (plane, cause) in [
            (ControlPlane { renewing: vec![String::new(); 2], ..plane() }, Cause::Unproven),
            (ControlPlane { pause: Some(Pause::until(jiff::Timestamp::MAX)), ..plane() }, Cause::Paused),
            (ControlPlane { guard: None, guard_state: GuardState::Down, ..plane() }, Cause::GuardNotWorking),
            (guard(Published { canary: Canary::Failing("timeout".into()), ..working.clone() }), Cause::GuardNotWorking),
            (guard(Published { bind_check_error: Some("denied".into()), ..working }), Cause::GuardNotWorking),
        ] {
            assert_eq!(causes(plane, worker(33), vec![]), [cause]);
        }
    }

    #[test]
    fn pods_that_are_alike_share_a_finding_that_names_them() {
        let unread =
            |name: &str| ComponentPod { name: name.into(), minor: None, ..component_pod(KubeProxy, "worker", 33) };
        let found = survey(control_plane(&[33]), [worker(33)], ["a", "b", "c"].map(unread).into()).findings();
        let [Finding { what, .. }] = &found[..] else { panic!("{found:?}") };
        assert!(what.contains("pod a") && what.ends_with("like it: b, c)"), "{what}");
    }

    #[test]
    fn a_selector_leaves_out_the_kube_proxy_of_another_node_but_not_the_scheduler() {
        for (kind, unselected, findings) in [(KubeProxy, false, 1), (KubeProxy, true, 0), (KubeScheduler, true, 1)] {
            let mut survey = survey(control_plane(&[33]), [worker(33)], vec![component_pod(kind, "worker", 34)]);
            survey.records[0].unselected = unselected;
            assert_eq!(survey.findings().len(), findings, "{kind:?} {unselected}");
        }
    }
}
