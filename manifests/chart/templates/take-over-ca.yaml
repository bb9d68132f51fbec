{{- /*
Helm 4 applies server-side, and fails on a caBundle that another manager owns, after it has rolled
the pods. cert-manager's injector is such a manager. So this renders an empty hook under each
configuration's name: Helm deletes the configuration first, and then creates it again. An upgrade
needs that only if it finds such a manager. A rollback renders nothing and cannot look, so it always
does. With no cluster to look at, nothing would run the hook.
*/ -}}
{{- $isHelm4 := not (hasPrefix "v3." .Capabilities.HelmVersion.Version) }}
{{- if and .Values.tls.caBundle $isHelm4 (include "guard.seesTheCluster" .) }}
{{- range $kind := list "MutatingWebhookConfiguration" "ValidatingWebhookConfiguration" }}
{{- $appliedServerSide := false }}
{{- $ownedByAnother := false }}
{{- range dig "metadata" "managedFields" list (lookup "admissionregistration.k8s.io/v1" $kind "" "kube-skew-guard") }}
{{- $fields := toJson .fieldsV1 }}
{{- if contains "f:rules" $fields }}
{{- $appliedServerSide = or $appliedServerSide (eq .operation "Apply") }}
{{- else if contains "f:caBundle" $fields }}
{{- $ownedByAnother = true }}
{{- end }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: kube-skew-guard
  annotations:
    helm.sh/hook: pre-rollback{{ if and $appliedServerSide $ownedByAnother }},pre-upgrade{{ end }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- end }}
