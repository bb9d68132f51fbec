//! The table of results. Each row is printed and saved as soon as it is known.

use std::{
    fmt,
    fs::{self, File},
    io::Write,
    path::PathBuf,
};

use crate::{output, samples::Samples, size::sized};

pub struct Results(PathBuf);

#[derive(Clone, Copy)]
pub enum Target {
    AtMost(f64),
    AtLeast(f64),
}

impl Target {
    fn is_met_by(self, value: f64) -> bool {
        match self {
            Self::AtMost(limit) => value <= limit,
            Self::AtLeast(limit) => value >= limit,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AtMost(limit) => write!(f, "≤ {limit}"),
            Self::AtLeast(limit) => write!(f, "≥ {limit}"),
        }
    }
}

impl Results {
    pub fn new() -> Self {
        let (results, caution) = (Self::resume(), sized("", "A small run: these figures mean nothing.\n\n"));
        let heading = "| Figure | Median (least–most; rounds) | Target | |\n|---|---|---|---|\n";
        fs::write(&results.0, format!("{caution}{heading}")).unwrap();
        results
    }

    /// The table that another process began.
    pub fn resume() -> Self {
        Self(output("results.md"))
    }

    pub fn figure(&self, name: &str, samples: &Samples) {
        self.row(format!("| {name} | {samples} | | |"));
    }

    pub fn against(&self, name: &str, samples: &Samples, target: Target) {
        let verdict = if target.is_met_by(samples.median()) { "met" } else { "**missed**" };
        self.row(format!("| **{name}** | **{samples}** | {target} | {verdict} |"));
    }

    /// For a figure whose rounds spread wider than the target's margin: all of the interval must be on one side.
    pub fn against_with_interval(&self, name: &str, samples: &Samples, target: Target) {
        let interval = samples.interval();
        let verdict = match interval.map(|(low, high)| (target.is_met_by(low), target.is_met_by(high))) {
            Some((true, true)) => "met",
            Some((false, false)) => "**missed**",
            _ => "**could not be told**",
        };
        let interval = interval.map_or("too few rounds for an interval".to_owned(), |(low, high)| {
            format!("95% interval of the median {low:.3}–{high:.3}")
        });
        self.row(format!("| **{name}** | **{samples}**, {interval} | {target} | {verdict} |"));
    }

    pub fn failed(&self, part: &str) {
        self.row(format!("| **The part `{part}`** | | | **failed** |"));
    }

    pub fn table(&self) -> String {
        fs::read_to_string(&self.0).unwrap()
    }

    fn row(&self, row: String) {
        eprintln!("{row}");
        writeln!(File::options().append(true).open(&self.0).unwrap(), "{row}").unwrap();
    }
}
