"""Nodes, and pods of about 6 KB, for the benchmarks."""

from tests.support.lab import kube

PODS_PER_NODE = 30
SHAPE = {"cpu": "32", "memory": "128Gi", "labels": {kube.POOL_LABEL: "default"}}


def pod(number, node, generation=0):
    """Thirty of these put a node at the setpoint. Each workload has 30 replicas."""
    app = f"app-{number // PODS_PER_NODE}-{generation}"
    labels = {"app": app, "pod-template-hash": f"{number // PODS_PER_NODE:010x}", "team": f"team-{number % 40}"}
    annotations = {f"example.com/note-{n}": f"{app}-" * 4 for n in range(4)}
    manifest = kube.pod(f"{app}-{number}", node=node, labels=labels, annotations=annotations)
    manifest["metadata"]["ownerReferences"][0].update(name=app, uid=app)
    main, proxy = kube.container("main", cpu="640m", memory="1Gi"), kube.container("proxy", cpu="100m", memory="128Mi")
    main["env"] = [{"name": f"SETTING_NUMBER_{n}", "value": f"value-{n}-of-{app}"} for n in range(24)]
    main["readinessProbe"] = {"httpGet": {"path": "/ready", "port": 8080}}
    main["ports"] = [{"containerPort": 8080, "name": "http"}]
    manifest["spec"]["containers"] = [main, proxy]
    return manifest
