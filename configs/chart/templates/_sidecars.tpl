{{/* One sidecar: its `container`, its `volumes`, and the values of the label that ask for it. Takes `root` and `way`. */}}
{{- define "leaderlens.sidecar" -}}
{{- $values := .root.Values.sidecar }}
{{- $size := ternary $values.sockets $values.proxy (eq .way "sockets") }}
{{- $storage := include "leaderlens.storage" (ternary $values.proxy.clientSecret "" (eq .way "rewriting")) | fromYaml }}
{{- $ports := include "leaderlens.ports" .root }}
{{- $bootstrap := print "--bootstrap=" (include "leaderlens.bootstrap" .root) }}
{{- $args := get (dict
  "sockets" (list "--sockets" (print "--kafka-ports=" $ports) $bootstrap)
  "rewriting" (concat (list $bootstrap "--listen=19092") $storage.args)
  "transparent" (concat (list "--transparent=15001" (print "--redirect-ports=" $ports)) $storage.args)
) .way }}
{{- $otlp := ternary (list) (list (print "--otlp=" $values.otlp)) (empty $values.otlp) }}
{{- $args = concat (list "run") $args (list (print "--max-memory=" $size.maxMemory)) $otlp $values.extraArgs }}
{{- $container := include "leaderlens.container" (dict "root" .root "args" $args "resources" $size.resources "env" $values.extraEnv) | fromYaml }}
{{- $_ := set $container "name" "leaderlens" }}
{{- /* Kubernetes gives the pod's credentials for its API to each container that has nothing mounted in their place. */}}
{{- $mounts := list (dict "name" "leaderlens-nothing" "mountPath" "/var/run/secrets/kubernetes.io/serviceaccount" "readOnly" true) }}
{{- $volumes := list (dict "name" "leaderlens-nothing" "downwardAPI" (dict)) }}
{{- /* With sockets it has no probe and no files, so the app neither waits for it nor is evicted for them. */}}
{{- if ne .way "sockets" }}
{{- $_ := merge $container (include "leaderlens.proxy" . | fromYaml) }}
{{- $mounts = concat $mounts $storage.volumeMounts }}
{{- $volumes = concat $volumes $storage.volumes }}
{{- end }}
{{- if eq .way "transparent" }}
{{- /* Without escalation, the kernel may withhold the binary's file capability. */}}
{{- $_ := set $container.securityContext "allowPrivilegeEscalation" true }}
{{- $_ := set $container.securityContext.capabilities "add" (list "NET_ADMIN") }}
{{- end }}
{{- $labels := ternary (list "true" .way) (list .way) (eq .way "sockets") }}
{{- toJson (dict "container" (set $container "volumeMounts" $mounts) "volumes" $volumes "labels" $labels) }}
{{- end }}

{{/* A proxy starts before the app and stops after it. Only the startup probe holds the app back until it listens. */}}
{{- define "leaderlens.proxy" -}}
restartPolicy: Always
startupProbe:
  httpGet: { path: /readyz, port: 9892 }
  periodSeconds: 1
  failureThreshold: 30
livenessProbe:
  httpGet: { path: /healthz, port: 9892 }
  timeoutSeconds: 5
{{- end }}

{{/* Any value as an expression of CEL, whose lists and maps hold one type unless their items are `dyn`. */}}
{{- define "leaderlens.cel" -}}
{{- $items := list }}
{{- if kindIs "map" . }}
{{- range $key, $value := . }}{{ $items = append $items (print (toJson $key) ": " (include "leaderlens.cel" $value)) }}{{ end }}
{{- print "dyn({" (join ", " $items) "})" }}
{{- else if kindIs "slice" . }}
{{- range . }}{{ $items = append $items (include "leaderlens.cel" .) }}{{ end }}
{{- print "dyn([" (join ", " $items) "])" }}
{{- else }}
{{- print "dyn(" (toJson .) ")" }}
{{- end }}
{{- end }}

{{- define "leaderlens.policyVersion" -}}
{{- $group := "admissionregistration.k8s.io" }}
{{- if semverCompare ">=1.36.0-0" .Capabilities.KubeVersion.Version }}
{{- print $group "/v1" }}
{{- else if .Capabilities.APIVersions.Has (print $group "/v1beta1/MutatingAdmissionPolicy") }}
{{- print $group "/v1beta1" }}
{{- else }}
{{- fail "this cluster serves no MutatingAdmissionPolicy, which came with Kubernetes 1.36; set sidecar.inject=false, and add the container from the ConfigMap that the chart makes to your pods" }}
{{- end }}
{{- end }}
