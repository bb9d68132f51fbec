//! `completions`: a script for the user's shell.

use anyhow::Result;
use clap_complete::Shell;

use crate::{
    api::names::GUARD,
    cli::{Answer, output},
};

pub fn run(mut command: clap::Command, shell: Shell) -> Result<Answer> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, GUARD, &mut script);
    // For bash, clap_complete 4.6 spells a hyphenated program in two ways, and so never finds a subcommand's flags.
    let script = String::from_utf8(script)?.replace(&GUARD.replace('-', "__subcmd__"), &GUARD.replace('-', "__"));
    output::print(&script).map(|()| Answer::Yes)
}
