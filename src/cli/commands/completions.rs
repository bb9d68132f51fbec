//! `completions`: a script for the user's shell, which calls back here, since contexts and node names keep changing.

use std::{collections::BTreeSet, env, ffi::OsString, path::Path, time::Duration};

use anyhow::{Context, Result};
use clap::{Command, CommandFactory, FromArgMatches};
use clap_complete::{ArgValueCandidates, CompleteEnv, CompletionCandidate, Shell, engine, env::Shells};

use crate::{
    api::{kubeconfig::Source, names::GUARD},
    cli,
    cli::{Answer, Cli, ClusterFlags, Identity, output, survey::inventory},
    policy::settings::Policy,
};

/// Set by the script, to the name of the shell.
const VARIABLE: &str = "SKEW_GUARD_COMPLETE";
/// To complete for the plugin `kubectl-skew`, kubectl runs a program of this name.
const KUBECTL_HELPER: &str = "kubectl_complete-";
/// The last line of an answer to kubectl: do not offer file names as well.
const NO_FILES: &str = ":4";
/// The user is waiting at a prompt.
const DEADLINE: Duration = Duration::from_secs(5);

pub fn run(shell: Shell) -> Result<Answer> {
    let (shells, mut script) = (Shells::builtins(), Vec::new());
    let completer = shells.completer(&shell.to_string()).with_context(|| format!("cannot complete for {shell}"))?;
    completer.write_registration(VARIABLE, GUARD, GUARD, GUARD, &mut script)?;
    output::print(&String::from_utf8(script)?).map(|()| Answer::Yes)
}

/// Answers a shell or kubectl, if that is who is calling.
pub fn answer_if_asked() -> Result<bool> {
    let words: Vec<OsString> = env::args_os().collect();
    let name = words.first().and_then(|program| Path::new(program).file_name()?.to_str());
    if !name.is_some_and(|name| name.starts_with(KUBECTL_HELPER)) {
        let line: Vec<OsString> = words.iter().skip_while(|word| *word != "--").skip(1).cloned().collect();
        let completion = CompleteEnv::with_factory(|| completing(&line)).var(VARIABLE);
        return Ok(completion.try_complete(&words, env::current_dir().ok().as_deref())?);
    }
    let current = words.len() - 1;
    let candidates = engine::complete(&mut completing(&words), words, current, env::current_dir().ok().as_deref());
    let line = |candidate: CompletionCandidate| format!("{}\n", candidate.get_value().to_string_lossy());
    let lines: String = candidates.into_iter().flatten().map(line).collect();
    output::print(&format!("{lines}{NO_FILES}\n")).map(|()| true)
}

/// The command line, able to offer what is in the kubeconfig and the cluster that `line` names so far.
fn completing(line: &[OsString]) -> Command {
    let offering = |names: fn(&ClusterFlags) -> Result<Vec<String>>| {
        let line = line.to_vec();
        // An error at a prompt would only garble it.
        ArgValueCandidates::new(move || {
            let names = cluster_flags(&line).and_then(|flags| names(&flags)).unwrap_or_default();
            names.into_iter().filter(|name| !name.contains(char::is_control)).map(CompletionCandidate::new).collect()
        })
    };
    Cli::command()
        .mut_args(|arg| if arg.get_id() == "context" { arg.add(offering(contexts)) } else { arg })
        .mut_subcommands(|command| {
            let takes_a_node = command.get_name() == "explain";
            command.mut_args(
                |arg| if takes_a_node && arg.is_positional() { arg.add(offering(nodes_and_pools)) } else { arg },
            )
        })
}

fn cluster_flags(line: &[OsString]) -> Result<ClusterFlags> {
    // bash splits `--context=prod` at the sign.
    let words = line.iter().filter(|word| *word != "=");
    Ok(ClusterFlags::from_arg_matches(&Cli::command().ignore_errors(true).try_get_matches_from(words)?)?)
}

fn contexts(flags: &ClusterFlags) -> Result<Vec<String>> {
    Ok(Source::read(flags.kubeconfig.clone())?.contexts())
}

fn nodes_and_pools(flags: &ClusterFlags) -> Result<Vec<String>> {
    let list = async {
        let cluster = flags.connect(&mut Identity::default()).await?;
        let records = inventory::nodes(&cluster.client, &Policy::default()).await?;
        let pools: BTreeSet<String> =
            records.iter().flat_map(|record| &record.node.pool).map(|pool| format!("pool/{pool}")).collect();
        Ok(records.into_iter().map(|record| record.node.name).chain(pools).collect())
    };
    cli::block_on(async { tokio::time::timeout(DEADLINE, list).await? })
}
