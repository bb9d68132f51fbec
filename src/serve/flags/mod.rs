//! The flags of `serve`, and the settings that they come to.

pub mod values;
pub mod variables;

use std::{net::SocketAddr, path::PathBuf, time::Duration};

use tracing::level_filters::LevelFilter;

use super::logging;
use crate::{
    index::Discovery,
    policy::{
        apiservers::Timing,
        settings::{JoinLimit, Mode, Policy, Selector},
    },
};

#[derive(Clone, Debug, clap::Args)]
pub struct ServeFlags {
    /// Where to serve the webhooks over TLS. 0.0.0.0 takes IPv6 too
    #[arg(long, env = "SKEW_GUARD_LISTEN", value_name = "ADDRESS", default_value = "0.0.0.0:8443", value_parser = values::listen_address)]
    pub listen: SocketAddr,

    /// Where to serve /livez, /readyz and /metrics
    #[arg(long, env = "SKEW_GUARD_ADMIN_LISTEN", value_name = "ADDRESS", default_value = "0.0.0.0:8080", value_parser = values::listen_address)]
    pub admin_listen: SocketAddr,

    #[command(flatten)]
    pub policy: PolicyFlags,

    #[command(flatten)]
    pub discovery: DiscoveryFlags,

    /// Stop checking binds, and ask the apiservers rarely, once they have all run one minor version for this long with nothing held, refused or failing
    #[arg(long, env = "SKEW_GUARD_REST_AFTER", value_name = "DURATION", default_value = "2m", value_parser = values::at_least::<1>)]
    pub rest_after: Duration,

    /// Serve this PEM chain, reloaded when it changes, instead of a self-issued certificate
    #[arg(long, env = "SKEW_GUARD_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,

    /// The PEM key for --tls-cert
    #[arg(long, env = "SKEW_GUARD_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,

    /// Lifetime of a self-issued serving certificate
    #[arg(long, env = "SKEW_GUARD_CERT_LIFETIME", value_name = "DURATION", default_value = "90d", conflicts_with = "tls_cert", value_parser = values::at_least::<15>)]
    pub cert_lifetime: Duration,

    /// Lifetime of the self-issued CA
    #[arg(long, env = "SKEW_GUARD_CA_LIFETIME", value_name = "DURATION", default_value = "3650d", conflicts_with = "tls_cert", value_parser = values::at_least::<30>)]
    pub ca_lifetime: Duration,

    /// How long to keep serving after SIGTERM, while traffic moves to other replicas
    #[arg(long, env = "SKEW_GUARD_SHUTDOWN_DELAY", value_name = "DURATION", default_value = "5s", value_parser = values::duration)]
    pub shutdown_delay: Duration,

    /// The form of log lines
    #[arg(long, env = "SKEW_GUARD_LOG_FORMAT", value_name = "FORMAT", default_value = "json", ignore_case = true)]
    pub log_format: logging::Format,

    /// The least severe level to log: error, warn, info or debug
    #[arg(long, env = "SKEW_GUARD_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

#[derive(Clone, Debug, clap::Args)]
pub struct PolicyFlags {
    /// What to do with a node outside the skew policy: auto, taint, reject or audit. auto refuses new workers and holds running ones
    #[arg(long, env = "SKEW_GUARD_MODE", default_value = "auto", value_parser = values::mode)]
    mode: Mode,

    /// The mode for kubelets that are too old, if it differs from --mode
    #[arg(long, env = "SKEW_GUARD_TOO_OLD_MODE", value_name = "MODE", value_parser = values::mode)]
    too_old_mode: Option<Mode>,

    /// Refuse joins of nodes with these labels, and leave the rest to --mode, where reject then means taint
    #[arg(long, env = "SKEW_GUARD_REJECT_SELECTOR", value_name = "SELECTOR")]
    reject_selector: Option<Selector>,

    /// Never hold nodes with these labels
    #[arg(long, env = "SKEW_GUARD_EXEMPT_SELECTOR", value_name = "SELECTOR")]
    exempt_selector: Option<Selector>,

    /// Allow kubelets only this many minors behind the oldest apiserver
    #[arg(long, env = "SKEW_GUARD_MAX_LAG", value_name = "N", value_parser = values::minors)]
    max_lag: Option<u16>,

    /// Hold no more running nodes while over this share of the workers is outside the skew policy
    #[arg(long, env = "SKEW_GUARD_MAX_HOLD_PERCENT", value_name = "PERCENT", default_value_t = Policy::default().max_hold_percent, value_parser = values::percent)]
    max_hold_percent: u8,

    /// In mode auto, hold this many new workers before refusing the rest, as a count or a percentage of the good workers
    #[arg(long, env = "SKEW_GUARD_MAX_JOIN_HOLDS", value_name = "LIMIT", default_value_t = Policy::default().max_join_holds)]
    max_join_holds: JoinLimit,

    #[arg(long, env = "SKEW_GUARD_TAINT_PREFIX", hide = true, value_parser = values::removed_taint_prefix)]
    taint_prefix: Option<String>,

    /// The Node label that names its pool, in place of the labels that the guard knows
    #[arg(long, env = "SKEW_GUARD_POOL_LABEL", value_name = "KEY", value_parser = values::label_key)]
    pool_label: Option<String>,
}

#[derive(Clone, Debug, clap::Args)]
pub struct DiscoveryFlags {
    /// Also ask this apiserver, which the EndpointSlice does not show. Repeatable
    #[arg(long, env = "SKEW_GUARD_APISERVER", value_name = "URL", value_delimiter = ',', value_parser = values::https_server)]
    pub apiserver: Vec<String>,

    /// How long an old version still counts after its apiserver is upgraded, and how long the view takes to settle
    #[arg(long, env = "SKEW_GUARD_GRACE", value_name = "DURATION", default_value = "30s", value_parser = values::at_least::<1>)]
    pub grace: Duration,

    /// How long an apiserver that has stopped answering still counts
    #[arg(long, env = "SKEW_GUARD_SILENT_LIMIT", value_name = "DURATION", default_value = "2m", value_parser = values::at_least::<1>)]
    silent_limit: Duration,
}

impl From<PolicyFlags> for Policy {
    fn from(flags: PolicyFlags) -> Self {
        Self {
            mode: flags.mode,
            too_old_mode: flags.too_old_mode,
            reject_selector: flags.reject_selector,
            exempt_selector: flags.exempt_selector,
            max_lag: flags.max_lag,
            max_hold_percent: flags.max_hold_percent,
            max_join_holds: flags.max_join_holds,
            pool_label: flags.pool_label,
        }
    }
}

impl From<DiscoveryFlags> for Discovery {
    fn from(DiscoveryFlags { apiserver, grace, silent_limit }: DiscoveryFlags) -> Self {
        Self { timing: Timing { grace, silent_limit }, named: apiserver }
    }
}
