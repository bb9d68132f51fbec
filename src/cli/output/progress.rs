//! Progress: a spinner on a terminal; elsewhere, a line for each change.

use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget};

use super::Format;
use crate::{cli::output, text::printable};

pub struct Progress {
    on_stderr: bool,
    spinner: Option<ProgressBar>,
    last: String,
}

impl Progress {
    pub fn new(format: Format) -> Self {
        if format.is_data() { Self::on_stderr() } else { Self::on(ProgressDrawTarget::stdout(), false) }
    }

    /// For when standard output must hold only the result.
    pub fn on_stderr() -> Self {
        Self::on(ProgressDrawTarget::stderr(), true)
    }

    fn on(target: ProgressDrawTarget, on_stderr: bool) -> Self {
        let spinner = (!target.is_hidden()).then(|| {
            let style = indicatif::ProgressStyle::with_template("{spinner} {elapsed} {msg}");
            let spinner = ProgressBar::with_draw_target(None, target);
            spinner.set_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_spinner()));
            spinner.enable_steady_tick(Duration::from_millis(120));
            spinner
        });
        Self { on_stderr, spinner, last: String::new() }
    }

    pub fn show(&mut self, line: &str) -> Result<()> {
        match &self.spinner {
            Some(spinner) => spinner.set_message(printable(line, 500)),
            None if self.last == line => {}
            None if self.on_stderr => output::note(&printable(line, 500)),
            None => output::say(line)?,
        }
        line.clone_into(&mut self.last);
        Ok(())
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.spinner.iter().for_each(ProgressBar::finish_and_clear);
    }
}
