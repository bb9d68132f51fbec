//! Printing: tables in kubectl's manner, colour only on a terminal, and no panic on a closed pipe.

mod pool;
pub mod progress;
mod result;

use std::io::{ErrorKind, Write};

use anstyle::{AnsiColor, Style};
use anyhow::{Context, Result};
use tabwriter::TabWriter;

use crate::text::printable;
pub use result::{Format, Outcome};

pub const BOLD: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WARN: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

/// Text under construction. Whatever goes in is made printable, since much of it comes from the cluster.
#[derive(Default)]
pub struct Page(String);

pub struct Cell(String);

impl Cell {
    pub fn styled(style: Style, text: impl AsRef<str>) -> Self {
        Self(format!("{style}{}{style:#}", printable(text.as_ref(), usize::MAX)))
    }
}

impl<T: AsRef<str>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::styled(Style::new(), text)
    }
}

impl Page {
    pub fn of(line: impl Into<Cell>) -> Self {
        let mut page = Self::default();
        page.line(line);
        page
    }

    pub fn line(&mut self, text: impl Into<Cell>) {
        self.indented(0, text);
    }

    pub fn indented(&mut self, spaces: usize, text: impl Into<Cell>) {
        self.0 += &format!("{:spaces$}{}\n", "", text.into().0);
    }

    pub fn append(&mut self, other: Self) {
        self.0 += &other.0;
    }

    /// Begins a new paragraph.
    pub fn gap(&mut self) {
        if !self.0.is_empty() && !self.0.ends_with("\n\n") {
            self.0.push('\n');
        }
    }

    /// A paragraph of its own, or nothing if there are no rows.
    pub fn table<const N: usize>(&mut self, header: Option<[&str; N]>, rows: impl IntoIterator<Item = [Cell; N]>) {
        self.columns([true; N], header, rows);
    }

    /// The same with at most `limit` rows. `flag` is what would show the rest.
    pub fn table_up_to<const N: usize>(&mut self, limit: usize, flag: &str, header: [&str; N], rows: Vec<[Cell; N]>) {
        let more = rows.len().saturating_sub(limit);
        self.table(Some(header), rows.into_iter().take(limit));
        if more > 0 {
            self.line(format!("and {more} more; {flag} shows them all"));
        }
    }

    /// The same without some columns, such as those that only `-o wide` shows.
    pub fn table_without<const N: usize>(
        &mut self,
        hidden: &[&str],
        header: [&str; N],
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) {
        self.columns(header.map(|title| !hidden.contains(&title)), Some(header), rows);
    }

    fn columns<const N: usize>(
        &mut self,
        shown: [bool; N],
        header: Option<[&str; N]>,
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) {
        let mut rows = rows.into_iter().peekable();
        if rows.peek().is_none() {
            return;
        }
        let header = header.map(|titles| titles.map(|title| Cell::styled(BOLD, title)));
        let line = |row: [Cell; N]| {
            let cells = row.into_iter().zip(shown).filter_map(|(cell, shown)| shown.then_some(cell.0));
            cells.collect::<Vec<_>>().join("\t") + "\n"
        };
        let text: String = header.into_iter().chain(rows).map(line).collect();
        let mut table = TabWriter::new(Vec::new()).padding(3).ansi(true);
        // Writing to memory cannot fail.
        _ = table.write_all(text.as_bytes());
        self.gap();
        for line in String::from_utf8_lossy(&table.into_inner().unwrap_or_default()).lines() {
            self.0 += &format!("{}\n", line.trim_end());
        }
    }

    pub fn notes(&mut self, notes: &[String]) {
        if !notes.is_empty() {
            self.gap();
        }
        for note in notes {
            self.line(Cell::styled(WARN, format!("note: {note}")));
        }
    }

    pub fn print(&self) -> Result<()> {
        print(&self.0)
    }

    #[cfg(test)]
    pub fn plain(&self) -> String {
        anstream::adapter::strip_str(&self.0).to_string()
    }
}

/// A reader that has seen enough, such as `head`, is no error: the command finishes, and its exit status stands.
pub fn print(text: &str) -> Result<()> {
    print_if_read(text).map(drop)
}

/// False once the reader has gone.
pub fn print_if_read(text: &str) -> Result<bool> {
    let mut stdout = anstream::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("cannot write the output"),
    }
}

pub fn say(line: impl Into<Cell>) -> Result<()> {
    Page::of(line).print()
}

/// On standard error. If that is closed too, there is no one left to tell.
pub fn note(line: &str) {
    _ = writeln!(std::io::stderr(), "{line}");
}

/// The first few names, and how many more there are.
pub fn some_of(names: &[String]) -> String {
    const SHOWN: usize = 3;
    match names.split_at_checked(SHOWN) {
        Some((shown, rest)) if !rest.is_empty() => format!("{} and {} more", shown.join(", "), rest.len()),
        _ => names.join(", "),
    }
}
