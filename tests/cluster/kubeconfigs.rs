//! A kubeconfig that works with kubectl works here. The real kubectl is run on each, so it is the judge.

use std::{
    collections::BTreeSet,
    fs,
    io::{self, BufRead, BufReader, Write},
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::Command,
    sync::{Arc, Mutex},
    thread,
    time::SystemTime,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair, PKCS_ECDSA_P256_SHA256};

use crate::{
    lab::{
        self, ADMIN_TOKEN,
        cli::Run,
        guard::binary,
        pki::subject,
        process::{output_of, tool},
    },
    prelude::*,
};

const SERVER: &str = "192.0.2.100:6443";
const PROXY: &str = "192.0.2.9:3128";

type Variables<'a> = &'a [(&'a str, &'a str)];

fn run(program: PathBuf, line: &str, kubeconfig: &str, variables: Variables<'_>) -> Run {
    let mut command = Command::new(program);
    command.args(line.split(' ')).current_dir(lab::path("")).env("KUBECONFIG", kubeconfig);
    Run::of(command.envs(variables.iter().copied()))
}

fn kubectl(kubeconfig: &str, variables: Variables<'_>) -> Run {
    run(tool("bin/kubectl"), "get --raw /api/v1/nodes", kubeconfig, variables)
}

fn check(kubeconfig: &str, variables: Variables<'_>) -> Run {
    run(binary(), &format!("check --to {NEW}"), kubeconfig, variables)
}

#[track_caller]
fn assert_both_work(kubeconfigs: &[String]) {
    let failure = |(kubeconfig, run): (&String, Run)| (run.code != Some(0)).then(|| format!("{kubeconfig}: {run:?}"));
    for program in [kubectl, check] {
        let failures: Vec<_> = kubeconfigs.iter().map(|file| (file, program(file, &[]))).filter_map(failure).collect();
        assert!(failures.is_empty(), "{failures:#?}");
    }
}

/// A file in a directory of its own, so that a relative path means something.
fn save(name: &str, contents: impl AsRef<[u8]>) -> String {
    lab::write(&format!("kube/{name}"), contents);
    format!("kube/{name}")
}

/// `cluster` and `user` are YAML fields, and `users` further entries.
fn yaml(cluster: &str, user: &str, users: &str) -> String {
    format!(
        "apiVersion: v1\nkind: Config\ncurrent-context: lab\n\
         contexts:\n- {{name: lab, context: {{cluster: lab, user: me}}}}\n\
         clusters:\n- {{name: lab, cluster: {{{cluster}}}}}\n\
         users:\n- {{name: me, user: {{{user}}}}}\n{users}"
    )
}

fn usual_cluster() -> String {
    format!("server: 'https://{SERVER}', certificate-authority: ../ca.crt")
}

fn with_user(name: &str, user: &str) -> String {
    save(name, yaml(&usual_cluster(), user, ""))
}

/// As `base64` prints it, in a quoted YAML string.
fn wrapped(text: &str) -> String {
    let encoded = BASE64_STANDARD.encode(text);
    json!(encoded.as_bytes().chunks(76).map(|line| format!("{}\n", str::from_utf8(line).unwrap())).collect::<String>())
        .to_string()
}

#[test]
fn every_form_that_kubectl_reads_works_and_what_cannot_is_named() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let (cluster, token) = (usual_cluster(), format!("token: {ADMIN_TOKEN}"));
        let (plain, (certificate, key)) = (yaml(&cluster, &token, ""), lab.ca.issue("me", "system:masters", &[]));
        save("token", format!("{ADMIN_TOKEN}\n"));
        let by_kubectl = save("by-kubectl", "");
        run(tool("bin/kubectl"), "config set-context unused --namespace=a", &by_kubectl, &[]).expect(0, &[]);
        run(tool("bin/kubectl"), "config set-credentials old --auth-provider=oidc", &by_kubectl, &[]).expect(0, &[]);
        let written = fs::read_to_string(lab::path(&by_kubectl)).unwrap();
        assert!(written.contains("current-context: \"\"") && written.contains("cluster: \"\""), "{written}");

        let mut proxy = lab.command(tool("bin/kubectl"));
        let _proxy = lab::process::Process::start("kubectl-proxy", proxy.args(["proxy", "--port=8001"]));
        until("kubectl proxy listens", || TcpStream::connect("127.0.0.1:8001").is_ok());
        let utf16: Vec<u8> = format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let wrapped_cluster =
            format!("server: 'https://{SERVER}/', certificate-authority-data: {}", wrapped(&lab.ca.pem));
        let wrapped_user =
            format!("client-certificate-data: {}, client-key-data: {}", wrapped(&certificate), wrapped(&key));
        let empty_cluster = format!("{cluster}, certificate-authority-data: '', proxy-url: '', tls-server-name: ''");
        let empty_user = format!("{token}, client-certificate: '', client-key: '', tokenFile: '', as: '', exec: null");
        let block = |body: &str| format!("-----BEGIN CERTIFICATE-----\n{body}\n-----END CERTIFICATE-----\n");
        let unreadable =
            [block("not base64!"), block("AAAA"), "-----BEGIN CERTIFICATE-----\ncut\n".to_owned()].concat();
        lab::write("bundle.crt", format!("# Ours\n{unreadable}{key}{}{unreadable}", lab.ca.pem.replace('\n', "\r\n")));
        lab::write("unreadable.crt", unreadable);
        let unused = "- {name: a, user: null}\n- {user: {auth-provider: {name: oidc, config: null}}}\n";
        assert_both_work(&[
            format!("{by_kubectl}:missing::{}", save("plain", &plain)),
            format!("{}:kube/plain", save("empty", "")),
            format!("{}:kube/plain", save("comment", "# nothing\n---\n")),
            save("empty-values", yaml(&empty_cluster, &empty_user, "")),
            save("unused-users", yaml(&cluster, &token, unused)),
            save("wrapped", yaml(&wrapped_cluster, &wrapped_user, "")),
            save("notepad", format!("\u{feff}{}", plain.replace('\n', "\r\n"))),
            save("bundle", plain.replace("ca.crt", "bundle.crt")),
            save("powershell", utf16),
            save("no-scheme", yaml("server: 'localhost:8001'", "", "")),
            with_user("token-file", "token: '', tokenFile: token"),
            with_user("stale-token", "token: stale, tokenFile: token"),
            with_user("lost-file", &format!("{token}, tokenFile: missing")),
        ]);
        let no_scheme = yaml(&cluster.replace("https://", ""), &token, "");
        check(&save("no-scheme-with-ca", no_scheme), &[]).expect(0, &["Yes"]);

        lab::write("v1.key", &key);
        for line in ["req -new -key v1.key -subj /CN=me -out v1.csr", "x509 -req -in v1.csr -key v1.key -out v1.crt"] {
            output_of(Command::new(tool("bin/openssl")).args(line.split(' ')).current_dir(lab::path("")));
        }
        for (kubeconfig, cause) in [
            (with_user("v1", "client-certificate: ../v1.crt, client-key: ../v1.key"), "X.509 version 1"),
            (with_user("mismatch", "client-certificate: ../ca.crt, client-key: ../v1.key"), "does not belong"),
            (with_user("key-twice", "token: SECRET, token: SECRET2"), "duplicate mapping key: token"),
            (with_user("broken-token", r#"token: "SEC\nRET""#), "line break"),
            (with_user("wrong-type", "token: [SECRET]"), "not a kubeconfig"),
            (save("user-twice", yaml(&cluster, &token, "- {name: me, user: {}}\n")), "the user \"me\" twice"),
            (save("no-url", yaml("server: 'a b'", "", "")), "is not an http(s) URL"),
            (save("no-ca", plain.replace("ca.crt", "unreadable.crt")), "no readable PEM certificate"),
            (by_kubectl, "no current context; pass --context"),
        ] {
            let run = check(&kubeconfig, &[]);
            assert!(!run.stderr.contains("SEC"), "{run:?}");
            run.expect_one_error_line(cause);
        }
        takes_kubectls_connection_flags(&certificate, &key);
    });
}

fn takes_kubectls_connection_flags(certificate: &str, key: &str) {
    lab::write("me.crt", certificate);
    lab::write("me.key", key);
    let (server, token) = (format!("--server https://{SERVER}"), format!("--token {ADMIN_TOKEN}"));
    let bare = format!("{server} --certificate-authority ca.crt {token}");
    // Its context leads to a closed port, under a wrong name and CA, with a wrong token.
    let wrong = yaml(
        "server: 'https://127.0.0.1:1', tls-server-name: wrong, certificate-authority: ../v1.crt",
        "token: wrong",
        "",
    )
    .replace(
        "users:\n",
        &format!(
            "- {{name: right, cluster: {{{}}}}}\nusers:\n- {{name: right, user: {{token: {ADMIN_TOKEN}}}}}\n",
            usual_cluster()
        ),
    );
    let (none, wrong) = ("", &*save("wrong", wrong));
    let ours = |kubeconfig, flags: &str| run(binary(), &format!("check {flags}"), kubeconfig, &[("HOME", lab::ROOT)]);
    for (kubeconfig, flags) in [
        (none, bare.clone()),
        (none, format!("-s https://{SERVER} --insecure-skip-tls-verify=true {token}")),
        (none, format!("{server} --certificate-authority=ca.crt --client-certificate me.crt --client-key me.key")),
        (none, format!("{} --tls-server-name kubernetes.default.svc", bare.replace(SERVER, &address(1)))),
        (wrong, bare.clone()),
        (wrong, format!("{server} --insecure-skip-tls-verify --user right")),
        (wrong, "--cluster right --user right".to_owned()),
        (wrong, format!("--cluster right {token}")),
    ] {
        run(tool("bin/kubectl"), &format!("get nodes {flags}"), kubeconfig, &[("HOME", lab::ROOT)]).expect(0, &[]);
        ours(kubeconfig, &flags).expect(0, &["Yes", "\nCluster: https://192.0.2."]);
    }
    for (kubeconfig, flags, cause) in [
        (wrong, "--cluster rihgt".to_owned(), "no cluster \"rihgt\""),
        (wrong, "--cluster right --user rihgt".to_owned(), "no user \"rihgt\""),
        (wrong, "--server=".to_owned(), "is a variable unset?"),
        (wrong, format!("--all-contexts {token}"), "cannot go with several contexts"),
        (none, format!("{bare} --insecure-skip-tls-verify"), "not both"),
        (none, bare.replace("ca.crt", "lost.crt"), "lost.crt"),
        (none, token, "no cluster to talk to"),
    ] {
        ours(kubeconfig, &flags).expect_one_error_line(cause);
    }

    let variables = [("SKEW_GUARD_TOKEN", ADMIN_TOKEN)];
    let plan = ours(none, &format!("--to {NEW_PLUS_1} {bare}")).expect(1, &[]).stdout;
    let help = run(binary(), "check --help", none, &variables).expect(0, &["SKEW_GUARD_TOKEN"]).stdout;
    assert!(!plan.contains(ADMIN_TOKEN) && !help.contains(ADMIN_TOKEN), "{plan}{help}");
    let mut pasted = Command::new("sh");
    pasted.args(["-c", &format!("{} --timeout 3s", plan.split('`').nth(1).unwrap())]).current_dir(lab::path(""));
    Run::of(pasted.env("KUBECONFIG", wrong).envs(variables)).expect(1, &[&format!("{NEW} to replace kube-apiserver")]);
}

/// What went through a proxy that tunnels to the lab's two addresses of the apiserver.
#[derive(Clone, Default)]
struct Tunnels(Arc<Mutex<(BTreeSet<String>, usize)>>);

impl Tunnels {
    fn start() -> Self {
        let (tunnels, listener) = (Self::default(), TcpListener::bind(PROXY).unwrap());
        let shared = tunnels.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let shared = shared.clone();
                thread::spawn(move || shared.serve(client));
            }
        });
        tunnels
    }

    fn serve(&self, mut client: TcpStream) -> io::Result<()> {
        let head: Vec<_> =
            BufReader::new(&client).lines().map_while(Result::ok).take_while(|l| !l.is_empty()).collect();
        let target = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
        assert!(target == SERVER || target == address(1), "{head:?}");
        self.0.lock().unwrap().0.insert(target.to_owned());
        let server = TcpStream::connect(target)?;
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n")?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        let mut server = BufReader::new(server);
        while let part @ [_, ..] = server.fill_buf()? {
            let length = part.len();
            self.0.lock().unwrap().1 += length;
            client.write_all(part)?;
            server.consume(length);
        }
        client.shutdown(std::net::Shutdown::Both)
    }

    /// Where a command that succeeds went through the proxy, and how many bytes came back.
    #[track_caller]
    fn of(&self, command: impl FnOnce() -> Run) -> (Vec<String>, usize) {
        *self.0.lock().unwrap() = Default::default();
        command().expect(0, &[]);
        let (targets, bytes) = self.0.lock().unwrap().clone();
        (targets.into_iter().collect(), bytes)
    }
}

#[test]
fn the_proxy_is_chosen_for_each_address_as_kubectl_chooses_and_lists_are_compressed() {
    isolated(|| {
        let lab = Lab::new();
        let _apiserver = lab.apiserver(1, OLD);
        let (tunnels, token, own) = (Tunnels::start(), format!("token: {ADMIN_TOKEN}"), address(1));
        let with_cluster = |name, more: &str| save(name, yaml(&format!("{}, {more}", usual_cluster()), &token, ""));
        let (plain, configured) =
            (with_cluster("plain", ""), with_cluster("own", &format!("proxy-url: 'http://{PROXY}'")));
        for (kubeconfig, exceptions, expected) in [
            (&plain, "192.0.2.1,", vec![SERVER]),
            (&plain, " ,192.0.2.100:6443", vec![&own]),
            (&plain, "192.0.2.100:443, not a host", vec![SERVER, &own]),
            (&plain, "a.example,192.0.2.0/24", vec![]),
            (&configured, "*", vec![SERVER, &own]),
        ] {
            let variables = [("https_proxy", PROXY), ("NO_PROXY", exceptions)];
            let kubectl_used_it = !tunnels.of(|| kubectl(kubeconfig, &variables)).0.is_empty();
            assert_eq!(kubectl_used_it, expected.contains(&SERVER), "{exceptions}");
            assert_eq!(tunnels.of(|| check(kubeconfig, &variables)).0, expected, "{exceptions}");
        }

        for number in 0..20 {
            let padding = json!({ "metadata": { "annotations": { "padding": "0123456789".repeat(20_000) } } });
            lab.api.register(&with(node(&format!("n{number}"), OLD), padding)).assert_ok();
        }
        let bytes = |kubeconfig: &str| tunnels.of(|| check(kubeconfig, &[("HTTPS_PROXY", PROXY)])).1;
        let (compressed, whole) = (bytes(&plain), bytes(&with_cluster("whole", "disable-compression: true")));
        assert!(compressed < 1_000_000 && whole > 4_000_000, "{compressed} and {whole} bytes");
    });
}

/// A user whose plugin gives these in turn, and then the last for ever; and how often it has run.
fn plugin(name: &str, statuses: &[Value]) -> (String, impl Fn() -> usize + use<>) {
    let version = "client.authentication.k8s.io/v1";
    let line = |status| format!("{}\n", json!({ "apiVersion": version, "kind": "ExecCredential", "status": status }));
    let (runs, answers) = (lab::write(&format!("{name}.runs"), ""), statuses.iter().map(line).collect::<String>());
    let script = r#"echo $KUBERNETES_EXEC_INFO >> "$0"; printf %s "$ANSWERS" | head -n "$(wc -l < "$0")" | tail -n 1"#;
    let exec = json!({
        "apiVersion": version, "interactiveMode": "IfAvailable", "command": "sh", "args": ["-c", script, runs],
        "env": [{ "name": "ANSWERS", "value": answers }, { "name": "EMPTY", "value": "" }],
    });
    (with_user(name, &format!("exec: {exec}")), move || fs::read_to_string(&runs).unwrap().lines().count())
}

#[test]
fn a_credential_plugin_runs_once_and_again_when_its_certificate_expires() {
    isolated(|| {
        let lab = Lab::new();
        let new_key = || KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
        let mut authority = CertificateParams::default();
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, new_key()).unwrap();
        lab::write("clients.crt", authority.pem());
        let _apiserver = lab.apiserver_with(1, OLD, &["--client-ca-file=clients.crt"]);
        let lasting = |seconds| {
            let (key, mut params) = (new_key(), subject("me", "system:masters", &[]));
            params.not_after = (SystemTime::now() + Duration::from_secs(seconds)).into();
            let expiry = jiff::Timestamp::from_second(params.not_after.unix_timestamp()).unwrap();
            let certificate = params.signed_by(&key, &authority).unwrap().pem();
            json!({ "clientCertificateData": certificate, "clientKeyData": key.serialize_pem(), "expirationTimestamp": expiry })
        };
        for status in [lasting(3600), json!({ "token": ADMIN_TOKEN })] {
            let (kubeconfig, runs) = plugin("once", &[status]);
            kubectl(&kubeconfig, &[]).expect(0, &[]);
            assert_eq!(runs(), 1);
            check(&kubeconfig, &[]).expect(0, &["Yes"]);
            assert_eq!(runs(), 2);
            let asked = fs::read_to_string(lab::path("once.runs")).unwrap();
            let asked: Vec<Value> = asked.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
            assert_eq!(asked[0], asked[1], "the plugin is asked as kubectl asks it");
        }

        // The second does not say when it expires, so only a 401 tells.
        let untimed = with(lasting(10), json!({ "expirationTimestamp": null }));
        thread::scope(|scope| {
            for (name, first) in [("timed", lasting(10)), ("untimed", untimed)] {
                let (kubeconfig, runs) = plugin(name, &[first, lasting(3600)]);
                scope.spawn(move || {
                    run(binary(), &format!("wait --version {NEW} --timeout 15s"), &kubeconfig, &[])
                        .expect(1, &["timed out after 15s", OLD]);
                    assert_eq!(runs(), 2, "{name}");
                });
            }
        });
    });
}

/// A stand-in for a server without TLS. It answers 401, and keeps the headers that say who asks.
fn server_in_the_clear() -> Arc<Mutex<BTreeSet<String>>> {
    let (listener, heard) = (TcpListener::bind("127.0.0.1:8080").unwrap(), Arc::<Mutex<BTreeSet<_>>>::default());
    let kept = heard.clone();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let head = BufReader::new(&client).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let is_identity = |line: &String| line.starts_with("authorization") || line.starts_with("impersonate");
            kept.lock().unwrap().extend(head.map(|line| line.to_lowercase()).filter(is_identity));
            _ = client.write_all(b"HTTP/1.1 401 Unauthorized\r\nconnection: close\r\ncontent-length: 0\r\n\r\n");
        }
    });
    heard
}

#[test]
fn no_credentials_go_to_a_server_without_tls_but_impersonation_does() {
    isolated(|| {
        let heard = server_in_the_clear();
        let (with_plugin, runs) = plugin("plugin", &[json!({ "token": "secret" })]);
        let with_plugin = fs::read_to_string(lab::path(&with_plugin)).unwrap();
        let at = |server: &str, user: &str| yaml(&format!("server: '{server}'"), user, "");
        let (plain, reader) = ("http://127.0.0.1:8080", "token: secret, as: reader, as-uid: '7', as-groups: [readers]");
        let as_reader = &["impersonate-group: readers", "impersonate-uid: 7", "impersonate-user: reader"][..];
        lab::write("ca.crt", lab::pki::Authority::new().pem);
        save("token", "secret");
        let mut failures = Vec::new();
        for (kubeconfig, flags, expected) in [
            (at(plain, "token: secret"), "", &[][..]),
            (at(plain, "tokenFile: token"), "", &[]),
            (at(plain, "username: me, password: secret"), "", &[]),
            (at(plain, "auth-provider: {name: oidc, config: {id-token: secret}}"), "", &[]),
            (at(plain, ""), " --token secret", &[]),
            (at("HTTP://127.0.0.1:8080", "token: secret"), "", &[]),
            (with_plugin.replace(&format!("https://{SERVER}"), plain), "", &[]),
            (with_plugin, " --server http://127.0.0.1:8080", &[]),
            (at(plain, reader), "", as_reader),
            (at("127.0.0.1:8080", reader), "", as_reader),
            (at("https://127.0.0.1:1", reader), " --server http://127.0.0.1:8080", as_reader),
        ] {
            let file = save("clear", &kubeconfig);
            for (program, line, refusal) in
                [(tool("bin/kubectl"), "get --raw /api", "logged in"), (binary(), "check", "never sent over http://")]
            {
                let run = run(program, &format!("{line}{flags}"), &file, &[]);
                let sent = Vec::from_iter(std::mem::take(&mut *heard.lock().unwrap()));
                if sent != expected || !run.stderr.contains(refusal) {
                    failures.push(format!("{line}{flags} sent {sent:?} and said {:?}, with\n{kubeconfig}", run.stderr));
                }
            }
        }
        assert!(failures.is_empty(), "{}", failures.join("\n"));
        assert_eq!(runs(), 0, "a login would be for nothing");
    });
}
