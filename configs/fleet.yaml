# One page over every sidecar of the namespace, and one witness for them all. It uses the pods' secret.
# To open the page: kubectl port-forward deployment/leaderlens-fleet 9892
apiVersion: v1
kind: Service
metadata:
  name: leaderlens-sidecars
spec:
  clusterIP: None # the name stands for every pod's address
  publishNotReadyAddresses: true # an app that has stalled may well be unready
  selector:
    leaderlens: sidecar
  ports:
    - { name: leaderlens, port: 9892 }
---
apiVersion: v1
kind: Service
metadata:
  name: leaderlens-witness
spec:
  clusterIP: None
  selector:
    leaderlens: witness
  ports:
    - { name: leaderlens, port: 9892 }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: leaderlens-witness
spec:
  replicas: 1
  selector:
    matchLabels: { leaderlens: witness }
  template:
    metadata:
      labels: { leaderlens: witness }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: witness
          image: leaderlens:0.2.0 # as built from the Dockerfile; put your registry in front
          args: ["witness", "--bootstrap=kafka:9092", "--events=/var/lib/leaderlens/events.jsonl", "--admin=[::]:9892", "--log-format=json"]
          env:
            - name: LEADERLENS_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: leaderlens, key: admin-token } }
          ports:
            - { name: leaderlens, containerPort: 9892 }
          readinessProbe:
            httpGet: { path: /readyz, port: 9892 }
          livenessProbe:
            httpGet: { path: /healthz, port: 9892 }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 50m, memory: 32Mi }
            limits: { memory: 256Mi }
          securityContext:
            runAsUser: 9892
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: leaderlens, mountPath: /var/lib/leaderlens }
      volumes:
        - name: leaderlens
          emptyDir: {}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: leaderlens-fleet
spec:
  replicas: 1
  selector:
    matchLabels: { leaderlens: fleet }
  template:
    metadata:
      labels: { leaderlens: fleet }
    spec:
      automountServiceAccountToken: false
      containers:
        - name: fleet
          image: leaderlens:0.2.0 # as built from the Dockerfile; put your registry in front
          args: ["fleet", "leaderlens-sidecars:9892", "leaderlens-witness:9892", "--admin=[::]:9892", "--log-format=json"]
          env:
            - name: LEADERLENS_ADMIN_TOKEN
              valueFrom: { secretKeyRef: { name: leaderlens, key: admin-token } }
          ports:
            - { name: leaderlens, containerPort: 9892 }
          readinessProbe:
            httpGet: { path: /healthz, port: 9892 }
          livenessProbe:
            httpGet: { path: /healthz, port: 9892 }
            timeoutSeconds: 5
          resources:
            requests: { cpu: 50m, memory: 128Mi }
            limits: { memory: 1Gi }
          securityContext:
            runAsUser: 9892
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
