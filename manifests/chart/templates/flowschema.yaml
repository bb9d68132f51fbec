{{- if .Values.flowSchema.enabled -}}
# Service accounts share the priority level workload-low. When another fills it, the guard loses its
# Lease and its view of the apiservers, and held nodes are not released.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: kube-skew-guard
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  # After the schemas for Kubernetes' own components (up to 900), before service-accounts (9000).
  matchingPrecedence: 1000
  priorityLevelConfiguration:
    name: {{ .Values.flowSchema.priorityLevel | default "workload-high" | quote }}
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: kube-skew-guard, namespace: {{ quote .Release.Namespace }}}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
      nonResourceRules:
        - nonResourceURLs: ["*"]
          verbs: ["*"]
{{- end }}
