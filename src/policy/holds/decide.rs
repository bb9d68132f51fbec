//! What happens to a node: the one decision behind the webhook, the controller and the CLI.

use std::fmt;

use serde::Serialize;

use super::{breaker::Breaker, reason::Reason};
use crate::policy::{
    apiservers::{Skew, View},
    nodes::{HoldKind, Hosts, Marks, NO_SCHEDULE, Node, Role, Taint, Tally},
    settings::{Mode, Policy},
};

/// All that a decision rests on, besides the node itself.
#[derive(Clone, Copy, Debug)]
pub struct Context<'a> {
    pub policy: &'a Policy,
    pub view: &'a View,
    pub hosts: &'a Hosts,
    pub tally: &'a Tally,
    pub breaker: &'a Breaker,
    pub enforcement: Enforcement,
    /// False while the Node cache is old or in doubt.
    pub trusts_cache: bool,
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
    /// Outside the window, but the guard audits, is paused or is not running.
    #[serde(rename = "audited")]
    Unenforced,
    /// Outside the window, but never held.
    Exempt,
    Unknown,
    Ok,
}

/// What keeps the guard from holding a node. It prints as a clause.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Unheld {
    ControlPlane,
    /// By the admin's label or selector, or as a virtual node.
    Exempt,
    Audit,
    NoGuard,
    Breaker,
    Paused,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decision {
    pub standing: Standing,
    /// Present when the kubelet is outside the window.
    pub reason: Option<Reason>,
    /// Always present for a node that is outside and not held. One that is inside may have it too.
    pub unheld: Option<Unheld>,
    /// The marks that the Node should carry, when they are not the ones it has.
    pub change: Option<Marks>,
}

pub fn decide(node: &Node, phase: Phase, context: Context<'_>) -> Decision {
    let window = context.view.window();
    let reason = window.and_then(|window| Reason::of(node, window));
    let unheld = why_unheld(node, phase, reason.as_ref(), context);
    let is_judged = window.is_some() && node.minor.is_some();
    let standing = match (&reason, unheld) {
        (Some(_), Some(why)) => why.standing(),
        (Some(_), None) => Standing::Held,
        (None, None) if !node.marks.is_empty() => Standing::Held,
        (None, _) if is_judged => Standing::Ok,
        (None, _) => Standing::Unknown,
    };
    let wanted = match (&reason, unheld) {
        (Some(reason), None) => Some(hold(node, phase, reason)),
        _ if context.enforcement == Enforcement::Paused => Some(Marks::default()),
        _ if !context.trusts_cache => None,
        (None, None) if !is_judged || !context.view.is_settled() => None,
        _ => Some(Marks::default()),
    };
    Decision { standing, reason, unheld, change: wanted.filter(|marks| *marks != node.marks) }
}

fn why_unheld(node: &Node, phase: Phase, reason: Option<&Reason>, context: Context<'_>) -> Option<Unheld> {
    let marked = !node.marks.is_empty();
    // Comparing addresses costs more than all the rest, and a good node comes out the same in any role.
    let role = match phase {
        _ if !marked && reason.is_none() => node.role,
        Phase::Registering => context.hosts.role_at_join(node),
        Phase::Running => context.hosts.role_of(node),
    };
    match role {
        Role::ControlPlane => return Some(Unheld::ControlPlane),
        Role::Virtual | Role::Exempted => return Some(Unheld::Exempt),
        Role::Worker => {}
    }
    if context.policy.mode_for(node, direction(node, reason)) == Mode::Audit {
        return Some(Unheld::Audit);
    }
    let is_spared = reason.is_some() && phase == Phase::Running && context.breaker.spares(node);
    match context.enforcement {
        Enforcement::Absent => (!marked).then_some(Unheld::NoGuard),
        _ if is_spared => Some(Unheld::Breaker),
        Enforcement::Paused => Some(Unheld::Paused),
        Enforcement::On => None,
    }
}

/// Which of the two modes governs this node. With no skew in sight, its label says why it was held.
fn direction(node: &Node, reason: Option<&Reason>) -> Skew {
    match reason {
        Some(reason) => reason.skew,
        None if node.marks.label.as_deref() == Some(Skew::TooOld.as_str()) => Skew::TooOld,
        None => Skew::TooNew,
    }
}

fn hold(node: &Node, phase: Phase, reason: &Reason) -> Marks {
    let kind = match phase {
        Phase::Registering => HoldKind::Join,
        Phase::Running => node.marks.kind().unwrap_or(HoldKind::Running),
    };
    let ours =
        |key: &str| Taint { key: key.to_owned(), value: kind.as_str().to_owned(), effect: NO_SCHEDULE.to_owned() };
    // A taint that is there already keeps its key: an autoscaler may have been told to expect that one.
    let taint = match node.marks.taint.as_ref().filter(|taint| Taint::is_ours(&taint.key)) {
        Some(taint) if taint.keeps_pods_off() && node.marks.kind() == Some(kind) => taint.clone(),
        Some(taint) => ours(&taint.key),
        None => ours(Taint::key_for(node, kind)),
    };
    Marks {
        taint: Some(taint),
        label: Some(reason.skew.as_str().to_owned()),
        reason: Some(reason.until(kind.wording())),
        reason_says_join: kind == HoldKind::Join,
    }
}

impl Unheld {
    fn standing(self) -> Standing {
        match self {
            Self::ControlPlane | Self::Exempt => Standing::Exempt,
            Self::Audit | Self::NoGuard | Self::Paused => Standing::Unenforced,
            Self::Breaker => Standing::Spared,
        }
    }
}

impl fmt::Display for Unheld {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ControlPlane => "the node is in the control plane",
            Self::Exempt => "the node is exempt",
            Self::Audit => "the guard is in audit mode",
            Self::NoGuard => "no guard is seen running",
            Self::Breaker => "holds would take too many workers out of service",
            Self::Paused => "the guard is paused",
        })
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
        fixtures::{World, addresses, marked, window, worker},
        nodes::{Health, Provisioner},
    };

    const RELEASED: Option<Marks> = Some(Marks { taint: None, label: None, reason: None, reason_says_join: false });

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
        let world = World::settled(&[33, 34]);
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
    }

    #[test]
    fn a_taint_that_the_kubelet_brought_is_a_join_hold_under_its_own_key() {
        let world = World::settled(&[33]);
        let bringing = |value: &str, effect: &str| {
            let taint = Taint {
                key: "readiness.k8s.io/kubelet-version-skew".into(),
                value: value.into(),
                effect: effect.into(),
            };
            let node = Node { marks: Marks { taint: Some(taint), ..Marks::default() }, ..worker(34) };
            self::taint(&world, &node, Phase::Registering)
        };
        assert_eq!(bringing("", "NoSchedule"), "readiness.k8s.io/kubelet-version-skew=:NoSchedule");
        assert_eq!(bringing("running", "NoSchedule"), "readiness.k8s.io/kubelet-version-skew=join:NoSchedule");
        assert_eq!(bringing("x", "PreferNoSchedule"), "readiness.k8s.io/kubelet-version-skew=join:NoSchedule");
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
        assert_eq!(outcome(&World { paused: true, ..World::blind() }, &node), (Standing::Unknown, RELEASED));
        let mut auditing = World::blind();
        auditing.policy.mode = Mode::Audit;
        assert_eq!(outcome(&auditing, &node), (Standing::Unknown, RELEASED));
        for role in [Role::ControlPlane, Role::Virtual, Role::Exempted] {
            let node = Node { role, ..node.clone() };
            assert_eq!(outcome(&World::blind(), &node), (Standing::Unknown, RELEASED));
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
        assert_eq!(outcome(&world, &marked(29, HoldKind::Running)), (Standing::Unknown, RELEASED));
        assert_eq!(outcome(&world, &marked(34, HoldKind::Running)), (Standing::Held, None));
    }

    #[test]
    fn an_open_breaker_spares_running_nodes_but_releases_none_and_still_holds_joins() {
        let world = World::settled(&[33]).with_nodes(&[worker(34)]);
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
        let world = World { hosts: Hosts::of(&all, [].into_iter()), ..World::settled(&[33]) };
        let node = Node { addresses: vec!["192.0.2.1".into()], ..worker(34) };
        assert_eq!(outcome(&world, &node), (Standing::Exempt, None));
        let marks = world.decide(&node, Phase::Registering).change.unwrap();
        assert_eq!(outcome(&world, &Node { marks, ..node }), (Standing::Held, None));
    }

    #[test]
    fn an_address_that_a_live_control_plane_node_has_exempts_no_other() {
        let behind_nat =
            |name: &str, node: Node| Node { name: name.into(), addresses: vec!["192.0.2.1".into()], ..node };
        let standing = |name: &str, health| {
            let server = behind_nat("server", Node { role: Role::ControlPlane, health, ..worker(33) });
            let world = World::settled(&[33]).with_nodes(&[server]);
            world.decide(&behind_nat(name, worker(34)), Phase::Registering).standing
        };
        assert_eq!(standing("agent", Health::Ready), Standing::Held);
        assert_eq!(standing("agent", Health::Silent), Standing::Exempt);
        assert_eq!(standing("server", Health::Ready), Standing::Exempt, "its kubelet registers again with no role");
    }

    #[test]
    fn audit_mode_calls_nothing_ok_that_it_could_not_judge() {
        let mut world = World::settled(&[33]);
        world.policy.mode = Mode::Audit;
        assert_eq!(outcome(&world, &Node::default()).0, Standing::Unknown);
        world.view = World::blind().view;
        assert_eq!(outcome(&world, &worker(33)).0, Standing::Unknown);
    }

    #[test]
    fn with_a_cache_in_doubt_nodes_are_held_and_only_a_pause_releases() {
        let (doubting, held) = (World { trusts_cache: false, ..World::settled(&[34]) }, marked(34, HoldKind::Join));
        assert!(outcome(&doubting, &worker(35)).1.is_some());
        assert_eq!(outcome(&doubting, &held).1, None);
        assert_eq!(outcome(&doubting, &Node { role: Role::Exempted, ..held.clone() }).1, None);
        assert_eq!(outcome(&World { paused: true, ..doubting }, &held).1, RELEASED);
    }

    #[test]
    fn a_taint_that_was_removed_comes_back_as_the_kind_it_was() {
        for kind in [HoldKind::Join, HoldKind::Running] {
            let held = marked(34, kind);
            let stripped = Node { marks: Marks { taint: None, ..held.marks.clone() }, ..held.clone() };
            assert_eq!(outcome(&World::settled(&[33]), &stripped), (Standing::Held, Some(held.marks)));
        }
    }

    #[test]
    fn a_held_node_that_turns_out_to_run_an_apiserver_is_released_before_the_view_settles() {
        let world = World { view: View::Settling(window(&[33])), ..World::settled(&[33]) };
        let node = Node { addresses: vec!["192.0.2.1".into()], ..marked(33, HoldKind::Join) };
        assert_eq!(outcome(&world, &node), (Standing::Ok, RELEASED));
    }

    #[test]
    fn with_no_guard_only_a_node_that_is_marked_is_held() {
        let world = World::settled(&[33]);
        let context = Context { enforcement: Enforcement::Absent, ..world.context() };
        let unheld = |node| decide(&node, Phase::Running, context).unheld;
        assert_eq!([worker(34), marked(34, HoldKind::Running)].map(unheld), [Some(Unheld::NoGuard), None]);
    }

    #[test]
    fn only_workers_that_are_held_or_should_be_need_attention() {
        let standings = Standing::ALL.into_iter().filter(|standing| standing.needs_attention());
        assert_eq!(standings.map(Standing::as_str).collect::<Vec<_>>(), ["held", "spared", "audited"]);
    }
}
