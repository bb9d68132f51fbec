//! The names of the Nodes that await a write, each at most once.

use std::{pin::Pin, time::Duration};

use futures::{StreamExt, channel::mpsc};
use kube::runtime::scheduler::{ScheduleRequest, Scheduler, scheduler};
use tokio::time::Instant;

pub struct Queue {
    requests: mpsc::UnboundedSender<ScheduleRequest<String>>,
    due: Pin<Box<Scheduler<String, mpsc::UnboundedReceiver<ScheduleRequest<String>>>>>,
}

impl Queue {
    pub fn new() -> Self {
        let (requests, receiver) = mpsc::unbounded();
        Self { requests, due: Box::pin(scheduler(receiver)) }
    }

    pub fn add(&self, name: String, delay: Duration) {
        _ = self.requests.unbounded_send(ScheduleRequest { message: name, run_at: Instant::now() + delay });
    }

    /// Names that are not `ready` keep their place.
    pub async fn next(&mut self, ready: impl Fn(&String) -> bool + Unpin) -> Option<String> {
        self.due.as_mut().hold_unless(ready).next().await
    }
}
