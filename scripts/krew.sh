#!/usr/bin/env bash
# Makes the krew plugin `skew` from a release's archives in DIRECTORY: skew.yaml, and an archive for each platform.
# krew needs archives of its own, because it refuses one that holds a link.
set -euo pipefail

if (($# != 3)); then
    echo "usage: $0 TAG REPOSITORY_URL DIRECTORY" >&2
    exit 2
fi
tag=$1 home=${2%/}
[[ $tag =~ ^v[0-9]+\.[0-9]+\.[0-9]+(-[0-9A-Za-z.-]+)?$ ]] || { echo "the tag must be like v1.2.3" >&2; exit 2; }
[[ $home =~ ^https://[0-9A-Za-z._/-]+$ ]] || { echo "the repository must be like https://HOST/OWNER/NAME" >&2; exit 2; }
cd -- "$3"

shopt -s nullglob
archives=("kube-skew-guard-$tag"-{darwin,linux}-*.tar.gz)
((${#archives[@]} > 0)) || { echo "$PWD has no kube-skew-guard-$tag-OS-ARCH.tar.gz" >&2; exit 1; }
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

cat >"$work/skew.yaml" <<YAML
apiVersion: krew.googlecontainertools.github.com/v1alpha2
kind: Plugin
metadata:
  name: skew
spec:
  version: $tag
  homepage: $home
  shortDescription: Check version skew and gate cluster upgrades
  description: |
    Compares every kubelet and control-plane component with every live
    apiserver. Says whether the next upgrade step is safe, waits for one to
    finish, and explains why a node is held or has not joined.
  caveats: |
    For tab completion, link the plugin under a second name on your PATH:
      ln -s kubectl-skew "\${KREW_ROOT:-\$HOME/.krew}/bin/kubectl_complete-skew"
  platforms:
YAML
for archive in "${archives[@]}"; do
    platform=${archive#"kube-skew-guard-$tag-"}
    platform=${platform%.tar.gz}
    plugin=kubectl-skew-$tag-$platform.tar.gz
    tar -xzf "$archive" -C "$work" kube-skew-guard LICENSE
    tar -czf "$plugin" -C "$work" kube-skew-guard LICENSE
    checksum=$(sha256sum "$plugin")
    cat >>"$work/skew.yaml" <<YAML
    - selector:
        matchLabels: {os: ${platform%-*}, arch: ${platform#*-}}
      uri: $home/releases/download/$tag/$plugin
      sha256: "${checksum%% *}"
      bin: kube-skew-guard
YAML
done
mv "$work/skew.yaml" .
