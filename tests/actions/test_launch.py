"""Direct groups grow by launches, and shrink by drains."""

from clusterman.core.plan import Action
from clusterman.simulator.instance_types import SimulatedType
from tests.support.builders import *

SMALL = SimulatedType("small", size(4), price=0.1, spot_price=0.03)


def direct(nodes=0, **settings):
    world = World()
    return world, world.add_direct_group("nodes", [SMALL], nodes, **settings)


def test_pending_pods_get_nodes_by_a_launch_alone():
    world, _ = direct()
    deploy(world, "web", 3, 2)
    records = minutes(world, 10, Asks(cpus=1))
    assert not world.cluster.pending
    # The signal asks for twice what is pending, so some of the new nodes are removed again.
    assert {outcome.action for record in records for outcome in record.outcomes} - {Action.REMOVE} == {Action.LAUNCH}


def test_empty_nodes_are_removed():
    world, group = direct(4)
    minutes(world, 30, Asks(cpus=2))
    assert len(group.alive) == 1


def test_an_instance_that_never_joins_is_terminated():
    world, group = direct(1)
    group.never_join = True
    orphan = world.cloud.launch(group)
    group.never_join = False
    minutes(world, 60, Asks(cpus=2))
    assert orphan.id not in {instance.id for instance in group.alive}
