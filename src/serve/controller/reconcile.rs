//! Decides which Node is written when, so that no Node can hold up the others.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use tokio::time::{Instant, sleep};

use super::{queue::Queue, write::Writer};
use crate::{
    api::{Client, Error},
    feed::Observer,
    index::snapshot::{Entry, Snapshot, Update},
    policy::{
        holds::{Phase, Standing},
        nodes::Marks,
    },
    serve::metrics::Metrics,
    stored::node::NodeRecord,
};

const WRITES_AT_ONCE: usize = 32;
/// Beside those, for Nodes whose last write failed.
const RETRIES_AT_ONCE: usize = 8;
/// A retry that fails keeps its place for this long, which spares an apiserver that is refusing everything.
const RETRY_PAUSE: Duration = Duration::from_millis(500);
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LAST_RETRY: Duration = Duration::from_secs(16);
/// Time for the webhook to record a join, of which it knows more.
const AUDIT_DELAY: Duration = Duration::from_secs(3);

pub struct Reconciler {
    observer: Arc<Observer>,
    metrics: Arc<Metrics>,
    writer: Writer,
}

/// What this term has done for one Node.
#[derive(Default)]
struct Progress {
    uid: String,
    join_announced: bool,
    audit: Audit,
    /// The last write, until the cache shows it: the Node's version before, and the marks.
    written: Option<(String, Marks)>,
    /// The marks that could not be written, and how many times in a row.
    failed: Option<(Marks, u32)>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Audit {
    #[default]
    NotDue,
    DueAt(Instant),
    Recorded,
}

struct Job {
    record: Arc<NodeRecord>,
    phase: Phase,
    wanted: Option<Marks>,
    announce_join: bool,
    /// False in a fight, where each hold would be the same news.
    announce_change: bool,
    record_audit: bool,
    is_retry: bool,
}

/// The state of one term as leader.
#[derive(Default)]
struct Term {
    fresh: Queue,
    retries: Queue,
    busy: HashSet<String>,
    progress: HashMap<String, Progress>,
}

impl Reconciler {
    pub fn new(client: &Client, observer: Arc<Observer>, metrics: Arc<Metrics>) -> Result<Self, Error> {
        Ok(Self { writer: Writer::new(client, observer.clone(), metrics.clone())?, observer, metrics })
    }

    pub async fn run(&self) {
        let (mut updates, mut term) = (self.observer.updates(), Term::default());
        let (mut writing, mut retrying) = (FuturesUnordered::new(), FuturesUnordered::new());
        term.enqueue_all(&self.observer.snapshot());
        loop {
            self.metrics.queue_depth.set((term.fresh.len() + term.retries.len()).try_into().unwrap_or(i64::MAX));
            let is_free = |name: &String| !term.busy.contains(name);
            tokio::select! {
                update = updates.recv() => match update {
                    Ok(Update::Node(name)) => term.fresh.add(name, Duration::ZERO),
                    Ok(Update::All) | Err(_) => term.enqueue_all(&self.observer.snapshot()),
                },
                Some(name) = term.fresh.next(is_free), if writing.len() < WRITES_AT_ONCE => {
                    writing.extend(term.begin(name, false, &self.observer.snapshot()).map(|job| self.work(job)));
                }
                Some(name) = term.retries.next(is_free), if retrying.len() < RETRIES_AT_ONCE => {
                    retrying.extend(term.begin(name, true, &self.observer.snapshot()).map(|job| self.work(job)));
                }
                Some((job, result)) = writing.next() => term.finish(job, result),
                Some((job, result)) = retrying.next() => term.finish(job, result),
            }
        }
    }

    async fn work(&self, job: Job) -> (Job, Result<bool, Error>) {
        // Here rather than in the webhook, which cannot know whether the Node was stored.
        if job.announce_join {
            self.writer.announce_join(&job.record).await;
        }
        if job.record_audit {
            self.writer.record_audit(&job.record.node).await;
        }
        let result = match job.wanted {
            Some(_) => self.writer.write(job.record.clone(), job.phase, job.announce_change).await,
            None => Ok(false),
        };
        if result.is_err() {
            self.metrics.write_errors.inc();
            if job.is_retry {
                sleep(RETRY_PAUSE).await;
            }
        }
        (job, result)
    }
}

impl Term {
    fn enqueue_all(&mut self, snapshot: &Snapshot) {
        self.progress.retain(|name, _| snapshot.get(name).is_some());
        for entry in snapshot.entries() {
            let decision = snapshot.decide(&entry.record, entry.phase());
            if decision.change.is_some()
                || decision.standing == Standing::Unenforced
                || entry.record.node.is_held_at_join()
            {
                self.fresh.add(entry.record.node.name.clone(), Duration::ZERO);
            }
        }
    }

    fn begin(&mut self, name: String, is_retry: bool, snapshot: &Snapshot) -> Option<Job> {
        let earlier = self.progress.remove(&name);
        let entry = snapshot.get(&name)?;
        let Entry { record, taint, .. } = entry;
        let now = Instant::now();
        let decision = snapshot.decide(record, entry.phase());
        if decision.change.is_none() && decision.standing != Standing::Unenforced && record.node.marks.is_empty() {
            return None;
        }
        let mut progress = earlier.filter(|earlier| earlier.uid == record.uid).unwrap_or_default();
        progress.uid.clone_from(&record.uid);
        progress.failed.take_if(|(marks, _)| Some(&*marks) != decision.change.as_ref());

        let backoff = taint.backoff(now.into_std());
        if !backoff.is_zero() {
            let queue = if progress.failed.is_some() { &mut self.retries } else { &mut self.fresh };
            queue.add(name.clone(), backoff);
        }
        let is_written = |marks: &Marks| {
            progress
                .written
                .as_ref()
                .is_some_and(|(version, written)| *version == record.resource_version && written == marks)
        };
        // A Node that keeps failing waits for its retry, however often it changes meanwhile.
        let must_wait = !backoff.is_zero() || (progress.failed.is_some() && !is_retry);
        let wanted = decision.change.filter(|marks| !must_wait && !is_written(marks));

        let announce_join = record.node.is_held_at_join() && !progress.join_announced;
        progress.join_announced |= announce_join;
        let record_audit = matches!(progress.audit, Audit::DueAt(at) if at <= now);
        progress.audit = match progress.audit {
            _ if record_audit => Audit::Recorded,
            Audit::NotDue if snapshot.is_auditing(&record.node) => Audit::DueAt(now + AUDIT_DELAY),
            audit => audit,
        };
        if let Audit::DueAt(at) = progress.audit {
            self.fresh.add(name.clone(), at - now);
        }
        self.progress.insert(name.clone(), progress);

        let announce_change = taint.removals(now.into_std()) < 2 || wanted.as_ref().is_some_and(Marks::is_empty);
        let job = Job {
            record: record.clone(),
            phase: entry.phase(),
            wanted,
            announce_join,
            announce_change,
            record_audit,
            is_retry,
        };
        (job.wanted.is_some() || announce_join || record_audit).then_some(job).inspect(|_| _ = self.busy.insert(name))
    }

    fn finish(&mut self, Job { record, wanted, .. }: Job, result: Result<bool, Error>) {
        let name = &record.node.name;
        self.busy.remove(name);
        let (Some(progress), Some(wanted)) = (self.progress.get_mut(name), wanted) else { return };
        let failures = progress.failed.take().map_or(0, |(_, failures)| failures);
        match result {
            Ok(written) => progress.written = written.then(|| (record.resource_version.clone(), wanted)),
            Err(error) => {
                if failures == 0 {
                    tracing::warn!(node = name, %error, "cannot write the Node; retrying");
                }
                progress.failed = Some((wanted, failures.saturating_add(1)));
                self.retries
                    .add(name.clone(), FIRST_RETRY.saturating_mul(2_u32.saturating_pow(failures)).min(LAST_RETRY));
            }
        }
    }
}
