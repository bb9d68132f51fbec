# Rendered from manifests/chart by scripts/render-manifests.sh. Do not edit.
apiVersion: v1
kind: Namespace
metadata:
  name: kube-skew-guard
  labels:
    app.kubernetes.io/name: kube-skew-guard
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-skew-guard-nodes
  labels:
    app.kubernetes.io/name: kube-skew-guard
spec:
  matchConstraints:
    matchPolicy: Equivalent
    # What the policies cover has no namespace, and so matches any selector. DigitalOcean's check before an
    # upgrade wants kube-system left out all the same.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector: {}
    resourceRules:
      # Heartbeats go to nodes/status and to Leases, which this does not match.
      - apiGroups: [""]
        apiVersions: [v1]
        resources: [nodes]
        operations: [UPDATE]
        scope: "*"
  # Fail applies only once the condition below holds. The condition cannot itself be in error, so
  # nothing in this policy can refuse anyone else's request.
  failurePolicy: Fail
  matchConditions:
    - name: only-the-guard
      expression: >-
        has(request.userInfo.username) &&
        request.userInfo.username == 'system:serviceaccount:kube-skew-guard:kube-skew-guard'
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
    # An owner that does not exist would have the garbage collector delete the object.
    - message: kube-skew-guard may not change ownerReferences or finalizers
      reason: Forbidden
      expression: >-
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: kube-skew-guard-webhooks
  labels:
    app.kubernetes.io/name: kube-skew-guard
spec:
  matchConstraints:
    matchPolicy: Equivalent
    # What the policies cover has no namespace, and so matches any selector. DigitalOcean's check before an
    # upgrade wants kube-system left out all the same.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system]}
    objectSelector: {}
    resourceRules:
      - apiGroups: [admissionregistration.k8s.io]
        apiVersions: [v1]
        resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
        resourceNames: [kube-skew-guard]
        operations: [UPDATE]
        scope: "*"
  # Fail applies only once the condition below holds. The condition cannot itself be in error, so
  # nothing in this policy can refuse anyone else's request.
  failurePolicy: Fail
  matchConditions:
    - name: only-the-guard
      expression: >-
        has(request.userInfo.username) &&
        request.userInfo.username == 'system:serviceaccount:kube-skew-guard:kube-skew-guard'
  variables:
    - {name: webhooks, expression: "dyn(object).?webhooks.orValue([])"}
    - {name: oldWebhooks, expression: "dyn(oldObject).?webhooks.orValue([])"}
    - {name: isForBinds, expression: "request.resource.resource == 'validatingwebhookconfigurations'"}
    - {name: issuesItsCertificate, expression: "true"}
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
    # An owner that does not exist would have the garbage collector delete the object.
    - message: kube-skew-guard may not change ownerReferences or finalizers
      reason: Forbidden
      expression: >-
        object.metadata.?ownerReferences == oldObject.metadata.?ownerReferences &&
        object.metadata.?finalizers == oldObject.metadata.?finalizers
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-skew-guard-nodes
  labels:
    app.kubernetes.io/name: kube-skew-guard
spec:
  policyName: kube-skew-guard-nodes
  validationActions: [Deny]
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: kube-skew-guard-webhooks
  labels:
    app.kubernetes.io/name: kube-skew-guard
spec:
  policyName: kube-skew-guard-webhooks
  validationActions: [Deny]
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: kube-skew-guard
  namespace: "kube-skew-guard"
  labels:
    app.kubernetes.io/name: kube-skew-guard
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-skew-guard
  labels:
    app.kubernetes.io/name: kube-skew-guard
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
    verbs: [get, list, watch, patch]
---
# Bound to nobody. Bind it, with a ClusterRoleBinding, to whoever runs status, check, wait or explain.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kube-skew-guard-reader
  labels:
    app.kubernetes.io/name: kube-skew-guard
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: kube-skew-guard
  labels:
    app.kubernetes.io/name: kube-skew-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: kube-skew-guard}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard, namespace: "kube-skew-guard"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-skew-guard
  namespace: "kube-skew-guard"
  labels:
    app.kubernetes.io/name: kube-skew-guard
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
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [kube-skew-guard-tls]
    verbs: [get, list, watch, create, update, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: kube-skew-guard-default
  namespace: default
  labels:
    app.kubernetes.io/name: kube-skew-guard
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
kind: Role
metadata:
  name: kube-skew-guard-components
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kube-skew-guard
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
  name: kube-skew-guard
  namespace: "kube-skew-guard"
  labels:
    app.kubernetes.io/name: kube-skew-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-skew-guard}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard, namespace: "kube-skew-guard"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-skew-guard-default
  namespace: default
  labels:
    app.kubernetes.io/name: kube-skew-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-skew-guard-default}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard, namespace: "kube-skew-guard"}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: kube-skew-guard-components
  namespace: kube-system
  labels:
    app.kubernetes.io/name: kube-skew-guard
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: kube-skew-guard-components}
subjects:
  - {kind: ServiceAccount, name: kube-skew-guard, namespace: "kube-skew-guard"}
---
# Service accounts share the priority level workload-low. When another fills it, the guard loses its
# Lease and its view of the apiservers, and held nodes are not released.
apiVersion: flowcontrol.apiserver.k8s.io/v1
kind: FlowSchema
metadata:
  name: kube-skew-guard
  labels:
    app.kubernetes.io/name: kube-skew-guard
spec:
  # After the schemas for Kubernetes' own components (up to 900), before service-accounts (9000).
  matchingPrecedence: 1000
  priorityLevelConfiguration:
    name: "workload-high"
  distinguisherMethod:
    type: ByUser
  rules:
    - subjects:
        - kind: ServiceAccount
          serviceAccount: {name: kube-skew-guard, namespace: "kube-skew-guard"}
      resourceRules:
        - apiGroups: ["*"]
          resources: ["*"]
          verbs: ["*"]
          namespaces: ["*"]
          clusterScope: true
      nonResourceRules:
        - nonResourceURLs: ["*"]
          verbs: ["*"]
---
# Not a system class: those preempt, need a quota on GKE, and fail kops' validation while a pod is unready.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: kube-skew-guard
  labels:
    app.kubernetes.io/name: kube-skew-guard
description: The guard's pods go first in the scheduler's queue, and evict no other pod.
# The highest that is not reserved.
value: 1000000000
preemptionPolicy: Never
---
apiVersion: v1
kind: Service
metadata:
  name: kube-skew-guard
  namespace: "kube-skew-guard"
  labels:
    app.kubernetes.io/name: kube-skew-guard
spec:
  selector:
    app.kubernetes.io/name: kube-skew-guard
    app.kubernetes.io/component: guard
  ports:
    - {name: webhook, port: 443, targetPort: webhook, protocol: TCP}
---
apiVersion: v1
kind: Service
metadata:
  name: kube-skew-guard-metrics
  namespace: "kube-skew-guard"
  labels:
    app.kubernetes.io/name: kube-skew-guard
    app.kubernetes.io/component: metrics
spec:
  # Each replica counts for itself, and is worth scraping most when it is not ready.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: kube-skew-guard
    app.kubernetes.io/component: guard
  ports:
    - {name: metrics, port: 8080, targetPort: admin, protocol: TCP}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: kube-skew-guard
  namespace: "kube-skew-guard"
  labels:
    app.kubernetes.io/name: kube-skew-guard
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-skew-guard
      app.kubernetes.io/component: guard
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: kube-skew-guard
        app.kubernetes.io/component: guard
    spec:
      serviceAccountName: kube-skew-guard
      priorityClassName: "kube-skew-guard"
      # The node's resolver: cluster DNS may itself be waiting for a node.
      dnsPolicy: Default
      # Those of a Service named skew-guard would read as the guard's own variables.
      enableServiceLinks: false
      # The image names the user. OpenShift would refuse one that is named here.
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
        # Lets a user who is not root listen on 443, in this pod alone. The restricted profile allows it.
        sysctls:
          - {name: net.ipv4.ip_unprivileged_port_start, value: "0"}
      nodeSelector:
        kubernetes.io/os: linux
      # Only the guard lifts a hold, so it must be able to start when every worker is held.
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
        - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: startup-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew, operator: Exists, effect: NoSchedule}
        - {key: status-taint.cluster-autoscaler.kubernetes.io/kubelet-version-skew, operator: Exists, effect: NoSchedule}
        - {key: readiness.k8s.io/kubelet-version-skew, operator: Exists, effect: NoSchedule}
      # A held node is the last resort: it may be unable to run any pod.
      affinity:
        nodeAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
          - preference:
              matchExpressions:
              - key: kube-skew-guard/held
                operator: DoesNotExist
            weight: 100
      topologySpreadConstraints:
        # A preference, so that one node is enough. At maxSkew 1 it would weigh as much as the
        # affinity above, and send the second replica to an empty held node.
        - topologyKey: kubernetes.io/hostname
          maxSkew: 2
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: kube-skew-guard
              app.kubernetes.io/component: guard
      containers:
        - name: guard
          image: "set-the-image.invalid/kube-skew-guard:0.4.0"
          imagePullPolicy: "IfNotPresent"
          resources:
            limits:
              memory: 64Mi
            requests:
              cpu: 10m
              memory: 32Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          terminationMessagePolicy: FallbackToLogsOnError
          args:
            - serve
            - "--namespace=kube-skew-guard"
            - "--listen=0.0.0.0:443"
            - "--admin-listen=0.0.0.0:8080"
            - "--mode=auto"
          ports:
            - {name: webhook, containerPort: 443, protocol: TCP}
            - {name: admin, containerPort: 8080, protocol: TCP}
          readinessProbe:
            httpGet: {path: /readyz, port: admin}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /livez, port: admin}
            timeoutSeconds: 5
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: kube-skew-guard
  namespace: "kube-skew-guard"
  labels:
    app.kubernetes.io/name: kube-skew-guard
spec:
  maxUnavailable: 1
  # A broken guard must not block the drains of an upgrade.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: kube-skew-guard
      app.kubernetes.io/component: guard
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: kube-skew-guard
  labels:
    app.kubernetes.io/name: kube-skew-guard
  annotations:
    # Without this, AKS rewrites namespaceSelector.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: nodes.kube-skew-guard.io
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: kube-skew-guard
        namespace: "kube-skew-guard"
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 2
    matchPolicy: Equivalent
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
        kubernetes.io/metadata.name: "kube-skew-guard"
    matchConditions:
      - name: node-or-canary
        expression: >-
          request.resource.resource == 'nodes' ||
          (request.dryRun && request.name == 'kube-skew-guard-status')
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata:
  name: kube-skew-guard
  labels:
    app.kubernetes.io/name: kube-skew-guard
  annotations:
    # Without this, AKS rewrites namespaceSelector.
    admissions.enforcer/disabled: "true"
webhooks:
  - name: binds.kube-skew-guard.io
    admissionReviewVersions: [v1]
    clientConfig:
      service:
        name: kube-skew-guard
        namespace: "kube-skew-guard"
        port: 443
    failurePolicy: Ignore
    timeoutSeconds: 2
    matchPolicy: Equivalent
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
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: ["kube-skew-guard"]}
    matchConditions:
      # The kind comes first: a Binding has no spec, and under Ignore that error skips the webhook.
      - name: binding-or-preset-node
        expression: object.kind != 'Pod' || has(object.spec.nodeName)
