//! Runs a kubeconfig's credential plugin. kube keeps a plugin's certificate to itself, and runs the plugin three
//! times for each pool of connections.

use std::{
    io::{IsTerminal, stdin},
    process::{Command, Stdio},
};

use jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;

use super::{Error, credentials::Issued};
use crate::text::printable;

#[derive(Deserialize)]
struct Output {
    status: Status,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Status {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Blocks for as long as the plugin takes, which may include a login in a browser.
pub fn run(plugin: &ExecConfig) -> Result<Issued, Error> {
    let program = plugin.command.as_deref().unwrap_or_default();
    let failed = |why: &str| Error::Setup(format!("the credential plugin {program:?} failed: {}", printable(why, 500)));
    let may_talk = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    let interactive = may_talk && stdin().is_terminal();
    let mut spec = json!({ "interactive": interactive });
    if plugin.provide_cluster_info {
        spec["cluster"] = json!(plugin.cluster);
    }
    let request = json!({ "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec });
    let output = Command::new(program)
        .args(plugin.args.iter().flatten())
        .envs(plugin.env.iter().flatten().filter_map(|variable| variable.get("name").zip(variable.get("value"))))
        .env("KUBERNETES_EXEC_INFO", request.to_string())
        .stdin(if interactive { Stdio::inherit() } else { Stdio::null() })
        .stderr(if may_talk { Stdio::inherit() } else { Stdio::piped() })
        .output()
        .map_err(|error| failed(&format!("{error} {}", plugin.install_hint.as_deref().unwrap_or_default())))?;
    if !output.status.success() {
        return Err(failed(&format!("{} ({})", String::from_utf8_lossy(&output.stderr).trim(), output.status)));
    }
    // The parser's own words could quote a token.
    let Output { status } = serde_saphyr::from_slice(&output.stdout)
        .map_err(|_| failed("its output is not an ExecCredential with a status"))?;
    let given = |value: Option<String>| value.filter(|value| !value.is_empty());
    let (token, pair) = (given(status.token), given(status.client_certificate_data).zip(given(status.client_key_data)));
    if token.is_none() && pair.is_none() {
        return Err(failed("it gave neither a token nor a certificate with its key"));
    }
    Issued::new(token.as_deref(), pair, status.expiration_timestamp)
}
