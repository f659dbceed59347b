{{- $name := printf "%s-%s" .Release.Namespace .Release.Name }}
{{- if ne (toString .Values.serviceAccount.create) "false" }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "clusterman.serviceAccount" . }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
  annotations: {{ toJson .Values.serviceAccount.annotations }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods, namespaces, persistentvolumes, persistentvolumeclaims], verbs: [list, watch]}
  - {apiGroups: [policy], resources: [poddisruptionbudgets], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [storageclasses, csinodes, csidrivers, volumeattachments], verbs: [list, watch]}
  - {apiGroups: [resource.k8s.io], resources: [resourceclaims, resourceslices, deviceclasses], verbs: [list, watch]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, watch]}
  - {apiGroups: [clusterman.yelp.com], resources: [nodemigrations], verbs: [list, watch]}
  {{- if not .Values.dryRun }}
  - {apiGroups: [clusterman.yelp.com], resources: [nodemigrations], verbs: [get, patch]}
  {{- if contains "interruption_queue_url" (toJson (list .Values.pools .Values.service)) }}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  {{- end }}
  {{- $patchesPods := false }}
  {{- range $pool := .Values.pools }}
  {{- $settings := mergeOverwrite (deepCopy (dig "consolidation" dict ($.Values.service | default dict))) (dig "consolidation" dict ($pool | default dict)) }}
  {{- $patchesPods = or $patchesPods (and (include "clusterman.isTrue" $settings.enabled) (include "clusterman.isTrue" (dig "pod_deletion_cost" true $settings))) }}
  {{- end }}
  {{- if $patchesPods }}
  - {apiGroups: [""], resources: [pods], verbs: [patch]}
  {{- end }}
  - {apiGroups: [""], resources: [nodes], verbs: [get, patch]}
  - {apiGroups: [""], resources: [pods/eviction, events], verbs: [create]}
  - {apiGroups: [""], resources: [services], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [ingresses], verbs: [list]}
  - {apiGroups: [elbv2.k8s.aws], resources: [targetgroupbindings], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "clusterman.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
---
{{- $objects := list }}
{{- range $pool, $_ := .Values.pools }}
{{- $objects = append $objects (include "clusterman.poolName" (dict "root" $ "pool" $pool)) }}
{{- end }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
rules:
  {{- if .Values.dryRun }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ toJson $objects }}, verbs: [get]}
  {{- else }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: {{ toJson $objects }}, verbs: [get, patch]}
  {{- if .Values.allPools }}{{ $objects = append $objects (include "clusterman.allPoolsLease" .) }}{{ end }}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: {{ toJson $objects }}, verbs: [get, update]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "clusterman.serviceAccount" . }}, namespace: {{ .Release.Namespace }}}
