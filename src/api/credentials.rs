//! The credentials that change, from a token file or a plugin. All clients of a cluster share them.
//!
//! kube can read a token file too, but it fails on the line break that ends most, and does not read it again after a 401.

use std::{fs, sync::Arc};

use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, Timestamp};
use kube::config::{AuthInfo, ExecConfig};
use tokio::sync::Mutex;

use super::{Error, plugin};

/// A kubelet replaces a pod's token long before it runs out.
const REREAD_INTERVAL: SignedDuration = SignedDuration::from_secs(60);
/// So that no request is on its way when they expire.
const MARGIN: SignedDuration = SignedDuration::from_secs(2);
/// Credentials that are rejected, or cannot be had, are not asked for more often.
const RETRY_INTERVAL: SignedDuration = SignedDuration::from_secs(5);

#[derive(Default, PartialEq)]
pub struct Issued {
    token: Option<String>,
    /// A certificate and its key, as PEM.
    pair: Option<(String, String)>,
    expiry: Option<Timestamp>,
}

#[derive(Clone)]
pub struct Credentials(Arc<Mutex<State>>);

struct State {
    source: Source,
    issued: Arc<Issued>,
    failure: Option<Error>,
    asked_at: Timestamp,
    due: Timestamp,
}

enum Source {
    Fixed(Option<String>),
    TokenFile(String),
    Plugin(Box<ExecConfig>),
}

impl Issued {
    pub fn new(token: Option<&str>, pair: Option<(String, String)>, expiry: Option<Timestamp>) -> Result<Self, Error> {
        let token = token.map(|token| token.trim().to_owned());
        // kube would panic.
        if token.as_ref().is_some_and(|token| token.is_empty() || http::HeaderValue::from_str(token).is_err()) {
            return Err(Error::Setup("the token is empty, or has a line break or control character in it".to_owned()));
        }
        Ok(Self { token, pair, expiry })
    }

    pub fn add_to(&self, user: &mut AuthInfo) {
        user.token = self.token.clone().map(Into::into);
        if let Some((certificate, key)) = &self.pair {
            user.client_certificate_data = Some(BASE64_STANDARD.encode(certificate));
            user.client_key_data = Some(BASE64_STANDARD.encode(key).into());
        }
    }
}

impl Credentials {
    /// Takes their source out of `user`, and asks it for the first. That may block.
    pub fn take_from(user: &mut AuthInfo) -> Result<(Self, Arc<Issued>), Error> {
        let token = serde_json::to_value(&*user)?["token"].as_str().map(str::to_owned);
        let has_others = user.client_certificate.is_some() || user.client_certificate_data.is_some();
        // In kubectl's order.
        let source = match (user.token_file.take(), user.exec.take()) {
            (Some(path), _) if token.is_none() || fs::exists(&path).is_ok_and(|exists| exists) => {
                Source::TokenFile(path)
            }
            (_, Some(plugin)) if token.is_none() && !has_others => Source::Plugin(Box::new(plugin)),
            _ => Source::Fixed(token),
        };
        let mut state =
            State { source, issued: Arc::default(), failure: None, asked_at: Timestamp::MIN, due: Timestamp::MIN };
        state.ask();
        state.failure.clone().map_or(Ok(()), Err)?;
        let first = state.issued.clone();
        Ok((Self(Arc::new(Mutex::new(state))), first))
    }

    /// The same `Arc` for as long as they stay the same.
    pub async fn current(&self) -> Result<Arc<Issued>, Error> {
        let mut state = self.0.clone().lock_owned().await;
        if Timestamp::now() >= state.due {
            // The lock goes along, so that a caller who gives up does not cause a second run.
            let ask = tokio::task::spawn_blocking(move || {
                state.ask();
                state
            });
            state = ask.await.map_err(Error::setup)?;
        }
        let expired = state.issued.expiry.is_some_and(|expiry| expiry <= Timestamp::now());
        state.failure.clone().filter(|_| expired).map_or_else(|| Ok(state.issued.clone()), Err)
    }

    /// After a 401: whether there are now others to try.
    pub async fn replace(&self, rejected: &Arc<Issued>) -> Result<bool, Error> {
        let mut state = self.0.lock().await;
        if Arc::ptr_eq(&state.issued, rejected) && !matches!(state.source, Source::Fixed(_)) {
            state.due = state.due.min(state.asked_at + RETRY_INTERVAL);
        }
        drop(state);
        Ok(!Arc::ptr_eq(&self.current().await?, rejected))
    }
}

impl State {
    /// On a failure, the last good ones stay.
    fn ask(&mut self) {
        let answer = match &self.source {
            Source::Fixed(token) => Issued::new(token.as_deref(), None, None),
            Source::Plugin(plugin) => plugin::run(plugin),
            Source::TokenFile(path) => fs::read_to_string(path)
                .map_err(|error| Error::Setup(format!("cannot read tokenFile {path:?}: {error}")))
                .and_then(|token| Issued::new(Some(&token), None, None)),
        };
        let now = Timestamp::now();
        self.due = match (&self.source, answer.as_ref().map(|issued| issued.expiry)) {
            (Source::TokenFile(_), Ok(_)) => now + REREAD_INTERVAL,
            (_, Ok(None)) => Timestamp::MAX,
            (_, Ok(Some(expiry))) if expiry > now + MARGIN => expiry - MARGIN,
            // A plugin with a cache gives the same until the very end.
            (_, Ok(Some(expiry))) if expiry > now => expiry,
            _ => now + RETRY_INTERVAL,
        };
        (self.asked_at, self.failure) = (now, answer.as_ref().err().cloned());
        if let Some(issued) = answer.ok().filter(|issued| *issued != *self.issued) {
            self.issued = Arc::new(issued);
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    async fn let_pass(credentials: &Credentials, time: SignedDuration) {
        let mut state = credentials.0.lock().await;
        (state.asked_at, state.due) = (state.asked_at - time, state.due - time);
    }

    #[tokio::test]
    async fn a_token_file_is_read_again_each_minute_and_after_a_rejection_and_may_vanish() {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, "first\r\n").unwrap();
        let mut user = serde_json::from_value(json!({ "tokenFile": file.path() })).unwrap();
        let (credentials, first) = Credentials::take_from(&mut user).unwrap();
        assert_eq!(first.token.as_deref(), Some("first"));
        let_pass(&credentials, REREAD_INTERVAL).await;
        assert!(Arc::ptr_eq(&credentials.current().await.unwrap(), &first), "connections would be dropped for nothing");

        fs::write(&file, "second").unwrap();
        let_pass(&credentials, RETRY_INTERVAL).await;
        assert!(credentials.replace(&first).await.unwrap());
        fs::write(&file, "third").unwrap();
        let_pass(&credentials, REREAD_INTERVAL).await;
        assert_eq!(credentials.current().await.unwrap().token.as_deref(), Some("third"));
        drop(file);
        let_pass(&credentials, REREAD_INTERVAL).await;
        assert_eq!(credentials.current().await.unwrap().token.as_deref(), Some("third"));
    }
}
