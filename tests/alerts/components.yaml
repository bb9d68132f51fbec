# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: a scheduler outside its versions warns and is named, even in an upgrade
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_components_outside{component="kube-scheduler", pod="a"}', values: 0x9 1x19 0}
      - {series: 'kube_skew_guard_components_outside{component="kube-scheduler", pod="b"}', values: 0x60}
      - {series: 'kube_skew_guard_components_outside{component="kube-proxy", pod="a"}', values: 0x60}
      - {series: 'kube_skew_guard_components_outside{component="kube-proxy", pod="b"}', values: 0x60}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 1x30}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 1x30}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardComponentSkew", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardComponentSkew", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardComponentSkew", alertstate="firing", component="kube-scheduler", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardComponentSkew", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: kubeadm upgrades three nodes, and each has its components outside for four minutes
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_components_outside{component="kube-scheduler", pod="a"}', values: 0x9 1x3 0x5 1x3 0x5 1x3 0x26}
      - {series: 'kube_skew_guard_components_outside{component="kube-scheduler", pod="b"}', values: 0x60}
      - {series: 'kube_skew_guard_components_outside{component="kube-controller-manager", pod="a"}', values: 0x8 1x3 0x5 1x3 0x5 1x3 0x27}
      - {series: 'kube_skew_guard_components_outside{component="kube-controller-manager", pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardComponentSkew", alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []

  - name: a cloud-controller-manager that lags for good is silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_components_outside{component="cloud-controller-manager", pod="a"}', values: 3x60}
      - {series: 'kube_skew_guard_components_outside{component="cloud-controller-manager", pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardComponentSkew", alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []

  - name: a leader that cannot read the pods warns, and a follower does not count
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_components_watched{pod="a"}', values: 1x9 0x19 1}
      - {series: 'kube_skew_guard_components_watched{pod="b"}', values: 0x30}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x30}
      - {series: 'kube_skew_guard_leader{pod="b"}', values: 0x30}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="components-unwatched", alertstate="firing"}
        eval_time: 24m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="components-unwatched", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="components-unwatched", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="components-unwatched", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: with no leader, only that is reported
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_components_watched{pod="a"}', values: 0x60}
      - {series: 'kube_skew_guard_components_watched{pod="b"}', values: 0x60}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 0x60}
      - {series: 'kube_skew_guard_leader{pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNotGuarding", reason="components-unwatched", alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []
