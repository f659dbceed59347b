"""Pools in three lines, on the simulated world."""

import itertools
import math

from clusterman import Policy
from clusterman.core.resources import CPU, MEMORY, PODS
from clusterman.signals import Request, Signal
from clusterman.simulator.cluster import make_pod
from clusterman.simulator.world import World

GPU = "nvidia.com/gpu"
ZONE = "topology.kubernetes.io/zone"
HOST = "kubernetes.io/hostname"
_serial = itertools.count()


def size(cpus=4, mem=16_000, pods=110, **others):
    return {CPU: round(cpus * 1000), MEMORY: mem * 10**6, PODS: pods, **others}


def generous(**settings):
    return Policy(**{"max_weight_to_remove": 1000, "max_tasks_to_kill": math.inf, **settings})


class Asks(Signal):
    def __init__(self, **request):
        self.request = request

    def evaluate(self, context):
        return Request(**self.request)


class Broken(Signal):
    def evaluate(self, context):
        raise RuntimeError("no database")


def pool(*nodes, **group):
    """A world with groups a, b, ... of so many 4-cpu nodes."""
    world = World()
    for name, count in zip("abcdefgh", nodes, strict=False):
        world.add_group(name, count, **{"allocatable": size(), **group})
    return world


def run_on(world, nodes, cpus=1, **fields):
    """One pod on each node. Nothing replaces it."""
    for node in list(nodes):
        world.cluster.bind(make_pod(f"pod-{next(_serial)}", cpus, **fields), node)


def add_pending(world, cpus=1, count=1, **fields):
    """Pods that stay pending, whatever room there is."""
    pods = [make_pod(f"pending-{next(_serial)}", cpus, **{"created": world.now(), **fields}) for _ in range(count)]
    world.cluster.pending.update({pod.uid: pod for pod in pods})
    return pods


def deploy(world, name, cpus, replicas, grace_seconds=10, **fields):
    workload = world.cluster.deploy(make_pod(name, cpus, **fields), replicas, grace_seconds=grace_seconds)
    world.tick()
    return workload


def nodes(world, group=None):
    ids = world.cloud.by_id[group].instances if group else None
    return [name for name, node in world.cluster.nodes.items() if ids is None or node.instance_id in ids]


def instance_of(world, node):
    return world.cluster.nodes[node].instance_id


def desired(world):
    return [group.desired for group in world.cloud.by_id.values()]


def tainted(world):
    return [name for name, node in world.cluster.nodes.items() if node.draining_since is not None]


def plan(world, signal=None, **settings):
    return world.autoscaler(generous(**settings), signal).dry_run()


def once(world, signal=None, **settings):
    """As from cron: a new process for one cycle."""
    return world.autoscaler(generous(**settings), signal).run(finish_removals=True)


def minutes(world, count, signal=None, **settings):
    autoscaler = world.autoscaler(generous(**settings), signal)
    return [world.cycle(autoscaler) for _ in range(count)]


def targets(record):
    return [group.target for group in record.groups]


def removed(record):
    return [removal.node or removal.instance_id for removal in record.removals]


def kept(record):
    return {verdict.node or verdict.instance_id: verdict.reason.code for verdict in record.kept}


def codes(*records):
    return {reason.code for record in records for reason in record.reasons}


def message(record, code):
    return next(reason.message for reason in record.reasons if reason.code == code)
