{{- /*
Without this hook, held nodes would keep their taint for good. It has an account of its own, which
exists only while it runs.

It runs after Helm has deleted the guard, for two reasons. If it fails, say for a mistyped image,
Helm still drops the release, where a failed pre-delete hook leaves one that cannot be upgraded. And
a hook that starts late can tell: any guard that it finds is a later install, which it leaves alone.

Only a real release has it. `helm template | kubectl apply` would run it at once, with rights that
no policy confines, and Argo CD can hang on it when it deletes the Application.
*/ -}}
{{- if and .Values.uninstallHook.enabled (not .Values.webhook.url) (include "guard.seesTheCluster" .) -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "guard.hookMetadata" 0 | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "guard.hookMetadata" 0 | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  # To see whether a guard has been installed since.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [kube-skew-guard]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "guard.hookMetadata" 0 | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
rules:
  # To wait until the guard has stopped.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  # What the guard wrote, which Helm does not know of.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kube-skew-guard-tls]
    verbs: [delete]
  # And what cert-manager wrote for it, if the label says so.
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kube-skew-guard-cert-manager]
    verbs: [get, delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-skew-guard-status, kube-skew-guard-history]
    verbs: [delete]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-skew-guard]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "guard.hookMetadata" 1 | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-skew-guard-uninstall}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard-uninstall, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "guard.hookMetadata" 1 | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-skew-guard-uninstall}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard-uninstall, namespace: {{ quote .Release.Namespace }}}
{{- if .Values.networkPolicy.enabled }}
---
# Under a default deny it could not reach the apiserver. The guard's policy has gone by now.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "guard.hookMetadata" 1 | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
spec:
  podSelector:
    matchLabels:
      {{- include "guard.labels" . | nindent 6 }}
      app.kubernetes.io/component: uninstall
  policyTypes: [Egress]
  egress:
    - {}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "guard.hookMetadata" 2 | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
spec:
  backoffLimit: 3
  # Under Helm's five minutes, so that a pod that cannot start ends the wait with an error.
  activeDeadlineSeconds: 270
  template:
    metadata:
      labels:
        {{- include "guard.labels" . | nindent 8 }}
        app.kubernetes.io/component: uninstall
        {{- /* A service mesh's sidecar would keep the Job from ending. */}}
        {{- $labels := dict "sidecar.istio.io/inject" "false" "kuma.io/sidecar-injection" "disabled" }}
        {{- $annotations := dict "linkerd.io/inject" "disabled" "consul.hashicorp.com/connect-inject" "false" }}
        {{- merge $labels (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        {{- merge $annotations (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      serviceAccountName: kube-skew-guard-uninstall
      restartPolicy: Never
      {{- /* Only a class of the user's: Helm has just deleted the chart's own. */}}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- include "guard.pod" . | nindent 6 }}
      {{- /* The rest of an affinity is about the guard's replicas. */}}
      {{- include "guard.affinity" (pick (.Values.affinity | default dict) "nodeAffinity") | nindent 6 }}
      containers:
        - name: uninstall
          {{- include "guard.container" . | nindent 10 }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          args: [uninstall, --leftovers-only, "--namespace={{ .Release.Namespace }}"]
{{- end }}
