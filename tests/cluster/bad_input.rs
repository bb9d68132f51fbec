//! Reviews that no apiserver would send.

use std::thread;

use crate::{lab::guard::review_of, prelude::*};

#[test]
fn what_is_not_a_review_is_refused_and_an_unexpected_object_passes_with_a_warning() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&["--mode=reject"]);
        lab.api.join("held", OLD);
        lab.api.join_fleet(1, OLD);
        lab.api.change_kubelet("held", NEW);
        let held = lab.api.wait_until_held("held");

        for route in ["/nodes", "/binds"] {
            for body in [&b""[..], b"\xff\xfe", b"{}", b"[1]", &[b'['; 200_000], br#"{"request":{"uid":"u"}}"#] {
                guard.webhook.send("POST", route, "application/json", body).assert_refused(400, "not an admission");
            }
            assert_eq!(guard.webhook.get(route).status, 404);
            for object in [
                json!({ "kind": "Secret", "metadata": {} }),
                json!({ "kind": "Node", "metadata": 7 }),
                json!({ "kind": "Binding", "target": [7] }),
                json!({ "kind": "Pod", "spec": { "nodeName": "held", "tolerations": 7 } }),
            ] {
                let response = guard.review(route, &object);
                assert!(
                    response["allowed"] == true && response["uid"] == "review-1" && response["warnings"][0].is_string(),
                    "{response}"
                );
            }
        }

        let long = json!({ "metadata": { "annotations": { "note": "\"\\".repeat(100_000) } } });
        assert_eq!(guard.review("/binds", &with(preset_on("held", pod("p")), long))["allowed"], false);

        // A forged review changes nothing, and its text reaches no URL, metric or log line as anything but text.
        let forged = "a/../../secrets?x=\"\n\u{1b}[2J";
        guard.review("/nodes", &node("held", OLD));
        assert_eq!(guard.review("/nodes", &node(forged, &format!("v{NEW}.0-{forged}")))["allowed"], true);
        assert_eq!(guard.review("/nodes", &node("named", &format!("v{NEW}.0-{forged}")))["allowed"], false);
        assert_eq!(guard.review("/binds", &binding("p", forged))["allowed"], true);
        assert_eq!(
            guard.webhook.post("/binds", &review_of(&binding(forged, "held"))).json()["response"]["allowed"],
            true
        );
        until_equal(|| lab.events("named", "JoinRefused").len(), 1);
        lab.cli("status").expect(1, &["named", "is being refused", "It has 1 working node"]);
        assert!(lab.api.is_untouched(&held));
        assert!(!guard.admin.get("/metrics").text.contains("secrets?x"));
        assert!(
            guard
                .log()
                .lines()
                .all(|line| serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["level"].is_string()))
        );
    });
}

#[test]
fn reviews_that_wait_for_a_frozen_apiserver_keep_little_more_than_their_bodies() {
    isolated(|| {
        let lab = Lab::new();
        let apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[]);
        // 24 KiB of JSON, and twenty times that once parsed.
        let items = vec![json!({}); 4000];
        let lists = json!({ "metadata": { "ownerReferences": items }, "spec": { "tolerations": items } });
        let review = review_of(&with(preset_on("absent", pod("p")), lists)).to_string();
        let before = guard.peak_memory();

        apiserver.freeze();
        thread::scope(|scope| {
            for _ in 0..128 {
                scope.spawn(|| {
                    let answer = guard.webhook.send("POST", "/binds", "application/json", review.as_bytes()).json();
                    assert_eq!(answer["response"]["allowed"], true);
                });
            }
        });
        assert!(guard.metric("lookups_skipped_total") > 0.0, "no review waited");
        let growth = guard.peak_memory() - before;
        assert!(growth < 20.0, "the guard grew by {growth:.1} MiB");
    });
}

#[test]
fn failed_tls_handshakes_are_logged_at_a_bounded_rate() {
    const TRIES: usize = 300;
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[]);
        let (plain, started) =
            (crate::lab::api::Api::plain(&crate::lab::guard::webhook_address(1)), std::time::Instant::now());
        (0..TRIES).for_each(|_| assert!(!plain.get("/").is_ok()));
        let logged = || guard.log().matches("TLS handshake failed").count();
        until("the first ten are logged", || logged() >= 10);
        let (logged, allowed) = (logged(), 11 + started.elapsed().as_secs() as usize);
        assert!(logged <= allowed && allowed < TRIES, "{logged} were logged, and {allowed} are allowed");
    });
}
