//! A command's result in the form that was asked for. Each names its cluster, and a failure is a result too.

use anyhow::Result;
use serde::Serialize;

use super::{Page, note, print, some_of};
use crate::{
    cli::{Answer, Cluster, Identity},
    text::printable,
};

#[derive(Clone, Copy, Debug, Default, clap::Args)]
pub struct Format {
    /// The form of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text", ignore_case = true)]
    output: OutputKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
enum OutputKind {
    #[default]
    Text,
    Wide,
    Json,
    Yaml,
}

/// What a command found, why it could not tell, or both.
#[derive(Serialize)]
pub struct Outcome<T> {
    pub cluster: Identity,
    #[serde(flatten)]
    pub report: Option<T>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip)]
    pub answer: Answer,
}

impl<T> Outcome<T> {
    pub fn new(cluster: &Identity, report: Option<T>, answer: Result<Answer>) -> Self {
        let error = answer.as_ref().err().map(|error| printable(&format!("{error:#}"), 2000));
        Self { cluster: cluster.clone(), report, error, answer: answer.unwrap_or(Answer::CouldNotTell) }
    }
}

impl Format {
    /// JSON or YAML, so standard output must hold nothing else.
    pub fn is_data(self) -> bool {
        matches!(self.output, OutputKind::Json | OutputKind::Yaml)
    }

    pub fn is_wide(self) -> bool {
        self.output == OutputKind::Wide
    }

    /// All of them under `-o wide`.
    pub fn names(self, names: &[String]) -> String {
        if self.is_wide() { names.join(", ") } else { some_of(names) }
    }

    /// Prints a command's one result. An error in `answer` goes with the report, which says what could be seen.
    pub fn conclude<T: Serialize>(
        self,
        cluster: &Cluster,
        report: T,
        answer: Result<Answer>,
        as_text: impl FnOnce(&T) -> Page,
    ) -> Result<Answer> {
        self.show(&Outcome::new(&cluster.identity, Some(report), answer), as_text)
    }

    pub fn show<T: Serialize>(self, outcome: &Outcome<T>, as_text: impl FnOnce(&T) -> Page) -> Result<Answer> {
        print(&self.render(outcome, |outcome| outcome.page(as_text))?)?;
        if let Some(error) = &outcome.error {
            // With no report, nothing else would say which cluster this was.
            let is_unnamed = outcome.report.is_none() && !self.is_data() && outcome.cluster.server.is_some();
            let cluster = is_unnamed.then(|| format!(" [cluster: {}]", printable(&outcome.cluster.to_string(), 500)));
            note(&format!("error: {error}{}", cluster.unwrap_or_default()));
        }
        Ok(outcome.answer)
    }

    /// As one of several results that follow each other.
    pub fn render_in_stream<T: Serialize>(self, value: &T, as_text: impl FnOnce(&T) -> Page) -> Result<String> {
        let separator = if self.output == OutputKind::Yaml { "---\n" } else { "" };
        Ok(format!("{separator}{}", self.render(value, as_text)?))
    }

    pub fn render<T: Serialize>(self, value: &T, as_text: impl FnOnce(&T) -> Page) -> Result<String> {
        Ok(match self.output {
            OutputKind::Text | OutputKind::Wide => as_text(value).0,
            OutputKind::Json => serde_json::to_string_pretty(value)? + "\n",
            OutputKind::Yaml => serde_saphyr::to_string(value)?,
        })
    }
}

impl<T> Outcome<T> {
    /// The cluster comes last, so that the first line is the answer.
    pub fn page(&self, as_text: impl FnOnce(&T) -> Page) -> Page {
        let Some(mut page) = self.report.as_ref().map(as_text) else { return Page::default() };
        page.gap();
        page.line(format!("Cluster: {}", self.cluster));
        page
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn yaml_says_what_json_says_and_a_version_stays_a_string() {
        let cluster = Identity { context: Some("no".into()), server: Some("https://[::1]:6443".into()) };
        let outcome = Outcome::new(&cluster, Some(json!({ "to": "1.30" })), Err(anyhow::anyhow!("a: #b")));
        let render = |output| Format { output }.render(&outcome, |_| Page::default()).unwrap();
        let expected =
            json!({ "cluster": { "context": "no", "server": "https://[::1]:6443" }, "to": "1.30", "error": "a: #b" });
        assert_eq!(serde_json::from_str::<Value>(&render(OutputKind::Json)).unwrap(), expected);
        assert_eq!(serde_saphyr::from_str::<Value>(&render(OutputKind::Yaml)).unwrap(), expected);
        assert!(render(OutputKind::Yaml).contains("context: \"no\""), "kubectl's YAML reads a bare no as false");
    }
}
