# The rules take `instance`, `pod` and `node` for the labels in which replicas differ, and keep every other. So the
# replicas give one alert, and clusters stay apart whichever label names them.
#
# Only the two rules about lost capacity are critical, since holds and refusals are part of a healthy upgrade and a
# broken guard fails open. Those two fire once a cluster, however many pools are behind it.
#
# The promtool tests are in tests/alerts.
groups:
  - name: kube-skew-guard.cluster
    rules:
      - alert: KubeSkewGuardJoinsRejected
        # Refusals are usual while the control plane rolls, and machines need a few minutes after it to retry. So then
        # they must fill 10 of the last 15 minutes, which leaves room for an autoscaler to replace the machines.
        expr: |
          max without (instance, pod, node) (kube_skew_guard_pool_refused_machines) > 0
          unless ignoring (instance, pod, node, pool, minor) max_over_time(kube_skew_guard_upgrade_in_progress[5m]) == 1
          or
          max without (instance, pod, node) (kube_skew_guard_pool_refused_machines) > 0
          and count_over_time(max without (instance, pod, node) (kube_skew_guard_pool_refused_machines)[15m:30s]) > 20
        labels:
          severity: warning
          # An AlertmanagerConfig drops any alert that lacks it. The chart puts the release's namespace here.
          namespace: &namespace '{{ or $labels.namespace "kube-skew-guard" }}'
        annotations:
          summary: Machines are being refused for their kubelet version.
          # Every alert about machines shares this description, which reads like:
          #   3 held in pool gpu (kubelet 1.35), 4 refused in pool gpu (kubelet 1.35). The apiservers run 1.34.
          #   Run `kube-skew-guard explain 'pool/gpu'`.
          # It covers the alert's `pool` and `standing`, or else all that is held or refused. It looks these up
          # because, as labels, each change in them would start `for` again. "(other)" stands for many pools,
          # and a refused machine chooses its own pool's name, so only a plain one goes into the command.
          # The names of the cluster's labels come from a metric, because vmalert adds the rule's own to $labels.
          description: &machines >-
            {{- $cluster := "" }}
            {{- range query "group without (instance, pod, node) (kube_skew_guard_leader)" }}
              {{- range $name, $_ := .Labels }}
                {{- if not (match (printf ` %s="` $name) $cluster) }}
                  {{- $cluster = printf "%s %s=%q," $cluster $name (index $labels $name) }}
                {{- end }}
              {{- end }}
            {{- end }}
            {{- $scope := $cluster }}
            {{- with $labels.pool }}{{ $scope = printf "%s pool=%q," $cluster . }}{{ end }}
            {{- $machines := printf `kube_skew_guard_pool_nodes{%s standing=%q}` $scope (or $labels.standing "held") }}
            {{- if not $labels.standing }}
              {{- $refused := printf `kube_skew_guard_pool_refused_machines{%s}` $scope }}
              {{- $machines = printf `%s or label_replace(%s, "standing", "refused", "", "")` $machines $refused }}
            {{- end }}
            {{- $groups := printf "max by (pool, minor, standing) (%s)" $machines }}
            {{- $largest := printf "topk(5, %s)" $groups | query | sortByLabel "minor" | sortByLabel "standing" }}
            {{- range $index, $group := sortByLabel "pool" $largest }}
              {{- if $index }}, {{ end }}
              {{- .Value }} {{ .Labels.standing }} in pool {{ .Labels.pool }} (kubelet {{ .Labels.minor }})
            {{- end }}
            {{- if gt (len (query $groups)) (len $largest) }}, and others{{ end }}
            {{- if $largest }}. {{ end }}
            {{- with printf "group by (minor) (kube_skew_guard_apiservers{%s})" $cluster | query | sortByLabel "minor" -}}
              The apiservers run {{ range $index, $_ := . }}{{ if $index }} and {{ end }}{{ .Labels.minor }}{{ end }}. {{ end }}
            {{- $pools := printf "group by (pool) (%s)" $machines | query }}
            {{- if and (eq (len $pools) 1) (match `^([-_.A-Za-z0-9]+|\(none\))$` (first $pools | label "pool")) -}}
              Run `kube-skew-guard explain 'pool/{{ first $pools | label "pool" }}'`.
            {{- else -}}
              Run `kube-skew-guard status`.
            {{- end }}
          runbook: docs/runbook.md#kubeskewguardjoinsrejected

      - alert: KubeSkewGuardPodsUnschedulable
        # The first part gives a control-plane roll 30 minutes before the clock starts.
        # The pods come from another job, so the second part ignores the labels that usually describe a job or a pod. Any
        # other may name the cluster. The scheduler moves a pod between its queues on each retry, hence max_over_time.
        expr: |
          (
            max without (instance, pod, node, state) (kube_skew_guard_workers{state="held"} > 0 or kube_skew_guard_refused_machines > 0)
            unless (
              max without (instance, pod, node) (kube_skew_guard_upgrade_in_progress) == 1
              unless max without (instance, pod, node) (kube_skew_guard_upgrade_in_progress offset 30m) == 1
            )
          )
          and ignoring (
            instance, pod, node, container, endpoint, job, namespace, service, uid, queue, exported_namespace, exported_pod,
            app_kubernetes_io_component, app_kubernetes_io_instance, app_kubernetes_io_managed_by, app_kubernetes_io_name,
            app_kubernetes_io_part_of, app_kubernetes_io_version, helm_sh_chart, pod_template_hash
          )
          (kube_pod_status_unschedulable > 0 or max_over_time(scheduler_pending_pods{queue="unschedulable"}[2m]) > 0)
        for: 15m
        labels: {severity: critical, namespace: *namespace}
        annotations:
          summary: Pods cannot be scheduled while workers are held or refused.
          description: *machines
          runbook: docs/runbook.md#kubeskewguardpodsunschedulable

      - alert: KubeSkewGuardNoGoodWorkers
        expr: |
          max without (instance, pod, node, state) (kube_skew_guard_workers{state="held"} > 0 or kube_skew_guard_refused_machines > 0)
          and max without (instance, pod, node, state) (kube_skew_guard_workers{state="good"}) == 0
        for: 5m
        labels: {severity: critical, namespace: *namespace}
        annotations:
          summary: No worker can take pods, and some are held or refused. Stop any rollout of nodes.
          description: *machines
          runbook: docs/runbook.md#kubeskewguardnogoodworkers

      - alert: KubeSkewGuardHeldWithoutUpgrade
        # A lone apiserver never shows an upgrade in progress, so `for` must outlast its replacement.
        # The `and` keeps it silent when the only held Nodes are those of machines that are gone.
        expr: |
          max without (instance, pod, node, standing) (kube_skew_guard_pool_nodes{standing="held"}) > 0
          and ignoring (instance, pod, node, pool, minor, state) kube_skew_guard_workers{state="held"} > 0
          unless ignoring (instance, pod, node, pool, minor) kube_skew_guard_upgrade_in_progress == 1
        for: 30m
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: Workers are held and no control-plane upgrade is visible, so a pool probably has the wrong image.
          description: *machines
          runbook: docs/runbook.md#kubeskewguardheldwithoutupgrade

      - alert: KubeSkewGuardJoinHoldsPastLimit
        # cluster-autoscaler halts about 18 minutes after the nodes join, upgrade or not. Karpenter gets no delay,
        # since it can launch another batch each time that machines boot.
        expr: |
          max without (instance, pod, node) (kube_skew_guard_held_karpenter_initialized) > 0
          or min_over_time(max without (instance, pod, node) (kube_skew_guard_join_holds_past_limit)[2m:30s]) > 0
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: Held nodes may make cluster-autoscaler stop scaling every pool, or Karpenter launch machines without end.
          description: *machines
          runbook: docs/runbook.md#kubeskewguardjoinholdspastlimit

      - alert: KubeSkewGuardBreakerOpen
        expr: label_replace(max without (instance, pod, node) (kube_skew_guard_breaker_open) == 1, "standing", "spared", "", "")
        for: 5m
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: Workers outside the allowed versions still take pods, because there were too many to hold.
          description: *machines
          runbook: docs/runbook.md#kubeskewguardbreakeropen

      - alert: KubeSkewGuardWouldHold
        expr: max without (instance, pod, node) (kube_skew_guard_pool_nodes{standing="audited"}) > 0
        for: 5m
        labels: {severity: info, namespace: *namespace}
        annotations:
          summary: Workers outside the allowed versions take pods, because the guard is in audit mode or paused.
          description: *machines
          runbook: docs/runbook.md#kubeskewguardwouldhold

      - alert: KubeSkewGuardUpgradeStalled
        expr: max without (instance, pod, node) (kube_skew_guard_upgrade_in_progress) == 1
        for: 1h
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: The apiservers have differed in minor version for an hour.
          description: >-
            Until they agree, nodes with the newer kubelet stay out of service.
            `kube-skew-guard status` gives each apiserver's address and version.
          runbook: docs/runbook.md#kubeskewguardupgradestalled

      - alert: KubeSkewGuardComponentSkew
        # `for` outlasts the minutes in which kubeadm replaces one node's components, one after another.
        # Installers pin the cloud-controller-manager apart from Kubernetes, so it often lags for good.
        expr: max without (instance, pod, node) (kube_skew_guard_components_outside{component!="cloud-controller-manager"}) > 0
        for: 5m
        labels: {severity: warning, namespace: *namespace}
        annotations:
          summary: A Kubernetes component is outside its allowed versions.
          description: >-
            {{ $value }} {{ $labels.component }} pod(s) break the version skew policy. A scheduler that is too new
            may schedule nothing. `kube-skew-guard status` and the ComponentSkew Events say more.
          runbook: docs/runbook.md#kubeskewguardcomponentskew

  # One alert, with a rule for each reason. Causes come first, and each `unless` keeps a reason silent while it may
  # only follow from one above. Most follow from a replica that has lost the apiservers, whose view then stays unsettled.
  # A cause must last 3 minutes to count, or each short lapse would start the other's `for` again.
  - name: kube-skew-guard.health
    rules:
      - alert: KubeSkewGuardNotGuarding
        # absent() cannot name a cluster, so the first half looks back an hour for the clusters that had a guard.
        # It drops the labels that the second half cannot have, so that the alert goes on without a break.
        expr: |
          group without (instance, pod, node, container, endpoint, service) (
            max_over_time(up{job="kube-skew-guard"}[1h])
            unless ignoring (instance, pod, node, container, endpoint, service) up{job="kube-skew-guard"} == 1
          )
          or absent_over_time(up{job="kube-skew-guard"}[1h])
        for: 10m
        labels: {reason: absent, severity: warning, namespace: *namespace}
        annotations:
          summary: No replica can be scraped.
          description: >-
            The guard is down or Prometheus has lost it. While it is down, nothing is checked and held nodes stay
            held. Its other alerts cannot fire.
          runbook: &not-guarding docs/runbook.md#kubeskewguardnotguarding

      - alert: KubeSkewGuardNotGuarding
        # One blind replica is enough: it admits whatever reaches it.
        expr: max without (instance, pod, node, state) (kube_skew_guard_view{state="blind"}) == 1
        for: 10m
        labels: {reason: blind, severity: warning, namespace: *namespace}
        annotations:
          summary: A replica cannot tell which kubelet versions are allowed.
          description: >-
            A replica has no live apiserver version, or no kubelet version suits all the apiservers. It denies nothing,
            and if it leads, no node is held or released.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        # An average, because on a busy apiserver the view settles now and then. The `and` leaves out replicas that
        # are gone. A replica that is blind for a shorter time than that alert needs is reported here.
        expr: |
          min without (instance, pod, node, state) (
            avg_over_time(kube_skew_guard_view{state="settled"}[10m]) < 0.5 and kube_skew_guard_view{state="settled"}
          )
          unless ignoring (instance, pod, node, state) min_over_time(kube_skew_guard_view{state="blind"}[10m]) == 1
        for: 10m
        labels: {reason: view-unsettled, severity: warning, namespace: *namespace}
        annotations:
          summary: Releases are stalled, because a replica's view of the cluster is out of date.
          description: >-
            Its view was settled for only {{ $value | humanizePercentage }} of the last 10 minutes, and nodes are
            released only on a settled view. It keeps losing contact with the apiservers, or its Node cache is old.
            Look for an overloaded apiserver, and at kube_skew_guard_node_cache_age_seconds.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        expr: |
          max without (instance, pod, node) (kube_skew_guard_leader) == 0
          unless ignoring (instance, pod, node, state) max_over_time(kube_skew_guard_view{state="settled"}[3m]) == 0
        for: 10m
        labels: {reason: no-leader, severity: warning, namespace: *namespace}
        annotations:
          summary: No replica holds the Lease.
          description: Joins are still checked, but no running node is held and no held node is released.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        # An average, because with one replica or apiserver cut off the canary fails only now and then.
        # It needs the ConfigMap that a leader makes.
        expr: |
          avg without (instance, pod, node) (avg_over_time(kube_skew_guard_canary_ok[5m])) < 0.75
          unless ignoring (instance, pod, node, state) max_over_time(kube_skew_guard_view{state="settled"}[3m]) == 0
          unless max without (instance, pod, node) (max_over_time(kube_skew_guard_leader[3m])) == 0
        for: 10m
        labels: {reason: canary-failing, severity: warning, namespace: *namespace}
        annotations:
          summary: The apiserver does not reach the webhook.
          description: >-
            Only {{ $value | humanizePercentage }} of the guard's dry-run requests came back to a webhook.
            Joins and binds that miss it are not checked.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        # `for` is longer than the range, so one burst of errors in an apiserver restart stays silent.
        expr: |
          sum without (instance, pod, node, result) (increase(kube_skew_guard_node_writes_total{result="error"}[5m])) > 0
          unless ignoring (instance, pod, node, state) max_over_time(kube_skew_guard_view{state="settled"}[3m]) == 0
        for: 10m
        labels: {reason: writes-failing, severity: warning, namespace: *namespace}
        annotations:
          summary: Writes to Nodes keep failing.
          description: The leader cannot hold or release some nodes. Its log has the apiserver's answer.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        # The gauge remembers a removal for 5 minutes, so someone who tries a few times by hand stays under `for`.
        expr: max without (instance, pod, node) (kube_skew_guard_contested_holds) > 0
        for: 10m
        labels: {reason: holds-contested, severity: warning, namespace: *namespace}
        annotations:
          summary: Something keeps removing the guard's taint.
          description: >-
            The guard puts the taint back on {{ $value }} node(s), but pods can land on them in between.
            The runbook shows how to find the controller that removes it.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        expr: |
          max without (instance, pod, node) (kube_skew_guard_overdue_holds) > 0
          unless ignoring (instance, pod, node, state) max_over_time(kube_skew_guard_view{state="settled"}[3m]) == 0
          unless max without (instance, pod, node) (max_over_time(kube_skew_guard_leader[3m])) == 0
          unless ignoring (instance, pod, node, result) increase(kube_skew_guard_node_writes_total{result="error"}[5m]) > 0
          unless ignoring (instance, pod, node) min_over_time(kube_skew_guard_contested_holds[3m]) > 0
        for: 5m
        labels: {reason: holds-overdue, severity: warning, namespace: *namespace}
        annotations:
          summary: Nodes that should be held have no taint.
          description: >-
            {{ $value }} node(s) are due to be held, but the taint has not come, so pods are allowed onto them.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        expr: |
          max without (instance, pod, node) (kube_skew_guard_bind_check_failing) == 1
          unless ignoring (instance, pod, node, state) max_over_time(kube_skew_guard_view{state="settled"}[3m]) == 0
          unless ignoring (instance, pod, node) max_over_time(kube_skew_guard_canary_ok[3m]) == 0
          unless ignoring (instance, pod, node, result) increase(kube_skew_guard_node_writes_total{result="error"}[5m]) > 0
        for: 10m
        labels: {reason: bind-check-failing, severity: warning, namespace: *namespace}
        annotations:
          summary: The guard cannot switch on its check of binds.
          description: >-
            Only the taint keeps pods off a node that is outside the allowed versions. `kube-skew-guard status` says why.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        expr: |
          max without (instance, pod, node) (kube_skew_guard_apiservers_unreachable) > 0
          unless ignoring (instance, pod, node, state) max_over_time(kube_skew_guard_view{state="settled"}[3m]) == 0
        for: 15m
        labels: {reason: apiserver-unreachable, severity: warning, namespace: *namespace}
        annotations:
          summary: An apiserver address does not answer the guard.
          description: >-
            {{ $value }} listed or configured address(es) are silent and do not count toward the version window.
            `kube-skew-guard status` shows which.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        expr: |
          max without (instance, pod, node) (kube_skew_guard_components_watched) == 0
          and ignoring (instance, pod, node) kube_skew_guard_leader == 1
          unless ignoring (instance, pod, node, state) max_over_time(kube_skew_guard_view{state="settled"}[3m]) == 0
        for: 15m
        labels: {reason: components-unwatched, severity: warning, namespace: *namespace}
        annotations:
          summary: The guard cannot read the pods in kube-system.
          description: Nodes are still guarded, but skew in the scheduler, controller-manager or kube-proxy goes unseen.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        # The gauge is 0 until a certificate is loaded. Self-issued ones are renewed with 30 days left.
        # Once it has expired, the canary takes over.
        expr: |
          min without (instance, pod, node) (kube_skew_guard_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
          unless ignoring (instance, pod, node) max_over_time(kube_skew_guard_canary_ok[10m]) == 0
        for: 15m
        labels: {reason: certificate-expiring, severity: warning, namespace: *namespace}
        annotations:
          summary: The webhook's serving certificate has under 14 days left.
          description: >-
            Time left: {{ $value | humanizeDuration }}. Once it has expired, the apiserver cannot call the webhook.
          runbook: *not-guarding

      - alert: KubeSkewGuardNotGuarding
        expr: max without (instance, pod, node) (kube_skew_guard_paused) == 1
        for: 3h
        labels: {reason: left-paused, severity: warning, namespace: *namespace}
        annotations:
          summary: The guard has been paused for 3 hours.
          description: >-
            Nothing is held or refused until the pause ends. Before you end it, run `kube-skew-guard status` to see
            who paused the guard, and which nodes it would then hold.
          runbook: *not-guarding
