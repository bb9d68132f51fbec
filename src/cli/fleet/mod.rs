//! Several clusters at once: asked side by side, and given the worst exit status.

mod table;

use std::{env, time::Duration};

use anyhow::{Context, Result, bail};
use futures::{StreamExt, stream};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::time::timeout;

use super::{
    Answer, Cluster, ClusterFlags, Identity, output,
    output::{Format, Outcome, progress::Progress, some_of},
};
use crate::{
    api::kubeconfig::{Overrides, Source},
    serve::flags::DiscoveryFlags,
};
use table::table;
pub use table::{Summarized, Summary};

/// Each cluster takes a few dozen connections for a moment.
const AT_ONCE: usize = 50;
/// Enough for that many, and the most that macOS grants.
const OPEN_FILES: u64 = 10_240;
/// A plugin may be waiting for a login in a browser, which must not keep back the other clusters' rows.
const PLUGIN_DEADLINE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, clap::Args)]
pub struct FleetFlags {
    /// Ask every context in the kubeconfig, and print one row for each
    #[arg(long, help_heading = "Cluster")]
    all_contexts: bool,
}

pub struct Fleet<'a> {
    flags: &'a ClusterFlags,
    source: Source,
    contexts: Vec<String>,
}

impl<'a> Fleet<'a> {
    /// `None` when the flags name one cluster.
    pub fn named_by(flags: &'a ClusterFlags, fleet: FleetFlags, discovery: &DiscoveryFlags) -> Result<Option<Self>> {
        // Of a flag that stands both before and after the command's name, clap keeps only the later values.
        let typed = env::args_os().filter(|word| word.to_string_lossy().split('=').next() == Some("--context")).count();
        if typed > flags.context.len() {
            bail!("give every --context on the same side of the command's name");
        }
        if typed > 0 && fleet.all_contexts {
            bail!("give --context or --all-contexts, not both");
        }
        if !fleet.all_contexts && flags.context.len() < 2 {
            return Ok(None);
        }
        if !discovery.apiserver.is_empty() {
            bail!("--apiserver names an apiserver of one cluster, so it cannot go with several contexts");
        }
        if flags.overrides != Overrides::default() {
            bail!("--server, --token and their like are for one cluster, so they cannot go with several contexts");
        }
        let source = Source::read(flags.kubeconfig.clone())?;
        let mut contexts = if fleet.all_contexts { source.contexts() } else { flags.context.clone() };
        contexts.sort();
        contexts.dedup();
        if contexts.is_empty() {
            bail!("--all-contexts found no context in the kubeconfig");
        }
        Ok(Some(Self { flags, source, contexts }))
    }

    pub async fn ask<T: Summarized>(
        &self,
        format: Format,
        examine: impl AsyncFn(&Cluster) -> Result<(T, Result<Answer>)>,
    ) -> Result<Answer> {
        allow_more_connections();
        let ask_one = async |context: &String| {
            let mut identity = Identity::default();
            let connect = timeout(PLUGIN_DEADLINE, self.flags.connect_to(&self.source, Some(context), &mut identity));
            let cluster = connect.await.context("its credential plugin did not finish; log in, and try again");
            match async { examine(&cluster??).await }.await {
                Ok((report, answer)) => Outcome::new(&identity, Some(report), answer),
                Err(error) => Outcome::new(&identity, None, Err(error)),
            }
        };
        let mut answers = stream::iter(&self.contexts).map(ask_one).buffer_unordered(AT_ONCE);
        let (mut outcomes, mut awaited) = (Vec::new(), self.contexts.clone());
        let mut progress = Progress::on_stderr();
        while !awaited.is_empty() {
            let (done, all) = (outcomes.len(), self.contexts.len());
            progress.show(&format!("{done} of {all} clusters done; waiting for {}", some_of(&awaited)))?;
            let Some(outcome) = answers.next().await else { break };
            awaited.retain(|context| Some(context) != outcome.cluster.context.as_ref());
            outcomes.push(outcome);
        }
        drop(progress);
        outcomes.sort_by(|a, b| a.cluster.context.cmp(&b.cluster.context));
        output::print(&format.render(&outcomes, |outcomes| table(outcomes, format))?)?;
        Ok(outcomes.iter().map(|outcome| outcome.answer).max().unwrap_or(Answer::CouldNotTell))
    }
}

/// The soft limit is as low as 256, and a sample that cannot be taken might have shown an old apiserver.
fn allow_more_connections() {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.map_or(OPEN_FILES, |maximum| maximum.min(OPEN_FILES));
    _ = setrlimit(Resource::Nofile, Rlimit { current: current.map(|current| current.max(wanted)), maximum });
}
