{{- if eq .Values.tls.mode "cert-manager" -}}
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  secretName: {{ include "guard.tlsSecret" . | quote }}
  # The Secret outlives the Certificate, and `uninstall` knows it by this label.
  secretTemplate:
    labels:
      {{- include "guard.labels" . | nindent 6 }}
  commonName: kube-skew-guard
  dnsNames:
    - {{ printf "kube-skew-guard.%s.svc" .Release.Namespace | quote }}
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Always}
  {{- if .Values.tls.issuerRef }}
  issuerRef:
    {{- toYaml .Values.tls.issuerRef | nindent 4 }}
  {{- else }}
  issuerRef: {kind: Issuer, name: kube-skew-guard}
  # A self-signed certificate is its own CA, so it gets the ten years of a CA.
  duration: 87600h
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  selfSigned: {}
  {{- end }}
{{- end }}
