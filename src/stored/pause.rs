//! The pause that an admin sets, as annotations on the status ConfigMap.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;

use crate::text::printable;

pub const PAUSED_UNTIL: &str = "kube-skew-guard/paused-until";
pub const PAUSE_REASON: &str = "kube-skew-guard/pause-reason";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    pub until: Result<Timestamp, BadPause>,
    pub reason: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{PAUSED_UNTIL} is {0:?}, which is not a time with a zone, like 2026-01-31T18:00:00Z")]
pub struct BadPause(String);

impl Pause {
    pub fn read(status: &ConfigMap) -> Option<Self> {
        let until = printable(status.annotations().get(PAUSED_UNTIL)?, 64);
        let reason = status.annotations().get(PAUSE_REASON).map(|reason| printable(reason, 200));
        Some(Self { until: until.parse().map_err(|_| BadPause(until)), reason })
    }

    /// Its end, if that is still to come.
    pub fn in_force(&self, now: Timestamp) -> Option<Timestamp> {
        self.until.clone().ok().filter(|until| now < *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_read_as_people_write_it_but_never_without_a_zone() {
        let until = |text: &str| {
            let status = serde_json::json!({ "metadata": { "annotations": { PAUSED_UNTIL: text } } });
            Pause::read(&serde_json::from_value(status).unwrap()).unwrap().until
        };
        for text in
            ["2026-06-01T12:00:00Z", " 2026-06-01t12:00:00z\r\n", "2026-06-01 14:00:00+02:00", "2026-06-01T12:00Z"]
        {
            assert_eq!(until(text), Ok("2026-06-01T12:00:00Z".parse().unwrap()), "{text}");
        }
        assert_eq!(until("2026-06-01T12:00:00"), Err(BadPause("2026-06-01T12:00:00".into())));
    }
}
