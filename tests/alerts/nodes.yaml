# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: held workers and unschedulable pods page, by kube-state-metrics
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 2x20 0}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 2x20 0}
      - {series: 'kube_pod_status_unschedulable{namespace="shop", pod="web"}', values: 1x21}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing", severity="critical", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 21m
        exp_samples: []

  - name: refused machines and unschedulable pods page, by the scheduler's queue, across a retry
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 0x20}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 0x20}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 1x20}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 1x20}
      - {series: 'scheduler_pending_pods{queue="unschedulable"}', values: 3x7 0 3x11}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing", severity="critical", namespace="kube-skew-guard"}', value: 1}

  - name: holds, refusals and both sources of pending pods give one page
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 2x20}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 2x20}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 1x20}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 1x20}
      - {series: 'kube_pod_status_unschedulable{namespace="shop", pod="web"}', values: 1x20}
      - {series: 'scheduler_pending_pods{queue="unschedulable"}', values: 1x20}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing", severity="critical", namespace="kube-skew-guard"}', value: 1}

  - name: a control-plane roll delays that page to 45 minutes
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 0x9 2x50}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 0x9 2x50}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 0x9 1x50}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 0x9 1x50}
      - {series: 'kube_pod_status_unschedulable{namespace="shop", pod="web"}', values: 1x60}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 25m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 54m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 55m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing", severity="critical", namespace="kube-skew-guard"}', value: 1}

  - name: holds with gated pods only do not page
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 2x30}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 2x30}
      - {series: 'scheduler_pending_pods{queue="unschedulable"}', values: 0x30}
      - {series: 'scheduler_pending_pods{queue="gated"}', values: 5x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}[30m])
        eval_time: 30m
        exp_samples: []

  - name: holds in one cluster and unschedulable pods in another do not page
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{site="east", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_leader{site="west", pod="a"}', values: 1x60}
      - {series: 'kube_skew_guard_workers{state="held", site="east", pod="a"}', values: 2x30}
      - {series: 'kube_skew_guard_workers{state="held", site="east", pod="b"}', values: 2x30}
      - {series: 'kube_skew_guard_workers{state="held", site="west", pod="a"}', values: 0x30}
      - {series: 'kube_skew_guard_workers{state="held", site="west", pod="b"}', values: 0x30}
      - {series: 'kube_pod_status_unschedulable{site="west", pod="web"}', values: 1x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}[30m])
        eval_time: 30m
        exp_samples: []

  - name: losing the last good worker pages, even during an upgrade
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 3x20}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 3x20}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 1x4 0x9 3x5}
      - {series: 'kube_skew_guard_workers{state="good", pod="b"}', values: 1x4 0x9 3x5}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 1x20}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 1x20}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing", severity="critical", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing"}
        eval_time: 15m
        exp_samples: []

  - name: refused machines and no good worker page
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 0x10}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 0x10}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 1x10}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0x10}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 0x10}
      - {series: 'kube_skew_guard_workers{state="good", pod="b"}', values: 0x10}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing", severity="critical", namespace="kube-skew-guard"}', value: 1}

  - name: a cluster scaled to zero does not page
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 0x20}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 0x20}
      - {series: 'kube_skew_guard_refused_machines{pod="a"}', values: 0x20}
      - {series: 'kube_skew_guard_refused_machines{pod="b"}', values: 0x20}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 0x20}
      - {series: 'kube_skew_guard_workers{state="good", pod="b"}', values: 0x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []

  - name: a replica that has not listed Nodes yet does not page
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 1x20}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 0x20}
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 5x20}
      - {series: 'kube_skew_guard_workers{state="good", pod="b"}', values: 0x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing"}[20m])
        eval_time: 20m
        exp_samples: []

  - name: a wrong image warns after 30 minutes
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="a"}', values: 2x35 stale}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="b"}', values: 2x35 stale}
      - {series: 'kube_skew_guard_pool_nodes{standing="ok", pool="web", minor="1.34", pod="a"}', values: 9x36}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 2x35 0}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 2x35 0}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 0x36}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 0x36}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardHeldWithoutUpgrade", alertstate="firing"}
        eval_time: 29m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardHeldWithoutUpgrade", alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardHeldWithoutUpgrade", alertstate="firing", severity="warning", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardHeldWithoutUpgrade", alertstate="firing"}
        eval_time: 36m
        exp_samples: []

  - name: holds during an upgrade are not a wrong image
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="a"}', values: 2x50}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 2x50}
      - {series: 'kube_skew_guard_workers{state="held", pod="b"}', values: 2x50}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="a"}', values: 1x50}
      - {series: 'kube_skew_guard_upgrade_in_progress{pod="b"}', values: 1x50}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardHeldWithoutUpgrade", alertstate="firing"}[50m])
        eval_time: 50m
        exp_samples: []

  - name: the held Node of a machine that is gone is silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="a"}', values: 1x40}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 0x40}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardHeldWithoutUpgrade", alertstate="firing"}
        eval_time: 40m
        exp_samples: []

  - name: the page is not put off when the pools behind it change
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_workers{state="good", pod="a"}', values: 0x5}
      - {series: 'kube_skew_guard_workers{state="held", pod="a"}', values: 1x5}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="gpu", minor="1.35", pod="a"}', values: 1x2 stale}
      - {series: 'kube_skew_guard_pool_nodes{standing="held", pool="web", minor="1.35", pod="a"}', values: _x3 1x2}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing"}
        eval_time: 5m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNoGoodWorkers", alertstate="firing", severity="critical", namespace="kube-skew-guard"}', value: 1}

  - name: an open breaker warns
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_breaker_open{pod="a"}', values: 0x9 1x9 0}
      - {series: 'kube_skew_guard_breaker_open{pod="b"}', values: 0x9 1x9 0}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardBreakerOpen", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardBreakerOpen", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardBreakerOpen", alertstate="firing", severity="warning", standing="spared", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardBreakerOpen", alertstate="firing"}
        eval_time: 20m
        exp_samples: []

  - name: audited nodes inform, and exempt ones do not
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_pool_nodes{standing="audited", pool="gpu", minor="1.35", pod="a"}', values: _x10 2x9 stale}
      - {series: 'kube_skew_guard_pool_nodes{standing="audited", pool="gpu", minor="1.35", pod="b"}', values: _x10 2x9 stale}
      - {series: 'kube_skew_guard_pool_nodes{standing="exempt", pool="gpu", minor="1.35", pod="a"}', values: 1x20}
      - {series: 'kube_skew_guard_pool_nodes{standing="exempt", pool="gpu", minor="1.35", pod="b"}', values: 1x20}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardWouldHold", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardWouldHold", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardWouldHold", alertstate="firing", severity="info", standing="audited", pool="gpu", minor="1.35", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardWouldHold", alertstate="firing"}
        eval_time: 20m
        exp_samples: []
