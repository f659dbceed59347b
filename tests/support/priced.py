"""Pools with prices, on the simulated world with a scheduler that spreads pods."""

from clusterman.core.offerings import Offering
from clusterman.core.policy import ConsolidationPolicy, DrainPolicy
from clusterman.core.replacements import Stage
from clusterman.signals import PendingPodsSignal, SignalSource
from clusterman.simulator.instance_types import SimulatedType
from clusterman.simulator.world import World
from tests.support.builders import deploy, generous, size

SMALL = SimulatedType("small", size(2, 8_000), 0.10, spot_price=0.03)
MEDIUM = SimulatedType("medium", size(4, 16_000), 0.19, spot_price=0.06)
LARGE = SimulatedType("large", size(8, 32_000), 0.40, spot_price=0.12)
KINDS = ("groups", "direct")
PODS_ONLY = SignalSource("pending_pods", PendingPodsSignal(), {"pending_pods_multiplier": 1})


def estate(kind, running=(), offered=(), seed=0, **settings):
    """A world with a node of each type in `running`. It has a group for each type, or one direct group `nodes`."""
    world, types = World(seed=seed, kube_scheduler=True), {each.name: each for each in (*running, *offered)}
    settings = {"join_seconds": 45, "terminate_seconds": 5, **settings}
    if kind == "groups":
        for each in types.values():
            world.add_typed_group(each.name, each, running.count(each), **settings)
        return world
    group = world.add_direct_group("nodes", types.values(), **settings)
    for number, each in enumerate(running):
        zone = group.zones[number % len(group.zones)]
        offering = Offering(each.name, zone, group.markets[0])
        world.cloud.add_instance(group, offering, launched=world.now() - 86400)
    world.tick()
    return world


def run(world, name, cpus, replicas, **fields):
    """Deploys a workload, and lets the scheduler try its pods."""
    workload = deploy(world, name, cpus, replicas, grace_seconds=2, **fields)
    world.sleep(2)
    return workload


def leftover(kind="direct", **settings):
    """Six web pods on a node that costs four times what they need."""
    world = estate(kind, [LARGE], [SMALL], **settings)
    run(world, "web", 0.25, 6)
    return world


def tight(**settings):
    """No headroom and no margin, so that only the packing decides."""
    defaults = {"setpoint": 1, "target_capacity_margin": 0, "draining": DrainPolicy(retry_seconds=2)}
    return generous(**defaults | settings)


def consolidating(**settings):
    own = {name: settings.pop(name) for name in ConsolidationPolicy.__struct_fields__ if name in settings}
    return tight(consolidation=ConsolidationPolicy(**{"enabled": True, "after_seconds": 60, **own}), **settings)


def play(world, policy, cycles=12, signal=PODS_ONLY):
    """Starts the autoscaler, and runs a cycle every minute."""
    autoscaler = world.autoscaler(policy, signal)
    return [world.cycle(autoscaler) for _ in range(cycles)]


def play_until(world, autoscaler, stage: Stage):
    """Returns the record as soon as a replacement is at that stage, before any time has passed."""
    for _ in range(30):
        record = autoscaler.run()
        if record.replacement and record.replacement.stage is stage:
            return record
        autoscaler.manager.wait(20)
        world.sleep(20)
    raise AssertionError(f"no replacement reached the stage {stage}")


def instances(world):
    return [instance for group in world.cloud.by_id.values() for instance in group.alive]


def types(world):
    return sorted(instance.type for instance in instances(world))


def cost(world):
    return round(sum(instance.price for instance in instances(world)), 6)


def finished(records):
    """The replacements that were completed or abandoned."""
    replacements = (record.replacement for record in records if record.replacement)
    return [each for each in replacements if each.stage.finished]


def stages(kind="direct"):
    """The record at each stage of one replacement."""
    records = play(leftover(kind), consolidating())
    return {record.replacement.stage: record for record in reversed(records) if record.replacement}


def abandoned():
    world = leftover()
    play_until(world, world.autoscaler(consolidating(), PODS_ONLY), Stage.LAUNCHING)
    return play(world, tight(), 1)[0]


def too_small_a_saving(world=None):
    return play(world or leftover(), consolidating(min_saving_per_eviction=0.06), 3)[-1]


def direct_growth():
    """Four pods get two nodes."""
    world = estate("direct", offered=[SMALL])
    run(world, "web", 1, 4)
    return world, play(world, tight(), 1)[0]
