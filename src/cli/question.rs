//! The flags that `status`, `check` and `explain` share: how they look at a cluster, and how they answer.

use super::{Cluster, finding::Strictness, output::Format, suggest::Suggest, survey::Surveyor};
use crate::serve::flags::{DiscoveryFlags, values};

#[derive(clap::Args)]
pub struct Question {
    #[command(flatten)]
    pub strictness: Strictness,

    #[command(flatten)]
    pub format: Format,

    /// The Node label that names its pool, in place of the guard's own --pool-label or the labels that it knows
    #[arg(long, env = "SKEW_GUARD_POOL_LABEL", value_name = "KEY", value_parser = values::label_key)]
    pool_label: Option<String>,

    #[command(flatten)]
    pub discovery: DiscoveryFlags,
}

impl Question {
    pub fn surveyor<'a>(&self, cluster: &'a Cluster) -> Surveyor<'a> {
        let mut surveyor = Surveyor::new(&cluster.client, &cluster.namespace, self.discovery.clone());
        surveyor.pool_label.clone_from(&self.pool_label);
        surveyor
    }

    /// Suggestions that look at the cluster as this command does.
    pub fn suggest(&self, cluster: &Cluster) -> Suggest {
        let (apiservers, pool_label) = (self.discovery.apiserver.clone(), self.pool_label.clone());
        Suggest { apiservers, pool_label, ..cluster.suggest.clone() }
    }
}
