#!/usr/bin/env bash
# Builds the binary that ships, linked statically so that it runs in an empty image, and prints its path.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

die() { echo "static-binary: $*" >&2; exit 1; }
usage() { echo "usage: scripts/static-binary.sh [amd64|arm64]"; }

(($# <= 1)) || { usage >&2; exit 2; }
case ${1:-$(uname -m)} in
    amd64 | x86_64) cpu=x86_64 ;;
    arm64 | aarch64) cpu=aarch64 ;;
    -h | --help) usage; exit ;;
    *) usage >&2; exit 2 ;;
esac
target=$cpu-unknown-linux-gnu

if [[ $(uname -sm) != "Linux $cpu" ]]; then
    # cargo would link with the host's cc.
    variable=CARGO_TARGET_$(tr a-z- A-Z_ <<<"$target")_LINKER
    linker=${!variable:-$cpu-linux-gnu-gcc}
    command -v "$linker" >/dev/null ||
        die "cross-compiling needs $linker (Debian: gcc-${cpu/_/-}-linux-gnu) and 'rustup target add $target'"
    export "$variable=$linker"
fi

# The linker is a C compiler, so it takes the source. --undefined, because GNU ld has read libc by the time it gets
# there. The checksum, because cargo links again only if a flag has changed.
lookups=scripts/static-lookups.c
link=(
    -C "link-arg=$lookups" -C 'link-arg=-Wl,--undefined=__nss_configure_lookup'
    -C "link-arg=-DCHECKSUM=$(cksum <"$lookups" | cut -d ' ' -f 1)"
)

# An explicit --target keeps the flag from proc macros, which cannot be static.
# cargo is asked for the path, since its configuration can move the target directory.
binary=$(
    RUSTFLAGS='-C target-feature=+crt-static' \
        cargo rustc --release --locked --bin kube-skew-guard --target "$target" \
        --message-format json-render-diagnostics -- "${link[@]}" |
        sed -n 's|.*"executable":"\([^"]*/kube-skew-guard\)".*|\1|p'
)
[[ -x $binary ]] || die "cargo reported no binary"
echo "$binary"
