"""The autoscaler as a library: a custom signal, run on a simulated pool."""

from clusterman import Autoscaler, Policy, PoolId, PoolManager
from clusterman.signals import Request, Signal, SignalContext
from clusterman.simulator.world import World


class TenSpareCpus(Signal):
    def evaluate(self, context: SignalContext) -> Request:
        return Request(cpus=context.pool.allocated.cpus + 10)


world = World()
world.add_group("workers", nodes=1)

manager = PoolManager(world.cloud, world.cluster, clock=world)
policy = Policy(setpoint=0.5, max_capacity=20)
autoscaler = Autoscaler(PoolId("example", "default"), policy, manager, world.store, signal=TenSpareCpus())

record = autoscaler.run(finish_removals=True)
print(f"{record.current_target} to {record.applied_target}: {record.reasons[0].message}")
