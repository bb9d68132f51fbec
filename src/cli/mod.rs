//! The command line.

mod cluster;
mod commands;
mod diagnose;
mod finding;
mod fleet;
mod home;
mod output;
mod question;
#[cfg(test)]
mod reference;
mod remedy;
mod strip;
mod suggest;
mod survey;
mod upgrade;

use std::{env, path::Path, process::ExitCode};

use anyhow::{Result, anyhow};
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

use crate::{
    api::names::GUARD,
    serve,
    serve::{flags::ServeFlags, logging, tls},
};
use cluster::{Cluster, ClusterFlags, Identity};
use commands::{check, completions, explain, history, manifests, pause, status, uninstall, wait};
use output::{Format, Outcome, Page};

/// Keeps nodes whose kubelet is outside the version skew policy out of service until the control plane catches up.
#[derive(Parser)]
#[command(name = GUARD, version, max_term_width = 110, after_help = "\
Exit status: 0 fine, 1 the answer is no, 2 could not tell or wrong usage.

Examples:
  kube-skew-guard status
  kube-skew-guard check --all-contexts
  kube-skew-guard explain i-0123456789abcdef0")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Subcommand)]
enum Command {
    Status(status::Flags),
    Wait(wait::Flags),
    Check(check::Flags),
    Explain(explain::Flags),
    History(history::Flags),
    Pause(pause::Flags),
    /// End a pause now
    #[command(after_help = "Example:\n  kube-skew-guard resume")]
    Resume(Format),
    Manifests(manifests::Flags),
    /// Run the webhooks and the controller
    #[command(after_help = "Example:\n  kube-skew-guard serve --reject-selector karpenter.sh/nodepool")]
    Serve(Box<ServeFlags>),
    Uninstall(uninstall::Flags),
    /// Print shell completions
    #[command(after_help = "\
For `kubectl skew`, kubectl's own completion calls a program named kubectl_complete-skew: link that name to this one.

Examples:
  source <(kube-skew-guard completions bash)
  ln -s kube-skew-guard ~/.local/bin/kubectl_complete-skew")]
    Completions {
        /// The shell to complete for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// What a command found out, as its exit status. The worse is the greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Answer {
    Yes = 0,
    No = 1,
    /// What an error comes to once it has been shown.
    CouldNotTell = 2,
}

impl Answer {
    fn yes_if(condition: bool) -> Self {
        if condition { Self::Yes } else { Self::No }
    }
}

pub fn main() -> ExitCode {
    let mut identity = Identity::default();
    let answer = completions::answer_if_asked()
        .and_then(|answered| if answered { Ok(Answer::Yes) } else { block_on(run(parse()?, &mut identity)) });
    let answer = answer.unwrap_or_else(|error| {
        let failure = Outcome::<()>::new(&identity, None, Err(error));
        // If standard output is what failed, standard error is still there.
        let show = |format: Format| format.show(&failure, |()| Page::default());
        show(format_asked_for()).or_else(|_| show(Format::default())).unwrap_or(Answer::CouldNotTell)
    });
    ExitCode::from(answer as u8)
}

fn block_on<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    _ = tls::provider().install_default();
    // One thread: a review takes microseconds, and waking a second would cost more than it does.
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let result = runtime.block_on(work);
    // A name look-up that hangs must not keep the process.
    runtime.shutdown_background();
    result
}

/// The words that the user typed to run this.
fn program() -> Vec<String> {
    let called = env::args_os().next().unwrap_or_else(|| GUARD.into()).to_string_lossy().into_owned();
    match Path::new(&called).file_name().and_then(|name| name.to_str()?.strip_prefix("kubectl-")) {
        Some(plugin) => ["kubectl"].into_iter().chain(plugin.split('-')).map(|word| word.replace('_', "-")).collect(),
        None => vec![called],
    }
}

fn parse() -> Result<Cli> {
    let program = program().join(" ");
    let mut command = Cli::command().bin_name(program.rsplit('/').next().unwrap_or(GUARD));
    let matches = command.try_get_matches_from_mut(env::args_os());
    if let Ok(Some(("serve", given))) = matches.as_ref().map(clap::ArgMatches::subcommand)
        && let Some(serve) = command.find_subcommand("serve")
    {
        serve::flags::variables::ensure_all_are_read(serve, given)?;
    }
    matches.and_then(|matches| Cli::from_arg_matches(&matches)).map_err(|error| {
        if !error.use_stderr() || (error.kind() != ErrorKind::ValueValidation && !format_asked_for().is_data()) {
            error.exit();
        }
        // The message says it all; a usage text would only bury it.
        let message = error.to_string();
        let message = message.rsplit_once("\n\n").map_or(message.as_str(), |(message, _hint)| message);
        anyhow!("{}", message.split("\n\nUsage:").next().unwrap_or(message).trim_start_matches("error: "))
    })
}

/// Read apart from the rest of the line, which may be what is wrong.
fn format_asked_for() -> Format {
    let from_flag = env::args_os()
        .skip_while(|word| !["-o", "--output"].iter().any(|flag| word.to_string_lossy().starts_with(flag)));
    let parser =
        <Format as clap::Args>::augment_args(clap::Command::new(GUARD).no_binary_name(true).ignore_errors(true));
    parser.try_get_matches_from(from_flag).and_then(|matches| Format::from_arg_matches(&matches)).unwrap_or_default()
}

async fn run(Cli { command, cluster }: Cli, identity: &mut Identity) -> Result<Answer> {
    match command {
        Command::Status(flags) => status::run(&cluster, identity, flags).await,
        Command::Wait(flags) => wait::run(&cluster.connect(identity).await?, flags).await,
        Command::Check(flags) => check::run(&cluster, identity, flags).await,
        Command::Explain(flags) => explain::run(&cluster.connect(identity).await?, flags).await,
        Command::History(flags) => history::run(&cluster.connect(identity).await?, flags).await,
        Command::Pause(flags) => pause::pause(&cluster.connect(identity).await?, flags).await,
        Command::Resume(format) => pause::resume(&cluster.connect(identity).await?, format).await,
        Command::Manifests(flags) => manifests::run(cluster, flags).await,
        Command::Uninstall(flags) => uninstall::run(&cluster.connect(identity).await?, flags).await,
        Command::Serve(flags) => {
            let client = cluster.client_for_serve().await?;
            logging::init(flags.log_format, flags.log_level);
            serve::run(client, cluster.namespace, *flags).await?;
            Ok(Answer::Yes)
        }
        Command::Completions { shell } => completions::run(shell),
    }
}
