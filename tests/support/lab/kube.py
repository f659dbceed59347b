"""A small client, and manifests. It shares no code with the product."""

import json

import urllib3

NODES, PODS = "/api/v1/nodes", "/api/v1/namespaces/default/pods"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
STATEFUL_SETS = "/apis/apps/v1/namespaces/default/statefulsets"
EVENTS = "/api/v1/namespaces/default/events"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
POOL_LABEL = "clusterman.com/pool"


class KubeError(Exception):
    def __init__(self, status, text):
        super().__init__(f"{status}: {text}")
        self.status = status


class Kube:
    def __init__(self, url, authority, token):
        self.url, self._token = url, token
        self._http = urllib3.PoolManager(ca_certs=str(authority), maxsize=16, timeout=60, retries=False)

    def call(self, method, path, body=None, ignore=()):
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        response = self._http.request(
            method,
            self.url + path,
            body=None if body is None else json.dumps(body),
            headers={"Authorization": f"Bearer {self._token}", "Content-Type": kind},
        )
        if response.status in ignore:
            return None
        if response.status >= 300:
            raise KubeError(response.status, response.data.decode()[:600])
        return json.loads(response.data) if response.data.startswith(b"{") else response.data

    def get(self, path):
        return self.call("GET", path)

    def list(self, path):
        return self.get(path)["items"]

    def watch(self, path, version, seconds):
        """Yields each event since that resource version, for so long."""
        url = f"{self.url}{path}?watch=1&resourceVersion={version}&timeoutSeconds={seconds}"
        headers = {"Authorization": f"Bearer {self._token}"}
        yield from map(json.loads, self._http.request("GET", url, headers=headers, preload_content=False))

    def create(self, path, body):
        return self.call("POST", path, body)

    def patch(self, path, body, ignore=()):
        return self.call("PATCH", path, body, ignore)

    def delete(self, path):
        return self.call("DELETE", path, {"gracePeriodSeconds": 0}, ignore=(404,))


def node(name, instance_id=None, *, zone="us-west-2a", labels=None, taints=(), kernel="", **allocatable):
    allocatable = {"cpu": "4", "memory": "16Gi", "pods": "110", **allocatable}
    return {
        "metadata": {
            "name": name,
            "labels": {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone, **(labels or {})},
        },
        "spec": {"providerID": f"aws:///{zone}/{instance_id}" if instance_id else "", "taints": list(taints)},
        "status": {
            "nodeInfo": {"kernelVersion": kernel},
            "capacity": allocatable,
            "allocatable": allocatable,
            "conditions": [{"type": "Ready", "status": "True"}],
        },
    }


def container(name="main", **requests):
    return {"name": name, "image": "pause", "resources": {"requests": requests}}


def pod(name, cpu="1", *, node=None, labels=None, annotations=None, controller="StatefulSet", memory=None, **spec):
    """By default it has a controller that does not run in the lab, so nothing re-creates or collects it."""
    owners = [{"apiVersion": "apps/v1", "kind": controller, "name": name, "uid": name, "controller": True}]
    requests = {"cpu": cpu} | ({"memory": memory} if memory else {})
    return {
        "metadata": {
            "name": name,
            "labels": {POOL_LABEL: "default"} if labels is None else labels,
            "annotations": annotations or {},
            "ownerReferences": owners if controller else [],
        },
        "spec": {"containers": [container(**requests)], "nodeName": node, "terminationGracePeriodSeconds": 1, **spec},
    }


def deployment(name, replicas, cpu="1", **spec):
    template = pod(name, cpu, labels={"app": name, POOL_LABEL: "default"}, controller=None, **spec)
    del template["metadata"]["name"]
    return {
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template},
    }


def budget(name, labels, **spec):
    return {"metadata": {"name": name}, "spec": {"selector": {"matchLabels": labels}, **spec}}
