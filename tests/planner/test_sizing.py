import pytest

from clusterman import Policy
from clusterman.core.metrics import MetricType, Sample, pool_key
from clusterman.core.snapshot import Offset, Pause
from clusterman.signals import Request
from tests.support.builders import *

LIMITS = {"min_capacity": 3, "max_capacity": 100, "max_weight_to_remove": 10}


@pytest.mark.parametrize(
    ("cpus", "expected"),
    [(None, [10, 10]), (51, [10, 10]), (61, [10, 10]), (70, [13, 12]), (1000, [50, 50]), (42, [8, 7]), (2, [5, 5])],
)
def test_two_groups_of_ten(cpus, expected):
    world = pool(10, 10)
    assert targets(once(world, Asks(cpus=cpus), **LIMITS)) == expected
    assert desired(world) == expected


def test_the_most_constrained_resource_decides():
    record = plan(pool(10), Asks(cpus=14, mem=224_000))
    assert (record.most_constrained_resource, record.wanted_target, record.applied_target) == ("mem", 20, 20)


def test_zeros_ask_for_nothing():
    assert plan(pool(4), Asks(cpus=0, mem=None)).applied_target == 0


def test_booting_nodes_do_not_distort_the_size():
    world = pool(10)
    assert [record.applied_target for record in minutes(world, 4, Asks(cpus=56))] == [20] * 4


def test_holds_until_something_has_joined():
    world = pool(0)
    once(world, Asks(cpus=5.6))
    record = once(world, Asks(cpus=100))
    assert (record.applied_target, "nothing_joined" in codes(record)) == (2, True)


@pytest.mark.parametrize(("cpus", "expected"), [(280, 105), (None, 100)])
def test_an_offset_is_added_once_and_never_to_a_hold(cpus, expected):
    world = pool(100)
    world.store.set_offset(Offset(5, world.now()))
    records = minutes(world, 6, Asks(cpus=cpus), target_capacity_margin=0.01)
    assert [record.applied_target for record in records] == [expected] * 6


def test_an_offset_expires():
    world = pool(10)
    world.store.set_offset(Offset(5, world.now(), until=world.now() + 60))
    assert [record.applied_target for record in minutes(world, 3, Asks(cpus=28))] == [15, 15, 10]


@pytest.mark.parametrize(
    ("request_", "excluded", "start", "expected"),
    [({"cpus": 10}, "cpus", 5, 5), ({"gpus": 0}, "gpus", 5, 5), ({"cpus": 1000, "mem": 11_200}, "cpus", 0, 1)],
)
def test_exclusions_come_before_every_branch(request_, excluded, start, expected):
    assert plan(pool(start), Asks(**request_), excluded_resources=(excluded,)).applied_target == expected


@pytest.mark.parametrize("value", [float("nan"), float("inf"), -5, "5", True, 10**400, [1]])
def test_a_request_holds_only_finite_non_negative_numbers(value):
    with pytest.raises(ValueError, match="cpus is"):
        Request(cpus=value)


@pytest.mark.parametrize("request_", [{"gpus": 4}, {"gpus": 4, "cpus": 1}])
def test_a_resource_that_no_node_advertises_blocks_shrinking(request_):
    record = plan(pool(5), Asks(**request_))
    assert record.applied_target == 5
    assert "gpus" in message(record, "unadvertised_resource")


def record_history(world, *cpus_per_weight, age=3600):
    for n, cpus in enumerate(cpus_per_weight):
        time = int(world.now() - age + n)
        values = {"non_orphan_fulfilled_capacity": 2 if cpus else 0, "cpus_total": 2 * cpus}
        world.store.add_samples(
            Sample(MetricType.METADATA, pool_key(k, world.pool), time, v) for k, v in values.items()
        )


@pytest.mark.parametrize(
    ("history", "age", "expected"),
    [
        ([8], 3600, 5),
        ([100, 6, 10, 8, 8, 0, 8, 0], 3600, 5),
        ([8], 8 * 86400, 10),
        ([], 0, 10),
    ],
    ids=["one record", "the last five non-zero", "too old", "the instance type"],
)
def test_from_zero(history, age, expected):
    world = pool(0)
    record_history(world, *history, age=age)
    assert plan(world, Asks(cpus=28)).applied_target == expected


def test_from_zero_with_nothing_known_tries_one():
    assert plan(pool(0, instance_type=""), Asks(cpus=28)).applied_target == 1


def test_from_zero_any_demand_gives_a_node():
    world = pool(0)
    record_history(world, 8)
    assert plan(world, Asks(gpus=1)).applied_target == 1


def test_rounds_once_with_a_tolerance():
    assert plan(pool(3), Asks(cpus=28)).applied_target == 10


@pytest.mark.parametrize("setpoint", [0, 70, -1, float("nan")])
def test_the_setpoint_is_a_fraction(setpoint):
    with pytest.raises(ValueError, match="setpoint"):
        Policy(setpoint=setpoint)


def test_the_margin_yields_to_unmet_demand():
    record = plan(pool(100), Asks(cpus=416), setpoint=0.95)
    assert (record.applied_target, "margin_bypassed" in codes(record)) == (110, True)


@pytest.mark.parametrize(
    ("start", "cpus", "limits", "expected"),
    [
        (0, 0, {"min_capacity": 3}, 3),
        (0, None, {"min_capacity": 3}, 3),
        (120, 322, {"max_capacity": 100}, 100),
        (120, None, {"max_capacity": 100}, 100),
        (120, 322, {"max_capacity": 100, "max_weight_to_remove": 5}, 115),
        (10, 1000, {"max_weight_to_add": 4}, 14),
        (0, 0, {"min_capacity": 30, "max_weight_to_add": 4}, 4),
    ],
)
def test_bounds_then_step_limits(start, cpus, limits, expected):
    assert plan(pool(start), Asks(cpus=cpus), **limits).applied_target == expected


def test_reaching_the_maximum_is_an_alert_only_when_more_is_needed():
    assert "max_capacity" in codes(plan(pool(5), Asks(cpus=100), max_capacity=10))
    assert "max_capacity" in codes(plan(pool(5, max_size=10), Asks(cpus=100)))
    assert "max_capacity" not in codes(plan(pool(5), Asks(cpus=28), max_capacity=10))


def test_groups_stay_within_their_own_bounds():
    world = pool(2, 2, 2)
    world.cloud.by_id["a"].max_size = 3
    assert targets(plan(world, Asks(cpus=2.8 * 20))) == [3, 9, 8]
    world.cloud.by_id["b"].min_size = 2
    assert targets(plan(world, Asks(cpus=0))) == [0, 2, 0]


def test_a_huge_target_is_split_by_arithmetic():
    record = plan(pool(1, 1, 1, max_size=10**9), Asks(cpus=2.8 * 10**9))
    assert abs(record.applied_target - 10**9) <= 1
    assert max(targets(record)) - min(targets(record)) <= 1


def test_groups_of_different_sizes_land_on_the_setpoint():
    world = pool(10)
    world.add_group("big", 1, allocatable=size(16, 64_000))
    assert targets(once(world, Asks(cpus=84))) == [10, 5]
    world.sleep(300)
    assert {tuple(targets(r)) for r in minutes(world, 3, Asks(cpus=84), target_capacity_margin=0)} == {(10, 5)}


def test_only_groups_with_the_resource_grow_for_it():
    world = pool(2)
    world.add_group("gpu", 0, allocatable=size(**{GPU: 1}))
    assert targets(plan(world, Asks(cpus=5, gpus=2.1))) == [2, 3]


def test_priority_grows_first_and_shrinks_last():
    world = pool(3, 3)
    world.cloud.by_id["b"].priority, world.cloud.by_id["b"].max_size = 10, 6
    assert targets(plan(world, Asks(cpus=28))) == [4, 6]
    assert targets(plan(world, Asks(cpus=8.4))) == [0, 3]


def test_scale_down_delay_shrinks_to_the_highest_recent_want():
    world = pool(20)
    applied = []
    for nodes_wanted in (20, 15, 5, 5, 5, 5):
        applied.append(once(world, Asks(cpus=2.8 * nodes_wanted), scale_down_delay_seconds=150).applied_target)
        world.sleep(60)
    assert applied == [20, 20, 20, 15, 5, 5]


def test_a_paused_pool_changes_nothing_and_is_recorded():
    world = pool(5)
    world.store.set_pause(Pause(world.now(), author="ops", reason="incident"))
    records = [once(world, Asks(cpus=cpus)) for cpus in (0, 100)]
    assert not world.faults.calls
    assert [(record.paused, record.applied_target) for record in records] == [(True, 5)] * 2
    assert "by ops until it is enabled: incident" in message(records[0], "paused")
    assert world.store.records(0, world.now(), 10) == records
