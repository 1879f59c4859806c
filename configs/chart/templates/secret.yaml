{{- if not .Values.existingSecret }}
{{- $name := include "leaderlens.secret" . }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "leaderlens.labels" . | nindent 4 }}
  annotations:
    # Sidecars outlive the release, and cannot restart without it.
    helm.sh/resource-policy: keep
data:
  admin-token: {{ dig "data" "admin-token" (randAlphaNum 40 | b64enc) (lookup "v1" "Secret" .Release.Namespace $name) | quote }}
{{- end }}
