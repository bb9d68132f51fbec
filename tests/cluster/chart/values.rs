//! Values as people type them. Each fails at render or at start-up with its cause, or means what it says.

use std::process::Command;

use super::{REPOSITORY, all_of, objects, template};
use crate::{
    compatibility::{RELEASES, release},
    lab::{
        self,
        api::Api,
        cli::Run,
        guard::binary,
        process::{Process, output_of, tool},
    },
    prelude::*,
};

/// Values, and a part of the policy that the guard must then have.
const STARTS: &[(&str, &str)] = &[
    ("{}", "{mode: auto, maxJoinHolds: '0'}"),
    ("{mode: ' Reject ', tooOldMode: AUDIT}", "{mode: reject, tooOldMode: audit}"),
    ("{maxLag: 0, maxJoinHolds: 0, maxHoldPercent: 0}", "{maxLag: 0, maxJoinHolds: '0', maxHoldPercent: 0}"),
    ("{maxLag: '2', maxJoinHolds: 10 %, maxHoldPercent: 25%}", "{maxLag: 2, maxJoinHolds: 10%, maxHoldPercent: 25}"),
    ("rejectSelector: 'pool = a, !example.com/gpu'", "rejectSelector: 'pool = a, !example.com/gpu'"),
    ("exemptSelector: 'pool NotIn (a, b),zone!=,x==1'", "exemptSelector: 'pool NotIn (a, b),zone!=,x==1'"),
    ("exemptSelector: |\r\n  pool=a\r\n", "exemptSelector: pool=a"),
    ("taintPrefix: ''", "{}"),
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

/// Values that render, and a part of the error with which `serve` then stops.
const STOPS: &[(&str, &str)] = &[
    ("rejectSelector: 'pool=a,'", "--reject-selector"),
    ("rejectSelector: pool=a zone=b", "--reject-selector"),
    ("exemptSelector: pool in a,b", "--exempt-selector"),
    ("exemptSelector: Example.com/pool", "--exempt-selector"),
    ("poolLabel: a/b/c", "--pool-label"),
    ("grace: 500ms", "at least 1s"),
    ("grace: 30s1m", "--grace"),
    ("silentLimit: 36501d", "--silent-limit"),
    ("apiservers: ['https://127.0.0.1:6443/version']", "with no path"),
    ("extraArgs: [--mode=audit]", "'--mode <MODE>' cannot be used multiple times"),
    ("extraArgs: ['--listen=:9443']", "cannot be used multiple times"),
    ("extraArgs: [--namespace=other]", "cannot be used multiple times"),
    ("extraArgs: [--log-level debug]", "--log-level debug"),
    ("extraArgs: [--loglevel=debug]", "--loglevel"),
    ("extraArgs: [--request-timeout=5s]", "takes no --request-timeout"),
    ("extraArgs: [--tls-cert=/a]", "--tls-key"),
    ("{tls: {mode: cert-manager}, extraArgs: [--ca-lifetime=1000d]}", "cannot be used with '--ca-lifetime"),
    ("extraEnv: [{name: SKEW_GUARD_MODE, value: audit}]", "SKEW_GUARD_MODE would not take effect"),
    ("extraEnv: [{name: SKEW_GUARD_NAMESPACE, value: other}]", "SKEW_GUARD_NAMESPACE would not take effect"),
    ("{apiservers: [127.0.0.1], extraEnv: [{name: SKEW_GUARD_APISERVER, value: 127.0.0.2}]}", "would not take effect"),
    ("{extraArgs: [--max-lag=1], extraEnv: [{name: SKEW_GUARD_MAX_LAG, value: '2'}]}", "would not take effect"),
    ("extraEnv: [{name: SKEW_GUARD_MAXLAG, value: '1'}]", "\"SKEW_GUARD_MAXLAG\" is no setting"),
    ("extraEnv: [{name: skew_guard_max_lag, value: '1'}]", "\"skew_guard_max_lag\" is no setting"),
    ("extraEnv: [{name: SKEW_GUARD_TAINT_PREFIX, value: example.com}]", "removed"),
    ("extraEnv: [{name: SKEW_GUARD_GRACE, value: ''}]", "--grace"),
];

/// Values that do not render, and a part of the error.
const REFUSED: &[(&str, &str)] = &[
    ("mode: evict", "auto|taint|reject|audit"),
    ("tooOldMode: evict", "tooOldMode"),
    ("rejectSelector: 'pool: workers'", "rejectSelector"),
    ("rejectSelector: {pool: workers}", "rejectSelector"),
    ("exemptSelector: pool=gpu-*", "exemptSelector"),
    ("poolLabel: pool=a", "poolLabel"),
    ("maxLag: 1.5", "maxLag"),
    ("maxJoinHolds: -1", "maxJoinHolds"),
    ("maxJoinHolds: 150%", "maxJoinHolds"),
    ("maxHoldPercent: 0.5", "maxHoldPercent"),
    ("maxHoldPercent: '150'", "maxHoldPercent"),
    ("taintPrefix: example.com", "taintPrefix was removed in 0.4.0"),
    ("grace: 30", "grace"),
    ("silentLimit: '30'", "silentLimit"),
    ("extraEnv: [{name: SKEW_GUARD_MAX_LAG, value: 1}]", "extraEnv"),
    ("port: 8080", "port and adminPort must differ"),
    ("{hostNetwork: true, port: 443}", "cannot have port 443"),
    ("{hostNetwork: true, adminPort: 10250}", "cannot have port 10250"),
    ("confinement: {enabled: null}", "enabled"),
    ("webhook: {url: 'https://example.com:99999'}", "url"),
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
    ("prometheusRule: {enabled: true, alerts: {WouldHold: {enabled: false}}}", "KubeSkewGuardWouldHold"),
    ("prometheusRule: {alerts: {KubeSkewGuardWouldHold: {for: 10}}}", "KubeSkewGuardWouldHold"),
    ("prometheusRule: {alertLabels: {on-call: a}}", "on-call"),
];

pub fn with_values(values: &str) -> Run {
    template(&format!("-f {}", lab::write("typed.yaml", values).display()))
}

/// What the guard's container would run.
fn serve(rendered: Run) -> Command {
    let objects = objects(rendered);
    let container = &all_of(&objects, "Deployment")[0]["spec"]["template"]["spec"]["containers"][0];
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let mut command = Command::new(binary());
    command.args(container["args"].as_array().unwrap().iter().map(text));
    for variable in container["env"].as_array().into_iter().flatten() {
        // The only one that Kubernetes fills in here is the namespace.
        command.env(text(&variable["name"]), variable["value"].as_str().unwrap_or("kube-skew-guard"));
    }
    command.env("KUBECONFIG", lab::path("nowhere.kubeconfig"));
    command
}

fn write_kubeconfig() {
    lab::write("ca.crt", lab::pki::Authority::new().pem);
    lab::kubeconfig("nowhere", "127.0.0.1:6443", json!({ "token": "none" }));
}

/// Runs the guard until it is live, and returns the policy that it logged.
fn policy_of(rendered: Run, log: &str) -> Value {
    let mut command = serve(rendered);
    let mut guard = Process::start(log, &mut command);
    until("the guard is live", || {
        assert_eq!(guard.ended(), None, "{command:?}\n{}", guard.log());
        Api::plain("127.0.0.1:8080").get("/livez").is_ok()
    });
    let lines: Vec<Value> = guard.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    serde_json::from_str(lines.iter().find_map(|line| line["policy"].as_str()).unwrap()).unwrap()
}

#[test]
fn what_renders_starts_and_means_what_it_says() {
    isolated(|| {
        write_kubeconfig();
        for (row, (values, expected)) in STARTS.iter().enumerate() {
            let policy = policy_of(with_values(values), &format!("row-{row}"));
            assert_eq!(with(policy.clone(), serde_saphyr::from_str(expected).unwrap()), policy, "{values}");
        }
    });
}

#[test]
fn what_would_not_start_or_be_ignored_fails_with_the_cause() {
    isolated(|| {
        write_kubeconfig();
        for (row, (values, cause)) in STOPS.iter().enumerate() {
            let mut guard = Process::start(&format!("row-{row}"), &mut serve(with_values(values)));
            let (code, log) = (guard.wait().code(), guard.log());
            assert!(code == Some(2) && log.contains(cause), "no {cause:?} for {values}: {log}");
        }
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

/// With `--reuse-values`, Helm puts the installed chart's defaults in place of this one's.
#[test]
fn the_values_of_the_last_release_still_work() {
    isolated(|| {
        write_kubeconfig();
        let chart = lab::path("chart");
        output_of(Command::new("cp").arg("-r").arg(format!("{REPOSITORY}/manifests/chart")).arg(&chart));
        let defaults = release(RELEASES[RELEASES.len() - 1]).join("values.yaml");
        std::fs::copy(defaults, chart.join("values.yaml")).unwrap();
        let reused = |values: &str| {
            let mut helm = Command::new(tool("bin/helm"));
            helm.arg("template").arg(&chart).args(["-n", "guard", "--set=image.repository=a/b", "-f"]);
            Run::of(helm.arg(lab::write("reused.yaml", values)))
        };
        let kept = ["replicas: 2", "containerPort: 8443", "priorityClassName: \"system-cluster-critical\""];
        let rendered = reused("prometheusRule: {enabled: true}").expect(0, &kept);
        assert!(!rendered.stdout.contains("kind: PriorityClass"));
        assert_eq!(policy_of(rendered, "defaults")["maxJoinHolds"], "0");

        // All that the files for kops, Cluster API, EKS, GKE and AKS set. With `--reset-then-reuse-values` too.
        let platforms = "{maxJoinHolds: 0, rejectSelector: karpenter.sh/nodepool, port: 10250, priorityClassName: '', \
                         tolerations: [{key: CriticalAddonsOnly, operator: Exists, effect: NoSchedule}]}";
        for (log, rendered) in [("reused", reused(platforms)), ("reset", with_values(platforms))] {
            let rendered = rendered.expect(0, &["containerPort: 10250", "preemptionPolicy: Never"]);
            assert_eq!(policy_of(rendered, log)["rejectSelector"], "karpenter.sh/nodepool");
        }
    });
}
