# Bound to nobody. Bind it, with a ClusterRoleBinding, to whoever runs status, check, wait or explain.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-skew-guard-reader
  labels:
    {{- include "guard.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  # Pods give the versions of the other components, and say what waits for a held node.
  # A refused machine has no Node, only an Event.
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-skew-guard-status]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [kube-skew-guard-history]
    verbs: [get]
  # The apiservers' addresses. Their slice has a generated name where it is mirrored from Endpoints.
  - apiGroups: [discovery.k8s.io]
    resources: [endpointslices]
    verbs: [get, list, watch]
  # To count the apiservers, and to name the leaders.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list]
  # A pending request is another reason why a machine has no Node.
  - apiGroups: [certificates.k8s.io]
    resources: [certificatesigningrequests]
    verbs: [list]
  # To tell a guard that is down from one that was never installed.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations]
    resourceNames: [kube-skew-guard]
    verbs: [get]
  # To find the namespace of a guard that is called by URL.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [kube-skew-guard]
    verbs: [get]
  # /metrics/slis has the start time by which apiservers behind one address are told apart.
  - nonResourceURLs: [/version, /metrics/slis]
    verbs: [get]
