# Programs that come from the distribution: the installed one, or else a Debian package unpacked in the cache.
# Sourced by tools.sh, which sets the shared variables.
# shellcheck shell=bash disable=SC2154

from_system() {
    local tool=$1 package
    link_installed "$tool" && return
    case $tool in
        alertmanager) package=prometheus-alertmanager ;;
        busybox) package=busybox-static ;;
        cni) package=containernetworking-plugins ;;
        h2load) package=nghttp2-client ;;
        ip) package=iproute2 ;;
        promtool) package=prometheus ;;
        vmalert) package=victoria-metrics ;;
        *) package=$tool ;;
    esac
    require_apt "$tool" "$package"
    unpack_package "$package"
    link_unpacked "$tool" "$package"
}

# The same for a library to preload, which is named as its package is.
library_from_system() {
    local package=$1 path file
    path=$(paths_of "$package")
    file=$(find /usr/lib* /usr/local/lib -maxdepth 3 -name "${path##*/}" -print -quit 2>/dev/null) || true
    if [[ -z $file ]]; then
        require_apt "$package" "$package"
        unpack_package "$package"
        file=$(find "$cache/debian/$package" -name "${path##*/}" -print -quit)
    fi
    install -m 755 "$file" "$stage/$path"
}

require_apt() {
    local tool=$1 package=$2
    { command -v apt-get && command -v dpkg-deb; } >/dev/null ||
        die "$tool is missing: install it (Debian calls the package $package) and run this again"
}

# Prints the first of the directories $2... that has a usable program $1.
find_program() {
    local name=$1 directory file
    shift
    for directory; do
        # The cache may be on PATH, and a link to itself would be a loop.
        [[ $directory == /* && ! $directory -ef $cache/bin ]] || continue
        for file in "$directory/$name" "$directory/prometheus-$name"; do
            [[ -f $file && -x $file ]] || continue
            # busybox goes into an image that has no libraries.
            [[ $name == busybox ]] && ldd "$file" &>/dev/null && continue
            echo "$file"
            return
        done
    done
    return 1
}

link_installed() {
    local tool=$1 directories path file
    if [[ $tool == cni ]]; then
        # Not PATH, where `bridge` is iproute2's.
        directories=(/opt/cni/bin /usr/lib/cni /usr/libexec/cni)
    else
        IFS=: read -ra directories <<<"$PATH:/usr/sbin:/sbin"
    fi
    for path in $(paths_of "$tool"); do
        file=$(find_program "${path##*/}" "${directories[@]}") || return 1
        ln -sfn "$file" "$stage/$path"
        starts "$stage/$path" &>/dev/null || return 1
    done
    say "using the installed $tool"
}

# apt with its state in the work directory, and without the hooks that would act on the system's.
private_apt() {
    quietly apt-get --config-file "$work/apt/config" "$@"
}

configure_apt() {
    mkdir -p "$work"/apt/{lists,cache/archives}/partial
    cat >"$work/apt/config" <<END
#clear APT::Update::Pre-Invoke;
#clear APT::Update::Post-Invoke;
#clear APT::Update::Post-Invoke-Success;
Dir::State::Lists "$work/apt/lists";
Dir::Cache "$work/apt/cache";
Dir::Cache::Archives "$work/apt/cache/archives";
Dir::Log "$work/apt";
Debug::NoLocking "true";
Acquire::Languages "none";
Acquire::Retries "3";
END
}

prepare_apt() {
    [[ -e $work/apt/updated ]] && return
    configure_apt
    # One broken third-party source fails the update, though the lists we need may have come.
    private_apt update || say "some of apt's sources failed; trying the rest"
    touch "$work/apt/updated"
}

# Unpacks a package, and those of its dependencies that are not installed, in debian/PACKAGE.
unpack_package() {
    local package=$1 root=$work/unpacked deb
    [[ -d $cache/debian/$package && -e $work/apt/$package.done ]] && return
    say "fetching $package with apt"
    prepare_apt
    private_apt install --download-only --reinstall --no-install-recommends --yes "$package" ||
        die "apt did not supply $package: install it and run this again"
    mkdir -p "$root" "$cache/debian"
    for deb in "$work"/apt/cache/archives/*.deb; do
        # A newer libc would not work with the system's loader.
        [[ ${deb##*/} == libc6_* ]] || dpkg-deb --extract "$deb" "$root"
        rm "$deb"
    done
    [[ ! -e $cache/debian/$package ]] || mv "$cache/debian/$package" "$work/apt/$package.old"
    mv "$root" "$cache/debian/$package"
    touch "$work/apt/$package.done"
}

# Prints the mirror that apt is set to use, if this system is Debian.
find_debian_mirror() {
    local release
    grep -qsx ID=debian /etc/os-release || return 0
    release=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
    # shellcheck disable=SC2016 # apt expands it.
    apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $release" | sed -n 1p
}

# from_debian_release TOOL RELEASE VERSION PACKAGE..., for programs that need nothing else from that release.
from_debian_release() {
    local tool=$1 release=$2 version=$3 directory=$work/debian-release deb path
    shift 3
    say "fetching $tool $version from Debian $release"
    mkdir -p "$directory/lists/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $debian_mirror $release main" >"$directory/list"
    local only_there=(-o "Dir::Etc::SourceList=$directory/list" -o Dir::Etc::SourceParts=- -o "Dir::State::Lists=$directory/lists")
    configure_apt
    (cd "$directory" && private_apt "${only_there[@]}" update && private_apt "${only_there[@]}" download "${@/%/=$version-*}") ||
        die "Debian $release did not supply $tool $version; SKEW_GUARD_TOOLS_SOURCE=official uses the project's own release"
    for deb in "$directory"/*.deb; do
        dpkg-deb --extract "$deb" "$directory/root"
    done
    for path in $(paths_of "$tool"); do
        install -m 755 "$directory/root/usr/$path" "$stage/$path"
    done
    rm -rf "$directory"
}

# Links and wrappers are relative, so that the cache can be moved or shared.
link_unpacked() {
    local tool=$1 package=$2 root=$cache/debian/$2 path file
    ln -sfn "$cache/debian" "$stage/debian"
    for path in $(paths_of "$tool"); do
        file=$(find_program "${path##*/}" "$root"/{usr/lib/cni,usr/bin,usr/sbin,bin,sbin}) ||
            die "the package $package has no ${path##*/}: install it and run this again"
        rm -f "$stage/$path"
        if [[ $tool == alertmanager || $(ldd "$file" 2>&1) == *'not found'* ]]; then
            wrapper "$package" "${file#"$root"/}" >"$stage/$path"
            chmod 755 "$stage/$path"
        else
            ln -s "..${file#"$cache"}" "$stage/$path"
        fi
    done
}

wrapper() {
    local package=$1 program=$2 libraries
    libraries=lib/$(uname -m)-linux-gnu
    cat <<END
#!/bin/sh
root=\$(dirname "\$(readlink -f "\$0")")/../debian/$package
export LD_LIBRARY_PATH="\$root/usr/$libraries:\$root/$libraries\${LD_LIBRARY_PATH:+:\$LD_LIBRARY_PATH}"
END
    # Debian's build reads its templates from /usr/share and has no flag for that, so it gets a private view of it.
    [[ $package != prometheus-alertmanager ]] || cat <<END
[ -e /usr/share/prometheus/alertmanager/default.tmpl ] || {
    [ "\$(id -u)" = 0 ] && user= || user=--map-root-user
    exec unshare --mount \$user sh -c 'mount -n --bind "\$0" /usr/share && exec "\$@"' \\
        "\$root/usr/share" "\$root/$program" "\$@"
}
END
    echo "exec \"\$root/$program\" \"\$@\""
}
