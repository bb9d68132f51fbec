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

{{/*
The pod's ports, as {webhook, admin}. A firewall between the control plane and the pods usually leaves
443 open. On the host, that one and 8080 are often taken.
*/}}
{{- define "guard.ports" -}}
webhook: {{ .Values.port | default (empty .Values.hostNetwork | ternary 443 17443) }}
admin: {{ .Values.adminPort | default (empty .Values.hostNetwork | ternary 8080 17080) }}
{{- end }}

{{/* Not empty in a real Helm release. Under `helm template`, and so in Argo CD, lookups find nothing. */}}
{{- define "guard.seesTheCluster" -}}
{{- if lookup "v1" "Namespace" "" "default" }}true{{ end }}
{{- end }}

{{/* Not empty if Helm sees that the replicas have exactly one node to run on. */}}
{{- define "guard.hasOneNode" -}}
{{- $count := 0 }}
{{- /* Helm would hold every Node of a large cluster in memory. Their Leases are small. */}}
{{- if lt (dig "items" list (lookup "coordination.k8s.io/v1" "Lease" "kube-node-lease" "") | len) 100 }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- $labels := .metadata.labels | default dict }}
{{- $fits := true }}
{{- range $key, $value := $.Values.nodeSelector }}
{{- $fits = and $fits (hasKey $labels $key) (eq (get $labels $key) $value) }}
{{- end }}
{{- if $fits }}
{{- $count = add1 $count }}
{{- end }}
{{- end }}
{{- end }}
{{- if eq $count 1 }}true{{ end }}
{{- end }}

{{/* What the guard's pods and the uninstall hook's have in common. */}}
{{- define "guard.pod" -}}
{{- if .Values.hostNetwork -}}
hostNetwork: true
{{ end -}}
# The node's resolver: cluster DNS may itself be waiting for a node.
dnsPolicy: Default
# Those of a Service named skew-guard would read as the guard's own variables.
enableServiceLinks: false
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
  {{- $ports := include "guard.ports" . | fromYaml }}
  {{- if lt (min $ports.webhook $ports.admin) 1024 }}
  # Lets a user who is not root listen on 443, in this pod alone. The restricted profile allows it.
  sysctls:
    - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
  {{- end }}
{{- with .Values.nodeSelector }}
nodeSelector:
  {{- toYaml . | nindent 2 }}
{{- end }}
# Only the guard lifts a hold, so it must be able to start when every worker is held.
tolerations:
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: startup-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew, operator: Exists, effect: NoSchedule}
  - {key: status-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew, operator: Exists, effect: NoSchedule}
  - {key: readiness.k8s.io/kubelet-version-skew, operator: Exists, effect: NoSchedule}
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
