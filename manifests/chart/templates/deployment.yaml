{{- if not .Values.webhook.url }}
{{- $fromFiles := ne .Values.tls.mode "self-issued" }}
{{- $ports := include "guard.ports" . | fromYaml }}
{{- if not .Values.priorityClassName -}}
# Not a system class: those preempt, need a quota on GKE, and fail kops' validation while a pod is unready.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: kube-skew-guard
  labels:
    {{- include "guard.labels" . | nindent 4 }}
description: The guard's pods go first in the scheduler's queue, and evict no other pod.
# The highest that is not reserved.
value: 1000000000
preemptionPolicy: Never
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels:
      {{- include "guard.selector" . | nindent 6 }}
  strategy:
    type: RollingUpdate
    {{- if .Values.hostNetwork }}
    # An extra pod may find no node with the ports free, so an old one goes first.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  template:
    metadata:
      labels:
        {{- include "guard.selector" . | nindent 8 }}
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: kube-skew-guard
      priorityClassName: {{ .Values.priorityClassName | default "kube-skew-guard" | quote }}
      {{- include "guard.pod" . | nindent 6 }}
      {{- include "guard.affinity" .Values.affinity | nindent 6 }}
      topologySpreadConstraints:
        {{- range .Values.topologySpreadConstraints }}
        {{- /* Without a selector a constraint counts no pod, and spreads nothing. */}}
        {{- $selector := .labelSelector | default (dict "matchLabels" (include "guard.selector" $ | fromYaml)) }}
        - {{ set (deepCopy .) "labelSelector" $selector | toYaml | indent 10 | trim }}
        {{- else }}
        # A preference, so that one node is enough. At maxSkew 1 it would weigh as much as the
        # affinity above, and send the second replica to an empty held node.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 2
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              {{- include "guard.selector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: guard
          {{- include "guard.container" . | nindent 10 }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          args:
            - serve
            {{- include "guard.flags" . | nindent 12 }}
          ports:
            - {name: webhook, containerPort: {{ $ports.webhook }}, protocol: TCP}
            - {name: admin, containerPort: {{ $ports.admin }}, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
          {{- if $fromFiles }}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ include "guard.tlsSecret" . | quote }}
          {{- end }}
{{- /* On an only node, an evicted replica has nowhere to go, and the budget would block the drain for good. */}}
{{- if not (include "guard.hasOneNode" .) }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  maxUnavailable: 1
  # A broken guard must not block the drains of an upgrade.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "guard.selector" . | nindent 6 }}
{{- end }}
{{- end }}
