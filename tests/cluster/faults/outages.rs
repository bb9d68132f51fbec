//! A part of the control plane is away for long.

use std::{collections::BTreeSet, time::Instant};

use crate::{
    lab::{
        self,
        api::Api,
        balancer,
        cli::cli_as,
        etcd::{EVENTS_APART, etcd_for_events},
        stand_ins::signs::Provisioner::Karpenter,
    },
    prelude::*,
};

/// Past the time for which the Node cache is trusted, and within `--silent-limit`.
const OUTAGE: Duration = Duration::from_secs(65);

#[test]
fn refused_machines_do_not_get_in_after_an_outage_of_over_a_minute() {
    const MACHINES: usize = 60;
    isolated(|| {
        let lab = Lab::new();
        let mut apiserver = lab.apiserver(1, OLD);
        let guard = lab.guard(&[]);
        lab.api.join_fleet(2, OLD);
        // A review that times out on a busy machine must not pass for one that admitted.
        lab.fail_closed();
        let direct = apiserver.api.clone();
        let machine = |number| Karpenter.registration(&format!("machine-{}", number % MACHINES), "default", NEW);
        let all_try = || (0..MACHINES).map(|number| direct.register(&machine(number)).status).collect::<BTreeSet<_>>();
        assert_eq!(all_try(), [400].into());

        // Otherwise the next list would race with the machines.
        let_the_guard(&lab, &["get", "patch"]);
        apiserver.kill();
        let killed = Instant::now();
        until("the outage has lasted", || killed.elapsed() > OUTAGE);
        let retry = |number| _ = direct.register(&machine(number));
        meanwhile(Duration::from_millis(50), retry, || apiserver.restart_as(OLD));

        assert_eq!(all_try(), [400].into());
        let nodes = lab.api.items("/api/v1/nodes");
        assert_eq!(nodes.iter().map(name_of).collect::<Vec<_>>(), ["good-1", "good-2"]);
        assert_eq!(direct.register(&Karpenter.registration("good-1", "default", NEW)).status, 409);

        let_the_guard(&lab, &["get", "list", "watch", "patch"]);
        guard.wait_until_settled();
        lab.api.register(&Karpenter.registration("later", "default", NEW)).assert_refused(400, "refused until");
    });
}

/// Sets what it may do with Nodes.
fn let_the_guard(lab: &Lab, verbs: &[&str]) {
    let patch = json!([
        { "op": "test", "path": "/rules/0/resources", "value": ["nodes"] },
        { "op": "replace", "path": "/rules/0/verbs", "value": verbs },
    ]);
    lab.api.patch("/apis/rbac.authorization.k8s.io/v1/clusterroles/kube-skew-guard", &patch).assert_ok();
}

#[test]
fn holds_and_a_pause_do_not_wait_for_events_whose_etcd_is_frozen() {
    const NODES: usize = 200;
    isolated(|| {
        let lab = Lab::new();
        let events = etcd_for_events();
        // The balancer would take an apiserver out whose second etcd is frozen.
        let apiserver = lab.apiserver_with(1, OLD, &[EVENTS_APART]);
        let _relay = balancer::relay("127.0.0.1:7443", &address(1));
        lab.install();
        lab::kubeconfig("guard", "127.0.0.1:7443", json!({ "tokenFile": lab::path("guard.token") }));
        let admin = lab::kubeconfig("relayed", "127.0.0.1:7443", json!({ "token": lab::ADMIN_TOKEN }));
        let _guard = lab.first_replica(&["--max-hold-percent=100"]);
        let api = &apiserver.api;
        api.join_fleet(NODES, OLD);

        events.freeze();
        let before_the_events = |what: &str, change: &dyn Fn()| {
            let before = ended_event_writes(api);
            change();
            let ended = ended_event_writes(api) - before;
            assert!(ended < NODES / 2, "{NODES} {what} were done only after {ended} Events had been given up");
        };
        before_the_events("holds", &|| {
            (1..=NODES).for_each(|number| api.change_kubelet(&format!("good-{number}"), NEW));
            until_equal(|| api.marked_nodes().len(), NODES);
        });
        before_the_events("releases", &|| {
            cli_as(&admin, "pause --for 1h").expect(0, &[]);
            assert_eq!(api.marked_nodes().len(), 0);
        });

        events.thaw();
        cli_as(&admin, "resume").expect(0, &[]);
        until("Events are written again", || {
            !api.items("/api/v1/namespaces/default/events?fieldSelector=reason=SkewHeld").is_empty()
        });
        assert!(ended_event_writes(api) > 0, "the apiserver's metric does not count them");
    });
}

/// By the apiserver's own count, whatever their result.
fn ended_event_writes(api: &Api) -> usize {
    let is_counted = |line: &&str| {
        line.starts_with("apiserver_request_total{")
            && line.contains("resource=\"events\"")
            && line.contains("\"POST\"")
    };
    let count = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<usize>().unwrap();
    api.get("/metrics").text.lines().filter(is_counted).map(count).sum()
}
