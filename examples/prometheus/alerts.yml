# Alerts on runyard's /metrics. Name this file under `rule_files`, and the scrape job `runyard`.
# Every controller reports the whole fleet, so the rules on it drop the label `instance` and fire once.
# The thresholds are examples. After a change: promtool test rules alerts.test.yml
groups:
  - name: runyard
    rules:
      - alert: RunyardDown
        expr: up{job="runyard"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: A controller or its store is down, and runyard cannot send that alert itself.

      - alert: RunyardQueueStuck
        expr: max without (instance) (runyard_oldest_wait_seconds) > 900
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: A job has waited over 15 minutes. See `runyard why`.

      - alert: RunyardWaitsLong
        expr: histogram_quantile(0.95, sum without (instance) (rate(runyard_job_wait_seconds_bucket[1h]))) > 300
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: One job in twenty waits over 5 minutes.

      - alert: RunyardHostDown
        expr: max without (instance) (runyard_host_up + runyard_host_drained) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.host }} is not in touch."

      - alert: RunyardDeadService
        expr: max without (instance) (runyard_host_dead_runners) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A standing runner on {{ $labels.host }} is dead.

      - alert: RunyardDiskLow
        expr: max without (instance) (runyard_host_disk_usable_bytes) < 15e9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.host }} has under 15 GB of disk left."

      - alert: RunyardApiBudgetLow
        expr: max without (instance) (runyard_github_quota_remaining / runyard_github_quota_limit) < 0.1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: Under a tenth of GitHub's hourly quota is left.

      - alert: RunyardRerunCap
        expr: max without (instance) (increase(runyard_reruns_skipped_at_cap_total[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: A run lost a runner, and has had all its attempts.

      - alert: RunyardPoolBudget
        expr: max without (instance) (runyard_pool_spent_dollars >= 0.8 * runyard_pool_budget_dollars)
        labels: {severity: warning}
        annotations:
          summary: The pool {{ $labels.pool }} has spent most of this month's budget.

      - alert: RunyardPoolPaused
        expr: max without (instance) (runyard_pool_paused) == 1
        labels: {severity: critical}
        annotations:
          summary: Instances of the pool {{ $labels.pool }} fail to boot. See `runyard pool logs`.
