//! Many contexts at once. They are one real cluster under several names, beside some that are dead.

use std::{fs, net::TcpListener, os::unix::fs::PermissionsExt, process::Command};

use crate::{
    lab::{
        self, ADMIN_TOKEN, BALANCER,
        cli::{Run, cli_as},
        guard::binary,
    },
    prelude::*,
};

const HEALTHY: usize = 3;

#[test]
fn a_fleet_is_asked_side_by_side_and_gives_one_row_each_and_the_worst_status() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.api.join_fleet(1, OLD);
        lab.api.register(&labelled(node("laggard", OLD_MINUS_3), "pool", "gpu")).assert_ok();
        let _hangs = TcpListener::bind("127.0.0.1:7000").unwrap();

        // Each of these plugins waits until all have started, so one after the other they would fail.
        let version = "client.authentication.k8s.io/v1";
        let credential = json!({ "apiVersion": version, "kind": "ExecCredential", "status": { "token": ADMIN_TOKEN } });
        let runs = lab::path("runs").display().to_string();
        let script = format!(
            "#!/bin/sh\necho >>{runs}\nfor _ in $(seq 300); do\n\
             [ $(wc -l <{runs}) -ge {HEALTHY} ] && echo '{credential}' && exit\nsleep 0.1\ndone\nexit 1\n"
        );
        let plugin = lab::write("plugin", script);
        fs::set_permissions(&plugin, fs::Permissions::from_mode(0o755)).unwrap();

        let real = format!("https://{BALANCER}:6443");
        let servers = [("real", real.as_str()), ("dead", "https://127.0.0.1:1"), ("hung", "https://127.0.0.1:7000")];
        let cluster = |(name, server)| json!({ "name": name, "cluster": { "server": server, "certificate-authority": lab::path("ca.crt") } });
        let context =
            |name: &str, cluster, user| json!({ "name": name, "context": { "cluster": cluster, "user": user } });
        let mut contexts: Vec<Value> = (1..=HEALTHY).map(|n| context(&format!("prod-{n}"), "real", "plugin")).collect();
        contexts.extend(["dead", "hung", "missing"].map(|name| context(name, name, "admin")));
        // First by name, and not by result.
        contexts.push(context("canary", "real", "admin"));
        let config = json!({
            "clusters": servers.map(cluster), "contexts": contexts,
            "users": [
                { "name": "admin", "user": { "token": ADMIN_TOKEN } },
                { "name": "plugin", "user": { "exec": { "apiVersion": version, "command": plugin, "interactiveMode": "Never" } } },
            ],
        });
        let fleet = lab::write("fleet.kubeconfig", config.to_string());

        let run = cli_as(&fleet, "status --all-contexts -o wide").expect(2, &["0 of 7 clusters done"]);
        let rows: Vec<String> =
            run.stdout.lines().map(|row| row.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
        assert_eq!(rows[1 + 3 + 1 + HEALTHY..], ["", "7 clusters: 3 unknown, 4 ok."], "{}", run.stdout);
        for (row, start) in rows[1..].iter().zip([
            "dead https://127.0.0.1:1 unknown - - - - cannot reach 127.0.0.1:1",
            "hung https://127.0.0.1:7000 unknown - - - - no answer from 127.0.0.1:7000",
            "missing - unknown - - - - cannot use kubeconfig",
        ]) {
            assert!(row.starts_with(start), "{row}");
        }
        for (n, row) in (1..).zip(&rows[5..5 + HEALTHY]) {
            assert_eq!(
                *row,
                format!(
                    "prod-{n} {real} ok {OLD} {OLD_MINUS_3}-{OLD} (2) none {NEW} blocked gpu: 1 kubelet on {OLD_MINUS_3} would fall outside (laggard)"
                )
            );
        }

        let mut few_files = Command::new("sh");
        few_files.args(["-c", "ulimit -Sn 12 && exec \"$0\" status --context prod-1 --context prod-2"]).arg(binary());
        Run::of(few_files.env("KUBECONFIG", &fleet)).expect(0, &["prod-1", "prod-2"]);
        cli_as(&fleet, "check --context prod-1 --context prod-2").expect(1, &[&format!("{NEW} blocked")]);
        let results = cli_as(&fleet, "check --context prod-2 --context dead -n guard -o json").expect(2, &[]).json();
        assert_eq!(results[0]["cluster"], json!({ "context": "dead", "server": "https://127.0.0.1:1" }));
        assert!(results[0]["error"].is_string() && results[0].get("safe").is_none(), "{results}");
        assert_eq!(results[1], cli_as(&fleet, "check --context prod-2 -n guard -o json").expect(1, &[]).json());
        assert!(
            results[1]["steps"][1]
                .as_str()
                .unwrap()
                .ends_with(&format!("wait --version {NEW} --context prod-2 -n guard`"))
        );

        let _guard = lab.guard(&["--mode=audit"]);
        let guard = format!("{} audit", env!("CARGO_PKG_VERSION"));
        let past = || cli_as(&fleet, &format!("check --context prod-1 --context prod-2 --to {OLD_MINUS_1}"));
        until("the guard has published", || past().stdout.contains(&guard));
        past().expect(1, &[&format!("past {OLD_MINUS_1}"), "a rollback is blocked", "2 clusters: 2 no."]);
    });
}
