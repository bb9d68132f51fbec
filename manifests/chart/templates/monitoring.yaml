{{- $labels := include "guard.monitoringLabels" . | fromYaml }}
{{- if and .Values.serviceMonitor.enabled (not .Values.webhook.url) }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- toYaml $labels.serviceMonitor | nindent 4 }}
spec:
  # The alerts expect job="kube-skew-guard"; the default would be the Service's name.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "guard.labels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      {{- range $key := list "relabelings" "metricRelabelings" }}
      {{- with get $.Values.serviceMonitor $key }}
      {{ $key }}:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
{{- end }}
{{- if .Values.prometheusRule.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- toYaml $labels.rule | nindent 4 }}
spec:
  {{- include "guard.alerts" . | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: kube-skew-guard-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge (include "guard.labels" . | fromYaml) (.Values.dashboard.labels | default dict) | toYaml | nindent 4 }}
data:
  kube-skew-guard.json: |
    {{- .Files.Get "files/dashboard.json" | required "The chart lacks files/dashboard.json." | nindent 4 }}
{{- end }}
