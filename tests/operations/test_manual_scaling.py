import threading

import pytest

from clusterman.core.snapshot import Pause
from clusterman.errors import ActionError
from clusterman.operations import manual_scaling
from clusterman.operations.manual_scaling import ManualScaler
from tests.support.builders import *
from tests.support.inspection import inputs_of, manager_of


def scaler(world, target, **settings):
    return ManualScaler(world.pool, generous(**settings), manager_of(world), world.store, target)


def pause(world):
    return world.store.pause(world.now())


def draining_world():
    """Shrinking it takes a minute."""
    world = pool(2, allocatable=size(1))
    deploy(world, "web", 0.4, 1, grace_seconds=60)
    run_on(world, [name for name, node in world.cluster.nodes.items() if not node.pods], 0.4, protection="stays")
    return world


def test_inspecting_changes_and_stores_nothing():
    world = pool(3)
    memory = world.store.memory()
    assert len(inputs_of(world).decision().removals) == 3
    assert world.store.records(0, world.now(), 9) == []
    assert world.store.memory() == memory
    assert desired(world) == [3]


def test_a_target_obeys_the_limits_and_protections():
    world = pool(4)
    run_on(world, ["node-001", "node-002"], protection="is protected")
    assert scaler(world, 50, max_capacity=9).preview().applied_target == 9
    assert scaler(world, 0, max_weight_to_remove=1).preview().applied_target == 3
    record = scaler(world, 0).apply("ann")
    assert record.signal == "manage"
    assert sorted(removed(record)) == ["node-003", "node-004"]
    assert desired(world) == [2]


def test_a_daemon_is_paused_while_it_acts_and_only_then():
    world, seen = draining_world(), []

    def meanwhile():
        seen.append(plan(world))
        with pytest.raises(ActionError, match="manage is setting the target; wait"):
            scaler(world, 5)

    world.at(world.now() + 30, meanwhile)
    assert scaler(world, 1).apply("ann").ok
    assert "paused by ann" in message(seen[0], "paused")
    assert desired(world) == [1]
    assert pause(world) is None
    assert world.harm == []


def test_it_works_under_an_operators_pause_and_leaves_it_active():
    world = draining_world()
    world.store.set_pause(theirs := Pause(world.now() - 5, None, "bob"))
    scaler(world, 1).apply("ann")
    assert desired(world) == [1]
    assert pause(world) == theirs


@pytest.mark.parametrize("disable", [True, False], ids=["disable", "enable"])
def test_another_operator_stops_it(disable):
    world = draining_world()
    theirs = Pause(world.now() + 30, None, "bob") if disable else None
    world.at(world.now() + 30, lambda: world.store.set_pause(theirs))
    record = scaler(world, 1).apply("ann")
    assert [outcome.result for outcome in record.outcomes] == ["called_off"]
    assert desired(world) == [2]
    assert pause(world) == theirs


def test_a_pause_that_comes_after_the_preview_is_a_failure_and_not_a_silent_success():
    world = pool(1)
    growth = scaler(world, 3)
    world.store.set_pause(theirs := Pause(world.now(), None, "bob"))
    with pytest.raises(ActionError, match=r"paused by bob.*nothing was done"):
        growth.apply("ann")
    assert desired(world) == [1]
    assert pause(world) == theirs


def test_an_interrupt_lifts_its_pause():
    world = draining_world()

    def interrupt():
        raise KeyboardInterrupt

    world.at(world.now() + 30, interrupt)
    with pytest.raises(KeyboardInterrupt):
        scaler(world, 1).apply("ann")
    assert desired(world) == [2]
    assert pause(world) is None


def test_its_pause_is_short_and_renewed(monkeypatch):
    world, pauses, renewed = pool(1), [], threading.Event()
    set_pause, set_desired = world.store.set_pause, world.cloud.set_desired

    def noting(new):
        pauses.append(new)
        set_pause(new)
        if len(pauses) > 1:
            renewed.set()

    monkeypatch.setattr(manual_scaling, "_PAUSE_SECONDS", 0.04)
    monkeypatch.setattr(world.store, "set_pause", noting)
    monkeypatch.setattr(world.cloud, "set_desired", lambda *call: renewed.wait(30) and set_desired(*call))
    start = world.now()
    scaler(world, 3).apply("ann")
    assert [each.until for each in pauses[:2]] == [start + 0.04] * 2
    assert pauses[-1] is None
    assert desired(world) == [3]
