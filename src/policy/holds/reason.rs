//! Why a kubelet is outside the window. It becomes the denial, the annotation, the Event and `explain`'s answer.

use std::{fmt, time::Duration};

use crate::policy::{apiservers::oldest_kubelet, version::ServerVersion};

use crate::{
    policy::{
        apiservers::{Apiserver, Floor, Skew, Window},
        nodes::Node,
        version::Minor,
    },
    text::age,
};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Reason {
    pub skew: Skew,
    pub kubelet_version: String,
    /// The apiserver that this kubelet does not suit.
    pub blocker: Apiserver,
    /// Too new: what every apiserver must run. Too old: what the kubelet must run.
    pub needed: Minor,
    /// No apiserver answers with the blocker's version any more, and it stops counting within this time.
    pub lapses_within: Option<Duration>,
    max_lag: Option<u16>,
    /// The blocker's flag, without which the usual rule would allow this kubelet.
    flag: Option<String>,
}

impl Reason {
    /// `None` inside the window, or when the kubelet's version is unknown.
    pub fn of(node: &Node, window: &Window) -> Option<Self> {
        let minor = node.minor?;
        let skew = window.skew(minor)?;
        // An apiserver that still answers is a better one to name than one that has just been replaced.
        if let Some(lasting) = window.next.as_ref().and_then(|(next, _)| Self::of(node, next)) {
            return Some(lasting);
        }
        let lapses_within = window.next.as_ref().map(|(_, within)| *within);
        let (blocker, needed, max_lag) = match (skew, &window.floor) {
            (Skew::TooNew, _) => (&window.oldest, minor, None),
            (Skew::TooOld, Floor::Newest(newest)) => (newest, window.min, None),
            (Skew::TooOld, Floor::MaxLag(lag)) => (&window.oldest, window.min, Some(*lag)),
        };
        let release = Minor::parse(&blocker.version.git_version);
        let is_usually_allowed = match skew {
            Skew::TooNew => Some(minor) <= release,
            Skew::TooOld => minor >= oldest_kubelet(&ServerVersion::plain(blocker.version.serves)),
        };
        Some(Self {
            flag: window.narrowing_flag(skew).filter(|_| is_usually_allowed),
            skew,
            kubelet_version: node.kubelet_version.clone(),
            blocker: blocker.clone(),
            needed,
            lapses_within,
            max_lag,
        })
    }

    /// The fact and the way out. `outcome` is what happens meanwhile: "held" or "refused".
    pub fn until(&self, outcome: &str) -> String {
        if let Some(within) = self.lapses_within {
            return format!("{self}; {outcome} for at most {} more, in case that version answers again", age(within));
        }
        match self.skew {
            Skew::TooNew => format!("{self}; {outcome} until every apiserver runs {}", self.needed),
            Skew::TooOld => format!("{self}; {outcome} until the kubelet runs {} or later", self.needed),
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kubelet_version, blocker, .. } = self;
        let blocker = match self.lapses_within {
            Some(_) => format!("kube-apiserver {}, which has just been replaced", blocker.version),
            None => blocker.to_string(),
        };
        let blocker = match &self.flag {
            Some(flag) => format!("{blocker}, which runs with {flag}"),
            None => blocker,
        };
        match (self.skew, self.max_lag) {
            (Skew::TooNew, _) => write!(f, "kubelet {kubelet_version} is newer than {blocker}"),
            (Skew::TooOld, None) => write!(f, "kubelet {kubelet_version} is too old for {blocker}"),
            (Skew::TooOld, Some(lag)) => {
                write!(f, "kubelet {kubelet_version} lags {blocker} by more than --max-lag {lag}")
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::policy::{
        apiservers::{Address, Fading},
        fixtures::{addresses, apiservers, server, window, worker},
    };

    #[test]
    fn an_apiserver_that_has_just_been_upgraded_is_not_blamed() {
        let message = |kubelet, others: &[u16]| {
            let mut all = addresses(&[&[34], others].concat());
            let fading = vec![Fading { version: server(33), seconds_left: 12, grace_seconds: 30 }];
            all[0] = Address { versions: vec![server(33), server(34)], fading, ..all[0].clone() };
            Reason::of(&worker(kubelet), &Window::seen(&all, None).unwrap()).unwrap().until("held")
        };
        assert_eq!(
            message(34, &[33]),
            "kubelet v1.34.0 is newer than kube-apiserver v1.33 at 192.0.2.2:6443; held until every apiserver runs 1.34"
        );
        assert_eq!(
            message(34, &[34]),
            "kubelet v1.34.0 is newer than kube-apiserver v1.33, which has just been replaced; \
             held for at most 30s more, in case that version answers again"
        );
        assert_eq!(
            message(35, &[34]),
            "kubelet v1.35.0 is newer than kube-apiserver v1.34 at 192.0.2.1:6443; held until every apiserver runs 1.35"
        );
    }

    #[test]
    fn a_flag_is_named_if_the_usual_rule_would_allow_the_kubelet() {
        for (emulated, min_compatibility, kubelet, flag) in [
            ("34", "34", 31, Some("--min-compatibility-version=1.34")),
            ("34", "34", 30, None),
            ("34", "33", 30, None),
            ("33", "32", 34, Some("--emulated-version=1.33")),
            ("33", "32", 35, None),
            ("31", "31", 28, Some("--emulated-version=1.31")),
        ] {
            let version = ServerVersion::from_fields("v1.34.3", emulated, min_compatibility).unwrap();
            let window = Window::of(&[Apiserver { address: "a".into(), version }], None).unwrap();
            let text = Reason::of(&worker(kubelet), &window).unwrap().to_string();
            assert_eq!(text.split_once(", which runs with ").map(|(_, flag)| flag), flag, "{text}");
        }
    }

    #[test]
    fn too_new_names_the_oldest_apiserver_and_too_old_the_newest() {
        let message = |minor, window: &Window| Reason::of(&worker(minor), window).unwrap().until("held");
        assert_eq!(
            message(34, &window(&[34, 33, 33])),
            "kubelet v1.34.0 is newer than kube-apiserver v1.33 at 192.0.2.2:6443; held until every apiserver runs 1.34"
        );
        assert_eq!(
            message(30, &window(&[33, 34, 34])),
            "kubelet v1.30.0 is too old for kube-apiserver v1.34 at 192.0.2.2:6443; held until the kubelet runs 1.31 or later"
        );
        assert_eq!(
            message(32, &Window::of(&apiservers(&[34]), Some(1)).unwrap()),
            "kubelet v1.32.0 lags kube-apiserver v1.34 at 192.0.2.1:6443 by more than --max-lag 1; \
             held until the kubelet runs 1.33 or later"
        );
    }
}
