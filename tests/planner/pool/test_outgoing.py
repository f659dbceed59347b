"""A node that leaves a direct group is replaced by nodes that its pods can use."""

from clusterman.core.offerings import Market, Offering
from clusterman.core.pods import Needs
from clusterman.core.policy import DrainMode, DrainPolicy, RecyclingPolicy
from clusterman.core.selectors import selector_of
from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import *

ARM = SimulatedType("arm", size(4), price=0.2, spot_price=0.05, architecture="arm64")
CHEAP = SimulatedType("cheap", size(4), price=0.1, spot_price=0.03)
ON_ARM = Needs(node_selector=selector_of({"kubernetes.io/arch": "arm64"}))
EVICT = DrainPolicy(mode=DrainMode.EVICT)


def on_one_arm_node(**fields):
    world = World()
    group = world.add_direct_group("nodes", [ARM, CHEAP], 1)
    deploy(world, "web", 1, 2, needs=ON_ARM, **fields)
    return world, group, group.alive[0]


def test_a_stale_node_gets_one_replacement_that_suits_its_pods():
    world, group, old = on_one_arm_node()
    world.cloud.change(old.id, stale=True)
    records = minutes(world, 10, draining=EVICT)
    assert [(instance.type, instance.stale) for instance in group.alive] == [("arm", False)]
    assert world.cloud.launches == 1
    assert not any(record.pending for record in records)


def test_a_recycled_node_gets_one_replacement_that_suits_its_pods():
    world, group, old = on_one_arm_node()
    minutes(world, 10, recycling=RecyclingPolicy(max_uptime_seconds=3600))
    assert [(instance.type, instance.id == old.id) for instance in group.alive] == [("arm", False)]
    assert world.cloud.launches == 1


def test_a_stale_node_that_cannot_be_drained_causes_no_launches_again_and_again():
    world, _, old = on_one_arm_node()
    world.cloud.change(old.id, stale=True)
    minutes(world, 60, Asks(cpus=0), draining=EVICT, max_tasks_to_kill=0)
    assert world.cloud.launches <= 1


def test_an_interrupted_node_is_replaced_at_once_from_another_offering():
    world = World()
    group = world.add_direct_group("nodes", [CHEAP, ARM], zones=("a",), markets=(Market.SPOT,))
    old = world.cloud.add_instance(group, Offering("cheap", "a", Market.SPOT), launched=world.now() - 86400)
    deploy(world, "web", 1, 2)
    autoscaler = world.autoscaler(generous())
    world.cycle(autoscaler)
    world.cluster.condemn(world.node_name(old.id), world.now())
    autoscaler.run(growth_only=True)
    assert [instance.type for instance in group.alive] == ["cheap", "arm"]
