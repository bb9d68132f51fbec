//! `status --watch`: the whole status again after each change, so that the output is a record of an upgrade.

use std::time::Duration;

use anyhow::Result;
use http::StatusCode;
use jiff::Timestamp;
use serde_json::Value;

use super::Flags;
use crate::cli::{
    Answer, Cluster, output,
    output::{BAD, BOLD, Cell, Outcome, Page},
};

const INTERVAL: Duration = Duration::from_secs(2);
/// Fields that move on while nothing happens.
const CLOCKS: [&str; 4] = ["secondsSinceAnswer", "secondsLeft", "lastSeen", "attempts"];

/// Rides out an outage. It ends when nobody reads it any more, with the last answer.
pub async fn run(cluster: &Cluster, flags: &Flags) -> Result<Answer> {
    let (mut surveyor, mut shown) = (flags.surveyor(cluster), Value::Null);
    loop {
        let outcome = match surveyor.survey_again().await {
            Ok(survey) => {
                let (status, answer) = flags.examine(cluster, survey).await;
                Outcome::new(&cluster.identity, Some(status), answer)
            }
            Err(error) if error.is(StatusCode::UNAUTHORIZED) => return Err(error.into()),
            Err(error) => Outcome::new(&cluster.identity, None, Err(error.into())),
        };
        let state = without_clocks(serde_json::to_value(&outcome)?);
        if state != shown {
            let text = flags.question.format.render_in_stream(&outcome, |outcome| {
                let mut page = Page::of(Cell::styled(BOLD, format!("=== {:.0}", Timestamp::now())));
                page.append(outcome.page(|status| flags.render(status)));
                outcome.error.iter().for_each(|error| page.line(Cell::styled(BAD, format!("error: {error}"))));
                page.gap();
                page
            })?;
            if !output::print_if_read(&text)? {
                return Ok(outcome.answer);
            }
            shown = state;
        }
        tokio::time::sleep(INTERVAL).await;
    }
}

fn without_clocks(value: Value) -> Value {
    match value {
        Value::Array(items) => items.into_iter().map(without_clocks).collect(),
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(name, _)| !CLOCKS.contains(&name.as_str()));
            kept.map(|(name, field)| (name, without_clocks(field))).collect()
        }
        other => other,
    }
}
