# A service file as Clusterman's users have it. The test fills in the addresses.
aws:
  access_key_file: keys.json
  endpoint_url: $endpoint
  region: us-west-2
  signals_bucket: signals

autoscaling:
  default_signal_role: clusterman
  setpoint: 0.7
  target_capacity_margin: 0.1

autoscale_signal:
  name: MostRecentResources
  branch_or_tag: v1
  period_minutes: 10
  required_metrics:
    - {name: cpus_allocated, type: system_metrics, minute_range: 10}

batches:
  cluster_metrics: {run_interval_seconds: 60}
  spot_prices: {run_interval_seconds: 120, dedupe_interval_seconds: 60}
  drainer: {run_interval_seconds: 5}

clusters:
  lab:
    aws_region: us-west-2
    aws_account_number: 123456789012
    kubeconfig_path: $kubeconfig
    mesos_master_fqdn: $master
    cluster_manager: kubernetes

drain_termination_timeout_seconds: {sfr: 1, asg: 1}
mesos_maintenance_timeout_seconds: 600
monitoring_client: LogMonitoringClient

module_config:
  - namespace: clusterman_metrics
    config:
      access_key_file: keys.json
      dynamodb: {ttl_days: 732}

sensu_config:
  - team: compute
    runbook: see the wiki
    page: false
