//! Values as people type them. Each fails at render with its cause, or starts the real binary and means what it says.

use std::process::Command;

use super::{all_of, objects, template};
use crate::{
    lab::{
        self,
        api::Api,
        cli::Run,
        guard::binary,
        process::{Process, output_of},
    },
    prelude::*,
};

/// Values, and a part of the policy that the guard must then have.
const STARTS: &[(&str, &str)] = &[
    ("{}", "{mode: auto}"),
    ("{mode: ' Reject ', tooOldMode: AUDIT}", "{mode: reject, tooOldMode: audit}"),
    ("{maxLag: 0, maxJoinHolds: 0, maxHoldPercent: 0}", "{maxLag: 0, maxJoinHolds: '0', maxHoldPercent: 0}"),
    ("{maxLag: '2', maxJoinHolds: 10 %, maxHoldPercent: 25%}", "{maxLag: 2, maxJoinHolds: 10%, maxHoldPercent: 25}"),
    ("rejectSelector: 'pool = a, !example.com/gpu'", "rejectSelector: 'pool = a, !example.com/gpu'"),
    ("exemptSelector: 'pool NotIn (a, b),zone!=,x==1'", "exemptSelector: 'pool NotIn (a, b),zone!=,x==1'"),
    ("exemptSelector: |\r\n  pool=a\r\n", "exemptSelector: pool=a"),
    ("taintPrefix: Example.com/", "taintPrefix: example.com"),
    ("poolLabel: ' example.com/Pool '", "poolLabel: example.com/Pool"),
    ("{grace: 1M30s, silentLimit: 1.5h}", "{}"),
    ("{grace: 1h 30m, silentLimit: 36500 days}", "{}"),
    ("apiservers: ['HTTPS://127.0.0.1:65535/', '[::1]:6443', '127.0.0.2, 127.0.0.3']", "{}"),
    ("{apiservers: [127.0.0.1], extraArgs: [--apiserver=127.0.0.2]}", "{}"),
    ("extraArgs: [--max-lag, '1', --reject-selector=a=b]", "{maxLag: 1, rejectSelector: a=b}"),
    ("extraArgs: [--log-level=DEBUG, --log-format=json, --shutdown-delay=500ms, --rest-after=1w]", "{}"),
    ("extraArgs: [--cert-lifetime=15s, --ca-lifetime=30s]", "{}"),
    ("extraEnv: [{name: SKEW_GUARD_MAX_LAG, value: '1'}, {name: TZ, value: UTC}]", "maxLag: 1"),
    ("{mode: '', extraEnv: [{name: SKEW_GUARD_MODE, value: audit}]}", "mode: audit"),
    ("{mode: audit, extraEnv: [{name: SKEW_GUARD_MODE, value: Audit}]}", "mode: audit"),
    ("rejectSelector: 'pool in (,a)'", "rejectSelector: 'pool in (,a)'"),
    ("extraArgs: [--kubeconfig=/run/lab/nowhere.kubeconfig, --context=lab]", "{}"),
    ("extraEnv: [{name: SKEW_GUARD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}]", "{}"),
    ("resources: {requests: {memory: 0.5Gi}, limits: {memory: 600M}}", "{}"),
    ("prometheusRule: {enabled: true, alertLabels: {team: '{{ $labels.pool }}'}}", "{}"),
];

/// Values, and a part of the error.
const REFUSED: &[(&str, &str)] = &[
    ("mode: evict", "mode must be auto, taint, reject or audit"),
    ("tooOldMode: evict", "tooOldMode must be"),
    ("rejectSelector: 'pool: workers'", "rejectSelector must be a label selector"),
    ("rejectSelector: {pool: workers}", "rejectSelector"),
    ("rejectSelector: 'pool=a,'", "rejectSelector must be"),
    ("rejectSelector: pool=a zone=b", "rejectSelector must be"),
    ("rejectSelector: pool=gpu-*", "rejectSelector must be"),
    ("exemptSelector: pool in a,b", "exemptSelector must be"),
    ("exemptSelector: pool in ()", "exemptSelector must be"),
    ("exemptSelector: Example.com/pool", "exemptSelector must be"),
    ("exemptSelector: pool=\"a\"", "exemptSelector must be"),
    ("poolLabel: pool=a", "poolLabel must be a label's key"),
    ("maxLag: 1.5", "maxLag must be"),
    ("maxJoinHolds: -1", "maxJoinHolds must be"),
    ("maxJoinHolds: 150%", "maxJoinHolds must be"),
    ("maxHoldPercent: 0.5", "maxHoldPercent must be"),
    ("maxHoldPercent: '150'", "maxHoldPercent must be"),
    ("taintPrefix: example.com/skew", "taintPrefix must be a DNS name"),
    ("grace: 30", "grace must be a duration with its unit"),
    ("grace: 500ms", "from 1s to 100 years"),
    ("grace: 30s1m", "grace must be"),
    ("grace: 1.5h30m", "grace must be"),
    ("silentLimit: 0s", "silentLimit must be"),
    ("silentLimit: 36501d", "silentLimit must be"),
    ("apiservers: ['https://127.0.0.1:6443/version']", "with no path"),
    ("apiservers: ['https://127.0.0.1:65536']", "apiservers must be"),
    ("apiservers: ['https://::1']", "in brackets"),
    ("apiservers: ['http://127.0.0.1']", "apiservers must be"),
    ("extraArgs: [--mode=audit]", "--mode is already \"auto\", from mode"),
    ("extraArgs: ['--listen=:9443']", "from port"),
    ("extraArgs: [--max-lag=1, --max-lag=2]", "--max-lag is already"),
    ("extraArgs: [--log-level debug]", "must be --FLAG=VALUE"),
    ("extraArgs: [-v=2]", "must be --FLAG=VALUE"),
    ("extraArgs: [--log-level]", "has no value"),
    ("extraArgs: [--log-level=verbose]", "must be error, warn, info or debug"),
    ("extraArgs: [--loglevel=debug]", "--loglevel in extraArgs is no setting"),
    ("extraArgs: [--request-timeout=5s]", "is no setting"),
    ("extraArgs: [--insecure-skip-tls-verify=true]", "needs --kubeconfig"),
    ("extraArgs: [--server=https://127.0.0.1]", "needs --kubeconfig, or --server with credentials"),
    ("extraArgs: [--tls-cert=/a]", "needs --tls-key"),
    ("extraArgs: [--ca-lifetime=30d]", "must not be longer than --ca-lifetime"),
    ("extraEnv: [{name: SKEW_GUARD_MODE, value: audit}]", "SKEW_GUARD_MODE in extraEnv would not take effect"),
    ("extraEnv: [{name: SKEW_GUARD_MODE, valueFrom: {configMapKeyRef: {name: a, key: b}}}]", "would not take effect"),
    ("{apiservers: [127.0.0.1], extraEnv: [{name: SKEW_GUARD_APISERVER, value: 127.0.0.2}]}", "would not take effect"),
    ("extraEnv: [{name: SKEW_GUARD_MAXLAG, value: '1'}]", "is no setting"),
    ("extraEnv: [{name: skew_guard_max_lag, value: '1'}]", "would be ignored"),
    ("extraEnv: [{name: SKEW_GUARD_MAX_LAG, value: 1}]", "extraEnv"),
    ("extraEnv: [{name: SKEW_GUARD_GRACE}]", "SKEW_GUARD_GRACE in extraEnv must be"),
    ("webhook: {url: 'https://example.com:99999'}", "webhook.url must be"),
    ("webhook: {timeout: 2}", "timeout"),
    ("resources: {limits: {memory: 64m}}", "Write it like 64Mi"),
    ("resources: {requests: {memory: 128Mi}}", "is over the limit of 64Mi"),
    ("resources: {limits: {memory: 64MB}}", "64MB is no amount of memory"),
    ("prometheusRule: {enabled: true, alertLabels: {team: '{{ x'}}", "braces are not closed"),
    ("podLabels: {app.kubernetes.io/name: mine}", "podLabels may not set"),
    ("tls: {mode: secret, secretName: a, caBundle: '-----BEGIN CERTIFICATE----- AA -----END CERTIFICATE-----'}", "PEM"),
    ("tls: {mode: cert-manager, issuerRef: {kind: ClusterIssuer}}", "needs a name"),
    ("enabled: false", "condition: kube-skew-guard.enabled"),
    ("prometheusRule: {runbookUrl: docs/runbook.md}", "runbookUrl"),
    ("prometheusRule: {enabled: true, alerts: {Blind: {enabled: false}}}", "KubeSkewGuardBlind"),
    ("prometheusRule: {alerts: {KubeSkewGuardBlind: {for: 10}}}", "KubeSkewGuardBlind"),
    ("prometheusRule: {alertLabels: {on-call: a}}", "on-call"),
];

pub fn with_values(values: &str) -> Run {
    template(&format!("-f {}", lab::write("typed.yaml", values).display()))
}

/// Runs the container's arguments and variables until the guard is live, and returns the policy that it logged.
fn policy_of(container: &Value, log: &str) -> Value {
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut command = Command::new(binary());
    command.args(container["args"].as_array().unwrap().iter().map(text));
    for variable in container["env"].as_array().into_iter().flatten() {
        // The only one that Kubernetes fills in here is the namespace.
        command.env(text(&variable["name"]), variable["value"].as_str().unwrap_or("kube-skew-guard"));
    }
    let mut guard = Process::start(log, command.env("KUBECONFIG", lab::path("nowhere.kubeconfig")));
    until("the guard is live", || {
        assert_eq!(guard.ended(), None, "{container}\n{}", guard.log());
        Api::plain("127.0.0.1:8080").get("/livez").is_ok()
    });
    let lines: Vec<Value> = guard.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    serde_json::from_str(lines.iter().find_map(|line| line["policy"].as_str()).unwrap()).unwrap()
}

#[test]
fn what_renders_starts_and_means_what_it_says() {
    isolated(|| {
        lab::write("ca.crt", lab::pki::Authority::new().pem);
        lab::kubeconfig("nowhere", "127.0.0.1:6443", json!({ "token": "none" }));
        for (row, (values, expected)) in STARTS.iter().enumerate() {
            let objects = objects(with_values(values));
            let container = &all_of(&objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0];
            let policy = policy_of(container, &format!("row-{row}"));
            assert_eq!(with(policy.clone(), serde_saphyr::from_str(expected).unwrap()), policy, "{values}");
        }
    });
}

#[test]
fn what_would_not_start_or_be_ignored_fails_at_render_with_the_cause() {
    isolated(|| {
        for (values, cause) in REFUSED {
            let run = with_values(values);
            assert!(run.code == Some(1) && run.stderr.contains(cause), "no {cause:?} for {values}: {}", run.stderr);
        }
        for (options, cause) in [
            ("--set image.repository=", "scripts/image.sh"),
            ("--set image.repository=example.com/guard:1", "image.repository must be"),
            ("--set image.repository=https://example.com/guard", "image.repository must be"),
            ("--set image.repository=ghcr.io/Example/guard", "in lower case"),
            ("-n default", "a namespace of its own"),
            ("-n kube-system", "a namespace of its own"),
        ] {
            template(options).expect(1, &[cause]);
        }
        Run::of(Command::new(binary()).arg("manifests")).expect_one_error_line("scripts/image.sh");
    });
}

#[test]
fn the_chart_knows_every_flag_of_serve() {
    isolated(|| {
        let error = with_values("extraArgs: [--unknown=1]").expect(1, &[]).stderr;
        let known: Vec<_> = error.split([' ', ',', '.']).collect();
        let help = output_of(Command::new(binary()).args(["serve", "--help"]));
        let flags = help.lines().filter(|line| line.starts_with("      --"));
        let flags: Vec<_> = flags.filter_map(|line| line.trim().split([' ', '[']).next()).collect();
        assert!(flags.contains(&"--mode") && flags.contains(&"--kubeconfig"), "{help}");
        // Every command lists that one, and `serve` refuses it.
        for flag in flags.into_iter().filter(|flag| *flag != "--request-timeout") {
            assert!(known.contains(&flag), "add {flag} to manifests/chart/templates/_flags.tpl");
        }
    });
}
