{{- if not .Values.webhook.url }}
{{- $ports := include "guard.ports" . | fromYaml -}}
apiVersion: v1
kind: Service
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  selector:
    {{- include "guard.selector" . | nindent 4 }}
  ports:
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: kube-skew-guard-metrics
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  # Each replica counts for itself, and is worth scraping most when it is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    {{- include "guard.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ $ports.admin }}, targetPort: admin, protocol: TCP}
{{- if .Values.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "guard.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - ports:
        - {port: {{ $ports.webhook }}, protocol: TCP}
      {{- with .Values.networkPolicy.webhookFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    - ports:
        - {port: {{ $ports.admin }}, protocol: TCP}
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
  # Open, even under a default deny: the guard asks every apiserver, and an upgrade moves them.
  egress:
    - {}
{{- end }}
{{- end }}
