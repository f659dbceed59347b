{{- if (.Values.serviceMonitor).enabled }}
apiVersion: v1
kind: Service
metadata:
  {{- /* Unlike a release's name, a Service's must start with a letter and have no dot. */}}
  name: {{ regexReplaceAll "^([0-9])" .Release.Name "r${1}" | replace "." "-" }}-metrics
  labels: {{- include "clusterman.labels" . | nindent 4 }}
spec:
  clusterIP: None
  publishNotReadyAddresses: true  # a replica that cannot read the cluster has the metrics that say so
  selector: {{- include "clusterman.selector" . | nindent 4 }}
  ports:
    - {name: metrics, port: {{ .Values.port }}, targetPort: metrics}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "clusterman.labelsWith" (dict "root" . "more" .Values.serviceMonitor.labels) | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "clusterman.selector" . | nindent 6 }}
  endpoints:
    - port: metrics
      honorLabels: true  # the rules need the daemon's own `cluster` and `pool`
      {{- with .Values.serviceMonitor.interval }}
      interval: {{ . }}
      {{- end }}
{{- end }}
{{- if (.Values.prometheusRule).enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "clusterman.labelsWith" (dict "root" . "more" .Values.prometheusRule.labels) | nindent 4 }}
spec: {{- .Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
