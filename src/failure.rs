//! The one way to log a failure that may last: when it begins, when its cause changes, and when it ends.

use std::{fmt::Display, time::Duration};

use tokio::time::Instant;

/// A cause may differ at every try, such as by a port number.
const SHORTEST_GAP: Duration = Duration::from_secs(5);

pub struct LastingFailure {
    what: &'static str,
    subject: Option<String>,
    /// The cause that was last logged, and when.
    logged: Option<(String, Instant)>,
}

impl LastingFailure {
    pub fn new(what: &'static str) -> Self {
        Self { what, subject: None, logged: None }
    }

    /// The Node, address or collection that it concerns.
    pub fn about(self, subject: &str) -> Self {
        Self { subject: Some(subject.to_owned()), ..self }
    }

    pub fn note<T>(&mut self, result: &Result<T, impl Display>) {
        match result {
            Ok(_) => self.ended(),
            Err(error) => self.failed(error),
        }
    }

    pub fn failed(&mut self, error: impl Display) {
        let (error, subject) = (error.to_string(), self.subject.as_deref());
        if self.logged.as_ref().is_none_or(|(cause, at)| *cause != error && at.elapsed() >= SHORTEST_GAP) {
            tracing::warn!(subject, error, "{}", self.what);
            self.logged = Some((error, Instant::now()));
        } else {
            tracing::debug!(subject, error, "{}", self.what);
        }
    }

    pub fn ended(&mut self) {
        if let Some((error, _)) = self.logged.take() {
            tracing::info!(subject = self.subject, error, "no longer failing");
        }
    }

    pub fn is_failing(&self) -> bool {
        self.logged.is_some()
    }
}

/// What this thread logs, for tests.
#[cfg(test)]
pub mod captured {
    use std::sync::{Arc, OnceLock};

    use parking_lot::Mutex;
    use tracing::{
        Dispatch, Level,
        subscriber::{DefaultGuard, NoSubscriber},
    };

    #[derive(Clone, Default)]
    pub struct Log(Arc<Mutex<Vec<u8>>>);

    impl Log {
        /// Captures until the guard is dropped.
        pub fn at(level: Level) -> (Self, DefaultGuard) {
            // While there is only one subscriber, tracing lets any thread switch a line off for all.
            static SECOND: OnceLock<Dispatch> = OnceLock::new();
            SECOND.get_or_init(|| Dispatch::new(NoSubscriber::new()));
            let log = Self::default();
            let writer = log.clone();
            let subscriber = tracing_subscriber::fmt().with_max_level(level).with_writer(move || writer.clone());
            (log, tracing::subscriber::set_default(subscriber.finish()))
        }

        pub fn lines_with(&self, text: &str) -> Vec<String> {
            let all = String::from_utf8(self.0.lock().clone()).unwrap();
            all.lines().filter(|line| line.contains(text)).map(str::to_owned).collect()
        }
    }

    impl std::io::Write for Log {
        fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
            self.0.lock().write(bytes)
        }

        fn flush(&mut self) -> std::io::Result<()> {
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{captured::Log, *};

    #[tokio::test(start_paused = true)]
    async fn each_new_cause_is_logged_once_and_causes_that_keep_changing_do_not_fill_the_log() {
        let (log, _capturing) = Log::at(tracing::Level::INFO);
        let mut failure = LastingFailure::new("cannot write");
        for second in 0..120 {
            failure.failed(if second < 60 { format!("cause {}", second / 30) } else { format!("port {second}") });
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        failure.ended();
        failure.ended();
        let counts = ["cause 0", "cause 1", "cannot write", "no longer failing"].map(|text| log.lines_with(text).len());
        assert_eq!(counts, [1, 1, 2 + 12, 1]);
    }
}
