//! The names of the Nodes that await a write, each at most once.

use std::{collections::HashMap, time::Duration};

use futures::StreamExt;
use tokio::time::Instant;
use tokio_util::time::{DelayQueue, delay_queue::Key};

#[derive(Default)]
pub struct Queue {
    due: DelayQueue<String>,
    waiting: HashMap<String, Key>,
}

impl Queue {
    /// Of two times for one name, the earlier counts.
    pub fn add(&mut self, name: String, delay: Duration) {
        let at = Instant::now() + delay;
        match self.waiting.get(&name) {
            Some(key) if at < self.due.deadline(key) => self.due.reset_at(key, at),
            Some(_) => {}
            None => drop(self.waiting.insert(name.clone(), self.due.insert_at(name, at))),
        }
    }

    pub fn len(&self) -> usize {
        self.waiting.len()
    }

    /// `None` if it is empty.
    pub async fn next(&mut self) -> Option<String> {
        let name = self.due.next().await?.into_inner();
        self.waiting.remove(&name);
        Some(name)
    }
}
