{{- $name := include "leaderlens.name" . }}
{{- $labels := include "leaderlens.labels" . | fromYaml }}
{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (dict) .Values.podMonitor.labels $labels | toJson }}
spec:
  selector:
    matchExpressions:
      - { key: leaderlens, operator: In, values: [sidecar, witness, fleet] }
  podMetricsEndpoints:
    - port: leaderlens
      interval: {{ .Values.podMonitor.interval | quote }}
      authorization:
        credentials: { name: {{ include "leaderlens.secret" . | quote }}, key: admin-token }
{{- end }}
{{- if .Values.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (dict) .Values.rules.labels $labels | toJson }}
spec: {{- .Files.Get "files/rules.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-dashboard
  namespace: {{ .Release.Namespace | quote }}
  labels: {{ merge (dict) .Values.dashboard.labels $labels | toJson }}
data:
  leaderlens.json: {{ .Files.Get "files/grafana-dashboard.json" | toJson }}
{{- end }}
