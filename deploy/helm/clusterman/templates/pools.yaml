{{/* The chart creates each ConfigMap and Lease empty, because RBAC cannot limit `create` to one name. */}}
{{- range $pool, $_ := .Values.pools }}
{{- $name := include "clusterman.poolName" (dict "root" $ "pool" $pool) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" $ | nindent 4 }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" $ | nindent 4 }}
{{- end }}
{{- if .Values.allPools }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ include "clusterman.allPoolsLease" . }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
{{- end }}
