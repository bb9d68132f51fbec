//! What the admin chose.

mod selector;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{apiservers::Skew, nodes::Node};
pub use selector::Selector;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// Refuses new workers, once `max_join_holds` of them are held.
    #[default]
    Auto,
    Taint,
    Reject,
    Audit,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Policy {
    pub mode: Mode,
    pub too_old_mode: Option<Mode>,
    pub reject_selector: Option<Selector>,
    pub exempt_selector: Option<Selector>,
    pub max_lag: Option<u16>,
    pub max_hold_percent: u8,
    pub max_join_holds: JoinLimit,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pool_label: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinLimit {
    Count(u32),
    /// Of the good workers.
    Percent(u8),
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("write a count, like 3, or a whole percentage up to 100, like 10%")]
pub struct BadJoinLimit;

impl Default for Policy {
    fn default() -> Self {
        Self {
            mode: Mode::Auto,
            too_old_mode: None,
            reject_selector: None,
            exempt_selector: None,
            max_lag: None,
            max_hold_percent: 50,
            max_join_holds: JoinLimit::Count(0),
            pool_label: None,
        }
    }
}

impl Mode {
    pub const ALL: [Self; 4] = [Self::Auto, Self::Taint, Self::Reject, Self::Audit];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Auto => "auto",
            Self::Taint => "taint",
            Self::Reject => "reject",
            Self::Audit => "audit",
        }
    }
}

impl JoinLimit {
    pub fn among(self, good_workers: usize) -> usize {
        match self {
            Self::Count(count) => count.try_into().unwrap_or(usize::MAX),
            Self::Percent(percent) => good_workers * usize::from(percent) / 100,
        }
    }
}

impl FromStr for JoinLimit {
    type Err = BadJoinLimit;

    fn from_str(text: &str) -> Result<Self, BadJoinLimit> {
        let limit = match text.trim().strip_suffix('%') {
            Some(percent) => percent.trim_end().parse().ok().filter(|percent| *percent <= 100).map(Self::Percent),
            None => text.trim().parse().ok().map(Self::Count),
        };
        limit.ok_or(BadJoinLimit)
    }
}

impl fmt::Display for JoinLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Count(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

serde_as_text!(JoinLimit);

impl Policy {
    /// What audit mode measures itself against.
    pub fn enforcing(&self) -> Self {
        Self { mode: Mode::Auto, too_old_mode: None, ..self.clone() }
    }

    /// A reject selector picks the pools to refuse, and so narrows `reject` to those. It overrides neither audit
    /// nor the explicit wish to taint old kubelets.
    pub fn mode_for(&self, node: &Node, skew: Skew) -> Mode {
        let mode = match skew {
            Skew::TooNew => self.mode,
            Skew::TooOld if self.too_old_mode == Some(Mode::Taint) => return Mode::Taint,
            Skew::TooOld => self.too_old_mode.unwrap_or(self.mode),
        };
        match self.reject_selector {
            Some(_) if mode != Mode::Audit && node.in_rejected_pool => Mode::Reject,
            Some(_) if mode == Mode::Reject => Mode::Taint,
            _ => mode,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_join_limit_is_a_count_or_a_percentage_rounded_down() {
        for (text, among_25) in [("3", 3), (" 0\r\n", 0), ("10%", 2), ("10 %", 2), ("100%", 25)] {
            assert_eq!(text.parse().map(|limit: JoinLimit| limit.among(25)), Ok(among_25), "{text}");
        }
        for text in ["", "%", "-1", "0.5", "101%", "three", "3%%"] {
            assert_eq!(text.parse::<JoinLimit>(), Err(BadJoinLimit), "{text}");
        }
    }
}
