//! What `wait` waits for, and whether one survey shows it.

use std::{cmp::Ordering, collections::BTreeSet};

use crate::{
    cli::{
        finding::{Cause, Finding, Read, Strictness, Weight},
        output::some_of,
        survey::{ControlPlane, Survey},
    },
    policy::{
        apiservers::Apiserver,
        components::spread,
        holds::Standing,
        nodes::{Node, Role},
        settings::{Mode, Selector},
        version::{Minor, Version},
    },
    stored::{node::NodeRecord, refusals::Refusal, status::Canary},
    text::{count, join},
};

#[derive(Clone, Default, clap::Args)]
#[command(group = clap::ArgGroup::new("nodes").multiple(true), group = clap::ArgGroup::new("versions").multiple(true))]
pub struct Goal {
    /// Until every live apiserver runs this version or a later one. 1.34 takes any patch; 1.34.3 does not
    #[arg(long, value_name = "VERSION", group = "versions")]
    version: Option<Version>,

    /// Until every node's kubelet runs this version or a later one, but for nodes that were already dead
    #[arg(long, value_name = "VERSION", groups = ["nodes", "versions"])]
    kubelets: Option<Version>,

    /// A later version will not do for --version and --kubelets. Use it in a rollback
    #[arg(long, requires = "versions")]
    exact: bool,

    /// Until no live node is held
    #[arg(long, group = "nodes")]
    pub released: bool,

    /// Until the guard is settled and being called, and is neither paused nor in audit mode
    #[arg(long)]
    enforcing: bool,

    /// Apply --kubelets and --released only to nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "nodes")]
    pub selector: Option<Selector>,

    /// A node that goes silent during the wait is most likely being upgraded, and has yet to show its version.
    #[arg(skip)]
    seen_live: BTreeSet<String>,
}

impl Goal {
    fn is_about_nodes(&self) -> bool {
        self.released || self.kubelets.is_some()
    }

    fn is_about_apiservers(&self) -> bool {
        self.version.is_some() || self.released || (self.kubelets.is_none() && !self.enforcing)
    }

    /// Only what the conditions rest on can keep the gate shut.
    pub fn weight(&self, finding: &Finding) -> Weight {
        let is_needed = |read| match read {
            Read::Server => true,
            Read::Nodes => self.is_about_nodes(),
            Read::Guard => self.is_about_apiservers() || self.enforcing,
            Read::Apiservers | Read::Components => self.is_about_apiservers(),
            Read::Refusals | Read::Subject | Read::Extra => false,
        };
        match finding.cause {
            Cause::GuardNotWorking | Cause::Paused if self.enforcing => Weight::No,
            Cause::Unproven if !self.is_about_apiservers() => Weight::Caution,
            Cause::Unread(read) | Cause::Denied(read) if !is_needed(read) => Weight::Caution,
            cause => cause.usual_weight(),
        }
    }

    /// The first condition that does not hold yet, of those that can be seen.
    pub fn awaited(&mut self, survey: &Survey, flags: Strictness) -> Option<Finding> {
        let plane = &survey.plane;
        self.seen_live.extend(survey.names(Node::is_live));
        let sees_nodes = plane.require(Read::Nodes).is_ok();
        // No flag lets a guard that cannot be seen pass for one that is enforcing.
        let awaits_guard = self.enforcing && (plane.require(Read::Guard).is_ok() || flags.allow_unproven);
        let awaited = (self.is_about_apiservers() || flags.strict)
            .then(|| self.awaited_of_apiservers(plane))
            .flatten()
            .or_else(|| awaits_guard.then(|| awaited_of_guard(plane)).flatten().map(str::to_owned))
            .or_else(|| sees_nodes.then(|| self.awaited_of_nodes(survey)).flatten());
        awaited.map(|what| Finding::of_cluster(Cause::Awaited, what))
    }

    fn awaited_of_apiservers(&self, plane: &ControlPlane) -> Option<String> {
        let behind = |servers: Vec<Apiserver>| -> Vec<String> {
            let is_behind = |Apiserver { version, .. }: &&Apiserver| match &self.version {
                Some(wanted) => !self.accepts(wanted, version.serves, &version.git_version),
                None => !self.is_about_nodes() && servers.iter().any(|other| other.version.serves != version.serves),
            };
            servers.iter().filter(is_behind).map(ToString::to_string).collect()
        };
        let (serving, live) = (behind(plane.serving_now()), behind(plane.live()));
        Some(match &self.version {
            Some(wanted) if !serving.is_empty() => format!("{wanted} to replace {}", some_of(&serving)),
            Some(_) if !live.is_empty() => format!("--grace to pass with no sign of {}", some_of(&live)),
            None if !live.is_empty() => format!("the apiservers to agree on one minor: {}", some_of(&live)),
            _ if plane.window().and(plane.require(Read::Server)).is_err() => return None,
            _ if plane.unseen_drain => "an apiserver that has left the EndpointSlice to stop".to_owned(),
            _ if !plane.view.is_settled() => "the view to settle".to_owned(),
            _ => return None,
        })
    }

    fn awaited_of_nodes(&self, survey: &Survey) -> Option<String> {
        if let Some(wanted) = &self.kubelets {
            let behind = survey.names(|node| node.is_live() && self.is_behind(node));
            let silent =
                survey.names(|node| !node.is_live() && self.seen_live.contains(&node.name) && self.is_behind(node));
            let mut awaited = Vec::new();
            if !behind.is_empty() {
                awaited.push(format!("kubelet {wanted} on {}: {}", count(behind.len(), "node"), some_of(&behind)));
            }
            if !silent.is_empty() {
                let (nodes, names) = (count(silent.len(), "node"), some_of(&silent));
                awaited.push(format!("{nodes} that stopped heartbeating to return on {wanted} or be deleted: {names}"));
            }
            if !awaited.is_empty() {
                return Some(awaited.join("; and for "));
            }
        }
        // A mistyped selector, or a pool that is empty in the middle of its roll, must not open the gate.
        if !survey.selected().any(|record| record.node.is_live()) {
            match &self.selector {
                Some(selector) => return Some(format!("a live node that matches {selector}")),
                None if self.kubelets.is_some() => return Some("a live node".to_owned()),
                None => {}
            }
        }
        if !self.released {
            return None;
        }
        // A paused or auditing guard still has to take the marks off.
        let is_held = |record: &NodeRecord| {
            !record.node.marks.is_empty() || survey.index.decide(record).standing == Standing::Held
        };
        let held = survey.selected().filter(|record| record.node.is_live() && is_held(record));
        let held: Vec<String> = held.map(|record| record.node.name.clone()).collect();
        (!held.is_empty()).then(|| format!("the release of {}: {}", count(held.len(), "node"), some_of(&held)))
    }

    fn accepts(&self, wanted: &Version, minor: Minor, reported: &str) -> bool {
        match wanted.rank(minor, reported) {
            Some(Ordering::Equal) => true,
            Some(Ordering::Greater) => !self.exact,
            Some(Ordering::Less) | None => false,
        }
    }

    /// A version that cannot be read is no evidence of an upgrade. A virtual node runs no kubelet.
    fn is_behind(&self, node: &Node) -> bool {
        let Some(wanted) = self.kubelets.as_ref().filter(|_| node.role != Role::Virtual) else { return false };
        !node.minor.is_some_and(|minor| self.accepts(wanted, minor, &node.kubelet_version))
    }

    /// What the conditions come to once they hold.
    pub fn in_words(&self, survey: &Survey, refusals: &[Refusal]) -> String {
        let plane = &survey.plane;
        let or_later = if self.exact { "" } else { " or later" };
        let apiservers = match (&self.version, spread(&plane.live())) {
            (Some(wanted), _) => Some(format!("{wanted}{or_later}")),
            (None, Some((oldest, _))) if self.is_about_apiservers() => Some(format!("{oldest} or later")),
            (None, _) => None,
        };
        let reached = [
            apiservers.map(|version| format!("every live apiserver runs {version}")),
            self.kubelets.as_ref().map(|wanted| format!("every live kubelet runs {wanted}{or_later}")),
            plane
                .guard
                .as_ref()
                .filter(|_| self.enforcing)
                .map(|guard| format!("guard {} is enforcing", guard.guard_version)),
            self.released.then(|| format!("no live node is held{}", reservations(survey, refusals))),
        ];
        format!("{} (seen {})", join(reached.into_iter().flatten(), " and "), plane.source.describe())
    }

    /// What the conditions do not cover.
    pub fn left_out(&self, survey: &Survey, refusals: &[Refusal]) -> Vec<Finding> {
        let mut findings = Vec::new();
        let mut leave_out = |cause, noun: &str, why: &str, those: &dyn Fn(&Node) -> bool| {
            let names = survey.names(those);
            let what = format!("left out {}{why} ({})", count(names.len(), noun), some_of(&names));
            findings.extend((!names.is_empty()).then(|| Finding::of_cluster(cause, what)));
        };
        let (dead, is_virtual) = (" that stopped heartbeating", |node: &Node| node.role == Role::Virtual);
        let is_held = |node: &Node| self.released && !node.marks.is_empty();
        leave_out(Cause::DeadNodes, "node", dead, &|node| !node.is_live() && self.is_behind(node));
        leave_out(Cause::Remark, "node", dead, &|node| !node.is_live() && !self.is_behind(node) && is_held(node));
        leave_out(Cause::Remark, "virtual node", ", with no kubelet", &|node| {
            self.kubelets.is_some() && is_virtual(node)
        });

        if let Some(typed) = self.version.iter().chain(&self.kubelets).find(|typed| !typed.suffix.is_empty()) {
            findings.push(Finding::remark(format!("only {typed} was compared, not the suffix {}", typed.suffix)));
        }
        let refused: Vec<String> = survey.refused(refusals).map(|machine| machine.name).collect();
        let machines = refused.len() + survey.refused_besides(refusals);
        if self.released && machines > 0 {
            let which = if refused.is_empty() { count(machines, "machine") } else { some_of(&refused) };
            findings.push(Finding::of_cluster(
                Cause::StillRefused,
                format!("refused lately, and not joined since: {which}"),
            ));
        }
        findings
    }
}

/// A guard that is paused or not working has a finding of its own.
fn awaited_of_guard(plane: &ControlPlane) -> Option<&'static str> {
    match &plane.guard {
        None => Some("a guard to be seen running"),
        Some(guard) if guard.policy.mode == Mode::Audit => Some("the guard to leave audit mode"),
        Some(guard) if guard.canary == Canary::Untried => Some("the apiserver to call the guard"),
        Some(guard) => (!guard.settled || !plane.view.is_settled()).then_some("the guard's view to settle"),
    }
}

/// No node is held, which need not mean that all is well.
fn reservations(survey: &Survey, refusals: &[Refusal]) -> String {
    let mut said = String::new();
    let live = survey.selected().filter(|record| record.node.is_live());
    let decisions = live.map(|record| (record.node.name.clone(), survey.index.decide(record)));
    let outside = decisions.filter(|(_, decision)| decision.standing.needs_attention());
    let (names, causes): (Vec<String>, BTreeSet<_>) = outside.map(|(name, decision)| (name, decision.unheld)).unzip();
    if !names.is_empty() {
        let (why, nodes) = (join(causes.into_iter().flatten(), ", or "), count(names.len(), "node"));
        said += &format!(", but only because {why}: {nodes} outside the window ({})", some_of(&names));
    }
    let machines = survey.refused(refusals).count() + survey.refused_besides(refusals);
    if machines > 0 {
        said += &format!("; {} still to join", count(machines, "refused machine"));
    }
    said
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::{
            finding::Findings,
            survey::fixtures::{control_plane, refusal, survey},
        },
        policy::{fixtures::worker, nodes::Health},
        stored::{pause::Pause, status::Published},
    };

    fn state(goal: &Goal, survey: &Survey, refusals: &[Refusal], strict: bool) -> String {
        let mut found = survey.findings();
        found.extend(goal.clone().awaited(survey, Strictness { strict, allow_unproven: false }));
        found.extend(goal.left_out(survey, refusals));
        let findings =
            Findings::weigh(found, Strictness { strict, allow_unproven: false }, |finding| goal.weight(finding));
        let state = match findings.obstacle().map(|first| first.weight) {
            None => format!("Reached {}", goal.in_words(survey, refusals)),
            Some(Weight::No) => "Awaiting".to_owned(),
            Some(_) => "CannotSee".to_owned(),
        };
        format!("{state} {}", join(findings.iter(), "; "))
    }

    #[track_caller]
    fn assert_says(state: &str, start: &str, phrase: &str) {
        assert!(state.starts_with(start) && state.contains(phrase), "{state}");
    }

    #[test]
    fn the_node_roll_ends_when_every_live_kubelet_has_shown_the_version() {
        let goal = Goal { kubelets: Some(Minor::v1(34).into()), ..Goal::default() };
        let beside_a_new_one = |node| {
            let nodes = [worker(34), Node { name: "other".into(), ..node }];
            state(&goal, &survey(control_plane(&[34]), nodes, vec![]), &[], false)
        };
        assert_says(&beside_a_new_one(worker(33)), "Awaiting", "kubelet 1.34 on 1 node: other");
        assert_says(&beside_a_new_one(Node { minor: None, ..worker(34) }), "Awaiting", "other");
        assert_says(&beside_a_new_one(Node { role: Role::Virtual, ..worker(19) }), "Reached", "runs 1.34 or later");
        assert_says(
            &beside_a_new_one(Node { health: Health::Silent, ..worker(33) }),
            "Reached",
            "heartbeating (other)",
        );
        assert_says(&state(&goal, &survey(control_plane(&[34]), [], vec![]), &[], false), "Awaiting", "a live node");
    }

    #[test]
    fn a_node_that_goes_silent_is_waited_for_and_one_that_was_dead_fails_only_strict() {
        let mut goal = Goal { kubelets: Some(Minor::v1(34).into()), ..Goal::default() };
        let beside_a_new_one = |health, minor| {
            survey(control_plane(&[34]), [worker(34), Node { name: "other".into(), health, ..worker(minor) }], vec![])
        };
        let silent = beside_a_new_one(Health::Silent, 33);
        assert_says(&state(&goal, &silent, &[], true), "Awaiting", "--strict fails on: left out 1 node");
        goal.awaited(&beside_a_new_one(Health::Ready, 33), Strictness::default());
        assert_says(&state(&goal, &silent, &[], false), "Awaiting", "to return on 1.34 or be deleted: other");
        assert_says(&state(&goal, &beside_a_new_one(Health::Silent, 34), &[], true), "Reached", "1.34 or later");
    }

    #[test]
    fn a_suffix_that_was_typed_is_said_not_to_count() {
        let goal = Goal { kubelets: "v1.34.0+rke2r2".parse().ok(), ..Goal::default() };
        let survey = survey(control_plane(&[34]), [worker(34)], vec![]);
        assert_says(&state(&goal, &survey, &[], false), "Reached", "only 1.34.0 was compared, not the suffix +rke2r2");
    }

    #[test]
    fn a_release_by_a_pause_or_beside_a_refusal_says_so_and_does_not_satisfy_strict() {
        let goal = Goal { released: true, ..Goal::default() };
        let plane = ControlPlane { pause: Some(Pause::until(jiff::Timestamp::MAX)), ..control_plane(&[33]) };
        let paused = survey(plane, [Node { name: "good".into(), ..worker(33) }, worker(34)], vec![]);
        assert_says(&state(&goal, &paused, &[], false), "Reached", "only because the guard is paused: 1 node");
        assert_says(&state(&goal, &paused, &[], true), "Awaiting", "paused until");

        let refusing = survey(control_plane(&[33]), [worker(33)], vec![]);
        let refusals = [refusal(&refusing.plane)];
        assert_says(&state(&goal, &refusing, &refusals, false), "Reached", "1 refused machine still to join");
        assert_says(&state(&goal, &refusing, &refusals, true), "Awaiting", "c-1");
        assert_says(&state(&goal, &refusing, &[], true), "Reached", "no live node is held (seen");
    }

    #[test]
    fn only_a_guard_that_is_settled_called_and_neither_paused_nor_auditing_is_enforcing() {
        let (goal, working) = (Goal { enforcing: true, ..Goal::default() }, control_plane(&[33, 34]));
        let says = |plane| state(&goal, &survey(plane, [worker(33)], vec![]), &[], false);
        assert_says(&says(working.clone()), "Reached", "guard 0.1.0 is enforcing");
        let paused = ControlPlane { pause: Some(Pause::until(jiff::Timestamp::MAX)), ..working.clone() };
        assert_says(&says(paused), "Awaiting", "paused until");
        assert_says(&says(ControlPlane { guard: None, ..working.clone() }), "Awaiting", "a guard to be seen running");
        let spoilt = |spoil: fn(&mut Published)| {
            let mut plane = working.clone();
            spoil(plane.guard.as_mut().unwrap());
            says(plane)
        };
        assert_says(&spoilt(|guard| guard.settled = false), "Awaiting", "to settle");
        assert_says(&spoilt(|guard| guard.policy.mode = Mode::Audit), "Awaiting", "audit mode");
        assert_says(&spoilt(|guard| guard.canary = Canary::Untried), "Awaiting", "to call the guard");
        assert_says(&spoilt(|guard| guard.canary = Canary::Failing(String::new())), "Awaiting", "does not reach");
        assert_says(&spoilt(|guard| guard.bind_check_error = Some("denied".into())), "Awaiting", "binds on: denied");
    }

    #[test]
    fn refused_machines_that_have_no_event_yet_are_still_to_join() {
        let mut plane = control_plane(&[33]);
        plane.guard.as_mut().unwrap().refused_machines = 2;
        let (goal, refusing) = (Goal { released: true, ..Goal::default() }, survey(plane, [worker(33)], vec![]));
        assert_says(&state(&goal, &refusing, &[], false), "Reached", "2 refused machines still to join");
        assert_says(&state(&goal, &refusing, &[], true), "Awaiting", "2 machines");
    }

    #[test]
    fn a_named_apiserver_must_answer_whatever_is_waited_for() {
        let mut plane = control_plane(&[34]);
        plane.note(Cause::Unread(Read::Server), "it has never answered");
        let goal = Goal { kubelets: Some(Minor::v1(34).into()), ..Goal::default() };
        assert_says(&state(&goal, &survey(plane, [worker(34)], vec![]), &[], false), "CannotSee", "never answered");
    }
}
