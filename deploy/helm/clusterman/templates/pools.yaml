{{- range $pool, $_ := .Values.pools }}
{{- $name := include "clusterman.poolName" (dict "root" $ "pool" $pool) }}
{{- with $ }}
---
# The chart creates this ConfigMap and the Lease empty, because RBAC cannot limit `create` to one name.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
---
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  labels: {{- include "clusterman.labels" . | nindent 4 }}
spec:
  replicas: {{ if .Values.dryRun }}1{{ else }}{{ .Values.replicas }}{{ end }}
  selector:
    matchLabels:
      {{- include "clusterman.labels" . | nindent 6 }}
      app.kubernetes.io/component: {{ $name }}
  template:
    metadata:
      labels:
        {{- include "clusterman.labels" . | nindent 8 }}
        app.kubernetes.io/component: {{ $name }}
      annotations: {{ merge (deepCopy .Values.podAnnotations) (dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.port)) | toJson }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      priorityClassName: {{ .Values.priorityClassName | quote }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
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
          image: {{ printf "%s:%s" (required "set image.repository" .Values.image.repository) (toString (default .Chart.AppVersion .Values.image.tag)) | quote }}
          args:
            - autoscale
            - --env-config-path=/etc/clusterman/clusterman.yaml
            - {{ printf "--cluster=%s" (toString .Values.cluster) | quote }}
            - {{ printf "--pool=%s" $pool | quote }}
            - --listen=:{{ .Values.port }}
            - --log-format={{ .Values.logFormat }}
            - {{ if .Values.dryRun }}--dry-run{{ else }}--leader-elect{{ end }}
          env: {{ toJson .Values.env }}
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
            - {name: history, mountPath: /var/lib/clusterman}
            {{- if .Values.webhookSecret }}
            - {name: webhook, mountPath: /etc/clusterman-webhook, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap:
            name: {{ .Release.Name }}-config
            items:
              - {key: clusterman.yaml, path: clusterman.yaml}
              - key: {{ printf "%s.kubernetes" $pool | quote }}
                path: {{ printf "%s/%s.kubernetes" (toString .Values.cluster) $pool | quote }}
        - {name: history, emptyDir: {}}
        {{- if .Values.webhookSecret }}
        - {name: webhook, secret: {secretName: {{ .Values.webhookSecret | quote }}}}
        {{- end }}
{{- end }}
{{- end }}
