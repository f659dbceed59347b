"""The two baselines: `download` reads every node and pod and keeps nothing; `models` builds the client's objects."""

import sys

from kubernetes import client, config

config.load_kube_config(sys.argv[2])
api = client.CoreV1Api()
if sys.argv[1] == "models":
    print(len(api.list_node().items), len(api.list_pod_for_all_namespaces().items))
else:
    calls = api.list_node, api.list_pod_for_all_namespaces
    print(sum(len(chunk) for call in calls for chunk in call(_preload_content=False).stream(1 << 20)))
