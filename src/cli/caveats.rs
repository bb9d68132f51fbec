//! What a gate's answer does not cover. It is always said, and `--strict` fails on it.

use std::collections::BTreeMap;

use serde::Serialize;

use super::output::{BAD, Cell, Page, some_of};
use crate::{
    cli::{
        diagnose::{ApiserverSigns, OwnApiserver},
        survey::Survey,
    },
    policy::{
        components::{Compliance, ComponentPod, Judged, Program},
        nodes::{Node, Role},
    },
    text::count,
};

#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Strict {
    /// Also fail on an unproven view, a guard that is paused or not working, an apiserver that is down, a component outside the skew policy, or anything that could not be read
    #[arg(long)]
    pub strict: bool,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Caveats {
    strict: bool,
    /// What `--strict` fails on, whether or not it was given.
    concerns: Vec<Concern>,
    /// The concerns' messages among them.
    pub notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
struct Concern {
    kind: ConcernKind,
    message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConcernKind {
    Unproven,
    Paused,
    /// It is installed, but is down, blind or not being called.
    GuardNotWorking,
    NoLiveApiserver,
    ComponentSkew,
    Unread,
    /// Only for `check` and `wait --released`.
    StillRefused,
    /// Only for `wait --kubelets`.
    DeadNodes,
}

impl Caveats {
    pub fn of(survey: &Survey, Strict { strict }: Strict) -> Self {
        let plane = &survey.plane;
        let mut caveats = Self { strict, concerns: Vec::new(), notes: plane.notes.clone() };
        caveats.add(ConcernKind::Unproven, plane.unproven.clone());
        caveats.add(ConcernKind::Unread, plane.unread.clone());
        caveats
            .add(ConcernKind::Paused, plane.paused_until().map(|until| format!("the guard is paused until {until}")));
        caveats.add(ConcernKind::GuardNotWorking, plane.guard_fault().map(|fault| fault.describe().to_owned()));
        caveats.add(ConcernKind::NoLiveApiserver, missing_apiservers(survey));

        let unknown = survey.selected().map(|record| &record.node);
        let unknown = unknown.filter(|node| node.is_live() && node.role != Role::Virtual && node.minor.is_none());
        let unknown: Vec<String> = unknown.map(|node| node.name.clone()).collect();
        let unknown =
            (!unknown.is_empty()).then(|| format!("could not read the kubelet version of {}", some_of(&unknown)));
        caveats.add(ConcernKind::Unread, unknown);

        let apart = plane.too_far_apart();
        let apart =
            apart.map(|(oldest, newest)| format!("apiservers of {oldest} and {newest} are more than one minor apart"));
        caveats.add(ConcernKind::ComponentSkew, apart);
        caveats.add_components(survey.components());
        caveats
    }

    /// One message for each component and version, since kube-proxy has a pod on every Node.
    fn add_components(&mut self, components: Vec<Judged<'_>>) {
        let mut alike: BTreeMap<_, (Judged<'_>, Vec<String>)> = BTreeMap::new();
        for judged in components.into_iter().filter(|judged| judged.verdict != Compliance::Inside) {
            let entry = alike.entry((judged.kind, judged.pod.minor));
            entry.and_modify(|(_, more)| more.push(judged.pod.name.to_string())).or_insert((judged, Vec::new()));
        }
        for (first, more) in alike.into_values() {
            let message = match more.len() {
                0 => first.to_string(),
                pods => format!("{first} (and {} like it: {})", count(pods, "more pod"), some_of(&more)),
            };
            match first.verdict {
                _ if first.kind.is_only_a_note() => self.notes.push(message),
                Compliance::Unread => self.add(ConcernKind::Unread, [message]),
                _ => self.add(ConcernKind::ComponentSkew, [message]),
            }
        }
    }

    pub fn add(&mut self, kind: ConcernKind, messages: impl IntoIterator<Item = String>) {
        for message in messages {
            if !self.notes.contains(&message) {
                self.notes.push(message.clone());
            }
            self.concerns.push(Concern { kind, message });
        }
    }

    /// Why the gate fails even if its own condition holds. Empty without `--strict`.
    pub fn failures(&self) -> Vec<String> {
        self.concerns.iter().filter(|_| self.strict).map(|concern| concern.message.clone()).collect()
    }

    /// Those that fail nothing. The page has a place of its own for the kinds that are `shown`.
    pub fn remarks(&self, shown: &[ConcernKind]) -> Vec<String> {
        let is_said = |note: &String| {
            self.concerns
                .iter()
                .any(|concern| concern.message == *note && (self.strict || shown.contains(&concern.kind)))
        };
        self.notes.iter().filter(|note| !is_said(note)).cloned().collect()
    }

    pub fn render(&self, page: &mut Page, shown: &[ConcernKind]) {
        let failures = self.failures();
        if !failures.is_empty() {
            page.gap();
            page.line(Cell::styled(BAD, "--strict fails on:"));
        }
        for failure in failures {
            page.indented(2, format!("- {failure}"));
        }
        page.notes(&self.remarks(shown));
    }
}

/// A new control-plane node whose apiserver cannot start is in no EndpointSlice, so the view does not miss it.
fn missing_apiservers(survey: &Survey) -> Vec<String> {
    let nodes: Vec<&Node> = survey.nodes().collect();
    // Without kube-proxy's, which would be searched again for every Node.
    let pods: Vec<ComponentPod> = survey.pods.iter().filter(|pod| pod.program == Program::Apiserver).cloned().collect();
    let renewing = survey.plane.renewing.as_deref().unwrap_or_default();
    let signs = ApiserverSigns { nodes: &nodes, addresses: &survey.plane.addresses, pods: &pods, renewing };
    let message = |node: &&Node| {
        let OwnApiserver::Missing { pod } = OwnApiserver::of(node, signs) else { return None };
        let logs = pod.map_or_else(|| "on the machine".to_owned(), |pod| format!("of pod {pod} in kube-system"));
        Some(format!(
            "{} is a control-plane node, and no apiserver answers at its address; read the logs {logs}",
            node.name
        ))
    };
    nodes.iter().filter(|node| node.is_live()).filter_map(message).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::survey::{
            ControlPlane, GuardState,
            fixtures::{apiserver_pod, component_pod, control_plane, survey},
        },
        policy::{
            components::{ComponentKind::*, ComponentPod},
            fixtures::worker,
            nodes::Node,
        },
        stored::{pause::Pause, status::Canary},
    };

    fn kinds(plane: ControlPlane, node: Node, pods: Vec<ComponentPod>) -> (Vec<ConcernKind>, usize) {
        let survey = survey(plane, [node], pods);
        let [lenient, strict] = [false, true].map(|strict| Caveats::of(&survey, Strict { strict }));
        assert_eq!((lenient.failures().len(), strict.failures().len()), (0, strict.concerns.len()));
        assert_eq!(lenient.remarks(&[]), strict.notes);
        (strict.concerns.iter().map(|concern| concern.kind).collect(), strict.notes.len())
    }

    #[test]
    fn each_concern_is_always_a_note_and_fails_only_a_strict_gate() {
        let plane = || control_plane(&[33]);
        let with_pods = |pods| kinds(plane(), worker(33), pods);
        let pod = |kind, minor| component_pod(kind, "worker", minor);
        assert_eq!(with_pods(vec![pod(KubeProxy, 33)]), (vec![], 0));
        assert_eq!(with_pods(vec![pod(KubeScheduler, 34); 3]), (vec![ConcernKind::ComponentSkew], 1));
        assert_eq!(with_pods(vec![ComponentPod { minor: None, ..pod(KubeProxy, 33) }]), (vec![ConcernKind::Unread], 1));
        assert_eq!(with_pods(vec![pod(CloudControllerManager, 31)]), (vec![], 1));

        assert_eq!(kinds(plane(), Node { minor: None, ..worker(33) }, vec![]), (vec![ConcernKind::Unread], 1));
        assert_eq!(kinds(control_plane(&[32, 34]), worker(32), vec![]), (vec![ConcernKind::ComponentSkew], 1));
        let hidden = ControlPlane { renewing: Some(vec![String::new(); 2]), ..plane() };
        assert_eq!(kinds(hidden, worker(33), vec![]), (vec![ConcernKind::Unproven], 1));
        let paused = ControlPlane { pause: Some(Pause::until(jiff::Timestamp::MAX)), ..plane() };
        assert_eq!(kinds(paused, worker(33), vec![]), (vec![ConcernKind::Paused], 1));
        let down = ControlPlane { guard: None, guard_state: GuardState::Down, ..plane() };
        assert_eq!(kinds(down, worker(33), vec![]), (vec![ConcernKind::GuardNotWorking], 1));
        let mut not_called = plane();
        not_called.guard.as_mut().unwrap().canary = Canary::Failing("timeout".into());
        assert_eq!(kinds(not_called, worker(33), vec![]), (vec![ConcernKind::GuardNotWorking], 1));
        let crashing = ComponentPod { running: false, ..apiserver_pod("worker", 33) };
        assert_eq!(with_pods(vec![crashing]), (vec![ConcernKind::NoLiveApiserver], 1));
    }

    #[test]
    fn pods_that_are_alike_share_a_note_that_names_them() {
        let unread =
            |name: &str| ComponentPod { name: name.into(), minor: None, ..component_pod(KubeProxy, "worker", 33) };
        let survey = survey(control_plane(&[33]), [worker(33)], ["a", "b", "c"].map(unread).into());
        let notes = Caveats::of(&survey, Strict { strict: false }).notes;
        assert!(notes.len() == 1 && notes[0].contains("pod a") && notes[0].ends_with("like it: b, c)"), "{notes:?}");
    }
}
