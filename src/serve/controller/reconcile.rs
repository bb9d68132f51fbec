//! Decides which Node is written when, so that no Node can hold up the others.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::sleep;

use super::{queue::Queue, write::Writer};
use crate::{
    api::Error,
    failure::LastingFailure,
    feed::now,
    index::{Index, Input, Update},
    policy::{
        holds::{Decision, Unheld},
        nodes::Marks,
    },
    serve::parts::Parts,
    stored::node::NodeRecord,
};

const WRITES_AT_ONCE: usize = 32;
/// Beside those, for Nodes whose last write failed.
const RETRIES_AT_ONCE: usize = 8;
/// A retry that fails keeps its place for this long, which spares an apiserver that is refusing everything.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(16);

pub struct Reconciler {
    parts: Parts,
    writer: Writer,
}

/// What this term has done for one Node.
#[derive(Default)]
struct NodeWrites {
    uid: String,
    join_announced: bool,
    audit_recorded: bool,
    /// The last write, until the cache shows it: the Node's version before, and the marks.
    written: Option<(String, Marks)>,
    failed: Option<Box<FailedWrite>>,
}

struct FailedWrite {
    marks: Marks,
    times_in_a_row: u32,
    log: LastingFailure,
}

struct Job {
    record: Arc<NodeRecord>,
    wanted: Marks,
    /// False in a fight, where each hold would be the same news.
    announce: bool,
    is_retry: bool,
}

/// The state of one term as leader.
#[derive(Default)]
struct Term {
    fresh: Queue,
    retries: Queue,
    /// The Nodes that are being written, and whether each has come up again meanwhile.
    busy: HashMap<String, bool>,
    progress: HashMap<String, NodeWrites>,
}

impl Reconciler {
    pub fn new(parts: &Parts) -> Self {
        Self { parts: parts.clone(), writer: Writer::new(parts) }
    }

    pub async fn run(&self) {
        let Parts { index, metrics, .. } = &self.parts;
        let (mut updates, mut term) = (index.updates(), Term::default());
        let (mut writing, mut retrying) = (FuturesUnordered::new(), FuturesUnordered::new());
        term.enqueue_all(&index.read());
        loop {
            metrics.queue_depth.set((term.fresh.len() + term.retries.len()).try_into().unwrap_or(i64::MAX));
            tokio::select! {
                update = updates.recv() => match update {
                    Ok(Update::Node(name)) => term.fresh.add(name, Duration::ZERO),
                    Ok(Update::All) | Err(_) => term.enqueue_all(&index.read()),
                },
                Some(name) = term.fresh.next(), if writing.len() < WRITES_AT_ONCE => {
                    writing.extend(self.begin(&mut term, name, false).map(|job| self.work(job)));
                }
                Some(name) = term.retries.next(), if retrying.len() < RETRIES_AT_ONCE => {
                    retrying.extend(self.begin(&mut term, name, true).map(|job| self.work(job)));
                }
                Some((job, result)) = writing.next() => term.finish(job, result),
                Some((job, result)) = retrying.next() => term.finish(job, result),
            }
        }
    }

    /// Announces what is new of this Node, and gives the write that is due now, if one is.
    fn begin(&self, term: &mut Term, name: String, is_retry: bool) -> Option<Job> {
        if let Some(again) = term.busy.get_mut(&name) {
            *again = true;
            return None;
        }
        let earlier = term.progress.remove(&name);
        let entry = self.parts.index.read().node(&name)?.clone();
        let (record, taint) = (entry.record, entry.taint);
        let decision = self.parts.index.read().decide(&record);
        if !needs_attention(&record, &decision) {
            return None;
        }
        let earlier = earlier.filter(|earlier| earlier.uid == record.uid);
        let progress = earlier.unwrap_or_else(|| NodeWrites { uid: record.uid.clone(), ..NodeWrites::default() });
        let progress = term.progress.entry(name.clone()).or_insert(progress);

        // Here rather than in the webhook, which cannot know whether the Node was stored.
        if record.node.is_held_at_join() && !progress.join_announced {
            progress.join_announced = true;
            self.writer.announce_join(&record);
        }
        if !progress.audit_recorded && decision.unheld == Some(Unheld::Audit) {
            progress.audit_recorded = self.writer.record_audit(&record);
        }

        progress.failed.take_if(|failed| Some(&failed.marks) != decision.change.as_ref());
        let wanted = decision.change?;
        let backoff = taint.backoff(now());
        if !backoff.is_zero() {
            let queue = if progress.failed.is_some() { &mut term.retries } else { &mut term.fresh };
            queue.add(name, backoff);
            return None;
        }
        let is_written =
            progress.written.as_ref().is_some_and(|(from, marks)| *from == record.resource_version && *marks == wanted);
        // A Node that keeps failing waits for its retry, however often it changes meanwhile.
        if is_written || (progress.failed.is_some() && !is_retry) {
            return None;
        }
        term.busy.insert(name, false);
        Some(Job { announce: taint.removals(now()) < 2 || wanted.is_empty(), record, wanted, is_retry })
    }

    async fn work(&self, job: Job) -> (Job, Result<Option<String>, Error>) {
        let result = self.writer.write(job.record.clone(), job.announce).await;
        let error = result.as_ref().err().map(ToString::to_string);
        self.parts.index.apply(Input::Wrote { node: job.record.node.name.clone(), error });
        if result.is_err() {
            self.parts.metrics.write_errors.inc();
            if job.is_retry {
                sleep(RETRY_PAUSE).await;
            }
        }
        (job, result)
    }
}

fn needs_attention(record: &NodeRecord, decision: &Decision) -> bool {
    let is_audited = decision.reason.is_some() && decision.unheld == Some(Unheld::Audit);
    decision.change.is_some() || is_audited || record.node.is_held_at_join()
}

impl Term {
    fn enqueue_all(&mut self, index: &Index) {
        self.progress.retain(|name, _| index.node(name).is_some());
        for (entry, _) in index.decisions().filter(|(entry, decision)| needs_attention(&entry.record, decision)) {
            self.fresh.add(entry.record.node.name.clone(), Duration::ZERO);
        }
    }

    fn finish(&mut self, Job { record, wanted, .. }: Job, result: Result<Option<String>, Error>) {
        let name = &record.node.name;
        if self.busy.remove(name) == Some(true) {
            self.fresh.add(name.clone(), Duration::ZERO);
        }
        let Some(progress) = self.progress.get_mut(name) else { return };
        match result {
            Ok(written) => {
                progress.written = written.map(|version| (version, wanted));
                if let Some(mut failed) = progress.failed.take() {
                    failed.log.ended();
                }
            }
            Err(error) => {
                let log = LastingFailure::new("cannot write the Node; retrying").about(name);
                let failed =
                    progress.failed.get_or_insert(Box::new(FailedWrite { marks: wanted, times_in_a_row: 0, log }));
                failed.log.failed(error);
                let delay = FIRST_RETRY.saturating_mul(2_u32.saturating_pow(failed.times_in_a_row));
                failed.times_in_a_row = failed.times_in_a_row.saturating_add(1);
                self.retries.add(name.clone(), delay.min(LAST_RETRY));
            }
        }
    }
}
