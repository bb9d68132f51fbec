//! What can go wrong with a request, each as one line.

use std::time::Duration;

use http::StatusCode;
use kube::client::RustlsTlsError;

use crate::text::{first_line, printable, root_cause};

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    #[error("{message}")]
    Refused { code: u16, message: String },
    #[error("no answer from {server} within {deadline:?}")]
    Timeout { server: String, deadline: Duration },
    #[error("cannot reach {server}: {cause}")]
    Unreachable { server: String, cause: String },
    #[error("unreadable answer: {0}")]
    Unreadable(String),
    #[error("cannot set up a client: {0}")]
    Setup(String),
}

impl Error {
    pub(super) fn refused(code: u16, message: &str) -> Self {
        let message = match printable(message, 500) {
            // An apiserver says no more than "Unauthorized", but a proxy before it may say why.
            message if code == StatusCode::UNAUTHORIZED => match message.as_str() {
                "" | "Unauthorized" => "the apiserver does not accept these credentials".to_owned(),
                reason => format!("the server does not accept these credentials: {reason}"),
            },
            message if message.is_empty() && code == StatusCode::TOO_MANY_REQUESTS => {
                "the apiserver is too busy (HTTP status 429)".to_owned()
            }
            message if message.is_empty() => format!("HTTP status {code}"),
            message => message,
        };
        Self::Refused { code, message }
    }

    /// From the body of an answer: an apiserver's Status, or whatever text a proxy before it wrote.
    pub(super) fn refused_with(code: u16, body: &[u8]) -> Self {
        let status: kube::core::Status = serde_json::from_slice(body).unwrap_or_default();
        let text = printable(&String::from_utf8_lossy(body), 300);
        if status.message.is_empty() && !text.is_empty() {
            return Self::refused(code, &format!("HTTP status {code}: {text}"));
        }
        Self::refused(code, &status.message)
    }

    pub(super) fn unreachable(error: &(dyn std::error::Error + 'static), server: String) -> Self {
        Self::Unreachable { server, cause: root_cause(error) }
    }

    pub(super) fn setup(error: impl std::error::Error) -> Self {
        Self::Setup(first_line(&error))
    }

    /// kube calls whatever rustls dislikes in a client's certificate or key an "invalid private key".
    pub(super) fn unusable_config(error: kube::Error) -> Self {
        let kube::Error::RustlsTls(RustlsTlsError::InvalidPrivateKey(cause)) = &error else {
            return Self::setup(error);
        };
        let cause = match cause {
            rustls::Error::InconsistentKeys(_) => {
                return Self::Setup("the client key does not belong to the client certificate".to_owned());
            }
            rustls::Error::InvalidCertificate(why) if format!("{why:?}").contains("UnsupportedCertVersion") => {
                "the client certificate is X.509 version 1, and only version 3 can be used".to_owned()
            }
            rustls::Error::InvalidCertificate(why) => format!("the client certificate cannot be used: {why}"),
            _ => "the client key is not RSA of 2048 to 4096 bits, ECDSA P-256 or P-384, or Ed25519".to_owned(),
        };
        Self::Setup(format!("{cause}; have another issued, or use a token from `kubectl create token`"))
    }

    pub fn is(&self, status: StatusCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == status)
    }

    /// The object may have changed under a JSON patch: a position that no longer exists fails the patch
    /// before its version is compared.
    pub fn may_be_stale(&self) -> bool {
        self.is(StatusCode::CONFLICT) || self.is(StatusCode::UNPROCESSABLE_ENTITY)
    }

    /// What a stopping apiserver causes: it closes connections, and turns away requests on those still open.
    pub fn may_be_of_one_server(&self) -> bool {
        matches!(self, Self::Unreachable { .. } | Self::Refused { code: 429 | 500..600, .. })
    }

    /// Asking again with these credentials will not help.
    pub fn is_denied(&self) -> bool {
        self.is(StatusCode::FORBIDDEN) || self.is(StatusCode::UNAUTHORIZED)
    }
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Unreadable(root_cause(&error))
    }
}

pub trait OrAbsent<T> {
    /// Turns a 404 into `None`.
    fn or_absent(self) -> Result<Option<T>, Error>;
}

impl<T> OrAbsent<T> for Result<T, Error> {
    fn or_absent(self) -> Result<Option<T>, Error> {
        match self {
            Err(error) if error.is(StatusCode::NOT_FOUND) => Ok(None),
            result => result.map(Some),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_quotes_whatever_reason_the_server_gave() {
        for (code, body, said) in [
            (403, r#"{"kind":"Status","message":"nodes is forbidden"}"#, "nodes is forbidden"),
            (403, "address not allowed\r\n", "HTTP status 403: address not allowed"),
            (403, r#"{"error":"session locked"}"#, r#"HTTP status 403: {"error":"session locked"}"#),
            (502, "", "HTTP status 502"),
            (401, r#"{"message":"Unauthorized"}"#, "the apiserver does not accept these credentials"),
            (401, r#"{"message":"token expired"}"#, "the server does not accept these credentials: token expired"),
        ] {
            assert_eq!(Error::refused_with(code, body.as_bytes()).to_string(), said);
        }
    }
}
