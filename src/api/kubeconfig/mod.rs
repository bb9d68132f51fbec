//! Finds the cluster as kubectl does.
//!
//! kube's own loader takes no flags, fails on a missing file in KUBECONFIG, and sends credentials to an `http://` server.

mod overrides;
mod tidy;

use std::{env, path::PathBuf, sync::Arc};

use http::Uri;
use kube::{
    Config,
    config::{AuthInfo, Cluster, Context, ExecAuthCluster, Kubeconfig},
};
use rustls::RootCertStore;

use super::{Client, proxy::Proxies};
use crate::text::{first_line, printable};
pub use overrides::Overrides;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use kubeconfig {path}: {cause}")]
    Unusable { path: String, cause: String },
    #[error("no cluster to talk to: pass --kubeconfig or --server, or set KUBECONFIG")]
    NoCluster,
    #[error("{0}")]
    Flags(String),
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
    pub overrides: Overrides,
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
    pub fn target(&self, options: &Options) -> (Option<String>, Option<String>) {
        let server = self.config(options).ok().map(|(config, _)| config.cluster_url.to_string());
        let server = server.or_else(|| self.entries(options).ok()?.0.server);
        let shown = server.map(|server| printable(without_password(&server).trim_end_matches('/'), 300));
        // A context's name would be taken for that of the cluster that was asked.
        let leads_elsewhere = options.overrides.server.is_some() || options.overrides.cluster.is_some();
        (self.context_name(options).filter(|_| !leads_elsewhere).map(str::to_owned), shown)
    }

    /// A credential plugin runs on a thread of its own, for as long as it takes.
    pub async fn client(&self, options: &Options) -> Result<Client, Error> {
        let (mut config, proxies) = self.config(options)?;
        let user = &mut config.auth_info;
        user.impersonate = options.as_user.clone().or(user.impersonate.take());
        if !options.as_groups.is_empty() {
            user.impersonate.as_ref().ok_or_else(|| Error::Flags("--as-group needs --as".to_owned()))?;
            user.impersonate_groups = Some(options.as_groups.clone());
        }
        Ok(tokio::task::spawn_blocking(|| Client::connect(config, proxies)).await.map_err(super::Error::setup)??)
    }

    fn config(&self, options: &Options) -> Result<(Config, Proxies), Error> {
        let overrides = &options.overrides;
        if let Some(contradiction) = overrides.contradiction() {
            return Err(Error::Flags(contradiction.to_owned()));
        }
        if self.paths.is_empty() && overrides.server.is_none() {
            let is_meant = self.context_name(options).is_none() && overrides.are_only_credentials();
            let mut config = Config::incluster().ok().filter(|_| is_meant).ok_or(Error::NoCluster)?;
            overrides.apply_to_user(&mut config.auth_info);
            // A proxy that is injected into every pod is meant for the way out of the cluster.
            return Ok((config, Proxies::default()));
        }
        let (cluster, user) = self.entries(options).map_err(|cause| unusable(&self.paths, cause))?;
        let config = config_of(&cluster, user).map_err(|cause| unusable(&self.paths, cause))?;
        Ok((config, Proxies::new(cluster.proxy_url, |name| env::var(name).ok())))
    }

    fn context_name<'a>(&'a self, options: &'a Options) -> Option<&'a str> {
        options.context.as_deref().filter(|name| !name.is_empty()).or(self.merged.current_context.as_deref())
    }

    /// The context's cluster and user, with the flags laid over them.
    fn entries(&self, options: &Options) -> Result<(Cluster, AuthInfo), String> {
        let (Kubeconfig { contexts, clusters, auth_infos, .. }, overrides) = (&*self.merged, &options.overrides);
        let context = match self.context_name(options) {
            Some(name) => only("context", name, contexts.iter().map(|entry| (&entry.name, &entry.context)))?
                .ok_or_else(|| format!("there is no context {name:?}"))?,
            None if overrides.server.is_some() || overrides.cluster.is_some() => &Context::default(),
            None => return Err("it has no current context; pass --context".to_owned()),
        };

        let name = overrides.cluster.as_ref().unwrap_or(&context.cluster);
        let mut cluster = match only("cluster", name, clusters.iter().map(|entry| (&entry.name, &entry.cluster)))? {
            Some(cluster) => cluster.clone(),
            None if overrides.server.is_some() && overrides.cluster.is_none() => Cluster::default(),
            None => return Err(format!("there is no cluster {name:?}")),
        };
        let name = overrides.user.as_deref().or(context.user.as_deref()).unwrap_or_default();
        let mut user = match only("user", name, auth_infos.iter().map(|entry| (&entry.name, &entry.auth_info)))? {
            Some(user) => user.clone(),
            None if overrides.user.is_none() => AuthInfo::default(),
            None => return Err(format!("there is no user {name:?}")),
        };
        overrides.apply_to_cluster(&mut cluster);
        overrides.apply_to_user(&mut user);
        Ok((cluster, user))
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
    let loaded = ExecAuthCluster::try_from(cluster)
        .map_err(|error| format!("cannot read the certificate authority: {}", first_line(&error)))?;
    let authorities = loaded.certificate_authority_data.as_deref().map(readable_certificates).transpose()?;
    let skip_verification = cluster.insecure_skip_tls_verify.unwrap_or_default();
    let server = match cluster.server.as_deref().ok_or("the cluster has no server")?.trim() {
        server if server.contains("://") => server.to_owned(),
        server if authorities.is_some() || skip_verification => format!("https://{server}"),
        // As for `kubectl proxy`.
        server => format!("http://{server}"),
    };
    let url = server.parse::<Uri>().ok().filter(|url| matches!(url.scheme_str(), Some("http" | "https")));
    let url = url.ok_or_else(|| format!("the server {:?} is not an http(s) URL", without_password(&server)))?;
    if url.scheme_str() == Some("http") {
        user = without_credentials(user);
    }
    let mut config = Config::new(url);
    config.root_cert = authorities;
    config.accept_invalid_certs = skip_verification;
    config.disable_compression = cluster.disable_compression.unwrap_or_default();
    config.tls_server_name.clone_from(&cluster.tls_server_name);
    if let Some(plugin) = &mut user.exec {
        plugin.cluster = Some(loaded);
    }
    config.auth_info = user;
    Ok(config)
}

/// What kubectl sends in the clear. Without the impersonation, a proxy would act with its own wider rights.
fn without_credentials(user: AuthInfo) -> AuthInfo {
    let AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, .. } = user;
    AuthInfo { impersonate, impersonate_uid, impersonate_groups, impersonate_user_extra, ..AuthInfo::default() }
}

/// Like Go, this passes over any block of a bundle that is not a certificate that it can read.
fn readable_certificates(bundle: &[u8]) -> Result<Vec<Vec<u8>>, String> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    let text = String::from_utf8_lossy(bundle);
    let blocks = text.split(BEGIN).skip(1).filter_map(|rest| pem::parse(format!("{BEGIN}{rest}")).ok());
    let is_readable = |der: &Vec<u8>| RootCertStore::empty().add(der.as_slice().into()).is_ok();
    let certificates: Vec<_> = blocks.map(pem::Pem::into_contents).filter(is_readable).collect();
    if certificates.is_empty() {
        return Err("the certificate authority holds no readable PEM certificate".to_owned());
    }
    Ok(certificates)
}

fn without_password(server: &str) -> String {
    let (scheme, rest) = server.split_at(server.find("://").map_or(0, |start| start + "://".len()));
    let authority = rest.split('/').next().unwrap_or_default();
    format!("{scheme}{}", &rest[authority.rfind('@').map_or(0, |at| at + 1)..])
}

fn unusable(paths: &[PathBuf], cause: String) -> Error {
    if paths.is_empty() {
        return Error::Flags(printable(&cause, 500));
    }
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
