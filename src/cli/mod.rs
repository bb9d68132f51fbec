//! The command line.

mod commands;
mod output;
#[cfg(test)]
mod reference;

use std::{env, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand, error::ErrorKind};

use crate::{
    api::{Client, kubeconfig, names::GUARD},
    observe::survey::Surveyor,
    serve::{
        self,
        flags::{DiscoveryFlags, ServeFlags, values},
        logging, tls,
    },
    text::printable,
};
use commands::{check, completions, explain, manifests, pause, status, uninstall, wait};

const COULD_NOT_TELL: u8 = 2;

/// Holds nodes whose kubelet is outside the version skew policy until the control plane catches up.
#[derive(Parser)]
#[command(name = GUARD, version, max_term_width = 110, after_help = "\
Exit status: 0 fine, 1 the answer is no, 2 could not tell or wrong usage.

Examples:
  kube-skew-guard status
  kube-skew-guard check --to 1.34
  kube-skew-guard explain i-0123456789abcdef0")]
struct Cli {
    #[command(subcommand)]
    command: Command,

    #[command(flatten)]
    cluster: ClusterFlags,
}

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
struct ClusterFlags {
    /// The kubeconfig file. Without it: KUBECONFIG, ~/.kube/config, then the pod's service account
    #[arg(long, global = true, env = "SKEW_GUARD_KUBECONFIG", value_name = "FILE")]
    kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, global = true, env = "SKEW_GUARD_CONTEXT", value_name = "NAME")]
    context: Option<String>,

    /// The namespace that the guard is installed in
    #[arg(short, long, global = true, env = "SKEW_GUARD_NAMESPACE", value_name = "NAME", default_value = GUARD, value_parser = values::namespace)]
    namespace: String,
}

#[derive(Subcommand)]
enum Command {
    Status(status::Flags),
    Wait(wait::Flags),
    Check(check::Flags),
    Explain(explain::Flags),
    Pause(pause::Flags),
    /// End a pause now
    #[command(after_help = "Example:\n  kube-skew-guard resume")]
    Resume(output::Format),
    Manifests(manifests::Flags),
    /// Run the webhooks and the controller
    #[command(after_help = "Example:\n  kube-skew-guard serve --reject-selector karpenter.sh/nodepool")]
    Serve(Box<ServeFlags>),
    /// Remove the guard and every mark that it made. Safe to repeat
    #[command(after_help = "Example:\n  kube-skew-guard uninstall")]
    Uninstall,
    /// Print shell completions
    #[command(after_help = "Example:\n  source <(kube-skew-guard completions bash)")]
    Completions {
        /// The shell to complete for
        #[arg(ignore_case = true)]
        shell: clap_complete::Shell,
    },
}

/// What a command found out. An error stands for "could not tell".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Answer {
    Yes,
    No,
}

struct Cluster {
    client: Client,
    namespace: String,
}

impl Answer {
    fn yes_if(condition: bool) -> Self {
        if condition { Self::Yes } else { Self::No }
    }
}

impl Cluster {
    fn surveyor(&self, discovery: DiscoveryFlags) -> Surveyor<'_> {
        Surveyor::new(&self.client, &self.namespace, discovery)
    }
}

impl ClusterFlags {
    async fn connect(self) -> Result<Cluster> {
        let config = kubeconfig::load(self.kubeconfig, self.context).await?;
        Ok(Cluster { client: Client::new(config)?, namespace: self.namespace })
    }
}

pub fn main() -> ExitCode {
    let outcome = parse().and_then(|cli| {
        _ = tls::provider().install_default();
        // One thread: a review takes microseconds, and waking a second would cost more than it does.
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let outcome = runtime.block_on(run(cli));
        // A name look-up that hangs must not keep the process.
        runtime.shutdown_background();
        outcome
    });
    match outcome {
        Ok(Answer::Yes) => ExitCode::SUCCESS,
        Ok(Answer::No) => ExitCode::FAILURE,
        Err(error) => {
            output::note(&format!("error: {}", printable(&format!("{error:#}"), 2000)));
            ExitCode::from(COULD_NOT_TELL)
        }
    }
}

fn parse() -> Result<Cli> {
    let as_plugin = env::args_os().next().is_some_and(|program| PathBuf::from(program).ends_with("kubectl-skew"));
    let command = Cli::command().bin_name(if as_plugin { "kubectl skew" } else { GUARD });
    match command.try_get_matches().and_then(|matches| Cli::from_arg_matches(&matches)) {
        Ok(cli) => Ok(cli),
        // The message says it all; a usage text would only bury it.
        Err(error) if error.kind() == ErrorKind::ValueValidation => {
            let message = error.to_string();
            let message = message.rsplit_once("\n\n").map_or(message.as_str(), |(message, _hint)| message);
            anyhow::bail!("{}", message.trim_start_matches("error: "))
        }
        Err(error) => error.exit(),
    }
}

async fn run(Cli { command, cluster }: Cli) -> Result<Answer> {
    match command {
        Command::Status(flags) => status::run(&cluster.connect().await?, flags).await,
        Command::Wait(flags) => wait::run(&cluster.connect().await?, flags).await,
        Command::Check(flags) => check::run(&cluster.connect().await?, flags).await,
        Command::Explain(flags) => explain::run(&cluster.connect().await?, flags).await,
        Command::Pause(flags) => pause::pause(&cluster.connect().await?, flags).await,
        Command::Resume(format) => pause::resume(&cluster.connect().await?, format).await,
        Command::Manifests(flags) => manifests::run(cluster, flags).await,
        Command::Uninstall => uninstall::run(&cluster.connect().await?).await,
        Command::Serve(flags) => {
            let Cluster { client, namespace } = cluster.connect().await?;
            logging::init(flags.log_format, flags.log_level);
            serve::run(client, namespace, *flags).await?;
            Ok(Answer::Yes)
        }
        Command::Completions { shell } => completions::run(Cli::command(), shell),
    }
}
