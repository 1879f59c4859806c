{{/* It makes a valid name for a service, with any suffix here. */}}
{{- define "leaderlens.name" -}}
{{ ternary .Release.Name (print "leaderlens-" .Release.Name) (hasPrefix "leaderlens" .Release.Name) | replace "." "-" | trunc 54 | trimSuffix "-" }}
{{- end }}

{{- define "leaderlens.labels" -}}
app.kubernetes.io/name: leaderlens
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "leaderlens.secret" -}}
{{ .Values.existingSecret | default (include "leaderlens.name" .) }}
{{- end }}

{{- define "leaderlens.pullSecrets" -}}
{{- $references := list }}
{{- range .Values.image.pullSecrets }}{{ $references = append $references (dict "name" .) }}{{ end }}
{{- toJson $references }}
{{- end }}

{{- define "leaderlens.bootstrap" -}}
{{ required "set kafka.bootstrap to the brokers, such as kafka:9092" .Values.kafka.bootstrap }}
{{- end }}

{{- define "leaderlens.ports" -}}
{{- $ports := .Values.kafka.ports }}
{{- if not $ports }}
{{- range regexFindAll ":[0-9]+ *(,|$)" (include "leaderlens.bootstrap" .) -1 }}
{{- $ports = append $ports (regexFind "[0-9]+" .) }}
{{- end }}
{{- end }}
{{- uniq $ports | join "," }}
{{- end }}

{{/* What every container has. It passes the `restricted` level. Takes `root`, `args`, `resources` and `env`. */}}
{{- define "leaderlens.container" -}}
{{- $repository := required "set image.repository to where you pushed the image of configs/Dockerfile" .root.Values.image.repository -}}
image: {{ print $repository ":" (.root.Values.image.tag | default .root.Chart.AppVersion) | quote }}
args: {{ concat .args (list "--admin=[::]:9892" "--log-format=json") | toJson }}
env:
  - name: LEADERLENS_ADMIN_TOKEN
    valueFrom: { secretKeyRef: { name: {{ include "leaderlens.secret" .root | quote }}, key: admin-token } }
  {{- range .env }}
  - {{ toJson . }}
  {{- end }}
ports:
  - { name: leaderlens, containerPort: 9892 }
resources: {{ toJson .resources }}
securityContext:
  {{- with .root.Values.image.user }}
  runAsUser: {{ int . }}
  runAsGroup: {{ int . }}
  {{- end }}
  runAsNonRoot: true
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: { drop: [ALL] }
  seccompProfile: { type: RuntimeDefault }
{{- end }}

{{/* The mounts and volumes for the event log, and for the client's secret that it is given, if any. */}}
{{- define "leaderlens.storage" -}}
volumeMounts:
  - { name: leaderlens-state, mountPath: /var/lib/leaderlens }
  {{- if . }}
  - { name: leaderlens-client, mountPath: /etc/leaderlens, readOnly: true }
  {{- end }}
volumes:
  - { name: leaderlens-state, emptyDir: {} }
  {{- if . }}
  - { name: leaderlens-client, secret: { secretName: {{ quote . }} } }
  {{- end }}
args:
  - --events=/var/lib/leaderlens/events.jsonl
  {{- if . }}
  - --command-config=/etc/leaderlens/client.properties
  {{- end }}
{{- end }}

{{/* Its name stands for the address of every such pod. Takes `root`, `role` and `name`. */}}
{{- define "leaderlens.service" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "leaderlens.name" .root }}-{{ .name }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "leaderlens.labels" .root | nindent 4 }}
spec:
  clusterIP: None
  # An app that has stalled may well be unready.
  publishNotReadyAddresses: true
  selector: { leaderlens: {{ .role }} }
  ports:
    - { name: leaderlens, port: 9892 }
{{- end }}

{{/* Takes what a container does, `role` and `storage`. */}}
{{- define "leaderlens.deployment" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "leaderlens.name" .root }}-{{ .role }}
  namespace: {{ .root.Release.Namespace | quote }}
  labels: {{- include "leaderlens.labels" .root | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: { leaderlens: {{ .role }} }
  template:
    metadata:
      labels:
        leaderlens: {{ .role }}
        {{- include "leaderlens.labels" .root | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      imagePullSecrets: {{ include "leaderlens.pullSecrets" .root }}
      containers:
        - name: {{ .role }}
          {{- include "leaderlens.container" . | nindent 10 }}
          readinessProbe:
            httpGet: { path: /readyz, port: 9892 }
          livenessProbe:
            httpGet: { path: /healthz, port: 9892 }
            timeoutSeconds: 5
      {{- with .storage }}
          volumeMounts: {{ toJson .volumeMounts }}
      volumes: {{ toJson .volumes }}
      {{- end }}
---
{{ include "leaderlens.service" (dict "root" .root "role" .role "name" .role) }}
{{- end }}
