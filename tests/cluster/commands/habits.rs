//! What someone who is used to kubectl expects.

use std::{os::unix::fs::symlink, process::Command};

use crate::{
    install::installed,
    lab::{self, BALANCER, cli::Run, guard::binary, process::tool},
    prelude::*,
};

#[test]
fn the_commands_keep_kubectls_habits_and_the_reader_role_is_enough_for_them() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.api.join_fleet(2, OLD);
        lab.install();
        lab.kubectl(&["create", "clusterrolebinding", "ann", "--clusterrole=kube-skew-guard-reader", "--user=ann"]);
        until("the role is in force", || lab.cli("check --as ann").code == Some(0));
        lab.cli("check").expect(0, &["Yes", "note: the guard is installed, but not running"]);
        reads_everything_as_a_reader(&lab, 1);

        let _guard = lab.first_replica(&["--mode=taint"]);
        until("the guard has published", || lab.cli("status").stdout.contains("reaches the webhook"));
        reads_everything_as_a_reader(&lab, 0);
        lab.cli("pause --for 1h --as ann").expect(2, &["User \"ann\" cannot patch"]);
        lab.cli("status --as bob").expect(2, &["User \"bob\" cannot list"]);
        lab.cli("status --as bob --as-group system:masters").expect(0, &[]);

        let watch = lab.cli_in_background("watch", "status --watch --as ann");
        until("the watch has begun", || watch.log().contains("2 of 2 are usable"));
        throughout(GRACE * 2, "it prints only what differs in more than its times", || {
            let without_times = |status: &str| status.lines().skip(1).filter(|line| !line.contains(" ago")).collect();
            let printed: Vec<String> = watch.log().split("===").map(without_times).collect();
            printed.windows(2).all(|pair| pair[0] != pair[1])
        });
        lab.api.register(&labelled(node("early", NEW), "team", "b")).assert_ok();
        until("the watch shows the hold", || watch.log().contains("has 1 node held"));

        lab.cli("status -l team=b -o wide")
            .expect(1, &["has 1 node held", "No worker is usable", "PROVIDER ID", &format!("v{NEW}.0")]);
        lab.cli("status -l team!=b")
            .expect(0, &["2 of 2 are usable", &format!("Cluster: lab (https://{BALANCER}:6443)")]);
        lab.cli("status --pool-label team").expect(1, &["Pool b has 1 node held", "explain pool/b --pool-label team"]);
        lab.cli("explain pool/b --pool-label team").expect(1, &["held at join"]);
        lab.cli("status -l team=c").expect(2, &["no node matches team=c"]);
        let yaml: Value =
            serde_saphyr::from_str(&lab.cli(&format!("check --to {NEW_PLUS_1} -o yaml")).expect(1, &[]).stdout)
                .unwrap();
        assert_eq!(yaml, lab.cli(&format!("check --to {NEW_PLUS_1} -o json")).json());

        for command in [&["status"][..], &["status", "--watch"]] {
            let (reader, writer) = std::io::pipe().unwrap();
            drop(reader);
            assert_eq!(Run::of(lab.command(binary()).args(command).stdout(writer)).expect(1, &[]).stderr, "");
        }
        completes_and_suggests_under_either_name(&lab);

        let before = installed(&lab);
        let plan = lab.cli("uninstall --dry-run -o json").expect(0, &[]).json();
        lab.cli("uninstall --dry-run").expect(0, &["would delete flowschemas/", "from 1 node", "nothing was changed"]);
        assert_eq!((installed(&lab), lab.api.marked_nodes()), (before, vec!["early".to_owned()]));
        assert_eq!(lab.cli("uninstall -o json").expect(0, &[]).json(), with(plan, json!({ "dryRun": false })));
    });
}

/// `code` is 1 while the guard is down.
fn reads_everything_as_a_reader(lab: &Lab, code: i32) {
    for (command, code) in [
        ("status --strict", code),
        ("check --strict", code),
        (&format!("wait --version {OLD} --kubelets {OLD} --released --grace 1s"), 0),
        ("explain good-1", 0),
    ] {
        let result = lab.cli(&format!("{command} --as ann -o json")).expect(code, &[]).json();
        assert!(!result["notes"].to_string().contains("could not"), "{result}");
    }
}

fn completes_and_suggests_under_either_name(lab: &Lab) {
    for name in ["kube-skew-guard", "kubectl-skew", "kubectl_complete-skew"] {
        symlink(binary(), lab::path(name)).unwrap();
    }
    let run = |program, arguments: &[&str]| {
        let mut command: Command = lab.command(program);
        Run::of(command.args(arguments).env("PATH", format!("{}:/usr/bin:/bin", lab::ROOT))).stdout
    };
    let press_tab = r#"source <(kube-skew-guard completions bash); COMP_WORDS=(kube-skew-guard "$@"); COMP_CWORD=$#
        "$(complete -p kube-skew-guard | grep -o '_[^ ]*')" kube-skew-guard "${!#}"; printf '%s\n' "${COMPREPLY[@]}""#;
    for (line, offered) in [
        ("wait --rel", "--released\n"),
        ("status --context l", "lab\n"),
        ("explain --context lab go", "good-1\ngood-2\n"),
    ] {
        let words: Vec<&str> = line.split(' ').collect();
        assert_eq!(run("bash".into(), &[&["-c", press_tab, "bash"], &words[..]].concat()), offered);
        assert_eq!(run(tool("bin/kubectl"), &[&["__complete", "skew"], &words[..]].concat()), format!("{offered}:4\n"));
    }
    assert_eq!(run(tool("bin/kubectl"), &["__complete", "skew", "explain", "--context", "other", "go"]), ":4\n");

    let plan = run(tool("bin/kubectl"), &["skew", "check", "--to", NEW_PLUS_1, "--context", "lab"]);
    assert!(plan.contains(&format!("`kubectl skew wait --version {NEW} --context lab`")), "{plan}");
}
