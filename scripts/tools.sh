#!/usr/bin/env bash
# Fills a cache with the programs that the demo, tests, benchmarks and linters run.
# It needs no root and installs nothing; with a full cache it needs no network either.
set -euo pipefail
umask 022

KUBERNETES_PROGRAMS=(kube-apiserver kube-controller-manager kube-scheduler kubelet)
declare -A VERSION=(
    [etcd]=3.6.13 [kubectl]=1.34.3 [helm]=3.19.0 [helm4]=4.2.0
    [opa]=1.17.0 [actionlint]=1.7.12 [shellcheck]=0.11.0 [zizmor]=1.23.1 [cargo-deny]=0.19.0
)
# Apiservers serve consistent lists from their cache only over etcd 3.5.13 or later, and conda-forge stops at 3.4.16.
# So in its place etcd comes from this Debian release, or on other systems from the project's own.
DEBIAN_ETCD=(trixie 3.5.16)

usage() {
    cat <<'END'
usage: scripts/tools.sh GROUP...

Groups:
  demo   etcd, kubectl, haproxy, ip, and two minors of Kubernetes
  test   all that the cluster tests run, with Kubernetes from the oldest supported minor on
  bench  demo, h2load, opa
  lint   helm, actionlint, zizmor, shellcheck, cargo-deny
  helm   helm alone

Environment:
  SKEW_GUARD_TOOLS         the cache (default: ${XDG_CACHE_HOME:-~/.cache}/kube-skew-guard)
  SKEW_GUARD_TOOLS_SOURCE  "conda" for conda-forge or "official" for the projects' own releases
                           (default: conda if micromamba, mamba or conda is on PATH)
  SKEW_LAB_KUBERNETES      the minor that the tests upgrade to, such as 1.36, or "newest"
                           (default and choices: tests/lab/versions.rs)
END
}

say() { echo "tools: $*" >&2; }
die() { say "$@"; exit 1; }

# Sets `pair` to the two releases that the tests upgrade between, and `releases` to all that they run.
choose_kubernetes() {
    local file=$here/../tests/lab/versions.rs known default chosen place last=0
    mapfile -t known < <(sed -n '/^const RELEASES/,/;/p' "$file" | grep -oE '1\.[0-9]+\.[0-9]+')
    default=$(sed -n 's/^const DEFAULT: &str = "\(.*\)";$/\1/p' "$file")
    chosen=${SKEW_LAB_KUBERNETES-$default}
    [[ ${chosen,,} != newest ]] || chosen=${known[-1]%.*}
    pair=()
    # One story upgrades three times, so it needs three minors before the chosen one.
    for ((place = 3; place < ${#known[@]}; place++)); do
        [[ ${known[place]%.*} != "$chosen" ]] || pair=("${known[@]:place-1:2}")
        # The fixtures of earlier releases need the default pair, whichever is chosen.
        [[ ${known[place]%.*} != "$chosen" && ${known[place]%.*} != "$default" ]] || last=$place
    done
    ((${#pair[@]})) ||
        die "SKEW_LAB_KUBERNETES must be newest or a minor from ${known[3]%.*} to ${known[-1]%.*}, not '$chosen'"
    releases=("${known[@]:0:last+1}")
}

tools_in() {
    case $1 in
        demo) echo ip haproxy etcd kubectl "${pair[@]/#/kubernetes/}" ;;
        test)
            # Those that the system may lack come first, so as to fail before the large downloads.
            echo ip openssl haproxy containerd runc cni busybox prometheus promtool alertmanager vmalert buildah
            echo libfaketime etcd kubectl helm helm4 "${releases[@]/#/kubernetes/}" "${pair[@]/#/kubeadm/}"
            # The last whose control-plane machines need their Node first.
            echo kubeadm/1.32.3
            ;;
        bench) echo h2load opa "$(tools_in demo)" ;;
        lint) echo helm actionlint zizmor shellcheck cargo-deny ;;
        helm) echo helm ;;
        *) return 1 ;;
    esac
}

# A tool's programs, relative to the cache.
paths_of() {
    case $1 in
        kubernetes/*) echo "${KUBERNETES_PROGRAMS[@]/#/${1%.*}/}" ;;
        kubeadm/*) local version=${1#*/}; echo "kubernetes/${version%.*}/kubeadm" ;;
        etcd) echo bin/{etcd,etcdctl,etcdutl} ;;
        containerd) echo bin/{containerd,containerd-shim-runc-v2,ctr} ;;
        cni) echo cni/{bridge,host-local,loopback} ;;
        libfaketime) echo lib/libfaketime.so.1 ;;
        *) echo "bin/$1" ;;
    esac
}

# Named after the version, so that changing a pin fetches again.
stamp_of() { echo "$cache/stamps/${1/\//-}${VERSION[$1]:+-${VERSION[$1]}}"; }

is_cached() {
    local path
    [[ -e $(stamp_of "$1") ]] || return 1
    for path in $(paths_of "$1"); do
        [[ -x $cache/$path ]] || return 1
    done
}

# Runs the program at $1 in a way that does nothing.
starts() {
    case ${1##*/} in
        kubectl) "$1" version --client ;;
        etcdctl | etcdutl | helm | helm4 | kubeadm | opa | openssl) "$1" version ;;
        haproxy | containerd-shim-runc-v2) "$1" -v ;;
        ip) "$1" -V ;;
        busybox) "$1" true ;;
        libfaketime.so.1) [[ $(LD_PRELOAD=$1 FAKETIME='2001-06-01 00:00:00' date +%Y) == 2001 ]] ;;
        bridge | host-local | loopback) CNI_COMMAND=VERSION "$1" ;;
        *) "$1" --version ;;
    esac </dev/null
}

# A source leaves a tool's programs in $stage, laid out as in the cache. They are renamed into place only once all of
# them start, and the stamp comes last, so an interrupted run leaves nothing that looks complete.
fetch() {
    local tool=$1 path output
    for path in $(paths_of "$tool"); do
        mkdir -p "$stage/${path%/*}" "$cache/${path%/*}"
    done
    if [[ $tool == libfaketime ]]; then
        library_from_system "$tool"
    elif [[ $tool != */* && -z ${VERSION[$tool]:-} ]]; then
        from_system "$tool"
    elif [[ $tool == etcd && $debian_mirror ]]; then
        from_debian_release etcd "${DEBIAN_ETCD[@]}" etcd-server etcd-client
    elif [[ $tool != etcd && $source == conda ]]; then
        from_conda "$tool"
    else
        from_official "$tool"
    fi
    for path in $(paths_of "$tool"); do
        output=$(starts "$stage/$path" 2>&1) || die "${path##*/} does not start: $output"
    done
    rm -f "$(stamp_of "$tool")" "$cache/stamps/$tool"-*
    for path in $(paths_of "$tool"); do
        mv -f "$stage/$path" "$cache/$path"
    done
    touch "$(stamp_of "$tool")"
}

# Runs a command, and shows its output only if it fails.
quietly() {
    "$@" >"$work/log" 2>&1 </dev/null || { cat "$work/log" >&2; return 1; }
}

case ${1:-} in
    -h | --help) usage; exit ;;
    '') usage >&2; exit 2 ;;
esac

here=$(dirname "${BASH_SOURCE[0]}")
# shellcheck source-path=SCRIPTDIR source=tools/conda.sh
. "$here/tools/conda.sh"
# shellcheck source-path=SCRIPTDIR source=tools/official.sh
. "$here/tools/official.sh"
# shellcheck source-path=SCRIPTDIR source=tools/system.sh
. "$here/tools/system.sh"

choose_kubernetes
conda=$(command -v micromamba || command -v mamba || command -v conda || true)
source=${SKEW_GUARD_TOOLS_SOURCE:-${conda:+conda}}
debian_mirror=''
[[ $source != conda ]] || debian_mirror=$(find_debian_mirror)
[[ -z $debian_mirror ]] || VERSION[etcd]=${DEBIAN_ETCD[1]}

cache=${SKEW_GUARD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/kube-skew-guard}
missing=()
for group; do
    tools=$(tools_in "$group") || { say "there is no group '$group'"; usage >&2; exit 2; }
    for tool in $tools; do
        is_cached "$tool" || missing+=("$tool")
    done
done
((${#missing[@]})) || exit 0

case $(uname -sm) in
    'Linux x86_64') arch=amd64 ;;
    'Linux aarch64') arch=arm64 ;;
    *) die "these programs need Linux on amd64 or arm64, not $(uname -sm)" ;;
esac

case ${source:=official} in
    conda) [[ $conda ]] || die "SKEW_GUARD_TOOLS_SOURCE=conda needs micromamba, mamba or conda on PATH" ;;
    official) ;;
    *) die "SKEW_GUARD_TOOLS_SOURCE must be conda or official, not '$source'" ;;
esac

{ mkdir -p "$cache/stamps" && [[ -w $cache ]]; } || die "cannot write to $cache; set SKEW_GUARD_TOOLS to another directory"
cache=$(realpath "$cache")
exec {lock}<"$cache"
flock --nonblock "$lock" || { say "waiting for another run to finish with $cache"; flock "$lock"; }

# Inside the cache, because a rename is atomic only within one file system.
work=$cache/.partial
stage=$work/stage
rm -rf "$work"
trap 'rm -rf "$work"' EXIT
mkdir -p "$stage"

for tool in "${missing[@]}"; do
    is_cached "$tool" || fetch "$tool"
done
say "ready in $cache"
