//! What happens to a node: the one decision behind the webhook, the controller and the CLI.

use serde::Serialize;

use super::{
    breaker::Breaker,
    node::{HoldKind, Marks, NO_SCHEDULE, Node, Role, Taint},
    reason::Reason,
    settings::{Mode, Policy},
    view::View,
    window::Skew,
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
    Audited,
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

    let (standing, wanted) = if node.role != Role::Worker {
        (ok_or(Standing::Exempt), unmarked())
    } else if context.policy.mode_for(node, direction(node, reason.as_ref())) == Mode::Audit {
        (ok_or(Standing::Audited), unmarked())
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
        (Enforcement::Paused, Standing::Held) => (Standing::Audited, unmarked()),
        (Enforcement::Paused, standing) => (standing, unmarked()),
        (Enforcement::Absent, Standing::Held) if !marked => (Standing::Audited, None),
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
    Marks { taint: Some(taint), label: Some(reason.skew.as_str().to_owned()), reason: Some(reason.until("held")) }
}

impl Decision {
    /// The reason to refuse this registration, if no Node of that name exists yet.
    ///
    /// A kubeadm control-plane node gets its role label only after it has registered, so a machine at
    /// an apiserver's address is never refused.
    pub fn refusal<'a>(
        &self,
        node: &Node,
        policy: &Policy,
        apiserver_addresses: impl IntoIterator<Item = &'a String>,
    ) -> Option<&Reason> {
        self.reason.as_ref().filter(|reason| {
            self.standing == Standing::Held
                && policy.mode_for(node, reason.skew) == Mode::Reject
                && !node.is_at_any(apiserver_addresses)
        })
    }
}

impl Standing {
    pub const ALL: [Self; 6] = [Self::Ok, Self::Held, Self::Spared, Self::Audited, Self::Exempt, Self::Unknown];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Held => "held",
            Self::Spared => "spared",
            Self::Audited => "audited",
            Self::Exempt => "exempt",
            Self::Unknown => "unknown",
        }
    }

    pub fn needs_attention(self) -> bool {
        matches!(self, Self::Held | Self::Spared | Self::Audited)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixtures::{World, marked, window, worker};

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
        let karpenter = Node { karpenter: true, ..worker(34) };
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
        assert_eq!(outcome(&World { paused: true, ..World::blind() }, &node), (Standing::Audited, RELEASED));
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
        assert_eq!(outcome(&world, &worker(30)), (Standing::Audited, None));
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
    fn a_selector_picks_the_pools_to_refuse_and_an_apiservers_machine_is_never_refused() {
        let refuses = |world: &World, node: &Node| {
            world
                .decide(node, Phase::Registering)
                .refusal(node, &world.policy, &["192.0.2.1:6443".to_owned()])
                .is_some()
        };
        let selected = Node { in_rejected_pool: true, ..worker(34) };
        let mut world = World::settled(&[33]);
        assert!(!refuses(&world, &worker(34)));
        world.policy.mode = Mode::Reject;
        assert!(refuses(&world, &worker(34)));
        assert!(!refuses(&world, &Node { addresses: vec!["192.0.2.1".into()], ..worker(34) }));
        world.policy.reject_selector = "pool=a".parse().ok();
        for mode in [Mode::Reject, Mode::Taint] {
            world.policy.mode = mode;
            assert!(refuses(&world, &selected) && !refuses(&world, &worker(34)));
        }
        let too_old = Node { in_rejected_pool: true, ..worker(29) };
        assert!(refuses(&world, &too_old));
        world.policy.too_old_mode = Some(Mode::Taint);
        assert!(!refuses(&world, &too_old) && refuses(&world, &selected));
        world.policy.mode = Mode::Audit;
        assert!(!refuses(&world, &selected));
    }
}
