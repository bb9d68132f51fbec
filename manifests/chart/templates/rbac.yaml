{{- $selfIssued := eq .Values.tls.mode "self-issued" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-skew-guard
  labels:
    {{- include "guard.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch, patch]
  # A Binding carries neither tolerations nor owners, so a bind to a held node needs the pod.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  # To learn the paths that it is called on and, with patch, to keep them, caBundle and the bind check right.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    resourceNames: [kube-skew-guard]
    verbs: [get, list, watch{{ if include "guard.ownsFields" . }}, patch{{ end }}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-skew-guard
  labels:
    {{- include "guard.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-skew-guard}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
# The guard creates these by server-side apply, which needs patch too and, unlike a POST, is authorised by name.
rules:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-skew-guard]
    verbs: [get, list, watch, create, update, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-skew-guard-status]
    verbs: [get, list, watch, create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-skew-guard-history]
    verbs: [get, create, update, patch]
  {{- if $selfIssued }}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kube-skew-guard-tls]
    verbs: [get, list, watch, create, update, patch]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-skew-guard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "guard.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-skew-guard}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-skew-guard-default
  namespace: default
  labels:
    {{- include "guard.labels" . | nindent 4 }}
rules:
  # The apiservers' addresses. Their slice has a generated name where it is mirrored from Endpoints.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  # A Node has no namespace, so its Events go to this one.
  - apiGroups: [""]
    resources: [events]
    verbs: [get, create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-skew-guard-default
  namespace: default
  labels:
    {{- include "guard.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-skew-guard-default}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-skew-guard-components
  namespace: kube-system
  labels:
    {{- include "guard.labels" . | nindent 4 }}
rules:
  # Their images give the versions of the scheduler, the controller managers and kube-proxy.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
  # To say whether a component outside its versions is the one in charge.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [kube-controller-manager, kube-scheduler, cloud-controller-manager]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-skew-guard-components
  namespace: kube-system
  labels:
    {{- include "guard.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-skew-guard-components}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard, namespace: {{ quote .Release.Namespace }}}
