# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
# One broken guard raises one alert. Each fault begins after 10 minutes, and each test lists all that ever fired.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: the guard loses its credentials, and goes blind two minutes later
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x11 0x48}
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: 0x11 1x48}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x9 0x50}
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x9 0x50}
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="a"}', values: 0x9 0+6x50}
      - {series: 'kube_skew_guard_overdue_holds{pod="a"}', values: 0x9 2x50}
      - {series: 'kube_skew_guard_bind_check_failing{pod="a"}', values: 0x9 1x50}
      - {series: 'kube_skew_guard_apiservers_unreachable{pod="a"}', values: 0x9 3x50}
      - {series: 'kube_skew_guard_components_watched{pod="a"}', values: 1x9 0x50}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="blind"}', value: 1}

  - name: one replica is blind and the other is unsettled
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x9 0x50}
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: 0x9 1x50}
      - {series: 'kube_skew_guard_view{state="settled", pod="b"}', values: 1x9 0x50}
      - {series: 'kube_skew_guard_view{state="blind", pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="blind"}', value: 1}

  - name: the guard loses its ClusterRole, so its Node cache grows old
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x10 0x49}
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: 0x60}
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="a"}', values: 0x9 0+6x50}
      - {series: 'kube_skew_guard_overdue_holds{pod="a"}', values: 0x9 2x50}
      - {series: 'kube_skew_guard_bind_check_failing{pod="a"}', values: 0x9 1x50}
      - {series: 'kube_skew_guard_apiservers_unreachable{pod="a"}', values: 0x9 3x50}
      - {series: 'kube_skew_guard_components_watched{pod="a"}', values: 1x9 0x50}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled"}', value: 1}

  - name: the guard loses its Role, and with it the Lease and the ConfigMap
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x9 0x50}
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x9 0x50}
      - {series: 'kube_skew_guard_overdue_holds{pod="a"}', values: 0x9 2x50}
      - {series: 'kube_skew_guard_components_watched{pod="a"}', values: 1x9 0x50}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="no-leader"}', value: 1}

  - name: the webhook configurations are deleted
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x9 0x50}
      - {series: 'kube_skew_guard_bind_check_failing{pod="a"}', values: 0x9 1x50}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="canary-failing"}', value: 1}

  - name: a policy denies every write to a Node or a webhook configuration
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="a"}', values: 0x9 0+6x50}
      - {series: 'kube_skew_guard_overdue_holds{pod="a"}', values: 0x9 2x50}
      - {series: 'kube_skew_guard_bind_check_failing{pod="a"}', values: 0x9 1x50}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="writes-failing"}', value: 1}

  - name: something fights over the taint, which is then often late
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_contested_holds{pod="a"}', values: 0x9 2x50}
      - {series: 'kube_skew_guard_overdue_holds{pod="a"}', values: 0x9 2x50}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="holds-contested"}', value: 1}

  - name: the certificate that is put in has expired
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x9 0x50}
      - {series: 'kube_skew_guard_certificate_expiry_timestamp_seconds{pod="a"}', values: 7776000x9 1x50}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="canary-failing"}', value: 1}

  - name: the guard fails, and is then killed
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x14 0x45}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x14 stale}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x14 stale}
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x9 0x4 stale}
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="a"}', values: 0x9 0+6x4 stale}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="absent"}', value: 1}

  - name: short lapses of the view do not hide a lasting fault
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x9 0x50}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0 1x5 0 0}
    promql_expr_test:
      - expr: group by (alertname, reason) (count_over_time(ALERTS{alertstate="firing"}[1h]))
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="canary-failing"}', value: 1}
