"""A step of the wall clock neither shortens a wait nor makes it last for ever."""

import pytest

from clusterman.core.policy import DrainMode, DrainPolicy, RecyclingPolicy
from clusterman.simulator.faults import Fault
from tests.support.builders import *

YEAR = 365 * 86_400
# The seconds by which the clock steps, by the minute in which it does.
STEPS = {"an hour ahead": {2: 3600}, "a year ahead and back": {2: YEAR, 4: -YEAR}, "an hour back": {2: -3600}}
each_step = pytest.mark.parametrize("steps", STEPS.values(), ids=STEPS)


def minute_when(world, autoscaler, steps, condition, limit=60):
    for minute in range(limit):
        world.step_clock(steps.get(minute, 0))
        autoscaler.run()
        end = world.monotonic() + 60
        autoscaler.manager.wait(60)
        world.sleep(max(end - world.monotonic(), 0))
        if condition():
            return minute
    return None


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("mode", [DrainMode.EVICT, DrainMode.WAIT])
def test_a_step_during_a_drain_does_not_force_it(mode, restart):
    world = pool(2)
    deploy(world, "job", 0.2, 2, grace_seconds=900)
    policy = generous(draining=DrainPolicy(mode=mode, force_terminate=True))
    autoscaler = world.autoscaler(policy, Asks(cpus=2))
    autoscaler.run()
    autoscaler.manager.wait(5)
    world.step_clock(3600)
    if restart:
        autoscaler = world.autoscaler(policy, Asks(cpus=2))
    assert minute_when(world, autoscaler, {}, lambda: len(nodes(world)) == 1, 14) is None


@each_step
def test_a_drain_is_still_forced_at_its_timeout(steps):
    world = pool(2)
    deploy(world, "job", 0.2, 2, grace_seconds=9000)
    autoscaler = world.autoscaler(
        generous(draining=DrainPolicy(force_terminate=True, timeout_seconds=630)), Asks(cpus=2)
    )
    assert minute_when(world, autoscaler, steps, lambda: len(nodes(world)) == 1) == 10


@each_step
def test_the_scale_down_delay(steps):
    world, signal = pool(4), Asks(cpus=11.2)
    autoscaler = world.autoscaler(generous(scale_down_delay_seconds=630), signal)
    world.cycle(autoscaler)
    signal.request = {"cpus": 2.8}
    assert minute_when(world, autoscaler, steps, lambda: desired(world) == [1]) == 10


@pytest.mark.parametrize(("steps", "minute"), [({1: 3600}, 10), ({1: 3600, 3: -3600}, 10), ({1: -3600}, 14)], ids=str)
def test_the_scale_down_delay_of_a_process_that_starts_without_its_store(steps, minute):
    """After a step back, the stored times lie ahead, so the delay starts again when they are read."""
    world, signal, policy = pool(4), Asks(cpus=11.2), generous(scale_down_delay_seconds=630)
    world.cycle(world.autoscaler(policy, signal))
    signal.request = {"cpus": 2.8}
    world.faults.inject("store.memory", Fault.REFUSED, 3)
    assert minute_when(world, world.autoscaler(policy, signal), steps, lambda: desired(world) == [1]) == minute


@each_step
def test_the_orphan_grace(steps):
    world = pool(4)
    instance = instance_of(world, "node-001")
    world.cluster.remove_node("node-001")
    autoscaler, group = world.autoscaler(generous(), Asks(cpus=11.2)), world.cloud.by_id["a"]
    assert minute_when(world, autoscaler, steps, lambda: instance not in [i.id for i in group.alive]) == 30


@each_step
def test_the_back_off_of_a_drain(steps):
    world = pool(2)
    run_on(world, ["node-001"], protection="is precious")
    world.faults.inject("taint", Fault.REFUSED, 3)
    autoscaler = world.autoscaler(generous(), Asks(cpus=2))
    assert minute_when(world, autoscaler, steps, lambda: desired(world) == [1]) == 11


@each_step
def test_our_scale_in_protection(steps):
    world = pool(2, launches_hang=True)
    group = world.cloud.by_id["a"]
    group.desired = 4
    autoscaler = world.autoscaler(generous(), Asks(cpus=5.6))
    assert minute_when(world, autoscaler, steps, lambda: not any(i.shielded for i in group.alive)) == 5


@each_step
def test_booting_instances_keep_their_time(steps):
    world = pool(1, 1, join_seconds=500)
    world.cloud.by_id["a"].priority = 1
    autoscaler = world.autoscaler(generous(), Asks(cpus=11.2))
    assert minute_when(world, autoscaler, steps, lambda: len(nodes(world)) == 4) == 8
    assert world.cloud.launches == 2


@pytest.mark.parametrize(
    "settings", [{"min_node_age_seconds": 2 * 86_400}, {"recycling": RecyclingPolicy(max_uptime_seconds=2 * 86_400)}]
)
def test_a_step_does_not_make_nodes_older(settings):
    world = pool(4)
    autoscaler = world.autoscaler(generous(**settings), Asks(cpus=11.2 if "recycling" in settings else 2.8))
    assert minute_when(world, autoscaler, {2: YEAR, 4: -YEAR}, lambda: world.faults.calls, 10) is None


def test_times_that_another_process_left_in_the_future_do_no_lasting_harm():
    world = pool(4)
    world.step_clock(YEAR)
    minutes(world, 2, Asks(cpus=11.2), scale_down_delay_seconds=600)
    world.step_clock(-YEAR)
    minutes(world, 8, Asks(cpus=2.8), scale_down_delay_seconds=600)
    assert desired(world) == [4]
    minutes(world, 4, Asks(cpus=2.8), scale_down_delay_seconds=600)
    assert desired(world) == [1]


def test_a_taint_from_the_future_does_not_wait_out_a_doubt():
    world = pool(4)
    world.cluster.taint("node-001", world.now() + YEAR)
    world.cluster.doubts = ("the watch is stale",)
    minutes(world, 1, Asks(cpus=2.8))
    assert tainted(world) == []
