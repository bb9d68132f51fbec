//! A rollout runs ahead of the control plane, and later a pool gets a wrong image. Run it with scripts/demo.sh.

#[expect(dead_code, reason = "the tests use the rest")]
#[path = "../tests/lab/mod.rs"]
mod lab;

use std::{
    env, fs, io,
    net::{TcpListener, TcpStream},
    os::{
        fd::AsFd,
        unix::{
            net::{UnixListener, UnixStream},
            process::CommandExt,
        },
    },
    path::Path,
    process::{self, Command, ExitCode},
    thread,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use lab::{
    BALANCER, Lab,
    apiserver::Apiserver,
    cli::Run,
    guard::{Guard, binary},
    isolation,
    nodes::taints,
    stand_ins::{
        cloud::Cloud,
        replacer::Replacer,
        signs::Provisioner,
        workload::{add_pods, pending_pods},
    },
    versions::{NEW, NEW_PLUS_1, NEW_RELEASE, OLD, OLD_RELEASE},
    wait::until,
};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

const POOL: &str = "web";
const WORKERS: usize = 10;
const PODS: usize = 6;

fn main() -> ExitCode {
    let arguments: Vec<String> = env::args().skip(1).collect();
    match arguments.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] if isolation::is_inside() => isolation::inside(|| story(|_| {})),
        [directory, port] if isolation::is_inside() => {
            isolation::inside(|| story(|lab| stay(lab, directory.as_ref(), port)))
        }
        [] => return ExitCode::from(u8::from(!isolation::run_again(&[], |_| {}).success())),
        ["--keep"] => return keep(),
        _ => {
            eprintln!("usage: scripts/demo.sh [--keep]");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}

fn story(afterwards: impl FnOnce(&Lab)) {
    say(&format!(
        "Starting a control plane in mid-upgrade: etcd, a {NEW} and a {OLD} apiserver behind haproxy, and a scheduler."
    ));
    let lab = Lab::new();
    let (_first, mut second) = (lab.apiserver(1, NEW), lab.apiserver(2, OLD));
    let _scheduler = lab.scheduler(OLD);

    say(&format!("Ten {OLD} workers join. The machines and the rollout are stand-ins for an EKS node group."));
    let mut cloud = Cloud::new(&lab.api, Provisioner::EksNodeGroup, OLD_RELEASE);
    cloud.set_image(POOL, OLD_RELEASE);
    cloud.launch(POOL, WORKERS);
    cloud.step();
    add_pods(&lab.api, POOL, PODS);
    count(&lab, &cloud);

    say("Starting the guard with its default settings. Its view of the apiservers takes 30 s to settle.");
    lab.install();
    let guard = Guard::start_with_default_grace(&mut Command::new(binary()), 1, &[]);
    guard.wait_until_ready();
    lab.wait_until_called(&guard);
    guard.wait_until_settled();

    early_rollout(&lab, &mut cloud, &mut second);
    wrong_pool(&lab, &mut cloud);
    afterwards(&lab);
}

fn early_rollout(lab: &Lab, cloud: &mut Cloud, old_apiserver: &mut Apiserver) {
    say(&format!("Too soon, a rollout begins to replace the workers with {NEW} ones. They are refused, so it stalls."));
    cloud.set_image(POOL, NEW_RELEASE);
    let rollout = Replacer { pool: POOL, size: WORKERS, surge: 2 };
    rollout.run(cloud);
    wait_for_refusals(lab, cloud);
    count(lab, cloud);
    assert_eq!(cloud.in_service().len(), WORKERS);

    let upgraded = cloud.machines[WORKERS - 1].name.clone();
    say(&format!("Someone upgrades the kubelet of {upgraded} in place. It has a Node, so it is held."));
    lab.api.change_kubelet(&upgraded, NEW_RELEASE);
    println!("{upgraded} has the taint {}", taints(&lab.api.wait_until_held(&upgraded))[0]);
    count(lab, cloud);
    show(lab, "status");

    say(&format!("The other apiserver goes to {NEW}. No one touches a node, and {upgraded} is released."));
    old_apiserver.restart_as(NEW);
    show(lab, &format!("wait --version {NEW} --released"));
    lab.api.wait_until_released(&upgraded);
    count(lab, cloud);

    say("The refused machines get in at their next try, and the rollout finishes.");
    rollout.run(cloud);
    count(lab, cloud);
    assert_eq!((cloud.in_service().len(), cloud.outdated().len()), (WORKERS, 0));
}

fn wrong_pool(lab: &Lab, cloud: &mut Cloud) {
    say(&format!(
        "Later, the pool gpu has two nodes. It is given a {NEW_PLUS_1} image by mistake, and grows by three."
    ));
    cloud.set_image("gpu", NEW_RELEASE);
    cloud.launch("gpu", 2);
    cloud.step();
    cloud.set_image("gpu", NEW_PLUS_1);
    cloud.launch("gpu", 3);
    cloud.step();
    wait_for_refusals(lab, cloud);
    show(lab, "status");
    show(lab, "explain pool/gpu");

    say("The image is corrected, and the three machines are replaced.");
    cloud.set_image("gpu", NEW_RELEASE);
    let replaced = cloud.terminate(|machine| machine.image == NEW_PLUS_1);
    cloud.launch("gpu", replaced);
    cloud.step();
    count(lab, cloud);
    assert_eq!(cloud.in_service().len(), WORKERS + 5);
    until("the history has the pool's refusals", || {
        let history = lab.cli("history -o json").json();
        history["entries"].as_array().unwrap().iter().any(|entry| entry["kind"] == "refused" && entry["pool"] == "gpu")
    });
    show(lab, "history");
}

fn wait_for_refusals(lab: &Lab, cloud: &Cloud) {
    assert!(!cloud.waiting().is_empty(), "a machine should have been refused");
    for machine in cloud.waiting() {
        until("the refusal is on record", || !lab.events(&machine.name, "JoinRefused").is_empty());
    }
}

fn say(text: &str) {
    println!("\n==> {text}");
}

fn show(lab: &Lab, line: &str) {
    // The commands that it suggests begin with the name that it was called by.
    let run = Run::of(lab.command(binary()).arg0("kube-skew-guard").args(line.split(' ')));
    println!("\n$ kube-skew-guard {line}\n{}", format!("{}{}", run.stdout, run.stderr).trim_end());
}

fn count(lab: &Lab, cloud: &Cloud) {
    let (placed, in_service) = (PODS - pending_pods(&lab.api).len(), cloud.in_service().len());
    let (held, refused) = (lab.api.marked_nodes().len(), cloud.waiting().len());
    println!("{in_service} workers in service, {held} held, {refused} refused; {placed} of {PODS} pods have a node");
}

/// The lab's network cannot be reached from outside, so a port here is joined to it through a Unix socket.
fn keep() -> ExitCode {
    // Not under /run, which the lab hides.
    let directory = tempfile::Builder::new().prefix("kube-skew-guard-demo-").tempdir_in("/tmp").unwrap();
    let (path, listener) = (directory.path().to_owned(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (socket, port) = (path.join("socket"), listener.local_addr().unwrap().port().to_string());
    thread::spawn(move || listener.incoming().flatten().for_each(|client| join(&client, UnixStream::connect(&socket))));
    thread::spawn(move || {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let mut terminate = signal(SignalKind::terminate()).unwrap();
            tokio::select! { _ = tokio::signal::ctrl_c() => {}, _ = terminate.recv() => {} }
        });
        _ = fs::remove_dir_all(path);
        process::exit(0);
    });
    let status = isolation::run_again(&[directory.path().to_str().unwrap(), &port], |_| {});
    ExitCode::from(u8::from(!status.success()))
}

fn stay(lab: &Lab, directory: &Path, port: &str) {
    let mut config: Value = serde_json::from_slice(&fs::read(&lab.kubeconfig).unwrap()).unwrap();
    config["clusters"][0]["cluster"] = json!({ "server": format!("https://127.0.0.1:{port}"), "certificate-authority-data": BASE64_STANDARD.encode(&lab.ca.pem) });
    fs::write(directory.join("kubeconfig"), config.to_string()).unwrap();
    let listener = UnixListener::bind(directory.join("socket")).unwrap();
    println!("\nThe cluster stays up until Ctrl-C. In another terminal:\n");
    println!("  export KUBECONFIG={}/kubeconfig", directory.display());
    println!("  {} get nodes", lab::process::tool("bin/kubectl").display());
    println!("  {} status", binary().display());
    listener.incoming().flatten().for_each(|client| join(&client, TcpStream::connect((BALANCER, 6443))));
}

/// Copies both ways in the background, until either side hangs up.
fn join(client: &impl AsFd, server: io::Result<impl AsFd>) {
    let Ok(server) = server else { return };
    for (from, to) in [(client.as_fd(), server.as_fd()), (server.as_fd(), client.as_fd())] {
        let [mut from, mut to] = [from, to].map(|end| socket2::Socket::from(end.try_clone_to_owned().unwrap()));
        thread::spawn(move || {
            _ = io::copy(&mut from, &mut to);
            _ = to.shutdown(std::net::Shutdown::Both);
        });
    }
}
