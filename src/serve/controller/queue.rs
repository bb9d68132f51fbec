//! The names of the Nodes that await a write, each at most once.

use std::{collections::HashMap, pin::Pin, time::Duration};

use futures::{StreamExt, channel::mpsc};
use kube::runtime::scheduler::{ScheduleRequest, Scheduler, scheduler};
use tokio::time::Instant;

pub struct Queue {
    requests: mpsc::UnboundedSender<ScheduleRequest<String>>,
    due: Pin<Box<Scheduler<String, mpsc::UnboundedReceiver<ScheduleRequest<String>>>>>,
    /// Each name with its time. The scheduler has no length, and reads its requests only while it is asked for a name.
    waiting: HashMap<String, Instant>,
}

impl Default for Queue {
    fn default() -> Self {
        let (requests, receiver) = mpsc::unbounded();
        Self { requests, due: Box::pin(scheduler(receiver)), waiting: HashMap::new() }
    }
}

impl Queue {
    /// Of two times for one name, the earlier counts.
    pub fn add(&mut self, name: String, delay: Duration) {
        let run_at = Instant::now() + delay;
        if self.waiting.get(&name).is_none_or(|at| run_at < *at) {
            self.waiting.insert(name.clone(), run_at);
            _ = self.requests.unbounded_send(ScheduleRequest { message: name, run_at });
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// Names that are not `ready` keep their place.
    pub async fn next(&mut self, ready: impl Fn(&String) -> bool + Unpin) -> Option<String> {
        self.due.as_mut().hold_unless(ready).next().await.inspect(|name| _ = self.waiting.remove(name))
    }
}
