{{- if .Values.fleet.enabled }}
{{- $name := include "leaderlens.name" . }}
{{- $args := list "fleet" (print $name "-sidecars:9892") }}
{{- if .Values.witness.enabled }}{{ $args = append $args (print $name "-witness:9892") }}{{ end }}
{{- include "leaderlens.deployment" (dict "root" . "role" "fleet" "args" (concat $args .Values.fleet.extraArgs) "resources" .Values.fleet.resources) }}
{{- end }}
