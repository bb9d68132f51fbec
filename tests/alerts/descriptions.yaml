# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
# What the alerts about machines say.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: each names the pool, both versions and one command, and counts no machine twice
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_apiservers{minor="1.34", pod="a"}', values: 1x40}
      - {series: 'kube_skew_guard_apiservers{minor="1.34", pod="b"}', values: 1x40}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="a"}', values: 3x40}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="b"}', values: 3x40}
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="a"}', values: 4x40}
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="b"}', values: 2x40}
      - {series: 'kube_skew_guard_pool_nodes{standing="audited", pool="windows", minor="1.29", pod="a"}', values: 20x40}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 3x40}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 0x40}
      - {series: 'kube_skew_guard_join_holds_past_limit{pod="a"}', values: 1x40}
      - {series: 'kube_skew_guard_held_karpenter_initialized{pod="a"}', values: 1x40}
      - {series: 'kube_pod_status_unschedulable{pod="web"}', values: 1x40}
    alert_rule_test:
      - alertname: KubeSkewGuardJoinsRejected
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pool: gpu, minor: "1.35", namespace: kube-skew-guard}
            exp_annotations:
              summary: Machines are being refused for their kubelet version.
              description: >-
                3 held in pool gpu (kubelet 1.35), 4 refused in pool gpu (kubelet 1.35). The apiservers run 1.34.
                Run `kube-skew-guard explain 'pool/gpu'`.
              runbook: docs/runbook.md#kubeskewguardjoinsrejected
      - alertname: KubeSkewGuardHeldWithoutUpgrade
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, pool: gpu, minor: "1.35", namespace: kube-skew-guard}
            exp_annotations:
              summary: Workers are held and no control-plane upgrade is visible, so a pool probably has the wrong image.
              description: >-
                3 held in pool gpu (kubelet 1.35), 4 refused in pool gpu (kubelet 1.35). The apiservers run 1.34.
                Run `kube-skew-guard explain 'pool/gpu'`.
              runbook: docs/runbook.md#kubeskewguardheldwithoutupgrade
      - alertname: KubeSkewGuardPodsUnschedulable
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: kube-skew-guard}
            exp_annotations:
              summary: Pods cannot be scheduled while workers are held or refused.
              description: >-
                3 held in pool gpu (kubelet 1.35), 4 refused in pool gpu (kubelet 1.35). The apiservers run 1.34.
                Run `kube-skew-guard explain 'pool/gpu'`.
              runbook: docs/runbook.md#kubeskewguardpodsunschedulable
      - alertname: KubeSkewGuardNoGoodWorkers
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: kube-skew-guard}
            exp_annotations:
              summary: No worker can take pods, and some are held or refused. Stop any rollout of nodes.
              description: >-
                3 held in pool gpu (kubelet 1.35), 4 refused in pool gpu (kubelet 1.35). The apiservers run 1.34.
                Run `kube-skew-guard explain 'pool/gpu'`.
              runbook: docs/runbook.md#kubeskewguardnogoodworkers
      - alertname: KubeSkewGuardJoinHoldsPastLimit
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, namespace: kube-skew-guard}
            exp_annotations:
              summary: Held nodes may make cluster-autoscaler stop scaling every pool, or Karpenter launch machines without end.
              description: >-
                3 held in pool gpu (kubelet 1.35), 4 refused in pool gpu (kubelet 1.35). The apiservers run 1.34.
                Run `kube-skew-guard explain 'pool/gpu'`.
              runbook: docs/runbook.md#kubeskewguardjoinholdspastlimit
      - alertname: KubeSkewGuardWouldHold
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: info, pool: windows, minor: "1.29", standing: audited, namespace: kube-skew-guard}
            exp_annotations:
              summary: Workers outside the allowed versions take pods, because the guard is in audit mode or paused.
              description: >-
                20 audited in pool windows (kubelet 1.29). The apiservers run 1.34. Run `kube-skew-guard explain
                'pool/windows'`.
              runbook: docs/runbook.md#kubeskewguardwouldhold

  - name: a rollback names the spared pools, and both versions of the apiservers
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_apiservers{minor="1.34", pod="a"}', values: 1x40}
      - {series: 'kube_skew_guard_apiservers{minor="1.33", pod="a"}', values: 1x40}
      - {series: 'kube_skew_guard_breaker_open{pod="a"}', values: 1x5}
      - {series: 'kube_skew_guard_pool_nodes{standing="spared", pool="web", minor="1.34", pod="a"}', values: 10x5}
      - {series: 'kube_skew_guard_pool_nodes{standing="spared", pool="batch", minor="1.34", pod="a"}', values: 2x5}
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="a"}', values: 1x5}
    alert_rule_test:
      - alertname: KubeSkewGuardBreakerOpen
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, standing: spared, namespace: kube-skew-guard}
            exp_annotations:
              summary: Workers outside the allowed versions still take pods, because there were too many to hold.
              description: >-
                2 spared in pool batch (kubelet 1.34), 10 spared in pool web (kubelet 1.34). The apiservers run 1.33
                and 1.34. Run `kube-skew-guard status`.
              runbook: docs/runbook.md#kubeskewguardbreakeropen

  - name: six pools give one page, which names the five largest
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_apiservers{minor="1.34", pod="a"}', values: 1x40}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 21x5}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 0x5}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="p1", minor="1.35", pod="a"}', values: 1x5}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="p2", minor="1.35", pod="a"}', values: 2x5}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="p3", minor="1.35", pod="a"}', values: 3x5}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="p4", minor="1.35", pod="a"}', values: 4x5}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="p5", minor="1.35", pod="a"}', values: 5x5}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="p6", minor="1.35", pod="a"}', values: 6x5}
    alert_rule_test:
      - alertname: KubeSkewGuardNoGoodWorkers
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: kube-skew-guard}
            exp_annotations:
              summary: No worker can take pods, and some are held or refused. Stop any rollout of nodes.
              description: >-
                2 held in pool p2 (kubelet 1.35), 3 held in pool p3 (kubelet 1.35), 4 held in pool p4 (kubelet
                1.35), 5 held in pool p5 (kubelet 1.35), 6 held in pool p6 (kubelet 1.35), and others. The
                apiservers run 1.34. Run `kube-skew-guard status`.
              runbook: docs/runbook.md#kubeskewguardnogoodworkers

  - name: an alert keeps to its own cluster and pool, and its command can be pasted
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{site="east", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{site="west", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_apiservers{minor="1.34", site="east"}', values: 1x40}
      - {series: 'kube_skew_guard_apiservers{minor="1.31", site="west"}', values: 1x40}
      - {series: 'kube_skew_guard_pool_refused_machines{site="east", pool="(none)", minor="1.35"}', values: 1x5}
      - {series: 'kube_skew_guard_pool_refused_machines{site="east", pool="(other)", minor="1.35"}', values: 2x5}
      - {series: 'kube_skew_guard_pool_refused_machines{site="west", pool="(none)", minor="1.32"}', values: 3x5}
    alert_rule_test:
      - alertname: KubeSkewGuardJoinsRejected
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, site: east, pool: (none), minor: "1.35", namespace: kube-skew-guard}
            exp_annotations:
              summary: Machines are being refused for their kubelet version.
              description: >-
                1 refused in pool (none) (kubelet 1.35). The apiservers run 1.34. Run `kube-skew-guard explain
                'pool/(none)'`.
              runbook: docs/runbook.md#kubeskewguardjoinsrejected
          - exp_labels: {severity: warning, site: east, pool: (other), minor: "1.35", namespace: kube-skew-guard}
            exp_annotations:
              summary: Machines are being refused for their kubelet version.
              description: >-
                2 refused in pool (other) (kubelet 1.35). The apiservers run 1.34. Run `kube-skew-guard status`.
              runbook: docs/runbook.md#kubeskewguardjoinsrejected
          - exp_labels: {severity: warning, site: west, pool: (none), minor: "1.32", namespace: kube-skew-guard}
            exp_annotations:
              summary: Machines are being refused for their kubelet version.
              description: >-
                3 refused in pool (none) (kubelet 1.32). The apiservers run 1.31. Run `kube-skew-guard explain
                'pool/(none)'`.
              runbook: docs/runbook.md#kubeskewguardjoinsrejected

  - name: a guard that reports no pool and no apiserver still pages, with a command
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 1x5}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 0x5}
    alert_rule_test:
      - alertname: KubeSkewGuardNoGoodWorkers
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, namespace: kube-skew-guard}
            exp_annotations:
              summary: No worker can take pods, and some are held or refused. Stop any rollout of nodes.
              description: >-
                Run `kube-skew-guard status`.
              runbook: docs/runbook.md#kubeskewguardnogoodworkers

  - name: a name that a shell would act on stays out of the command
    interval: 1m
    input_series:
      - series: kube_skew_guard_pool_refused_machines{pool="a'; true; '", minor="1.35"}
        values: 1x5
    alert_rule_test:
      - alertname: KubeSkewGuardJoinsRejected
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: warning, pool: "a'; true; '", minor: "1.35", namespace: kube-skew-guard}
            exp_annotations:
              summary: Machines are being refused for their kubelet version.
              description: 1 refused in pool a'; true; ' (kubelet 1.35). Run `kube-skew-guard status`.
              runbook: docs/runbook.md#kubeskewguardjoinsrejected
