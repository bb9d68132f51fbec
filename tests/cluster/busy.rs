//! An apiserver on which another service account has filled the priority level that they all share.

use std::{
    io::{Read, Write},
    net::TcpStream,
    sync::Arc,
    thread,
};

use rustls::{
    ClientConfig, ClientConnection, RootCertStore, StreamOwned,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{
    lab::{api::crypto, guard::LEASE},
    prelude::*,
};

const SEATS: [&str; 2] = ["--max-requests-inflight=60", "--max-mutating-requests-inflight=20"];
/// More than all the seats, since a level can borrow.
const SLOW_REQUESTS: usize = 100;
const MAX_ROUNDS: usize = 100;
const FLOW_SCHEMA: &str = "/apis/flowcontrol.apiserver.k8s.io/v1/flowschemas/kube-skew-guard";

/// A request whose body never comes keeps its seat, and costs no CPU.
fn fill_workload_low(lab: &Lab, token: &str) {
    let mut roots = RootCertStore::empty();
    roots.add(CertificateDer::from_pem_slice(lab.ca.pem.as_bytes()).unwrap()).unwrap();
    let tls = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().unwrap();
    let tls = Arc::new(tls.with_root_certificates(roots).with_no_client_auth());
    let head = format!(
        "POST /apis/authorization.k8s.io/v1/selfsubjectaccessreviews HTTP/1.1\r\nHost: lab\r\n\
         Authorization: Bearer {token}\r\nContent-Type: application/json\r\nContent-Length: 1000000\r\n\r\n"
    );
    for _ in 0..SLOW_REQUESTS {
        let (tls, head) = (tls.clone(), head.clone());
        let take_a_seat = move || {
            let session = ClientConnection::new(tls.clone(), "kubernetes.default.svc".try_into().unwrap()).unwrap();
            let mut stream = StreamOwned::new(session, TcpStream::connect(address(1))?);
            stream.write_all(head.as_bytes())?;
            stream.read(&mut [0])
        };
        thread::spawn(move || (0..MAX_ROUNDS).for_each(|_| _ = take_a_seat()));
    }
}

#[test]
fn with_its_flow_schema_the_guard_settles_keeps_its_leader_and_releases_and_without_it_has_no_leader() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver_with(1, OLD, &SEATS);
        lab.install();
        lab.kubectl(&["create", "serviceaccount", "bystander"]);
        let bystander = lab.api.with_token(lab.kubectl(&["create", "token", "bystander"]).trim());
        let is_full = || bystander.get("/version?timeout=2s").status == 429;
        bystander.get("/version").assert_ok();
        fill_workload_low(&lab, lab.kubectl(&["create", "token", "default"]).trim());
        until("other service accounts are turned away", is_full);

        let guards = [lab.first_replica(&[HOLD_JOINS]), lab.replica(2, &[HOLD_JOINS])];
        let leaders = || guards.each_ref().map(|guard| guard.metric("leader"));
        guards[1].wait_until_settled();
        assert_eq!(marks(&lab.api.join("early", NEW)), 3);
        throughout(Duration::from_secs(10), "the first replica leads", || leaders() == [1.0, 0.0]);
        lab.api.change_kubelet("early", OLD);
        lab.api.wait_until_released("early");
        assert_eq!(lab.api.read(LEASE)["spec"]["leaseTransitions"], 0);
        until("other service accounts are still turned away", is_full);

        lab.api.delete(FLOW_SCHEMA).assert_ok();
        until_equal(leaders, [0.0, 0.0]);
    });
}
