# For a parent chart's `condition: kube-skew-guard.enabled`. Switching it off runs no hook, so held
# nodes stay held until you run `kube-skew-guard uninstall`.
enabled: true

image:
  # Required. No image is published: build and push one with scripts/image.sh.
  repository: ""
  # TAG or TAG@sha256:DIGEST. Empty means the chart's appVersion.
  tag: ""
  # sha256:...; used instead of the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets in the release's namespace.
  pullSecrets: []

# The policy. Each value is the `serve` flag of the same name; an empty one leaves the flag's default.

# What to do with a new worker whose kubelet is outside the allowed versions. A machine that may be
# control plane is never refused, and a running node is held (tainted), except in audit mode.
#   auto    refuse it, once maxJoinHolds are held
#   reject  refuse it, whatever maxJoinHolds says
#   taint   hold it; for machines joined by hand, since autoscalers and rollouts react badly
#   audit   only report
mode: auto
# The same for a kubelet that is too old. Empty follows `mode`.
tooOldMode: ""
# In mode auto, how many new workers the cluster holds rather than refuses: a count, or a share of the
# good workers like 10% (0). Never Karpenter's. A hold lets cluster-autoscaler try another group, but
# a rollout takes a held node for a good one, and removes a working node for it.
maxJoinHolds: null
# Label selector for machines that are surely workers, and are to be refused. Mode reject then holds
# the others. Audit mode and `tooOldMode: taint` win over it.
rejectSelector: ""
# Label selector for nodes to leave alone.
exemptSelector: ""
# Minors a kubelet may lag, to be stricter than upstream.
maxLag: null
# While more than this share of the workers is outside the allowed versions, no running node is newly held (50).
maxHoldPercent: null
# The Node label that names its pool, if it is none that the guard knows.
poolLabel: ""
# How long an address must answer without a version before that version is forgotten (30s).
grace: ""
# How long a silent address keeps its versions (2m).
silentLimit: ""
# https:// addresses of apiservers that the `kubernetes` EndpointSlice does not list.
apiservers: []
# Further arguments to `serve`, such as --log-level=debug. It stops at one that is already set.
extraArgs: []

webhook:
  timeoutSeconds: 2
  # With Fail, no Node registers and no pod outside this namespace is bound while the guard is down.
  failurePolicy: Ignore
  # Also check binds, which closes the gap before a taint arrives and covers pods that set nodeName.
  binds: true
  # https://HOST:PORT of a guard that runs outside the cluster. The chart then starts no pods.
  url: ""

tls:
  # self-issued, cert-manager or secret.
  mode: self-issued
  # secret: your kubernetes.io/tls Secret. cert-manager: the Secret to fill (kube-skew-guard-cert-manager).
  secretName: ""
  # secret: the CA that signed the certificate, as PEM.
  caBundle: ""
  # cert-manager: your issuer ({name, kind, group}). Empty adds a self-signed one.
  issuerRef: {}

confinement:
  # Admission policies that limit what the guard's account may change. They need Kubernetes 1.30.
  enabled: true

flowSchema:
  # Keeps the guard's requests out of the queue that other service accounts can fill.
  enabled: true
  # The PriorityLevelConfiguration to use instead.
  priorityLevel: workload-high

uninstallHook:
  # Strips the guard's marks from every Node on `helm uninstall`. `helm template` leaves it out.
  enabled: true

replicas: 2
# The webhook's port on the pod (443; with hostNetwork, 17443).
port: null
# For probes and metrics (8080; with hostNetwork, 17080).
adminPort: null
# For a control plane that cannot reach pod addresses. Needs a node for each replica.
hostNetwork: false
# Empty adds a class of the guard's own, which is high but preempts no pod.
priorityClassName: ""
resources:
  requests:
    cpu: 10m
    memory: 32Mi
  # No CPU limit: joins and binds would wait out the throttling.
  limits:
    memory: 64Mi
nodeSelector:
  kubernetes.io/os: linux
# Added to those for the control plane's taint, CriticalAddonsOnly and the guard's own three.
tolerations: []
# A preference for nodes that are not held is added to it.
affinity: {}
# Replaces the preference for different nodes. A constraint with no labelSelector counts the guard's pods.
topologySpreadConstraints: []
podLabels: {}
podAnnotations: {}
extraEnv: []

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach each port. An empty list admits everyone.
  webhookFrom: []
  metricsFrom: []

# These two need the Prometheus operator. `labels` is for its selectors.
serviceMonitor:
  enabled: false
  # With none, it gets those that a Prometheus object selects, if Helm can see one. So does prometheusRule.
  labels: {}
  # The alerts need the label job="kube-skew-guard", and replicas that differ only in instance, pod and node.
  relabelings: []
  metricRelabelings: []
prometheusRule:
  enabled: false
  labels: {}
  # Where docs/runbook.md can be read in a browser. Each alert then links to its section, as runbook_url.
  runbookUrl: ""
  # Labels for every alert.
  alertLabels: {}
  # Changes to single alerts, or to one reason of KubeSkewGuardNotGuarding:
  #   KubeSkewGuardNotGuarding/blind: {for: 30m, labels: {severity: critical}}
  #   KubeSkewGuardWouldHold: {enabled: false}
  alerts: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
