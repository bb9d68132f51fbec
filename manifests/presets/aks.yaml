# AKS needs little: the default mode knows its node pools. AKS Automatic with managed system pools
# refuses webhooks on Nodes, and cannot run the guard.
#
# The chart always carries the annotation that stops it from rewriting the webhooks' namespaceSelector.
# It lists one address for several apiservers, which the guard copes with by sampling; do not shorten
# `grace`.

# No control-plane node is there to fall back on, so allow the system pool.
tolerations:
  - {key: CriticalAddonsOnly, operator: Exists, effect: NoSchedule}
