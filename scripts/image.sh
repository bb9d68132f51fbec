#!/usr/bin/env bash
# Builds the image, pushes it or writes it to an archive, and prints the digest to pin.
set -euo pipefail

usage() {
    cat <<'END'
usage: scripts/image.sh [--binary FILE] [--archive FILE.tar] IMAGE

Builds IMAGE, such as registry.example.com/kube-skew-guard:0.4.0, for amd64 and arm64, and pushes it.
Log in to the registry first. The image's digest is all that goes to standard output.

  --binary FILE       pack this static binary, for this architecture only, instead of compiling
  --archive FILE.tar  write an OCI archive for `ctr images import` instead of pushing

Environment:
  SKEW_GUARD_BUILDER  docker, buildah or podman (default: the first of these that works)
END
}

say() { echo "image: $*" >&2; }
die() { say "$@"; exit 1; }
misuse() { say "$@"; usage >&2; exit 2; }

binary='' archive='' image=''
while (($#)); do
    case $1 in
        --binary | --archive)
            [[ ${2:-} ]] || misuse "$1 needs a file"
            printf -v "${1#--}" %s "$2"
            shift
            ;;
        -h | --help) usage; exit ;;
        -*) misuse "there is no option $1" ;;
        *) [[ -z $image ]] || misuse "name only one image"; image=$1 ;;
    esac
    shift
done
[[ $image ]] || misuse "name the image to build"
# Without a registry each builder assumes a different one.
[[ $image =~ ^(localhost|[^/]*[.:][^/]*)/[a-z0-9._/-]+(:[[:alnum:]_.-]+)?$ ]] ||
    misuse "'$image' should read REGISTRY/NAME:TAG, with the name in lower case"
[[ ${image##*/} == *:* ]] || image+=:latest
[[ -z $archive || -d $(dirname "$archive") && ! -d $archive ]] || die "cannot write the archive to $archive"

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
work=$(mktemp -d)
undo=(true)
trap '"${undo[@]}" &>/dev/null || true; chmod -R u+w "$work"; rm -rf "$work"' EXIT

case $(uname -m) in
    x86_64) native=linux/amd64 ;;
    aarch64 | arm64) native=linux/arm64 ;;
    *) die "the architecture must be amd64 or arm64, not $(uname -m)" ;;
esac

build=(--file "$repository/Dockerfile")
if [[ $binary ]]; then
    [[ -f $binary ]] || die "$binary is not a file"
    if ldd "$binary" 2>/dev/null | grep '=>' >/dev/null; then
        die "$binary needs shared libraries, and the image has none; build it with scripts/static-binary.sh"
    fi
    platforms=$native
    mkdir "$work/binary"
    install -m 755 "$binary" "$work/binary/kube-skew-guard"
    build+=(--build-context "binary=$work/binary")
else
    platforms=linux/amd64,linux/arm64
fi
build+=(--platform "$platforms" "$repository")

# Runs buildah or podman.
containers() {
    if [[ $binary && $builder == buildah ]]; then
        # Packing needs no cached layers and no network, so the store and the network's lock file are temporary.
        printf '[network]\nnetwork_config_dir = "%s"\n' "$work/network" >"$work/containers.conf"
        CONTAINERS_CONF=$work/containers.conf buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"
    else
        "$builder" "$@"
    fi
}

builder_works() {
    case $builder in
        docker) docker buildx version && docker info ;;
        buildah | podman) containers info ;;
        *) echo "SKEW_GUARD_BUILDER must be docker, buildah or podman"; return 1 ;;
    esac
}

with_docker() {
    local name=kube-skew-guard-$$ output=type=registry
    [[ -z $archive ]] || output=type=oci,dest=$work/image.tar
    # Docker's classic image store can hold neither two architectures nor an OCI image.
    if [[ $(docker buildx inspect) =~ Driver:\ +docker($'\n'|$) && $(docker info) != *io.containerd.snapshotter* ]]; then
        docker buildx create --name "$name" --driver docker-container
        undo=(docker buildx rm "$name")
        export BUILDX_BUILDER=$name
    fi
    docker buildx build --tag "$image" --output "$output" --provenance=false --metadata-file "$work/metadata" "${build[@]}"
    sed -n 's/.*"containerimage\.digest": *"\([^"]*\)".*/\1/p' "$work/metadata" >"$work/digest"
}

with_containers() {
    local list=localhost/kube-skew-guard-build:$$ destination=docker://$image push=(manifest push --all)
    [[ -z $archive ]] || destination=oci-archive:$work/image.tar:$image
    # A buildah that is unpacked rather than installed has no policy file. This one is what distributions ship.
    if [[ $builder == buildah && ! -e /etc/containers/policy.json && ! -e ~/.config/containers/policy.json ]]; then
        echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$work/policy.json"
        build=(--signature-policy "$work/policy.json" "${build[@]}")
        push+=(--signature-policy "$work/policy.json")
    fi
    # Like Docker, allow plain HTTP to a registry on loopback.
    [[ ! ${image%%/*} =~ ^(localhost|127\.0\.0\.1)(:[0-9]+)?$ ]] || push+=(--tls-verify=false)
    undo=(containers manifest rm "$list")
    # buildah 1.28 does not set BUILDPLATFORM in time for FROM, and would compile under emulation.
    containers build --build-arg "BUILDPLATFORM=$native" --manifest "$list" "${build[@]}"
    containers "${push[@]}" --digestfile "$work/digest" "$list" "$destination"
    # It also hides a failed push when given --digestfile, so push again to show the error.
    [[ -s $work/digest ]] || containers "${push[@]}" "$list" "$destination"
}

found=''
for builder in ${SKEW_GUARD_BUILDER:-docker buildah podman}; do
    if ! command -v "$builder" >/dev/null; then
        echo "  $builder: not on PATH" >>"$work/faults"
        continue
    elif builder_works >"$work/log" 2>&1; then
        found=$builder
        break
    fi
    echo "  $builder: $(grep -m 1 -iE 'error|cannot|unknown|must be' "$work/log" || echo 'does not work')" >>"$work/faults"
done
[[ $found ]] || die "building needs docker with buildx and a running engine, buildah or podman"$'\n'"$(<"$work/faults")"

say "building $image for $platforms with $builder"
if [[ $builder == docker ]]; then with_docker; else with_containers; fi >&2

digest=$(<"$work/digest")
[[ $digest == sha256:* ]] || die "$builder reported no digest"
if [[ $archive ]]; then
    mv "$work/image.tar" "$archive"
    say "wrote $image@$digest to $archive"
else
    say "pushed $image@$digest"
fi
echo "$digest"
