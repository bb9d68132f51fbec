#!/usr/bin/env bash
# Shows an early rollout and a wrong pool on a real control plane that it starts itself. With --keep, the cluster stays up.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

scripts/can-isolate.sh
scripts/tools.sh demo
built() {
    cargo build --locked "$@" --message-format json-render-diagnostics | sed -n 's|.*"executable":"\([^"]*\)".*|\1|p'
}
# One build for both, or cargo would compile the dependencies twice.
programs=$(built --bin kube-skew-guard --example demo)
SKEW_LAB_BINARY=$(grep '/kube-skew-guard$' <<<"$programs") exec "$(grep '/demo$' <<<"$programs")" "$@"
