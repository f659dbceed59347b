{{- if not .Values.pools }}{{ fail "set at least one pool under `pools`; values.yaml has an example" }}{{ end }}
{{- $site := dict "aws_region" (required "set awsRegion" .Values.awsRegion) "namespace" .Release.Namespace }}
{{- $service := dict "cluster_config_directory" "." "storage" (dict "backend" "kubernetes") "clusters" (dict (toString .Values.cluster) $site) }}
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
