//! Finds the cluster as kubectl does.

mod tidy;

use std::{env, path::PathBuf, sync::Arc};

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, ExecAuthCluster, Kubeconfig},
};

use super::{Client, proxy::Proxies};
use crate::text::{first_line, printable};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use kubeconfig {path}: {cause}")]
    Unusable { path: String, cause: String },
    #[error("no cluster to talk to: pass --kubeconfig or set KUBECONFIG")]
    NoCluster,
    #[error("--as-group needs --as")]
    GroupsWithoutUser,
    #[error(transparent)]
    Client(#[from] super::Error),
}

/// The kubeconfig files, merged. With none, it stands for the pod's service account.
#[derive(Clone)]
pub struct Source {
    paths: Vec<PathBuf>,
    merged: Arc<Kubeconfig>,
}

#[derive(Clone, Default)]
pub struct Options {
    pub context: Option<String>,
    pub as_user: Option<String>,
    pub as_groups: Vec<String>,
}

impl Source {
    pub fn read(explicit: Option<PathBuf>) -> Result<Self, Error> {
        let paths = explicit.map_or_else(default_paths, |path| vec![path]);
        let mut merged = Kubeconfig::default();
        for path in &paths {
            merged = tidy::merge_file(merged, path).map_err(|cause| unusable(std::slice::from_ref(path), cause))?;
        }
        Ok(Self { paths, merged: Arc::new(merged) })
    }

    /// Sorted.
    pub fn contexts(&self) -> Vec<String> {
        let names = self.merged.contexts.iter().map(|context| context.name.clone()).filter(|name| !name.is_empty());
        names.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
    }

    /// The context's name and its server, as far as they can be told without connecting.
    pub fn target(&self, context: Option<&str>) -> (Option<String>, Option<String>) {
        let server = self.config(context).ok().map(|(config, _)| shown(&config.cluster_url));
        let written = || self.entries(context).ok()?.0.server.as_deref().map(|server| printable(server, 300));
        (self.context_name(context).map(str::to_owned), server.or_else(written))
    }

    /// A credential plugin runs on a thread of its own, for as long as it takes.
    pub async fn client(&self, options: &Options) -> Result<Client, Error> {
        let (mut config, proxies) = self.config(options.context.as_deref())?;
        let user = &mut config.auth_info;
        user.impersonate = options.as_user.clone().or(user.impersonate.take());
        if !options.as_groups.is_empty() {
            user.impersonate.as_ref().ok_or(Error::GroupsWithoutUser)?;
            user.impersonate_groups = Some(options.as_groups.clone());
        }
        Ok(tokio::task::spawn_blocking(|| Client::connect(config, proxies)).await.map_err(super::Error::setup)??)
    }

    fn config(&self, context: Option<&str>) -> Result<(Config, Proxies), Error> {
        if self.paths.is_empty() {
            // A proxy that is injected into every pod is meant for the way out of the cluster.
            let config = Config::incluster().ok().filter(|_| self.context_name(context).is_none());
            return Ok((config.ok_or(Error::NoCluster)?, Proxies::default()));
        }
        let (cluster, user) = self.entries(context).map_err(|cause| unusable(&self.paths, cause))?;
        let config = config_of(cluster, user).map_err(|cause| unusable(&self.paths, cause))?;
        Ok((config, Proxies::new(cluster.proxy_url.clone(), |name| env::var(name).ok())))
    }

    fn context_name<'a>(&'a self, given: Option<&'a str>) -> Option<&'a str> {
        given.filter(|name| !name.is_empty()).or(self.merged.current_context.as_deref())
    }

    fn entries(&self, context: Option<&str>) -> Result<(&Cluster, AuthInfo), String> {
        let Kubeconfig { contexts, clusters, auth_infos, .. } = &*self.merged;
        let name = self.context_name(context).ok_or("it has no current context; pass --context")?;
        let context = only("context", name, contexts.iter().map(|entry| (&entry.name, &entry.context)))?;
        let context = context.ok_or_else(|| format!("it has no context {name:?}"))?;
        let cluster = only("cluster", &context.cluster, clusters.iter().map(|entry| (&entry.name, &entry.cluster)))?;
        let cluster = cluster.ok_or_else(|| format!("it has no cluster {:?} for context {name:?}", context.cluster))?;
        let users = auth_infos.iter().map(|entry| (&entry.name, &entry.auth_info));
        Ok((cluster, only("user", context.user.as_deref().unwrap_or_default(), users)?.cloned().unwrap_or_default()))
    }
}

fn only<'a, T>(
    kind: &str,
    name: &str,
    entries: impl Iterator<Item = (&'a String, &'a Option<T>)>,
) -> Result<Option<&'a T>, String> {
    let mut found = entries.filter(|(own, _)| *own == name).map(|(_, entry)| entry.as_ref());
    match (found.next(), found.next()) {
        (first, None) => Ok(first.flatten()),
        _ => Err(format!("it has the {kind} {name:?} twice; remove or rename one")),
    }
}

/// `Config::from_custom_kubeconfig` would do, but it fails on a NO_PROXY that Go accepts, and cannot be kept from it.
fn config_of(cluster: &Cluster, mut user: AuthInfo) -> Result<Config, String> {
    let loaded = ExecAuthCluster::try_from(cluster).map_err(|error| first_line(&error))?;
    let authorities = loaded.certificate_authority_data.as_ref().map(pem::parse_many).transpose();
    let authorities = authorities.map_err(|error| format!("the certificate authority is not PEM: {error}"))?;
    let skip_verification = cluster.insecure_skip_tls_verify.unwrap_or_default();
    let server = match cluster.server.as_deref().ok_or("the cluster has no server")?.trim() {
        server if server.contains("://") => server.to_owned(),
        server if authorities.is_some() || skip_verification => format!("https://{server}"),
        // As for `kubectl proxy`. Nobody asked for credentials to go in the clear.
        server => {
            user = AuthInfo::default();
            format!("http://{server}")
        }
    };
    let url = server.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let mut config = Config::new(url.ok_or_else(|| format!("the server {server:?} is not an http(s) URL"))?);
    let certificates = |all: Vec<pem::Pem>| all.into_iter().filter(|block| block.tag() == "CERTIFICATE");
    config.root_cert = authorities.map(|all| certificates(all).map(pem::Pem::into_contents).collect());
    config.accept_invalid_certs = skip_verification;
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(plugin) = &mut user.exec {
        plugin.cluster = Some(loaded);
    }
    config.auth_info = user;
    Ok(config)
}

/// Without a password that it may hold.
fn shown(url: &Uri) -> String {
    let host = url.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default();
    format!("{}://{host}{}", url.scheme_str().unwrap_or_default(), url.path().trim_end_matches('/'))
}

fn unusable(paths: &[PathBuf], cause: String) -> Error {
    let path = paths.iter().map(|path| format!("{path:?}")).collect::<Vec<_>>().join(", ");
    Error::Unusable { path, cause: printable(&cause, 500) }
}

/// kubectl passes over files in KUBECONFIG that do not exist. When none does, that is the error to report.
fn default_paths() -> Vec<PathBuf> {
    let variable = env::var_os("KUBECONFIG").unwrap_or_default();
    let named: Vec<PathBuf> = env::split_paths(&variable).filter(|path| !path.as_os_str().is_empty()).collect();
    if named.is_empty() {
        return env::home_dir()
            .map(|home| home.join(".kube/config"))
            .into_iter()
            .filter(|path| path.exists())
            .collect();
    }
    let existing: Vec<PathBuf> = named.iter().filter(|path| path.exists()).cloned().collect();
    if existing.is_empty() { named } else { existing }
}
