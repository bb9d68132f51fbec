{{- /*
Without this hook, held nodes would keep their taint for good. It has an account of its own, which
exists only while it runs.

It runs after Helm has deleted the guard, for two reasons. If it fails, say for a mistyped image,
Helm still drops the release, where a failed pre-delete hook leaves one that cannot be upgraded. And
a hook that starts late can tell: any guard that it finds is a later install, which it leaves alone.

It deletes only what the guard wrote. The other rights to delete are for an image up to 0.2.0, which
tries every object and stops at a 403, before it has stripped a mark.
*/ -}}
{{- if and .Values.uninstallHook.enabled (not .Values.webhook.url) -}}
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
# Nothing on namespaces: this one holds Helm's record of the release, and is not the chart's.
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, patch]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [kube-skew-guard]
    verbs: [delete]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [kube-skew-guard-nodes, kube-skew-guard-webhooks]
    verbs: [delete]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles, clusterrolebindings, roles, rolebindings]
    resourceNames: [kube-skew-guard, kube-skew-guard-default, kube-skew-guard-components, kube-skew-guard-reader]
    verbs: [delete]
  # To see whether a guard has been installed since.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [kube-skew-guard]
    verbs: [get]
  - apiGroups: [flowcontrol.apiserver.k8s.io]
    resources: [flowschemas]
    resourceNames: [kube-skew-guard]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "guard.hookMetadata" 0 | nindent 2 }}
  namespace: {{ quote .Release.Namespace }}
# Optional objects are listed even when they are off: deleting one must give 404, not 403.
rules:
  # To wait until the guard has stopped.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kube-skew-guard-tls]
    verbs: [delete]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-skew-guard-status, kube-skew-guard-history, kube-skew-guard-dashboard]
    verbs: [delete]
  - apiGroups: [""]
    resources: [services, serviceaccounts]
    resourceNames: [kube-skew-guard, kube-skew-guard-metrics]
    verbs: [delete]
  - apiGroups: [apps, cert-manager.io, coordination.k8s.io, monitoring.coreos.com, networking.k8s.io, policy]
    resources: [deployments, certificates, issuers, leases, prometheusrules, servicemonitors, networkpolicies, poddisruptionbudgets]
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
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: kube-skew-guard-uninstall
      restartPolicy: Never
      {{- include "guard.pod" . | nindent 6 }}
      {{- /* The rest of an affinity is about the guard's replicas. */}}
      {{- include "guard.affinity" (pick (.Values.affinity | default dict) "nodeAffinity") | nindent 6 }}
      containers:
        - name: uninstall
          {{- include "guard.container" . | nindent 10 }}
          env:
            # Not a flag, which an earlier image would refuse.
            - {name: SKEW_GUARD_LEFTOVERS_ONLY, value: "true"}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          args: [uninstall, "--namespace={{ .Release.Namespace }}"]
{{- end }}
