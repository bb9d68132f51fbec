//! What `wait` waits for, and whether one survey shows it.

use std::{cmp::Ordering, collections::BTreeSet};

use crate::{
    cli::{
        caveats::{Caveats, ConcernKind, Strict},
        output::some_of,
        survey::{CannotTell, ControlPlane, Survey},
    },
    policy::{
        apiservers::{Apiserver, Origin},
        components::spread,
        holds::Standing,
        nodes::{Node, Role},
        settings::Selector,
        version::{Minor, Version},
    },
    stored::{node::NodeRecord, refusals::Refusal},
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

    /// Apply --kubelets and --released only to nodes with these labels
    #[arg(short = 'l', long, value_name = "SELECTOR", requires = "nodes")]
    pub selector: Option<Selector>,

    /// A node that goes silent during the wait is most likely being upgraded, and has yet to show its version.
    #[arg(skip)]
    seen_live: BTreeSet<String>,
}

#[derive(Debug, PartialEq)]
pub enum WaitState {
    Reached(String),
    Awaiting(String),
    CannotSee(String),
    /// The conditions hold, but `--strict` lacks a read.
    Failed(String),
    /// The server refuses a read that the conditions need.
    Denied(String),
}

impl Goal {
    fn is_about_nodes(&self) -> bool {
        self.released || self.kubelets.is_some()
    }

    fn is_about_apiservers(&self) -> bool {
        self.version.is_some() || self.released || self.kubelets.is_none()
    }

    /// `None` if the conditions hold.
    pub fn unmet(&mut self, survey: &Survey, strict: Strict) -> Option<WaitState> {
        self.seen_live.extend(names(survey, |record| record.node.is_live()));
        if (self.is_about_apiservers() || strict.strict)
            && let Some(state) = self.awaited_of_apiservers(&survey.plane)
        {
            return Some(state);
        }
        if survey.plane.addresses.iter().any(|address| address.origin == Origin::Named && address.is_unheard())
            && let Err(error) = survey.plane.trusted_window()
        {
            return Some(WaitState::CannotSee(error.to_string()));
        }
        if !self.is_about_nodes() {
            return None;
        }
        let Err(failure) = survey.ensure_nodes() else { return self.awaited_of_nodes(survey).map(WaitState::Awaiting) };
        Some(match &failure {
            CannotTell::Without(_, error) if error.is_denied() => WaitState::Denied(failure.to_string()),
            _ => WaitState::CannotSee(failure.to_string()),
        })
    }

    fn awaited_of_apiservers(&self, plane: &ControlPlane) -> Option<WaitState> {
        let live = plane.live();
        let newest = spread(&live).map(|(_, newest)| Version::from(newest));
        if let Some(wanted) = self.version.clone().or(newest.filter(|_| !self.is_about_nodes())) {
            let behind = |servers: Vec<Apiserver>| -> Vec<String> {
                let is_behind =
                    |server: &&Apiserver| !self.accepts(&wanted, server.version.serves, &server.version.git_version);
                servers.iter().filter(is_behind).map(ToString::to_string).collect()
            };
            match (behind(plane.serving_now()).as_slice(), behind(live).as_slice()) {
                ([], []) => {}
                ([], replaced) => {
                    return Some(WaitState::Awaiting(format!("--grace to pass with no sign of {}", some_of(replaced))));
                }
                (old, _) => return Some(WaitState::Awaiting(format!("{wanted} to replace {}", some_of(old)))),
            }
        }
        let awaited = match plane.trusted_window() {
            Err(error) => return Some(WaitState::CannotSee(error.to_string())),
            Ok(_) if plane.unseen_drain => "an apiserver that has left the EndpointSlice to stop",
            Ok(_) if !plane.view.is_settled() => "the view to settle",
            Ok(_) => return None,
        };
        Some(WaitState::Awaiting(awaited.to_owned()))
    }

    fn awaited_of_nodes(&self, survey: &Survey) -> Option<String> {
        if let Some(wanted) = &self.kubelets {
            let behind = names(survey, |NodeRecord { node, .. }| node.is_live() && self.is_behind(node));
            let silent = names(survey, |NodeRecord { node, .. }| {
                !node.is_live() && self.seen_live.contains(&node.name) && self.is_behind(node)
            });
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
        let held = names(survey, |record| {
            record.node.is_live()
                && (!record.node.marks.is_empty() || survey.index.decide(record).standing == Standing::Held)
        });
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
    fn in_words(&self, plane: &ControlPlane) -> String {
        let or_later = if self.exact { "" } else { " or later" };
        let apiservers = match (&self.version, spread(&plane.live())) {
            (Some(wanted), _) => Some(format!("{wanted}{or_later}")),
            (None, Some((oldest, _))) if self.is_about_apiservers() => Some(format!("{oldest} or later")),
            (None, _) => None,
        };
        let reached = [
            apiservers.map(|version| format!("every live apiserver runs {version}")),
            self.kubelets.as_ref().map(|wanted| format!("every live kubelet runs {wanted}{or_later}")),
            self.released.then(|| "no live node is held".to_owned()),
        ];
        reached.into_iter().flatten().collect::<Vec<_>>().join(" and ")
    }

    fn say_what_was_left_out(&self, survey: &Survey, caveats: &mut Caveats) {
        let dead = |is_awaited: &dyn Fn(&Node) -> bool| {
            let dead = names(survey, |record| !record.node.is_live() && is_awaited(&record.node));
            let nodes = count(dead.len(), "node");
            (!dead.is_empty()).then(|| format!("left out {nodes} that stopped heartbeating ({})", some_of(&dead)))
        };
        caveats.add(ConcernKind::DeadNodes, dead(&|node| self.is_behind(node)));
        caveats.notes.extend(dead(&|node| self.released && !node.marks.is_empty() && !self.is_behind(node)));

        let virtual_nodes = names(survey, |record| self.kubelets.is_some() && record.node.role == Role::Virtual);
        if !virtual_nodes.is_empty() {
            let nodes = count(virtual_nodes.len(), "virtual node");
            caveats.notes.push(format!("left out {nodes}, with no kubelet ({})", some_of(&virtual_nodes)));
        }
        if let Some(typed) = self.version.iter().chain(&self.kubelets).find(|typed| !typed.suffix.is_empty()) {
            caveats.notes.push(format!("only {typed} was compared, not the suffix {}", typed.suffix));
        }
    }

    /// The conditions hold. What is left is to say what they do not cover.
    pub fn conclude(&self, survey: &Survey, refusals: &[Refusal], caveats: &mut Caveats) -> WaitState {
        let plane = &survey.plane;
        // The kubelets' versions rest on the Nodes alone.
        if (self.is_about_apiservers() || !caveats.failures().is_empty())
            && let Err(error) = plane.ensure_no_read_failed()
        {
            return WaitState::CannotSee(error.to_string());
        }
        self.say_what_was_left_out(survey, caveats);
        let mut message = self.in_words(plane);
        if self.released {
            message += &reservations(survey, refusals, caveats);
        }
        match caveats.failures().as_slice() {
            [] => WaitState::Reached(format!("{message} (seen {})", plane.source.describe())),
            _ if !plane.unread.is_empty() => WaitState::Failed(format!("{message}, but --strict is not satisfied")),
            failures => WaitState::Awaiting(format!("--strict to be satisfied: {}", failures.join("; "))),
        }
    }
}

/// No node is held, which need not mean that all is well.
fn reservations(survey: &Survey, refusals: &[Refusal], caveats: &mut Caveats) -> String {
    let mut said = String::new();
    let is_outside =
        |record: &NodeRecord| record.node.is_live() && survey.index.decide(record).standing.needs_attention();
    let outside = names(survey, is_outside);
    if !outside.is_empty() {
        let causes = survey.selected().filter(|record| is_outside(record));
        let causes: BTreeSet<_> = causes.filter_map(|record| survey.index.decide(record).unheld).collect();
        let why = join(causes, ", or ");
        let nodes = count(outside.len(), "node");
        said += &format!(", but only because {why}: {nodes} outside the window ({})", some_of(&outside));
    }
    let refused = refusals.iter().filter(|refusal| survey.is_still_refused(refusal));
    let refused: Vec<String> = refused.map(|refusal| refusal.name.clone()).collect();
    let machines = refused.len() + survey.refused_besides(refusals);
    if machines > 0 {
        said += &format!("; {} still to join", count(machines, "refused machine"));
        let which = if refused.is_empty() { count(machines, "machine") } else { some_of(&refused) };
        caveats.add(ConcernKind::StillRefused, [format!("refused lately, and not joined since: {which}")]);
    }
    said
}

fn names(survey: &Survey, wanted: impl Fn(&NodeRecord) -> bool) -> Vec<String> {
    survey.selected().filter(|record| wanted(record)).map(|record| record.node.name.clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        cli::survey::fixtures::{control_plane, refusal, survey},
        policy::{apiservers::Address, fixtures::worker, nodes::Health},
        stored::pause::Pause,
    };

    fn state(goal: &Goal, survey: &Survey, refusals: &[Refusal], strict: bool) -> String {
        let unmet = goal.clone().unmet(survey, Strict { strict });
        let mut caveats = Caveats::of(survey, Strict { strict });
        format!("{:?} {:?}", unmet.unwrap_or_else(|| goal.conclude(survey, refusals, &mut caveats)), caveats.notes)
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
        assert_says(&state(&goal, &silent, &[], true), "Awaiting", "--strict to be satisfied: left out 1 node");
        goal.unmet(&beside_a_new_one(Health::Ready, 33), Strict { strict: false });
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
    fn a_missing_right_fails_only_strict_and_no_gate_opens_without_a_read_that_it_needs() {
        for (code, strict, expected) in [(403, false, "Reached"), (403, true, "Failed"), (500, false, "CannotSee")] {
            let mut plane = control_plane(&[33]);
            plane.needed::<()>(Err(crate::api::Error::Refused { code, message: "no".into() }), "the pods");
            assert_says(&state(&Goal::default(), &survey(plane, [], vec![]), &[], strict), expected, "the pods");
        }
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
        let mut plane = ControlPlane { doubt: Some("it has never answered".into()), ..control_plane(&[34]) };
        plane.addresses.push(Address { origin: Origin::Named, ..Address::default() });
        let goal = Goal { kubelets: Some(Minor::v1(34).into()), ..Goal::default() };
        assert_says(&state(&goal, &survey(plane, [worker(34)], vec![]), &[], false), "CannotSee", "never answered");
    }
}
