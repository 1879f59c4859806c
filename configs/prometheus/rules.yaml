# Recording and alerting rules for a fleet of sidecars.
#
# With more than one Kafka cluster, give the sidecars and the brokers a `kafka_cluster` target label.
# Prefix each runbook_url with the address of your copy of the docs.
groups:
  - name: leaderlens
    rules:
      - record: leaderlens:client_stalled:ratio_rate5m
        expr: sum by (kafka_cluster, instance, client_id, role) (rate(leaderlens_client_stalled_seconds_total[5m]))
      # A series begins with its first error or pause, which increase() misses, and which is often the only one. So
      # each of these counts the whole of a series that began, or whose proxy started, within the five minutes.
      - record: leaderlens:partition_errors:increase5m
        expr: >
          sum by (kafka_cluster, instance, client_id, topic, partition, error) (
            leaderlens_partition_errors_total and on (instance) leaderlens_uptime_seconds < 300
            or (leaderlens_partition_errors_total unless leaderlens_partition_errors_total offset 5m) and on (instance) leaderlens_uptime_seconds offset 5m
            or increase(leaderlens_partition_errors_total[5m])
          ) > 0
      - record: leaderlens:client_errors:increase5m
        expr: >
          sum by (kafka_cluster, instance, client_id, api, error) (
            leaderlens_client_errors_total and on (instance) leaderlens_uptime_seconds < 300
            or (leaderlens_client_errors_total unless leaderlens_client_errors_total offset 5m) and on (instance) leaderlens_uptime_seconds offset 5m
            or increase(leaderlens_client_errors_total[5m])
          )
      - record: leaderlens:client_paused_seconds:increase5m
        expr: >
          sum by (kafka_cluster, instance, client_id, party, reason) (
            leaderlens_client_paused_seconds_total and on (instance) leaderlens_uptime_seconds < 300
            or (leaderlens_client_paused_seconds_total unless leaderlens_client_paused_seconds_total offset 5m) and on (instance) leaderlens_uptime_seconds offset 5m
            or increase(leaderlens_client_paused_seconds_total[5m])
          )
      - record: leaderlens:long_pauses:total
        expr: leaderlens_pause_duration_seconds_count - ignoring (le) leaderlens_pause_duration_seconds_bucket{le=~"5|5.0"}
      - record: leaderlens:long_pauses:increase5m
        expr: >
          sum by (kafka_cluster, instance, client_id, role) (
            leaderlens:long_pauses:total and on (instance) leaderlens_uptime_seconds < 300
            or (leaderlens:long_pauses:total unless leaderlens:long_pauses:total offset 5m) and on (instance) leaderlens_uptime_seconds offset 5m
            or increase(leaderlens:long_pauses:total[5m])
          )
      - record: leaderlens:client_paused:ratio_rate5m
        expr: sum without (instance) (leaderlens:client_paused_seconds:increase5m) / 300
      - record: leaderlens:client_errors:rate5m
        expr: sum without (instance, api) (leaderlens:client_errors:increase5m) / 300
      - record: leaderlens:retry_overhead_seconds:p99_5m
        expr: histogram_quantile(0.99, sum by (kafka_cluster, client_id, le) (rate(leaderlens_retry_overhead_seconds_bucket[5m])))
      # Every sidecar sees the same election, so they are not added up.
      - record: leaderlens:leader_changes:rate5m
        expr: sum by (kafka_cluster) (max by (kafka_cluster, topic) (rate(leaderlens_leader_changes_observed_total[5m])))
      # A suspected stall may be an idle client. The second series has those that are not.
      - record: leaderlens:oldest_stall_seconds:max
        expr: >
          max by (kafka_cluster, instance, client_id, role) (
            leaderlens_oldest_stall_seconds{state!="suspected"} or leaderlens_open_pause_seconds
          )

      # A move or a clean restart pauses an app for up to a few seconds, and a broker that fails for at least nine.
      # The second half catches a pause that began and ended between two evaluations.
      - alert: KafkaClientStalled
        expr: leaderlens:oldest_stall_seconds:max > 5 or leaderlens:long_pauses:increase5m > 0
        labels: { severity: critical }
        annotations:
          summary: "Client {{ $labels.client_id }} could not {{ $labels.role }} for over 5 s"
          runbook_url: docs/runbook.md#a-client-is-stalled
      - alert: KafkaClientOftenStalled
        expr: leaderlens:client_stalled:ratio_rate5m > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Client {{ $labels.client_id }} is stalled over 5% of the time"
          runbook_url: docs/runbook.md#a-client-is-stalled
      - alert: KafkaRecordsAtRisk
        expr: max by (kafka_cluster, kind) (leaderlens_findings{kind=~"offline_partition|no_election|metadata_lag|suspected_data_loss|misrouted_write|records_given_up|records_skipped"}) > 0
        labels: { severity: critical }
        annotations:
          summary: "leaderlens has found {{ $labels.kind }}"
          runbook_url: "docs/runbook.md#{{ $labels.kind }}"
      # A rolling restart keeps some broker away or behind throughout, so those count only once leaders stand still.
      - alert: KafkaLeadershipTrouble
        expr: >
          max by (kafka_cluster, kind) (leaderlens_findings{kind=~"flapping_broker|election_storm|slow_broker|follower_lag|coordinator_wait"}) > 0
          or max by (kafka_cluster, kind) (leaderlens_findings{kind=~"broker_loss|isr_shrink|leader_imbalance"}) > 0
          unless on (kafka_cluster) leaderlens:leader_changes:rate5m > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "leaderlens has found {{ $labels.kind }}"
          runbook_url: "docs/runbook.md#{{ $labels.kind }}"
      - alert: KafkaBrokerFailed
        expr: max by (kafka_cluster, kind, broker) (leaderlens_open_faults{kind=~"broker_crash|broker_hang|broker_isolated|broker_refusing"}) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "Clients see {{ $labels.kind }} on broker {{ $labels.broker }}"
          runbook_url: "docs/runbook.md#{{ $labels.kind }}"
      - alert: KafkaProxyKeepsClientsOut
        expr: max by (kafka_cluster, instance, kind) (leaderlens_findings{kind=~"proxy_refusing|tls_failure"}) > 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The sidecar {{ $labels.instance }} has found {{ $labels.kind }}"
          runbook_url: "docs/runbook.md#{{ $labels.kind }}"
      - alert: KafkaClientTrouble
        expr: max by (kafka_cluster, instance, kind) (leaderlens_findings{kind=~"stale_client|slow_retry|retry_storm|blind_spot|stuck_consumer|open_transaction|long_rebalance|login_refused|missing_topic|network_path|unclear_fault|proxy_starved"}) > 0
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "The sidecar {{ $labels.instance }} has found {{ $labels.kind }}"
          runbook_url: "docs/runbook.md#{{ $labels.kind }}"

  # A controller's health is not on the client wire. These rules take it from the brokers' JMX
  # exporter, configured as in jmx-exporter.yaml, and stay silent without it.
  - name: leaderlens-with-brokers
    rules:
      # Only controllers have this series, so with all of them down the brokers' presence gives the 0.
      - record: kafka:active_controllers:sum
        expr: >
          sum by (kafka_cluster) (kafka_controller_kafkacontroller_activecontrollercount)
          or 0 * sum by (kafka_cluster) (kafka_server_replicamanager_underreplicatedpartitions)
      # KRaft has no EventQueueSize; only ZooKeeper-mode controllers do. It times the queue instead.
      - record: kafka:controller_backlog:max
        expr: >
          max by (kafka_cluster) (
            kafka_controller_controllereventmanager_eventqueuetimems{quantile="0.99"} > bool 1000
            or kafka_controller_controllereventmanager_eventqueuesize > bool 100
          )
      - record: kafka:recovering_partitions:sum
        expr: >
          sum by (kafka_cluster) (kafka_server_replicamanager_underreplicatedpartitions)
          + max by (kafka_cluster) (kafka_controller_kafkacontroller_offlinepartitionscount)
      - record: leaderlens:stalled_clients:count
        expr: count by (kafka_cluster) (leaderlens:oldest_stall_seconds:max > 10)

      - alert: KafkaStallsFromControllerOutage
        expr: leaderlens:stalled_clients:count and on (kafka_cluster) kafka:active_controllers:sum != 1
        labels: { severity: critical }
        annotations:
          summary: Clients are stalled, and not exactly one controller is active
          runbook_url: docs/runbook.md#controller-outage
      - alert: KafkaStallsFromControllerBacklog
        expr: >
          leaderlens:stalled_clients:count
          and on (kafka_cluster) kafka:active_controllers:sum == 1
          and on (kafka_cluster) kafka:controller_backlog:max == 1
        labels: { severity: critical }
        annotations:
          summary: Clients are stalled, and the controller is behind
          runbook_url: docs/runbook.md#controller-backlog
      - alert: KafkaStallsDuringRecovery
        expr: >
          leaderlens:stalled_clients:count
          and on (kafka_cluster) kafka:active_controllers:sum == 1
          and on (kafka_cluster) kafka:recovering_partitions:sum > 0
          unless on (kafka_cluster) kafka:controller_backlog:max == 1
        labels: { severity: warning }
        annotations:
          summary: Clients are stalled while partitions recover under a healthy controller
          runbook_url: docs/runbook.md#recovery-in-progress
      - alert: KafkaStallsFromClientOrNetwork
        expr: >
          leaderlens:stalled_clients:count
          and on (kafka_cluster) kafka:active_controllers:sum == 1
          and on (kafka_cluster) kafka:recovering_partitions:sum == 0
          unless on (kafka_cluster) kafka:controller_backlog:max == 1
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: Clients are stalled, and the brokers report nothing wrong
          runbook_url: docs/runbook.md#client-or-network-fault
