//! The text for each situation, over a stand-in apiserver that holds the Events and pods.

use serde_json::json;

use super::{text::render, *};
use crate::{
    api::scripted::Scripted,
    cli::{
        suggest::Suggest,
        survey::{
            ControlPlane,
            fixtures::{control_plane, refusal, survey},
        },
    },
    policy::{
        apiservers::{Address, Apiserver, Fading, View, Window},
        fixtures::{marked, server, worker},
        holds::Reason,
        nodes::HoldKind,
        settings::Mode,
    },
};

async fn explained(server: &Scripted, plane: ControlPlane, nodes: Vec<Node>, wanted: &str) -> String {
    let cluster = Cluster {
        client: server.client(),
        namespace: "guard".into(),
        identity: Default::default(),
        suggest: Suggest::default(),
    };
    let mut survey = survey(plane, nodes, Vec::new());
    let report = gather(&cluster, wanted, &mut survey, Strictness::default()).await.unwrap();
    render(&report, &survey.plane, false).plain()
}

fn recording(event: &Refusal) -> Scripted {
    let server = Scripted::new();
    server.put(&format!("/api/v1/namespaces/default/events/{}", event.event_name()), json!(event.to_event()));
    server
}

#[tokio::test]
async fn a_refusal_during_an_upgrade_and_with_none_under_way() {
    let mut pages = Vec::new();
    for (minors, provisioner, past_limit) in [
        (&[33, 34][..], None, None),
        (&[33], None, None),
        (&[33], Some(Provisioner::Karpenter), None),
        (&[33], Some(Provisioner::Eks), Some("3 of 3".to_owned())),
    ] {
        let plane = control_plane(minors);
        let server = recording(&Refusal { provisioner, past_limit, ..refusal(&plane) });
        pages.push(explained(&server, plane, Vec::new(), "c-1").await);
    }
    insta::assert_snapshot!(pages.join("\n"));
}

#[tokio::test]
async fn a_held_node_names_its_risks_with_the_remedy_for_its_own_pool() {
    let held = |number: usize| Node {
        name: format!("k-{number}"),
        pool: Some(format!("pool-{number}")),
        provisioner: Some(Provisioner::Karpenter),
        karpenter_initialized: true,
        ..marked(34, HoldKind::Join)
    };
    let plane = control_plane(&[33]);
    insta::assert_snapshot!(explained(&Scripted::new(), plane, (1..=4).map(held).collect(), "k-2").await);
}

#[tokio::test]
async fn just_after_an_upgrade_in_place_it_says_when_the_release_comes_or_blames_one_that_is_still_old() {
    let mut pages = Vec::new();
    for other in [34, 33] {
        let mut plane = control_plane(&[34, other]);
        let fading = vec![Fading { version: server(33), seconds_left: 12, grace_seconds: 30 }];
        plane.addresses[0] = Address { versions: vec![server(33), server(34)], fading, ..plane.addresses[0].clone() };
        plane.view = View::Settled(Window::seen(&plane.addresses, None).unwrap());
        pages.push(explained(&Scripted::new(), plane, vec![marked(34, HoldKind::Join)], "worker").await);
    }
    insta::assert_snapshot!(pages.join("\n"));
}

#[tokio::test]
async fn audit_modes_record_is_shown_while_the_node_exists_and_after_it_has_gone() {
    let mut plane = control_plane(&[33]);
    plane.policy.mode = Mode::Audit;
    let node = Node { provider_id: Some("aws:///zone/i-0abc".into()), ..worker(34) };
    let reason = Reason::of(&node, plane.view.window().unwrap()).unwrap();
    let server = recording(&Refusal::of(EventKind::Audited, &node, &reason, "it would have been held", plane.now));
    let (present, gone) = (
        explained(&server, plane.clone(), vec![node], "i-0abc").await,
        explained(&server, plane, Vec::new(), "i-0abc").await,
    );
    insta::assert_snapshot!(format!("{present}\n{gone}"));
}

#[tokio::test]
async fn a_node_that_is_too_new_for_an_apiserver_that_the_guard_cannot_ask_is_not_called_fine() {
    let known_from_pods = vec![Apiserver { address: "pod/kube-apiserver-cp3".into(), version: server(33) }];
    let plane = ControlPlane { known_from_pods, ..control_plane(&[34]) };
    let text = explained(&Scripted::new(), plane, vec![worker(34)], "worker").await;
    let expected = "at pod/kube-apiserver-cp3. It is not held, because the guard cannot ask that apiserver";
    assert!(text.contains(expected) && !text.contains("No skew found"), "{text}");
}

#[tokio::test]
async fn a_machine_of_cluster_api_is_found_by_its_own_name_and_a_refused_one_is_not_ruled_out() {
    let (plane, provisioner) = (control_plane(&[33]), Some(Provisioner::ClusterApi));
    let node = Node { machine: Some("web-x7k2p".into()), provisioner, ..marked(34, HoldKind::Join) };
    let server = recording(&refusal(&plane));
    for (wanted, expected) in [("web-x7k2p", "Held with no upgrade"), ("web-q9z4m", "the guard is refusing c-1")] {
        let text = explained(&server, plane.clone(), vec![node.clone()], wanted).await;
        assert!(text.contains(expected) && !text.contains("not the cause"), "{text}");
    }
}

#[tokio::test]
async fn a_refused_machine_gets_the_advice_for_kops_where_the_control_plane_is_kops() {
    let plane = control_plane(&[33]);
    let node = Node { role: Role::ControlPlane, provisioner: Some(Provisioner::Kops), ..worker(33) };
    let text = explained(&recording(&refusal(&plane)), plane, vec![node], "c-1").await;
    assert!(text.contains("kubernetesVersion") && !text.contains("cap it"), "{text}");
}
