{{- if not .Values.pools }}{{ fail "set at least one pool under `pools`; values.yaml has an example" }}{{ end }}
{{- /* Other tools add top-level values, so the schema allows any. But `dryrun: true` must not install a live daemon. */}}
{{- range $key, $_ := .Values }}
{{- range $other, $_ := $.Values }}
{{- if and (lt $key $other) (eq (regexReplaceAll "[-_]" (lower $key) "") (regexReplaceAll "[-_]" (lower $other) "")) }}
{{- fail (printf "the values have both %s and %s; use only the spelling of values.yaml" $key $other) }}
{{- end }}
{{- end }}
{{- end }}
{{- $site := dict "aws_region" (required "set awsRegion" .Values.awsRegion) "namespace" .Release.Namespace }}
{{- $directory := ternary "." "/etc/clusterman-pools" (empty .Values.allPools) }}
{{- $service := dict "cluster_config_directory" $directory "storage" (dict "backend" "kubernetes") "clusters" (dict (toString .Values.cluster) $site) }}
{{- if .Values.webhookSecret }}
{{- $_ := set $service "alerts" (dict "webhook_url_file" "/etc/clusterman-webhook/url") }}
{{- end }}
# The daemons reload this when it changes.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-config
  labels: {{- include "clusterman.labels" . | nindent 4 }}
data:
  clusterman.yaml: {{ mergeOverwrite $service (deepCopy .Values.service) | toYaml | quote }}
  {{- range $pool, $file := .Values.pools }}
  {{ printf "%s.kubernetes" $pool | quote }}: {{ toYaml $file | quote }}
  {{- end }}
