//! Remembers the machines that this replica refused, and keeps their Events up to date off the request path.

use std::{
    cmp::Reverse,
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use http::StatusCode;
use k8s_openapi::api::core::v1::Event;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::{
    api::{Client, Error, OrAbsent},
    observe::Observer,
    serve::{metrics::Metrics, rate_limit::RateLimit},
    stored::{
        events,
        refusals::{RECENT, Refusal},
    },
};

const MAX_MACHINES: usize = 1024;
const FLUSH_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Refusals {
    machines: Mutex<HashMap<String, Machine>>,
    news: Notify,
}

struct Machine {
    name: String,
    last_seen: Instant,
    attempts: u32,
    /// The attempts that its Event does not show yet.
    unsent: Option<Refusal>,
}

impl Refusals {
    pub fn note(&self, mut refusal: Refusal) {
        let key = refusal.event_name();
        let mut machines = self.machines.lock();
        let earlier = machines.remove(&key);
        // A real kubelet keeps trying, so what was seen least is the first to go.
        if machines.len() >= MAX_MACHINES
            && let Some((least, _)) = machines.iter().min_by_key(|(_, machine)| (machine.attempts, machine.last_seen))
        {
            let least = least.clone();
            machines.remove(&least);
        }
        if let Some(unsent) = earlier.as_ref().and_then(|earlier| earlier.unsent.as_ref()) {
            refusal.absorb(unsent);
        }
        let attempts = earlier.map_or(1, |earlier| earlier.attempts.saturating_add(1));
        machines.insert(
            key,
            Machine { name: refusal.name.clone(), last_seen: Instant::now(), attempts, unsent: Some(refusal) },
        );
        self.news.notify_one();
    }

    /// How many machines are still waiting to join. Forgets the others.
    pub fn waiting(&self, observer: &Observer) -> usize {
        let snapshot = observer.snapshot();
        let is_waiting =
            |machine: &Machine| machine.last_seen.elapsed() < RECENT && snapshot.get(&machine.name).is_none();
        let mut machines = self.machines.lock();
        machines.retain(|_, machine| is_waiting(machine) || machine.unsent.is_some());
        machines.values().filter(|machine| is_waiting(machine)).count()
    }

    pub async fn keep_events(self: Arc<Self>, client: Client, metrics: Arc<Metrics>) {
        let client = client.within(Duration::from_secs(2));
        let budget = RateLimit::new(10, 100);
        loop {
            let unsent = self.unsent();
            if unsent.is_empty() {
                self.news.notified().await;
                continue;
            }
            for key in unsent.iter().take_while(|_| budget.spend()) {
                let Some(refusal) = self.take(key) else { continue };
                match add_to_series(&client, refusal.clone()).await {
                    Ok(true) => metrics.rejected_machines.inc(),
                    Ok(false) => {}
                    Err(error) => self.put_back(key, refusal, &error),
                }
            }
            tokio::time::sleep(FLUSH_INTERVAL).await;
        }
    }

    /// Those whose Events are furthest behind come first. A real kubelet gains on the others while it waits, so each
    /// has its turn in a mass refusal, and ahead of a flood of names that are used once.
    fn unsent(&self) -> Vec<String> {
        let machines = self.machines.lock();
        let mut unsent: Vec<_> = (machines.iter())
            .filter_map(|(key, machine)| Some((Reverse((machine.unsent.as_ref()?.attempts, machine.attempts)), key)))
            .collect();
        unsent.sort_unstable();
        unsent.into_iter().map(|(_, key)| key.clone()).collect()
    }

    fn take(&self, key: &str) -> Option<Refusal> {
        self.machines.lock().get_mut(key)?.unsent.take()
    }

    fn put_back(&self, key: &str, refusal: Refusal, error: &Error) {
        // A conflict is the other replica adding to the same series.
        if !error.is(StatusCode::CONFLICT) {
            tracing::warn!(node = refusal.name, %error, "cannot record a refusal");
        }
        if let Some(machine) = self.machines.lock().get_mut(key).filter(|machine| machine.last_seen.elapsed() < RECENT)
        {
            match &mut machine.unsent {
                Some(later) => later.absorb(&refusal),
                none => *none = Some(refusal),
            }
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
    use super::*;
    use crate::policy::{
        fixtures::{window, worker},
        node::Node,
        reason::Reason,
    };

    fn refusal(name: String) -> Refusal {
        let node = Node { name, ..worker(34) };
        Refusal::new(&node, &Reason::of(&node, &window(&[33])).unwrap(), jiff::Timestamp::UNIX_EPOCH)
    }

    #[test]
    fn every_machine_has_its_turn_when_more_are_refused_than_can_be_written() {
        let refusals = Refusals::default();
        let round = |machines: usize| {
            (0..machines).for_each(|n| refusals.note(refusal(n.to_string())));
            refusals.unsent().iter().take(10).map(|key| refusals.take(key).unwrap().name).collect::<Vec<_>>()
        };
        for _head_start in 0..5 {
            round(10);
        }
        assert_eq!((0..3).flat_map(|_| round(30)).collect::<std::collections::HashSet<_>>().len(), 30);
    }

    #[test]
    fn a_flood_of_names_is_capped_and_does_not_push_out_a_machine_that_keeps_trying() {
        let refusals = Refusals::default();
        for name in ["real".into(), "real".into()].into_iter().chain((0..MAX_MACHINES + 50).map(|n| n.to_string())) {
            refusals.note(refusal(name));
        }
        let unsent = refusals.unsent();
        assert_eq!(unsent.len(), MAX_MACHINES);
        assert_eq!(refusals.take(&unsent[0]).map(|first| (first.name, first.attempts)), Some(("real".into(), 2)));
    }
}
