use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{components::run_static_pod, lab::pki::subject, prelude::*};

const CSRS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";

#[track_caller]
fn causes(lab: &Lab, machine: &str) -> Vec<String> {
    let run = lab.cli(&format!("explain {machine} -o json"));
    let findings = run.json()["findings"].as_array().unwrap().clone();
    assert_eq!(run.code, Some(i32::from(!findings.is_empty())), "{run:?}");
    findings.iter().map(|finding| finding["cause"].as_str().unwrap().to_owned()).collect()
}

fn at(node: Value, address: &str, instance: &str) -> Value {
    let addresses = json!([{ "type": "InternalIP", "address": address }]);
    with(
        node,
        json!({ "spec": { "providerID": format!("aws:///zone/{instance}") }, "status": { "addresses": addresses } }),
    )
}

fn request_certificate(lab: &Lab, name: &str, node: &str, signer: &str, usage: &str) {
    let subject = subject(&format!("system:node:{node}"), "system:nodes", &[]);
    let request = subject.serialize_request(&rcgen::KeyPair::generate().unwrap()).unwrap().pem().unwrap();
    let csr = json!({ "metadata": { "name": name }, "spec": {
        "request": BASE64_STANDARD.encode(request),
        "signerName": format!("kubernetes.io/{signer}"), "usages": ["digital signature", usage],
    } });
    lab.api.post(CSRS, &csr).assert_ok();
}

#[test]
fn explain_tells_an_upgrade_from_a_wrong_image() {
    isolated(|| {
        let lab = Lab::new();
        let mut old = lab.apiserver(1, OLD);
        let mut guard = lab.guard(&["--max-join-holds=9", "--reject-selector=pool=refused"]);
        let machine = json!({ "metadata": { "annotations": { "cluster.x-k8s.io/machine": "web-x7k2p" } } });
        lab.api.register(&at(with(node("tainted", NEW), machine), "192.0.2.61", "i-0aaa")).assert_ok();
        let refused = at(labelled(node("refused", NEW), "pool", "refused"), "192.0.2.62", "i-0bbb");
        assert_eq!(lab.api.register(&refused).status, 400);
        lab.api.register(&labelled(node("exempt", NEW), "kube-skew-guard/exempt", "true")).assert_ok();

        until_equal(|| causes(&lab, "refused"), ["refused-with-no-upgrade"]);
        for (machine, cause) in [("web-x7k2p", "held-with-no-upgrade"), ("exempt", "outside-but-not-held")] {
            assert_eq!(causes(&lab, machine), [cause]);
        }
        lab.cli("explain I-0BBB")
            .expect(1, &[&format!("refused (kubelet v{NEW}.0, pool refused, machine i-0bbb)"), "wrong image"]);

        // A kubelet would retry, and an apiserver can take longer to start than a refusal counts for.
        let series = lab.api.items("/api/v1/namespaces/default/events?fieldSelector=reason=JoinRefused");
        let last_tried = |seconds_ago: u64| {
            let time = json!({ "lastTimestamp": jiff::Timestamp::now() - Duration::from_secs(seconds_ago) });
            lab.api.patch(&format!("/api/v1/namespaces/default/events/{}", name_of(&series[0])), &time).assert_ok();
        };
        let _new = lab.apiserver(2, NEW);
        until_equal(|| causes(&lab, "node/tainted"), ["held-during-upgrade"]);
        last_tried(0);
        for (machine, cause) in [("192.0.2.61", "held"), ("aws:///zone/i-0aaa", "held"), ("192.0.2.62", "refused")] {
            assert_eq!(causes(&lab, machine), [format!("{cause}-during-upgrade")]);
        }

        guard.kill();
        old.restart_as(NEW);
        until_equal(|| causes(&lab, "tainted"), ["awaiting-release"]);
        last_tried(0);
        assert_eq!(causes(&lab, "refused"), ["refusal-lifted"]);
        last_tried(600);
        assert_eq!(causes(&lab, "refused"), ["stopped-trying"]);
    });
}

#[test]
fn explain_says_when_skew_is_not_the_cause_and_what_it_sees_instead() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let join = |name: &str, cidr: u8, change: Value| {
            let cidr = json!({ "spec": { "podCIDR": format!("203.0.113.{cidr}/32") } });
            lab.api.post("/api/v1/nodes", &with(with(node(name, OLD), cidr), change)).assert_ok();
        };
        let ready = |status: &str| json!({ "status": { "conditions": [{ "type": "Ready", "status": status, "message": "cni \u{1b}[2J missing" }] } });
        let control_plane =
            |address| at(labelled(json!({}), "node-role.kubernetes.io/control-plane", ""), address, address);
        join("fine", 1, json!({}));
        join("not-ready", 2, ready("False"));
        join("silent", 3, ready("Unknown"));
        join("no-cidr", 4, json!({ "spec": { "podCIDR": null } }));
        join("serving", 5, control_plane("192.0.2.1"));
        join("not-serving", 6, control_plane("192.0.2.2"));
        join("etcd", 8, labelled(json!({}), "node-role.kubernetes.io/etcd", "true"));
        join("no-logs", 9, json!({}));
        join("own-ipam", 10, json!({ "spec": { "podCIDR": null } }));
        lab.api.post(PODS, &preset_on("own-ipam", pod("running"))).assert_ok();
        lab.api.patch(&format!("{PODS}/running/status"), &json!({ "status": { "phase": "Running" } })).assert_ok();
        let tainted = |key: &str| json!({ "spec": { "taints": [{ "key": key, "effect": "NoSchedule" }] } });
        join("dedicated", 11, with(tainted("example.com/gpu"), json!({ "spec": { "unschedulable": true } })));
        lab.cli("explain dedicated")
            .expect(0, &["No skew found", "note: it is cordoned", "example.com/gpu:NoSchedule"]);
        join("joining", 12, json!({}));
        for key in [
            "node.cloudprovider.kubernetes.io/uninitialized",
            "node.cluster.x-k8s.io/uninitialized",
            "node.gardener.cloud/critical-components-not-ready",
            "node.kubernetes.io/network-unavailable",
        ] {
            lab.api.patch(&node_path("joining"), &tainted(key)).assert_ok();
            lab.cli("explain joining")
                .expect(1, &["Version skew is not the cause", &format!("still has the taint {key}")]);
        }
        request_certificate(&lab, "csr-1", "bootstrapping", "kube-apiserver-client-kubelet", "client auth");
        for name in ["csr-2", "csr-3"] {
            request_certificate(&lab, name, "no-logs", "kubelet-serving", "server auth");
        }

        for (machine, expected) in [
            ("fine", &[][..]),
            ("serving", &[]),
            ("etcd", &[]),
            ("no-logs", &["pending-serving-csr"]),
            ("not-ready", &["not-ready"]),
            ("silent", &["stopped-heartbeating"]),
            ("no-cidr", &["no-pod-cidr"]),
            ("own-ipam", &[]),
            ("not-serving", &["no-live-apiserver"]),
            ("../unheard-of?", &["no-registration"]),
            ("bootstrapping", &["no-registration", "pending-csr"]),
        ] {
            assert_eq!(causes(&lab, machine), expected, "{machine}");
        }
        lab.cli("explain not-ready").expect(1, &["Version skew is not the cause", "NotReady: cni \u{fffd}[2J missing"]);
        join("by-hand", 7, json!({ "status": { "nodeInfo": null } }));
        lab.cli("explain by-hand").expect_one_error_line("no readable version");
        lab.kubectl(&["certificate", "approve", "csr-1"]);
        assert_eq!(causes(&lab, "bootstrapping"), ["no-registration", "unsigned-csr"]);
        lab.kubectl(&["certificate", "deny", "csr-2"]);
        lab.kubectl(&["certificate", "approve", "csr-3"]);
        lab.cli("explain no-logs").expect(
            1,
            &[
                "csr-2 for a serving certificate was denied",
                "csr-3 for a serving certificate is approved, but has not been",
            ],
        );
        let issued = json!({ "status": { "certificate": BASE64_STANDARD.encode(&lab.ca.pem) } });
        lab.api.patch(&format!("{CSRS}/csr-3/status"), &issued).assert_ok();
        assert_eq!(causes(&lab, "no-logs"), [""; 0]);
    });
}

#[test]
fn explain_gives_the_true_cause_first() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let _guard = lab.guard(&["--mode=taint"]);
        let add = |node: Value| {
            let cidr =
                json!({ "spec": { "podCIDR": format!("203.0.113.{}/32", lab.api.items("/api/v1/nodes").len()) } });
            lab.api.post("/api/v1/nodes", &with(node, cidr)).assert_ok();
        };
        let control_plane = |name, minor, address| {
            at(labelled(node(name, minor), "node-role.kubernetes.io/control-plane", ""), address, name)
        };
        // Its apiserver advertises 192.0.2.1, on another interface.
        add(control_plane("cp-1", OLD, "198.51.100.11"));
        add(node("worker-7", OLD));
        add(node("worker-17", OLD));
        lab.api.post("/api/v1/nodes", &labelled(node("virtual", "1.19"), "type", "virtual-kubelet")).assert_ok();
        assert_eq!([causes(&lab, "cp-1"), causes(&lab, "virtual")], [[""; 0]; 2]);

        // kubeadm gives the second its role only once its apiserver is up.
        add(control_plane("cp-2", NEW, "192.0.2.2"));
        add(at(node("cp-3", NEW), "192.0.2.3", "cp-3"));
        run_static_pod(&lab, "kube-apiserver", "cp-3", NEW);
        for (name, skew) in [("cp-2", "outside-but-not-held"), ("cp-3", "held-during-upgrade")] {
            assert_eq!(causes(&lab, name), ["no-live-apiserver", skew]);
            let run = lab
                .cli(&format!("explain {name} --context lab"))
                .expect(1, &[&format!("wait --version {NEW} --context lab")]);
            assert!(!run.stdout.contains("image"), "{run:?}");
        }

        let slip = lab.cli("explain wroker-7").expect(1, &["Did you mean worker-7?"]);
        assert!(!slip.stdout.contains("skew is not the cause"), "{slip:?}");

        request_certificate(&lab, "csr-1", "worker-8", "kube-apiserver-client-kubelet", "client auth");
        assert_eq!(causes(&lab, "worker-8"), ["no-registration", "pending-csr"]);
        run_static_pod(&lab, "kube-controller-manager", "cp-1", NEW);
        assert_eq!(causes(&lab, "worker-8"), ["component-outside", "no-registration", "pending-csr"]);
        assert_eq!(lab.cli("explain worker-8 -o json").json()["skewIsTheCause"], true);
        lab.cli("explain worker-7 --strict")
            .expect(1, &["--strict fails on", &format!("kube-controller-manager {NEW}")]);
        lab.cli("explain worker-7")
            .expect(0, &[&format!("note: kube-controller-manager {NEW} (pod kube-controller-manager-cp-1")]);

        // Now the new one stands beside an apiserver of its own version, as half way through a kubeadm upgrade.
        run_static_pod(&lab, "kube-controller-manager", "cp-1", OLD);
        run_static_pod(&lab, "kube-controller-manager", "cp-3", NEW);
        let leases = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases";
        lab.api.post(leases, &json!({ "metadata": { "name": "kube-controller-manager" } })).assert_ok();
        let lead = |host: &str| {
            let holder = json!({ "spec": { "holderIdentity": format!("{host}_0a1b") } });
            lab.api.patch(&format!("{leases}/kube-controller-manager"), &holder).assert_ok();
        };
        lead("cp-1");
        assert_eq!(causes(&lab, "worker-8"), ["no-registration", "pending-csr"]);
        lead("cp-3");
        let run =
            lab.cli("explain worker-8").expect(1, &["A possible cause", "controller-manager-cp-3", "load balancer"]);
        assert!(!run.stdout.contains("not the cause"), "{run:?}");
        assert_eq!(causes(&lab, "worker-7"), [""; 0]);
        lab.kubectl(&["certificate", "deny", "csr-1"]);
        assert_eq!(causes(&lab, "worker-8"), ["no-registration", "denied-csr"]);
    });
}

#[test]
fn explain_says_whether_a_pod_is_pending_because_of_the_guard() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let _guard = lab.guard(&["--max-join-holds=9", "--reject-selector=pool=refused"]);
        // With no controller-manager, nothing else removes the taint that every new Node gets.
        for (name, pool) in [("good-1", "good"), ("good-2", "good"), ("early", "early")] {
            lab.api.register(&labelled(node(name, OLD), "pool", pool)).assert_ok();
            lab.api.patch(&node_path(name), &json!({ "spec": { "taints": null } })).assert_ok();
        }
        lab.api.post(PODS, &preset_on("early", pod("stranded"))).assert_ok();
        lab.api.post(PODS, &preset_on("good-1", pod("running"))).assert_ok();
        lab.api.patch(&format!("{PODS}/running/status"), &json!({ "status": { "phase": "Running" } })).assert_ok();
        lab.api.change_kubelet("early", NEW);
        lab.api.wait_until_held("early");
        let create =
            |name: &str, spec: Value| lab.api.post(PODS, &with(pod(name), json!({ "spec": spec }))).assert_ok();
        let in_pool = |pool: &str| json!({ "nodeSelector": { "pool": pool } });
        let verdict = |name: &str| {
            let subject = format!("pod/default/{name}");
            (
                causes(&lab, &subject).join(" "),
                lab.cli(&format!("explain {subject} -o json")).json()["guardIsTheCause"].take(),
            )
        };

        create("unseen", json!({}));
        assert_eq!(verdict("unseen"), ("not-scheduled-yet".into(), json!(false)));
        create("batch", json!({ "schedulerName": "volcano" }));
        lab.cli("explain pod/default/batch").expect(1, &["It asks for the scheduler volcano"]);
        run_static_pod(&lab, "kube-scheduler", "good-1", NEW);
        assert_eq!(verdict("unseen"), ("component-outside".into(), json!(false)));

        let _scheduler = lab.scheduler(OLD);
        let huge = json!([{ "name": "main", "image": "none", "resources": { "requests": { "cpu": "65" } } }]);
        create("huge", json!({ "containers": huge }));
        create("gated", json!({ "schedulingGates": [{ "name": "example.com/quota" }] }));
        for pool in ["early", "refused", "nowhere"] {
            create(pool, in_pool(pool));
        }
        for name in ["huge", "early", "refused", "nowhere"] {
            until("the scheduler has tried", || {
                lab.api.pod(name)["status"]["conditions"][0]["reason"] == "Unschedulable"
            });
        }
        assert_eq!(verdict("huge"), ("unschedulable".into(), json!(false)));
        assert_eq!(lab.api.register(&labelled(node("new", NEW), "pool", "refused")).status, 400);
        until_equal(|| verdict("refused"), ("waiting-for-refused-machines".into(), Value::Null));
        for (name, cause, because_of_guard) in [
            ("early", "waiting-for-held-nodes", true),
            ("nowhere", "unschedulable", false),
            ("gated", "scheduling-gated", false),
            ("stranded", "on-skewed-node", false),
            ("running", "", false),
        ] {
            assert_eq!(verdict(name), (cause.into(), json!(because_of_guard)), "{name}");
        }
        lab.cli("explain pod/default/early").expect(1, &["Yes, the guard", "kube-skew-guard explain early"]);
        lab.cli("explain pod/default/stranded").expect(1, &["the new one will go elsewhere"]);
        lab.cli("explain pod/default/absent").expect_one_error_line("no pod absent in namespace default");
        let stranded = json!([{ "namespace": "default", "name": "stranded", "running": false, "status": "Pending" }]);
        assert_eq!(lab.cli("explain early -o json").json()["strandedPods"], stranded);

        // As a scheduler records a denial, in the apiserver's own words.
        create("denied", json!({ "schedulerName": "none" }));
        let denial: Value = serde_json::from_str(&lab.api.bind("denied", "early").text).unwrap();
        let condition = json!({ "type": "PodScheduled", "status": "False", "message": denial["message"] });
        lab.api
            .patch(&format!("{PODS}/denied/status"), &json!({ "status": { "conditions": [condition] } }))
            .assert_ok();
        assert_eq!(verdict("denied"), ("bind-denied".into(), json!(true)));
        lab.cli("explain pod/default/denied").expect(1, &["The scheduler chose early,"]);

        let by_name = json!({ "matchFields": [{ "key": "metadata.name", "operator": "In", "values": ["early"] }] });
        let required = json!({ "requiredDuringSchedulingIgnoredDuringExecution": { "nodeSelectorTerms": [by_name] } });
        create("shell", json!({ "affinity": { "nodeAffinity": required } }));
        let advice = lab.cli("explain pod/default/shell").expect(1, &["Drain a node that is too old"]).stdout;
        let toleration = &advice[advice.find('{').unwrap()..=advice.find('}').unwrap()];
        lab.cli("explain early").expect(1, &[toleration]);
        lab.kubectl(&["patch", "pod", "shell", "-p", &format!("spec: {{tolerations: [{toleration}]}}")]);
        until_equal(|| lab.api.pod("shell")["spec"]["nodeName"].take(), "early");

        // The latest refusal is of a machine in no pool, and the pod's own pool is too old.
        create("gpu", in_pool("gpu"));
        let refuse = |node: Value| {
            let node = with(
                node,
                json!({ "spec": { "taints": [{ "key": "karpenter.sh/unregistered", "effect": "NoExecute" }] } }),
            );
            assert_eq!(lab.api.register(&node).status, 400);
            until("it is on record", || !lab.events(name_of(&node), "JoinRefused").is_empty());
        };
        refuse(labelled(node("gpu-1", OLD_MINUS_5), "pool", "gpu"));
        refuse(node("another", NEW));
        until_equal(|| verdict("gpu").0, "waiting-for-refused-machines");
        lab.cli("explain pod/default/gpu").expect(1, &["refusing the new machine gpu-1.", "explain gpu-1"]);

        for number in 1..=4 {
            lab.api.register(&node(&format!("held-{number}"), NEW)).assert_ok();
        }
        let remains = causes(&lab, "pod/default/nowhere");
        assert!(remains.contains(&"autoscaler-halted".to_owned()), "{remains:?}");
        assert_eq!(verdict("nowhere").1, Value::Null);
    });
}

#[test]
fn explain_reads_the_audit_record_names_risks_and_says_when_a_release_will_come() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let mut guard = lab.guard(&["--mode=audit"]);
        lab.api.join_fleet(2, OLD);
        lab.api.register(&at(node("brief", NEW), "192.0.2.61", "i-0aaa")).assert_ok();
        until("it has been recorded", || !lab.events("brief", "SkewAudited").is_empty());
        lab.cli("explain brief").expect(1, &["the guard is in audit mode", "would have been refused"]);
        lab.api.delete(&node_path("brief")).assert_ok();
        assert_eq!(causes(&lab, "i-0aaa"), ["audited-and-gone"]);

        guard.stop();
        let guard = lab.replica(1, &["--max-join-holds=1", "--grace=100s"]);
        lab.wait_until_called(&guard);
        until_equal(|| lab.published_view()["policy"]["maxJoinHolds"].take(), "1");
        let in_group = |name| labelled(node(name, NEW), "eks.amazonaws.com/nodegroup", "web");
        lab.api.register(&in_group("held")).assert_ok();
        assert_eq!(lab.api.register(&in_group("past-limit")).status, 400);
        until_equal(|| causes(&lab, "past-limit"), ["refused-with-no-upgrade", "join-hold-limit"]);
        lab.cli("explain held").expect(1, &["Give the node group web an AMI"]);

        apiserver.restart_as(NEW);
        let page = eventually("explain sees the upgrade", || {
            Some(lab.cli("explain held").stdout).filter(|page| page.contains("has just been replaced"))
        });
        assert!(page.contains("ends by itself within 100s") && !page.contains("Finish the upgrade"), "{page}");
    });
}

#[test]
fn explain_speaks_of_a_pool_and_sees_a_rollback_through() {
    isolated(|| {
        let lab = Lab::new();
        let (mut first, mut second) = (lab.apiserver(1, NEW), lab.apiserver(2, NEW));
        let _guard = lab.guard(&[]);
        let join = |name: &str, minor: &str, pool: &str| lab.api.register(&labelled(node(name, minor), "pool", pool));
        for name in ["plain-1", "plain-2", "plain-3"] {
            lab.api.join(name, OLD);
        }
        join("web-1", NEW, "Web_A").assert_ok();
        for name in ["plain-1", "plain-2", "plain-3", "web-1"] {
            lab.api.patch(&node_path(name), &json!({ "spec": { "taints": null } })).assert_ok();
        }
        lab.cli("explain pool/web_a").expect(0, &["pool Web_A (", "1 of 1 node usable", "No skew found"]);
        lab.cli("explain pool/").expect(0, &["pool (none)", "3 of 3 nodes usable"]);
        lab.cli("explain pool/Web_B").expect_one_error_line("did you mean Web_A?");
        let karpenters = labelled(node("gpu-1", NEW_PLUS_1), "karpenter.sh/nodepool", "gpu");
        assert_eq!(lab.api.register(&karpenters).status, 400);
        until("it is on record", || !lab.events("gpu-1", "JoinRefused").is_empty());
        assert_eq!(causes(&lab, "pool/gpu"), ["refused-with-no-upgrade"]);
        lab.cli("explain pool/gpu").expect(1, &["1 machine refused", "kubectl patch nodepool gpu", "gpu-1"]);

        until("the history has begun", || lab.api.get(crate::lab::guard::HISTORY).text.contains("192.0.2.2"));
        let says = |went: &str| {
            for subject in ["web-1", "pool/Web_A"] {
                let rollback = format!("{went} rolled back from {NEW} to {OLD}");
                let page = eventually("it sees the rollback", || {
                    let page = lab.cli(&format!("explain {subject}")).stdout;
                    (page.contains(&rollback) && page.contains("Held in a rollback")).then_some(page)
                });
                assert!(!page.contains("Finish the upgrade") && !page.contains("wrong image."), "{page}");
            }
        };
        first.restart_as(OLD);
        says("is being");
        second.restart_as(OLD);
        says("was");

        // A policy stands in for another webhook that will not let the taint go.
        lab.apply(KEEP_TAINTS);
        let lift = json!({ "spec": { "taints": null } });
        for apiserver in [&first, &second] {
            let dry_run = || apiserver.api.patch(&format!("{}?dryRun=All", node_path("web-1")), &lift);
            until("it is in force", || dry_run().text.contains("taints are not yours"));
        }
        lab.api.change_kubelet("web-1", OLD);
        until("it quotes the refusal", || lab.cli("explain web-1").stdout.contains("taints are not yours"));
        assert_eq!(causes(&lab, "pool/Web_A"), ["awaiting-release"]);
    });
}

const KEEP_TAINTS: &str = "
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: keep-taints}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [''], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}]
  validations: [{expression: has(object.spec.taints), message: taints are not yours}]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: keep-taints}
spec: {policyName: keep-taints, validationActions: [Deny]}
";
