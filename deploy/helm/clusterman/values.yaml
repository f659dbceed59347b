image:
  repository: ""  # required: where you pushed the image built from deploy/Dockerfile
  tag: ""  # by default the chart's appVersion
  digest: ""  # sha256:..., which is used instead of the tag
  pullPolicy: ""
imagePullSecrets: []  # such as [{name: registry}]

cluster: default  # the cluster's name, in gauges and in Clusterman's group tag
awsRegion: ""  # required

# Each value is a pool's file, for example:
#   web:
#     resource_groups: [{asg: {name: web-workers}}]
#     scaling_limits: {max_capacity: 50, max_tasks_to_kill: 100}
pools: {}
# true: one Deployment runs every pool, and buys for each pending pod once. Recommended.
# false: each pool has a Deployment, and decides alone.
allPools: false
# More keys for the service file, such as defaults for every pool.
service: {}

replicas: 2  # a dry run has 1, and so has a Deployment with persistence
dryRun: false  # true also removes all write permissions
logFormat: json
port: 9090
extraArgs: []  # for `clusterman autoscale`, such as [--log-level=debug]

serviceAccount:
  create: true
  name: ""  # by default the release's name. Required if `create` is false
  annotations: {}  # eks.amazonaws.com/role-arn, for a role with deploy/iam-policy.json
# A Secret whose key `url` is the webhook for alerts.
webhookSecret: ""

# A volume that keeps the decisions and metrics when the pod is replaced. Only one pod can use it.
persistence:
  enabled: false
  size: 5Gi
  storageClass: ""  # by default the cluster's default class
  existingClaim: ""

# These two need the Prometheus Operator. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false  # true also creates a Service, and leaves out the prometheus.io annotations
  interval: 30s
  labels: {}
prometheusRule:
  enabled: false  # the rules of files/alerts.yaml
  labels: {}

podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

labels: {}  # for every object, including the pods
podLabels: {}
podAnnotations: {}
env: []
extraVolumes: []
extraVolumeMounts: []
resources:
  requests: {cpu: 50m, memory: 256Mi}
  limits: {memory: 1Gi}
priorityClassName: system-cluster-critical
# Run it on nodes that it does not scale, because otherwise a pool with no nodes could never grow.
nodeSelector: {}
affinity: {}
tolerations: []
