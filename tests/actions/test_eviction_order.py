"""The drains of a replacement evict in the plan's order."""

from itertools import pairwise

import pytest

from clusterman import PoolManager
from clusterman.core.plan import Lowering, Plan, Reason, Removal
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.simulator.cluster import make_pod
from clusterman.simulator.world import World

POLICY = DrainPolicy(mode=DrainMode.EVICT)


class Scene:
    """Pod number N runs on node N % `nodes`, and has turn N // `per_turn`."""

    def __init__(self, nodes, pods, per_turn=1, owner=lambda number: f"app-{number}"):
        self.world = world = World()
        world.add_group("old", nodes)
        self.names, self.turns = list(world.cluster.nodes), {}
        for number in range(pods):
            pod = make_pod(f"p{number}", cpus=0.01, owner=owner(number))
            world.cluster.bind(pod, self.names[number % nodes])
            self.turns[pod.uid] = number // per_turn
        self.evicted, self.attempts, self.reads, self.refused = [], [], 0, set()
        self._evict, self._node = world.cluster.evict, world.cluster.node
        world.cluster.evict, world.cluster.node = self.evict, self.node
        self.manager = PoolManager(world.cloud, world.cluster, world)

    def evict(self, pod):
        self.attempts.append((self.world.monotonic(), pod.name))
        if pod.name in self.refused:
            return False
        self.evicted.append((self.world.monotonic(), self.turns[pod.uid]))
        return self._evict(pod)

    def node(self, name):
        self.reads += 1
        return self._node(name)

    def apply(self, without=(), policy=POLICY):
        nodes = [node for node in self.world.cluster.nodes.values() if node.name not in without]
        left = sorted({self.turns[pod.uid] for node in nodes for pod in node.pods})
        removals = tuple(
            Removal(
                node.instance_id,
                node.name,
                "old",
                1,
                Lowering.DECREMENT,
                Reason("draining", ""),
                pods=tuple(pod.uid for pod in node.pods),
                draining_since=node.draining_since,
                turns=tuple(left.index(self.turns[pod.uid]) for pod in node.pods),
            )
            for node in nodes
        )
        self.manager.apply(Plan(timestamp=self.world.now(), removals=removals), policy)

    def run(self, seconds=3600, **settings):
        self.apply(**settings)
        self.manager.wait(seconds)
        return self

    @property
    def order(self):
        return [turn for _, turn in self.evicted]

    def time_of(self, turn):
        return next(time for time, each in self.evicted if each == turn)


@pytest.fixture(scope="module")
def large():
    return Scene(10, 150, per_turn=3).run()


def test_pods_are_evicted_in_turn(large):
    assert large.order == [number // 3 for number in range(150)]


def test_the_scheduler_has_a_moment_between_turns(large):
    assert min(b[0] - a[0] for a, b in pairwise(large.evicted) if a[1] != b[1]) == pytest.approx(0.2, abs=1e-3)


def test_fifty_turns_take_under_twenty_simulated_seconds(large):
    assert not large.world.cluster.nodes
    assert large.world.monotonic() < 20


def test_only_the_node_whose_turn_it_is_is_read(large):
    assert 150 <= large.reads <= 150 + 4 * 10
