"""Nodes that fail, on the simulated world, and what Kubernetes then does with their pods."""

from clusterman.core.health import READY, NodeCondition
from clusterman.core.nodes import UNREACHABLE_TAINT
from clusterman.core.selectors import Taint

_TAINTS = {"Unknown": UNREACHABLE_TAINT, "False": "node.kubernetes.io/not-ready"}
TOLERATION_SECONDS = 300  # what every pod gets by default


def fail(world, name, status="Unknown", *, deletes_pods=True):
    """`status` is that of the Ready condition. Without `deletes_pods`, its pods tolerate the failure for ever."""
    cluster, condition = world.cluster, NodeCondition(READY, status, world.true_time())
    taints = (*_other_taints(cluster.nodes[name]), Taint(_TAINTS[status]))
    cluster.change(name, ready=False, taints=taints, conditions=(condition,))
    cluster.silent.add(name)

    def delete_pods():
        if (node := cluster.nodes.get(name)) and condition in node.conditions:
            for pod in node.load.tasks:
                cluster.delete(pod.uid)

    if deletes_pods:
        world.after(TOLERATION_SECONDS, delete_pods)


def set_condition(world, name, kind, status):
    world.cluster.change(name, conditions=(NodeCondition(kind, status, world.true_time()),))


def recover(world, name):
    if node := world.cluster.nodes.get(name):
        world.cluster.change(name, ready=True, taints=_other_taints(node), conditions=())
        world.cluster.silent.discard(name)


def _other_taints(node):
    return tuple(taint for taint in node.taints if taint.key not in _TAINTS.values())
