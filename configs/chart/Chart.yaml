apiVersion: v2
name: leaderlens
description: Shows which Kafka client stalled when a leader moved, for how long, and whose fault it was.
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.29.0-0"
