//! The counters. Each series exists from the start, so that its first step shows, and no label takes outside text.

pub mod gauges;

use prometheus::{
    Histogram, HistogramOpts, IntCounter, IntGauge, IntGaugeVec, Opts, Registry, Result, core::Collector,
};

use crate::policy::components::ComponentKind;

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
    pub bind_check_failing: IntGauge,
    components_outside: IntGaugeVec,
    components_watched: IntGauge,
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
        let gauge = |name: &str, help: &str| registered(&registry, IntGauge::new(name, help)?);
        let outside = Opts::new("components_outside", "Pods outside their range of the skew policy. 0 on a follower.");
        let metrics = Self {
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
            queue_depth: gauge("queue_depth", "Nodes that await a write or a retry; 0 on a follower.")?,
            bind_check_failing: gauge(
                "bind_check_failing",
                "1 while binds are not checked, and this replica cannot switch the check on.",
            )?,
            components_outside: registered(&registry, IntGaugeVec::new(outside, &["component"])?)?,
            components_watched: gauge("components_watched", "1 on a leader that has listed the pods in kube-system.")?,
            registry,
        };
        metrics.set_components(None);
        Ok(metrics)
    }

    /// How many of each of `ComponentKind::ALL` are outside. `None` while they are not watched.
    pub fn set_components(&self, outside: Option<[usize; 4]>) {
        self.components_watched.set(outside.is_some().into());
        for (kind, count) in ComponentKind::ALL.into_iter().zip(outside.unwrap_or_default()) {
            self.components_outside.with_label_values(&[kind.as_str()]).set(count.try_into().unwrap_or(i64::MAX));
        }
    }
}
