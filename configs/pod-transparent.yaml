# The transparent route as a sidecar (Kubernetes 1.29 or later). The app is unchanged,
# and must not run as uid 9892.
apiVersion: v1
kind: Pod
metadata:
  name: payments
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9892"
spec:
  initContainers:
    - name: redirect
      image: leaderlens
      command: [sh, -c, "leaderlens redirect --ports 9092 --uid 9892 | nft -f -"]
      securityContext:
        runAsUser: 0
        capabilities: { drop: [ALL], add: [NET_ADMIN] }
    - name: leaderlens
      image: leaderlens
      restartPolicy: Always # a native sidecar: it starts before the app and stops after it
      args: [run, --transparent=15001, "--admin=0.0.0.0:9892", --log-format=json]
      ports:
        - { name: leaderlens, containerPort: 9892 }
      startupProbe: # only this holds the app back until the proxy listens
        httpGet: { path: /readyz, port: 9892 }
        periodSeconds: 1
        failureThreshold: 30
      livenessProbe:
        httpGet: { path: /healthz, port: 9892 }
      resources:
        requests: { cpu: 50m, memory: 32Mi }
        limits: { memory: 256Mi }
      securityContext:
        runAsUser: 9892
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
  containers:
    - name: app
      image: your-app
