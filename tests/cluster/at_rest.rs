//! A cluster in which nothing changes, and what ends that. The benchmark has the rates and the times.

use crate::prelude::*;

#[test]
fn both_replicas_come_to_rest_and_see_an_older_apiserver_that_is_listed_or_restarts() {
    isolated(|| {
        let lab = Lab::new();
        let mut first = lab.apiserver(1, NEW);
        let guards = lab.two_guards(&["--rest-after=2s"]);
        let all = |series: &str, value| guards.iter().for_each(|guard| guard.wait_for_metric(series, value));
        lab.api.join_fleet(2, OLD);
        all("at_rest", 1);
        throughout(GRACE, "they stay at rest", || guards.iter().all(|guard| guard.metric("at_rest") == 1.0));
        lab.cli("status").expect(0, &["as published by the running guard"]);

        first.kill();
        first.restart_as(OLD);
        all("window_max_minor", number_of(OLD));
        first.restart_as(NEW);
        all("window_max_minor", number_of(NEW));
        all("at_rest", 1);

        let _second = lab.apiserver(2, OLD);
        all("window_max_minor", number_of(OLD));
        all("at_rest", 0);
        lab.api.register(&node("early", NEW)).assert_refused(400, "is newer than kube-apiserver");
    });
}
