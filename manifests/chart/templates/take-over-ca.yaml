{{- /*
Helm 4 applies server-side, and fails on a caBundle that another manager owns, after it has rolled
the pods. cert-manager's injector is such a manager, and so is a guard up to 0.2.0. Only then does
this render: an empty hook under a configuration's name, so that Helm deletes the configuration
first, and the upgrade creates it again.
*/ -}}
{{- if and .Release.IsUpgrade .Values.tls.caBundle }}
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
{{- if and $appliedServerSide $ownedByAnother }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: kube-skew-guard
  annotations:
    helm.sh/hook: pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
{{- end }}
{{- end }}
{{- end }}
