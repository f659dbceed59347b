{{/*
`helm upgrade --reuse-values` does not add the defaults of a newer chart. So a section that release 0.1.0 lacked is
read as `(.Values.section).key`, which allows it to be missing.
*/}}

{{/* The name of a pool's Lease, ConfigMap and Deployment. It must match clusterman/kubernetes/names.py. */}}
{{- define "clusterman.poolName" -}}
{{- $plain := printf "clusterman-%s-%s" (toString .root.Values.cluster) .pool -}}
{{- $safe := regexReplaceAll "[^a-z0-9]+" (lower $plain) "-" | trunc 52 | trimSuffix "-" -}}
{{- if eq $safe $plain }}{{ $safe }}{{ else }}{{ $safe }}-{{ sha256sum $plain | trunc 8 }}{{ end -}}
{{- end }}

{{/* The Lease that the replicas of `--all-pools` compete for. */}}
{{- define "clusterman.allPoolsLease" -}}
{{ include "clusterman.poolName" (dict "root" . "pool" "all pools") }}
{{- end }}

{{/* Empty unless the value means true in a pool's file, where it may also be a word. */}}
{{- define "clusterman.isTrue" -}}
{{ if has (toString . | trim | lower) (list "y" "yes" "t" "true" "on" "1") }}true{{ end }}
{{- end }}

{{- define "clusterman.serviceAccount" -}}
{{- if eq (toString .Values.serviceAccount.create) "false" -}}
{{ required "set serviceAccount.name to the account that exists" .Values.serviceAccount.name | quote }}
{{- else -}}
{{ default .Release.Name .Values.serviceAccount.name | quote }}
{{- end -}}
{{- end }}

{{/* A Deployment's selector cannot be changed, so it has none of the user's labels. */}}
{{- define "clusterman.selector" -}}
app.kubernetes.io/name: clusterman
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "clusterman.labels" -}}
{{ include "clusterman.labelsWith" (dict "root" .) }}
{{- end }}

{{/* `more` wins over the value `labels`. Neither can change a label that the selectors use. */}}
{{- define "clusterman.labelsWith" -}}
{{ include "clusterman.selector" .root }}
{{- $labels := merge (dict) (.more | default dict) (.root.Values.labels | default dict) }}
{{- range $key, $value := omit $labels "app.kubernetes.io/name" "app.kubernetes.io/instance" "app.kubernetes.io/component" }}
{{ quote $key }}: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- end }}
