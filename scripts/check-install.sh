#!/usr/bin/env bash
# Installs the last commit in both ways that a user might, and has each binary refuse a machine and hold a node.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scripts/tools.sh test
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
# Shared by the two builds. Neither can see the checkout's files.
options=(--locked --debug --target-dir "$work/target")

cargo install "${options[@]}" --root "$work/from-git" --git "file://$PWD" kube-skew-guard
cargo package --locked --no-verify --target-dir "$work/target"
tar -C "$work" -xzf "$work"/target/package/kube-skew-guard-*.crate
cargo install "${options[@]}" --root "$work/from-archive" --path "$work"/kube-skew-guard-*/

for way in from-git from-archive; do
    echo "Testing the binary installed $way"
    SKEW_LAB_BINARY=$work/$way/bin/kube-skew-guard cargo test --locked --test cluster -- in_place_changes only_a_new_worker
done
