"""A pool that another autoscaler runs, and that a dry run of clusterman records."""

import itertools
import math

from clusterman.core.metrics import MetricType, Sample
from clusterman.core.pods import Needs
from clusterman.core.record import PoolId
from clusterman.simulator.instance_types import SimulatedType
from clusterman.simulator.world import World
from clusterman.traces.metrics_file import write_metrics
from tests.support.builders import GPU, deploy, generous, size

GENERAL = SimulatedType("m5.2xlarge", size(8, 32_000), 0.384)
MEMORY_HEAVY = SimulatedType("r5.2xlarge", size(8, 64_000), 0.504)
WITH_GPU = SimulatedType("g5.2xlarge", size(8, 32_000, **{GPU: 1}), 1.212)


def dry_run_beside_another(hours=6, period=300):
    """The other autoscaler keeps 8 general nodes and 2 with GPUs. Its 4 memory nodes go at half time."""
    world = World(pool=PoolId("prod", "web"), tick_seconds=period)
    world.add_typed_group("general", GENERAL, 8, max_size=30)
    memory = world.add_typed_group("memory", MEMORY_HEAVY, 4, max_size=10, terminate_seconds=0)
    world.add_typed_group("gpu", WITH_GPU, 2, max_size=4)
    web = deploy(world, "web", 1, 30, mem=1000)
    deploy(world, "train", 1, 1, mem=1000, needs=Needs(((GPU, 1),)))
    autoscaler, cycles = world.autoscaler(generous()), hours * 3600 // period
    for cycle in range(cycles + 1):
        if cycle == cycles // 2:
            memory.desired = 0
        web.replicas = round(30 - 15 * math.cos(cycle * period / 86400 * math.tau))
        world.tick()
        world.tick()
        autoscaler.dry_run()
        world.sleep(period)
    return world


def export(world, path, *, keep=lambda sample: True):
    """As `metrics export` does."""
    keys = [(kind, key) for kind in MetricType for key in world.store.metric_keys(kind, "")]
    series = ([Sample(*key, *point) for point in world.store.series(*key, 0, math.inf)] for key in keys)
    write_metrics(path, filter(keep, itertools.chain.from_iterable(series)))
    return path
