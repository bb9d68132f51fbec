# Every rule aggregates `by (cluster)`: the replicas then give one alert, and where there is no such label it is
# simply left out. Only the two rules about lost capacity page, since holds and refusals are part of a healthy
# upgrade and a broken guard fails open. The promtool tests are in tests/alerts.
groups:
  - name: kube-skew-guard.nodes
    rules:
      - alert: KubeSkewGuardJoinsRejected
        # increase() cannot see a refusal from before a replica's first scrape, hence the `unless ... offset`.
        # The gauge ends the alert when the machine joins, and is per replica, hence "at least".
        # Refusals are usual while the control plane rolls, and machines need a few minutes after it to retry.
        expr: |
          max by (cluster) (
            kube_skew_guard_refused_machines > 0
            and (
              increase(kube_skew_guard_rejected_joins_total[5m]) > 0
              or (kube_skew_guard_rejected_joins_total > 0 unless kube_skew_guard_rejected_joins_total offset 5m)
            )
          )
          unless max by (cluster) (max_over_time(kube_skew_guard_upgrade_in_progress[5m])) == 1
        labels:
          severity: warning
        annotations:
          summary: Machines are being refused for their kubelet version.
          description: >-
            At least {{ $value }} machine(s) refused in the last 5 minutes still have no Node.
            `kube-skew-guard status` names them and the apiserver in their way.
          runbook: docs/runbook.md#kubeskewguardjoinsrejected

      - alert: KubeSkewGuardPodsUnschedulable
        # The scheduler moves a pod between its queues on each retry, hence max_over_time.
        # The `unless` gives a control-plane roll 30 minutes before the clock starts.
        expr: |
          (
            max by (cluster) (kube_skew_guard_workers{state="held"}) > 0
            or max by (cluster) (kube_skew_guard_refused_machines) > 0
          )
          and (
            max by (cluster) (kube_pod_status_unschedulable) > 0
            or max by (cluster) (max_over_time(scheduler_pending_pods{queue="unschedulable"}[2m])) > 0
          )
          unless (
            max by (cluster) (kube_skew_guard_upgrade_in_progress) == 1
            unless max by (cluster) (kube_skew_guard_upgrade_in_progress offset 30m) == 1
          )
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: Pods cannot be scheduled while workers are held or refused.
          description: >-
            Pods have lacked a node for 15 minutes or more, and at least {{ $value }} machine(s) are kept out of
            service for their kubelet version. Start with `kube-skew-guard status`.
          runbook: docs/runbook.md#kubeskewguardpodsunschedulable

      - alert: KubeSkewGuardNoGoodWorkers
        expr: |
          (
            max by (cluster) (kube_skew_guard_workers{state="held"}) > 0
            or max by (cluster) (kube_skew_guard_refused_machines) > 0
          )
          and max by (cluster) (kube_skew_guard_workers{state="good"}) == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No worker can take pods, and some are held or refused.
          description: >-
            No worker is Ready, uncordoned and free of a hold, and at least {{ $value }} machine(s) are kept out of
            service for their kubelet version. Stop any node roll, then run `kube-skew-guard status`.
          runbook: docs/runbook.md#kubeskewguardnogoodworkers

      - alert: KubeSkewGuardHeldWithoutUpgrade
        # A lone apiserver never shows an upgrade in progress, so `for` must outlast its replacement.
        expr: |
          max by (cluster) (kube_skew_guard_workers{state="held"}) > 0
          unless max by (cluster) (kube_skew_guard_upgrade_in_progress) == 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: Workers are held and no control-plane upgrade is visible.
          description: >-
            {{ $value }} worker(s) are held, and for 30 minutes the apiservers have agreed on one minor version.
            A pool probably has the wrong image. `kube-skew-guard status` lists the nodes.
          runbook: docs/runbook.md#kubeskewguardheldwithoutupgrade

      - alert: KubeSkewGuardBreakerOpen
        expr: max by (cluster) (kube_skew_guard_breaker_open) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Too much of the fleet is outside the version window to hold it.
          description: >-
            The guard has stopped holding running nodes, so pods still land on kubelets that the apiservers do not
            support. Look for a control-plane rollback in `kube-skew-guard status`.
          runbook: docs/runbook.md#kubeskewguardbreakeropen

      - alert: KubeSkewGuardWouldHold
        expr: max by (cluster) (kube_skew_guard_nodes{standing="audited"}) > 0
        for: 5m
        labels:
          severity: info
        annotations:
          summary: Nodes would be held if the guard were enforcing.
          description: >-
            {{ $value }} node(s) are outside the version window and take pods, because the guard is in audit mode
            or paused. `kube-skew-guard status` lists them.
          runbook: docs/runbook.md#kubeskewguardwouldhold

  - name: kube-skew-guard.autoscalers
    rules:
      - alert: KubeSkewGuardJoinHoldsPastLimit
        # cluster-autoscaler halts about 18 minutes after the nodes join, upgrade or not.
        expr: max by (cluster) (kube_skew_guard_join_holds_past_limit) > 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: So many new nodes are held that cluster-autoscaler may stop scaling every pool.
          description: >-
            {{ $value }} node(s) are held past the limit. If this cluster has cluster-autoscaler, you have about
            15 minutes to correct the pool's image and remove them. `kube-skew-guard status` lists them.
          runbook: docs/runbook.md#kubeskewguardjoinholdspastlimit

      - alert: KubeSkewGuardKarpenterIgnoresHold
        # No `for`: Karpenter can launch another batch each time that machines boot.
        expr: max by (cluster) (kube_skew_guard_held_karpenter_initialized) > 0
        labels:
          severity: warning
        annotations:
          summary: Karpenter takes held nodes for working ones.
          description: >-
            Karpenter has marked {{ $value }} held node(s) as initialized. It may launch machines without end, and
            drain working nodes. `kube-skew-guard explain NODE` prints the commands that stop it.
          runbook: docs/runbook.md#kubeskewguardkarpenterignoreshold

      - alert: KubeSkewGuardCustomTaintPrefix
        expr: max by (cluster) (kube_skew_guard_custom_taint_prefix) == 1
        for: 15m
        labels:
          severity: info
        annotations:
          summary: The guard's taint has a prefix that autoscalers do not know.
          description: >-
            Once a node is held, cluster-autoscaler may launch machines without end and then give up on that pool.
            Unset taintPrefix, or silence this if the cluster has no autoscaler.
          runbook: docs/runbook.md#kubeskewguardcustomtaintprefix

  - name: kube-skew-guard.control-plane
    rules:
      - alert: KubeSkewGuardUpgradeStalled
        expr: max by (cluster) (kube_skew_guard_upgrade_in_progress) == 1
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: The apiservers have differed in minor version for an hour.
          description: >-
            Nodes with the new kubelet stay out of service until the last old apiserver is gone.
            `kube-skew-guard status` gives its address.
          runbook: docs/runbook.md#kubeskewguardupgradestalled

      - alert: KubeSkewGuardApiserverUnreachable
        expr: max by (cluster) (kube_skew_guard_apiservers_unreachable) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: An apiserver address does not answer the guard.
          description: >-
            {{ $value }} listed or configured address(es) are silent and do not count toward the version window.
            `kube-skew-guard status` shows which.
          runbook: docs/runbook.md#kubeskewguardapiserverunreachable

      - alert: KubeSkewGuardComponentSkew
        # `for` outlasts the minutes in which kubeadm replaces one node's components, one after another.
        # Installers pin the cloud-controller-manager apart from Kubernetes, so it often lags for good.
        expr: max by (cluster, component) (kube_skew_guard_components_outside{component!="cloud-controller-manager"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A Kubernetes component is outside its allowed versions.
          description: >-
            {{ $value }} {{ $labels.component }} pod(s) break the version skew policy. A scheduler that is too new
            may schedule nothing. `kube-skew-guard status` and the ComponentSkew Events say more.
          runbook: docs/runbook.md#kubeskewguardcomponentskew

      - alert: KubeSkewGuardComponentsUnwatched
        expr: max by (cluster) (kube_skew_guard_components_watched) == 0 and max by (cluster) (kube_skew_guard_leader) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The guard cannot read the pods in kube-system.
          description: Nodes are still guarded, but skew in the scheduler, controller-manager or kube-proxy goes unseen.
          runbook: docs/runbook.md#kubeskewguardcomponentsunwatched

  - name: kube-skew-guard.health
    rules:
      - alert: KubeSkewGuardBlind
        # One blind replica is enough: it admits whatever reaches it.
        expr: max by (cluster) (kube_skew_guard_view{state="blind"}) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Not guarding: a replica cannot tell which kubelet versions are allowed."
          description: >-
            A replica has no live apiserver version, an empty window, or a stale Node cache. It denies nothing,
            and if it leads, no node is held or released.
          runbook: docs/runbook.md#kubeskewguardblind

      - alert: KubeSkewGuardViewUnsettled
        # An average, because on a busy apiserver the view settles now and then. The `and` leaves out replicas that
        # are gone, and the `unless` those that KubeSkewGuardBlind covers.
        expr: |
          min by (cluster) (
            avg_over_time(kube_skew_guard_view{state="settled"}[10m]) < 0.5
            and kube_skew_guard_view{state="settled"}
            unless ignoring (state) min_over_time(kube_skew_guard_view{state="blind"}[10m]) == 1
          )
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Releases are stalled: a replica keeps losing contact with the apiservers."
          description: >-
            Its view was settled for only {{ $value | humanizePercentage }} of the last 10 minutes, and nodes are
            released only on a settled view. Look for an overloaded apiserver.
          runbook: docs/runbook.md#kubeskewguardviewunsettled

      - alert: KubeSkewGuardCanaryFailing
        # An average, because with one replica or apiserver cut off the canary fails only now and then.
        expr: avg by (cluster) (avg_over_time(kube_skew_guard_canary_ok[5m])) < 0.75
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Not guarding: the apiserver does not reach the webhook."
          description: >-
            Only {{ $value | humanizePercentage }} of the guard's dry-run requests came back to a webhook.
            Joins and binds that miss it are not checked.
          runbook: docs/runbook.md#kubeskewguardcanaryfailing

      - alert: KubeSkewGuardWritesFailing
        # `for` is longer than the range, so one burst of errors in an apiserver restart stays silent.
        expr: sum by (cluster) (increase(kube_skew_guard_node_writes_total{result="error"}[5m])) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Not guarding: writes to Nodes keep failing."
          description: The leader cannot hold or release some nodes. Its log has the apiserver's answer.
          runbook: docs/runbook.md#kubeskewguardwritesfailing

      - alert: KubeSkewGuardHoldsOverdue
        expr: max by (cluster) (kube_skew_guard_overdue_holds) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Not guarding: nodes that should be held have no taint."
          description: >-
            {{ $value }} node(s) are due to be held, but the taint has not come, so pods are allowed onto them.
          runbook: docs/runbook.md#kubeskewguardholdsoverdue

      - alert: KubeSkewGuardHoldsContested
        # The gauge remembers a removal for 5 minutes, so someone who tries a few times by hand stays under `for`.
        expr: max by (cluster) (kube_skew_guard_contested_holds) > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Not guarding: something keeps removing the guard's taint."
          description: >-
            The guard puts the taint back on {{ $value }} node(s), but pods can land on them
            in between. Cordon them, then find the controller that removes it.
          runbook: docs/runbook.md#kubeskewguardholdscontested

      - alert: KubeSkewGuardNoLeader
        expr: max by (cluster) (kube_skew_guard_leader) == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Not guarding: no replica holds the Lease."
          description: Joins are still checked, but no running node is held and no held node is released.
          runbook: docs/runbook.md#kubeskewguardnoleader

      - alert: KubeSkewGuardAbsent
        # absent() cannot name a cluster, so the first half looks back an hour for the clusters that had a guard.
        expr: |
          (
            group by (cluster) (max_over_time(up{job="kube-skew-guard"}[1h]))
            unless max by (cluster) (up{job="kube-skew-guard"}) == 1
          )
          or group by (cluster) (absent_over_time(up{job="kube-skew-guard"}[1h]))
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Not guarding: no replica can be scraped."
          description: >-
            The guard is down or Prometheus has lost it. While it is down, nothing is checked and held nodes stay
            held. Its other alerts cannot fire.
          runbook: docs/runbook.md#kubeskewguardabsent

      - alert: KubeSkewGuardLeftPaused
        expr: max by (cluster) (kube_skew_guard_paused) == 1
        for: 3h
        labels:
          severity: warning
        annotations:
          summary: The guard has been paused for 3 hours.
          description: Nothing is held or refused until the pause expires or someone runs `kube-skew-guard resume`.
          runbook: docs/runbook.md#kubeskewguardleftpaused

      - alert: KubeSkewGuardCertificateExpiring
        # The gauge is 0 until a certificate is loaded. Self-issued ones are renewed with 30 days left.
        expr: min by (cluster) (kube_skew_guard_certificate_expiry_timestamp_seconds > 0) - time() < 14 * 86400
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The webhook's serving certificate has under 14 days left.
          description: >-
            Time left: {{ $value | humanizeDuration }}. Once it has expired, the apiserver cannot call the webhook.
          runbook: docs/runbook.md#kubeskewguardcertificateexpiring
