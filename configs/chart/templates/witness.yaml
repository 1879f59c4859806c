{{- if .Values.witness.enabled }}
{{- $storage := include "leaderlens.storage" .Values.witness.clientSecret | fromYaml }}
{{- $args := concat (list "witness" (print "--bootstrap=" (include "leaderlens.bootstrap" .))) $storage.args .Values.witness.extraArgs }}
{{- include "leaderlens.deployment" (dict "root" . "role" "witness" "args" $args "resources" .Values.witness.resources "storage" $storage) }}
{{- end }}
