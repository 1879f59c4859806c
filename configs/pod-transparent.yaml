# The transparent route as a sidecar (Kubernetes 1.29 or later). The app is unchanged. The proxy owns the
# redirect rules, so if it dies or hangs, new connections go straight to the brokers.
# First: kubectl create secret generic leaderlens --from-literal=admin-token="$(openssl rand -hex 24)"
apiVersion: v1
kind: Pod
metadata:
  name: payments
  labels:
    leaderlens: sidecar # fleet.yaml finds the pod by this
  annotations: # the scrape job must send the token
    prometheus.io/scrape: "true"
    prometheus.io/port: "9892"
spec:
  initContainers:
    - name: leaderlens
      image: leaderlens:0.2.0 # as built from the Dockerfile; put your registry in front
      restartPolicy: Always # a native sidecar: it starts before the app and stops after it
      args: ["run", "--transparent=15001", "--redirect-ports=9092", "--admin=[::]:9892", "--events=/var/lib/leaderlens/events.jsonl", "--log-format=json"]
      env:
        - name: LEADERLENS_ADMIN_TOKEN
          valueFrom: { secretKeyRef: { name: leaderlens, key: admin-token } }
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
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: true # or the kernel may withhold the binary's file capability
        capabilities: { drop: [ALL], add: [NET_ADMIN] }
      volumeMounts: # what is written here outlives a restart of the container, but not the pod
        - { name: leaderlens, mountPath: /var/lib/leaderlens }
  containers:
    - name: app
      image: your-app:1.0
  volumes:
    - name: leaderlens
      emptyDir: {}
