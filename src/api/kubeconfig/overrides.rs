//! kubectl's connection flags, which take the place of what a kubeconfig says, or of the whole file.

use clap::builder::BoolishValueParser;
use kube::config::{AuthInfo, Cluster};

#[derive(Clone, Default, PartialEq, clap::Args)]
pub struct Overrides {
    /// The kubeconfig cluster to use, instead of the context's
    #[arg(long, global = true, env = "SKEW_GUARD_CLUSTER", value_name = "NAME", value_parser = given)]
    pub(super) cluster: Option<String>,

    /// The kubeconfig user to use, instead of the context's
    #[arg(long, global = true, env = "SKEW_GUARD_USER", value_name = "NAME", value_parser = given)]
    pub(super) user: Option<String>,

    /// The address of the Kubernetes API. With it, no kubeconfig is needed
    #[arg(short, long, global = true, env = "SKEW_GUARD_SERVER", hide_env_values = true, value_name = "URL", value_parser = given)]
    pub(super) server: Option<String>,

    /// The PEM certificates to verify the server against
    #[arg(long, global = true, env = "SKEW_GUARD_CERTIFICATE_AUTHORITY", value_name = "FILE", value_parser = given)]
    certificate_authority: Option<String>,

    /// The name to expect in the server's certificate, if not its host's
    #[arg(long, global = true, env = "SKEW_GUARD_TLS_SERVER_NAME", value_name = "NAME", value_parser = given)]
    tls_server_name: Option<String>,

    /// Do not verify the server's certificate. The apiservers' own addresses are then not asked
    #[arg(
        long, global = true, env = "SKEW_GUARD_INSECURE_SKIP_TLS_VERIFY", value_name = "BOOL",
        num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_parser = BoolishValueParser::new(), hide_possible_values = true
    )]
    insecure_skip_tls_verify: Option<bool>,

    /// A bearer token. Other users of this machine can see a flag, so prefer the variable
    #[arg(long, global = true, env = "SKEW_GUARD_TOKEN", hide_env_values = true, value_name = "TOKEN", value_parser = given)]
    token: Option<String>,

    /// A PEM client certificate
    #[arg(long, global = true, env = "SKEW_GUARD_CLIENT_CERTIFICATE", value_name = "FILE", value_parser = given)]
    client_certificate: Option<String>,

    /// The PEM key for --client-certificate
    #[arg(long, global = true, env = "SKEW_GUARD_CLIENT_KEY", value_name = "FILE", value_parser = given)]
    client_key: Option<String>,
}

impl Overrides {
    pub fn has_token(&self) -> bool {
        self.token.is_some()
    }

    /// The flags as words of a command line, without the token or a password in the server's URL.
    pub fn without_secrets(&self) -> Vec<String> {
        let flags = [
            ("--cluster", &self.cluster),
            ("--user", &self.user),
            ("--server", &self.server.as_deref().map(super::without_password)),
            ("--certificate-authority", &self.certificate_authority),
            ("--tls-server-name", &self.tls_server_name),
            ("--client-certificate", &self.client_certificate),
            ("--client-key", &self.client_key),
        ];
        let words = flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value.clone()?])).flatten();
        words.chain(self.skips_verification().then(|| "--insecure-skip-tls-verify".to_owned())).collect()
    }

    /// Whether they say nothing that a pod's own cluster and service account would leave unread.
    pub(super) fn are_only_credentials(&self) -> bool {
        *self
            == Self {
                token: self.token.clone(),
                client_certificate: self.client_certificate.clone(),
                client_key: self.client_key.clone(),
                ..Self::default()
            }
    }

    pub(super) fn apply_to_cluster(&self, cluster: &mut Cluster) {
        // The kubeconfig's TLS name belongs to the kubeconfig's server.
        if self.server.is_some() || self.tls_server_name.is_some() {
            cluster.tls_server_name.clone_from(&self.tls_server_name);
        }
        if self.server.is_some() {
            cluster.server.clone_from(&self.server);
        }
        if self.certificate_authority.is_some() || self.skips_verification() {
            cluster.certificate_authority.clone_from(&self.certificate_authority);
            cluster.certificate_authority_data = None;
            cluster.insecure_skip_tls_verify = self.insecure_skip_tls_verify;
        }
    }

    pub(super) fn apply_to_user(&self, user: &mut AuthInfo) {
        if let Some(token) = &self.token {
            user.token = Some(token.clone().into());
            user.token_file = None;
            user.auth_provider = None;
        }
        if self.client_certificate.is_some() {
            user.client_certificate.clone_from(&self.client_certificate);
            user.client_certificate_data = None;
        }
        if self.client_key.is_some() {
            user.client_key.clone_from(&self.client_key);
            user.client_key_data = None;
        }
    }

    pub(super) fn contradiction(&self) -> Option<&'static str> {
        (self.certificate_authority.is_some() && self.skips_verification())
            .then_some("give --certificate-authority or --insecure-skip-tls-verify, not both")
    }

    fn skips_verification(&self) -> bool {
        self.insecure_skip_tls_verify == Some(true)
    }
}

/// A script's unset variable would otherwise lead, in silence, to whichever cluster the kubeconfig names.
fn given(text: &str) -> Result<String, &'static str> {
    match text.trim() {
        "" => Err("it is empty; is a variable unset?"),
        text => Ok(text.to_owned()),
    }
}
