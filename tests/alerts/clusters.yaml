# Run with `promtool test rules tests/alerts/*.yaml`. Pods a and b are the two replicas.
# Clusters that differ in the label `site`, with the labels that the Prometheus operator gives a target.
rule_files:
  - ../../manifests/chart/files/alerts.yaml

tests:
  - name: a healthy cluster in mid upgrade neither hides nor shares the troubles of another
    interval: 1m
    input_series:
      - {series: 'up{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'up{site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_leader{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_leader{site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_leader{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-b", node="node-b", pod="b"}', values: 0x90}
      - {series: 'kube_skew_guard_upgrade_in_progress{site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_workers{state="good", site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 9x90}
      - {series: 'kube_skew_guard_workers{state="held", site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 0x90}
      - {series: 'kube_pod_status_unschedulable{site="west", namespace="shop", job="kube-state-metrics", service="state", endpoint="http", container="state", instance="state", pod="web", uid="1"}', values: 1x90}
      - {series: 'kube_skew_guard_upgrade_in_progress{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 0x90}
      - {series: 'kube_skew_guard_workers{state="good", site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 0x90}
      - {series: 'kube_skew_guard_workers{state="held", site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 4x90}
      - {series: 'kube_skew_guard_workers{state="held", site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-b", node="node-b", pod="b"}', values: 4x90}
      - {series: 'kube_skew_guard_pool_nodes{pool="gpu", minor="1.35", standing="held", site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 4x90}
      - {series: 'kube_skew_guard_pool_nodes{pool="gpu", minor="1.35", standing="audited", site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_pool_refused_machines{pool="gpu", minor="1.35", site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_join_holds_past_limit{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_breaker_open{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_components_outside{component="kube-proxy", site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
    promql_expr_test:
      - expr: group by (alertname, reason, site, namespace) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardJoinsRejected", site="east", namespace="guards"}', value: 1}
          - {labels: '{alertname="KubeSkewGuardJoinHoldsPastLimit", site="east", namespace="guards"}', value: 1}
      - expr: group by (alertname, reason, site, namespace) (ALERTS{alertstate="firing"})
        eval_time: 1h
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardUpgradeStalled", site="west", namespace="guards"}', value: 1}
          - {labels: '{alertname="KubeSkewGuardJoinsRejected", site="east", namespace="guards"}', value: 1}
          - {labels: '{alertname="KubeSkewGuardNoGoodWorkers", site="east", namespace="guards"}', value: 1}
          - {labels: '{alertname="KubeSkewGuardHeldWithoutUpgrade", site="east", namespace="guards"}', value: 1}
          - {labels: '{alertname="KubeSkewGuardJoinHoldsPastLimit", site="east", namespace="guards"}', value: 1}
          - {labels: '{alertname="KubeSkewGuardBreakerOpen", site="east", namespace="guards"}', value: 1}
          - {labels: '{alertname="KubeSkewGuardWouldHold", site="east", namespace="guards"}', value: 1}
          - {labels: '{alertname="KubeSkewGuardComponentSkew", site="east", namespace="guards"}', value: 1}

  - name: unschedulable pods page in their own cluster
    interval: 1m
    input_series:
      - {series: 'up{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'up{site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_leader{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_leader{site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_refused_machines{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_refused_machines{site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_pod_status_unschedulable{site="east", namespace="shop", job="kube-state-metrics", service="state", endpoint="http", container="state", instance="state", pod="web", uid="1"}', values: 1x90}
    promql_expr_test:
      - expr: group by (alertname, reason, site, namespace) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardPodsUnschedulable", site="east", namespace="guards"}', value: 1}

  - name: they page though each job copies the labels of its own Service
    interval: 1m
    input_series:
      - {series: 'up{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_leader{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_refused_machines{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_pod_status_unschedulable{site="east", app_kubernetes_io_name="kube-state-metrics", helm_sh_chart="state-1", namespace="shop", job="kube-state-metrics", service="state", endpoint="http", container="state", instance="state", pod="web", uid="1"}', values: 1x90}
    promql_expr_test:
      - expr: group by (alertname, reason, site, namespace) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardPodsUnschedulable", site="east", namespace="guards"}', value: 1}

  - name: pods of a cluster that has no guard do not page
    interval: 1m
    input_series:
      - {series: 'kube_skew_guard_leader{site="east", pod="a"}', values: 1x20}
      - {series: 'kube_skew_guard_refused_machines{site="east", pod="a"}', values: 1x20}
      - {series: 'kube_pod_status_unschedulable{site="west", namespace="shop", job="kube-state-metrics", service="state", endpoint="http", container="state", instance="state", pod="web", uid="1"}', values: 1x90}
    promql_expr_test:
      - expr: ALERTS{alertname="KubeSkewGuardPodsUnschedulable", alertstate="firing"}
        eval_time: 20m
        exp_samples: []

  - name: a blind guard does not hide the fault of another, nor does its leader
    interval: 1m
    input_series:
      - {series: 'up{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'up{site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_leader{site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_view{state="blind", site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
      - {series: 'kube_skew_guard_view{state="settled", site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 0x90}
      - {series: 'kube_skew_guard_leader{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 0x90}
      - {series: 'kube_skew_guard_view{state="settled", site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x90}
    promql_expr_test:
      - expr: group by (alertname, reason, site, namespace) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="blind", site="west", namespace="guards"}', value: 1}
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="no-leader", site="east", namespace="guards"}', value: 1}

  - name: an absent guard keeps its cluster and namespace
    interval: 1m
    input_series:
      - {series: 'up{site="east", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="east-a", node="node-a", pod="a"}', values: 1x9 stale}
      - {series: 'up{site="west", namespace="guards", job="kube-skew-guard", service="metrics", endpoint="metrics", container="guard", instance="west-a", node="node-a", pod="a"}', values: 1x90}
    promql_expr_test:
      - expr: group by (alertname, reason, site, namespace) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="KubeSkewGuardNotGuarding", reason="absent", site="east", namespace="guards"}', value: 1}
