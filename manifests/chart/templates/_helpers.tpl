{{/*
Names are fixed, not derived from the release: a cluster has one guard, and the binary finds its
objects by name.
*/}}

{{- define "guard.labels" -}}
app.kubernetes.io/name: kube-skew-guard
{{- end }}

{{- define "guard.selector" -}}
app.kubernetes.io/name: kube-skew-guard
app.kubernetes.io/component: guard
{{- end }}

{{- define "guard.image" -}}
{{- $repository := required "No image is published. Run `scripts/image.sh REGISTRY/kube-skew-guard:TAG`, then set image.repository and image.tag or image.digest." .Values.image.repository }}
{{- $first := splitList "/" $repository | first }}
{{- $registry := and (contains "/" $repository) (regexMatch `[.:]` $first) | ternary (print $first "/") "" }}
{{- $part := `[a-z0-9]+(([._]|__|-+)[a-z0-9]+)*` }}
{{- if not (regexMatch (printf `^%s(/%s)*$` $part $part) (trimPrefix $registry $repository)) }}
{{- fail (printf "image.repository must be REGISTRY/NAME in lower case, with no https://, tag or digest, not %q." $repository) }}
{{- end }}
{{- $tag := .Values.image.tag | default .Chart.AppVersion }}
{{- $digest := .Values.image.digest }}
{{- if and $digest (contains "@" $tag) (not (hasSuffix $digest $tag)) }}
{{- fail "image.tag and image.digest name different digests. Empty one of them." }}
{{- end }}
{{- if $digest }}
{{- printf "%s@%s" $repository $digest }}
{{- else }}
{{- printf "%s:%s" $repository $tag }}
{{- end }}
{{- end }}

{{/* The Secret to mount when the guard does not issue its own certificate. */}}
{{- define "guard.tlsSecret" -}}
{{- if eq .Values.tls.mode "cert-manager" }}
{{- .Values.tls.secretName | default "kube-skew-guard-cert-manager" }}
{{- else }}
{{- required "tls.mode=secret needs tls.secretName; certs/own-certificate.sh writes the values." .Values.tls.secretName }}
{{- end }}
{{- end }}

{{/* What the guard's pods and the uninstall hook's have in common. */}}
{{- define "guard.pod" -}}
{{- with .Values.priorityClassName -}}
priorityClassName: {{ quote . }}
{{ end -}}
{{- if .Values.hostNetwork -}}
hostNetwork: true
{{ end -}}
# The node's resolver: cluster DNS may itself be waiting for a node.
dnsPolicy: Default
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
# The image names the user. OpenShift would refuse one that is named here.
securityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
# Only the guard lifts a hold, so it must be able to start when every worker is held.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  {{- $prefixes := list "startup-taint.cluster-autoscaler.kubernetes.io" "status-taint.cluster-autoscaler.kubernetes.io" "readiness.k8s.io" (include "guard.flag" (list . "taint-prefix") | trimSuffix "/") }}
  {{- range $prefixes | compact | uniq }}
  - {key: {{ printf "%s/kubelet-version-skew" . | quote }}, operator: Exists, effect: NoSchedule}
  {{- end }}
  {{- with .Values.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{/* Takes the user's affinity, and adds to it. */}}
{{- define "guard.affinity" -}}
{{- $affinity := deepCopy (. | default dict) }}
{{- $nodes := $affinity.nodeAffinity | default dict }}
{{- $notHeld := dict "matchExpressions" (list (dict "key" "kube-skew-guard/held" "operator" "DoesNotExist")) }}
{{- $preferred := $nodes.preferredDuringSchedulingIgnoredDuringExecution | default list }}
{{- $_ := set $nodes "preferredDuringSchedulingIgnoredDuringExecution" (append $preferred (dict "weight" 100 "preference" $notHeld)) -}}
# A held node is the last resort: it may be unable to run any pod.
affinity:
  {{- set $affinity "nodeAffinity" $nodes | toYaml | nindent 2 }}
{{- end }}

{{- define "guard.container" -}}
image: {{ include "guard.image" . | quote }}
imagePullPolicy: {{ quote .Values.image.pullPolicy }}
{{- with .Values.resources }}
resources:
  {{- toYaml . | nindent 2 }}
{{- end }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
terminationMessagePolicy: FallbackToLogsOnError
{{- end }}

{{/* Takes the hook's weight. */}}
{{- define "guard.hookMetadata" -}}
name: kube-skew-guard-uninstall
labels:
  {{- include "guard.labels" . | nindent 2 }}
  app.kubernetes.io/component: uninstall
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}

{{/* Takes a quantity, such as 64Mi or 1.5G. */}}
{{- define "guard.bytes" -}}
{{- $unit := regexFind `[A-Za-z]*$` . }}
{{- $sizes := dict "" 1 "m" 0.001 "k" 1e3 "M" 1e6 "G" 1e9 "T" 1e12 "Ki" 1024 "Mi" 1048576 "Gi" 1073741824 "Ti" 1099511627776 }}
{{- mulf (trimSuffix $unit .) (get $sizes $unit | required (printf "%s is no amount of memory. Write it like 64Mi." .)) }}
{{- end }}
