{{- $persistence := .Values.persistence | default dict }}
{{- $version := printf ":%s" (toString (default .Chart.AppVersion .Values.image.tag)) }}
{{- with .Values.image.digest }}{{ $version = printf "@%s" . }}{{ end }}
{{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.port) }}
{{- if (.Values.serviceMonitor).enabled }}{{ $scrape = dict }}{{ end }}

{{- /* These two variables let `kubectl exec` run a command without flags. */}}
{{- $env := .Values.env | default list }}
{{- range $key, $value := dict "CMAN_ENV_CONFIG_PATH" "/etc/clusterman/clusterman.yaml" "CMAN_CLUSTER" (toString .Values.cluster) }}
{{- if not (contains (quote $key) (toJson $env)) }}{{ $env = append $env (dict "name" $key "value" $value) }}{{ end }}
{{- end }}

{{- $deployments := dict }}
{{- if .Values.allPools }}
{{- $_ := set $deployments .Release.Name "" }}
{{- else }}
{{- range $pool, $_ := .Values.pools }}
{{- $_ := set $deployments (include "clusterman.poolName" (dict "root" $ "pool" $pool)) $pool }}
{{- end }}
{{- end }}
{{- if and $persistence.enabled $persistence.existingClaim (gt (len $deployments) 1) }}
{{- fail "several Deployments cannot share persistence.existingClaim; set allPools: true, or let the chart create the claims" }}
{{- end }}

{{- range $name, $pool := $deployments }}
{{- with $ }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
spec:
  {{- if $persistence.enabled }}
  replicas: {{ min 1 .Values.replicas }}
  # The old pod stops first, because it has the volume. Server-side apply cannot switch a Deployment to Recreate.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  {{- else }}
  replicas: {{ if .Values.dryRun }}1{{ else }}{{ .Values.replicas }}{{ end }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "clusterman.selector" . | nindent 6 }}
      app.kubernetes.io/component: {{ $name }}
  template:
    metadata:
      labels:
        {{- include "clusterman.labelsWith" (dict "root" . "more" .Values.podLabels) | nindent 8 }}
        app.kubernetes.io/component: {{ $name }}
      annotations: {{ merge (deepCopy .Values.podAnnotations) $scrape | toJson }}
    spec:
      serviceAccountName: {{ include "clusterman.serviceAccount" . }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- with .Values.affinity }}
      affinity: {{ toJson . }}
      {{- end }}
      tolerations: {{ toJson .Values.tolerations }}
      terminationGracePeriodSeconds: 15
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/component: {{ $name }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: clusterman
          image: {{ print (required "set image.repository" .Values.image.repository) $version | quote }}
          {{- with .Values.image.pullPolicy }}
          imagePullPolicy: {{ . }}
          {{- end }}
          args:
            - autoscale
            - --env-config-path=/etc/clusterman/clusterman.yaml
            - {{ printf "--cluster=%s" (toString .Values.cluster) | quote }}
            - {{ if .Values.allPools }}--all-pools{{ else }}{{ printf "--pool=%s" $pool | quote }}{{ end }}
            - --listen=:{{ .Values.port }}
            - --log-format={{ .Values.logFormat }}
            - {{ if .Values.dryRun }}--dry-run{{ else }}--leader-elect{{ end }}
            {{- range .Values.extraArgs }}
            - {{ toString . | quote }}
            {{- end }}
          env: {{ toJson $env }}
          ports:
            - {name: metrics, containerPort: {{ .Values.port }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/clusterman, readOnly: true}
            {{- if .Values.allPools }}
            - {name: pools, mountPath: {{ printf "/etc/clusterman-pools/%s" (toString .Values.cluster) | quote }}, readOnly: true}
            {{- end }}
            - {name: history, mountPath: /var/lib/clusterman}
            {{- if .Values.webhookSecret }}
            - {name: webhook, mountPath: /etc/clusterman-webhook, readOnly: true}
            {{- end }}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name }}-config
            items:
              - {key: clusterman.yaml, path: clusterman.yaml}
        {{- if .Values.allPools }}
        # It names no pool, so pools come and go without a restart.
        - {name: pools, configMap: {name: {{ .Release.Name }}-config}}
        {{- else }}
              - key: {{ printf "%s.kubernetes" $pool | quote }}
                path: {{ printf "%s/%s.kubernetes" (toString .Values.cluster) $pool | quote }}
        {{- end }}
        {{- if $persistence.enabled }}
        - {name: history, persistentVolumeClaim: {claimName: {{ default $name $persistence.existingClaim | quote }}}}
        {{- else }}
        - {name: history, emptyDir: {}}
        {{- end }}
        {{- if .Values.webhookSecret }}
        - {name: webhook, secret: {secretName: {{ .Values.webhookSecret | quote }}}}
        {{- end }}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if and $persistence.enabled (not $persistence.existingClaim) }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ default "5Gi" $persistence.size | quote }}}
{{- end }}
{{- if (.Values.podDisruptionBudget).enabled }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ dig "maxUnavailable" 1 .Values.podDisruptionBudget | toJson }}
  selector:
    matchLabels:
      {{- include "clusterman.selector" . | nindent 6 }}
      app.kubernetes.io/component: {{ $name }}
{{- end }}
{{- end }}
{{- end }}
