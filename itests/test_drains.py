"""Drains on a bad day: slow calls, failed reads, denied terminations, and pods that come back."""

import itertools

import pytest
from msgspec import structs

from clusterman.core.plan import Result
from clusterman.core.pods import Needs, PodTerm
from clusterman.core.policy import DrainMode, DrainPolicy
from clusterman.core.selectors import selector_of
from clusterman.errors import ActionError
from clusterman.simulator.cluster import Budget
from clusterman.simulator.faults import Fault
from tests.support.builders import *

ONE_LESS = Asks(cpus=8.4)  # three nodes of four


def spread(count=4, **group):
    """One small replica on each node."""
    world = pool(count, **group)
    deploy(world, "web", 0.2, count)
    return world


def results(records):
    return [outcome.result for record in records for outcome in record.outcomes]


def slow_down(world, call, when, meanwhile):
    """The first such call that is made `when()` takes 40 s, in which `meanwhile` happens."""
    port = world.store if call == "pause" else world.cloud
    real, armed = getattr(port, call), [True]

    def slow(*arguments):
        answer = real(*arguments)
        if armed and when():
            armed.clear()
            world.sleep(20)
            meanwhile()
            world.sleep(20)
        return answer

    setattr(port, call, slow)


def protect(world, node):
    world.cluster.untaint(node)
    world.cluster.bind(make_pod("db", 0.1, protection="is precious"), node)


def calls_until_done(world, autoscaler, call):
    """How many times a port method is called while one plan is carried out."""
    port, calls = world.store if call == "pause" else world.cloud, []
    real = getattr(port, call)
    autoscaler.run()
    setattr(port, call, lambda *arguments: calls.append(call) or real(*arguments))
    autoscaler.manager.wait()
    return len(calls)


@pytest.mark.parametrize("call", ["group", "pause"])
def test_a_node_that_gets_a_protected_pod_during_any_slow_call_stays(call):
    undisturbed = spread()
    total = calls_until_done(undisturbed, undisturbed.autoscaler(generous(), ONE_LESS), call)
    assert desired(undisturbed) == [3]
    assert total
    for number in range(total):
        world, counter = spread(), itertools.count()
        autoscaler = world.autoscaler(generous(), ONE_LESS)
        (node,) = removed(autoscaler.run())
        before = []

        def meanwhile(world=world, node=node, before=before):
            protect(world, node)
            before.append(world.cluster.evictions)

        slow_down(world, call, lambda c=counter, n=number: next(c) == n, meanwhile)
        autoscaler.manager.wait()
        assert node in nodes(world)
        assert [world.cluster.evictions] == before


@pytest.mark.parametrize("call", ["group", "pause"])
def test_an_orphan_that_joins_during_a_slow_call_stays(call):
    world = pool(3)
    node = world.cluster.nodes["node-001"]
    world.cluster.remove_node(node.name)
    minutes(world, 30, Asks(cpus=8.4))
    autoscaler = world.autoscaler(generous(), Asks(cpus=8.4))
    removing = []
    world.faults.before("group", lambda: removing.append(True))
    slow_down(world, call, lambda: removing, lambda: world.cluster.add_node(node))
    assert results([autoscaler.run(finish_removals=True)]) == [Result.CALLED_OFF]
    assert world.cloud.by_id["a"].instances[node.instance_id].alive


def test_an_instance_that_is_protected_during_a_slow_read_of_its_node_stays():
    world = pool(4)
    autoscaler = world.autoscaler(generous(), ONE_LESS)
    (node,) = removed(autoscaler.run())

    def slow_node():
        world.sleep(40)
        world.cloud.change(instance_of(world, node), protection="it is tagged")

    world.faults.before("group", lambda: world.faults.before("node", slow_node))
    autoscaler.manager.wait()
    assert node in nodes(world)


@pytest.mark.parametrize("failure", ["group", "node", "doubt"])
def test_a_failed_read_after_a_node_is_emptied_is_retried(failure):
    world = spread()
    autoscaler = world.autoscaler(generous(), ONE_LESS)
    (node,) = removed(autoscaler.run())
    autoscaler.manager.wait(5)
    if failure == "doubt":
        group, until = world.cloud.by_id["a"], world.now() + 150
        describe = group.describe
        failed = {"doubt": "throttled", "cannot_shrink": "its instance refreshes could not be read"}
        group.describe = lambda: structs.replace(describe(), **(failed if world.now() < until else {}))
    else:
        world.faults.inject(failure, Fault.REFUSED, 6)
    autoscaler.manager.wait(55)
    assert node in nodes(world)
    for _ in range(5):
        world.cycle(autoscaler)
    assert node not in nodes(world)
    assert world.cluster.evictions == 1


class Permission:
    def __init__(self, world):
        self.granted, self.denials, self._terminate = False, 0, world.cloud.terminate
        world.cloud.terminate = self

    def __call__(self, *arguments, **keywords):
        if not self.granted:
            self.denials += 1
            raise ActionError("AccessDenied")
        self._terminate(*arguments, **keywords)


@pytest.mark.parametrize("restarts", [False, True])
def test_a_group_that_cannot_terminate_stops_after_one_drain_and_recovers(restarts):
    world, signal = spread(8), Asks(cpus=2.8)
    permission = Permission(world)
    records = (
        [once(world, signal) for _ in range(180) if not world.sleep(60)] if restarts else minutes(world, 180, signal)
    )
    assert world.cluster.evictions == 1
    assert all("cannot_terminate" in codes(record) for record in records[2:])
    assert results(records).count(Result.FAILED) < 10
    permission.granted = True
    records = minutes(world, 45, signal)
    assert desired(world) == [1]
    assert "cannot_terminate" not in codes(records[-1])


def test_without_an_empty_node_such_a_group_tries_one_busy_node_after_hours():
    world, signal = spread(8), Asks(cpus=2.8)
    Permission(world)
    minutes(world, 3, signal)
    deploy(world, "more", 0.2, 1)
    minutes(world, 110, signal)
    assert world.cluster.evictions == 1
    minutes(world, 20, signal)
    assert world.cluster.evictions == 2


def test_other_groups_still_shrink_and_the_refusing_one_still_grows():
    world, signal = pool(3, 3), Asks(cpus=8.4)
    terminate = world.cloud.terminate

    def only_in_b(group, *arguments, **keywords):
        if group == "a":
            raise ActionError("AccessDenied")
        terminate(group, *arguments, **keywords)

    world.cloud.terminate = only_in_b
    minutes(world, 3, signal)
    assert desired(world) == [3, 0]
    minutes(world, 1, Asks(cpus=28))
    assert desired(world) == [5, 5]


def test_a_briefly_throttled_termination_is_retried_without_an_alert():
    world = spread()
    world.faults.inject("terminate", Fault.REFUSED, 3)
    records = minutes(world, 2, ONE_LESS)
    assert results(records) == [Result.DONE]


def test_a_slow_first_drain_holds_the_others_for_five_minutes_at_most():
    world = pool(4)
    deploy(world, "web", 0.2, 4, grace_seconds=900)
    autoscaler = world.autoscaler(generous(draining=DrainPolicy(timeout_seconds=1000)), Asks(cpus=5.6))
    records = [world.cycle(autoscaler) for _ in range(4)]
    assert world.cluster.evictions == 1
    records += [world.cycle(autoscaler) for _ in range(2)]
    assert world.cluster.evictions == 2
    records += [world.cycle(autoscaler) for _ in range(16)]
    assert results(records) == [Result.DONE, Result.DONE]


def pair(world, key, node):
    """Two replicas that must share a topology domain, on `node`."""
    needs = Needs(affinity=(PodTerm(key, selector_of({"app": "pair"}), ("default",)),))
    workload = world.cluster.deploy(make_pod("pair", 0.2, needs=needs), 2, grace_seconds=90)
    workload.admits = lambda bin: bin.name == node
    world.tick()
    workload.admits = lambda bin: True


def test_replicas_that_must_share_a_node_are_not_evicted():
    world = pool(2)
    run_on(world, ["node-001"], protection="is precious")
    pair(world, HOST, "node-002")
    records = minutes(world, 30, Asks(cpus=2))
    assert world.cluster.evictions == 0
    assert kept(records[-1])["node-002"] == "no_room"


@pytest.mark.parametrize(("zones", "evictions", "left"), [(("x",), 2, 1), (("x", "y"), 0, 2)])
def test_replicas_that_must_share_a_zone_move_only_within_it(zones, evictions, left):
    world = pool(2, zones=zones)
    run_on(world, ["node-001"], protection="is precious")
    pair(world, ZONE, "node-002")
    minutes(world, 30, Asks(cpus=2))
    assert world.cluster.evictions == evictions
    assert desired(world) == [left]


@pytest.mark.parametrize("cause", ["comes back", "times out"])
def test_drains_that_gain_nothing_are_tried_ever_more_rarely(cause):
    world = pool(2)
    run_on(world, ["node-001"], protection="is precious")
    world.cluster.deploy(make_pod("odd", 0.2), 1, grace_seconds=400, admits=lambda bin: bin.name != "node-001")
    world.tick()
    mode = DrainMode.EVICT if cause == "comes back" else DrainMode.WAIT
    if mode is DrainMode.WAIT:
        world.cluster.change("node-001", protection="is precious")
    records = minutes(world, 400, Asks(cpus=2), draining=DrainPolicy(mode=mode, timeout_seconds=300))
    starts = [r.timestamp for r in records if any(removal.draining_since is None for removal in r.removals)]
    gaps = [later - earlier for earlier, later in itertools.pairwise(starts)]
    assert len(gaps) >= 3, gaps
    assert all(later > 1.2 * earlier for earlier, later in itertools.pairwise(gaps)), gaps


def test_a_pod_that_needs_a_new_node_after_each_drain_is_evicted_ever_more_rarely():
    world = pool(2)
    run_on(world, ["node-001"], protection="is precious")
    world.cluster.deploy(make_pod("odd", 0.2), 1, grace_seconds=5, admits=lambda bin: bin.name != "node-001")
    world.tick()
    minutes(world, 400)
    assert 1 <= world.cluster.evictions <= 6


def test_a_pod_does_not_wait_for_a_node_whose_taint_cannot_be_removed():
    world = pool(1)
    run_on(world, ["node-001"], protection="is precious")
    world.cluster.taint("node-001", world.now())
    world.faults.inject("untaint", Fault.REFUSED, 1000)
    deploy(world, "web", 0.2, 1)
    minutes(world, 2)
    assert world.cloud.launches == 1


def test_a_budget_of_one_empties_nodes_of_two_replicas_one_eviction_at_a_time():
    world = pool(6)
    deploy(world, "web", 0.25, 12)
    budget = Budget("web", selector_of({"app": "web"}), 1)
    world.cluster.budgets.append(budget)
    minutes(world, 30)
    assert len(nodes(world)) == 2
    assert world.cluster.allowance(budget) == 1
    assert world.harm == []
