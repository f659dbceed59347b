"""A pool made of Kubernetes manifests, which go through the same decoding as a real cluster's."""

import json

from msgspec import structs

from clusterman.core.groups import Group, Instance, InstanceType
from clusterman.core.memory import Memory
from clusterman.core.record import PoolId, Record
from clusterman.core.resources import Request
from clusterman.core.snapshot import Reading, Snapshot
from clusterman.kubernetes.markers import SAFE_TO_EVICT
from clusterman.kubernetes.saved import SavedCluster
from clusterman.planner.decide import decide
from clusterman.planner.inputs import Inputs
from tests.support.builders import generous, size
from tests.support.lab import kube

WAITING = {"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}


class SavedPool:
    """Decisions are not applied, but each one's memory goes to the next. A node's group is the start of its name."""

    def __init__(self, *objects):
        self.objects, self.groups, self.memory, self.now = list(objects), {}, Memory(), 100_000.0

    def add(self, *objects):
        self.objects += objects
        return self

    def group(self, name, zone="x", *, resources=None, price=None, **fields):
        kind = InstanceType(name, resources=size(**resources or {}), price=price)
        self.groups[name] = Group(name, 0, zones=(zone,), types=(kind,), **fields)
        return self

    def node(self, name, **fields):
        group = name.partition("-")[0]
        if group not in self.groups:
            self.group(group)
        manifest = {"kind": "Node", **kube.node(name, name, zone=self.groups[group].zones[0], **fields)}
        self.objects.append(manifest)
        return manifest

    def pod(self, name, node="", cpu="100m", **fields):
        manifest = {"kind": "Pod", **kube.pod(name, cpu, node=node, **fields), "status": {} if node else dict(WAITING)}
        manifest["metadata"] |= {"namespace": "default", "uid": name}
        self.objects.append(manifest)
        return manifest

    def drop(self, *kinds):
        self.objects = [each for each in self.objects if each["kind"] not in kinds]

    def saved(self):
        saved = SavedCluster(SAFE_TO_EVICT)
        saved.add([json.dumps({"kind": "List", "items": self.objects}).encode()], "the test")
        return saved

    def inputs(self, launched=0.0, **settings):
        cluster, groups = self.saved().cluster(), []
        for name, group in self.groups.items():
            ids = [node.name for node in cluster.nodes if node.name.startswith(f"{name}-")]
            instances = tuple(
                Instance(each, launched=launched, type=name, zone=group.zones[0], price=group.types[0].price)
                for each in ids
            )
            groups.append(structs.replace(group, desired=len(ids), instances=instances))
        snapshot = Snapshot(self.now, tuple(groups), cluster)
        inputs = Inputs(PoolId("c", "default"), generous(**settings), snapshot, self.memory, Reading("", Request()))
        state = inputs.pool_state()
        request = Request.of(state.allocated + state.pending)
        return structs.replace(inputs, reading=Reading("pending pods", request, follows_pods=True))

    def plan(self, **settings):
        inputs = self.inputs(**settings)
        decision = decide(inputs.pool_state(), inputs.reading)
        self.memory, self.now = decision.memory, self.now + 60
        return Record.of(inputs.pool, decision.plan, (), dry_run=True)


def growth(record):
    return {g.id: g.desired - g.current_desired for g in record.groups if g.desired > g.current_desired}


def why_kept(record, node):
    return next(verdict.reason.message for verdict in record.kept if verdict.node == node)


def why_pending(record):
    return " | ".join(report.reason.message for report in record.pending)
