"""Cluster Autoscaler's protections, from a pod's manifest to the reason that its node stays."""

import msgspec
import pytest

from clusterman.core.memory import Memory
from clusterman.core.pods import DisruptionBudget
from clusterman.core.policy import ConsolidationPolicy, DrainMode, DrainPolicy
from clusterman.core.protection import protection_of
from clusterman.core.selectors import Requirement
from clusterman.core.snapshot import Snapshot
from clusterman.kubernetes import wire
from clusterman.kubernetes.objects import to_pod
from clusterman.operations.savings.source import inherited_protections
from clusterman.planner.pool.state import PoolState
from clusterman.planner.reports.why import explain_pod
from clusterman.planner.scale_down.safety import unremovable
from tests.support.builders import generous, minutes, nodes, plan, pool
from tests.support.lab import kube

KEYS = ("skip_nodes_with_local_storage", "skip_nodes_with_system_pods", "skip_nodes_with_custom_controller_pods")
STORAGE, SYSTEM, CUSTOM = KEYS
ALL = DrainPolicy(**dict.fromkeys(KEYS, True))
SCRATCH, HOST = {"name": "scratch", "emptyDir": {}}, {"name": "host", "hostPath": {"path": "/data"}}
SAFE, SAFE_VOLUMES = (f"cluster-autoscaler.kubernetes.io/safe-to-evict{end}" for end in ("", "-local-volumes"))
BUDGET = DisruptionBudget("kube-system", "dns", (Requirement("app", "In", ("dns",)),), 1)


def read(name="web", namespace="default", **fields):
    manifest = kube.pod(name, "100m", node="a", **fields)
    manifest["metadata"]["namespace"] = namespace
    return to_pod(msgspec.convert(manifest, wire.Pod)).pod


def state_with(pod, draining):
    world = pool(1)
    world.cluster.bind(pod, nodes(world)[0])
    cluster = msgspec.structs.replace(world.cluster.cluster(), budgets=(BUDGET,))
    return PoolState(Snapshot(world.now(), world.cloud.groups(), cluster), generous(draining=draining), Memory())


def blocker(pod, draining):
    state = state_with(pod, draining)
    return unremovable(state, next(state.members()))


PROTECTED = [
    (STORAGE, {"volumes": [SCRATCH]}),
    (STORAGE, {"volumes": [SCRATCH, HOST], "annotations": {SAFE_VOLUMES: "scratch"}}),
    (SYSTEM, {"namespace": "kube-system"}),
    (CUSTOM, {"controller": "Workflow"}),
]


@pytest.mark.parametrize(("key", "fields"), PROTECTED)
def test_each_key_keeps_its_own_pods_and_is_named(key, fields):
    pod = read(**fields)
    assert f"draining.{key}" in blocker(pod, DrainPolicy(**{key: True})).message
    assert blocker(pod, DrainPolicy(**{other: other != key for other in KEYS})) is None
    assert f"draining.{key}" in explain_pod(state_with(pod, ALL), plan(pool(1)), pod.key).reasons[0].message


@pytest.mark.parametrize(
    "fields",
    [
        {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}, {"name": "config", "configMap": {}}]},
        {"volumes": [SCRATCH, HOST], "annotations": {SAFE_VOLUMES: "host, scratch"}},
        {"volumes": [HOST], "namespace": "kube-system", "controller": "Workflow", "annotations": {SAFE: "true"}},
        {"volumes": [HOST], "namespace": "kube-system", "controller": "DaemonSet"},
        {"namespace": "kube-system", "labels": {"app": "dns"}},
        *({"controller": kind} for kind in ("ReplicaSet", "Job", "ReplicationController")),
    ],
)
def test_these_pods_do_not_keep_a_node(fields):
    assert blocker(read(**fields), ALL) is None


def test_a_drain_checks_again_unless_it_only_waits():
    (node,) = state_with(read(volumes=[SCRATCH]), ALL).snapshot.cluster.nodes
    assert protection_of(node, ALL) == f"pod default/web has the local volume scratch (draining.{STORAGE})"
    assert protection_of(node, msgspec.structs.replace(ALL, mode=DrainMode.WAIT)) is None


@pytest.mark.parametrize("consolidates", [False, True])
def test_only_the_unprotected_node_is_removed(consolidates):
    world = pool(3, price=1)
    pods = read("dns", "kube-system"), read("cache", volumes=[SCRATCH]), read()
    names = nodes(world)
    for pod, node in zip(pods, names, strict=True):
        world.cluster.bind(pod, node)
    minutes(world, 10, draining=ALL, consolidation=ConsolidationPolicy(enabled=consolidates, after_seconds=60))
    assert nodes(world) == names[:2]


@pytest.mark.parametrize(("name", "warned"), [("cluster-autoscaler-0", True), ("web", False)])
def test_savings_warns_cluster_autoscalers_users_of_them(name, warned):
    cluster = state_with(read(name, volumes=[SCRATCH]), ALL).snapshot.cluster
    assert [each.endswith(f"keep 1 node by draining.{STORAGE}") for each in inherited_protections(cluster)] == [
        True
    ] * warned
