"""`plan --from` on the same 2,000 pods, saved as JSON and as YAML."""

import json
import os
import sys
import tempfile
from pathlib import Path

import yaml

from benchmarks import manifests
from benchmarks.measuring import cost_of, row
from tests.support.lab import kube

PODS = 2000
NODES = PODS // manifests.PODS_PER_NODE + 1
CREATED = "2026-03-01T08:00:00Z"


def saved_pod(number):
    """With the defaults and the status that the API server and the kubelet add."""
    pod = manifests.pod(number, f"n{number % NODES}")
    pod["metadata"] |= {"namespace": "default", "uid": f"{number:036x}", "creationTimestamp": CREATED}
    mount = {"name": "kube-api-access", "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": True}
    for container in pod["spec"]["containers"]:
        container |= {"imagePullPolicy": "IfNotPresent", "terminationMessagePolicy": "File", "volumeMounts": [mount]}
    pod["spec"]["tolerations"] = [
        {"key": f"node.kubernetes.io/{key}", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in ("not-ready", "unreachable")
    ]
    conditions = [
        {"type": name, "status": "True", "lastProbeTime": None, "lastTransitionTime": CREATED}
        for name in ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    ]
    started = {"ready": True, "restartCount": 0, "state": {"running": {"startedAt": CREATED}}, "volumeMounts": [mount]}
    ids = {"containerID": f"containerd://{number:064x}", "imageID": f"example.com/app@sha256:{number:064x}"}
    statuses = [{"name": container["name"], **ids, **started} for container in pod["spec"]["containers"]]
    status = {"phase": "Running", "startTime": CREATED, "conditions": conditions, "containerStatuses": statuses}
    return {"apiVersion": "v1", "kind": "Pod", **pod, "status": status}


def main():
    nodes = [{"kind": "Node", **kube.node(f"n{n}", f"i-{n:017x}", **manifests.SHAPE)} for n in range(NODES)]
    as_json = json.dumps(
        {"apiVersion": "v1", "items": [*nodes, *map(saved_pod, range(PODS))], "kind": "List"}, indent=4
    )
    as_yaml = yaml.dump(json.loads(as_json), Dumper=getattr(yaml, "CSafeDumper", yaml.SafeDumper))
    costs = []
    with tempfile.TemporaryDirectory() as directory:
        for text in (as_json, as_yaml):
            (path := Path(directory, "saved")).write_text(text)
            costs.append(cost_of(sys.executable, "-m", "clusterman", "plan", "--json", "--from", path, env=os.environ))
    baseline, cost = costs
    assert cost.output == baseline.output, "the two files gave different plans"
    figures = [f"{each.cpu_seconds:.1f} CPU s, {each.megabytes:.0f} MB" for each in costs]
    row(f"baseline: {PODS:,} pods as {len(as_json) / 1e6:.0f} MB of JSON", figures[0])
    title, met = f"the same as {len(as_yaml) / 1e6:.0f} MB of YAML", cost.megabytes <= 1.25 * baseline.megabytes
    return row(title, figures[1], "1.25 times the memory", met)


if __name__ == "__main__":
    sys.exit(not main())
