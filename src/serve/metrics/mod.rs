//! The counters. Each series exists from the start, so that its first step shows, and no label takes outside text.

pub mod gauges;

use prometheus::{Histogram, HistogramOpts, IntCounter, IntGauge, Opts, Registry, Result, core::Collector};

pub const PREFIX: &str = "kube_skew_guard";
const LATENCY_BUCKETS: [f64; 10] = [0.00005, 0.0001, 0.00025, 0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 2.0];

pub struct Metrics {
    pub registry: Registry,
    pub rejected_joins: IntCounter,
    pub rejected_machines: IntCounter,
    pub audited_machines: IntCounter,
    pub denied_binds: IntCounter,
    pub lookups_skipped: IntCounter,
    pub nodes: Webhook,
    pub binds: Webhook,
    pub writes_ok: IntCounter,
    pub write_conflicts: IntCounter,
    pub write_errors: IntCounter,
    pub queue_depth: IntGauge,
}

pub struct Webhook {
    pub would_deny: IntCounter,
    pub duration: Histogram,
}

fn registered<C: Collector + Clone + 'static>(registry: &Registry, collector: C) -> Result<C> {
    registry.register(Box::new(collector.clone())).map(|()| collector)
}

impl Metrics {
    pub fn new() -> Result<Self> {
        let registry = Registry::new_custom(Some(PREFIX.to_owned()), None)?;
        let counter = |opts: Opts| registered(&registry, IntCounter::with_opts(opts)?);
        let plain = |name: &str, help: &str| counter(Opts::new(name, help));
        let writes = |result: &str| {
            counter(Opts::new("node_writes_total", "Patches of Nodes, by result.").const_label("result", result))
        };
        let webhook = |name: &str| -> Result<Webhook> {
            let help = "Joins that would have been held or refused, and binds to such nodes, while auditing or paused.";
            let would_deny = counter(Opts::new("would_deny_total", help).const_label("webhook", name))?;
            let latency =
                HistogramOpts::new("review_duration_seconds", "Time from a review's last byte to its answer.");
            let latency = latency.const_label("webhook", name).buckets(LATENCY_BUCKETS.into());
            Ok(Webhook { would_deny, duration: registered(&registry, Histogram::with_opts(latency)?)? })
        };
        Ok(Self {
            rejected_joins: plain("rejected_joins_total", "Registrations refused. A kubelet retries every 7 s.")?,
            rejected_machines: plain(
                "rejected_machines_total",
                "Distinct machines that this replica refused. One retries through every replica, so combine them with max.",
            )?,
            audited_machines: plain(
                "audited_machines_total",
                "Distinct machines that this replica audited. The leader sees them all, so combine replicas with max.",
            )?,
            denied_binds: plain("denied_binds_total", "Binds denied because the node is held.")?,
            lookups_skipped: plain("lookups_skipped_total", "Live reads that were over budget, late or failed.")?,
            nodes: webhook("nodes")?,
            binds: webhook("binds")?,
            writes_ok: writes("ok")?,
            write_conflicts: writes("conflict")?,
            write_errors: writes("error")?,
            queue_depth: registered(
                &registry,
                IntGauge::new("queue_depth", "Nodes that await a write or a retry; 0 on a follower.")?,
            )?,
            registry,
        })
    }
}
