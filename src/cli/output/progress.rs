//! Progress: a spinner on a terminal; elsewhere, a line for each change.

use std::{io::IsTerminal, time::Duration};

use anyhow::Result;
use indicatif::{ProgressBar, ProgressDrawTarget};

use super::Format;
use crate::{cli::output, text::printable};

pub struct Progress {
    format: Format,
    spinner: Option<ProgressBar>,
    last: String,
}

impl Progress {
    pub fn new(format: Format) -> Self {
        let spinner = (std::io::stdout().is_terminal() && !format.is_data()).then(|| {
            let style = indicatif::ProgressStyle::with_template("{spinner} {elapsed} {msg}");
            let spinner = ProgressBar::with_draw_target(None, ProgressDrawTarget::stdout());
            spinner.set_style(style.unwrap_or_else(|_| indicatif::ProgressStyle::default_spinner()));
            spinner.enable_steady_tick(Duration::from_millis(120));
            spinner
        });
        Self { format, spinner: spinner.filter(|spinner| !spinner.is_hidden()), last: String::new() }
    }

    pub fn show(&mut self, line: &str) -> Result<()> {
        match &self.spinner {
            Some(spinner) => spinner.set_message(printable(line, 500)),
            None if self.last == line => {}
            None if self.format.is_data() => output::note(&printable(line, 500)),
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
