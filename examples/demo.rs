//! A rollout to a too-new image stalls, the control plane catches up, and the rollout ends. Run it with scripts/demo.sh.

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
    versions::{NEW, NEW_RELEASE, OLD, OLD_RELEASE},
    wait::until,
};
use serde_json::{Value, json};
use tokio::signal::unix::{SignalKind, signal};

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
    const POOL: &str = "workers";
    const WORKERS: usize = 10;
    const PODS: usize = 6;
    let say = |text: &str| println!("\n==> {text}");
    say(&format!(
        "Starting a control plane in mid-upgrade: etcd, a {NEW} and a {OLD} apiserver behind haproxy, and a scheduler."
    ));
    let lab = Lab::new();
    let (_first, mut second) = (lab.apiserver(1, NEW), lab.apiserver(2, OLD));
    let _scheduler = lab.scheduler(OLD);
    let show = |line: &str| {
        // The commands that it suggests begin with the name that it was called by.
        let run = Run::of(lab.command(binary()).arg0("kube-skew-guard").args(line.split(' ')));
        println!("\n$ kube-skew-guard {line}\n{}", format!("{}{}", run.stdout, run.stderr).trim_end());
    };
    let count = |cloud: &Cloud| {
        let (placed, in_service) = (PODS - pending_pods(&lab.api).len(), cloud.in_service().len());
        let (held, refused) = (lab.api.marked_nodes().len(), cloud.waiting().len());
        println!(
            "{in_service} workers in service, {held} held, {refused} refused; {placed} of {PODS} pods have a node"
        );
    };

    say(&format!(
        "Ten {OLD} workers join. The machines and the rollout are stand-ins that act as kops and its kubelets do."
    ));
    let mut cloud = Cloud::new(&lab.api, Provisioner::Kops, OLD_RELEASE);
    cloud.set_image(POOL, OLD_RELEASE);
    cloud.launch(POOL, WORKERS);
    cloud.step();
    add_pods(&lab.api, POOL, PODS);
    count(&cloud);

    say("Starting the guard with its default settings. Its view of the apiservers takes 30 s to settle.");
    lab.install();
    let guard = Guard::start_with_default_grace(&mut Command::new(binary()), 1, &[]);
    guard.wait_until_ready();
    lab.wait_until_called(&guard);
    guard.wait_until_settled();

    say(&format!("Too soon, a rollout begins to replace the workers with {NEW} ones. The first is held."));
    cloud.set_image(POOL, NEW_RELEASE);
    let rollout = Replacer { pool: POOL, size: WORKERS, surge: 1 };
    rollout.step(&mut cloud);
    let first = cloud.machines.last().unwrap().name.clone();
    println!("{first} is stored with the taint {}", taints(&lab.api.node(&first))[0]);
    count(&cloud);
    show(&format!("explain {first}"));

    say("The rollout takes a held node for a good one and goes on, until the guard refuses a machine.");
    while rollout.step(&mut cloud) {
        count(&cloud);
    }
    let refused = cloud.waiting().first().expect("the rollout should have stalled").name.clone();
    until("the refusal is on record", || !lab.events(&refused, "JoinRefused").is_empty());
    show("status");

    say(&format!("The other apiserver goes to {NEW}. No one touches a node."));
    second.restart_as(NEW);
    show(&format!("wait --version {NEW} --released"));
    count(&cloud);

    say("The refused machine gets in at its next try, and the rollout finishes.");
    rollout.run(&mut cloud);
    count(&cloud);
    assert_eq!((cloud.in_service().len(), cloud.outdated().len()), (WORKERS, 0));
    afterwards(&lab);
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
