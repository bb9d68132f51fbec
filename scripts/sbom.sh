#!/usr/bin/env bash
# Prints a CycloneDX SBOM of the crates in the binary for TARGET, such as x86_64-unknown-linux-gnu.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

(($# == 1)) || { echo "usage: scripts/sbom.sh TARGET" >&2; exit 2; }
tools=${SKEW_GUARD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/kube-skew-guard}/cargo
cargo install --quiet --locked --debug --root "$tools" cargo-cyclonedx@0.5.10

# cargo-cyclonedx has no --locked, and writes a file beside each manifest of the workspace.
cargo fetch --quiet --locked
trap 'rm -f sbom.json fuzz/sbom.json' EXIT
"$tools/bin/cargo-cyclonedx" cyclonedx --format json --spec-version 1.5 --target "$1" --no-build-deps --override-filename sbom
cat sbom.json
