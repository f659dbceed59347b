groups:
  - name: clusterman
    rules:
      - alert: ClustermanNoLeader
        # The second half finds a pool that has no replica left.
        expr: |
          max by (cluster, pool) (clusterman_leader{dry_run="False"}) == 0
          or (max by (cluster, pool) (max_over_time(clusterman_leader{dry_run="False"}[6h]))
            unless on (cluster, pool) clusterman_leader{dry_run="False"})
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: Nothing is scaling {{ $labels.pool }} in {{ $labels.cluster }}.
      - alert: ClustermanNotDeciding
        expr: |
          clusterman_leader == 1 unless
          (time() - clusterman_last_decision_timestamp_seconds < 3 * clusterman_period_seconds + 60)
        for: 3m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.pool }} in {{ $labels.cluster }} cannot be read. See the daemon's log for the cause."
      - alert: ClustermanStuckPool
        expr: clusterman_alert{alert="stuck_pool", dry_run="False"} == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Instances of {{ $labels.pool }} in {{ $labels.cluster }} do not launch or do not join.
      - alert: ClustermanOrphanBrake
        expr: clusterman_alert{alert="orphan_brake", dry_run="False"} == 1
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Most instances of {{ $labels.pool }} in {{ $labels.cluster }} match no node.
      - alert: ClustermanCannotTerminate
        expr: clusterman_alert{alert="cannot_terminate", dry_run="False"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A group of {{ $labels.pool }} in {{ $labels.cluster }} refuses to terminate instances, so it cannot shrink.
      - alert: ClustermanSignalFailed
        expr: clusterman_alert{alert="signal_failed", dry_run="False"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The signal of {{ $labels.pool }} in {{ $labels.cluster }} is failing, so the pool cannot shrink.
      - alert: ClustermanStoreFailed
        expr: clusterman_alert{alert="store_failed", dry_run="False"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The store of {{ $labels.pool }} in {{ $labels.cluster }} fails, so the pool cannot shrink.
      - alert: ClustermanAtMaxCapacity
        expr: clusterman_alert{alert="max_capacity", dry_run="False"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} in {{ $labels.cluster }} needs more than its maximum capacity."
      - alert: ClustermanAtMaxHourlyCost
        expr: clusterman_alert{alert="max_hourly_cost", dry_run="False"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} in {{ $labels.cluster }} needs more capacity than max_hourly_cost allows."
      - alert: ClustermanAtClusterLimit
        expr: clusterman_alert{alert="cluster_limit", dry_run="False"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} in {{ $labels.cluster }} needs more capacity than cluster_limits allow."
      - alert: ClustermanRecyclingHalted
        expr: clusterman_alert{alert=~"recycling_(halted|skipped)", dry_run="False"} == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Nodes of {{ $labels.pool }} in {{ $labels.cluster }} are not being replaced.
      - alert: ClustermanRepairStopped
        expr: clusterman_alert{alert=~"repair_(halted|blocked)", dry_run="False"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Failed nodes of {{ $labels.pool }} in {{ $labels.cluster }} are not being replaced.
      - alert: ClustermanBadConfig
        expr: clusterman_alert{alert="bad_config", dry_run="False"} == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} in {{ $labels.cluster }} has a bad config. It uses the last good one, or is left out if it has none."
      - alert: ClustermanActionsFailing
        expr: increase(clusterman_errors_total{kind=~"(resize|remove|withdraw|store)_failed", dry_run="False"}[30m]) > 3
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.pool }} in {{ $labels.cluster }} keeps reporting {{ $labels.kind }}."
