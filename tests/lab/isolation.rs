//! Runs the current program again as process 1 of new network, mount and PID namespaces.
//!
//! When that process ends, however it ends, the kernel kills all that it started and drops its mounts and addresses.

use std::{
    env, fs,
    io::Read,
    panic::{self, AssertUnwindSafe},
    path::Path,
    process::{self, Command, Stdio},
    thread,
    time::Duration,
};

use super::{
    ROOT, path,
    process::{output_of, tool, tools},
};

/// Holds the name of the lab's cgroups, which no namespace takes away.
const INSIDE: &str = "SKEW_LAB_INSIDE";
const TEST_DEADLINE: Duration = Duration::from_secs(400);

pub fn is_inside() -> bool {
    env::var_os(INSIDE).is_some()
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root() && fs::read_to_string("/proc/self/uid_map").unwrap().contains("4294967295")
}

pub fn cgroup_name() -> String {
    env::var(INSIDE).unwrap()
}

/// Runs the calling test in a lab of its own.
pub fn isolated(story: impl FnOnce()) {
    if is_inside() {
        thread::spawn(|| {
            thread::sleep(TEST_DEADLINE);
            print_logs();
            eprintln!("the test is still running after {TEST_DEADLINE:?}");
            process::exit(1);
        });
        return inside(story);
    }
    let test = thread::current().name().unwrap().to_owned();
    let log = tempfile::NamedTempFile::new().unwrap();
    let status = run_again(&["--exact", &test, "--nocapture", "--include-ignored"], |command| {
        command.stdout(log.as_file().try_clone().unwrap()).stderr(log.as_file().try_clone().unwrap());
        // Most of a test's CPU goes to its apiservers. Collecting their garbage less often saves a sixth.
        command.env("GOGC", "300");
    });
    let mut output = String::new();
    log.reopen().unwrap().read_to_string(&mut output).unwrap();
    assert!(status.success() && output.contains(" 1 passed"), "{output}");
    // Shown with --nocapture.
    print!("{output}");
}

pub fn isolated_as_root(story: impl FnOnce()) {
    assert!(is_root(), "this test runs a kubelet or needs a cgroup, so it needs root; `--skip as_root` leaves it out");
    isolated(story);
}

/// The outer half: starts the inner one with these arguments, and waits for it.
pub fn run_again(arguments: &[&str], configure: impl FnOnce(&mut Command)) -> process::ExitStatus {
    let cgroup = format!("kube-skew-guard-lab-{}-{:x}", process::id(), fastrand::u32(..));
    let mut command = Command::new("unshare");
    if !is_root() {
        command.args(["--user", "--map-root-user"]);
    }
    command.args(["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]);
    // No kubeconfig, proxy or flag of the user's can reach the lab.
    command.arg(env::current_exe().unwrap()).args(arguments).env_clear();
    command.envs(env::vars_os().filter(|(name, _)| {
        ["RUST_BACKTRACE", "TERM"].iter().any(|kept| name == kept) || name.to_string_lossy().starts_with("SKEW_LAB_")
    }));
    let search_path = format!("{}/bin:{}:/usr/sbin:/sbin", tools().display(), env::var("PATH").unwrap());
    command.env("PATH", search_path).env("SKEW_GUARD_TOOLS", tools()).env(INSIDE, &cgroup);
    command.env("HOME", ROOT).env("TMPDIR", ROOT).stdin(Stdio::piped());
    configure(&mut command);
    let mut child = command.spawn().expect("the lab needs `unshare`, from util-linux");
    let _lifeline = child.stdin.take();
    let status = child.wait().unwrap();
    let mounts = fs::read_dir("/sys/fs/cgroup").into_iter().flatten().flatten().map(|entry| entry.path());
    for mount in mounts.chain(["/sys/fs/cgroup".into()]) {
        remove_cgroup(&mount.join(&cgroup));
    }
    status
}

/// The inner half.
pub fn inside(story: impl FnOnce()) {
    // Standard input closes if the outer process is killed.
    thread::spawn(|| {
        _ = std::io::stdin().read_to_end(&mut Vec::new());
        process::exit(1);
    });
    mount_tmpfs("/run");
    fs::create_dir_all(path("logs")).unwrap();
    output_of(Command::new(tool("bin/ip")).args(["link", "set", "lo", "up"]));
    if let Err(panic) = panic::catch_unwind(AssertUnwindSafe(story)) {
        print_logs();
        panic::resume_unwind(panic);
    }
}

pub fn mount_tmpfs(target: &str) {
    output_of(Command::new("mount").args(["-t", "tmpfs", "lab", target]));
}

fn remove_cgroup(path: &Path) {
    for child in fs::read_dir(path).into_iter().flatten().flatten().filter(|entry| entry.path().is_dir()) {
        remove_cgroup(&child.path());
    }
    _ = fs::remove_dir(path);
}

fn print_logs() {
    for log in fs::read_dir(path("logs")).unwrap().flatten() {
        let name = log.file_name().into_string().unwrap();
        let text = String::from_utf8_lossy(&fs::read(log.path()).unwrap()).into_owned();
        let lines: Vec<_> = text.lines().collect();
        eprintln!("---- end of {name}");
        for line in &lines[lines.len().saturating_sub(if name.starts_with("guard") { 30 } else { 6 })..] {
            eprintln!("{line:.330}");
        }
    }
}
