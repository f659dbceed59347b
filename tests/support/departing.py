"""A simulated cluster that also has load balancers and attached volumes."""

from collections import Counter

from clusterman.core.departures import DrainStage, LoadBalancers
from clusterman.simulator.cluster import SimulatedCluster


class DepartingCluster(SimulatedCluster):
    def __init__(self, now, faults):
        super().__init__(now, faults)
        self.balancers, self.attached = LoadBalancers(), Counter()

    def record_stages(self, name, times):
        with self._faults.write("record_stages"):
            node = self.nodes.get(name)
            if node and (node.draining_since is not None or node.interrupted):
                self.change(name, stages={**times, **node.stages})

    def untaint(self, name):
        super().untaint(name)
        node = self.nodes.get(name)
        if node and node.draining_since is None and not (node.interrupted and DrainStage.DEADLINE in node.stages):
            self.change(name, stages={})

    def load_balancers(self):
        return self.balancers

    def attached_volumes(self, name):
        return self.attached[name]

    def excluded(self):
        return [name for name, node in self.nodes.items() if DrainStage.DEREGISTERING in node.stages]


def with_drain_steps(world, **balancers):
    """Call it before any pod is added."""
    nodes, world.cluster = world.cluster.nodes, DepartingCluster(world.true_time, world.faults)
    world.cluster.nodes, world.cluster.balancers = nodes, LoadBalancers(**balancers)
    return world
