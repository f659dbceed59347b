image:
  repository: ""  # required: where you pushed the image built from deploy/Dockerfile
  tag: ""  # by default the chart's appVersion

cluster: default  # the cluster's name, in gauges and in Clusterman's group tag
awsRegion: ""  # required

# One Deployment for each entry. The value is the pool's file, for example:
#   web:
#     resource_groups: [{asg: {name: web-workers}}]
#     scaling_limits: {max_capacity: 50, max_tasks_to_kill: 100}
pools: {}
# More keys for the service file, such as defaults for every pool.
service: {}

replicas: 2
dryRun: false  # true also removes all write permissions
logFormat: json
port: 9090

serviceAccount:
  annotations: {}  # eks.amazonaws.com/role-arn, for a role with deploy/iam-policy.json
# A Secret whose key `url` is the webhook for alerts.
webhookSecret: ""
env: []
podAnnotations: {}
resources:
  requests: {cpu: 50m, memory: 256Mi}
  limits: {memory: 1Gi}
priorityClassName: system-cluster-critical
# Run it on nodes that it does not scale, because otherwise a pool with no nodes could never grow.
nodeSelector: {}
tolerations: []
