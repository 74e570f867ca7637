# Prometheus rules for slotinit. Give each service a job of its own, which scrapes port 7468 of `tasks.SERVICE`.
groups:
  - name: slotinit
    rules:
      # Swarm's DNS lists only healthy tasks, so a service without any has no metrics at all.
      - alert: SlotinitVanished
        expr: max by (job) (max_over_time(slotinit_healthy[1d])) unless on (job) slotinit_healthy
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No task of {{ $labels.job }} answers. See `docker service ps --no-trunc`."
      - alert: SlotinitNoPrimary
        expr: max by (job) (slotinit_primary) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} does not serve. `slotinit status` says why."
      # Each task counts its peers too, and so also those that DNS does not list.
      - alert: SlotinitNeedsOperator
        expr: max by (job, reason) (slotinit_tasks_needing_help) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "A task of {{ $labels.job }} waits for a person. Look up {{ $labels.reason }} in the runbook."
      - alert: SlotinitDataAtRisk
        expr: max by (job, risk) (slotinit_risks) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has data that one lost disk would take with it. `slotinit status` names it."
      - alert: SlotinitStuckJoin
        expr: max by (job) (slotinit_members{state=~"joining|empty|stopped|no seat"}) > 0
        for: 2h
        labels: {severity: warning}
        annotations:
          summary: "A member of {{ $labels.job }} has not joined for two hours."
      - alert: SlotinitNoStandby
        expr: max by (job) (max_over_time(slotinit_members{state="standby"}[1d])) unless on (job) slotinit_members{state="standby"}
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has lost its last standby."
      - alert: SlotinitNoQuorum
        expr: slotinit_quorum == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not part of a live cluster."
      - alert: SlotinitTooFewMembers
        expr: max by (job) (sum by (job, instance) (slotinit_members{state=~"synced|donor|witness"})) < 3 or max by (job) (slotinit_missing_slots) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} lacks a member, and may not outlive the loss of another."
      - alert: SlotinitSlowStorage
        expr: increase(slotinit_freezes_total[15m]) > 0 or slotinit_lease_age_seconds > 30
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} could not renew its lease in time. Check its link to the storage."
      - alert: SlotinitRestarts
        expr: increase(slotinit_engine_restarts_total[30m]) > 2 or increase(slotinit_sidecar_restarts_total[30m]) > 5
        labels: {severity: warning}
        annotations:
          summary: "The engine or a sidecar of {{ $labels.instance }} keeps ending. Its log says why."
      - alert: SlotinitRecovered
        expr: slotinit_recoveries_total > 0 unless slotinit_recoveries_total offset 1h == slotinit_recoveries_total
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.job }} has had a full outage, and has recovered."
      - alert: SlotinitDataSetAside
        expr: max by (job) (slotinit_most_set_aside_bytes) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} has data that may hold lost writes. Check it, then run `slotinit prune`."
      - alert: SlotinitConnectionsFail
        expr: increase(slotinit_failed_connections_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has turned connections away for want of a primary."
      - alert: SlotinitBackupFails
        expr: min by (job) (slotinit_backup_failing) == 1
        for: 30m
        labels: {severity: critical}
        annotations:
          summary: "The backups of {{ $labels.job }} fail. `slotinit status` says why."
      - alert: SlotinitBackupOverdue
        expr: max by (job) (slotinit_backup_due_timestamp_seconds) < time() - 6 * 3600 or max by (job) (slotinit_backup_test_due_timestamp_seconds) < time() - 24 * 3600
        labels: {severity: warning}
        annotations:
          summary: "A backup of {{ $labels.job }} or its test is overdue. Run `slotinit backup` to see why."
      - alert: SlotinitLogBehind
        expr: max by (job) (slotinit_backup_restorable_timestamp_seconds) < time() - 600 and max by (job) (slotinit_backup_has_log) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The latest writes of {{ $labels.job }} cannot be restored. See `slotinit backup list`."
      - alert: SlotinitTestRestoreFailed
        expr: max by (job) (slotinit_backup_test_passed) == 0
        labels: {severity: critical}
        annotations:
          summary: "The last backup of {{ $labels.job }} could not be restored. `slotinit backup list` says why."
