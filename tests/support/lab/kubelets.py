"""Stands in for every kubelet, and for the cloud controller."""

import threading
import time
import traceback
from functools import cached_property

import boto3

from tests.support.lab import kube
from tests.support.lab.aws import REGION, direct_instances, fleet_instances, is_fleet


class Kubelets(threading.Thread):
    def __init__(self, api, autoscaling):
        super().__init__(daemon=True)
        self._api, self._autoscaling = api, autoscaling
        self._stopping = threading.Event()
        self.lock = threading.RLock()
        self.reset()

    def reset(self):
        self.shapes = {}  # by group or fleet id: keyword arguments of kube.node. Other groups' instances never join.
        self.sizes = {}  # by instance type: what the node of a direct group has allocatable
        self.join_seconds = 0.0
        self.failed_boots = 0  # how many of the next instances never join
        self.never_join = set()
        self.silent = set()  # nodes whose kubelet has died
        self.harm = []  # pods that were still on an instance when it was terminated
        self._first_seen = {}
        self._terminating_since = {}

    def run(self):
        while not self._stopping.wait(0.4):
            try:
                self.sync()
            except Exception:  # tests freeze and restart servers on purpose
                traceback.print_exc(limit=0)

    def stop(self):
        self._stopping.set()
        self.join(10)

    def sync(self):
        with self.lock:
            if self.shapes:
                # Instances first: a pod that is listed after its instance is gone was running when it was terminated.
                groups = self._autoscaling.describe_auto_scaling_groups()["AutoScalingGroups"]
                groups += map(self._as_group, filter(is_fleet, list(self.shapes)))
                groups += (self._as_direct_group(name) for name in list(self.shapes) if name.startswith("ec2:"))
                pods = self._api.list("/api/v1/pods")
                self._sync_nodes(groups, pods)
                self._sync_pods(pods)

    def follow_pods(self, done):
        """Starts and ends pods as a watch shows them, until `done` is set. It runs beside syncs that are too slow."""
        version, terminating = self._api.get("/api/v1/pods?limit=1")["metadata"]["resourceVersion"], {}
        while not done.is_set():
            for event in self._api.watch("/api/v1/pods", version, seconds=1):
                pod, meta = event["object"], event["object"]["metadata"]
                version = meta["resourceVersion"]
                terminating.pop(meta["uid"], None)
                if event["type"] != "DELETED":
                    self._sync_pods([pod])
                    if meta.get("deletionGracePeriodSeconds"):
                        terminating[meta["uid"]] = pod
            self._sync_pods(terminating.values())

    @cached_property
    def _ec2(self):
        session = boto3.Session("testing", "testing", region_name=REGION)
        return session.client("ec2", endpoint_url=self._autoscaling.meta.endpoint_url)

    def _as_group(self, fleet_id):
        instances = [{"InstanceId": i, "AvailabilityZone": f"{REGION}a"} for i in fleet_instances(self._ec2, fleet_id)]
        return {"AutoScalingGroupName": fleet_id, "Instances": instances}

    def _as_direct_group(self, group_id):
        instances = []
        for each in direct_instances(self._ec2, group_id.removeprefix("ec2:")):
            kind = each["InstanceType"]
            labels = {**self.shapes[group_id]["labels"], "node.kubernetes.io/instance-type": kind}
            shape = {**self.shapes[group_id], "labels": labels, **self.sizes[kind]}
            instances.append({**each, **each["Placement"], "shape": shape})
        return {"AutoScalingGroupName": group_id, "Instances": instances}

    def _sync_nodes(self, groups, pods):
        nodes = {node["spec"].get("providerID", "").rpartition("/")[2]: node for node in self._api.list(kube.NODES)}
        alive = set()
        for group in groups:
            for instance in group["Instances"]:
                shape = instance.get("shape") or self.shapes.get(group["AutoScalingGroupName"])
                instance_id = instance["InstanceId"]
                alive.add(instance_id)
                if instance_id not in self._first_seen:
                    self._first_seen[instance_id] = time.monotonic()
                    if self.failed_boots:
                        self.failed_boots -= 1
                        self.never_join.add(instance_id)
                booted = time.monotonic() - self._first_seen[instance_id] >= self.join_seconds
                if shape is not None and booted and instance_id not in nodes and instance_id not in self.never_join:
                    manifest = kube.node(
                        node_name(instance_id), instance_id, zone=instance["AvailabilityZone"], **shape
                    )
                    self._api.create(kube.NODES, manifest)
        for instance_id in nodes.keys() & self._first_seen.keys() - alive:
            name = nodes[instance_id]["metadata"]["name"]
            self._api.delete(f"{kube.NODES}/{name}")
            for pod in pods:
                if pod["spec"].get("nodeName") == name:
                    if _is_task(pod) and name not in self.silent:
                        self.harm.append(pod["metadata"]["name"])
                    self._api.delete(_path(pod))

    def _sync_pods(self, pods):
        for pod in pods:
            meta = pod["metadata"]
            if pod["spec"].get("nodeName") in self.silent:
                continue
            if "deletionTimestamp" in meta:
                since = self._terminating_since.setdefault(meta["uid"], time.monotonic())
                if time.monotonic() - since >= meta["deletionGracePeriodSeconds"]:
                    self._end(pod)
            elif pod["spec"].get("nodeName") and pod["status"]["phase"] == "Pending":
                conditions = [{"type": kind, "status": "True"} for kind in ("PodScheduled", "Ready")]
                self._api.patch(
                    f"{_path(pod)}/status", {"status": {"phase": "Running", "conditions": conditions}}, (404,)
                )

    def _end(self, pod):
        """A kubelet reports the last phase first. That shows only if a finalizer, such as a Job's, keeps the pod."""
        if pod["metadata"].get("finalizers") and pod["status"]["phase"] not in ("Succeeded", "Failed"):
            status = {"phase": "Failed", "conditions": [{"type": "Ready", "status": "False"}]}
            self._api.patch(f"{_path(pod)}/status", {"status": status}, (404,))
        # A StatefulSet's next pod has the same name.
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
        self._api.call("DELETE", _path(pod), options, ignore=(404, 409))


def node_name(instance_id):
    return f"node-{instance_id[2:10]}"


def _path(pod):
    return f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods/{pod['metadata']['name']}"


def _is_task(pod):
    owners = [owner["kind"] for owner in pod["metadata"].get("ownerReferences", ())]
    return "DaemonSet" not in owners and pod["status"]["phase"] not in ("Succeeded", "Failed")
