//! The pause that an admin sets, as annotations on the status ConfigMap.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::text::printable;

pub const PAUSED_UNTIL: &str = "kube-skew-guard/paused-until";
pub const PAUSE_REASON: &str = "kube-skew-guard/pause-reason";
const PAUSED_BY: &str = "kube-skew-guard/paused-by";
/// The end that this user set. `kubectl annotate` sets a new end and leaves the name behind.
const PAUSED_BY_UNTIL: &str = "kube-skew-guard/paused-by-until";
const RESUMED_BY: &str = "kube-skew-guard/resumed-by";
/// The end of the pause that this user cut short, so that the name is not taken for that of whoever ends another.
const RESUMED_PAUSE: &str = "kube-skew-guard/resumed-pause";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pause {
    pub until: Result<Timestamp, BadPause>,
    pub reason: Option<String>,
    /// The user who set it, by their own CLI's account. It is a courtesy, and no audit record.
    pub by: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{PAUSED_UNTIL} is {0:?}, which is not a time with a zone, like 2026-01-31T18:00:00Z")]
pub struct BadPause(String);

/// Who last ended a pause early, by their own CLI's account.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Resumed {
    pub by: String,
    /// When that pause would have ended.
    pub pause_until: Timestamp,
}

impl Resumed {
    pub fn read(status: &ConfigMap) -> Option<Self> {
        let by = printable(status.annotations().get(RESUMED_BY)?, 200);
        Some(Self { by, pause_until: status.annotations().get(RESUMED_PAUSE)?.parse().ok()? })
    }
}

impl Pause {
    pub fn until(end: Timestamp) -> Self {
        Self { until: Ok(end), reason: None, by: None }
    }

    pub fn read(status: &ConfigMap) -> Option<Self> {
        let until = printable(status.annotations().get(PAUSED_UNTIL)?, 64);
        let reason = status.annotations().get(PAUSE_REASON).map(|reason| printable(reason, 200));
        let is_theirs = status.annotations().get(PAUSED_BY_UNTIL).is_none_or(|theirs| *theirs == until);
        let by = status.annotations().get(PAUSED_BY).filter(|_| is_theirs).map(|by| printable(by, 200));
        Some(Self { until: until.parse().map_err(|_| BadPause(until)), reason, by })
    }

    /// The merge patch that stores this pause, or ends one.
    pub fn patch(pause: Option<&Self>) -> Value {
        let until = pause.and_then(|pause| pause.until.as_ref().ok());
        let (reason, by) = pause.map_or((&None, &None), |pause| (&pause.reason, &pause.by));
        let by_until = by.as_ref().and(until);
        json!({ "metadata": { "annotations": {
            PAUSED_UNTIL: until, PAUSE_REASON: reason, PAUSED_BY: by, PAUSED_BY_UNTIL: by_until,
        } } })
    }

    /// The merge patch that ends a pause, and says who did.
    pub fn resume_patch(ended: Option<&Self>, by: Option<&str>) -> Value {
        let mut patch = Self::patch(None);
        if let Some((until, by)) = ended.and_then(|pause| pause.until.as_ref().ok()).zip(by) {
            patch["metadata"]["annotations"][RESUMED_BY] = json!(by);
            patch["metadata"]["annotations"][RESUMED_PAUSE] = json!(until);
        }
        patch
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
    fn a_name_is_not_taken_for_that_of_whoever_set_a_later_pause() {
        let read = |status: &Value| Pause::read(&serde_json::from_value(status.clone()).unwrap());
        let pause = Pause { by: Some("ana".into()), ..Pause::until("2026-06-01T12:00:00Z".parse().unwrap()) };
        let mut status = json!({});
        json_patch::merge(&mut status, &Pause::patch(Some(&pause)));
        assert_eq!(read(&status), Some(pause));
        status["metadata"]["annotations"][PAUSED_UNTIL] = "2026-06-02T12:00:00Z".into();
        assert_eq!(read(&status).unwrap().by, None);
        json_patch::merge(&mut status, &Pause::patch(None));
        assert_eq!(status["metadata"]["annotations"], json!({}));
    }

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
