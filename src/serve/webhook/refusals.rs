//! Remembers the machines that this replica refused or audited, and writes their Events off the request path.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Duration};

use http::StatusCode;
use k8s_openapi::api::core::v1::Event;
use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use crate::{
    api::{Client, Error, OrAbsent},
    index::snapshot::Snapshot,
    serve::{metrics::Metrics, rate_limit::RateLimit},
    stored::{
        events,
        events::EventKind,
        refusals::{RECENT, Refusal},
    },
};

const MAX_MACHINES: usize = 8192;
/// An Event takes many times the memory of a name. A machine that finds no room has its turn at a later attempt.
const MAX_UNSENT: usize = 1024;
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);
/// After its first attempts, a machine's Event is only kept fresh enough for it to count as still trying.
const PROMPT_ATTEMPTS: i32 = 10;
const REFRESH_INTERVAL: Duration = Duration::from_secs(20);

#[derive(Default)]
pub struct Refusals {
    ledger: Mutex<Ledger>,
    news: Notify,
}

/// Both maps go by the name of the machine's Event.
#[derive(Default)]
struct Ledger {
    machines: HashMap<String, Machine>,
    unsent: HashMap<String, Refusal>,
}

struct Machine {
    name: String,
    kind: EventKind,
    last_seen: Instant,
    attempts: i32,
    /// How many of them its Event shows, and since when.
    sent: Option<(i32, Instant)>,
}

impl Machine {
    fn unsent_attempts(&self) -> i32 {
        self.attempts - self.sent.map_or(0, |(attempts, _)| attempts)
    }
}

impl Ledger {
    /// A real kubelet keeps trying, so what was seen least goes first. An eighth at a time keeps a flood cheap.
    fn make_room(&mut self) {
        let rank = |machine: &Machine| (machine.last_seen.elapsed() < RECENT, machine.attempts, machine.last_seen);
        let mut ranked: Vec<_> = self.machines.iter().map(|(key, machine)| (rank(machine), key.clone())).collect();
        for (_, key) in ranked.select_nth_unstable(MAX_MACHINES / 8).0 {
            self.machines.remove(key);
            self.unsent.remove(key);
        }
    }

    /// Those whose Events are furthest behind come first, so each has its turn in a mass refusal, and ahead of a
    /// flood of names that are used once.
    fn furthest_behind(&self) -> Vec<String> {
        let mut keys: Vec<String> = self.unsent.keys().cloned().collect();
        keys.sort_by_cached_key(|key| Reverse(self.machines.get(key).map(Machine::unsent_attempts)));
        keys
    }

    fn take(&mut self, key: &str) -> Option<(Refusal, i32)> {
        let (refusal, machine) = (self.unsent.remove(key)?, self.machines.get(key)?);
        Some((Refusal { attempts: machine.unsent_attempts(), ..refusal }, machine.attempts))
    }
}

impl Refusals {
    pub fn note(&self, mut refusal: Refusal) {
        let (key, now) = (refusal.event_name(), Instant::now());
        let ledger = &mut *self.ledger.lock();
        if ledger.machines.len() >= MAX_MACHINES {
            ledger.make_room();
        }
        let new =
            || Machine { name: refusal.name.clone(), kind: refusal.kind, last_seen: now, attempts: 0, sent: None };
        let machine = ledger.machines.entry(key.clone()).or_insert_with(new);
        (machine.last_seen, machine.attempts) = (now, machine.attempts.saturating_add(1));

        let is_due =
            machine.attempts <= PROMPT_ATTEMPTS || machine.sent.is_none_or(|(_, at)| now - at >= REFRESH_INTERVAL);
        // Half of the room is kept for machines that have tried again and still have no Event.
        let room = if machine.attempts > 1 && machine.sent.is_none() { MAX_UNSENT } else { MAX_UNSENT / 2 };
        let earlier = ledger.unsent.remove(&key);
        if earlier.is_some() || (is_due && ledger.unsent.len() < room) {
            earlier.inspect(|earlier| refusal.absorb(earlier));
            ledger.unsent.insert(key, refusal);
            self.news.notify_one();
        }
    }

    /// How many refused machines are still waiting to join. Forgets those that have stopped trying.
    pub fn waiting(&self, snapshot: &Snapshot) -> usize {
        let Ledger { machines, unsent } = &mut *self.ledger.lock();
        machines.retain(|key, machine| machine.last_seen.elapsed() < RECENT || unsent.contains_key(key));
        let is_trying = |machine: &&Machine| machine.kind == EventKind::Refused && machine.last_seen.elapsed() < RECENT;
        machines.values().filter(is_trying).filter(|machine| snapshot.get(&machine.name).is_none()).count()
    }

    pub async fn keep_events(self: Arc<Self>, client: Client, metrics: Arc<Metrics>) {
        let client = client.within(Duration::from_secs(2));
        let writes = RateLimit::new(10, 100);
        loop {
            let unsent = self.ledger.lock().furthest_behind();
            if unsent.is_empty() {
                self.news.notified().await;
                continue;
            }
            for key in unsent.iter().take_while(|_| writes.spend()) {
                self.send(key, &client, &metrics).await;
            }
            tokio::time::sleep(FLUSH_INTERVAL).await;
        }
    }

    async fn send(&self, key: &str, client: &Client, metrics: &Metrics) {
        let Some((refusal, attempts)) = self.ledger.lock().take(key) else { return };
        let result = add_to_series(client, refusal.clone()).await;
        match (&result, refusal.kind) {
            (Ok(false), _) => {}
            (Ok(true), EventKind::Audited) => {
                metrics.audited_machines.inc();
                tracing::warn!(node = refusal.name, reason = refusal.message, "node audited");
            }
            (Ok(true), _) => metrics.rejected_machines.inc(),
            // A conflict is the other replica adding to the same series.
            (Err(error), _) if error.is(StatusCode::CONFLICT) => {}
            (Err(error), _) => {
                tracing::warn!(node = refusal.name, reason = refusal.message, %error, "cannot write the Event")
            }
        }
        let Ledger { machines, unsent } = &mut *self.ledger.lock();
        let Some(machine) = machines.get_mut(key) else { return };
        if result.is_ok() {
            machine.sent = Some((attempts, Instant::now()));
        } else if machine.last_seen.elapsed() < RECENT {
            unsent.entry(key.to_owned()).and_modify(|later| later.absorb(&refusal)).or_insert(refusal);
        }
    }
}

/// Whether this began the series.
async fn add_to_series(client: &Client, mut refusal: Refusal) -> Result<bool, Error> {
    let path = format!("{}/{}", events::collection(), refusal.event_name());
    let Some(stored) = client.get::<Event>(&path).await.or_absent()? else {
        return client.create(&events::collection(), &refusal.to_event()).await.map(|_| true);
    };
    if let Some(earlier) = Refusal::from_event(&stored) {
        refusal.absorb(&earlier);
    }
    let mut event = refusal.to_event();
    event.metadata.resource_version = stored.metadata.resource_version;
    client.replace(&path, &event).await.map(|_| false)
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::policy::{
        fixtures::{window, worker},
        holds::Reason,
        nodes::Node,
    };

    fn refusal(name: impl ToString) -> Refusal {
        let node = Node { name: name.to_string(), ..worker(34) };
        Refusal::new(&node, &Reason::of(&node, &window(&[33])).unwrap(), jiff::Timestamp::UNIX_EPOCH)
    }

    fn waiting(refusals: &Refusals) -> usize {
        refusals.waiting(&Snapshot::new(Arc::default()))
    }

    #[tokio::test(start_paused = true)]
    async fn every_machine_is_counted_and_has_its_turn_when_more_are_refused_than_can_be_written() {
        let (refusals, machines) = (Refusals::default(), MAX_UNSENT + 200);
        let mut written = HashSet::new();
        for _round in 0..4 {
            (0..machines).for_each(|n| refusals.note(refusal(n)));
            let ledger = &mut *refusals.ledger.lock();
            for key in ledger.furthest_behind().into_iter().take(machines / 4) {
                let (refusal, attempts) = ledger.take(&key).unwrap();
                ledger.machines.get_mut(&key).unwrap().sent = Some((attempts, Instant::now()));
                written.insert(refusal.name);
            }
        }
        assert_eq!((written.len(), waiting(&refusals)), (machines, machines));
    }

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_names_is_capped_and_does_not_keep_out_a_machine_that_keeps_trying() {
        let refusals = Refusals::default();
        for n in 0..MAX_MACHINES + 50 {
            refusals.note(if n == 900 || n == 950 { refusal("real") } else { refusal(n) });
        }
        let mut ledger = refusals.ledger.lock();
        assert!(ledger.machines.len() < MAX_MACHINES && ledger.unsent.len() <= MAX_UNSENT);
        let first = ledger.furthest_behind().remove(0);
        assert_eq!(ledger.take(&first).map(|(first, _)| (first.name, first.attempts)), Some(("real".into(), 2)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_machine_that_has_been_replaced_stops_counting_after_a_minute() {
        let refusals = Refusals::default();
        refusals.note(refusal("replaced"));
        tokio::time::advance(Duration::from_secs(59)).await;
        refusals.note(refusal("replacement"));
        assert_eq!(waiting(&refusals), 2);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(waiting(&refusals), 1);
    }
}
