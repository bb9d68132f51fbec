{{- /*
Defaults such as scope are spelled out: rules are an atomic list, so one that the server has
defaulted conflicts under server-side apply.
*/ -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  {{- include "guard.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: nodes.kube-skew-guard.io
    {{- include "guard.webhook" (list . "/nodes") | nindent 4 }}
    # A refusal records an Event.
    sideEffects: NoneOnDryRun
    reinvocationPolicy: Never
    rules:
      # Registration only. Heartbeats never pass through the guard.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [CREATE]
        scope: "*"
      # The canary. A webhook that fails open looks healthy behind a firewall, so the guard
      # dry-runs a patch of its own ConfigMap and sees whether this entry answers.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [configmaps]
        operations: [UPDATE]
        scope: "*"
    # Narrows the canary only: a Node has no namespace and always matches.
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: {{ quote .Release.Namespace }}
    matchConditions:
      - name: node-or-canary
        expression: >-
          request.resource.resource == 'nodes' ||
          (request.dryRun && request.name == 'kube-skew-guard-status')
{{- if .Values.webhook.binds }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  {{- include "guard.webhookMetadata" . | nindent 2 }}
webhooks:
  - name: binds.kube-skew-guard.io
    {{- include "guard.webhook" (list . "/binds") | nindent 4 }}
    {{- if not (include "guard.ownsFields" .) }}
    # The empty list replaces what a guard at rest has left here. Helm 3 would merge a plain {} with it.
    objectSelector: {matchExpressions: []}
    {{- end }}
    sideEffects: None
    rules:
      # The three ways onto a node.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [pods/binding, bindings, pods]
        operations: [CREATE]
        scope: "*"
    # The guard's own pods must never wait for the guard.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [{{ quote .Release.Namespace }}]}
    matchConditions:
      # The kind comes first: a Binding has no spec, and under Ignore that error skips the webhook.
      - name: binding-or-preset-node
        expression: object.kind != 'Pod' || has(object.spec.nodeName)
{{- end }}
