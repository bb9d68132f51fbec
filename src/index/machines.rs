//! The machines that this replica has lately refused or audited, which may have no Node to remember them by.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use super::freshness::RECENT_CONTACT;
use crate::{
    policy::{
        nodes::{Node, Provisioner},
        version::Minor,
    },
    stored::{
        events::EventKind,
        refusals::{RECENT, Refusal},
    },
};

const MAX_MACHINES: usize = 8192;
/// Long enough that an outage does not have a machine counted twice.
const MEMORY: Duration = Duration::from_secs(600);
/// After its first attempts, a machine's Event is only kept fresh enough for it to count as still trying.
const PROMPT_ATTEMPTS: i32 = 10;
const REFRESH_INTERVAL: Duration = Duration::from_secs(20);

/// By the name of each one's Event.
#[derive(Clone, Default)]
pub(super) struct Machines(HashMap<String, Machine>);

#[derive(Clone)]
pub(super) struct Machine {
    name: String,
    pool: Option<String>,
    minor: Option<Minor>,
    provisioner: Option<Provisioner>,
    kind: EventKind,
    /// The first of its attempts that have come without a break.
    trying_since: Instant,
    last_seen: Instant,
    attempts: i32,
    /// How many of them have gone to its Event, and when.
    reported: Option<(i32, Instant)>,
    /// Since when it has been refused with nothing new to show that it has no Node.
    unconfirmed_since: Option<Instant>,
}

/// One attempt of a machine that was refused or audited.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// It carries every attempt that has not gone to the machine's Event yet.
    pub record: Refusal,
    /// This replica has not seen the machine before.
    pub is_first: bool,
    pub has_event: bool,
    pub event_is_due: bool,
}

impl Machine {
    fn is_trying(&self, now: Instant) -> bool {
        now.saturating_duration_since(self.last_seen) < RECENT
    }
}

impl Machines {
    /// A break in its tries counts only up to `watched_until`, since an outage makes one too.
    pub fn note(&mut self, record: Refusal, watched_until: Instant, now: Instant) -> Attempt {
        if self.0.len() >= MAX_MACHINES {
            self.make_room(now);
        }
        let machine = self.0.entry(record.event_name()).or_insert_with(|| Machine {
            name: record.name.clone(),
            pool: None,
            minor: None,
            provisioner: record.provisioner,
            kind: record.kind,
            trying_since: now,
            last_seen: now,
            attempts: 0,
            unconfirmed_since: None,
            reported: None,
        });
        if !machine.is_trying(watched_until) {
            machine.trying_since = now;
        }
        machine.pool.clone_from(&record.pool);
        machine.minor = Minor::parse(&record.kubelet_version);
        machine.last_seen = now;
        machine.attempts = machine.attempts.saturating_add(1);

        let is_stale = machine.reported.is_none_or(|(_, at)| now.saturating_duration_since(at) >= REFRESH_INTERVAL);
        let attempts = machine.attempts - machine.reported.map_or(0, |(attempts, _)| attempts);
        Attempt {
            record: Refusal { attempts, ..record },
            is_first: machine.attempts == 1,
            has_event: machine.reported.is_some(),
            event_is_due: machine.attempts <= PROMPT_ATTEMPTS || is_stale,
        }
    }

    pub fn note_reported(&mut self, event_name: &str, now: Instant) {
        if let Some(machine) = self.0.get_mut(event_name) {
            machine.reported = Some((machine.attempts, now));
        }
    }

    /// After each refusal: whether the cache or a read has shown that the machine has no Node.
    pub fn note_absence(&mut self, node: &Node, is_confirmed: bool, now: Instant) {
        if let Some(machine) = self.0.get_mut(&Refusal::refusal_event_name(node)) {
            machine.unconfirmed_since = if is_confirmed { None } else { machine.unconfirmed_since.or(Some(now)) };
        }
    }

    /// A refused machine stays so for a while. An apiserver that is starting takes registrations before it answers the
    /// guard, and thousands of machines could not be read at every try. `None` if it has not been refused.
    pub fn is_still_absent(&self, node: &Node, now: Instant) -> Option<bool> {
        let machine = self.0.get(&Refusal::refusal_event_name(node));
        machine.map(|machine| machine.unconfirmed_since.is_none_or(|since| now < since + RECENT_CONTACT))
    }

    /// Since when this machine had been refused without a break, at that time.
    pub fn refused_since(&self, node: &Node, at: Instant) -> Option<Instant> {
        let machine = self.0.get(&Refusal::refusal_event_name(node))?;
        machine.is_trying(at).then_some(machine.trying_since)
    }

    /// Those that are being refused, each as far as it is remembered.
    pub fn refused(&self, now: Instant) -> impl Iterator<Item = Node> {
        let refused =
            self.0.values().filter(move |machine| machine.kind == EventKind::Refused && machine.is_trying(now));
        refused.map(|machine| Node {
            name: machine.name.clone(),
            pool: machine.pool.clone(),
            minor: machine.minor,
            provisioner: machine.provisioner,
            ..Node::default()
        })
    }

    pub fn forget_old(&mut self, now: Instant) {
        self.0.retain(|_, machine| now.saturating_duration_since(machine.last_seen) < MEMORY);
    }

    /// A real kubelet keeps trying, so what was seen least goes first. An eighth at a time keeps a flood cheap.
    fn make_room(&mut self, now: Instant) {
        let rank = |machine: &Machine| (machine.is_trying(now), machine.attempts, machine.last_seen);
        let mut ranked: Vec<_> = self.0.iter().map(|(key, machine)| (rank(machine), key.clone())).collect();
        for (_, key) in ranked.select_nth_unstable(MAX_MACHINES / 8).0 {
            self.0.remove(key);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        fixtures::{window, worker},
        holds::Reason,
    };

    fn refusal(name: impl ToString) -> Refusal {
        let node = Node { name: name.to_string(), ..worker(34) };
        Refusal::new(&node, &Reason::of(&node, &window(&[33])).unwrap(), jiff::Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn a_flood_of_names_is_capped_and_does_not_push_out_a_machine_that_keeps_trying() {
        let (mut machines, now) = (Machines::default(), Instant::now());
        for n in 0..MAX_MACHINES + 50 {
            machines.note(if n < 2 { refusal("real") } else { refusal(n) }, now, now);
        }
        assert!(machines.0.len() < MAX_MACHINES);
        assert_eq!(machines.note(refusal("real"), now, now).record.attempts, 3);
    }

    #[test]
    fn a_machine_stops_counting_as_refused_after_a_minute_and_is_not_new_when_it_returns() {
        let (mut machines, start) = (Machines::default(), Instant::now());
        let after = |seconds| start + Duration::from_secs(seconds);
        assert!(machines.note(refusal("a"), start, start).is_first);
        assert_eq!([59, 60].map(|seconds| machines.refused(after(seconds)).count()), [1, 0]);
        machines.forget_old(after(300));
        assert!(!machines.note(refusal("a"), after(300), after(300)).is_first);
    }
}
