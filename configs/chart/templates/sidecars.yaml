{{- $ways := list "sockets" "rewriting" "transparent" }}
{{- include "leaderlens.service" (dict "root" . "role" "sidecar" "name" "sidecars") }}
{{- if .Values.sidecar.inject }}
{{- range $way := $ways }}
{{- $sidecar := include "leaderlens.sidecar" (dict "root" $ "way" $way) | fromJson }}
{{- /* A policy belongs to no namespace, and there is one release to a namespace. */}}
{{- $name := print "leaderlens-" $way "." $.Release.Namespace }}
---
apiVersion: {{ include "leaderlens.policyVersion" $ }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "leaderlens.labels" $ | nindent 4 }}
spec:
  # If the policy itself fails, the pod starts without a sidecar.
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - { apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods] }
    namespaceSelector:
      matchLabels: { kubernetes.io/metadata.name: {{ $.Release.Namespace | quote }} }
    objectSelector:
      matchExpressions:
        - { key: leaderlens/inject, operator: In, values: {{ toJson $sidecar.labels }} }
  matchConditions:
    - name: has-no-sidecar
      expression: "!(object.spec.containers + object.spec.?initContainers.orValue([])).exists(it, it.name == 'leaderlens')"
    # It would watch, or redirect, the whole node.
    - name: has-its-own-network
      expression: "!object.spec.?hostNetwork.orValue(false)"
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: |
          [JSONPatch{op: "add", path: "/metadata/labels/leaderlens", value: "sidecar"}]
          + (has(object.spec.volumes) ? [] : [JSONPatch{op: "add", path: "/spec/volumes", value: []}])
          {{- range $sidecar.volumes }}
          + [JSONPatch{op: "add", path: "/spec/volumes/-", value: {{ include "leaderlens.cel" . }}}]
          {{- end }}
          {{- if $.Values.image.pullSecrets }}
          + (has(object.spec.imagePullSecrets) ? [] : [JSONPatch{op: "add", path: "/spec/imagePullSecrets", value: []}])
          {{- end }}
          {{- range include "leaderlens.pullSecrets" $ | fromJsonArray }}
          + [JSONPatch{op: "add", path: "/spec/imagePullSecrets/-", value: {{ include "leaderlens.cel" . }}}]
          {{- end }}
          {{- if eq $way "sockets" }}
          // An app never waits for a plain container, but a job would never end beside one.
          + (object.spec.restartPolicy == "Always" ? [JSONPatch{op: "add", path: "/spec/containers/-", value: {{ include "leaderlens.cel" $sidecar.container }}}] :
          {{- else }}
          + (
          {{- end }}
            (has(object.spec.initContainers) ? [] : [JSONPatch{op: "add", path: "/spec/initContainers", value: []}])
            + [JSONPatch{op: "add", path: "/spec/initContainers/0", value: {{ include "leaderlens.cel" (merge (dict "restartPolicy" "Always") $sidecar.container) }}}])
---
apiVersion: {{ include "leaderlens.policyVersion" $ }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "leaderlens.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
{{- else }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "leaderlens.name" . }}-sidecars
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "leaderlens.labels" . | nindent 4 }}
data:
  {{- range $way := $ways }}
  {{- $sidecar := include "leaderlens.sidecar" (dict "root" $ "way" $way) | fromJson }}
  {{- $spec := dict (ternary "containers" "initContainers" (eq $way "sockets")) (list $sidecar.container) "volumes" $sidecar.volumes "imagePullSecrets" (include "leaderlens.pullSecrets" $ | fromJsonArray) }}
  {{ $way }}: |
    {{- toYaml (dict "metadata" (dict "labels" (dict "leaderlens" "sidecar")) "spec" $spec) | nindent 4 }}
  {{- end }}
{{- end }}
