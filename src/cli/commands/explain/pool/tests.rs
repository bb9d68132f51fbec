use std::time::Duration;

use super::*;
use crate::{
    cli::survey::fixtures::{control_plane, refusal, survey},
    policy::{
        fixtures::{marked, worker},
        nodes::Provisioner,
        settings::Mode,
        version::Minor,
    },
    stored::history::{Entry, EntryKind, RememberedPool},
};

fn in_pool(pool: &str, nodes: impl IntoIterator<Item = Node>) -> Vec<Node> {
    let named =
        |(number, node): (usize, Node)| Node { name: format!("{pool}-{number}"), pool: Some(pool.into()), ..node };
    (2..).zip(nodes).map(named).collect()
}

fn page(wanted: &str, refusals: &[Refusal], mut survey: Survey) -> String {
    let report = gather(wanted, refusals, &mut survey, Strictness::default(), &Suggest::default()).unwrap();
    text::render(&report, &survey.plane, false).plain()
}

#[test]
fn a_pool_with_every_kind_of_trouble() {
    let plane = control_plane(&[33]);
    let unready = Node { health: Health::NotReady, ..worker(33) };
    let nodes = [worker(33), worker(33), marked(34, HoldKind::Join), marked(29, HoldKind::Running), unready];
    let refusals = [refusal(&plane)];
    insta::assert_snapshot!(page("c", &refusals, survey(plane, in_pool("c", nodes), Vec::new())));
}

#[test]
fn in_audit_mode_it_says_what_enforcing_would_cost_and_blocks_nothing() {
    let mut plane = control_plane(&[33]);
    plane.policy.mode = Mode::Audit;
    let karpenters = Node { provisioner: Some(Provisioner::Karpenter), ..worker(34) };
    let nodes = [in_pool("windows", vec![karpenters; 2]), in_pool("web", vec![worker(33); 8])].concat();
    insta::assert_snapshot!(page("windows", &[], survey(plane, nodes, Vec::new())));
}

#[test]
fn an_empty_pool_that_is_outside_gets_a_note_and_no_finding() {
    let mut survey = survey(control_plane(&[34]), in_pool("web", vec![worker(34); 8]), Vec::new());
    survey.history.pools.push(RememberedPool {
        name: "batch".into(),
        kubelet: Some(Minor::v1(30)),
        last_seen: survey.plane.now - Duration::from_secs(3 * 86_400),
        ..RememberedPool::default()
    });
    insta::assert_snapshot!(page("batch", &[], survey));
}

#[test]
fn in_a_rollback_a_newer_kubelet_must_follow_and_an_older_one_need_only_wait() {
    let rolling_back = |kubelet| {
        let nodes = in_pool("c", [worker(33), worker(33), marked(kubelet, HoldKind::Running)]);
        let mut survey = survey(control_plane(&[33, 34]), nodes, Vec::new());
        survey.history.entries.clear();
        survey.history.entries.extend([34, 33].map(|minor| Entry {
            kind: EntryKind::Apiserver,
            minors: vec![Minor::v1(minor)],
            ..Entry::default()
        }));
        page("c", &[], survey)
    };
    for (kubelet, expected) in [
        (
            34,
            "is being rolled back from 1.34 to 1.33, so waiting does not end this. Give the pool an image with kubelet 1.33",
        ),
        (30, "wait --version 1.33 --exact"),
        (29, "\n  Give the pool an image with kubelet 1.33"),
    ] {
        let page = rolling_back(kubelet);
        assert!(page.contains(expected) && !page.contains("Finish the upgrade"), "{page}");
    }
}

#[test]
fn a_node_that_was_in_service_is_never_taken_for_a_stuck_machine() {
    for provisioner in [None, Some(Provisioner::Karpenter)] {
        let advice = |kind| {
            let nodes = [worker(33), worker(33), marked(29, kind)].map(|node| Node { provisioner, ..node });
            page("c", &[], survey(control_plane(&[33]), in_pool("c", nodes), Vec::new()))
        };
        assert!(advice(HoldKind::Join).contains("If pods cannot wait"));
        assert!(!advice(HoldKind::Running).contains("If pods cannot wait"));
    }
}

#[test]
fn a_pool_is_not_cleared_while_a_refused_machine_may_be_its_own() {
    for (provisioner, refused_in, label, is_cleared) in [
        (Provisioner::Kops, None, None, false),
        (Provisioner::Kops, Some("other"), None, true),
        (Provisioner::Eks, None, None, true),
        (Provisioner::Eks, Some("other"), Some("team"), false),
    ] {
        let mut plane = control_plane(&[33]);
        plane.policy.pool_label = label.map(str::to_owned);
        let refusals = [Refusal { pool: refused_in.map(str::to_owned), ..refusal(&plane) }];
        let nodes = in_pool("web", [Node { provisioner: Some(provisioner), ..worker(33) }]);
        let page = page("web", &refusals, survey(plane, nodes, Vec::new()));
        assert_eq!(
            [page.contains("No skew found"), !page.contains("explain 'pool/(none)'")],
            [is_cleared; 2],
            "{page}"
        );
    }
}
