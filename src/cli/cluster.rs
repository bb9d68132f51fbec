//! Which cluster a command talks to, and how its result names that cluster.

use std::{fmt, path::PathBuf};

use anyhow::Result;
use serde::Serialize;

use super::program;
use crate::{
    api::{Client, kubeconfig, names::GUARD},
    observe::survey::Surveyor,
    policy::suggest::Suggest,
    serve::flags::{DiscoveryFlags, values},
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig file. Without it: KUBECONFIG, ~/.kube/config, then the pod's service account
    #[arg(long, global = true, env = "SKEW_GUARD_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use
    #[arg(long, global = true, env = "SKEW_GUARD_CONTEXT", value_name = "NAME")]
    pub context: Option<String>,

    /// The namespace that the guard is installed in
    #[arg(short, long, global = true, env = "SKEW_GUARD_NAMESPACE", value_name = "NAME", default_value = GUARD, value_parser = values::namespace)]
    pub namespace: String,
}

pub struct Cluster {
    pub client: Client,
    pub namespace: String,
    pub identity: Identity,
    pub suggest: Suggest,
}

/// A pod's service account has no context, and an unusable kubeconfig gives no server.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Identity {
    pub context: Option<String>,
    pub server: Option<String>,
}

impl ClusterFlags {
    /// Fills `identity` as far as it gets, so that a failure can name its cluster too.
    pub async fn connect(&self, identity: &mut Identity) -> Result<Cluster> {
        identity.context.clone_from(&self.context);
        let config = kubeconfig::load(self.kubeconfig.clone(), self.context.clone()).await?;
        identity.server = Some(config.cluster_url.to_string().trim_end_matches('/').to_owned());
        let (namespace, identity) = (self.namespace.clone(), identity.clone());
        Ok(Cluster { client: Client::new(config)?, namespace, identity, suggest: self.suggest() })
    }

    fn suggest(&self) -> Suggest {
        let kubeconfig = self.kubeconfig.iter().map(|path| ("--kubeconfig", path.display().to_string()));
        let flags = kubeconfig.chain(self.context.iter().map(|context| ("--context", context.clone())));
        Suggest {
            program: program(),
            cluster_flags: flags.flat_map(|(flag, value)| [flag.to_owned(), value]).collect(),
            namespace: Some(self.namespace.clone()).filter(|namespace| namespace != GUARD),
        }
    }
}

impl Cluster {
    pub fn surveyor(&self, discovery: DiscoveryFlags) -> Surveyor<'_> {
        Surveyor::new(&self.client, &self.namespace, discovery)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.context, &self.server) {
            (Some(context), Some(server)) => write!(f, "{context} ({server})"),
            (Some(only), None) | (None, Some(only)) => f.write_str(only),
            (None, None) => f.write_str("unknown"),
        }
    }
}
