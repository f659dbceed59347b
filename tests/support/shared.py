"""Several pools that decide together, on one simulated world."""

from clusterman.core.record import PoolId
from clusterman.simulator.shared_world import SharedPool, SharedWorld
from clusterman.simulator.world import World
from tests.support.priced import MEDIUM, PODS_ONLY, tight

POOL = "clusterman.com/pool"


class Pools:
    """Each pool has one group of the same name. Add the pools and pods, and then call `run`."""

    def __init__(self, **shared_settings):
        self.world, self.pools, self.records = World(kube_scheduler=True), {}, []
        self._settings, self.process = shared_settings, None

    def add(self, name, kind=MEDIUM, nodes=0, group=None, *, direct=False, signal=PODS_ONLY, **settings):
        group = {"join_seconds": 45, "terminate_seconds": 5, **(group or {})}
        group["labels"] = {POOL: name, **group.get("labels", {})}
        policy = tight(**self._settings | settings)
        self.pools[name] = SharedPool(PoolId("prod", name), {name}, policy, signal)
        if direct:
            return self.world.add_direct_group(name, [kind], nodes, **group)
        return self.world.add_typed_group(name, kind, nodes, **group)

    def restart(self):
        self.process = SharedWorld(self.world, list(self.pools.values()))
        self.process.on_record = self.records.append

    def run(self, seconds=1):
        if self.process is None:
            self.restart()
        self.process.run(seconds)

    def pods_arrive(self):
        """What the daemon does when pods become unschedulable."""
        self.process.coordinator.dispatch(self.world.cluster.cluster(), self.world.now())
        self.run()

    def sizes(self):
        """The desired capacity of each pool that has any."""
        return {name: group.desired for name, group in self.world.cloud.by_id.items() if group.desired}

    def latest(self, name):
        return next(record for record in reversed(self.records) if record.pool == name)

    def of(self, name):
        return [record for record in self.records if record.pool == name]
