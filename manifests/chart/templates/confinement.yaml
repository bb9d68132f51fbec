{{- /*
RBAC grants patch on a whole object or not at all; these policies narrow it to fields. They list
what may change and compare all the rest, so a field that Kubernetes adds later is covered too.
dyn() lets an expression walk an object's fields.
*/ -}}
{{- if .Values.confinement.enabled -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-skew-guard-nodes
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  matchConstraints:
    {{- include "guard.confinedObjects" . | nindent 4 }}
    resourceRules:
      # Heartbeats go to nodes/status and to Leases, which this does not match.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
        scope: "*"
  {{- include "guard.onlyTheGuard" . | nindent 2 }}
  variables:
    - {name: labels, expression: "object.metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "oldObject.metadata.?labels.orValue({})"}
    - {name: annotations, expression: "object.metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: taints, expression: "object.spec.?taints.orValue([])"}
    - {name: oldTaints, expression: "oldObject.spec.?taints.orValue([])"}
    - name: ownKeys
      expression: >-
        ['startup-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew',
         'status-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew',
         'readiness.k8s.io/kubelet-version-skew']
    - {name: others, expression: "variables.taints.filter(t, !(t.key in variables.ownKeys))"}
    - {name: oldOthers, expression: "variables.oldTaints.filter(t, !(t.key in variables.ownKeys))"}
    # Releases up to 0.3.0 could hold a Node under a prefix of the user's.
    - name: wasHeldUnderAnotherPrefix
      expression: "'kube-skew-guard/held' in variables.oldLabels && variables.oldOthers == variables.oldTaints"
  validations:
    - message: kube-skew-guard may change no label but kube-skew-guard/held
      reason: Forbidden
      expression: >-
        [variables.labels, variables.oldLabels].all(side, side.all(k,
          k == 'kube-skew-guard/held' || variables.labels[?k] == variables.oldLabels[?k]))
    - message: kube-skew-guard may change no annotation but kube-skew-guard/reason
      reason: Forbidden
      expression: >-
        [variables.annotations, variables.oldAnnotations].all(side, side.all(k,
          k == 'kube-skew-guard/reason' || variables.annotations[?k] == variables.oldAnnotations[?k]))
    - message: kube-skew-guard may change no taint but its own three
      reason: Forbidden
      expression: >-
        variables.others.all(t, t in variables.oldOthers) &&
        variables.oldOthers.all(t, t in variables.others ||
          (variables.wasHeldUnderAnotherPrefix && t.key.endsWith('/kubelet-version-skew')))
    # NoExecute would evict. One that a kubelet registered with may stay, or go.
    - message: kube-skew-guard may set only NoSchedule taints
      reason: Forbidden
      expression: variables.taints.all(t, t.effect == 'NoSchedule' || t in variables.oldTaints)
    - message: kube-skew-guard may change nothing in a Node's spec but taints
      reason: Forbidden
      expression: >-
        [dyn(object.spec), dyn(oldObject.spec)].all(side, side.all(k,
          k == 'taints' || dyn(object.spec)[?k] == dyn(oldObject.spec)[?k]))
    {{- include "guard.sameOwners" . | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-skew-guard-nodes
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  policyName: kube-skew-guard-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-skew-guard-webhooks
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  matchConstraints:
    {{- include "guard.confinedObjects" . | nindent 4 }}
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        resourceNames: [kube-skew-guard]
        operations: [UPDATE]
        scope: "*"
  {{- include "guard.onlyTheGuard" . | nindent 2 }}
  variables:
    - {name: webhooks, expression: "dyn(object).?webhooks.orValue([])"}
    - {name: oldWebhooks, expression: "dyn(oldObject).?webhooks.orValue([])"}
    - {name: isForBinds, expression: "request.resource.resource == 'validatingwebhookconfigurations'"}
    - {name: issuesItsCertificate, expression: {{ eq .Values.tls.mode "self-issued" | quote }}}
  validations:
    - message: kube-skew-guard may not add, remove or rename a webhook
      reason: Forbidden
      expression: variables.webhooks.map(w, w.name) == variables.oldWebhooks.map(w, w.name)
    - message: kube-skew-guard may change nothing in a webhook but its path, its own caBundle and the bind check's objectSelector
      reason: Forbidden
      expression: >-
        variables.webhooks.all(new, variables.oldWebhooks.exists(old,
          [new, old].all(side,
            side.all(k, new[?k] == old[?k] ||
              k == 'clientConfig' || (k == 'objectSelector' && variables.isForBinds)) &&
            side.clientConfig.all(k, new.clientConfig[?k] == old.clientConfig[?k] ||
              k == 'service' || (k == 'caBundle' && variables.issuesItsCertificate)) &&
            side.clientConfig.?service.orValue({}).all(k,
              k == 'path' || new.clientConfig.?service[?k] == old.clientConfig.?service[?k]))))
    - message: kube-skew-guard may not change a webhook configuration's labels or annotations
      reason: Forbidden
      expression: >-
        object.metadata.?labels == oldObject.metadata.?labels &&
        object.metadata.?annotations == oldObject.metadata.?annotations
    {{- include "guard.sameOwners" . | nindent 4 }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-skew-guard-webhooks
  labels:
    {{- include "guard.labels" . | nindent 4 }}
spec:
  policyName: kube-skew-guard-webhooks
  validationActions: [Deny]
{{- end }}
