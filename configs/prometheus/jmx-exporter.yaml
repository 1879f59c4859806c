# The least of the Prometheus JMX exporter's configuration that rules.yaml needs on each broker and
# controller. If yours names these beans otherwise, change the three `kafka:` recording rules.
lowercaseOutputName: true
includeObjectNames: ["kafka.controller:*", "kafka.server:type=ReplicaManager,*"]
rules:
  - pattern: kafka.(\w+)<type=(\w+), name=(\w+)><>Value
    name: kafka_$1_$2_$3
    type: GAUGE
  - pattern: kafka.(\w+)<type=(\w+), name=(\w+)><>(\d+)thPercentile
    name: kafka_$1_$2_$3
    type: GAUGE
    labels:
      quantile: "0.$4"
