//! Stops `serve` at a variable that it would ignore. In a pod, no one would notice.

use std::{env, ffi::OsStr};

use clap::{Arg, ArgMatches, Command, parser::ValueSource};

const PREFIX: &str = "SKEW_GUARD_";
/// The repository's scripts have these, and may start a guard.
const OF_THE_SCRIPTS: [&str; 3] = ["SKEW_GUARD_BUILDER", "SKEW_GUARD_TOOLS", "SKEW_GUARD_TOOLS_SOURCE"];

/// Neither shows a value, which may be a token.
#[derive(Debug, thiserror::Error)]
pub enum Ignored {
    #[error("{0:?} is no setting of serve; `serve --help` lists its variables")]
    Unknown(String),
    #[error("{variable} would not take effect, because --{flag} has another value; set only one of them")]
    Overridden { variable: String, flag: String },
}

/// `serve` must have been built, so that it has the flags of every command too.
pub fn ensure_all_are_read(serve: &Command, given: &ArgMatches) -> Result<(), Ignored> {
    for (name, value) in env::vars_os() {
        let variable = name.to_string_lossy().into_owned();
        if !variable.to_ascii_uppercase().starts_with(PREFIX) || OF_THE_SCRIPTS.contains(&variable.as_str()) {
            continue;
        }
        let Some(flag) = serve.get_arguments().find(|flag| flag.get_env() == Some(&name)) else {
            return Err(Ignored::Unknown(variable));
        };
        if overrides(flag, given, &value) {
            return Err(Ignored::Overridden { variable, flag: flag.get_long().unwrap_or_default().to_owned() });
        }
    }
    Ok(())
}

fn overrides(flag: &Arg, given: &ArgMatches, variable: &OsStr) -> bool {
    let id = flag.get_id().as_str();
    let clean = |value: &OsStr| {
        let text = value.to_string_lossy().trim().to_owned();
        if id.ends_with("mode") { text.to_ascii_lowercase() } else { text }
    };
    let values: Vec<String> = given.get_raw(id).into_iter().flatten().map(clean).collect();
    given.value_source(id) == Some(ValueSource::CommandLine) && values.join(",") != clean(variable)
}
