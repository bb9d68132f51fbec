#!/usr/bin/env bash
# Runs an earlier release on real clusters. It builds COMMIT, unless BINARY is that build.
#   record  writes what it stores to tests/released/COMMIT, which CI then holds this tree to
#   roll    updates it to this tree while it runs, as the manual says, and goes back
set -euo pipefail

if (($# < 2 || $# > 3)) || [[ $1 != record && $1 != roll ]]; then
    echo "usage: $0 record|roll COMMIT [BINARY]" >&2
    exit 2
fi
action=$1
binary=${3:+$(realpath -e -- "$3")}
cd "$(dirname "${BASH_SOURCE[0]}")/.."
commit=$(git rev-parse --short=7 --verify --end-of-options "$2^{commit}")

((EUID == 0)) || scripts/can-isolate.sh
scripts/tools.sh test
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive "$commit" | tar -x -C "$source"
if [[ -z $binary ]]; then
    cargo build --locked --bin kube-skew-guard --manifest-path "$source/Cargo.toml" --target-dir "$source/target"
    binary=$source/target/debug/kube-skew-guard
fi

export SKEW_LAB_EARLIER_BINARY=$binary SKEW_LAB_EARLIER_SOURCE=$source
if [[ $action == record ]]; then
    export SKEW_LAB_BINARY=$binary SKEW_LAB_EARLIER_FIXTURES=$PWD/tests/released/$commit
fi
cargo test --locked --test cluster -- --ignored --test-threads=1 "compatibility::$action::"
