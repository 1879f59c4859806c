image:
  # Required: build it from configs/Dockerfile, and push it where the namespace's pods can pull it.
  repository: ""
  # The chart's appVersion, unless set.
  tag: ""
  # Names of secrets. They are added to each pod that gets a sidecar.
  pullSecrets: []
  # Set it to null where the cluster hands out user ids, as OpenShift does.
  user: 9892

kafka:
  # Required: the brokers with their ports, as in bootstrap.servers. With --set, write each comma as \,
  bootstrap: ""
  # The ports that apps dial. Those of `bootstrap`, unless set.
  ports: []

# A secret whose key `admin-token` guards every admin port. The chart makes one, unless this is set.
# Set it if the chart is rendered without a cluster, as by Argo CD, which would make a new token each time.
existingSecret: ""

sidecar:
  # Adds a sidecar to the namespace's pods that have the label `leaderlens/inject`. It needs Kubernetes 1.36,
  # or 1.34 with MutatingAdmissionPolicy turned on. Without it, a ConfigMap has what to add to a pod by hand.
  inject: true
  # An OpenTelemetry collector's HTTP address, such as http://collector:4318.
  otlp: ""
  # More flags and variables of `leaderlens run`, for every way in. A wrong one stops the sidecar, so try
  # them with `leaderlens run --check` first.
  extraArgs: []
  extraEnv: []
  # The label's value "true" or "sockets". Nothing is in the app's path.
  sockets:
    maxMemory: 64MiB
    resources:
      requests: { cpu: 10m, memory: 24Mi }
      limits: { memory: 80Mi }
  # The values "rewriting" and "transparent". Set no CPU limit: a throttled proxy delays every request.
  proxy:
    maxMemory: 256MiB
    resources:
      requests: { cpu: 50m, memory: 32Mi }
      limits: { memory: 320Mi }
    # For "rewriting" to a TLS cluster: a secret as for the witness.
    clientSecret: ""

witness:
  enabled: true
  # For TLS or a login: a secret with `client.properties` and the stores that it names under /etc/leaderlens.
  clientSecret: ""
  extraArgs: []
  resources:
    requests: { cpu: 50m, memory: 32Mi }
    limits: { memory: 256Mi }

fleet:
  enabled: true
  extraArgs: []
  resources:
    requests: { cpu: 50m, memory: 128Mi }
    limits: { memory: 1Gi }

# The first two need the Prometheus Operator, and the dashboard needs the rules.
podMonitor:
  enabled: false
  interval: 30s
  labels: {}
rules:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  # What Grafana's sidecar looks for.
  labels: { grafana_dashboard: "1" }
