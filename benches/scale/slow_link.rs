//! `check` from a laptop at the far end of a slow link.

use std::{
    io::{self, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    process::Command,
    sync::{Arc, Mutex},
    thread,
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    fleet::Bench,
    lab::{self, ADMIN_TOKEN, BALANCER, guard::binary, process::Process, versions::NEW, wait::within},
    results::Results,
};

const BITS_A_SECOND: f64 = 5e6;
/// Keeps the whole run within its time. Uncompressed, the Nodes alone would take 100 s.
const PATIENCE: Duration = Duration::from_secs(60);

pub fn check(bench: &mut Bench, results: &Results) {
    time_check(&format!("{} Nodes", bench.nodes), results);
}

pub fn time_check(cluster: &str, results: &Results) {
    let (address, link) = slow_relay();
    let (kubeconfig, started) = (lab::kubeconfig("far", &address, json!({ "token": ADMIN_TOKEN })), Instant::now());
    let mut command = Command::new(binary());
    let mut check = Process::start("check", command.env("KUBECONFIG", kubeconfig).args(["check", "--to", NEW]));
    let status = within(PATIENCE, "`check` ends", || check.ended());
    assert!(status.success(), "{}", check.log());
    results.figure(&format!("`check` at 5 Mbit/s, {cluster}, s"), &started.elapsed().as_secs_f64().into());
    results.figure("… MB over the link", &(link.lock().unwrap().bytes as f64 / 1e6).into());
}

/// All connections share it, in both directions.
struct Link {
    free_at: Instant,
    bytes: usize,
}

/// A way to the balancer through a new link.
fn slow_relay() -> (String, Arc<Mutex<Link>>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let link = Arc::new(Mutex::new(Link { free_at: Instant::now(), bytes: 0 }));
    let relay = (listener.local_addr().unwrap().to_string(), link.clone());
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let server = TcpStream::connect((BALANCER, 6443)).unwrap();
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (from, to, link) = (from.try_clone().unwrap(), to.try_clone().unwrap(), link.clone());
                thread::spawn(move || {
                    _ = carry(&from, &to, &link);
                    _ = to.shutdown(Shutdown::Write);
                });
            }
        }
    });
    relay
}

fn carry(mut from: &TcpStream, mut to: &TcpStream, link: &Mutex<Link>) -> io::Result<()> {
    to.set_nodelay(true)?;
    let mut buffer = [0; 8192];
    while let length @ 1.. = from.read(&mut buffer)? {
        let arrival = {
            let mut link = link.lock().unwrap();
            link.bytes += length;
            link.free_at =
                link.free_at.max(Instant::now()) + Duration::from_secs_f64(length as f64 * 8.0 / BITS_A_SECOND);
            link.free_at
        };
        thread::sleep(arrival.saturating_duration_since(Instant::now()));
        to.write_all(&buffer[..length])?;
    }
    Ok(())
}
