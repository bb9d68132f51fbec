# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: one blind replica warns, and two give one alert
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: 0x9 1x19 0}
      - {series: 'kube_skew_guard_view{state="blind", pod="b"}', values: 0x14 1x14 0}
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x9 0x19 1}
      - {series: 'kube_skew_guard_view{state="settled", pod="b"}', values: 1x14 0x14 1}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="blind", alertstate="firing"}
        eval_time: 19m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="blind", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="blind", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="blind", alertstate="firing"}
        eval_time: 29m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="blind", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="blind", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: a failing canary warns
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x9 0x19 1x10}
      - {series: 'kube_skew_guard_canary_ok{pod="b"}', values: 1x9 0x19 1x10}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="canary-failing", alertstate="firing"}
        eval_time: 19m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="canary-failing", alertstate="firing"}
        eval_time: 22m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="canary-failing", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="canary-failing", alertstate="firing"}
        eval_time: 36m
        exp_samples: []

  - name: a canary that fails half the time warns
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0}
      - {series: 'kube_skew_guard_canary_ok{pod="b"}', values: 0 1 0 1 0 1 0 1 0 1 0 1 0 1 0 1}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="canary-failing", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="canary-failing", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}

  - name: a canary that fails for three minutes is silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_canary_ok{pod="a"}', values: 1x9 0x2 1x20}
      - {series: 'kube_skew_guard_canary_ok{pod="b"}', values: 1x9 0x2 1x20}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNotGuarding", reason="canary-failing", alertstate="firing"}[30m])
        eval_time: 30m
        exp_samples: []

  - name: lasting write errors warn
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="a"}', values: 0+6x20 120x10}
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="b"}', values: 0+6x20 120x10}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="writes-failing", alertstate="firing"}
        eval_time: 10m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="writes-failing", alertstate="firing"}
        eval_time: 11m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="writes-failing", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="writes-failing", alertstate="firing"}
        eval_time: 26m
        exp_samples: []

  - name: conflicts and one burst of errors are silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="a"}', values: 0x4 30x25}
      - {series: 'kube_skew_guard_node_writes_total{result="error", pod="b"}', values: 0x30}
      - {series: 'kube_skew_guard_node_writes_total{result="conflict", pod="a"}', values: 0+5x30}
      - {series: 'kube_skew_guard_node_writes_total{result="conflict", pod="b"}', values: 0x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNotGuarding", reason="writes-failing", alertstate="firing"}[30m])
        eval_time: 30m
        exp_samples: []

  - name: overdue holds warn
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_overdue_holds{pod="a"}', values: 0x9 2x9 0}
      - {series: 'kube_skew_guard_overdue_holds{pod="b"}', values: 0x9 2x9 0}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="holds-overdue", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="holds-overdue", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="holds-overdue", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="holds-overdue", alertstate="firing"}
        eval_time: 20m
        exp_samples: []

  - name: no leader warns, and one is enough
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{pod="a"}', values: 1x14 0x15}
      - {series: 'kube_skew_guard_leader{pod="b"}', values: 0x29 1}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="no-leader", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="no-leader", alertstate="firing"}
        eval_time: 24m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="no-leader", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="no-leader", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="no-leader", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: failed scrapes warn only when every replica fails
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 0x40}
      - {series: 'up{job="kube-skew-guard", pod="b"}', values: 1x14 0x14 1x10}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 24m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing", severity="warning", namespace="kube-skew-guard", job="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 30m
        exp_samples: []

  - name: a guard that was never scraped warns
    interval: 1m
    input_series:
      - {series: 'up{job="other"}', values: 1x10}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 9m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 10m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing", severity="warning", namespace="kube-skew-guard", job="kube-skew-guard"}', value: 1}

  - name: vanished targets warn without a break
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", pod="a"}', values: 1x9 stale}
      - {series: 'up{job="kube-skew-guard", pod="b"}', values: 1x9 stale}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 19m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing", severity="warning", namespace="kube-skew-guard", job="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 69m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing", severity="warning", namespace="kube-skew-guard", job="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 71m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing", severity="warning", namespace="kube-skew-guard", job="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 90m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing", severity="warning", namespace="kube-skew-guard", job="kube-skew-guard"}', value: 1}

  - name: targets that vanish from one cluster name it
    interval: 1m
    input_series:
      - {series: 'up{job="kube-skew-guard", site="east", pod="a"}', values: 1x9 stale}
      - {series: 'up{job="kube-skew-guard", site="east", pod="b"}', values: 1x9 stale}
      - {series: 'up{job="kube-skew-guard", site="west", pod="a"}', values: 1x30}
      - {series: 'up{job="kube-skew-guard", site="west", pod="b"}', values: 1x30}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 19m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="absent", alertstate="firing", severity="warning", site="east", namespace="kube-skew-guard", job="kube-skew-guard"}', value: 1}

  - name: a pause warns after three hours
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_paused{pod="a"}', values: 1x185 0}
      - {series: 'kube_skew_guard_paused{pod="b"}', values: 1x185 0}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="left-paused", alertstate="firing"}
        eval_time: 179m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="left-paused", alertstate="firing"}
        eval_time: 180m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="left-paused", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="left-paused", alertstate="firing"}
        eval_time: 186m
        exp_samples: []

  - name: a certificate with 13 days left warns until every replica has a new one
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_certificate_expiry_timestamp_seconds{pod="a"}', values: 1123200x19 7776000x10}
      - {series: 'kube_skew_guard_certificate_expiry_timestamp_seconds{pod="b"}', values: 1123200x24 7776000x5}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="certificate-expiring", alertstate="firing"}
        eval_time: 14m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="certificate-expiring", alertstate="firing"}
        eval_time: 15m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="certificate-expiring", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="certificate-expiring", alertstate="firing"}
        eval_time: 24m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="certificate-expiring", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="certificate-expiring", alertstate="firing"}
        eval_time: 25m
        exp_samples: []

  - name: a certificate with 30 days left, or none loaded yet, is silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_certificate_expiry_timestamp_seconds{pod="a"}', values: 2592000x30}
      - {series: 'kube_skew_guard_certificate_expiry_timestamp_seconds{pod="b"}', values: 0x30}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNotGuarding", reason="certificate-expiring", alertstate="firing"}[30m])
        eval_time: 30m
        exp_samples: []

  - name: one replica whose view stays unsettled, as it does on an old Node cache, warns
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x9 0x29 1x20}
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: 0x60}
      - {series: 'kube_skew_guard_view{state="settled", pod="b"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="blind", pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing"}
        eval_time: 23m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing"}
        eval_time: 25m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing"}
        eval_time: 46m
        exp_samples: []

  - name: a view that settles one minute in four, and is never blind for long, warns
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x9 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 }
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: 0x9 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 1 0 0 0 }
      - {series: 'kube_skew_guard_view{state="settled", pod="b"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="blind", pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing"}
        eval_time: 20m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing"}
        eval_time: 30m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing"}
        eval_time: 37m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}

  - name: an outage of eight minutes is not an unsettled view
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x9 0x8 1x41}
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: 0x9 1x7 0x42}
      - {series: 'kube_skew_guard_view{state="settled", pod="b"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="blind", pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []

  - name: a replica that stays blind gives only that alert
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: 1x9 0x30 1x19}
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: 0x9 1x29 0x20}
      - {series: 'kube_skew_guard_view{state="settled", pod="b"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="blind", pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []

  - name: a replica that was replaced before it settled is silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_view{state="settled", pod="a"}', values: _x10 0 0 stale}
      - {series: 'kube_skew_guard_view{state="blind", pod="a"}', values: _x10 0 0 stale}
      - {series: 'kube_skew_guard_view{state="settled", pod="b"}', values: 1x60}
      - {series: 'kube_skew_guard_view{state="blind", pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNotGuarding", reason="view-unsettled", alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []

  - name: a fight over the taint warns, though a replica restarts
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_contested_holds{pod="a"}', values: 0x9 3x2 0x2 3x11 0x12}
      - {series: 'kube_skew_guard_contested_holds{pod="b"}', values: 0x9 3x17 0x12}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="holds-contested", alertstate="firing"}
        eval_time: 19m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="holds-contested", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="holds-contested", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="holds-contested", alertstate="firing"}
        eval_time: 28m
        exp_samples: []

  - name: a fight of two minutes, remembered for five more, is silent
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_contested_holds{pod="a"}', values: 0x9 1x6 0x43}
      - {series: 'kube_skew_guard_contested_holds{pod="b"}', values: 0x60}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertname="KubeSkewGuardNotGuarding", reason="holds-contested", alertstate="firing"}[60m])
        eval_time: 60m
        exp_samples: []

  - name: one replica that cannot switch on the check of binds warns
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_bind_check_failing{pod="a"}', values: 0x9 1x14 0}
      - {series: 'kube_skew_guard_bind_check_failing{pod="b"}', values: 0x25}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="bind-check-failing", alertstate="firing"}
        eval_time: 19m
        exp_samples: []
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="bind-check-failing", alertstate="firing"}
        eval_time: 20m
        exp_samples:
          - {labels: 'ALERTS{alertname="KubeSkewGuardNotGuarding", reason="bind-check-failing", alertstate="firing", severity="warning", namespace="kube-skew-guard"}', value: 1}
      - expr: ALERTS{alertname="KubeSkewGuardNotGuarding", reason="bind-check-failing", alertstate="firing"}
        eval_time: 25m
        exp_samples: []
