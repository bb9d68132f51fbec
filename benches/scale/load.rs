//! Load from h2load, over TLS with HTTP/1.1 keep-alive, as an apiserver calls a Service.

use std::{fs, path::Path, process::Command};

use crate::lab::{
    self, ADMIN_TOKEN,
    api::Api,
    process::{Process, output_of, tool},
};

/// Returns how many bytes of body came back. Every request must succeed.
fn h2load(urls: &[String], body: &Path, requests: usize, flags: &[&str]) -> usize {
    let mut command = Command::new(tool("bin/h2load"));
    command.args(["--h1", "-H", "Content-Type: application/json", "-n", &requests.to_string(), "-d"]).arg(body);
    // An apiserver's choice, and the same for every contender: P-384 would add a millisecond to each connection.
    command.arg("--groups=X25519");
    let report = output_of(command.args(flags).args(urls));
    assert!(report.contains(&format!("status codes: {requests} 2xx")), "{report}");
    let traffic = report.lines().find(|line| line.starts_with("traffic:")).unwrap();
    traffic.rsplit(['(', ')']).nth(1).unwrap().parse().unwrap()
}

/// Microseconds of the server's CPU for each review. `patched` says what the right answer is.
pub fn cpu_per_review(
    server: &Process,
    address: &str,
    route: &str,
    body: &Path,
    patched: bool,
    requests: usize,
) -> f64 {
    let review = fs::read(body).unwrap();
    let answer = Api::unverified(address).send("POST", route, "application/json", &review);
    let length = answer.text.len();
    let (response, request) =
        (answer.json()["response"].take(), serde_json::from_slice::<serde_json::Value>(&review).unwrap());
    let is_right = response["uid"] == request["request"]["uid"] && response["allowed"] == true;
    assert!(is_right && response["patch"].is_string() == patched, "{address}{route} answered {response}");

    let before = server.thread_seconds();
    let received = h2load(&[format!("https://{address}{route}")], body, requests, &["-c", "16"]);
    let spent = server.thread_seconds() - before;
    assert_eq!(received, length * requests, "some answers under load differed from the checked one");
    spent * 1e6 / requests as f64
}

/// Microseconds for each request to an apiserver. They go one at a time, to these URLs in turn.
pub fn latencies(urls: &[String], body: &Path, requests: usize) -> Vec<f64> {
    let log = lab::write("latencies.tsv", "");
    let flags = ["-H", &format!("Authorization: Bearer {ADMIN_TOKEN}"), "--log-file", log.to_str().unwrap()];
    h2load(urls, body, requests, &flags);
    fs::read_to_string(log).unwrap().lines().map(|line| line.rsplit('\t').next().unwrap().parse().unwrap()).collect()
}
