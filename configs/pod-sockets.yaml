# Watches an app's connections, encrypted or not, with nothing in their path (Kubernetes 1.29 or later).
# It needs no privileges and no change to the app.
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
  containers:
    - name: app
      image: your-app:1.0
    # It has no probe and is no init container, so the app never waits for it.
    # The app goes by its user id, unless the pod sets shareProcessNamespace and both run as one user.
    - name: leaderlens
      image: leaderlens:0.2.0 # as built from the Dockerfile; put your registry in front
      args: ["run", "--sockets", "--kafka-ports=9092,9093", "--admin=[::]:9892", "--events=/var/lib/leaderlens/events.jsonl", "--max-memory=64MiB", "--log-format=json"]
      env:
        - name: LEADERLENS_ADMIN_TOKEN
          valueFrom: { secretKeyRef: { name: leaderlens, key: admin-token } }
      ports:
        - { name: leaderlens, containerPort: 9892 }
      resources:
        requests: { cpu: 10m, memory: 24Mi }
        limits: { memory: 80Mi }
      securityContext:
        runAsUser: 9892
        runAsNonRoot: true
        readOnlyRootFilesystem: true
        allowPrivilegeEscalation: false
        capabilities: { drop: [ALL] }
        seccompProfile: { type: RuntimeDefault }
      volumeMounts:
        - { name: leaderlens, mountPath: /var/lib/leaderlens }
  volumes:
    - name: leaderlens
      emptyDir: {}
