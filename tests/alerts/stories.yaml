# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
# Each story lists every alert that fired at any time in it.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: three apiservers roll in 35 minutes, nodes come 10 minutes early and pods wait, and nothing pages
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="a"}', values: _x10 2x45 stale}
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="a"}', values: _x10 1x45 stale}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="b"}', values: _x10 2x45 stale}
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="b"}', values: _x10 1x45 stale}
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x90}
      - {series: 'up{job="kube-skew-guard", pod="b"}', values: 1x29 0x2 1x57}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 0x19 1x34 0x35}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 0x19 1x34 0x35}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 0x9 2x45 0x34}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 0x9 2x45 0x34}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 10x90}
      - {series: 'kube_skew_guard_workers{state="good", pod="b"}', values: 10x90}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 0x9 1x45 0x34}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0x9 1x45 0x34}
      - {series: 'kube_skew_guard_components_outside{component="kube-scheduler", pod="a"}', values: 0x36 1 1 0x13 1 1 0x34}
      - {series: 'kube_skew_guard_view{state="settled", pod="b"}', values: 1x29 0x3 1x56}
      - {series: 'kube_skew_guard_apiservers_unreachable{pod="a"}', values: 0x14 1x4 0x11 1x4 0x12 1x4 0x35}
      - {series: 'kube_skew_guard_apiservers_unreachable{pod="b"}', values: 0x14 1x4 0x11 1x4 0x12 1x4 0x35}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 0x30 1x59}
      - {series: 'kube_skew_guard_leader{pod="b"}', values: 1x29 0x60}
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x31 0 1x57}
      - {series: 'kube_skew_guard_canary_ok{pod="b"}', values: 1x31 0 1x57}
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="a"}', values: 0x31 3x58}
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="b"}', values: 0x90}
      - {series: 'kube_skew_guard_overdue_holds{pod="a"}', values: 0x29 1 0x59}
      - {series: 'kube_skew_guard_overdue_holds{pod="b"}', values: 0x29 1 0x59}
      - {series: 'kube_pod_status_unschedulable{namespace="shop", pod="web"}', values: _x10 1x45 stale}
    promql_expr_test:
      - expr: group by (alertname, severity) (count_over_time(ALERTS{alertstate="firing"}[90m]))
        eval_time: 90m
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardJoinsRejected", severity="warning"}', value: 1}
      - expr: count_over_time(ALERTS{alertstate="firing"}[34m])
        eval_time: 90m
        exp_samples: []

  - name: a lone apiserver is replaced after nodes came early, and nothing fires
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="a"}', values: _x10 2x24 stale}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="b"}', values: _x10 2x24 stale}
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'up{job="kube-skew-guard", pod="b"}', values: 1x60}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 0x60}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 0x60}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 0x9 2x24 0x25}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 0x9 2x24 0x25}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 3x60}
      - {series: 'kube_skew_guard_workers{state="good", pod="b"}', values: 3x60}
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: 0x29 1x3 0x26}
      - {series: 'kube_skew_guard_view{state="blind", pod="b"}', values: 0x29 1x3 0x26}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x29 0x4 1x25}
      - {series: 'kube_skew_guard_view{state="settled", pod="b"}', values: 1x29 0x4 1x25}
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x27 0x5 1x26}
      - {series: 'kube_skew_guard_canary_ok{pod="b"}', values: 1x27 0x5 1x26}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x27 0x5 1x26}
      - {series: 'kube_skew_guard_leader{pod="b"}', values: 0x60}
      - {series: 'kube_skew_guard_apiservers_unreachable{pod="a"}', values: 0x27 1x5 0x26}
      - {series: 'kube_skew_guard_apiservers_unreachable{pod="b"}', values: 0x27 1x5 0x26}
      - {series: 'kube_pod_status_unschedulable{namespace="shop", pod="web"}', values: _x22 1x12 stale}
    promql_expr_test:
      - expr: group by (alertname, severity) (count_over_time(ALERTS{alertstate="firing"}[60m]))
        eval_time: 60m
        exp_samples: []

  - name: kubelets three minors behind and an unrelated unschedulable pod fire nothing
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_nodes{standing="ok", pool="web", minor="1.31", pod="a"}', values: 6x240}
      - {series: 'kube_skew_guard_pool_nodes{standing="ok", pool="web", minor="1.31", pod="b"}', values: 6x240}
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x240}
      - {series: 'up{job="kube-skew-guard", pod="b"}', values: 1x240}
      - {series: 'kube_skew_guard_apiservers{minor="1.34", pod="a"}', values: 3x240}
      - {series: 'kube_skew_guard_apiservers{minor="1.34", pod="b"}', values: 3x240}
      - {series: 'kube_skew_guard_kubelets{minor="1.31", pod="a"}', values: 6x240}
      - {series: 'kube_skew_guard_kubelets{minor="1.31", pod="b"}', values: 6x240}
      - {series: 'kube_skew_guard_kubelets{minor="1.34", pod="a"}', values: 4x240}
      - {series: 'kube_skew_guard_kubelets{minor="1.34", pod="b"}', values: 4x240}
      - {series: 'kube_skew_guard_nodes{standing="ok", pod="a"}', values: 10x240}
      - {series: 'kube_skew_guard_nodes{standing="ok", pod="b"}', values: 10x240}
      - {series: 'kube_skew_guard_nodes{standing="audited", pod="a"}', values: 0x240}
      - {series: 'kube_skew_guard_nodes{standing="audited", pod="b"}', values: 0x240}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 0x240}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 0x240}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 7x240}
      - {series: 'kube_skew_guard_workers{state="good", pod="b"}', values: 7x240}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 0x240}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0x240}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 0x240}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 0x240}
      - {series: 'kube_skew_guard_breaker_open{pod="a"}', values: 0x240}
      - {series: 'kube_skew_guard_breaker_open{pod="b"}', values: 0x240}
      - {series: 'kube_skew_guard_paused{pod="a"}', values: 0x240}
      - {series: 'kube_skew_guard_paused{pod="b"}', values: 0x240}
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x240}
      - {series: 'kube_skew_guard_canary_ok{pod="b"}', values: 1x240}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x240}
      - {series: 'kube_skew_guard_leader{pod="b"}', values: 0x240}
      - {series: 'kube_skew_guard_certificate_expiry_timestamp_seconds{pod="a"}', values: 7776000x240}
      - {series: 'kube_skew_guard_certificate_expiry_timestamp_seconds{pod="b"}', values: 7776000x240}
      - {series: 'kube_pod_status_unschedulable{namespace="shop", pod="web"}', values: 1x240}
    promql_expr_test:
      - expr: group by (alertname, severity) (count_over_time(ALERTS{alertstate="firing"}[4h]))
        eval_time: 4h
        exp_samples: []
