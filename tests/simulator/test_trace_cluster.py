import random

import pytest

from clusterman.core.nodes import Node
from clusterman.core.pods import Needs, Role
from clusterman.core.resources import CPU, MEMORY, NVIDIA_GPU, PODS
from clusterman.simulator.cluster import make_pod
from clusterman.simulator.control_plane import KubernetesCluster
from clusterman.simulator.faults import Faults
from clusterman.simulator.trace_cluster import TraceCluster


def node_of_each_pod(cluster):
    return {pod.owner: node.name for node in cluster.nodes.values() for pod in node.pods}


def random_pod(rng, name):
    gpus = ((NVIDIA_GPU, 1),) if rng.random() < 0.1 else ()
    return make_pod(
        name, rng.choice([0, 0.5, 1, 3]), rng.choice([0, 500, 3000, 7000]), needs=Needs(gpus), role=Role.BATCH
    )


def random_node(rng, name):
    size = {
        CPU: rng.choice([4000, 8000]),
        MEMORY: rng.choice([0, 8, 8, 20]) * 10**9,
        NVIDIA_GPU: rng.choice([0, 1]),
        PODS: 5,
    }
    return Node(name=name, instance_id=name, capacity=size, allocatable=size)


@pytest.mark.parametrize("seed", range(4))
def test_it_places_every_pod_where_the_general_cluster_does(seed):
    rng, now = random.Random(seed), 0
    pods = {f"pod-{number}": random_pod(rng, f"pod-{number}") for number in range(300)}
    general, fast = (
        kind(lambda: now, Faults(0), random.Random(seed), lambda time: None)
        for kind in (KubernetesCluster, TraceCluster)
    )
    general.delays_pods = False
    order = {name: number for number, name in enumerate(pods)}
    to_come, most_pending = list(pods.values())[::-1], 0
    for now in range(45):
        for pod in [to_come.pop() for _ in range(min(rng.choice([0, 1, 20]), len(to_come)))]:
            general.deploy(pod, 1, grace_seconds=0)
            fast.submit(pod, order[pod.owner])
        for number in range(130 if now == 20 else rng.choice([0, 0, 1])):
            node = random_node(rng, f"node-{now}-{number}")
            general.add_node(node)
            fast.add_node(node)
        for pod in [pod for node in fast.nodes.values() for pod in node.pods if rng.random() < 0.04]:
            general.retire(pod.owner)
            fast.delete(pod.uid)
        if fast.nodes:
            name, action = rng.choice(list(fast.nodes)), rng.choice(["taint", "untaint", "remove_node", None, None])
            for pod in fast.nodes[name].pods if action == "remove_node" else ():
                if not pod.terminating:
                    fast.submit(pods[pod.owner], order[pod.owner])
            for cluster in (general, fast) if action else ():
                getattr(cluster, action)(name, *([now] if action == "taint" else []))
        general.tick()
        fast.tick()
        assert node_of_each_pod(fast) == node_of_each_pod(general)
        most_pending = max(most_pending, len(fast.pending))
    assert most_pending > 20
    assert len(node_of_each_pod(fast)) > 20
