#!/usr/bin/env bash
# Fetches what the tests need and runs them all. Arguments go to the test runner, for example a test's name.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scripts/tools.sh test
((EUID == 0)) || scripts/can-isolate.sh
cargo test --locked --no-run --lib --test cluster

cluster_tests() {
    # A cluster test mostly waits, so there can be a few more of them than cores. Each takes up to 2 GiB.
    local threads=$(($(nproc) < 5 ? $(nproc) + 1 : 6))
    RUST_TEST_THREADS=${RUST_TEST_THREADS:-$threads} cargo test --locked --test cluster -- "$@"
}

chosen=$(cargo test --locked --quiet --test cluster -- --list "$@" | sed -n 's/: test$//p')
as_root=() others=()
for test in $chosen; do
    if [[ $test == as_root::* ]]; then as_root+=("$test"); else others+=("$test"); fi
done

if ((EUID == 0 && ${#as_root[@]} > 0)); then
    # Only the tests in as_root run the static binary, so it is built on the time that the others leave idle.
    # It gets a process group of its own, so that an early exit can end all of it.
    build_log=$(mktemp)
    set -m
    nice -n 19 scripts/static-binary.sh </dev/null &>"$build_log" &
    building=$!
    set +m
    trap 'kill -- "-$building" 2>/dev/null || true; rm -f "$build_log"' EXIT
fi

cargo test --locked --lib -- "$@"
cluster_tests "${as_root[@]/#/--skip=}" "$@"

((${#as_root[@]} > 0)) || exit 0
if ((EUID != 0)); then
    echo "Not run, because a kubelet or a cgroup needs root:"
    printf '  %s\n' "${as_root[@]}"
    exit 0
fi

echo "Waiting for the static binary" >&2
wait "$building" || { cat "$build_log" >&2; exit 1; }
trap 'rm -f "$build_log"' EXIT
SKEW_LAB_STATIC_BINARY=$(tail -n 1 "$build_log")
export SKEW_LAB_STATIC_BINARY
cluster_tests "${others[@]/#/--skip=}" "$@"
