#!/usr/bin/env bash
# Renders manifests/install.yaml from the chart. With --check, fails if the file is out of date.
set -euo pipefail

case "$*" in
    "" | --check) ;;
    *) echo "usage: $0 [--check]" >&2; exit 2 ;;
esac

PATH="${SKEW_GUARD_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/kube-skew-guard}/bin:$PATH"
command -v helm >/dev/null || { echo "helm is not in ${PATH%%:*} or on PATH" >&2; exit 2; }
cd "$(dirname "$0")/.."

# Helm's versions disagree on blank lines and on the order of kinds, so both are settled here.
# The admission policies come before the rights that they confine.
normalise() {
    awk -v order="ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding \
ServiceAccount ClusterRole ClusterRoleBinding Role RoleBinding FlowSchema PriorityClass Service Deployment \
PodDisruptionBudget MutatingWebhookConfiguration ValidatingWebhookConfiguration" '
        /^---$/ { count++; next }
        /^# Source: / || /^ *$/ { next }
        /^kind: / { kind[count] = $2 }
        { text[count] = text[count] $0 "\n" }
        END {
            kinds = split(order, wanted, " ")
            for (k = 1; k <= kinds; k++)
                for (i = 1; i <= count; i++)
                    if (kind[i] == wanted[k]) { printf "---\n%s", text[i]; kind[i] = "" }
            for (i = 1; i <= count; i++)
                if (kind[i] != "") { print "add " kind[i] " to the order of kinds" > "/dev/stderr"; exit 1 }
        }'
}

render() {
    cat <<'YAML'
# Rendered from manifests/chart by scripts/render-manifests.sh. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: kube-skew-guard
  labels:
    app.kubernetes.io/name: kube-skew-guard
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
YAML
    helm template kube-skew-guard manifests/chart --namespace kube-skew-guard --kube-version 1.30.0 \
        --set image.repository=set-the-image.invalid/kube-skew-guard |
        normalise
}

rendered=$(render)
if [[ $* != --check ]]; then
    printf '%s\n' "$rendered" >manifests/install.yaml
elif ! printf '%s\n' "$rendered" | diff -u manifests/install.yaml -; then
    echo "manifests/install.yaml differs from the chart; run scripts/render-manifests.sh" >&2
    exit 1
fi
