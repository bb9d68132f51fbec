{{/* Parts of the webhook configurations and of the confinement policies. */}}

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

{{/*
The user's CAs. While replicas still serve a certificate from elsewhere, the CAs now in use stay too:
the guard is then called throughout the roll, and also if the new pods never start. The next upgrade
drops them.
*/}}
{{- define "guard.caBundle" -}}
{{- $bundle := .Values.tls.caBundle }}
{{- $changing := false }}
{{- range (lookup "v1" "Pod" .Release.Namespace "").items }}
{{- if and (eq .spec.serviceAccountName "kube-skew-guard") (eq .status.phase "Running") (not .metadata.deletionTimestamp) }}
{{- $changing = or $changing (not (contains (quote $.Values.tls.secretName) (toJson .spec.volumes))) }}
{{- end }}
{{- end }}
{{- if $changing }}
{{- range (lookup "admissionregistration.k8s.io/v1" "MutatingWebhookConfiguration" "" "kube-skew-guard").webhooks }}
{{- range regexFindAll `-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----` (.clientConfig.caBundle | default "" | b64dec) -1 }}
{{- if not (contains . $bundle) }}
{{- $bundle = printf "%s\n%s\n" (trim $bundle) . }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
{{- $bundle }}
{{- end }}

{{/*
Not empty if the guard may patch its webhook configurations. Unconfined, that right amounts to control of
the cluster, so it is then given only where the certificate needs it.
*/}}
{{- define "guard.ownsFields" -}}
{{- if or .Values.confinement.enabled (eq .Values.tls.mode "self-issued") }}true{{ end }}
{{- end }}

{{/*
What both webhooks have in common. Takes (list $ PATH). The fields that the guard owns are left out, so
that no installer undoes its work or sees drift.
*/}}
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
    {{- if not (include "guard.ownsFields" .) }}
    path: {{ $path }}
    {{- end }}
    port: 443
  {{- end }}
  {{- if .Values.tls.caBundle }}
  caBundle: {{ include "guard.caBundle" . | b64enc | quote }}
  {{- end }}
failurePolicy: {{ .Values.webhook.failurePolicy }}
timeoutSeconds: {{ .Values.webhook.timeoutSeconds }}
matchPolicy: Equivalent
{{- end }}
{{- end }}

{{/* What the confinement policies match, but for their rules. */}}
{{- define "guard.confinedObjects" -}}
matchPolicy: Equivalent
# What the policies cover has no namespace, and so matches any selector. DigitalOcean's check before an
# upgrade wants kube-system left out all the same.
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
objectSelector: {}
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
