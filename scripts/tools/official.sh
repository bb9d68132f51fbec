# Pinned programs from their projects' releases. Sourced by tools.sh, which sets the shared variables.
# shellcheck shell=bash disable=SC2154

from_official() {
    local tool=$1 version=${VERSION[$1]:-${1#*/}} path url name
    say "fetching ${tool%/*} $version from its official release"
    case $tool in
        kubernetes/* | kubeadm/* | kubectl)
            for path in $(paths_of "$tool"); do
                url=https://dl.k8s.io/release/v$version/bin/linux/$arch/${path##*/}
                stage_release "$path" "$url" "$url.sha256"
            done
            ;;
        etcd)
            url=https://github.com/etcd-io/etcd/releases/download/v$version
            name=etcd-v$version-linux-$arch
            for path in $(paths_of etcd); do
                stage_release "$path" "$url/$name.tar.gz" "$url/SHA256SUMS" "$name/${path##*/}"
            done
            ;;
        helm | helm4)
            url=https://get.helm.sh/helm-v$version-linux-$arch.tar.gz
            stage_release "bin/$tool" "$url" "$url.sha256sum" "linux-$arch/helm"
            ;;
        opa)
            url=https://github.com/open-policy-agent/opa/releases/download/v$version/opa_linux_${arch}_static
            stage_release bin/opa "$url" "$url.sha256"
            ;;
        actionlint)
            url=https://github.com/rhysd/actionlint/releases/download/v$version/actionlint_$version
            stage_release bin/actionlint "${url}_linux_$arch.tar.gz" "${url}_checksums.txt" actionlint
            ;;
        shellcheck)
            url=https://github.com/koalaman/shellcheck/releases/download/v$version/shellcheck-v$version.linux.$(uname -m).tar.xz
            stage_release bin/shellcheck "$url" "${SHELLCHECK_SHA256[$arch]}" "shellcheck-v$version/shellcheck"
            ;;
        zizmor)
            url=https://github.com/zizmorcore/zizmor/releases/download/v$version/zizmor-$(uname -m)-unknown-linux-gnu.tar.gz
            stage_release bin/zizmor "$url" "${ZIZMOR_SHA256[$arch]}" zizmor
            ;;
        cargo-deny)
            name=cargo-deny-$version-$(uname -m)-unknown-linux-musl
            url=https://github.com/EmbarkStudios/cargo-deny/releases/download/$version/$name.tar.gz
            stage_release bin/cargo-deny "$url" "$url.sha256" "$name/cargo-deny"
            ;;
    esac
}

# The releases of these two have no checksum file.
declare -A SHELLCHECK_SHA256=(
    [amd64]=8c3be12b05d5c177a04c29e3c78ce89ac86f1595681cab149b65b97c4e227198
    [arm64]=12b331c1d2db6b9eb13cfca64306b1b157a86eb69db83023e261eaa7e7c14588
)
declare -A ZIZMOR_SHA256=(
    [amd64]=67a8df0a14352dd81882e14876653d097b99b0f4f6b6fe798edc0320cff27aff
    [arm64]=3725d7cd7102e4d70827186389f7d5930b6878232930d0a3eb058d7e5b47e658
)

# stage_release PATH URL CHECKSUM [ARCHIVE-MEMBER], where CHECKSUM is a SHA-256 or the URL of a file that has it.
stage_release() {
    local path=$1 url=$2 expected=$3 member=${4:-} file=$work/download actual
    if [[ $expected == https://* ]]; then
        download "$expected" "$work/sums"
        # Either a bare checksum, or sha256sum's lines.
        expected=$(awk -v name="${url##*/}" '
            { sub(/\r$/, ""); file = $2; sub(/^.*[*\/]/, "", file) }
            NF == 1 || file == name { print $1; exit }' "$work/sums")
        [[ $expected =~ ^[0-9a-f]{64}$ ]] || die "$3 has no checksum for ${url##*/}"
    fi
    download "$url" "$file"
    actual=$(sha256sum <"$file")
    [[ ${actual%% *} == "$expected" ]] || die "$url has SHA-256 ${actual%% *}, but should have $expected"
    if [[ $member ]]; then
        # --no-anchored, because some archives put ./ before each name.
        tar --extract --to-stdout --no-anchored --file "$file" "$member" >"$stage/$path" || die "cannot unpack $member from $url"
    else
        mv "$file" "$stage/$path"
    fi
    chmod 755 "$stage/$path"
}

download() {
    command -v curl >/dev/null || die "install curl, or put micromamba on PATH"
    curl --fail --silent --show-error --location --proto '=https' --retry 3 --connect-timeout 30 \
        --speed-limit 1024 --speed-time 60 --output "$2" "$1" || die "cannot download $1"
}
