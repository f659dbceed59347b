"""AWS Health, instance state and capacity reservation events."""

from clusterman.core.notices import Kind
from tests.support.builders import instance_of, nodes
from tests.support.notices import Scene


def test_every_instance_of_a_scheduled_change_is_replaced_without_force():
    scene = Scene(spot_warnings=False)
    first, second = nodes(scene.world)[:2]
    scene.queue.put(Kind.SCHEDULED, scene.instance, age=7200, others=(instance_of(scene.world, second),))
    scene.run(3)
    assert scene.interrupted() == [first, second]
    assert scene.world.cluster.evictions == 0
    scene.run(730)
    assert scene.queue.messages == {}


def test_its_message_stays_until_every_node_is_tainted():
    scene = Scene()
    scene.world.faults.deny("taint")
    scene.queue.put(Kind.SCHEDULED, scene.instance)
    scene.run(20)
    assert len(scene.queue.messages) == 1
    scene.world.faults.allow("taint")
    scene.run(5)
    assert scene.interrupted() == [scene.node]
    assert scene.queue.messages == {}


def test_a_change_that_names_a_foreign_instance_waits_for_other_readers_and_is_then_deleted():
    scene = Scene()
    scene.queue.put(Kind.SCHEDULED, "i-foreign", age=800, others=(scene.instance,))
    scene.run(90)
    assert scene.interrupted() == [scene.node]
    assert len(scene.queue.messages) == 1
    scene.run(120)
    assert scene.queue.messages == {}


def test_a_reservation_warning_empties_the_node_before_its_deadline():
    scene = Scene()
    scene.block_evictions()
    scene.queue.put(Kind.RESERVATION, scene.instance, deadline=scene.world.now() + 120)
    scene.run(100)
    assert scene.tasks() == 0


def test_an_event_that_needs_no_action_is_deleted():
    scene = Scene()
    scene.queue.put(Kind.INFORMATION)
    scene.run(1)
    assert scene.queue.messages == {}
    assert scene.interrupted() == []
