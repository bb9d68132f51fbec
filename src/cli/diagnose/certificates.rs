//! A kubelet's certificate requests that have not given it a certificate.

use jiff::Timestamp;

use super::{Cause, Finding};
use crate::cli::suggest::Suggest;

#[derive(Clone, Debug)]
pub struct Csr {
    pub name: String,
    /// For the kubelet's own server, rather than for it to join with.
    pub serving: bool,
    pub state: CsrState,
    /// What the approver or the signer said, if anything.
    pub message: String,
    pub created: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CsrState {
    Denied,
    /// The signer would not sign it.
    Failed,
    Unsigned,
    Pending,
    Issued,
}

/// A kubelet files request after request. The latest in each state stands for the rest, and none counts once a later
/// one of its kind has been issued.
pub fn stuck(mut requests: Vec<Csr>) -> Vec<Csr> {
    let issued: Vec<Csr> = requests.extract_if(.., |csr| csr.state == CsrState::Issued).collect();
    requests.retain(|csr| !issued.iter().any(|later| later.serving == csr.serving && later.created >= csr.created));
    requests.sort_by_key(|csr| (csr.serving, csr.state, std::cmp::Reverse(csr.created)));
    requests.dedup_by_key(|csr| (csr.serving, csr.state));
    requests
}

impl Csr {
    /// What kube-controller-manager has yet to do with it. Nothing in Kubernetes approves a serving certificate.
    pub fn awaited_job(&self) -> Option<&'static str> {
        match self.state {
            CsrState::Pending if !self.serving => Some("approves kubelets' certificate requests"),
            CsrState::Unsigned => Some("signs kubelets' certificates"),
            _ => None,
        }
    }

    pub fn finding(&self, suggest: &Suggest) -> Option<Finding> {
        let (cause, state, remedy) = match (self.state, self.serving) {
            (CsrState::Issued, _) => return None,
            (CsrState::Pending, false) => {
                (Cause::PendingCsr, "is pending", "Check the approver in kube-controller-manager, or review it:")
            }
            (CsrState::Pending, true) => {
                (Cause::PendingServingCsr, "is pending", "Kubernetes approves none of these by itself. Review it:")
            }
            (CsrState::Denied, _) => {
                (Cause::DeniedCsr, "was denied", "Mend what its approver objects to; the kubelet then asks again.")
            }
            (CsrState::Failed, _) => {
                (Cause::FailedCsr, "has failed", "Mend what its signer objects to; the kubelet then asks again.")
            }
            (CsrState::Unsigned, _) => (
                Cause::UnsignedCsr,
                "is approved, but has not been signed",
                "Check that its signer runs and has the CA's key. That is usually kube-controller-manager.",
            ),
        };
        let (kind, effect) =
            if self.serving { ("serving", " Pods run, but logs and exec may fail.") } else { ("client", "") };
        let said = if self.message.is_empty() { String::new() } else { format!(" ({})", self.message) };
        let what = format!("Its request {} for a {kind} certificate {state}{said}.{effect}", self.name);
        Some(Finding::new(cause, what, remedy).run(suggest.kubectl(&["describe", "csr", &self.name])))
    }
}

#[cfg(test)]
mod tests {
    use super::{CsrState::*, *};

    #[test]
    fn a_request_counts_until_a_later_one_of_its_kind_is_issued() {
        let csr = |(second, serving, state): (i64, bool, CsrState)| Csr {
            name: second.to_string(),
            serving,
            state,
            message: String::new(),
            created: Timestamp::from_second(second).ok(),
        };
        let requests = [
            (1, false, Denied),
            (2, true, Denied),
            (3, false, Issued),
            (4, false, Unsigned),
            (5, true, Pending),
            (6, true, Pending),
        ];
        let names: Vec<String> = stuck(requests.map(csr).into()).into_iter().map(|csr| csr.name).collect();
        assert_eq!(names, ["4", "2", "6"]);
    }
}
