//! The binary that ships, on a host whose nsswitch.conf is Fedora's and whose modules are for another glibc.

use std::{
    fs,
    net::{TcpListener, UdpSocket},
    process::Command,
    sync::mpsc,
    thread,
};

use crate::{
    lab::{
        self,
        cli::Run,
        guard::static_binary,
        isolation::{isolated_as_root, mount_tmpfs},
        process::output_of,
    },
    prelude::*,
};

const FEDORA: &str = "passwd: files systemd\nhosts: files myhostname resolve [!UNAVAIL=return] dns\n";
/// A stand-in for the modules of another glibc, which crash a static program that loads them.
const MODULE: &str = "__attribute__((constructor)) static void crash(void) { __builtin_trap(); }";

#[test]
fn the_static_binary_finds_a_server_by_name_and_loads_none_of_the_hosts_modules() {
    isolated_as_root(|| {
        become_another_host();
        let control = Run::of(&mut on_that_host(Command::new("/usr/bin/getent"), &["ahosts", "in-dns.test"]));
        assert_eq!(control.code, None, "a program that loads the modules must crash");

        let (listener, (connected, connections)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
        let port = listener.local_addr().unwrap().port();
        thread::spawn(move || listener.incoming().for_each(|_| connected.send(()).unwrap()));
        let status = || on_that_host(Command::new(static_binary()), &["status"]);
        for name in ["in-hosts.test", "in-dns.test"] {
            let kubeconfig = lab::kubeconfig("user", &format!("{name}:{port}"), json!({ "token": "none" }));
            // The listener is no apiserver, so the command fails once it has connected.
            let run = Run::of(status().env("KUBECONFIG", kubeconfig)).expect(2, &[]);
            assert!(connections.try_iter().count() > 0, "{name} was not reached: {run:?}");
        }
        // With no HOME, it looks its user up.
        Run::of(&mut status()).expect(2, &["kubeconfig"]);
    });
}

fn on_that_host(mut command: Command, arguments: &[&str]) -> Command {
    command.args(arguments).env_clear().env("LD_LIBRARY_PATH", lab::ROOT);
    command
}

fn become_another_host() {
    let source = lab::write("module.c", MODULE);
    for module in ["myhostname", "resolve", "systemd"] {
        let library = lab::path(&format!("libnss_{module}.so.2"));
        output_of(Command::new("cc").args(["-shared", "-fPIC", "-o"]).arg(library).arg(&source));
    }
    lab::write("ca.crt", lab::pki::Authority::new().pem);
    mount_tmpfs("/etc");
    fs::write("/etc/nsswitch.conf", FEDORA).unwrap();
    fs::write("/etc/hosts", "127.0.0.1 in-hosts.test\n").unwrap();
    fs::write("/etc/resolv.conf", "nameserver 127.0.0.1\n").unwrap();
    let socket = UdpSocket::bind("127.0.0.1:53").unwrap();
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            socket.send_to(&dns_reply(&query[..length]), client).unwrap();
        }
    });
}

/// A stand-in for a name server, whose one record is in-dns.test, A, 127.0.0.1.
fn dns_reply(query: &[u8]) -> Vec<u8> {
    const QUESTION: &[u8] = b"\x06in-dns\x04test\0\0\x01\0\x01";
    const ANSWER: &[u8] = b"\xc0\x0c\0\x01\0\x01\0\0\0\0\0\x04\x7f\0\0\x01";
    let mut reply = query.to_vec();
    // The header's flags: a reply, from a server that recurses.
    reply[2..4].copy_from_slice(&[0x81, 0x80]);
    if query.ends_with(QUESTION) {
        // The header's count of answers.
        reply[7] = 1;
        reply.extend(ANSWER);
    }
    reply
}
