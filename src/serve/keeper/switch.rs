//! Takes the guard out of the pods' path while no bind could be denied, and puts it back.
//!
//! Any replica switches the check on. Only the leader switches it off, after a quiet time.

use std::time::Duration;

use http::StatusCode;
use parking_lot::Mutex;
use prometheus::IntGauge;
use tokio::{sync::watch, time::Instant};

use crate::{
    api::{Client, Error},
    feed::SharedIndex,
    index::Index,
    serve::{
        configuration::{Configuration, Kind},
        controller::leader::Leadership,
        parts::Parts,
    },
};

pub struct BindSwitch {
    index: SharedIndex,
    leadership: Leadership,
    quiet_time: Duration,
    state: Mutex<State>,
    /// Why the check, which is off, cannot be switched on.
    error: watch::Sender<Option<String>>,
    failing: IntGauge,
}

#[derive(Default)]
struct State {
    is_off: bool,
    /// Since when this replica has had no reason to check binds, and has seen no one else switch the check on.
    quiet_since: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Wish {
    On,
    AsItIs,
    Off,
}

impl BindSwitch {
    pub fn new(parts: &Parts, leadership: Leadership, quiet_time: Duration) -> Self {
        let (index, failing) = (parts.index.clone(), parts.metrics.bind_check_failing.clone());
        Self { index, leadership, quiet_time, state: Mutex::default(), error: watch::Sender::default(), failing }
    }

    pub fn error(&self) -> watch::Receiver<Option<String>> {
        self.error.subscribe()
    }

    pub(super) async fn until_wish_changes(&self) {
        let (mut updates, before) = (self.index.updates(), self.wish(&self.index.read()));
        let has_changed = |index: &Index| self.wish(index) != before;
        while !has_changed(&self.index.read()) {
            tokio::select! {
                () = self.index.until(has_changed) => return,
                // `until` sleeps through the change of a single Node.
                _ = updates.recv() => {}
            }
        }
    }

    fn wish(&self, index: &Index) -> Wish {
        let quiet_since = &mut self.state.lock().quiet_since;
        if index.must_check_binds() {
            *quiet_since = None;
            // A replica that never gets ready must not keep putting itself in the pods' path.
            return if index.awaited().is_none() { Wish::On } else { Wish::AsItIs };
        }
        let is_quiet = quiet_since.get_or_insert_with(Instant::now).elapsed() >= self.quiet_time;
        if is_quiet && self.leadership.is_held() { Wish::Off } else { Wish::AsItIs }
    }

    pub(super) async fn set(&self, client: &Client, configurations: &mut [Configuration]) -> Result<(), Error> {
        let binds = configurations.iter_mut().find(|configuration| configuration.kind == Kind::Binds);
        let is_off = binds.as_ref().is_some_and(|binds| !binds.selects_everything());
        self.note(is_off);
        let Some(binds) = binds else { return Ok(()) };
        let wish = self.wish(&self.index.read());
        let result = match (is_off, wish) {
            (true, Wish::On) => binds.select_everything(client).await,
            // The replicas share one account, so the leader finds and publishes what would stop any of them.
            (true, _) => binds.try_selecting_everything(client).await,
            (false, Wish::Off) => match binds.select_nothing(client).await {
                // Some installs give the guard no right to, and always check binds.
                Err(error) if error.is(StatusCode::FORBIDDEN) => {
                    tracing::debug!(%error, "binds stay checked at rest");
                    Ok(())
                }
                result => result,
            },
            (false, _) => Ok(()),
        };
        result.inspect_err(|error| self.failed(error))?;
        self.note(!binds.selects_everything());
        self.report(None);
        Ok(())
    }

    pub(super) fn failed(&self, error: &Error) {
        if self.state.lock().is_off && !error.is(StatusCode::CONFLICT) {
            self.report(Some(error.to_string()));
        }
    }

    fn note(&self, is_off: bool) {
        let mut state = self.state.lock();
        match (std::mem::replace(&mut state.is_off, is_off), is_off) {
            (false, true) => tracing::info!("binds are not checked while the cluster is healthy"),
            (true, false) => {
                tracing::info!("binds are checked");
                state.quiet_since = None;
            }
            _ => {}
        }
        if !is_off {
            self.report(None);
        }
    }

    fn report(&self, error: Option<String>) {
        self.failing.set(error.is_some().into());
        self.error.send_replace(error);
    }
}
