# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: holds past the limit warn after 2 minutes, even in an upgrade
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_join_holds_past_limit{pod="a"}', values: 0x9 3x19 0}
      - {series: 'kube_skew_guard_join_holds_past_limit{pod="b"}', values: 0x9 3x19 0}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 1x30}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 1x30}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinHoldsPastLimit", alertstate="firing"}
        eval_time: 11m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardJoinHoldsPastLimit", alertstate="firing"}
        eval_time: 12m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinHoldsPastLimit", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinHoldsPastLimit", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: holds that only reach the limit are silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_join_holds{pod="a"}', values: 3x60}
      - {series: 'kube_skew_guard_join_holds{pod="b"}', values: 3x60}
      - {series: 'kube_skew_guard_join_hold_limit{pod="a"}', values: 3x60}
      - {series: 'kube_skew_guard_join_hold_limit{pod="b"}', values: 3x60}
      - {series: 'kube_skew_guard_join_holds_past_limit{pod="a"}', values: 0x60}
      - {series: 'kube_skew_guard_join_holds_past_limit{pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardJoinHoldsPastLimit", alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []

  - name: a held node that Karpenter has initialized warns at once
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_held_karpenter_initialized{pod="a"}', values: 0x9 1x4 0}
      - {series: 'kube_skew_guard_held_karpenter_initialized{pod="b"}', values: 0x9 1x4 0}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinHoldsPastLimit", alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardJoinHoldsPastLimit", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinHoldsPastLimit", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinHoldsPastLimit", alertstate="firing"}
        eval_time: 15m
        exp_samples: []
