//! haproxy, in front of the apiservers and, standing in for a Service, in front of the guard's replicas.

use std::{process::Command, time::Duration};

use super::{
    ADMIN_TOKEN, BALANCER,
    apiserver::SERVICE_ADDRESS,
    guard,
    process::{Process, log_of, tool},
    wait::until,
    write,
};

/// Passes connections from one or more addresses on to another.
pub fn relay(from: &str, to: &str) -> Process {
    run("relay", format!("global\n  maxconn 400\nlisten relay\n  bind {from}\n  server target {to}\n"))
}

fn run(name: &str, config: String) -> Process {
    Process::start(
        name,
        Command::new(tool("bin/haproxy")).args(["-db", "-f"]).arg(write(&format!("{name}.cfg"), config)),
    )
}

/// It asks each replica whether it is ready every `probe_interval`.
pub fn start(algorithm: &str, probe_interval: Duration) -> Process {
    // One late answer on a busy machine does not take an apiserver out.
    let check = "check check-ssl verify none inter 1s fastinter 200ms downinter 200ms fall 2";
    let apiservers: String = (1..=3).map(|n| format!("  server apiserver-{n} 192.0.2.{n}:6443 {check}\n")).collect();
    let guards: String = (1..=3)
        .map(|n| {
            format!(
                "  server guard-{n} {} check port {} inter {}ms\n",
                guard::webhook_address(n),
                guard::admin_port(n),
                probe_interval.as_millis()
            )
        })
        .collect();
    let config = format!(
        "global
  nbthread 1
  maxconn 400
defaults
  mode tcp
  timeout connect 5s
  timeout client 1h
  timeout server 1h
  timeout check 3s
  retries 3
  option redispatch 1
  default-server rise 1 fall 1
listen apiservers
  bind {BALANCER}:6443,{SERVICE_ADDRESS}:443
  balance {algorithm}
  option httpchk
  http-check send meth GET uri /readyz hdr Authorization \"Bearer {ADMIN_TOKEN}\"
{apiservers}listen guards
  bind {BALANCER}:8443
  balance roundrobin
  option httpchk GET /readyz
{guards}"
    );
    run("haproxy", config)
}

/// The balancer learns that a server is ready only at its next check. `server` is `backend/name`.
pub fn wait_until_in_rotation(server: &str) {
    wait_for_state(server, "UP");
}

pub fn wait_until_out_of_rotation(server: &str) {
    wait_for_state(server, "DOWN");
}

fn wait_for_state(server: &str, state: &str) {
    let change = format!("Server {server} is ");
    until(&format!("the balancer says that {server} is {state}"), || {
        log_of("haproxy").rsplit_once(&change).is_some_and(|(_, last)| last.starts_with(state))
    });
}
