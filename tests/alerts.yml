# For `promtool test rules`: each state that needs a person fires its own alert, and no other.
rule_files: [../examples/alerts.yml]
evaluation_interval: 1m
tests:
  - name: all is well
    interval: 1m
    input_series:
      - {series: 'slotinit_healthy{job="db",instance="a"}', values: 1x200}
      - {series: 'slotinit_primary{job="db",instance="a"}', values: 1x200}
      - {series: 'slotinit_quorum{job="db",instance="a"}', values: 1x200}
      - {series: 'slotinit_members{job="db",instance="a",state="synced"}', values: 3x200}
      - {series: 'slotinit_missing_slots{job="db",instance="a"}', values: 0x200}
      - {series: 'slotinit_most_set_aside_bytes{job="db",instance="a"}', values: 0x200}
      - {series: 'slotinit_recoveries_total{job="db",instance="a"}', values: 0x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: []
  - name: no task is in DNS
    interval: 1m
    input_series:
      - {series: 'slotinit_healthy{job="db",instance="a"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitVanished"}', value: 1}]
  - name: no primary
    interval: 1m
    input_series:
      - {series: 'slotinit_primary{job="db",instance="a"}', values: 0x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitNoPrimary"}', value: 1}]
  - name: a peer is refused
    interval: 1m
    input_series:
      - {series: 'slotinit_tasks_needing_help{job="db",instance="a",reason="other-volume"}', values: 1x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitNeedsOperator"}', value: 1}]
  - name: a table is not replicated
    interval: 1m
    input_series:
      - {series: 'slotinit_risks{job="db",instance="a",risk="unreplicated-table"}', values: 1x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitDataAtRisk"}', value: 1}]
  - name: a join is stuck
    interval: 1m
    input_series:
      - {series: 'slotinit_members{job="db",instance="a",state="joining"}', values: 1x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitStuckJoin"}', value: 1}]
  - name: the standby is lost
    interval: 1m
    input_series:
      - {series: 'slotinit_members{job="db",instance="a",state="standby"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitNoStandby"}', value: 1}]
  - name: no quorum
    interval: 1m
    input_series:
      - {series: 'slotinit_quorum{job="db",instance="a"}', values: 0x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitNoQuorum"}', value: 1}]
  - name: two members are left
    interval: 1m
    input_series:
      - {series: 'slotinit_members{job="db",instance="a",state="synced"}', values: 2x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitTooFewMembers"}', value: 1}]
  - name: a slot of five is missing
    interval: 1m
    input_series:
      - {series: 'slotinit_members{job="db",instance="a",state="synced"}', values: 4x200}
      - {series: 'slotinit_missing_slots{job="db",instance="a"}', values: 1x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitTooFewMembers"}', value: 1}]
  - name: the lease is late
    interval: 1m
    input_series:
      - {series: 'slotinit_lease_age_seconds{job="db",instance="a"}', values: 40x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitSlowStorage"}', value: 1}]
  - name: the engine keeps ending
    interval: 1m
    input_series:
      - {series: 'slotinit_engine_restarts_total{job="db",instance="a"}', values: 0+1x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitRestarts"}', value: 1}]
  - name: there was an outage
    interval: 1m
    input_series:
      - {series: 'slotinit_recoveries_total{job="db",instance="a"}', values: 0x170 1x30}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitRecovered"}', value: 1}]
  - name: a peer has set data aside
    interval: 1m
    input_series:
      - {series: 'slotinit_most_set_aside_bytes{job="db",instance="a"}', values: 9000x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitDataSetAside"}', value: 1}]
  - name: connections are turned away
    interval: 1m
    input_series:
      - {series: 'slotinit_failed_connections_total{job="db",instance="a"}', values: 0+1x200}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3h
        exp_samples: [{labels: '{alertname="SlotinitConnectionsFail"}', value: 1}]
  - name: the backups are well
    interval: 1m
    input_series:
      - {series: 'slotinit_backup_failing{job="db",instance="a"}', values: 0x500}
      - {series: 'slotinit_backup_has_log{job="db",instance="a"}', values: 1x500}
      - {series: 'slotinit_backup_restorable_timestamp_seconds{job="db",instance="a"}', values: 0+60x500}
      - {series: 'slotinit_backup_due_timestamp_seconds{job="db",instance="a"}', values: 86400x500}
      - {series: 'slotinit_backup_test_passed{job="db",instance="a"}', values: 1x500}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples: []
  - name: the backups fail
    interval: 1m
    input_series:
      - {series: 'slotinit_backup_failing{job="db",instance="a"}', values: 1x500}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples: [{labels: '{alertname="SlotinitBackupFails"}', value: 1}]
  - name: a backup is overdue, and there is no log
    interval: 1m
    input_series:
      - {series: 'slotinit_backup_due_timestamp_seconds{job="db",instance="a"}', values: 0x500}
      - {series: 'slotinit_backup_has_log{job="db",instance="a"}', values: 0x500}
      - {series: 'slotinit_backup_restorable_timestamp_seconds{job="db",instance="a"}', values: 0x500}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples: [{labels: '{alertname="SlotinitBackupOverdue"}', value: 1}]
  - name: the log stands still
    interval: 1m
    input_series:
      - {series: 'slotinit_backup_has_log{job="db",instance="a"}', values: 1x500}
      - {series: 'slotinit_backup_restorable_timestamp_seconds{job="db",instance="a"}', values: 0x500}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples: [{labels: '{alertname="SlotinitLogBehind"}', value: 1}]
  - name: a test restore has failed
    interval: 1m
    input_series:
      - {series: 'slotinit_backup_test_passed{job="db",instance="a"}', values: 0x500}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 7h
        exp_samples: [{labels: '{alertname="SlotinitTestRestoreFailed"}', value: 1}]
