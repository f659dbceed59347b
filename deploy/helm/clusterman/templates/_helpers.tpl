{{/* The name of a pool's Lease, ConfigMap and Deployment. It must match clusterman/kubernetes/names.py. */}}
{{- define "clusterman.poolName" -}}
{{- $plain := printf "clusterman-%s-%s" (toString .root.Values.cluster) .pool -}}
{{- $safe := regexReplaceAll "[^a-z0-9]+" (lower $plain) "-" | trunc 52 | trimSuffix "-" -}}
{{- if eq $safe $plain }}{{ $safe }}{{ else }}{{ $safe }}-{{ sha256sum $plain | trunc 8 }}{{ end -}}
{{- end }}

{{- define "clusterman.labels" -}}
app.kubernetes.io/name: clusterman
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
