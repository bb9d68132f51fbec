//! Wrong flags and unreachable clusters: one line that names the cause, and status 2.

use std::{
    net::TcpListener,
    os::unix::fs::symlink,
    process::{Command, Stdio},
};

use crate::{
    lab::{
        self,
        cli::{Run, cli_as},
        guard::binary,
        pki::Authority,
    },
    prelude::*,
};

fn kubeconfig_for(server: &str) -> std::path::PathBuf {
    lab::write("ca.crt", Authority::new().pem);
    lab::kubeconfig("user", server, json!({ "token": "none" }))
}

#[test]
fn a_wrong_setting_stops_start_up_and_is_named() {
    isolated(|| {
        let kubeconfig = kubeconfig_for("127.0.0.1:1");
        let _taken = TcpListener::bind("127.0.0.1:7000").unwrap();
        lab::write("junk", "{ not: [yaml");
        for (line, cause) in [
            ("serve --mode evict", "--mode"),
            ("serve --grace 30", "--grace"),
            ("serve --max-hold-percent 150", "--max-hold-percent"),
            ("serve --reject-selector pool:a", "--reject-selector"),
            ("serve --exempt-selector=", "would select every node"),
            ("serve --taint-prefix not_a_domain", "--taint-prefix"),
            ("serve --apiserver http://192.0.2.1", "--apiserver"),
            ("serve --listen 127.0.0.1:7000", "--listen 127.0.0.1:7000"),
            ("serve --cert-lifetime 2d --ca-lifetime 1d", "--cert-lifetime"),
            ("serve --tls-cert missing.crt --tls-key missing.key", "--tls-cert \"missing.crt\""),
            ("serve --tls-cert ca.crt --tls-key junk", "no unencrypted PEM key"),
            ("serve --kubeconfig missing", "kubeconfig \"missing\""),
            ("serve --kubeconfig junk", "kubeconfig \"junk\""),
            ("serve --context elsewhere", "elsewhere"),
            ("check --to latest", "not a Kubernetes version"),
            ("wait --version 1.\n\n\x1b[2J", "--version"),
            ("pause --for 2", "--for"),
            ("manifests --url https://a/b", "--url"),
            ("manifests --image a/b:1 --mode evict", "--mode"),
            ("status -l pool:a", "--selector"),
            ("status --pool-label pool=a", "a label's key alone"),
            ("status --as=", "--as"),
            ("status --as-group admins", "--as-group needs --as"),
            ("status --request-timeout soon", "--request-timeout"),
            ("serve --request-timeout 1s", "serve takes no --request-timeout"),
            ("uninstall --context a --context b", "only status and check"),
            ("--context a status --context b", "on the same side"),
            ("status --all-contexts --context=lab", "not both"),
            ("status --all-contexts --watch", "one cluster"),
            ("check --all-contexts --apiserver 127.0.0.1:1", "one cluster"),
        ] {
            cli_as(&kubeconfig, line).expect_one_error_line(cause);
        }
        Run::of(Command::new(binary()).arg("serve").env("SKEW_GUARD_MODE", "evict")).expect_one_error_line("evict");
        Run::of(Command::new(binary()).arg("status")).expect_one_error_line("--kubeconfig");
        cli_as(&kubeconfig, "serve --no-such-flag").expect(2, &["--no-such-flag"]);
    });
}

#[test]
fn a_fault_in_a_kubeconfig_is_named_and_its_secrets_are_not() {
    isolated(|| {
        let kubeconfig = kubeconfig_for("127.0.0.1:1");
        let plugin = |command: &str, script: &str| {
            json!({ "exec": {
                "apiVersion": "client.authentication.k8s.io/v1", "interactiveMode": "Never",
                "command": command, "args": ["-c", script],
            } })
        };
        let fails_naming = |cause: &str| {
            let run = cli_as(&kubeconfig, "status");
            assert!(!run.stderr.contains("SECRET"), "{}", run.stderr);
            run.expect_one_error_line(cause);
        };
        for (user, cause) in [
            (json!({ "tokenFile": "gone.token" }), "gone.token"),
            (json!({ "client-certificate": "gone.crt", "client-key": "ca.crt" }), "gone.crt"),
            (json!({ "client-certificate": "ca.crt", "client-key-data": "SECRET!" }), "client key"),
            (plugin("not-installed", ""), "plugin \"not-installed\" failed: No such file"),
            (plugin("sh", "echo SECRET; echo log in again >&2; exit 1"), "plugin \"sh\" failed: log in again"),
            (plugin("sh", "echo '{ status: { token: SECRET ]'"), "not an ExecCredential"),
        ] {
            lab::kubeconfig("user", "127.0.0.1:1", user);
            fails_naming(cause);
        }
        std::fs::remove_file(lab::path("ca.crt")).unwrap();
        fails_naming("ca.crt");
        lab::write("user.kubeconfig", "users: [{ user: { token: SECRET ] }");
        fails_naming("line 1");
    });
}

#[test]
fn an_unreachable_or_hanging_cluster_gives_one_line() {
    isolated(|| {
        let commands = [
            "status",
            &format!("check --to {NEW}"),
            "explain n",
            "pause --for 1h",
            "resume",
            "uninstall",
            "wait --timeout 1s",
        ];
        for command in commands {
            cli_as(&kubeconfig_for("127.0.0.1:1"), command)
                .expect_one_error_line("cannot reach 127.0.0.1:1: Connection refused");
        }
        for command in commands {
            let failure = cli_as(&kubeconfig_for("127.0.0.1:1"), &format!("{command} -o json")).expect(2, &[]).json();
            assert_eq!(failure["cluster"], json!({ "context": "lab", "server": "https://127.0.0.1:1" }), "{command}");
            assert!(failure["error"].as_str().unwrap().contains("Connection refused"), "{failure}");
        }
        for (line, cause) in
            [("check --to latest -ojson", "not a Kubernetes version"), ("status --output=json -x", "-x")]
        {
            let failure = cli_as(&kubeconfig_for("127.0.0.1:1"), line).expect(2, &[]).json();
            assert!(failure["error"].as_str().unwrap().contains(cause), "{failure}");
        }
        let _hangs = TcpListener::bind("127.0.0.1:7000").unwrap();
        cli_as(&kubeconfig_for("127.0.0.1:7000"), "status").expect_one_error_line("no answer from 127.0.0.1:7000");
        cli_as(&kubeconfig_for("127.0.0.1:7000"), "status --request-timeout 1").expect_one_error_line("within 1s");
        cli_as(&kubeconfig_for("127.0.0.1:7000"), "wait --timeout 1s").expect_one_error_line("timed out after 1s");
    });
}

#[test]
fn it_works_as_a_kubectl_plugin_and_survives_a_closed_pipe() {
    isolated(|| {
        symlink(binary(), lab::path("kubectl-skew")).unwrap();
        let mut kubectl = Command::new(lab::process::tool("bin/kubectl"));
        Run::of(kubectl.args(["skew", "wait", "--help"]).env("PATH", lab::ROOT))
            .expect(0, &["Usage: kubectl skew wait", "Examples:"]);

        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut manifests = Command::new(binary());
        manifests.args(["manifests", "--image", "a/b:1"]).stdout(writer).stderr(Stdio::piped());
        assert_eq!(Run::of(&mut manifests).expect(0, &[]).stderr, "");
    });
}
