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
{{- if .Values.image.digest }}
{{- printf "%s@%s" $repository .Values.image.digest }}
{{- else }}
{{- printf "%s:%s" $repository (.Values.image.tag | default .Chart.AppVersion) }}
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
  {{- $prefixes := list "startup-taint.cluster-autoscaler.kubernetes.io" "status-taint.cluster-autoscaler.kubernetes.io" "readiness.k8s.io" .Values.taintPrefix }}
  {{- range $prefixes | compact | uniq }}
  - {key: {{ printf "%s/kubelet-version-skew" . | quote }}, operator: Exists, effect: NoSchedule}
  {{- end }}
  {{- with .Values.tolerations }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
# A held node is the last resort: it may be unable to run any pod.
affinity:
  nodeAffinity:
    preferredDuringSchedulingIgnoredDuringExecution:
      - weight: 100
        preference:
          matchExpressions:
            - {key: kube-skew-guard/held, operator: DoesNotExist}
{{- end }}

{{- define "guard.container" -}}
image: {{ include "guard.image" . | quote }}
imagePullPolicy: {{ quote .Values.image.pullPolicy }}
{{- with .Values.extraEnv }}
env:
  {{- toYaml . | nindent 2 }}
{{- end }}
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

{{- define "guard.webhookMetadata" -}}
name: kube-skew-guard
labels:
  {{- include "guard.labels" . | nindent 2 }}
annotations:
  # Without this, AKS rewrites namespaceSelector.
  admissions.enforcer/disabled: "true"
  {{- if eq .Values.tls.mode "cert-manager" }}
  cert-manager.io/inject-ca-from: {{ printf "%s/kube-skew-guard" .Release.Namespace | quote }}
  {{- end }}
{{- end }}

{{/* What both webhooks have in common. Takes (list $ PATH). */}}
{{- define "guard.webhook" -}}
{{- $path := last . }}
{{- with first . -}}
admissionReviewVersions: [v1]
clientConfig:
  {{- if .Values.webhook.url }}
  url: {{ print (trimSuffix "/" .Values.webhook.url) $path | quote }}
  {{- else }}
  service:
    name: kube-skew-guard
    namespace: {{ quote .Release.Namespace }}
    path: {{ $path }}
    port: 443
  {{- end }}
  {{- with .Values.tls.caBundle }}
  caBundle: {{ b64enc . | quote }}
  {{- end }}
failurePolicy: {{ .Values.webhook.failurePolicy }}
timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
matchPolicy: Equivalent
objectSelector: {}
{{- end }}
{{- end }}

{{- define "guard.onlyTheGuard" -}}
# Fail applies only once the condition below holds. The condition cannot itself be in error, so
# nothing in this policy can refuse anyone else's request.
failurePolicy: Fail
matchConditions:
  - name: only-the-guard
    expression: >-
      has(request.userInfo.username) &&
      request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:kube-skew-guard'
{{- end }}

{{- define "guard.sameOwners" -}}
# An owner that does not exist would have the garbage collector delete the object.
- message: kube-skew-guard may not change ownerReferences or finalizers
  reason: Forbidden
  expression: >-
    object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
    object.metadata.?finalizers == oldObject.metadata.?finalizers
{{- end }}

{{/* Takes the hook's weight. */}}
{{- define "guard.hookMetadata" -}}
name: kube-skew-guard-uninstall
labels:
  {{- include "guard.labels" . | nindent 2 }}
  app.kubernetes.io/component: uninstall
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ quote . }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
