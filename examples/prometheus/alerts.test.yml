# A fleet that is well for ten minutes, and then fails in every way.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="runyard"}', values: 1x10 0x80}
      - {series: 'runyard_oldest_wait_seconds', values: 0+60x90}
      - {series: 'runyard_job_wait_seconds_bucket{le="300.0"}', values: 0+1x10 10x80}
      - {series: 'runyard_job_wait_seconds_bucket{le="600.0"}', values: 0+1x90}
      - {series: 'runyard_job_wait_seconds_bucket{le="+Inf"}', values: 0+1x90}
      - {series: 'runyard_host_up{host="studio", instance="a"}', values: 1x10 0x80}
      - {series: 'runyard_host_up{host="studio", instance="b"}', values: 1x10 0x80}
      - {series: 'runyard_host_drained{host="studio", instance="a"}', values: 0x90}
      - {series: 'runyard_host_drained{host="studio", instance="b"}', values: 0x90}
      - {series: 'runyard_host_up{host="drained"}', values: 0x90}
      - {series: 'runyard_host_drained{host="drained"}', values: 1x90}
      - {series: 'runyard_host_dead_runners{host="mini"}', values: 0x10 1x80}
      - {series: 'runyard_host_disk_usable_bytes{host="mini"}', values: 9e10x10 5e9x80}
      - {series: 'runyard_github_quota_limit', values: 5000x90}
      - {series: 'runyard_github_quota_remaining', values: 4000x10 100x80}
      - {series: 'runyard_reruns_skipped_at_cap_total', values: 0x30 1x60}
      - {series: 'runyard_pool_budget_dollars{pool="big"}', values: 100x90}
      - {series: 'runyard_pool_spent_dollars{pool="big"}', values: 0+2x90}
      - {series: 'runyard_pool_paused{pool="big"}', values: 0x10 1x80}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 10m, exp_samples: []}
    alert_rule_test:
      - alertname: RunyardDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, job: runyard}
            exp_annotations:
              summary: A controller or its store is down, and runyard cannot send that alert itself.
      - alertname: RunyardQueueStuck
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: A job has waited over 15 minutes. See `runyard why`.
      - alertname: RunyardWaitsLong
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: One job in twenty waits over 5 minutes.
      - alertname: RunyardHostDown
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, host: studio}
            exp_annotations:
              summary: studio is not in touch.
      - alertname: RunyardDeadService
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, host: mini}
            exp_annotations:
              summary: A standing runner on mini is dead.
      - alertname: RunyardDiskLow
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, host: mini}
            exp_annotations:
              summary: mini has under 15 GB of disk left.
      - alertname: RunyardApiBudgetLow
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: Under a tenth of GitHub's hourly quota is left.
      - alertname: RunyardRerunCap
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: A run lost a runner, and has had all its attempts.
      - alertname: RunyardPoolBudget
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: warning, pool: big}
            exp_annotations:
              summary: The pool big has spent most of this month's budget.
      - alertname: RunyardPoolPaused
        eval_time: 1h
        exp_alerts:
          - exp_labels: {severity: critical, pool: big}
            exp_annotations:
              summary: Instances of the pool big fail to boot. See `runyard pool logs`.
