//! The kubelets that every live apiserver allows.
//! <https://kubernetes.io/releases/version-skew-policy/#kubelet>

use std::{fmt, time::Duration};

use super::address::Address;
use crate::policy::version::{Minor, ServerVersion};

/// One version seen at one address.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Apiserver {
    pub address: String,
    pub version: ServerVersion,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Skew {
    TooNew,
    TooOld,
}

/// What sets the bottom of the window.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Floor {
    Newest(Apiserver),
    MaxLag(u16),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Window {
    pub min: Minor,
    pub max: Minor,
    /// Sets the top.
    pub oldest: Apiserver,
    pub floor: Floor,
    /// The window once the versions that have just been replaced stop counting, and the longest that this takes.
    pub next: Option<(Box<Window>, Duration)>,
}

impl Window {
    /// `None` when there is no apiserver, or no kubelet suits them all. Of equals, the first is named.
    pub fn of(apiservers: &[Apiserver], max_lag: Option<u16>) -> Option<Self> {
        let oldest = apiservers.iter().min_by_key(|server| server.version.serves)?;
        let newest = apiservers.iter().rev().max_by_key(|server| oldest_kubelet(&server.version))?;
        let max = oldest.version.serves;
        let supported = oldest_kubelet(&newest.version);
        let (min, floor) = match max_lag {
            Some(lag) if max.back(lag) > supported => (max.back(lag), Floor::MaxLag(lag)),
            _ => (supported, Floor::Newest(newest.clone())),
        };
        (min <= max).then(|| Self { min, max, oldest: oldest.clone(), floor, next: None })
    }

    pub fn seen(addresses: &[Address], max_lag: Option<u16>) -> Option<Self> {
        let grace = addresses.iter().flat_map(|address| &address.fading).map(|fading| fading.grace_seconds).max();
        let next = grace.and_then(|seconds| {
            Some((Box::new(Self::of(&Address::serving_now(addresses), max_lag)?), Duration::from_secs(seconds)))
        });
        Some(Self { next, ..Self::of(&Address::live(addresses), max_lag)? })
    }

    /// The apiserver flag, if any, that makes this end of the window narrower than the usual rule.
    pub fn narrowing_flag(&self, end: Skew) -> Option<String> {
        let version = match (end, &self.floor) {
            (Skew::TooNew, _) => &self.oldest.version,
            (Skew::TooOld, Floor::Newest(newest)) => &newest.version,
            (Skew::TooOld, Floor::MaxLag(_)) => return None,
        };
        let (release, serves) = (Minor::parse(&version.git_version)?, version.serves);
        let emulation = format!("--emulated-version={serves}");
        match end {
            Skew::TooNew => (serves < release).then_some(emulation),
            Skew::TooOld if oldest_kubelet(version) <= oldest_kubelet(&ServerVersion::plain(serves)) => None,
            // An apiserver is compatible with nothing older than the oldest release that it can emulate.
            Skew::TooOld if serves <= release.back(3) => Some(emulation),
            Skew::TooOld => Some(format!("--min-compatibility-version={}", version.min_compatibility?)),
        }
    }

    pub fn skew(&self, kubelet: Minor) -> Option<Skew> {
        if kubelet > self.max {
            Some(Skew::TooNew)
        } else if kubelet < self.min {
            Some(Skew::TooOld)
        } else {
            None
        }
    }
}

/// The oldest kubelet, or kube-proxy, that an apiserver supports (KEP-4330 under emulation).
pub fn oldest_kubelet(server: &ServerVersion) -> Minor {
    let bottom = server.min_compatibility.map_or(server.serves.back(3), |min| min.back(2));
    // The third minor of lag came with kubelet 1.25.
    if bottom < Minor::v1(25) { bottom.next() } else { bottom }
}

impl Skew {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::TooNew => "too-new",
            Self::TooOld => "too-old",
        }
    }
}

impl fmt::Display for Apiserver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "kube-apiserver {} at {}", self.version, self.address)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::fixtures::{apiservers, window};

    fn range(window: &Window) -> (u16, u16) {
        (window.min.minor, window.max.minor)
    }

    #[test]
    fn the_examples_on_the_upstream_page_hold() {
        assert_eq!(window(&[27]).skew(Minor::v1(24)), Some(Skew::TooOld));
        assert_eq!(window(&[27]).skew(Minor::v1(25)), None);
        assert_eq!(window(&[28]).skew(Minor::v1(25)), None);
        assert_eq!(window(&[31, 32]).skew(Minor::v1(28)), Some(Skew::TooOld));
        assert_eq!(window(&[31, 32]).skew(Minor::v1(32)), Some(Skew::TooNew));
        assert_eq!(range(&window(&[31, 32])), (29, 31));
        assert_eq!(range(&window(&[26])), (24, 26));
    }

    #[test]
    fn emulation_lowers_both_ends() {
        let version = ServerVersion::from_fields("v1.34.3", "32", "31").unwrap();
        let server = Apiserver { address: "a".into(), version };
        assert_eq!(range(&Window::of(&[server], None).unwrap()), (29, 32));
    }

    #[test]
    fn max_lag_only_ever_raises_the_bottom() {
        assert_eq!(range(&Window::of(&apiservers(&[33, 34]), Some(1)).unwrap()), (32, 33));
        assert_eq!(range(&Window::of(&apiservers(&[33, 34]), Some(9)).unwrap()), (31, 33));
    }

    #[test]
    fn apiservers_too_far_apart_leave_no_window() {
        assert_eq!(Window::of(&apiservers(&[30, 34]), None), None);
        assert_eq!(Window::of(&[], None), None);
    }
}
