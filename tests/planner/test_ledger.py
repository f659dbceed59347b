"""The ledger and the planner's steps, each alone."""

from msgspec import structs

from clusterman.core.memory import Memory
from clusterman.core.plan import Lowering, Reason
from clusterman.core.pods import DisruptionBudget
from clusterman.core.reasons import ReasonCode
from clusterman.core.resources import Resources
from clusterman.core.selectors import selector_of
from clusterman.core.snapshot import Reading, Snapshot
from clusterman.planner.ledger import Ledger
from clusterman.planner.pool.members import ReplaceCause
from clusterman.planner.pool.state import PoolState
from clusterman.planner.scale_down.drains import cancel_needed_drains, continue_drains
from clusterman.planner.scale_down.launches import cancel_launches
from clusterman.planner.scale_down.removal import try_remove
from clusterman.planner.scale_down.surplus import remove_stale_and_surplus
from clusterman.planner.scale_up.growth import grow
from clusterman.planner.sizing import Goal
from tests.support.builders import *

SURPLUS = Reason(ReasonCode.SURPLUS, "it is surplus")
DOUBT = Reason(ReasonCode.STORE_FAILED, "the store is locked")


def ledger_of(world, cpus=0, doubt=None, budgets=(), **settings):
    cluster = structs.replace(world.cluster.cluster(), budgets=budgets)
    state = PoolState(Snapshot(world.now(), world.cloud.groups(), cluster), generous(**settings), Memory())
    return Ledger(state, Goal(need=Resources(cpus=cpus), wanted=cpus / 4), doubt)


def half_full(count):
    world = pool(count)
    run_on(world, nodes(world), 2, labels={"app": "web"})
    return world


def remove(ledger, position):
    blocker = try_remove(ledger, list(ledger.pool.members())[position], SURPLUS)
    return blocker and blocker.code


def test_a_removal_lowers_the_target_and_spends_the_budget():
    ledger = ledger_of(half_full(3), max_weight_to_remove=2)
    assert remove(ledger, 0) is None
    assert ledger.targets["a"] == 2
    assert ledger.targets.desired("a") == 3, "the desired capacity falls only with the termination"
    assert ledger.budgets.weight_left == 1
    assert [removal.lowering for _, removal in ledger.removals] == [Lowering.DECREMENT]


def test_a_dropped_fork_leaves_every_part_as_it_was():
    budget = DisruptionBudget("default", "web", selector_of({"app": "web"}), 1)
    ledger = ledger_of(half_full(2), budgets=(budget,), max_weight_to_remove=1, max_tasks_to_kill=1)
    ledger.surplus.recount()
    assert remove(ledger.fork(), 0) is None
    assert ledger.targets.total == 2
    assert ledger.surplus.weight == 2
    assert ledger.budgets.decrements("a") == 0
    assert ledger.removals == []
    assert remove(ledger, 1) is None, "every budget, and the room on the first node, is still there"


def test_a_committed_fork_has_used_the_room_on_other_nodes():
    ledger = ledger_of(half_full(3))
    fork = ledger.fork()
    remove(fork, 0)
    ledger.commit(fork)
    assert ledger.targets.total == 2
    assert remove(ledger, 1) is ReasonCode.NO_ROOM


def test_a_fork_sees_the_room_that_its_parent_has_used():
    ledger = ledger_of(half_full(3))
    remove(ledger, 0)
    assert remove(ledger.fork(), 1) is ReasonCode.NO_ROOM


def test_a_blocked_removal_spends_nothing():
    ledger = ledger_of(half_full(1), max_weight_to_remove=5)
    assert remove(ledger, 0) is ReasonCode.NO_ROOM
    assert ledger.budgets.weight_left == 5
    assert ledger.targets.total == 1


def test_growth_adds_the_least_weight_that_meets_the_need():
    ledger = ledger_of(pool(2, 1), cpus=17)
    growth = grow(ledger, Reading("test", Request()))
    assert ledger.targets.by_group == {"a": 3, "b": 2}
    assert growth.added == 2
    assert growth.launches


def test_growth_says_which_limit_stopped_it():
    ledger = ledger_of(pool(2), cpus=100, max_weight_to_add=3)
    grow(ledger, Reading("test", Request()))
    assert ledger.targets.total == 5
    assert [reason.code for reason in ledger.reasons] == [ReasonCode.STEP_LIMIT]


def test_launches_are_cancelled_down_to_the_goal_and_no_further_than_pods_allow():
    world = pool(2)
    world.cloud.by_id["a"].desired = 8
    for awaited, target in ({}, 4), ({"a": 3}, 5):
        ledger = ledger_of(world, cpus=16)
        cancel_launches(ledger, awaited)
        assert ledger.targets.desired("a") == target
        assert ledger.budgets.weight_left == 1000 - (8 - target)


def test_a_drain_is_cancelled_only_if_the_goal_needs_its_node():
    world = pool(3)
    world.cluster.taint("node-001", world.now())
    assert not cancel_needed_drains(ledger_of(world, cpus=8))
    ledger = ledger_of(world, cpus=9)
    assert cancel_needed_drains(ledger)
    assert ledger.targets.total == 3


def test_a_drain_waits_during_a_doubt():
    world = pool(3)
    world.cluster.taint("node-001", world.now())
    ledger = ledger_of(world, doubt=DOUBT)
    continue_drains(ledger)
    assert ledger.removals == []
    assert ledger.withdrawals == []
    assert [blocker.code for _, blocker in ledger.kept] == [ReasonCode.DOUBT]


def test_only_stale_leaves_the_surplus_for_a_later_cycle():
    world = pool(4)
    world.cloud.change(instance_of(world, "node-002"), stale=True)
    for only_stale, expected in (True, 1), (False, 3):
        ledger = ledger_of(world, cpus=4)
        remove_stale_and_surplus(ledger, only_stale=only_stale)
        assert len(ledger.removals) == expected


def test_an_interruption_outranks_a_stale_tag_as_the_cause_of_replacement():
    world = pool(3)
    for name in nodes(world)[:2]:
        world.cloud.change(instance_of(world, name), stale=True)
    world.cluster.condemn("node-001", world.now())
    causes = [member.replace_cause for member in ledger_of(world).pool.members()]
    assert causes == [ReplaceCause.INTERRUPTED, ReplaceCause.MARKED_STALE, None]
