//! Which cluster a command talks to, and how its result names that cluster.

use std::{fmt, path::PathBuf, time::Duration};

use anyhow::{Result, bail};
use serde::Serialize;

use super::program;
use crate::{
    api::{
        Client,
        kubeconfig::{Options, Overrides, Source},
        names::GUARD,
    },
    cli::{home::Home, suggest::Suggest},
    serve::flags::values,
};

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterFlags {
    /// The kubeconfig file. Without it: KUBECONFIG, ~/.kube/config, then the pod's service account
    #[arg(long, global = true, env = "SKEW_GUARD_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig context to use. Repeatable for status and check
    #[arg(long, global = true, env = "SKEW_GUARD_CONTEXT", value_name = "NAME")]
    pub context: Vec<String>,

    /// The namespace that the guard is installed in, for when a command may not read the install to find it
    #[arg(short, long, global = true, env = "SKEW_GUARD_NAMESPACE", value_name = "NAME", default_value = GUARD, value_parser = values::namespace)]
    pub namespace: String,

    /// The user or service account to impersonate
    #[arg(long = "as", global = true, env = "SKEW_GUARD_AS", value_name = "USER", value_parser = account)]
    as_user: Option<String>,

    /// A group to impersonate, with --as. Repeatable
    #[arg(long, global = true, env = "SKEW_GUARD_AS_GROUP", value_name = "GROUP", value_parser = account)]
    as_group: Vec<String>,

    /// How long one request may take. By default, or at 0, a request fails after 5 to 15 s of silence. Not for serve
    #[arg(long, global = true, env = "SKEW_GUARD_REQUEST_TIMEOUT", value_name = "DURATION", value_parser = request_timeout)]
    request_timeout: Option<Duration>,

    #[command(flatten)]
    pub overrides: Overrides,
}

#[derive(Clone)]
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
        let context = self.only_context()?;
        identity.context = context.cloned();
        self.connect_to(&Source::read(self.kubeconfig.clone())?, context, identity).await
    }

    pub async fn connect_to(
        &self,
        source: &Source,
        context: Option<&String>,
        identity: &mut Identity,
    ) -> Result<Cluster> {
        let options = self.options(context);
        (identity.context, identity.server) = source.target(&options);
        let client = source.client(&options).await?;
        Ok(Cluster {
            client: client.for_commands(self.request_timeout.filter(|timeout| !timeout.is_zero())),
            namespace: self.namespace.clone(),
            identity: identity.clone(),
            suggest: self.suggest(context),
        })
    }

    /// The daemon keeps to its own deadlines, and does not wait as a 429 asks.
    pub async fn client_for_serve(&self) -> Result<Client> {
        if self.request_timeout.is_some() {
            bail!("serve takes no --request-timeout: its deadlines follow from those of the apiserver's calls");
        }
        let options = self.options(self.only_context()?);
        Ok(Source::read(self.kubeconfig.clone())?.client(&options).await?)
    }

    fn only_context(&self) -> Result<Option<&String>> {
        if self.context.len() > 1 {
            bail!("only status and check take more than one --context");
        }
        Ok(self.context.first())
    }

    fn options(&self, context: Option<&String>) -> Options {
        Options {
            context: context.cloned(),
            as_user: self.as_user.clone(),
            as_groups: self.as_group.clone(),
            overrides: self.overrides.clone(),
        }
    }

    fn suggest(&self, context: Option<&String>) -> Suggest {
        let kubeconfig = self.kubeconfig.as_ref().map(|path| path.display().to_string());
        let single = [("--kubeconfig", kubeconfig.as_ref()), ("--context", context), ("--as", self.as_user.as_ref())];
        let flags = single.into_iter().chain(self.as_group.iter().map(|group| ("--as-group", Some(group))));
        Suggest {
            program: program(),
            cluster_flags: flags
                .filter_map(|(flag, value)| Some([flag.to_owned(), value?.clone()]))
                .flatten()
                .chain(self.overrides.without_secrets())
                .collect(),
            has_token: self.overrides.has_token(),
            namespace: Some(self.namespace.clone()).filter(|namespace| namespace != GUARD),
            ..Suggest::default()
        }
    }
}

impl Cluster {
    /// The same cluster, with the namespace that the guard was found in.
    pub fn at(&self, home: &Home) -> Self {
        let mut cluster = self.clone();
        cluster.namespace.clone_from(&home.namespace);
        cluster.suggest.namespace = Some(home.namespace.clone()).filter(|namespace| namespace != GUARD);
        cluster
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

/// An empty name would quietly leave the user's own rights in force.
fn account(text: &str) -> Result<String, &'static str> {
    let name = text.trim();
    if name.is_empty() || name.contains(char::is_control) {
        Err("write a name, on one line")
    } else {
        Ok(name.to_owned())
    }
}

/// kubectl takes a bare number for seconds.
fn request_timeout(text: &str) -> Result<Duration, String> {
    text.trim()
        .parse::<u32>()
        .map_or_else(|_| values::duration(text), |seconds| Ok(Duration::from_secs(seconds.into())))
}
