# Pinned programs from conda-forge. Sourced by tools.sh, which sets the shared variables.
# shellcheck shell=bash disable=SC2154

from_conda() {
    local tool=$1 prefix=$work/conda/env packages path program
    case $tool in
        kubernetes/*) packages=("kubernetes-server==${tool#*/}" "kubernetes-node==${tool#*/}") ;;
        kubeadm/*) packages=("kubernetes-node==${tool#*/}") ;;
        kubectl) packages=("kubernetes-client==${VERSION[$tool]}") ;;
        helm | helm4) packages=("kubernetes-helm==${VERSION[$tool]}") ;;
        *) packages=("$tool==${VERSION[$tool]}") ;;
    esac
    say "fetching ${packages[*]} from conda-forge"
    # These programs need only the system's libc, so they can leave the environment. A package directory of our own
    # keeps a second copy of several gigabytes out of the user's.
    local -x CONDA_PKGS_DIRS=$work/conda/pkgs
    quietly "$conda" create --yes --prefix "$prefix" --override-channels --channel conda-forge --no-deps \
        "${packages[@]}" ||
        die "conda-forge did not supply ${packages[*]}; SKEW_GUARD_TOOLS_SOURCE=official uses the project's own release"
    for path in $(paths_of "$tool"); do
        program=${path##*/}
        install -m 755 "$prefix/bin/${program/helm4/helm}" "$stage/$path"
    done
    # This also takes it off the user's list of environments.
    quietly "$conda" env remove --yes --prefix "$prefix" || true
    rm -rf "$prefix"
}
