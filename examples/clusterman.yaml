# The service file: the clusters, and any defaults for all of their pools.
cluster_config_directory: clusters
clusters:
  prod:
    aws_region: us-west-2
    kubeconfig_path: ~/.kube/config
