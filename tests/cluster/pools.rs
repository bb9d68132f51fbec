//! What is said of a pool, beside what then happens to it.

use crate::{
    lab::stand_ins::{cloud::Cloud, signs::Provisioner},
    prelude::*,
};

fn grow(cloud: &mut Cloud, pool: &str, version: &str, machines: usize) {
    cloud.set_image(pool, version);
    cloud.launch(pool, machines);
    cloud.step();
}

/// These fields of the pool's row in `status`.
fn row(lab: &Lab, pool: &str, fields: &[&str]) -> Value {
    let status = lab.cli("status -o json").json();
    let row = status["pools"].as_array().unwrap().iter().find(|row| row["name"] == pool);
    row.map_or(Value::Null, |row| fields.iter().map(|field| row[field].clone()).collect())
}

#[test]
fn status_reports_what_a_wrong_image_does_to_a_pool() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&["--max-join-holds=1"]);
        let mut cloud = Cloud::new(&lab.api, Provisioner::EksNodeGroup, OLD_RELEASE);
        grow(&mut cloud, "web", OLD, 8);
        grow(&mut cloud, "gpu", OLD, 2);
        grow(&mut cloud, "batch", OLD_MINUS_3, 1);
        let fields = ["usable", "held", "refused"];
        assert_eq!(row(&lab, "web", &fields), json!([8, 0, 0]));
        assert_eq!(row(&lab, "gpu", &fields), json!([2, 0, 0]));

        grow(&mut cloud, "gpu", NEW, 3);
        assert_eq!((lab.api.marked_nodes().len(), cloud.waiting().len()), (1, 2));
        until_equal(|| row(&lab, "gpu", &fields), json!([2, 1, 2]));
        let verdict = format!("Pool gpu is being refused: its kubelets are {NEW}, and no upgrade is under way.");
        let status = lab.cli("status").expect(1, &["It has 2 working nodes.", "explain pool/gpu"]);
        assert!(status.stdout.starts_with(&verdict), "{status:?}");
        guard.wait_for_metric(&format!("pool_refused_machines{{minor=\"{NEW}\",pool=\"gpu\"}}"), 2);
        guard.wait_for_metric(&format!("pool_nodes{{minor=\"{NEW}\",pool=\"gpu\",standing=\"held\"}}"), 1);

        until("the guard remembers the pool", || lab.api.get(crate::lab::guard::HISTORY).text.contains("batch"));
        cloud.terminate(|machine| machine.pool == "batch");
        assert_eq!(row(&lab, "batch", &["nodes", "kubelets"]), json!([0, [OLD_MINUS_3]]));
    });
}

#[test]
fn audit_mode_says_what_enforcing_would_cost_a_pool() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let mut cloud = Cloud::new(&lab.api, Provisioner::EksNodeGroup, OLD_RELEASE);
        grow(&mut cloud, "web", OLD, 6);
        grow(&mut cloud, "windows", OLD_MINUS_4, 2);
        let mut guard = lab.guard(&["--mode=audit"]);
        let says = || lab.cli("status").stdout;
        until("it says the cost", || says().starts_with("Pool windows would lose 2 of its 2 working nodes"));
        assert_eq!(row(&lab, "windows", &["usable", "wouldHold"]), json!([2, 2]));

        assert!(guard.stop().success());
        let _enforcing = lab.first_replica(&[]);
        until_equal(|| row(&lab, "windows", &["usable", "held"]), json!([0, 2]));
    });
}

#[test]
fn ten_workers_that_are_too_old_all_stay_in_service_as_they_are_upgraded_one_at_a_time() {
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let mut guard = lab.guard(&[]);
        lab.api.join_fleet(10, OLD_MINUS_3);
        apiserver.restart_as(NEW);
        guard.wait_for_metric("breaker_open", 1);
        guard.wait_until_settled();
        let taints = lab.api.record_taints();

        for number in 1..=10 {
            lab.api.change_kubelet(&format!("good-{number}"), OLD);
            guard.wait_for_metric("nodes{standing=\"spared\"}", 10 - number);
            if number == 7 {
                until_equal(|| lab.published_view()["spared"]["minors"].take(), json!([OLD_MINUS_3]));
                assert!(guard.stop().success());
                guard = lab.first_replica(&[]);
            }
        }
        guard.wait_for_metric("breaker_open", 0);
        assert_eq!(taints.of_all().into_values().collect::<Vec<_>>(), vec![vec![false]; 10]);
    });
}
