//! The fields of its webhook configurations that the guard owns, and the installers that must leave them alone.

use std::{fs, net::TcpStream, process::Command, thread};

use crate::{
    lab::{
        self, BALANCER,
        api::Api,
        cli::Run,
        guard::{HISTORY, WEBHOOKS, review_of, webhook_address},
        process::{output_of, tool},
    },
    prelude::*,
};

const REPOSITORY: &str = env!("CARGO_MANIFEST_DIR");
const QUICK: &[&str] = &["--grace=1s", "--rest-after=1s"];
/// What release 0.3.0 rendered from its chart.
const EARLIER_INSTALL: &str = include_str!("../released/e7b7c90/install.yaml");
/// The step that the manual gives for going back to 0.3.0 with Helm 3 or a client-side apply.
const SWITCH_ON_BY_HAND: &str = r#"patch validatingwebhookconfiguration kube-skew-guard --type=json -p [{"op":"remove","path":"/webhooks/0/objectSelector"}]"#;

fn plain_install(lab: &Lab) -> String {
    lab.cli("manifests --image example.com/guard:1").expect(0, &[]).stdout
}

fn forge_reviews(paths: &[String; 2]) {
    let webhook = Api::unverified(&webhook_address(1));
    let review = review_of(&node("forged", NEW_PLUS_1));
    for path in ["/", "/nodes", "/binds", &paths[0][..32]].into_iter().cycle().take(200) {
        let reply = webhook.post(path, &review);
        // A connection that is closed with a body unread may be reset before its answer is read.
        assert!(reply.status == 0 || (reply.status == 404 && reply.text.is_empty()), "{reply:?}");
    }
    assert_eq!(webhook.send("POST", "/nodes", "application/json", b"").status, 404);
}

#[test]
fn a_plain_install_is_in_no_pods_path_until_a_kubelet_goes_too_far_and_takes_no_forged_review() {
    isolated(|| {
        let lab = Lab::new();
        let apiservers = [lab.apiserver(1, OLD), lab.apiserver(2, NEW)];
        lab.install_from(&plain_install(&lab));
        lab.route_service_to(BALANCER, 8443);
        let guard = lab.first_replica(QUICK);
        lab.api.join_fleet(3, OLD);
        lab.api.create_pod("p");
        lab.fail_closed();

        // More connections than the guard keeps, and calls that no apiserver sent.
        let real_call = |_| {
            let too_new = apiservers[0].api.post("/api/v1/nodes?dryRun=All", &node("real", NEW_PLUS_1));
            assert!(too_new.text.contains("is newer than kube-apiserver"), "{too_new:?}");
        };
        meanwhile(Duration::from_millis(20), real_call, || {
            let paths = lab.webhook_paths();
            thread::scope(|scope| {
                (0..3).for_each(|_| _ = scope.spawn(|| forge_reviews(&paths)));
                let _idle: Vec<_> = (0..400).map(|_| TcpStream::connect(webhook_address(1)).unwrap()).collect();
            });
        });
        assert_eq!(guard.metric("rejected_joins_total"), 0.0);
        for record in [guard.log(), lab.api.get("/api/v1/events").text, lab.api.get(HISTORY).text] {
            assert!(!record.contains("forged") && !record.contains(&lab.webhook_paths()[0]), "{record}");
        }
        assert!(lab.checks_binds(), "the apiservers differ");

        let [first, mut second] = apiservers;
        second.restart_as(OLD);
        let apiservers = [first, second];
        until("the check is off", || !lab.checks_binds());
        // The webhooks fail closed, so a call to the frozen guard would be an error.
        guard.freeze();
        for api in apiservers.iter().map(|apiserver| &apiserver.api) {
            until("a bind passes", || api.try_bind("p", "good-1").is_ok());
            api.post(&format!("{PODS}?dryRun=All"), &preset_on("good-1", pod("preset"))).assert_ok();
        }
        guard.thaw();

        let comes_to_rest = || {
            guard.wait_for_metric("at_rest", 1);
            until("the check is off", || !lab.checks_binds());
        };
        comes_to_rest();
        lab.api.change_kubelet("good-1", NEW);
        for apiserver in &apiservers {
            until("the bind is denied", || apiserver.api.try_bind("p", "good-1").text.contains("is held"));
        }

        lab.api.change_kubelet("good-1", OLD);
        comes_to_rest();
        let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-skew-guard";
        let allow = |verbs: Value| {
            lab.api.patch(role, &json!([{ "op": "replace", "path": "/rules/2/verbs", "value": verbs }])).assert_ok()
        };
        allow(json!(["get", "list", "watch"]));
        let token = lab.guard_token(json!({}));
        for apiserver in &apiservers {
            until_equal(|| apiserver.api.with_token(&token).patch(WEBHOOKS[1], &json!({})).status, 403);
        }
        lab.api.change_kubelet("good-1", NEW);
        lab.api.wait_until_held("good-1");
        guard.wait_for_metric("bind_check_failing", 1);
        until("status gives the cause", || lab.cli("status").stdout.contains("cannot patch resource"));
        allow(json!(["get", "list", "watch", "patch"]));
        guard.wait_for_metric("bind_check_failing", 0);
        assert!(lab.checks_binds());
    });
}

/// Runs a guard until it has set all three fields, and gives them. With it gone, nothing mends what an installer undoes.
fn fields_of_a_guard_at_rest(lab: &Lab) -> Value {
    lab.use_the_guards_account();
    let mut guard = lab.replica(1, QUICK);
    until("the guard has set its fields, and is the manager of none", || {
        let is_let_go = |webhook: &&str| !lab.api.get(webhook).text.contains(r#""manager":"kube-skew-guard""#);
        !lab.checks_binds() && lab.webhook_paths().iter().all(|path| path.len() == 33) && WEBHOOKS.iter().all(is_let_go)
    });
    guard.stop();
    fields(lab)
}

fn fields(lab: &Lab) -> Value {
    let clients = WEBHOOKS.map(|webhook| lab.api.read(webhook)["webhooks"][0]["clientConfig"].take());
    json!([clients, lab.bind_selector()])
}

#[track_caller]
fn assert_fixed_paths_and_binds_checked(lab: &Lab) {
    assert_eq!((lab.webhook_paths(), lab.bind_selector()), (["/nodes", "/binds"].map(String::from), json!({})));
}

#[track_caller]
fn switch_on_by_hand(lab: &Lab) {
    assert!(!lab.checks_binds(), "the manual's step is not needed");
    lab.kubectl(&SWITCH_ON_BY_HAND.split(' ').collect::<Vec<_>>());
}

fn with_kubectl(lab: &Lab) {
    let earlier = lab::write("earlier.yaml", EARLIER_INSTALL);
    let install = plain_install(lab);
    let changed = lab::write("changed.yaml", install.replace("timeoutSeconds: 2", "timeoutSeconds: 3"));
    let current = lab::write("current.yaml", install);
    let kubectl = |line: &str, file: &std::path::Path| {
        let words = line.split(' ').chain(["-f", file.to_str().unwrap()]);
        lab.kubectl(&words.collect::<Vec<_>>())
    };
    kubectl("apply --validate=false", &earlier);
    kubectl("apply --validate=false", &current);
    fields_of_a_guard_at_rest(lab);
    kubectl("apply --validate=false", &earlier);
    switch_on_by_hand(lab);
    assert_fixed_paths_and_binds_checked(lab);

    kubectl("apply --validate=false", &current);
    let own = fields_of_a_guard_at_rest(lab);
    for (form, file) in [("", &changed), (" --server-side", &changed), (" --server-side --force-conflicts", &current)] {
        kubectl(&format!("apply --validate=false{form}"), file);
        assert_eq!(fields(lab), own, "kubectl apply{form}");
    }
    assert_eq!(kubectl("diff --server-side", &current), "");
    kubectl("apply --validate=false --server-side", &earlier);
    assert_fixed_paths_and_binds_checked(lab);
    lab.kubectl(&["delete", "priorityclass", "kube-skew-guard"]);
    // No controller would finish deleting the namespace.
    let (_, all_but_the_namespace) = EARLIER_INSTALL.split_once("\n---\n").unwrap();
    kubectl("delete", &lab::write("earlier/templates/install.yaml", all_but_the_namespace));
    lab::write("earlier/Chart.yaml", "{apiVersion: v2, name: kube-skew-guard, version: 0.3.0}");
}

fn with_helm(lab: &Lab, program: &str) -> impl Fn(&str) {
    let helm = move |line: &str| {
        let mut command = lab.command(tool(program));
        command.args(line.split_whitespace()).args(["-n", "kube-skew-guard"]).current_dir(lab::ROOT);
        Run::of(&mut command).expect(0, &[]);
    };
    let upgrade = format!("upgrade guard {REPOSITORY}/manifests/chart --set image.repository=example.com/guard");
    helm("install guard earlier");
    helm(&upgrade);
    let own = fields_of_a_guard_at_rest(lab);
    for line in [&format!("{upgrade} --set webhook.timeoutSeconds=3"), "rollback guard 2"] {
        helm(line);
        assert_eq!(fields(lab), own, "{program} {line}");
    }

    helm("rollback guard 1");
    if program == "bin/helm" {
        switch_on_by_hand(lab);
    }
    assert_fixed_paths_and_binds_checked(lab);

    // An install that may not patch must not be left with the check off.
    helm(&upgrade);
    fields_of_a_guard_at_rest(lab);
    helm(&format!("{upgrade} --set confinement.enabled=false -f own/values.yaml"));
    assert_fixed_paths_and_binds_checked(lab);
    helm
}

#[test]
fn no_installer_undoes_the_guards_fields_and_each_goes_to_and_from_fixed_paths() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, NEW);
        output_of(Command::new(format!("{REPOSITORY}/certs/own-certificate.sh")).arg(lab::path("own")));
        with_kubectl(&lab);
        with_helm(&lab, "bin/helm")("uninstall guard --no-hooks");
        _ = with_helm(&lab, "bin/helm4");

        // That last install is unconfined, and has a certificate from elsewhere.
        lab.route_service_to(BALANCER, 8443);
        let guard = lab.first_replica(&[QUICK, &["--tls-cert=own/tls.crt", "--tls-key=own/tls.key"]].concat());
        let as_guard = lab.api.with_token(&fs::read_to_string(lab::path("guard.token")).unwrap());
        assert_eq!(as_guard.patch(WEBHOOKS[1], &json!({})).status, 403);
        guard.wait_for_metric("at_rest", 1);
        throughout(Duration::from_secs(1), "binds stay checked", || lab.checks_binds());
        assert_eq!(guard.metric("bind_check_failing"), 0.0);
    });
}
