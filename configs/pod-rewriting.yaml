# The rewriting route as a sidecar (Kubernetes 1.29 or later). It needs no privileges.
apiVersion: v1
kind: Pod
metadata:
  name: payments
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9892"
spec:
  initContainers:
    - name: leaderlens
      image: leaderlens
      restartPolicy: Always # a native sidecar: it starts before the app and stops after it
      args: [run, "--bootstrap=kafka:9092", --listen=19092, "--admin=0.0.0.0:9892", --log-format=json]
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
        limits: { memory: 512Mi }
      securityContext:
        runAsUser: 9892
        runAsNonRoot: true
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: { drop: [ALL] }
      volumeMounts: # the port map outlives a restart of the container
        - { name: leaderlens, mountPath: /var/lib/leaderlens }
  containers:
    - name: app
      image: your-app
      env:
        - { name: KAFKA_BOOTSTRAP_SERVERS, value: "127.0.0.1:19092" }
  volumes:
    - name: leaderlens
      emptyDir: {}
