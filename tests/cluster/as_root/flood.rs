//! Everything that a misbehaving pod could send to an install with fixed paths, at once, with the guard under
//! the chart's memory limit.

use std::{
    fs,
    io::{Read, Write},
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
    thread,
    time::Instant,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use crate::{
    lab::{
        BALANCER,
        api::{Api, crypto},
        guard::{LEASE, NAMESPACE, review_of, static_binary, webhook_address},
        isolation::{cgroup_name, isolated_as_root},
    },
    prelude::*,
};

const MEMORY_LIMIT: usize = 64 << 20;
const CONNECTIONS: usize = 600;
/// From each of three threads.
const GHOSTS: u32 = 1500;

/// The file that a process joins it through.
fn memory_cgroup() -> PathBuf {
    let v1 = Path::new("/sys/fs/cgroup/memory");
    let (root, limit) =
        if v1.exists() { (v1, "memory.limit_in_bytes") } else { (Path::new("/sys/fs/cgroup"), "memory.max") };
    let cgroup = root.join(cgroup_name());
    fs::create_dir(&cgroup).unwrap();
    fs::write(cgroup.join(limit), MEMORY_LIMIT.to_string()).unwrap();
    cgroup.join("cgroup.procs")
}

struct Caller(Arc<ClientConfig>);

impl Caller {
    fn trusting(lab: &Lab) -> Self {
        let secret = lab.api.read(&format!("{NAMESPACE}/secrets/kube-skew-guard-tls"));
        let ca = pem::parse(BASE64_STANDARD.decode(secret["data"]["ca.crt"].as_str().unwrap()).unwrap()).unwrap();
        let mut roots = RootCertStore::empty();
        roots.add(ca.into_contents().into()).unwrap();
        let config = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().unwrap();
        Self(config.with_root_certificates(roots).with_no_client_auth().into())
    }

    /// Announces a body of `length` bytes, and sends only `sent` of them.
    fn begin(&self, length: usize, sent: usize) -> impl Read + use<> {
        let mut stream =
            StreamOwned::new(ClientConnection::new(self.0.clone(), BALANCER.try_into().unwrap()).unwrap(), connect());
        // The guard may already have refused it, or pushed it out.
        _ = write!(
            stream,
            "POST /nodes HTTP/1.1\r\nHost: guard\r\nContent-Length: {length}\r\n\r\n{}",
            " ".repeat(sent)
        );
        stream
    }
}

fn connect() -> TcpStream {
    let stream = TcpStream::connect(webhook_address(1)).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    stream
}

/// What the guard sent before it closed the connection, as it must.
fn last_words(mut stream: impl Read) -> String {
    let mut words = Vec::new();
    let ending = stream.read_to_end(&mut words);
    assert!(!ending.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock), "a connection was left open");
    String::from_utf8_lossy(&words).into_owned()
}

fn oversized_and_nested(caller: &Caller, webhook: &Api) {
    let template = review_of(&with(node("large", NEW), json!({ "spec": "HERE" }))).to_string();
    let wrap = |spec: String| template.replace("\"HERE\"", &spec);
    let nested = wrap(format!("{{\"a\":{}{}}}", "[".repeat(1_000_000), "]".repeat(1_000_000)));
    let many_taints = wrap(format!("{{\"taints\":[{}{{}}]}}", "{},".repeat(690_000)));
    let long_name = review_of(&node(&"\\".repeat(340_000), NEW)).to_string();
    let taint = json!({ "key": format!("{}/kubelet-version-skew", "a".repeat(32_000)), "effect": "PreferNoSchedule" });
    let long_taints = wrap(json!({ "taints": vec![taint; 64] }).to_string());
    // A parser's error quotes a string of the wrong type, and takes six bytes for each of these.
    let wrong_type = wrap(format!("{{\"unschedulable\":\"{}\"}}", "\x7f".repeat(2_090_000)));
    for _ in 0..4 {
        assert!(last_words(caller.begin((2 << 20) + 1, 0)).starts_with("HTTP/1.1 413"));
        for body in [&nested, &many_taints, &long_name, &long_taints, &wrong_type] {
            // While another large body is being read, this one is turned away, perhaps in mid-flight.
            until("a large review is answered", || {
                webhook.send("POST", "/nodes", "application/json", body.as_bytes()).is_ok()
            });
        }
    }
}

fn slow_and_idle(caller: &Caller) {
    let idle: Vec<_> = (0..CONNECTIONS).map(|_| connect()).collect();
    idle.into_iter().for_each(|stream| assert_eq!(last_words(stream), ""));
    let slow: Vec<_> = (0..CONNECTIONS).map(|_| caller.begin(32 << 10, (32 << 10) - 1)).collect();
    assert!(slow.into_iter().map(last_words).filter(|words| words.starts_with("HTTP/1.1 408")).count() > 0);
}

fn nodes_that_do_not_exist(webhook: &Api, thread: usize) {
    for number in 0..GHOSTS {
        let name = format!("ghost-{thread}-{number}");
        for (route, object) in [("/nodes", node(&name, NEW)), ("/binds", binding("p", &name))] {
            until("a review is answered", || webhook.post(route, &review_of(&object)).is_ok());
        }
    }
}

#[test]
fn a_flood_gets_budgeted_answers_under_the_memory_limit_while_real_reviews_are_answered() {
    isolated_as_root(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        lab.install();
        let mut capped = Command::new("sh");
        capped.args(["-c", "echo $$ >\"$0\" && exec \"$@\""]).arg(memory_cgroup()).arg(static_binary());
        let mut guard = Guard::start(&mut capped, 1, &[HOLD_JOINS, "--reject-selector=kubernetes.io/hostname!=real"]);
        guard.wait_until_ready();
        lab.wait_until_called(&guard);
        lab.fail_closed();
        lab.api.join("real", NEW);
        guard.wait_for_metric("leader", 1);
        let term = || ["holderIdentity", "acquireTime"].map(|field| lab.api.read(LEASE)["spec"][field].take());
        let first_term = term();

        let (caller, webhook) = (Caller::trusting(&lab), Api::pooled(&webhook_address(1)));
        let real_review = |_| {
            lab.api.post(PODS, &preset_on("real", pod("p"))).assert_refused(403, "is held");
            assert_eq!(guard.metric("leader"), 1.0);
        };
        let started = Instant::now();
        meanwhile(Duration::from_millis(20), real_review, || {
            thread::scope(|scope| {
                let (caller, webhook) = (&caller, &webhook);
                scope.spawn(|| slow_and_idle(caller));
                for thread in 0..3 {
                    scope.spawn(|| oversized_and_nested(caller, webhook));
                    scope.spawn(move || nodes_that_do_not_exist(webhook, thread));
                }
            });
        });

        assert_eq!((guard.ended(), term()), (None, first_term));
        // A bind to a Node that the cache lacks asks for a read.
        let budget = 500.0 + 100.0 * started.elapsed().as_secs_f64();
        assert!(
            f64::from(3 * GHOSTS) - guard.metric("lookups_skipped_total") <= budget,
            "reads went past their budget"
        );
        println!(
            "peak memory: {:.1} MiB, of which {:.1} MiB are the program",
            guard.peak_memory(),
            guard.memory("RssFile:")
        );
        assert!(guard.peak_memory() < 64.0);
        assert!(lab.api.items("/api/v1/namespaces/default/events").len() < 1500, "Events are not rate-limited");
    });
}
