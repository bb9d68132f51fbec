# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: the first refusal fires at once, and the join resolves it at once
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="a"}', values: _x10 1 1 stale}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 11m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 12m
        exp_samples: []

  - name: a machine that retries against both replicas gives one alert, and another pool gives its own
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="a"}', values: 1x20}
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="b"}', values: 1x20}
      - {series: 'kube_skew_guard_pool_refused_machines{pool="batch", minor="1.29", pod="b"}', values: _x10 1x10}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 1m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", pool="batch", minor="1.29", namespace="kube-skew-guard"}', value: 1}

  - name: refusals of long ago are silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_rejected_joins_total{pod="a"}', values: 40x20}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 0x20}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 20m
        exp_samples: []

  - name: the alert names its cluster, and an upgrade of another does not silence it
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_refused_machines{site="east", pool="gpu", minor="1.35", pod="a"}', values: 1x5}
      - {series: 'kube_skew_guard_pool_refused_machines{site="west", pool="gpu", minor="1.35", pod="a"}', values: 1x5}
      - {series: 'kube_skew_guard_upgrade_in_progress{site="east", pod="a"}', values: 0x5}
      - {series: 'kube_skew_guard_upgrade_in_progress{site="west", pod="a"}', values: 1x5}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", site="east", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}

  - name: while the control plane rolls, refusals warn after 10 minutes, whichever replica they reach
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="a"}', values: _x10 1x5 stale}
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="b"}', values: _x15 1x45}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 0x4 1x55}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}[19m])
        eval_time: 19m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 50m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}

  - name: an autoscaler that replaces the refused machines does not start those minutes again
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="a"}', values: _x10 1x14 stale _ 1x15}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 1x60}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}
        eval_time: 27m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing", severity="warning", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}

  - name: in a roll, short refusals that lie 10 minutes apart are silent, and so are those that just outlast it
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", pod="a"}', values: _x10 1 1 stale _x7 1 1 stale _x15 1x4 stale}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 1x39 0x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardJoinsRejected", alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []
