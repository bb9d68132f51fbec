//! What happens to a node: the one decision behind the webhook, the controller and the CLI.

use serde::Serialize;

use super::{breaker::Breaker, reason::Reason};
use crate::policy::{
    apiservers::{Skew, View},
    nodes::{HoldKind, Marks, NO_SCHEDULE, Node, Role, Taint},
    settings::{Mode, Policy},
};

#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub policy: &'a Policy,
    pub view: &'a View,
    pub breaker: Breaker,
    pub enforcement: Enforcement,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Enforcement {
    On,
    Paused,
    /// No guard is running, so only the marks that are there hold a node.
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// Also a late join: a Node that registered while no guard was answering.
    Registering,
    Running,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Standing {
    Held,
    /// Outside the window, but the breaker is open.
    Spared,
    /// Outside the window, but the guard only watches.
    #[serde(rename = "audited")]
    Unenforced,
    /// Outside the window, but never held.
    Exempt,
    Unknown,
    Ok,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub standing: Standing,
    /// Present when the kubelet is outside the window.
    pub reason: Option<Reason>,
    /// The marks that the Node should carry, when they are not the ones it has.
    pub change: Option<Marks>,
}

pub fn decide(node: &Node, phase: Phase, context: Context<'_>) -> Decision {
    let reason = context.view.window().and_then(|window| Reason::of(node, window));
    let marked = !node.marks.is_empty();
    let unmarked = || Some(Marks::default());
    let ok_or = |outside: Standing| if reason.is_some() { outside } else { Standing::Ok };
    let held_or = |otherwise: Standing| if marked { Standing::Held } else { otherwise };

    // Comparing addresses costs more than all the rest, and a good node comes out the same in any role.
    let role = match phase {
        _ if !marked && reason.is_none() => node.role,
        Phase::Registering => context.view.role_at_join(node),
        Phase::Running => context.view.role_of(node),
    };

    let (standing, wanted) = if role != Role::Worker {
        (ok_or(Standing::Exempt), unmarked())
    } else if context.policy.mode_for(node, direction(node, reason.as_ref())) == Mode::Audit {
        (ok_or(Standing::Unenforced), unmarked())
    } else if context.view.window().is_none() || node.minor.is_none() {
        (held_or(Standing::Unknown), None)
    } else {
        match &reason {
            None => (held_or(Standing::Ok), unmarked().filter(|_| context.view.is_settled())),
            Some(_) if phase == Phase::Running && !marked && context.breaker.spares(node) => (Standing::Spared, None),
            Some(reason) => (Standing::Held, Some(hold(node, phase, reason, context.policy))),
        }
    };
    let (standing, wanted) = match (context.enforcement, standing) {
        (Enforcement::Paused, Standing::Held) => (Standing::Unenforced, unmarked()),
        (Enforcement::Paused, standing) => (standing, unmarked()),
        (Enforcement::Absent, Standing::Held) if !marked => (Standing::Unenforced, None),
        (Enforcement::On | Enforcement::Absent, standing) => (standing, wanted),
    };
    Decision { standing, reason, change: wanted.filter(|marks| *marks != node.marks) }
}

/// Which of the two modes governs this node. With no skew in sight, its label says why it was held.
fn direction(node: &Node, reason: Option<&Reason>) -> Skew {
    match reason {
        Some(reason) => reason.skew,
        None if node.marks.label.as_deref() == Some(Skew::TooOld.as_str()) => Skew::TooOld,
        None => Skew::TooNew,
    }
}

fn hold(node: &Node, phase: Phase, reason: &Reason, policy: &Policy) -> Marks {
    let kind = match phase {
        Phase::Registering => HoldKind::Join,
        Phase::Running => node.marks.kind().unwrap_or(HoldKind::Running),
    };
    let ours = |key: String| Taint { key, value: kind.as_str().to_owned(), effect: NO_SCHEDULE.to_owned() };
    // A taint that is there already keeps its key: an autoscaler may have been told to expect that one.
    let taint = match &node.marks.taint {
        Some(taint) if taint.keeps_pods_off() && node.marks.kind() == Some(kind) => taint.clone(),
        Some(taint) => ours(taint.key.clone()),
        None => ours(policy.taint_key(node, kind)),
    };
    Marks {
        taint: Some(taint),
        label: Some(reason.skew.as_str().to_owned()),
        reason: Some(reason.until(kind.wording())),
    }
}

impl Standing {
    pub const ALL: [Self; 6] = [Self::Ok, Self::Held, Self::Spared, Self::Unenforced, Self::Exempt, Self::Unknown];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Held => "held",
            Self::Spared => "spared",
            Self::Unenforced => "audited",
            Self::Exempt => "exempt",
            Self::Unknown => "unknown",
        }
    }

    pub fn needs_attention(self) -> bool {
        matches!(self, Self::Held | Self::Spared | Self::Unenforced)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        apiservers::Window,
        fixtures::{World, addresses, marked, window, worker},
        nodes::Provisioner,
    };

    const RELEASED: Option<Marks> = Some(Marks { taint: None, label: None, reason: None });

    fn outcome(world: &World, node: &Node) -> (Standing, Option<Marks>) {
        let decision = world.decide(node, Phase::Running);
        (decision.standing, decision.change)
    }

    fn taint(world: &World, node: &Node, phase: Phase) -> String {
        let Taint { key, value, effect } = world.decide(node, phase).change.unwrap().taint.unwrap();
        format!("{key}={value}:{effect}")
    }

    #[test]
    fn the_taint_tells_each_autoscaler_what_it_means() {
        let mut world = World::settled(&[33, 34]);
        let karpenter = Node { provisioner: Some(Provisioner::Karpenter), ..worker(34) };
        assert_eq!(
            taint(&world, &worker(34), Phase::Registering),
            "startup-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew=join:NoSchedule"
        );
        assert_eq!(
            taint(&world, &karpenter, Phase::Registering),
            "readiness.k8s.io/kubelet-version-skew=join:NoSchedule"
        );
        assert_eq!(
            taint(&world, &karpenter, Phase::Running),
            "status-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew=running:NoSchedule"
        );
        world.policy.taint_prefix = Some("example.com".into());
        assert_eq!(taint(&world, &karpenter, Phase::Running), "example.com/kubelet-version-skew=running:NoSchedule");
    }

    #[test]
    fn a_taint_that_the_kubelet_brought_is_a_join_hold_under_its_own_key() {
        let world = World::settled(&[33]);
        let bringing = |value: &str, effect: &str| {
            let taint = Taint { key: "own/kubelet-version-skew".into(), value: value.into(), effect: effect.into() };
            let node = Node { marks: Marks { taint: Some(taint), ..Marks::default() }, ..worker(34) };
            self::taint(&world, &node, Phase::Registering)
        };
        assert_eq!(bringing("", "NoSchedule"), "own/kubelet-version-skew=:NoSchedule");
        assert_eq!(bringing("running", "NoSchedule"), "own/kubelet-version-skew=join:NoSchedule");
        assert_eq!(bringing("x", "PreferNoSchedule"), "own/kubelet-version-skew=join:NoSchedule");
    }

    #[test]
    fn only_a_settled_view_releases() {
        let node = marked(34, HoldKind::Join);
        let mut world = World::settled(&[34]);
        assert_eq!(outcome(&world, &node), (Standing::Held, RELEASED));
        assert_eq!(outcome(&world, &worker(34)), (Standing::Ok, None));
        world.view = View::Settling(window(&[34]));
        assert_eq!(outcome(&world, &node), (Standing::Held, None));
        assert_eq!(outcome(&world, &worker(35)).0, Standing::Held);
    }

    #[test]
    fn blindness_and_an_unknown_version_change_nothing() {
        assert_eq!(outcome(&World::blind(), &worker(34)), (Standing::Unknown, None));
        assert_eq!(outcome(&World::blind(), &marked(34, HoldKind::Join)), (Standing::Held, None));
        assert_eq!(outcome(&World::settled(&[33]), &Node::default()), (Standing::Unknown, None));
    }

    #[test]
    fn a_pause_audit_mode_and_an_exemption_release_even_when_blind() {
        let node = marked(34, HoldKind::Join);
        assert_eq!(outcome(&World { paused: true, ..World::blind() }, &node), (Standing::Unenforced, RELEASED));
        let mut auditing = World::blind();
        auditing.policy.mode = Mode::Audit;
        assert_eq!(outcome(&auditing, &node), (Standing::Ok, RELEASED));
        for role in [Role::ControlPlane, Role::Virtual, Role::Exempted] {
            let node = Node { role, ..node.clone() };
            assert_eq!(outcome(&World::blind(), &node), (Standing::Ok, RELEASED));
            assert_eq!(outcome(&World::settled(&[33]), &node), (Standing::Exempt, RELEASED));
        }
    }

    #[test]
    fn too_old_nodes_follow_their_own_mode() {
        let mut world = World::settled(&[34]);
        world.policy.too_old_mode = Some(Mode::Audit);
        assert_eq!(outcome(&world, &worker(30)), (Standing::Unenforced, None));
        assert_eq!(outcome(&world, &worker(35)).0, Standing::Held);
        world.view = World::blind().view;
        assert_eq!(outcome(&world, &marked(29, HoldKind::Running)), (Standing::Ok, RELEASED));
        assert_eq!(outcome(&world, &marked(34, HoldKind::Running)), (Standing::Held, None));
    }

    #[test]
    fn an_open_breaker_spares_running_nodes_but_releases_none_and_still_holds_joins() {
        let world = World::settled(&[33]).with_fleet(&[worker(34)]);
        assert_eq!(outcome(&world, &worker(34)), (Standing::Spared, None));
        assert_eq!(outcome(&world, &marked(34, HoldKind::Running)), (Standing::Held, None));
        assert_eq!(world.decide(&worker(34), Phase::Registering).standing, Standing::Held);
    }

    #[test]
    fn a_node_at_a_live_apiservers_address_is_the_control_plane() {
        let at = |address: &str, node: Node| Node { addresses: vec![address.into()], ..node };
        let world = World::settled(&[33]);
        assert_eq!(outcome(&world, &at("192.0.2.1", worker(34))), (Standing::Exempt, None));
        assert_eq!(outcome(&world, &at("192.0.2.1", marked(34, HoldKind::Join))), (Standing::Exempt, RELEASED));
        assert_eq!(outcome(&world, &at("192.0.2.2", worker(34))).0, Standing::Held);
    }

    #[test]
    fn a_silent_apiservers_node_stays_exempt_but_a_new_machine_with_its_address_is_held() {
        let mut all = addresses(&[33, 33]);
        all[0].error = Some("no answer".into());
        let world = World { view: View::Settled(Window::seen(&all, None).unwrap()), ..World::blind() };
        let node = Node { addresses: vec!["192.0.2.1".into()], ..worker(34) };
        assert_eq!(outcome(&world, &node), (Standing::Exempt, None));
        let marks = world.decide(&node, Phase::Registering).change.unwrap();
        assert_eq!(outcome(&world, &Node { marks, ..node }), (Standing::Held, None));
    }

    #[test]
    fn a_taint_that_was_removed_comes_back_as_the_kind_it_was() {
        for kind in [HoldKind::Join, HoldKind::Running] {
            let held = marked(34, kind);
            let stripped = Node { marks: Marks { taint: None, ..held.marks.clone() }, ..held.clone() };
            assert_eq!(outcome(&World::settled(&[33]), &stripped), (Standing::Held, Some(held.marks)));
        }
    }
}
