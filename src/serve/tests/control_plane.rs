//! Machines that may be control plane, in a cluster where nothing tells them from workers.

use super::*;

/// Its address is not its apiserver's, as with an external cloud provider or a second network.
fn control_plane(name: &str, installer: &str) -> Value {
    let mut node = labelled(node(name, 33), "node-role.kubernetes.io/control-plane");
    node["metadata"]["managedFields"] = json!([{ "manager": "kubelet" }, { "manager": installer }]);
    node
}

/// Two apiservers, each with its Node.
async fn installed_by(installer: &str, mode: Mode) -> (Scripted, Guard) {
    let server = cluster(1);
    list_apiservers(&server, &[1, 2]);
    ["cp-1", "cp-2"].iter().for_each(|name| put(&server, &control_plane(name, installer)));
    let guard = Guard::with(&server, Policy { mode, ..Policy::default() }).await;
    (server, guard)
}

/// A dry run, which leaves no memory of the machine.
async fn would_meet(guard: &Guard) -> Value {
    sleep(seconds(1)).await;
    guard.review("/nodes", &node("unknown", 34), true).await["auditAnnotations"]["decision"].take()
}

async fn keep_trying(guard: &Guard, name: &str, time: Duration) {
    for _ in 0..=time.as_secs() / 7 {
        assert_eq!(guard.join(&node(name, 34)).await, "denied");
        sleep(seconds(7)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_machine_gets_in_while_an_apiserver_awaits_its_node_unless_its_installer_has_given_up() {
    for (installer, mode, patience) in
        [("kubeadm", Mode::Auto, 60), ("kubeadm", Mode::Reject, 60), ("k3s", Mode::Auto, 600)]
    {
        let (server, guard) = installed_by(installer, mode).await;
        let worker = keep_trying(&guard, "worker", seconds(patience));
        let late = async {
            sleep(seconds(20)).await;
            keep_trying(&guard, "cp-3", seconds(patience - 20)).await;
        };
        tokio::join!(worker, late);
        list_apiservers(&server, &[1, 2, 3]);
        sleep(MOMENT).await;
        assert_eq!([guard.join(&node("cp-3", 34)).await, guard.join(&node("worker", 34)).await], ["held", "denied"]);
        put(&server, &control_plane("cp-3", installer));
        assert_eq!(would_meet(&guard).await, "denied");
    }
}

#[tokio::test(start_paused = true)]
async fn a_restart_neither_begins_nor_ends_a_join_and_ten_minutes_do_end_it() {
    let (server, mut guard) = installed_by("kubeadm", Mode::Auto).await;
    for (listed, wait, expected) in [(&[1, 2][..], 10, "denied"), (&[1, 3], 500, "held"), (&[1, 3], 100, "denied")] {
        list_apiservers(&server, listed);
        sleep(seconds(wait)).await;
        drop(guard);
        guard = Guard::start(&server).await;
        assert_eq!(would_meet(&guard).await, expected, "{listed:?} {wait}");
    }
    drop(guard);
    list_apiservers(&server, &[1, 4]);
    assert_eq!(would_meet(&Guard::start(&server).await).await, "held", "it was listed while no guard ran");
}

#[tokio::test(start_paused = true)]
async fn workers_stay_refused_while_an_apiserver_is_away_or_its_node_is_not_ready() {
    let (server, guard) = installed_by("kubeadm", Mode::Auto).await;
    for status in ["False", "Unknown"] {
        let mut node = control_plane("cp-2", "kubeadm");
        node["status"]["conditions"][0]["status"] = json!(status);
        put(&server, &node);
        assert_eq!(would_meet(&guard).await, "denied");
    }
    list_apiservers(&server, &[1]);
    server.always("192.0.2.2:6443", Answer::broken());
    sleep(seconds(600)).await;
    server.forget("192.0.2.2:6443");
    list_apiservers(&server, &[1, 2]);
    assert_eq!(would_meet(&guard).await, "denied");
}

#[tokio::test(start_paused = true)]
async fn a_list_that_has_been_unreadable_for_the_silent_limit_may_hide_a_join() {
    let (server, guard) = installed_by("kubeadm", Mode::Auto).await;
    server.always("endpointslices", Answer::status(429));
    server.interrupt("endpointslices", Fault::Break);
    keep_trying(&guard, "a", seconds(105)).await;
    assert_eq!(would_meet(&guard).await, "denied");
    sleep(seconds(20)).await;
    assert_eq!([guard.join(&node("a", 34)).await, guard.join(&node("b", 34)).await], ["denied", "held"]);
    server.forget("endpointslices");
    sleep(seconds(5)).await;
    assert_eq!(would_meet(&guard).await, "denied");
}

#[tokio::test(start_paused = true)]
async fn a_refused_machine_is_taken_for_kops_where_the_control_plane_is() {
    let server = cluster(0);
    put(&server, &labelled(control_plane("cp", "kops"), "kops.k8s.io/kops-controller-pki"));
    let guard = Guard::start(&server).await;
    list_apiservers(&server, &[1, 2]);
    sleep(MOMENT).await;
    assert_eq!(guard.join(&node("worker", 34)).await, "denied");
    sleep(MOMENT).await;
    assert_eq!(
        server.requests("POST /events")[0].body["metadata"]["annotations"]["kube-skew-guard/provisioner"],
        "kops"
    );
}

#[tokio::test(start_paused = true)]
async fn a_replica_that_never_saw_a_worker_learns_from_its_event_that_it_is_not_the_one_joining() {
    let (server, first) = installed_by("kubeadm", Mode::Auto).await;
    keep_trying(&first, "worker", seconds(90)).await;
    assert_eq!(first.join(&node("cp-3", 34)).await, "denied");
    sleep(MOMENT).await;
    let other = Guard::named(&server, "other", Policy::default()).await;
    list_apiservers(&server, &[1, 2, 3]);
    sleep(MOMENT).await;
    assert_eq!([other.join(&node("worker", 34)).await, other.join(&node("cp-3", 34)).await], ["denied", "held"]);
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_of_the_whole_control_plane_is_no_join() {
    let (server, guard) = installed_by("kubeadm", Mode::Auto).await;
    server.always("", Answer::broken());
    server.interrupt("", Fault::Break);
    sleep(seconds(180)).await;
    server.forget("");
    server.always("endpointslices", Answer::status(429));
    assert_eq!(would_meet(&guard).await, "denied");
}
