//! A command's findings with their weights. The exit status, the text and the JSON all follow from this list.

use std::fmt;

use anyhow::{Result, bail};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};

use super::{Cause, Finding, Subject, Weight};
use crate::cli::{
    Answer,
    output::{BAD, Cell, Page, WARN},
};

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Strictness {
    /// Also fail on a caution, such as a guard that is paused or not working, an apiserver that is down, or an image with no tag
    #[arg(long)]
    pub strict: bool,

    /// Answer from what could be seen, though some apiservers could not be told apart or a right is missing
    #[arg(long)]
    pub allow_unproven: bool,
}

/// The heaviest come first.
#[derive(Clone, Debug, Default)]
pub struct Findings(Vec<Weighed>);

#[derive(Clone, Debug)]
pub struct Weighed {
    pub finding: Finding,
    pub weight: Weight,
    /// Its weight with no flags.
    plain: Weight,
}

impl Findings {
    pub fn weigh(findings: Vec<Finding>, flags: Strictness, table: impl Fn(&Finding) -> Weight) -> Self {
        let weigh = |finding: Finding| {
            let plain = table(&finding);
            let weight = match plain {
                Weight::CannotTell | Weight::Caution if flags.allow_unproven && finding.cause.can_be_allowed() => {
                    Weight::Note
                }
                Weight::Caution if flags.strict => Weight::No,
                weight => weight,
            };
            Weighed { finding, weight, plain }
        };
        let mut all: Vec<Weighed> = findings.into_iter().map(weigh).collect();
        all.sort_by_key(|one| (one.weight, one.plain, !one.fails() || one.finding.cause.can_be_allowed()));
        Self(all)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Weighed> {
        self.0.iter()
    }

    /// The heaviest of those that stand in the way of a yes.
    pub fn obstacle(&self) -> Option<&Weighed> {
        self.0.first().filter(|first| first.fails())
    }

    pub fn is_yes(&self) -> bool {
        self.obstacle().is_none()
    }

    pub fn answer(&self) -> Result<Answer> {
        match self.obstacle() {
            None => Ok(Answer::Yes),
            Some(first) if first.weight == Weight::No => Ok(Answer::No),
            Some(first) if first.finding.cause.can_be_allowed() => {
                bail!("{first}; to go by what could be seen, pass --allow-unproven")
            }
            Some(first) => bail!("{first}"),
        }
    }

    /// Those that make the answer no with no flags.
    pub fn problems(&self) -> impl Iterator<Item = &Finding> {
        self.iter().filter(|one| one.plain == Weight::No).map(|one| &one.finding)
    }

    pub fn leave_doubt(&self) -> bool {
        self.iter().any(|one| one.weight == Weight::CannotTell)
    }

    pub fn risks(&self) -> Vec<Value> {
        let risks = self.iter().map(|one| &one.finding).filter(|finding| finding.cause.is_risk());
        risks.map(|risk| json!({ "kind": risk.cause, "what": risk.what, "remedy": risk.remedy })).collect()
    }

    pub fn show(&self, page: &mut Page, wanted: impl Fn(&Weighed) -> bool) {
        let mut needs_gap = true;
        for (place, one) in self.iter().enumerate().filter(|(_, one)| wanted(one)) {
            let remedy = one.finding.remedy.as_ref();
            if needs_gap || remedy.is_some() {
                page.gap();
            }
            needs_gap = remedy.is_some();
            page.line(Cell::styled(if one.weight == Weight::No { BAD } else { WARN }, one.to_string()));
            let Some(remedy) = remedy else { continue };
            let mut earlier = self.0[..place].iter().filter_map(|earlier| earlier.finding.remedy.as_ref());
            if one.finding.cause.is_risk() && earlier.any(|earlier| earlier.every_command() == remedy.every_command()) {
                page.indented(2, "The remedy is the one above.");
            } else {
                remedy.show(page);
            }
        }
    }
}

impl Weighed {
    pub fn fails(&self) -> bool {
        self.weight <= Weight::CannotTell
    }

    pub fn passes(&self) -> bool {
        !self.fails()
    }
}

impl fmt::Display for Weighed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Finding { cause, subject, what, .. } = &self.finding;
        let label = match (self.weight, self.plain) {
            _ if *subject == Subject::Named => "",
            _ if cause.is_risk() => "risk: ",
            (Weight::No, Weight::No) => "problem: ",
            (Weight::No, _) => "--strict fails on: ",
            (Weight::CannotTell, _) => "cannot tell: ",
            (Weight::Caution | Weight::Note, _) => "note: ",
        };
        write!(f, "{label}{what}")
    }
}

/// The fields that every result has.
impl Serialize for Findings {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut concerns, mut notes) = (Vec::new(), Vec::new());
        for Finding { cause, what, .. } in self.iter().map(|one| &one.finding).filter(|f| f.subject == Subject::Cluster)
        {
            concerns.extend(cause.concern().map(|kind| json!({ "kind": kind, "message": what })));
            notes.extend((cause.concern().is_some() || *cause == Cause::Remark).then_some(what));
        }
        json!({ "concerns": concerns, "notes": notes }).serialize(serializer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cli::finding::{Cause::*, Read};

    #[test]
    fn the_exit_status_follows_from_the_weights_and_the_two_flags() {
        // With no flag, with --strict, with --allow-unproven, and with both.
        for (causes, expected) in [
            (&[][..], [0, 0, 0, 0]),
            (&[Remark, HoldsPastLimit], [0, 0, 0, 0]),
            (&[Paused], [0, 1, 0, 1]),
            (&[Unproven], [2, 2, 0, 0]),
            (&[Unproven, Paused], [2, 1, 0, 1]),
            (&[Unproven, OutsideWindow], [1, 1, 1, 1]),
            (&[Denied(Read::Components)], [2, 2, 0, 0]),
            (&[Denied(Read::Extra)], [0, 1, 0, 0]),
            (&[Unread(Read::Components)], [2, 2, 2, 2]),
            (&[Denied(Read::Nodes)], [2, 2, 2, 2]),
        ] {
            let status = |(strict, allow_unproven)| {
                let found = causes.iter().map(|cause| Finding::of_cluster(*cause, "")).collect();
                let findings =
                    Findings::weigh(found, Strictness { strict, allow_unproven }, |f| f.cause.usual_weight());
                findings.answer().unwrap_or(Answer::CouldNotTell) as u8
            };
            assert_eq!(
                [(false, false), (true, false), (false, true), (true, true)].map(status),
                expected,
                "{causes:?}"
            );
        }
    }

    #[test]
    fn the_flag_is_suggested_only_where_it_would_help() {
        let error = |causes: &[Cause]| {
            let found = causes.iter().map(|cause| Finding::of_cluster(*cause, "x")).collect();
            let findings = Findings::weigh(found, Strictness::default(), |f| f.cause.usual_weight());
            findings.answer().unwrap_err().to_string()
        };
        assert!(error(&[Unproven]).ends_with("--allow-unproven"));
        assert_eq!(error(&[Unproven, Denied(Read::Nodes)]), "cannot tell: x");
    }
}
