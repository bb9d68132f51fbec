//! What becomes of a registration. Admitting a machine and counting it against the limit are one step.

use std::time::{Duration, Instant};

use jiff::Timestamp;

use super::{Attempt, Index};
use crate::{
    policy::{
        holds::{
            Decision, JoinHolds, Phase, Reason, Standing, Treatment, Unheld, decide, installers_patience, treatment,
        },
        nodes::Node,
    },
    stored::{
        events::EventKind,
        history::EntryKind,
        node::NodeRecord,
        refusals::{RECENT, Refusal},
    },
    text::is_dns_subdomain,
};

/// Longer than a watch can hang. A machine that has no Node by then was turned away by something else.
const ADMITTED_PATIENCE: Duration = Duration::from_secs(15);
const MAX_ADMITTED: usize = 1024;

#[derive(Clone, Copy)]
pub struct Registration<'a> {
    pub node: &'a Node,
    pub dry_run: bool,
    /// Its Event, which tells of refusals by other replicas too.
    pub record: Option<&'a Refusal>,
}

/// What a live read has told of a Node by this name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lookup {
    NotTried,
    Found,
    NotFound,
    /// It failed, or was not made for want of budget.
    Unanswered,
}

#[derive(Debug)]
#[expect(clippy::large_enum_variant, reason = "the large one is the usual answer, and none is kept")]
pub enum Admission {
    /// With the marks that the decision gives it, if any. The attempt is audit mode's record of a new machine.
    Admit { decision: Decision, attempt: Option<Box<Attempt>> },
    /// A dry run is no attempt.
    Refuse { message: String, attempt: Option<Box<Attempt>> },
    /// It is refused unless its Node exists: a restarted kubelet registers again, and if refused it stops
    /// heartbeating. Nothing has been counted, so ask again with what a read finds.
    LookUp { is_known_absent: bool },
}

/// One that this replica has just let in with a hold. Counting it keeps a burst within the limit.
#[derive(Clone)]
pub(super) struct AdmittedMachine {
    name: String,
    at: Instant,
}

/// Why a machine is refused rather than held.
enum Ground {
    Rule,
    Limit(JoinHolds),
}

impl Index {
    pub fn register(&mut self, registration: Registration<'_>, lookup: Lookup, now: Instant) -> Admission {
        let Registration { node, dry_run, .. } = registration;
        let decision = decide(node, Phase::Registering, self.context());
        let Some(reason) = &decision.reason else { return Admission::Admit { decision, attempt: None } };
        if !dry_run {
            self.apiservers.roster.wake(now);
        }
        let is_new = self.node(&node.name).is_none() && lookup != Lookup::Found;
        // The name is still empty if the apiserver is to generate it.
        let can_be_recorded = is_new && is_dns_subdomain(&node.name);

        if decision.standing == Standing::Held && can_be_recorded {
            let is_cache_sound = self.nodes.freshness.is_trusted(now) && !self.after_restore;
            let still_absent = self.machines.is_still_absent(node, now);
            let is_known_absent = is_cache_sound || still_absent == Some(true);
            match (self.ground_to_refuse(registration, reason, now), lookup) {
                (Some(_), Lookup::NotTried) => return Admission::LookUp { is_known_absent },
                // With no answer it is refused for a while. If its Node does exist, the kubelet tries again in time.
                (Some(ground), _) if is_cache_sound || lookup == Lookup::NotFound || still_absent != Some(false) => {
                    let refusal = self.refuse(registration, reason, ground, now);
                    self.machines.note_absence(node, is_cache_sound || lookup == Lookup::NotFound, now);
                    return refusal;
                }
                _ => {}
            }
        }
        if decision.standing == Standing::Held && is_new && !dry_run {
            self.count_admitted(node, now);
        }
        if decision.unheld == Some(Unheld::Paused) && can_be_recorded && !dry_run {
            self.journal.count(EntryKind::Admitted, node, self.cluster_time(now));
        }
        let is_audited = decision.unheld == Some(Unheld::Audit) && can_be_recorded && !dry_run;
        let attempt = if is_audited { self.audit(node, Phase::Registering, now) } else { None };
        Admission::Admit { decision, attempt: attempt.map(Box::new) }
    }

    /// Audit mode's record of a running node, if it has one to make.
    pub fn audit_running(&mut self, record: &NodeRecord, now: Instant) -> Option<Attempt> {
        let is_audited = self.decide(record).unheld == Some(Unheld::Audit);
        if is_audited { self.audit(&record.node, Phase::Running, now) } else { None }
    }

    /// The attempts so far are on their way to the machine's Event.
    pub fn note_reported(&mut self, record: &Refusal, now: Instant) {
        self.machines.note_reported(&record.event_name(), now);
    }

    /// Those that this replica has refused lately, and that still have no Node.
    pub fn refused_machines(&self, now: Instant) -> impl Iterator<Item = Node> {
        self.machines.refused(now).filter(|machine| self.node(&machine.name).is_none())
    }

    /// Whether this machine would be held only as it may be joining the control plane, which its Event could rule out.
    pub fn needs_record_of(&self, node: &Node) -> bool {
        let is_new = self.joining_since.is_some() && self.node(&node.name).is_none();
        let reason = self.view().window().filter(|_| is_new).and_then(|window| Reason::of(node, window));
        reason.is_some_and(|reason| {
            treatment(node, reason.skew, self.context(), self.may_be_joining(node))
                != treatment(node, reason.skew, self.context(), false)
        })
    }

    fn ground_to_refuse(
        &self,
        Registration { node, record, .. }: Registration<'_>,
        reason: &Reason,
        now: Instant,
    ) -> Option<Ground> {
        let may_be_joining = self.may_be_joining(node) && !record.is_some_and(|record| self.was_given_up(record, now));
        match treatment(node, reason.skew, self.context(), may_be_joining) {
            Treatment::Hold => None,
            Treatment::Refuse => Some(Ground::Rule),
            Treatment::HoldWithinLimit => {
                // A machine's own earlier try does not count against it.
                let others =
                    self.admitted.iter().filter(|other| other.name != node.name && self.is_awaited(other, now));
                let mut holds = self.join_holds();
                holds.used += others.count();
                (holds.used >= holds.limit).then_some(Ground::Limit(holds))
            }
        }
    }

    /// Not if its installer had given up on it when the join began.
    fn may_be_joining(&self, node: &Node) -> bool {
        let patience = installers_patience(&self.basis.hosts);
        self.joining_since
            .is_some_and(|began| self.machines.refused_since(node, began).is_none_or(|since| since + patience >= began))
    }

    /// The same, by its Event.
    fn was_given_up(&self, record: &Refusal, now: Instant) -> bool {
        let age = |time: Timestamp| Duration::try_from(self.cluster_time(now).duration_since(time)).unwrap_or_default();
        let joining_for = self.joining_since.map_or(Duration::ZERO, |began| now.saturating_duration_since(began));
        age(record.last_seen) < joining_for + RECENT
            && age(record.first_seen) > joining_for + installers_patience(&self.basis.hosts)
    }

    fn is_awaited(&self, machine: &AdmittedMachine, now: Instant) -> bool {
        self.node(&machine.name).is_none() && now.saturating_duration_since(machine.at) < ADMITTED_PATIENCE
    }

    /// A cache that may be behind is no evidence that they never got their Nodes, so then their time does not run.
    pub(super) fn look_over_admitted(&mut self, trusts_cache: bool, now: Instant) {
        let mut admitted = std::mem::take(&mut self.admitted);
        admitted.retain(|machine| self.is_awaited(machine, now));
        if !trusts_cache {
            admitted.iter_mut().for_each(|machine| machine.at = now);
        }
        self.admitted = admitted;
    }

    fn count_admitted(&mut self, node: &Node, now: Instant) {
        self.admitted.retain(|other| other.name != node.name);
        if self.admitted.len() < MAX_ADMITTED {
            self.admitted.push(AdmittedMachine { name: node.name.clone(), at: now });
        }
    }

    fn refuse(&mut self, registration: Registration<'_>, reason: &Reason, ground: Ground, now: Instant) -> Admission {
        let mut message = reason.until("refused");
        let mut past_limit = None;
        if let Ground::Limit(holds) = ground {
            message +=
                &format!("; not held, because the limit on nodes held at join is reached: {holds} (--max-join-holds)");
            past_limit = Some(holds.to_string());
        }
        let attempt = (!registration.dry_run).then(|| {
            let record = Refusal::of(EventKind::Refused, registration.node, reason, &message, self.cluster_time(now));
            Box::new(self.note_attempt(EntryKind::Refused, registration.node, Refusal { past_limit, ..record }, now))
        });
        Admission::Refuse { message, attempt }
    }

    /// Records what the default mode would have done.
    fn audit(&mut self, node: &Node, phase: Phase, now: Instant) -> Option<Attempt> {
        let context = self.basis.if_enforcing();
        let decision = decide(node, phase, context);
        let reason = decision.reason?;
        let outcome = match (decision.standing, phase) {
            (Standing::Spared, _) => "left in service, because too many workers are outside to hold them",
            (Standing::Held, Phase::Running) => "held",
            (Standing::Held, Phase::Registering) => {
                match treatment(node, reason.skew, context, self.may_be_joining(node)) {
                    Treatment::Hold => "held at join",
                    Treatment::HoldWithinLimit => "held at join, or refused once the limit on such holds is reached",
                    Treatment::Refuse => "refused",
                }
            }
            _ => return None,
        };
        let sentence = format!("{reason}; in mode auto it would have been {outcome}");
        let record = Refusal::of(EventKind::Audited, node, &reason, &sentence, self.cluster_time(now));
        Some(self.note_attempt(EntryKind::Audited, node, record, now))
    }

    fn note_attempt(&mut self, kind: EntryKind, node: &Node, record: Refusal, now: Instant) -> Attempt {
        let record = Refusal { provisioner: self.provisioner_of(node), ..record };
        let attempt = self.machines.note(record, self.joining_since.unwrap_or(now), now);
        if attempt.is_first {
            self.journal.count(kind, node, self.cluster_time(now));
        }
        attempt
    }
}
