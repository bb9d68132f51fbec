use crate::prelude::*;

#[test]
fn a_pause_reaches_every_replica_survives_a_restart_and_ends_by_resume_or_by_itself() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.cli("pause --for 1h -n default").expect(1, &["namespace default has no guard's status: no node is held"]);
        lab.cli("resume").expect(0, &["nothing to resume"]);
        let mut guards = lab.two_guards(&["--mode=taint"]);
        lab.api.join_fleet(2, OLD);
        assert_eq!(marks(&lab.api.join("early", NEW)), 3);

        let paused = lab.cli("pause --for 2h --reason capacity -o json").expect(0, &["paused until"]).json();
        assert_eq!(paused["pausedUntil"], lab.cli("status -o json").json()["pausedUntil"]);
        for guard in &guards {
            guard.wait_for_metric("paused", 1);
            assert_eq!(guard.review("/nodes", &node("later", NEW))["patch"], Value::Null);
        }
        lab.api.wait_until_released("early");
        lab.cli("status").expect(1, &["(capacity)", "would have 1 node held, were the guard not paused"]);
        guards[1].kill();
        guards[1] = lab.replica(2, &["--mode=taint"]);
        assert_eq!(guards[1].metric("paused"), 1.0);

        lab.cli("resume -o json").expect(0, &["resumed"]);
        guards.iter().for_each(|guard| guard.wait_for_metric("paused", 0));
        lab.api.wait_until_held("early");

        let annotate = |until: &str| {
            let annotation = format!("kube-skew-guard/paused-until={until}");
            lab.kubectl(&[
                "-n",
                "kube-skew-guard",
                "annotate",
                "--overwrite",
                "configmap",
                "kube-skew-guard-status",
                &annotation,
            ]);
        };
        annotate(&(jiff::Timestamp::now() + Duration::from_secs(10)).to_string());
        lab.api.wait_until_released("early");
        lab.api.wait_until_held("early");
        annotate("tomorrow");
        lab.cli("status").expect(1, &["paused-until is \"tomorrow\", which is not a time", "has 1 node held"]);

        guards.iter_mut().for_each(|guard| guard.kill());
        lab.api.delete(&format!("{}/configmaps/kube-skew-guard-status", crate::lab::guard::NAMESPACE)).assert_ok();
        lab.cli("pause --for 1h").expect(1, &["no pause could be stored", "1 node released", "Released: early."]);
        assert_eq!(lab.api.marked_nodes(), [""; 0]);
    });
}

#[test]
fn pause_and_resume_report_what_happened() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let _guard = lab.guard(&["--mode=taint"]);
        lab.api.join_fleet(2, OLD);
        for name in ["early-1", "early-2", "early-3"] {
            assert_eq!(marks(&lab.api.join(name, NEW)), 3);
        }

        let webhooks = "/apis/admissionregistration.k8s.io/v1/validatingwebhookconfigurations";
        let broken = json!({ "metadata": { "name": "broken" }, "webhooks": [{
            "name": "broken.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": "Fail", "clientConfig": { "url": "https://127.0.0.1:1/" },
            "objectSelector": { "matchLabels": { "kubernetes.io/hostname": "early-3" } },
            "rules": [{ "apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"] }],
        }] });
        lab.api.post(webhooks, &broken).assert_ok();
        let write = || lab.api.patch("/api/v1/nodes/early-3?dryRun=All", &labelled(json!({}), "a", "b"));
        until("the webhook fails writes", || !write().is_ok());
        let first =
            lab.cli("pause --for 1h --reason capacity -o json").expect(1, &["2 of 3 held nodes released"]).json();
        assert_eq!([&first["released"], &first["stillHeld"]], [&json!(["early-1", "early-2"]), &json!(["early-3"])]);
        assert_eq!(lab.api.marked_nodes(), ["early-3"]);
        assert!(first["notes"].to_string().contains("broken.example.com"), "{first}");

        let review = json!({ "apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview" });
        let review = lab.api.post("/apis/authentication.k8s.io/v1/selfsubjectreviews", &review).json();
        let user = review["status"]["userInfo"]["username"].as_str().unwrap();
        assert_eq!(first["pausedBy"], user);
        lab.api.delete(&format!("{webhooks}/broken")).assert_ok();
        lab.api.wait_until_all_are_released();
        let earlier = format!("replaces a pause by {user} until {} (capacity)", first["pausedUntil"].as_str().unwrap());
        // The install leads the commands from any other namespace to the guard's.
        let found = "the guard is installed in namespace kube-skew-guard";
        lab.cli("pause --for 2h -n default").expect(0, &["no node is held", &earlier, found]);
        for command in ["status", "uninstall --dry-run"] {
            let run = lab.cli(&format!("{command} -n default"));
            assert!(format!("{}{}", run.stdout, run.stderr).contains(found), "{run:?}");
        }
        lab.cli("resume -n default --as stranger").expect(2, &["cannot patch"]);

        // Three of five workers are now in service and outside the window, which is too many to hold.
        let unheld = ["3 nodes outside the window and not held", "early-1, early-2, early-3"];
        lab.cli("resume -n default").expect(0, &[&format!("ended a pause by {user}"), unheld[0], unheld[1], found]);
        let status = lab.api.read(&format!("{}/configmaps/kube-skew-guard-status", crate::lab::guard::NAMESPACE));
        assert_eq!(status["metadata"]["annotations"]["kube-skew-guard/resumed-by"], user);
        for name in ["early-1", "early-2", "early-3"] {
            lab.api.delete(&node_path(name)).assert_ok();
        }
        for name in ["early-1", "early-2"] {
            assert_eq!(marks(&lab.api.join(name, NEW)), 3);
        }
        let resumed = lab.cli("resume -o json").expect(0, &["no pause was in force"]).json();
        assert_eq!([&resumed["held"], &resumed["outsideAndUnheld"]], [&json!(["early-1", "early-2"]), &json!([])]);
        lab.cli("pause --for 1h").expect(0, &["2 nodes released", "Released: early-1, early-2."]);
        assert_eq!(lab.api.marked_nodes(), [""; 0]);
    });
}
