import math

import pytest
from msgspec import structs

from clusterman.core.memory import Recycling
from clusterman.core.migrations import Condition, Migration, Phase
from clusterman.core.pods import Needs
from clusterman.core.policy import DrainMode, DrainPolicy, RecyclingPolicy
from clusterman.core.selectors import selector_of
from clusterman.core.snapshot import Pause
from clusterman.simulator.cluster import Budget
from tests.support.builders import *

HALF_A_DAY = RecyclingPolicy(max_uptime_seconds=43200, nodes=2)


def busy(count=10, **group):
    """At the setpoint, with day-old nodes of type m5.xlarge."""
    world = pool(count, **group)
    deploy(world, "web", 1.4, 2 * count)
    return world


def migrate(world, *condition, **fields):
    condition = Condition(*(condition or ("instance_type", "eq", "m6i.xlarge")))
    world.cluster.migrations = (Migration(name="m", condition=condition, created=world.now(), **fields),)


def serving(world):
    return sum(node.draining_since is None for node in world.cluster.nodes.values())


def marks(world):
    return world.store.memory().recycling.marks


@pytest.mark.parametrize("restarts", [False, True])
def test_old_nodes_are_replaced_at_the_rate_and_capacity_never_dips(restarts):
    world = busy()
    world.cluster.budgets.append(Budget("web", selector_of({"app": "web"}), 1))
    old, autoscaler, least, most = set(nodes(world)), None, math.inf, 0
    for _ in range(60):
        if restarts or not autoscaler:
            autoscaler = world.autoscaler(generous(recycling=HALF_A_DAY))
        record = world.cycle(autoscaler)
        least, most = min(least, serving(world)), max(most, world.cloud.by_id["a"].fulfilled)
        assert world.cluster.allowance(world.cluster.budgets[0]) >= 0
    assert (old & set(nodes(world)), desired(world), least, most, world.harm) == (set(), [10], 10, 12, [])
    assert (world.cloud.launches, world.store.memory().recycling, codes(record)) == (
        10,
        Recycling(),
        {"setpoint", "within_margin"},
    )


def test_a_share_is_rounded_and_at_least_one():
    assert [RecyclingPolicy(share=0.1).at_once(n) for n in (3, 14, 16, 200)] == [1, 1, 2, 20]


def test_it_halts_while_replacements_do_not_join_and_goes_on_when_they_do():
    world = busy()
    old = set(nodes(world))
    world.cloud.by_id["a"].never_join = True
    records = minutes(world, 90, recycling=HALF_A_DAY)
    assert (set(nodes(world)), world.cluster.evictions, len(marks(world))) == (old, 0, 2)
    assert "recycling_halted" not in codes(*records[:10])
    assert all("recycling_halted" in codes(record) for record in records[20:])
    world.cloud.by_id["a"].never_join = False
    minutes(world, 150, recycling=HALF_A_DAY)
    assert (old & set(nodes(world)), world.harm) == (set(), [])


def test_a_group_at_its_maximum_halts_it():
    world = busy(max_size=10)
    last = minutes(world, 20, recycling=HALF_A_DAY)[-1]
    assert "until its replacement has joined" in message(last, "recycling_halted")
    assert "MaxSize" in message(last, "max_capacity")
    assert world.cluster.evictions == 0


def test_a_migration_completes():
    world = busy(4)
    world.cloud.by_id["a"].instance_type = "m6i.xlarge"
    migrate(world)
    records = minutes(world, 30)
    assert {instance.type for instance in world.cloud.by_id["a"].alive} == {"m6i.xlarge"}
    assert [(r.migrations[0].phase, r.migrations[0].left) for r in (records[0], records[-1])] == [
        (Phase.IN_PROGRESS, 4),
        (Phase.COMPLETED, 0),
    ]
    reasons = {removal.reason.message for record in records for removal in record.removals}
    assert "it is recycled: migration m wants instance_type eq m6i.xlarge" in reasons


def test_a_migration_fails_if_new_nodes_fail_it_too():
    world = busy(4)
    migrate(world)
    (progress,) = minutes(world, 30)[-1].migrations
    assert (progress.phase, world.cloud.launches, desired(world)) == (Phase.FAILED, 1, [4])
    assert "has m5.xlarge too; change what a launches" in progress.message


def test_a_migration_by_uptime_does_not_come_round_to_its_replacements():
    world = busy(4)
    migrate(world, "uptime", "lt", "60")
    assert (minutes(world, 40)[-1].migrations[0].phase, world.cloud.launches) == (Phase.COMPLETED, 4)


def test_a_stopped_migration_drains_nothing_more():
    world = busy()
    old = set(nodes(world))
    migrate(world, "uptime", "lt", "60")
    minutes(world, 1)
    assert len(marks(world)) == 1
    world.cluster.migrations = (structs.replace(world.cluster.migrations[0], phase=Phase.STOPPED),)
    minutes(world, 10)
    assert (old <= set(nodes(world)), marks(world), world.cluster.evictions) == (True, {}, 0)


def test_a_selector_narrows_the_candidates_and_nothing_else():
    world = busy(4)
    first, *others = nodes(world)
    migrate(world, "uptime", "lt", "60", selector=selector_of({HOST: first}))
    records = minutes(world, 15)
    assert (first in nodes(world), set(others) <= set(nodes(world)), desired(world)) == (False, True, [4])
    assert records[-1].migrations[0].phase is Phase.COMPLETED


@pytest.mark.parametrize(
    ("precedence", "first"), [("highest_uptime", 1), ("lowest_task_count", 2), ("az_name_alphabetical", 0)]
)
def test_precedence(precedence, first):
    world = pool(3, zones=("a", "b", "c"))
    names = nodes(world)
    run_on(world, names[:2], 4)
    world.cloud.change(instance_of(world, names[1]), launched=world.now() - 9e5)
    wanted = instance_of(world, names[first])
    world.autoscaler(generous(recycling=RecyclingPolicy(max_uptime_seconds=60, precedence=precedence))).run()
    assert list(marks(world)) == [wanted]


def test_no_replacement_is_bought_for_a_node_that_cannot_go():
    world = busy(4)
    record = minutes(world, 3, recycling=HALF_A_DAY, max_tasks_to_kill=0)[-1]
    assert "cannot be removed: it runs 2 tasks, and max_tasks_to_kill is 0 (3 others" in message(record, "recycling")
    protected = nodes(world)[0]
    world.cluster.change(protected, protection="it is precious")
    minutes(world, 30, recycling=HALF_A_DAY)
    assert (protected in nodes(world), world.cloud.launches, desired(world)) == (True, 3, [4])


def test_a_node_that_its_budget_holds_for_ever_does_not_hold_up_the_rest():
    world = busy(4)
    stuck, *others = nodes(world)
    world.cluster.bind(make_pod("db", 0), stuck)
    world.cluster.budgets.append(Budget("db", selector_of({"app": "db"}), 0))
    records = minutes(world, 45, recycling=structs.replace(HALF_A_DAY, nodes=1))
    assert (stuck in nodes(world), set(others) & set(nodes(world))) == (True, set())
    assert "1 node skipped" in message(records[-1], "recycling_skipped")


def test_too_many_failed_drains_fail_a_migration():
    world = pool(6)
    deploy(world, "slow", 2.8, 6, grace_seconds=1e6)
    migrate(world, "uptime", "lt", "60")
    settings = {"draining": DrainPolicy(timeout_seconds=30), "recycling": RecyclingPolicy(allowed_failed_drains=1)}
    (progress,) = minutes(world, 30, **settings)[-1].migrations
    assert (progress.phase, world.cluster.evictions, world.harm) == (Phase.FAILED, 2, [])
    assert "2 drains failed" in progress.message


@pytest.mark.parametrize("hindrance", ["pause", "doubt", "signal"])
def test_nothing_is_marked_in_a_pause_or_in_doubt(hindrance):
    world = busy(4)
    world.store.set_pause(Pause(0) if hindrance == "pause" else None)
    world.cluster.doubts = ("stale",) * (hindrance == "doubt")
    minutes(world, 2, Broken() if hindrance == "signal" else None, recycling=HALF_A_DAY)
    assert (marks(world), desired(world)) == ({}, [4])


def test_a_migration_that_cannot_be_read_fails_alone():
    world = busy(4)
    migrate(world, fault="no such trait")
    record = minutes(world, 1)[0]
    assert (record.ok, record.migrations[0].phase, marks(world)) == (True, Phase.FAILED, {})


@pytest.mark.parametrize(("count", "rate"), [(9, 1), (20, 2), (20, 7)])
def test_az_rebalance_is_given_no_cause_to_end_a_node(count, rate):
    world = busy(count, zones=("x", "y", "z"), rebalances=True)
    old = set(nodes(world))
    minutes(world, 90, recycling=structs.replace(HALF_A_DAY, nodes=rate))
    assert (world.harm, old & set(nodes(world))) == ([], set())
    assert desired(world)[0] <= count * 1.1 + 1


def test_a_heavier_replacement_does_not_make_the_group_end_light_nodes():
    world = busy(12)
    group, old = world.cloud.by_id["a"], set(nodes(world))
    group.instance_type, group.weight, group.allocatable = "m6i.xlarge", 4, size(16)
    migrate(world)
    minutes(world, 90)
    assert (world.harm, old & set(nodes(world))) == ([], set())


def test_a_node_is_replaced_in_the_group_that_its_pods_need():
    world = pool(2)
    world.add_group("z", 8, allocatable=size(), labels={"tier": "z"})
    deploy(world, "tied", 2.8, 8, needs=Needs(node_selector=selector_of({"tier": "z"})))
    deploy(world, "free", 2.8, 2)
    old = set(nodes(world))
    minutes(world, 60, recycling=HALF_A_DAY)
    assert (old & set(nodes(world)), desired(world), world.harm) == (set(), [2, 8], [])


def test_a_recycled_node_is_drained_though_draining_is_off():
    world = busy(4)
    minutes(world, 30, recycling=HALF_A_DAY, draining=DrainPolicy(mode=DrainMode.OFF))
    assert (world.cloud.launches, world.harm) == (4, [])


def test_a_cost_limit_neither_halts_it_nor_is_crept_past():
    world = busy(price=1)
    old = set(nodes(world))
    minutes(world, 1, Asks(cpus=28), max_hourly_cost=6)
    minutes(world, 60, Asks(cpus=28), recycling=HALF_A_DAY, max_hourly_cost=6)
    assert (old & set(nodes(world)), desired(world)) == (set(), [10])
