# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: an hour of mixed apiservers warns
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 0x9 1x64 0}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 0x9 1x64 0}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardUpgradeStalled", alertstate="firing"}
        eval_time: 69m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardUpgradeStalled", alertstate="firing"}
        eval_time: 70m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardUpgradeStalled", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardUpgradeStalled", alertstate="firing"}
        eval_time: 75m
        exp_samples: []

  - name: an address that is silent for 15 minutes warns
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_apiservers_unreachable{pod="a"}', values: 0x9 1x19 0}
      - {series: 'kube_skew_guard_apiservers_unreachable{pod="b"}', values: 0x9 1x19 0}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="apiserver-unreachable", alertstate="firing"}
        eval_time: 24m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="apiserver-unreachable", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="apiserver-unreachable", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="apiserver-unreachable", alertstate="firing"}
        eval_time: 30m
        exp_samples: []
