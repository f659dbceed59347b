"""Pods below pod_priority_cutoff are no demand, running or pending, and keep no node."""

import pytest

from clusterman.core.pods import NO_CONTROLLER
from clusterman.core.selectors import selector_of
from clusterman.simulator.cluster import Budget
from tests.support.builders import add_pending, deploy, desired, kept, minutes, nodes, once, plan, pool, removed, run_on


@pytest.mark.parametrize("start", [3, 8])
def test_filler_that_takes_any_free_room_does_not_change_the_pools_size(start):
    world = pool(start)
    run_on(world, nodes(world)[:3], 2.7)
    deploy(world, "filler", 0.5, 100, priority=-100)
    minutes(world, 20, pod_priority_cutoff=-10, max_tasks_to_kill=0)
    assert desired(world) == [3]
    assert world.cloud.launches == 0
    assert world.harm == []


def test_a_pod_can_move_to_room_that_filler_has():
    world = pool(2)
    run_on(world, nodes(world), 1)
    run_on(world, nodes(world), 3, priority=-100)
    assert len(removed(plan(world, pod_priority_cutoff=-10))) == 1


def test_a_pending_pod_that_can_preempt_filler_buys_nothing():
    world = pool(1)
    run_on(world, nodes(world), 4, priority=-100)
    add_pending(world, 1)
    assert plan(world, pod_priority_cutoff=-10).pending[0].reason.code == "pod_has_room"


def test_filler_with_no_controller_is_evicted():
    world = pool(1)
    run_on(world, nodes(world), 4, priority=-100, protection=NO_CONTROLLER)
    once(world, pod_priority_cutoff=-10)
    assert nodes(world) == []
    assert world.cluster.evictions == 1


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"priority": -100, "protection": "is annotated"}, "protected"),
        ({"priority": -100, "labels": {"app": "guarded"}}, "disruption_budget"),
        ({"priority": 0, "protection": NO_CONTROLLER}, "protected"),
        ({"priority": 0}, "task_budget"),
    ],
)
def test_what_still_keeps_a_node_of_filler(fields, code):
    world = pool(1)
    world.cluster.budgets.append(Budget("guarded", selector_of({"app": "guarded"}), 0))
    run_on(world, nodes(world), 4, **fields)
    assert kept(plan(world, pod_priority_cutoff=10, max_tasks_to_kill=0)) == {"node-001": code}


def test_a_pod_at_the_cutoff_is_demand():
    world = pool(1)
    run_on(world, nodes(world), 4, priority=-10)
    assert plan(world, pod_priority_cutoff=-10).applied_target == 2
