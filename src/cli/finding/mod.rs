//! Something to tell the user. The commands differ only in how much each cause weighs.

mod cause;
mod weighed;

use serde::{Serialize, Serializer, ser::SerializeMap};

use super::remedy::Remedy;
pub use cause::{Cause, Read, Weight};
pub use weighed::{Findings, Strictness, Weighed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub cause: Cause,
    pub subject: Subject,
    pub what: String,
    pub remedy: Option<Remedy>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subject {
    /// Its words are a clause, which gets a label when it is shown.
    Cluster,
    /// The machine, pool or pod that `explain` was asked about. Its words are whole sentences.
    Named,
}

impl Finding {
    pub fn of_cluster(cause: Cause, what: impl Into<String>) -> Self {
        Self { cause, subject: Subject::Cluster, what: what.into(), remedy: None }
    }

    pub fn remark(what: impl Into<String>) -> Self {
        Self::of_cluster(Cause::Remark, what)
    }

    pub fn new(cause: Cause, what: impl Into<String>, remedy: impl Into<Remedy>) -> Self {
        Self { cause, subject: Subject::Named, what: what.into(), remedy: Some(remedy.into()) }
    }

    /// Adds a command to the remedy.
    pub fn run(self, command: String) -> Self {
        Self { remedy: self.remedy.map(|remedy| remedy.run(command)), ..self }
    }
}

/// As `explain` lists it.
impl Serialize for Finding {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Remedy { text, commands, further } = self.remedy.clone().unwrap_or_default();
        let mut fields = serializer.serialize_map(None)?;
        fields.serialize_entry("cause", &self.cause)?;
        fields.serialize_entry("what", &self.what)?;
        fields.serialize_entry("remedy", &text)?;
        fields.serialize_entry("commands", &commands)?;
        fields.serialize_entry("further", &further)?;
        fields.end()
    }
}
