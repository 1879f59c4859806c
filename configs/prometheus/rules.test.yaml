# promtool test rules rules.test.yaml
rule_files: [rules.yaml]
evaluation_interval: 1m
group_eval_order: [leaderlens, leaderlens-with-brokers]
tests:
  - name: a long stall alerts, and a short one does not
    interval: 1m
    input_series:
      - series: 'leaderlens_oldest_stall_seconds{instance="a", client_id="payments", role="produce", state="confirmed"}'
        values: 0 5 65 125 185
    alert_rule_test:
      - { eval_time: 1m, alertname: KafkaClientStalled }
      - eval_time: 2m
        alertname: KafkaClientStalled
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, client_id: payments, role: produce }
            exp_annotations:
              summary: "Client payments could not produce for over 5 s"
              runbook_url: "docs/runbook.md#a-client-is-stalled"
      - { eval_time: 4m, alertname: KafkaStallsFromClientOrNetwork }
      - { eval_time: 4m, alertname: KafkaStallsFromControllerOutage }

  - name: a suspected stall alerts only if the client is known to be waiting
    interval: 1m
    input_series:
      - series: 'leaderlens_oldest_stall_seconds{instance="idle", client_id="audit", role="produce", state="suspected"}'
        values: 0 60 120
      - series: 'leaderlens_open_pause_seconds{instance="idle", client_id="audit", role="produce"}'
        values: 0 0 0
      - series: 'leaderlens_oldest_stall_seconds{instance="busy", client_id="audit", role="produce", state="suspected"}'
        values: 0 60 120
      - series: 'leaderlens_open_pause_seconds{instance="busy", client_id="audit", role="produce"}'
        values: 0 60 120
    alert_rule_test:
      - eval_time: 2m
        alertname: KafkaClientStalled
        exp_alerts:
          - exp_labels: { severity: critical, instance: busy, client_id: audit, role: produce }
            exp_annotations:
              summary: "Client audit could not produce for over 5 s"
              runbook_url: "docs/runbook.md#a-client-is-stalled"

  - name: a pause of 30 s between two scrapes pages, and one of 3 s does not
    interval: 1m
    input_series:
      - series: 'leaderlens_pause_duration_seconds_count{instance="a", client_id="payments", role="produce"}'
        values: 0 0 1 1 2 2
      - series: 'leaderlens_pause_duration_seconds_bucket{instance="a", client_id="payments", role="produce", le="5.0"}'
        values: 0 0 1 1 1 1
    alert_rule_test:
      - { eval_time: 3m, alertname: KafkaClientStalled }
      - eval_time: 4m
        alertname: KafkaClientStalled
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, client_id: payments, role: produce }
            exp_annotations:
              summary: "Client payments could not produce for over 5 s"
              runbook_url: "docs/runbook.md#a-client-is-stalled"

  - name: a first error counts, in an old proxy and in a restarted one, and an old error that is first scraped does not
    interval: 1m
    input_series:
      - { series: 'leaderlens_uptime_seconds{instance="old"}', values: 9000+60x20 }
      - { series: 'leaderlens_partition_errors_total{instance="old", topic="t"}', values: _x8 3+0x12 }
      - { series: 'leaderlens_client_paused_seconds_total{instance="old", party="cluster"}', values: _x8 30+0x12 }
      - { series: 'leaderlens_uptime_seconds{instance="restarted"}', values: 9000+60x7 30+60x12 }
      - { series: 'leaderlens_partition_errors_total{instance="restarted", topic="t"}', values: 1+0x20 }
      - { series: 'leaderlens_uptime_seconds{instance="found"}', values: _x8 9000+60x12 }
      - { series: 'leaderlens_partition_errors_total{instance="found", topic="t"}', values: _x8 500+0x12 }
    promql_expr_test:
      - expr: leaderlens:partition_errors:increase5m
        eval_time: 10m
        exp_samples:
          - { labels: 'leaderlens:partition_errors:increase5m{instance="old", topic="t"}', value: 3 }
          - { labels: 'leaderlens:partition_errors:increase5m{instance="restarted", topic="t"}', value: 1 }
      - expr: leaderlens:client_paused:ratio_rate5m
        eval_time: 10m
        exp_samples: [{ labels: 'leaderlens:client_paused:ratio_rate5m{party="cluster"}', value: 0.1 }]
      - { expr: "leaderlens:partition_errors:increase5m", eval_time: 15m }

  - name: a clean rolling restart of 11 minutes raises nothing, and a broker that then stays behind does
    interval: 1m
    input_series:
      - { series: 'leaderlens_findings{instance="a", kind="isr_shrink"}', values: 1+0x30 }
      - { series: 'leaderlens_leader_changes_observed_total{instance="a", topic="t"}', values: 0 4 4 8 8 12 12 16 16 20 20 24+0x19 }
    alert_rule_test:
      - { eval_time: 11m, alertname: KafkaLeadershipTrouble }
      - { eval_time: 20m, alertname: KafkaLeadershipTrouble }
      - eval_time: 28m
        alertname: KafkaLeadershipTrouble
        exp_alerts:
          - exp_labels: { severity: warning, kind: isr_shrink }
            exp_annotations:
              summary: "leaderlens has found isr_shrink"
              runbook_url: "docs/runbook.md#isr_shrink"

  - name: a proxy that keeps clients out
    interval: 1m
    input_series:
      - series: 'leaderlens_findings{instance="a", kind="tls_failure"}'
        values: 1+0x3
    alert_rule_test:
      - eval_time: 2m
        alertname: KafkaProxyKeepsClientsOut
        exp_alerts:
          - exp_labels: { severity: critical, instance: a, kind: tls_failure }
            exp_annotations:
              summary: "The sidecar a has found tls_failure"
              runbook_url: "docs/runbook.md#tls_failure"

  - name: frequent stalls
    interval: 1m
    input_series:
      - series: 'leaderlens_client_stalled_seconds_total{instance="a", client_id="audit", role="fetch"}'
        values: 0+6x20
      - series: 'leaderlens_client_stalled_seconds_total{instance="a", client_id="payments", role="fetch"}'
        values: 0+2x20
    alert_rule_test:
      - eval_time: 20m
        alertname: KafkaClientOftenStalled
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, client_id: audit, role: fetch }
            exp_annotations:
              summary: "Client audit is stalled over 5% of the time"
              runbook_url: "docs/runbook.md#a-client-is-stalled"

  - name: one election seen by two sidecars is one election
    interval: 1m
    input_series:
      - series: 'leaderlens_leader_changes_observed_total{instance="a", topic="t"}'
        values: 0+60x10
      - series: 'leaderlens_leader_changes_observed_total{instance="b", topic="t"}'
        values: 0+60x10
    promql_expr_test:
      - expr: leaderlens:leader_changes:rate5m
        eval_time: 10m
        exp_samples: [{ labels: "leaderlens:leader_changes:rate5m", value: 1 }]

  - name: findings alert by how grave they are, and benign ones never
    interval: 1m
    input_series:
      - series: 'leaderlens_findings{instance="a", kind="offline_partition"}'
        values: 1+0x12
      - series: 'leaderlens_findings{instance="a", kind="broker_loss"}'
        values: 1+0x12
      - series: 'leaderlens_findings{instance="a", kind="blind_spot"}'
        values: 1+0x12
      - series: 'leaderlens_findings{instance="a", kind="preferred_election"}'
        values: 1+0x12
    alert_rule_test:
      - eval_time: 0m
        alertname: KafkaRecordsAtRisk
        exp_alerts:
          - exp_labels: { severity: critical, kind: offline_partition }
            exp_annotations:
              summary: "leaderlens has found offline_partition"
              runbook_url: "docs/runbook.md#offline_partition"
      - { eval_time: 5m, alertname: KafkaLeadershipTrouble }
      - eval_time: 11m
        alertname: KafkaLeadershipTrouble
        exp_alerts:
          - exp_labels: { severity: warning, kind: broker_loss }
            exp_annotations:
              summary: "leaderlens has found broker_loss"
              runbook_url: "docs/runbook.md#broker_loss"
      - eval_time: 3m
        alertname: KafkaClientTrouble
        exp_alerts:
          - exp_labels: { severity: warning, instance: a, kind: blind_spot }
            exp_annotations:
              summary: "The sidecar a has found blind_spot"
              runbook_url: "docs/runbook.md#blind_spot"

  - name: controller outage, and none of the other three
    interval: 1m
    input_series:
      - series: 'leaderlens_oldest_stall_seconds{instance="a", client_id="payments", role="produce", state="confirmed"}'
        values: 0 5 65 125 185
      - series: 'kafka_controller_kafkacontroller_activecontrollercount'
        values: 0+0x4
      - series: 'kafka_controller_controllereventmanager_eventqueuetimems{quantile="0.99"}'
        values: 5+0x4
      - series: 'kafka_server_replicamanager_underreplicatedpartitions'
        values: 9+0x4
      - series: 'kafka_controller_kafkacontroller_offlinepartitionscount'
        values: 0+0x4
    alert_rule_test:
      - eval_time: 4m
        alertname: KafkaStallsFromControllerOutage
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "Clients are stalled, and not exactly one controller is active"
              runbook_url: "docs/runbook.md#controller-outage"
      - { eval_time: 4m, alertname: KafkaStallsFromControllerBacklog }
      - { eval_time: 4m, alertname: KafkaStallsDuringRecovery }
      - { eval_time: 4m, alertname: KafkaStallsFromClientOrNetwork }

  - name: every controller is down, so none reports
    interval: 1m
    input_series:
      - series: 'leaderlens_oldest_stall_seconds{instance="a", client_id="payments", role="produce", state="confirmed"}'
        values: 0 5 65 125 185
      - series: 'kafka_server_replicamanager_underreplicatedpartitions'
        values: 3+0x4
    alert_rule_test:
      - eval_time: 4m
        alertname: KafkaStallsFromControllerOutage
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "Clients are stalled, and not exactly one controller is active"
              runbook_url: "docs/runbook.md#controller-outage"

  - name: controller backlog, and none of the other three
    interval: 1m
    input_series:
      - series: 'leaderlens_oldest_stall_seconds{instance="a", client_id="payments", role="produce", state="confirmed"}'
        values: 0 5 65 125 185
      - series: 'kafka_controller_kafkacontroller_activecontrollercount'
        values: 1+0x4
      - series: 'kafka_controller_controllereventmanager_eventqueuetimems{quantile="0.99"}'
        values: 4000+0x4
      - series: 'kafka_server_replicamanager_underreplicatedpartitions'
        values: 9+0x4
      - series: 'kafka_controller_kafkacontroller_offlinepartitionscount'
        values: 0+0x4
    alert_rule_test:
      - { eval_time: 4m, alertname: KafkaStallsFromControllerOutage }
      - eval_time: 4m
        alertname: KafkaStallsFromControllerBacklog
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations:
              summary: "Clients are stalled, and the controller is behind"
              runbook_url: "docs/runbook.md#controller-backlog"
      - { eval_time: 4m, alertname: KafkaStallsDuringRecovery }
      - { eval_time: 4m, alertname: KafkaStallsFromClientOrNetwork }

  - name: recovery in progress, and none of the other three
    interval: 1m
    input_series:
      - series: 'leaderlens_oldest_stall_seconds{instance="a", client_id="payments", role="produce", state="confirmed"}'
        values: 0 5 65 125 185
      - series: 'kafka_controller_kafkacontroller_activecontrollercount'
        values: 1+0x4
      - series: 'kafka_controller_controllereventmanager_eventqueuetimems{quantile="0.99"}'
        values: 5+0x4
      - series: 'kafka_server_replicamanager_underreplicatedpartitions'
        values: 9+0x4
      - series: 'kafka_controller_kafkacontroller_offlinepartitionscount'
        values: 0+0x4
    alert_rule_test:
      - { eval_time: 4m, alertname: KafkaStallsFromControllerOutage }
      - { eval_time: 4m, alertname: KafkaStallsFromControllerBacklog }
      - eval_time: 4m
        alertname: KafkaStallsDuringRecovery
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Clients are stalled while partitions recover under a healthy controller"
              runbook_url: "docs/runbook.md#recovery-in-progress"
      - { eval_time: 4m, alertname: KafkaStallsFromClientOrNetwork }

  - name: client or network fault, and none of the other three
    interval: 1m
    input_series:
      - series: 'leaderlens_oldest_stall_seconds{instance="a", client_id="payments", role="produce", state="confirmed"}'
        values: 0 5 65 125 185
      - series: 'kafka_controller_kafkacontroller_activecontrollercount'
        values: 1+0x4
      - series: 'kafka_controller_controllereventmanager_eventqueuetimems{quantile="0.99"}'
        values: 5+0x4
      - series: 'kafka_server_replicamanager_underreplicatedpartitions'
        values: 0+0x4
      - series: 'kafka_controller_kafkacontroller_offlinepartitionscount'
        values: 0+0x4
    alert_rule_test:
      - { eval_time: 4m, alertname: KafkaStallsFromControllerOutage }
      - { eval_time: 4m, alertname: KafkaStallsFromControllerBacklog }
      - { eval_time: 4m, alertname: KafkaStallsDuringRecovery }
      - eval_time: 4m
        alertname: KafkaStallsFromClientOrNetwork
        exp_alerts:
          - exp_labels: { severity: warning }
            exp_annotations:
              summary: "Clients are stalled, and the brokers report nothing wrong"
              runbook_url: "docs/runbook.md#client-or-network-fault"

  - name: a hung broker is named once for all sidecars, and a restart is no alert
    interval: 30s
    input_series:
      - series: leaderlens_open_faults{kafka_cluster="main", instance="a", kind="broker_hang", broker="3"}
        values: 1x6
      - series: leaderlens_open_faults{kafka_cluster="main", instance="b", kind="broker_hang", broker="3"}
        values: 1x6
      - series: leaderlens_open_faults{kafka_cluster="main", instance="a", kind="broker_restart", broker="1"}
        values: 1x6
    alert_rule_test:
      - eval_time: 2m
        alertname: KafkaBrokerFailed
        exp_alerts:
          - exp_labels: { severity: warning, kafka_cluster: main, kind: broker_hang, broker: "3" }
            exp_annotations:
              summary: Clients see broker_hang on broker 3
              runbook_url: docs/runbook.md#broker_hang
