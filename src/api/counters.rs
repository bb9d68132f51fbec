//! What the guard asks of the apiservers, as metrics.

use prometheus::{IntCounter, IntCounterVec, Opts, Registry};

use super::Error;

const VERBS: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];
const RESULTS: [&str; 9] =
    ["ok", "denied", "not_found", "conflict", "throttled", "refused", "timeout", "unreachable", "error"];

pub struct Counters {
    requests: IntCounterVec,
    relists: IntCounterVec,
}

impl Counters {
    pub fn new() -> prometheus::Result<Self> {
        let counter = |name: &str, help: &str, labels: &[&str]| IntCounterVec::new(Opts::new(name, help), labels);
        let requests = "Requests to the apiservers. The result is ok, denied, not_found, conflict, throttled, refused, \
                        timeout, unreachable or error.";
        let requests = counter("api_requests_total", requests, &["verb", "result"])?;
        // `rate()` misses the first burst of a series that does not start at 0.
        for verb in VERBS {
            for result in RESULTS {
                requests.with_label_values(&[verb, result]);
            }
        }
        Ok(Self {
            requests,
            relists: counter("relists_total", "Lists made again because a watch could not go on.", &["resource"])?,
        })
    }

    pub fn register(&self, registry: &Registry) -> prometheus::Result<()> {
        registry.register(Box::new(self.requests.clone()))?;
        registry.register(Box::new(self.relists.clone()))
    }

    pub fn count_request(&self, verb: &str, failure: Option<&Error>) {
        let result = match failure {
            None => "ok",
            Some(Error::Refused { code: 401 | 403, .. }) => "denied",
            Some(Error::Refused { code: 404, .. }) => "not_found",
            Some(Error::Refused { code: 409, .. }) => "conflict",
            Some(Error::Refused { code: 429, .. }) => "throttled",
            Some(Error::Refused { code: ..500, .. }) => "refused",
            Some(Error::Timeout { .. }) => "timeout",
            Some(Error::Unreachable { .. }) => "unreachable",
            Some(_) => "error",
        };
        self.requests.with_label_values(&[verb, result]).inc();
    }

    pub fn relists(&self, resource: &str) -> IntCounter {
        self.relists.with_label_values(&[resource])
    }
}
