# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: the first refusal fires at once, and the join resolves it at once
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_rejected_joins_total{pod="a"}', values: 0x9 1x10}
      - {series: 'kube_skew_guard_rejected_joins_total{pod="b"}', values: 0x20}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 0x9 1 1 0x8}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0x20}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 11m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 12m
        exp_samples: []
    alert_rule_test:
      - alertname: KubeSkewGuardJoinsRejected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Machines are being refused for their kubelet version.
              description: >-
                At least 1 machine(s) refused in the last 5 minutes still have no Node.
                `kube-skew-guard status` names them and the apiserver in their way.
              runbook: docs/runbook.md#kubeskewguardjoinsrejected

  - name: a refusal before a replica's first scrape fires
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_rejected_joins_total{pod="a"}', values: _x10 1x10}
      - {series: 'kube_skew_guard_rejected_joins_total{pod="b"}', values: 0x20}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: _x10 1x4 0x5}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0x20}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 14m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 15m
        exp_samples: []

  - name: a refusal just after a restart fires
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_rejected_joins_total{pod="a"}', values: 40x9 1x5}
      - {series: 'kube_skew_guard_rejected_joins_total{pod="b"}', values: 0x15}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 0x9 1x5}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0x15}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning"}', value: 1}

  - name: a machine that retries against both replicas gives one alert
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_rejected_joins_total{pod="a"}', values: 0+4x20}
      - {series: 'kube_skew_guard_rejected_joins_total{pod="b"}', values: 0+4x20}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 0 1x19}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0 1x19}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 1m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning"}', value: 1}

  - name: refusals of long ago are silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_rejected_joins_total{pod="a"}', values: 40x20}
      - {series: 'kube_skew_guard_rejected_joins_total{pod="b"}', values: 40x20}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 0x20}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []

  - name: the alert names its cluster
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_rejected_joins_total{cluster="east", pod="a"}', values: 0+4x5}
      - {series: 'kube_skew_guard_rejected_joins_total{cluster="east", pod="b"}', values: 0+4x5}
      - {series: 'kube_skew_guard_refused_machines{cluster="east", pod="a"}', values: 0 1x4}
      - {series: 'kube_skew_guard_refused_machines{cluster="east", pod="b"}', values: 0 1x4}
      - {series: 'kube_skew_guard_rejected_joins_total{cluster="west", pod="a"}', values: 0x5}
      - {series: 'kube_skew_guard_rejected_joins_total{cluster="west", pod="b"}', values: 0x5}
      - {series: 'kube_skew_guard_refused_machines{cluster="west", pod="a"}', values: 0x5}
      - {series: 'kube_skew_guard_refused_machines{cluster="west", pod="b"}', values: 0x5}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", cluster="east"}', value: 1}

  - name: refusals are silent while the control plane rolls, and warn if they outlast it
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_rejected_joins_total{pod="a"}', values: 0x9 4+4x50}
      - {series: 'kube_skew_guard_rejected_joins_total{pod="b"}', values: 0x9 4+4x50}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 0x9 1x50}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0x9 1x50}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 0x4 1x24 0x30}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 0x4 1x24 0x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}[33m])
        eval_time: 33m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 35m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning"}', value: 1}
