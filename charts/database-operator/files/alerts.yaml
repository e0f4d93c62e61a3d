# Prometheus reads this file as it is. The chart wraps it in a PrometheusRule.
groups:
- name: database-operator
  rules:
  - alert: DatabaseUnavailable
    expr: >-
      max by (namespace, database) (database_operator_database_condition{type="Available", status="False", reason!="Importing"})
      unless on (namespace, database)
      database_operator_database_phase{phase=~"Pending|Initializing|Restoring|Hibernated|Terminating"}
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.database }} takes no writes."
      runbook_url: docs/runbooks.md#databaseunavailable
  - alert: DatabaseCommitsStalled
    expr: database_commits_stalled == 1
    for: 1m
    labels: {severity: critical}
    annotations:
      summary: "No commit gets through on {{ $labels.namespace }}/{{ $labels.pod }}."
      runbook_url: docs/runbooks.md#databasecommitsstalled
  - alert: DatabaseStalled
    expr: max by (namespace, database, reason) (database_operator_database_condition{type="Stalled", status="True"})
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.database }} waits for a person, because of {{ $labels.reason }}."
      runbook_url: docs/runbooks.md#databasestalled
  - alert: DatabaseUpgradeFailed
    expr: max by (namespace, database, from, to) (database_operator_database_upgrade_step{step="Failed"})
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.database }} stays on {{ $labels.from }}, since its upgrade to {{ $labels.to }} failed."
      runbook_url: docs/runbooks.md#databaseupgradefailed
  - alert: DatabaseStreamLagging
    expr: database_stream_lag_seconds > 300
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The consumer of {{ $labels.stream }} in {{ $labels.namespace }}/{{ $labels.database }} is {{ $value | humanizeDuration }} behind."
      runbook_url: docs/runbooks.md#databasestreamlagging
  - alert: DatabaseDegraded
    expr: max by (namespace, database) (database_operator_database_condition{type="Degraded", status="True"})
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.database }} serves with fewer members or copies than asked for."
      runbook_url: docs/runbooks.md#databasedegraded
  - alert: DatabaseGatewayWaiting
    expr: min_over_time(database_gateway_waiting_sessions[30s]) > 0
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "Sessions keep waiting in {{ $labels.namespace }}/{{ $labels.pod }}."
      runbook_url: docs/runbooks.md#databasegatewaywaiting
  - alert: DatabaseGatewayFull
    expr: database_gateway_clients / database_gateway_max_clients > 0.8
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pod }} has {{ $value | humanizePercentage }} of the clients that it takes."
      runbook_url: docs/runbooks.md#databasegatewayfull
  - alert: DatabaseMemberDown
    expr: max by (namespace, database, pod) (database_up == 0 or up{job="database-members"} == 0)
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The server of {{ $labels.namespace }}/{{ $labels.pod }} doesn't answer."
      runbook_url: docs/runbooks.md#databasememberdown
  - alert: DatabaseFailedOver
    expr: sum by (namespace, database) (increase(database_operator_database_failovers_total[15m])) > 0
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.database }} has failed over."
      runbook_url: docs/runbooks.md#databasefailedover
  - alert: DatabaseReplicaLagging
    expr: database_replication_lag_seconds > 30 unless database_standby_lag_seconds
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pod }} is {{ $value | humanizeDuration }} behind."
      runbook_url: docs/runbooks.md#databasereplicalagging
  - alert: DatabaseStandbyLagging
    expr: max by (namespace, database) (database_standby_lag_seconds) > 120
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The standby {{ $labels.namespace }}/{{ $labels.database }} is {{ $value | humanizeDuration }} behind its source."
      runbook_url: docs/runbooks.md#databasestandbylagging
  - alert: DatabaseDiskFilling
    expr: database_disk_used_bytes / (database_disk_used_bytes + database_disk_free_bytes) > 0.85
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The volume of {{ $labels.namespace }}/{{ $labels.pod }} is {{ $value | humanizePercentage }} full."
      runbook_url: docs/runbooks.md#databasediskfilling
  - alert: DatabaseConnectionsHigh
    expr: sum without (state) (database_connections) / database_max_connections > 0.8
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.pod }} uses {{ $value | humanizePercentage }} of its connections."
      runbook_url: docs/runbooks.md#databaseconnectionshigh
  - alert: DatabaseLongTransaction
    expr: database_longest_transaction_seconds > 3600
    for: 1m
    labels: {severity: warning}
    annotations:
      summary: "A transaction on {{ $labels.namespace }}/{{ $labels.pod }} has been open for {{ $value | humanizeDuration }}."
      runbook_url: docs/runbooks.md#databaselongtransaction
  - alert: DatabaseTransactionIdAge
    expr: max by (namespace, database) (database_transaction_id_age) > 1e9
    for: 10m
    labels: {severity: critical}
    annotations:
      summary: "{{ $labels.namespace }}/{{ $labels.database }} is halfway to transaction id wraparound."
      runbook_url: docs/runbooks.md#databasetransactionidage
  - alert: DatabaseBackupFailing
    expr: max by (namespace, database) (database_operator_database_condition{type="BackupHealthy", status="False"})
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The last backup of {{ $labels.namespace }}/{{ $labels.database }} failed, or one is overdue."
      runbook_url: docs/runbooks.md#databasebackupfailing
  - alert: DatabaseArchivingFailing
    expr: max by (namespace, database) (database_operator_database_condition{type="ArchivingHealthy", status="False"})
    for: 5m
    labels: {severity: warning}
    annotations:
      summary: "The log of {{ $labels.namespace }}/{{ $labels.database }} doesn't reach its store."
      runbook_url: docs/runbooks.md#databasearchivingfailing
  - alert: DatabaseCertificateExpiring
    expr: database_operator_database_certificate_expiry_timestamp_seconds - time() < 7 * 86400
    for: 10m
    labels: {severity: warning}
    annotations:
      summary: "The {{ $labels.certificate }} certificate of {{ $labels.namespace }}/{{ $labels.database }} ends within a week."
      runbook_url: docs/runbooks.md#databasecertificateexpiring
  - alert: DatabaseOperatorDown
    expr: max by (namespace, release) (database_operator_leader) == 0 or absent(database_operator_leader)
    for: 2m
    labels: {severity: critical}
    annotations:
      summary: "No operator leads, so nothing fails over."
      runbook_url: docs/runbooks.md#databaseoperatordown
  - alert: DatabaseOperatorErrors
    expr: sum by (namespace, release) (rate(database_operator_reconciles_total{result="error"}[5m])) > 0.01
    for: 15m
    labels: {severity: warning}
    annotations:
      summary: "The operator's passes keep failing."
      runbook_url: docs/runbooks.md#databaseoperatorerrors
