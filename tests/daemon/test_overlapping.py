"""Growth while a periodic cycle waits for its signals or its decision."""

import threading
from concurrent.futures import Future

import pytest

from clusterman.daemon.periodic import PeriodicCycle, start_on_thread
from clusterman.signals import Limits
from tests.support.builders import *
from tests.support.daemon import lease, slow_decisions, slow_search, slow_signals
from tests.support.lab.processes import wait_for

SLOW = pytest.mark.parametrize(
    "delay_of", [slow_signals(16), slow_search(5), slow_decisions(5)], ids=["signal", "search", "decision"]
)


def full_pool():
    world = pool(1, join_seconds=600)
    run_on(world, nodes(world), 2.8)
    return world


def periodic(daemon):
    return [record for record in daemon.records() if not record.growth_only]


@SLOW
@pytest.mark.parametrize("arrives", [0, 0.05, 2, 59.9, 60.05, 62])
def test_a_pod_gets_one_node_within_a_second(start, delay_of, arrives):
    daemon = start(full_pool())
    daemon.delay_of = delay_of
    daemon.run_for(arrives)
    daemon.add_pod()
    daemon.run_for(1)
    assert desired(daemon.world) == [2]
    daemon.run_for(130)
    assert desired(daemon.world) == [2]
    assert sum(len(record.outcomes) for record in daemon.records()) == 1


def test_a_pod_that_no_watch_reported_does_not_wait_for_a_slow_signal(start):
    daemon = start(full_pool())
    daemon.delay_of = slow_signals(16)
    add_pending(daemon.world, 3)
    daemon.run_for(1)
    assert desired(daemon.world) == [2]


def test_an_overtaken_decision_does_not_remove_the_node_that_a_new_pod_needs(start):
    world = pool(2)
    run_on(world, nodes(world)[:1], 2.8)
    daemon = start(world)
    daemon.delay_of = slow_search(5)
    daemon.run_for(2)
    daemon.add_pod()
    daemon.run_for(10)
    (record,) = periodic(daemon)
    assert "decision_overtaken" in codes(record)
    assert removed(record) == []
    assert desired(world) == [2]


def test_a_slow_decision_that_nothing_overtook_is_applied(start):
    daemon = start(pool(30))
    daemon.delay_of = slow_search(5)
    daemon.run_for(10)
    assert "decision_overtaken" not in codes(*daemon.records())
    assert desired(daemon.world) == [0]


def test_a_drain_that_finishes_during_a_decision_is_not_planned_again(start):
    world = pool(2)
    deploy(world, "web", 0.1, 2, grace_seconds=65)
    daemon = start(world)
    daemon.run_for(1)
    daemon.delay_of = slow_search(30)
    daemon.run_for(100)
    assert desired(world) == [1]
    assert [len(record.removals) for record in periodic(daemon)] == [1, 0]
    assert len(periodic(daemon)[1].outcomes) == 1


def stream(daemon, seconds, cpus):
    for _ in range(seconds):
        daemon.add_pod(cpus)
        daemon.run_for(1)


@pytest.mark.parametrize("delay_of", [slow_signals(16), slow_search(8)], ids=["signal", "search"])
def test_a_stream_of_pods_does_not_starve_removals(start, delay_of):
    daemon = start(pool(30))
    daemon.delay_of = delay_of
    stream(daemon, 110, cpus=99)
    assert len(periodic(daemon)) == 2
    assert desired(daemon.world) == [0]


@SLOW
def test_a_stream_of_pods_gets_the_step_limit_once_in_each_period(start, delay_of):
    daemon = start(full_pool(), scaling_limits={"max_weight_to_add": 3})
    daemon.run_for(1)
    daemon.delay_of = delay_of
    stream(daemon, 170, cpus=3)
    assert len(periodic(daemon)) == 3
    assert desired(daemon.world) == [1 + 3 * 3]


@SLOW
def test_a_decision_is_dropped_when_the_lease_is_lost(start, delay_of):
    elector = lease(leading=True)
    daemon = start(pool(3), elector=elector)
    daemon.delay_of = delay_of
    daemon.run_for(2)
    elector.leading = False
    daemon.run_for(30)
    assert daemon.records() == []
    assert desired(daemon.world) == [3]


def test_a_decision_is_dropped_when_the_config_changes(start):
    daemon = start(pool(3))
    daemon.delay_of = slow_search(10)
    daemon.run_for(1)
    daemon.configure(scaling_limits={"min_capacity": 3})
    daemon.run_for(30)
    assert [removed(record) for record in daemon.records()] == [[]]


class Hangs(Signal):
    """Answers only while `may_answer` is set."""

    def __init__(self):
        self.may_answer, self.asked, self.closed = threading.Event(), 0, 0

    def evaluate(self, context):
        self.asked += 1
        assert self.may_answer.wait(30)
        return Request(cpus=2.8)

    def close(self):
        self.closed += 1


class FollowsAndHangs(Hangs):
    follows_pending_pods = True


@pytest.mark.parametrize("signal_class", [Hangs, FollowsAndHangs])
def test_growth_while_a_signal_hangs_on_a_real_thread(signal_class):
    world, signal = full_pool(), signal_class()
    cycles = world.autoscaler(generous(), signal).overlapping
    cycle = PeriodicCycle(cycles.periodic(), start_on_thread, lambda: None, 0)
    assert cycle.advance() is None
    wait_for(lambda: signal.asked, "the evaluation")
    add_pending(world, 3)
    growth = cycles.grow()
    assert desired(world) == [2]
    assert growth.ok
    assert "signal_awaited" in codes(growth)
    assert signal.asked == 1
    signal.may_answer.set()
    assert wait_for(cycle.advance, "the periodic cycle").request.cpus == 2.8
    assert desired(world) == [2]


def test_growth_uses_the_last_answer_of_a_signal_that_has_become_slow():
    world, signal = full_pool(), FollowsAndHangs()
    autoscaler = world.autoscaler(generous(), signal)
    signal.may_answer.set()
    autoscaler.run()
    signal.may_answer.clear()
    add_pending(world, 3)
    assert autoscaler.overlapping.grow().request.cpus == 2.8
    assert desired(world) == [2]
    signal.may_answer.set()


def test_a_signal_is_closed_only_after_its_evaluation():
    signal = Hangs()
    autoscaler = pool(1).autoscaler(generous(), signal)
    PeriodicCycle(autoscaler.overlapping.periodic(), start_on_thread, lambda: None, 0).advance()
    wait_for(lambda: signal.asked, "the evaluation")
    autoscaler.close()
    assert signal.closed == 0
    signal.may_answer.set()
    wait_for(lambda: signal.closed, "the close")


def test_a_ban_on_removals_survives_a_second_observation():
    class BansOnce(Asks):
        bans = iter([Limits(why="a release", forbid_removals=True)])

        def limits(self, now):
            return next(self.bans, None)

    cycles = pool(3).autoscaler(generous(), BansOnce(cpus=0)).overlapping

    def overtaken(call):
        future = Future()
        future.set_result(call())
        if call.func.__name__ == "read":
            cycles.grow()
        return future

    assert removed(PeriodicCycle(cycles.periodic(), overtaken, lambda: None, 0).advance()) == []
