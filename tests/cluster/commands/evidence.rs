//! No gate says yes against what the apiservers show, and none is shut for good where they share an address.

use crate::{
    lab::{BALANCER, guard::NAMESPACE},
    prelude::*,
};

#[test]
fn replicas_behind_one_address_are_told_apart_and_outweigh_the_view_of_a_guard_that_has_just_died() {
    isolated(|| {
        let lab = Lab::balanced_by("random(1)");
        let shared = format!("--advertise-address={BALANCER}");
        let mut apiservers = [1, 2].map(|number| lab.apiserver_with(number, NEW, &[&shared]));
        lab.api.join_fleet(2, NEW);
        lab.install();
        lab.cli("wait --enforcing --timeout 3s").expect(1, &["waiting for a guard to be seen running"]);
        let mut guard = lab.first_replica(&[]);
        lab.cli("wait --enforcing --timeout 1m").expect(0, &["is enforcing"]);

        lab.kubectl(&["create", "clusterrolebinding", "ann", "--clusterrole=kube-skew-guard-reader", "--user=ann"]);
        let gates = ["status", &format!("check --to {NEW_PLUS_1}"), &format!("wait --version {NEW} --timeout 5s")];
        for gate in gates {
            until_equal(|| lab.cli(&format!("{gate} --strict --as ann")).code, Some(0));
        }

        guard.kill();
        apiservers[1].restart_as(OLD);
        for gate in gates {
            // As if the guard had died a moment ago, however long the restart took.
            let view = with(lab.published_view(), json!({ "publishedAt": jiff::Timestamp::now() }));
            let status = format!("{NAMESPACE}/configmaps/kube-skew-guard-status?fieldManager=kube-skew-guard");
            lab.api.patch(&status, &json!({ "data": { "view.json": view.to_string() } })).assert_ok();
            lab.cli(gate).expect(1, &[&format!("the guard has not published kube-apiserver {OLD_RELEASE}")]);
        }
    });
}
