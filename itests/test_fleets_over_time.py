"""The real adapter and loop, for many cycles, on fleets that change slowly and replace early terminations."""

import math
import random

import pytest

from clusterman.core.plan import Result
from clusterman.errors import SettlingError
from clusterman.simulator.faults import Crash, Fault
from clusterman.simulator.world import World
from itests import chaos
from tests.support.builders import Asks, deploy, generous, nodes, run_on, tainted
from tests.support.strict_ec2 import StrictEc2, moment

MODIFY = "modify_spot_fleet_request"


@pytest.fixture
def ec2(request):
    world = World()
    yield StrictEc2(world, getattr(request, "param", "sfr"))
    assert world.harm == []


both_kinds = pytest.mark.parametrize("ec2", ["sfr", "fleet"], indirect=True)


def run(ec2, cycles, signal=None, autoscaler=None, **policy):
    autoscaler = autoscaler or ec2.autoscaler(generous(**policy), signal)
    records = [ec2.world.cycle(autoscaler) for _ in range(cycles)]
    return [outcome for record in records for outcome in record.outcomes]


def counts(ec2, fleet):
    """Returns its target, its running capacity, and the number of instances launched so far."""
    return fleet.group.desired, fleet.group.fulfilled, ec2.world.cloud.launches


@both_kinds
@pytest.mark.parametrize("hidden_seconds", [0, 20])
def test_shrinking_keeps_the_busy_nodes_and_shares_changes_among_drains(ec2, hidden_seconds):
    fleet = ec2.add_fleet(10, hidden_seconds=hidden_seconds)
    run_on(ec2.world, nodes(ec2.world)[:2], 2.5)
    outcomes = run(ec2, 4)
    assert (counts(ec2, fleet), ec2.changes, ec2.refused) == ((2, 2, 0), [9, 2], [])
    assert [outcome.result for outcome in outcomes] == [Result.DONE] * 8


@both_kinds
def test_it_grows_from_zero_once_though_the_old_target_is_still_reported(ec2):
    fleet = ec2.add_fleet(0, seconds=150)
    deploy(ec2.world, "web", 2.5, 3)
    run(ec2, 7, Asks(cpus=7.5))
    assert (counts(ec2, fleet), ec2.changes, ec2.world.cluster.pending) == ((3, 3, 3), [3], {})


@pytest.mark.parametrize("hidden_seconds", [0, 10])
def test_a_resize_waits_for_somebody_elses_change(ec2, hidden_seconds):
    fleet = ec2.add_fleet(2, hidden_seconds=hidden_seconds)
    ec2.modify(fleet.group.id, 3)
    outcomes = run(ec2, 2, Asks(cpus=14))
    assert (ec2.changes, [outcome.result for outcome in outcomes]) == ([3, 5], [Result.DONE])


@pytest.mark.parametrize("call", [MODIFY, "terminate_instances"])
@pytest.mark.parametrize("fault", [Fault.REFUSED, Fault.LOST_REQUEST, Fault.LOST_REPLY])
def test_no_fault_in_either_step_lowers_twice(ec2, call, fault):
    fleet = ec2.add_fleet(3)
    ec2.world.faults.inject(call, fault)
    run(ec2, 4, Asks(cpus=5))
    assert (counts(ec2, fleet), ec2.changes) == ((2, 2, 0), [2])


@pytest.mark.parametrize("downtime", [0, 10, 24, 100], ids=["unseen", "modifying", "as it settles", "afterwards"])
def test_a_restart_between_the_steps_does_not_lower_twice(ec2, downtime):
    fleet = ec2.add_fleet(3, hidden_seconds=5)
    ec2.world.faults.inject(MODIFY, Fault.CRASH)
    with pytest.raises(Crash):
        run(ec2, 1, Asks(cpus=5))
    ec2.world.sleep(downtime)
    run(ec2, 3, Asks(cpus=5))
    assert (counts(ec2, fleet), ec2.changes) == ((2, 2, 0), [2])


def test_a_restart_during_a_resize_does_not_lower_twice(ec2):
    fleet = ec2.add_fleet(2, {"launches_hang": True})
    fleet.group.desired = 5
    ec2.modify(fleet.group.id, 2)
    run(ec2, 5, Asks(cpus=5))
    assert set(ec2.changes) == {2}


def test_terminations_that_are_always_refused_do_not_keep_lowering_the_target(ec2):
    fleet = ec2.add_fleet(6)
    ec2.world.faults.inject("terminate_instances", Fault.REFUSED, 1000)
    outcomes = run(ec2, 40, Asks(cpus=14))
    assert counts(ec2, fleet) == (5, 6, 0)
    assert ec2.changes == [5]
    assert len({outcome.subject for outcome in outcomes if outcome.result is Result.FAILED}) > 1


def test_a_drain_cancelled_after_the_lowering_gets_its_target_back(ec2):
    fleet, signal = ec2.add_fleet(3, seconds=90), Asks(cpus=5)
    autoscaler = ec2.autoscaler(generous(), signal)
    run(ec2, 1, autoscaler=autoscaler)
    signal.request = {"cpus": 8}
    run(ec2, 8, autoscaler=autoscaler)
    assert (counts(ec2, fleet), ec2.changes, tainted(ec2.world)) == ((3, 3, 0), [2, 3], [])


@pytest.mark.parametrize("step", [3600, -3600])
def test_a_clock_step_does_not_change_how_long_a_fleet_has_been_modifying(ec2, step):
    fleet, cloud = ec2.add_fleet(2, seconds=math.inf), ec2.cloud()
    cloud.set_desired(fleet.group.id, 3)
    cloud.groups()
    ec2.world.step_clock(step)
    assert cloud.groups()[0].cannot_launch is None
    ec2.world.sleep(600)
    assert "modifying for" in cloud.groups()[0].cannot_launch


def test_a_pod_that_arrives_during_the_wait_saves_its_node(ec2):
    fleet = ec2.add_fleet(2)
    ec2.world.at(ec2.world.now() + 15, lambda: run_on(ec2.world, tainted(ec2.world), 0.1))
    (outcome,) = run(ec2, 2, Asks(cpus=2), max_tasks_to_kill=0, min_capacity=1)[:1]
    assert (outcome.result, "arrived after the plan" in outcome.message, fleet.group.fulfilled) == (
        Result.DEFERRED,
        True,
        1,
    )


def test_the_wait_is_bounded_and_a_fleet_that_never_settles_is_passed_over(ec2):
    stuck, other = ec2.add_fleet(3, {"priority": 1}, seconds=math.inf), ec2.add_fleet(0)
    signal = Asks(cpus=5)
    autoscaler = ec2.autoscaler(generous(), signal)
    outcomes = run(ec2, 11, autoscaler=autoscaler)
    assert (outcomes[0].result, "still being modified" in outcomes[0].message) == (Result.DEFERRED, True)
    signal.request = {"cpus": 22}
    run(ec2, 2, autoscaler=autoscaler)
    assert (stuck.group.fulfilled, other.group.fulfilled, tainted(ec2.world)) == (3, 5, [])


@both_kinds
def test_a_cancelled_fleet_is_drained_once_another_has_replaced_it(ec2):
    old, new = ec2.add_fleet(3), ec2.add_fleet(0)
    deploy(ec2.world, "web", 2.5, 3)
    ec2.cancel(old)
    autoscaler = ec2.autoscaler(generous())
    for _ in range(7):
        run(ec2, 1, autoscaler=autoscaler)
        assert len(ec2.world.cluster.nodes) >= 3
    assert (old.group.fulfilled, counts(ec2, new), ec2.changes, ec2.refused) == (0, (3, 3, 3), [3], [])


def test_a_request_fleet_shrinks_by_termination_alone_and_another_grows(ec2):
    once, other = ec2.add_fleet(3, {"launch_suspended": True}, type="request"), ec2.add_fleet(0)
    run(ec2, 2, Asks(cpus=5))
    run(ec2, 2, Asks(cpus=11))
    assert (once.group.fulfilled, other.group.fulfilled, ec2.changes, ec2.refused) == (2, 2, [2], [])


@both_kinds
def test_the_on_demand_target_is_a_floor_and_its_instances_stay(ec2):
    fleet = ec2.add_fleet(4)
    fleet.on_demand = {instance.id for instance in fleet.group.alive[1:3]}
    run(ec2, 3, Asks(cpus=0))
    assert ({instance.id for instance in fleet.group.alive}, fleet.group.desired) == (fleet.on_demand, 2)
    assert ec2.refused == []


@both_kinds
def test_capacity_that_a_fleet_fails_to_launch_moves_to_another(ec2):
    failing, other = ec2.add_fleet(0, {"launch_error": "limit"}), ec2.add_fleet(1)
    event = {"EventSubType": "spotInstanceCountLimitExceeded", "EventDescription": "too many"}
    failing.history = [{"Timestamp": moment(ec2.world.now()), "EventType": "error", "EventInformation": event}]
    autoscaler = ec2.autoscaler(generous(), Asks(cpus=11))
    records = [ec2.world.cycle(autoscaler) for _ in range(3)]
    assert (failing.group.desired, other.group.fulfilled) == (0, 4)
    assert any("spotInstanceCountLimitExceeded: too many" in reason.message for reason in records[1].reasons)


@pytest.mark.parametrize(
    ("events", "failed"), [("launched fleetProgressHalted", True), ("fleetProgressHalted launched", False)]
)
def test_a_halt_counts_until_something_launches(ec2, events, failed):
    fleet = ec2.add_fleet(0, {"launches_hang": True}, activity="pending_fulfillment")
    fleet.group.desired = 1
    fleet.history = [
        {
            "Timestamp": moment(ec2.world.now() + n),
            "EventType": "information",
            "EventInformation": {"EventSubType": what},
        }
        for n, what in enumerate(events.split())
    ]
    assert bool(ec2.cloud().groups()[0].launch_failure) is failed


def test_a_fleet_with_fractional_weights_is_left_as_it_is(ec2):
    odd, other = ec2.add_fleet(2, offers=[{"InstanceType": "m5.xlarge", "WeightedCapacity": 0.35}]), ec2.add_fleet(0)
    run(ec2, 2, Asks(cpus=0))
    run(ec2, 2, Asks(cpus=11))
    assert (odd.group.desired, odd.group.fulfilled, other.group.fulfilled) == (2, 2, 2)
    assert "whole numbers" in ec2.cloud().group(odd.group.id).cannot_launch
    run(ec2, 2, Asks(cpus=0))
    assert other.group.fulfilled == 2  # the pool's total is in doubt


def test_a_slow_listing_cannot_undo_what_a_later_read_has_shown(ec2):
    fleet, cloud = ec2.add_fleet(3, seconds=0), ec2.cloud()
    victim, before = fleet.group.alive[0].id, ec2.describe_spot_fleet_requests()

    def overtaken(**request):
        del ec2.describe_spot_fleet_requests
        cloud.terminate(fleet.group.id, victim, decrement=True)
        return before

    ec2.describe_spot_fleet_requests = overtaken
    assert [(group.desired, group.fulfilled) for group in cloud.groups()] == [(2, 2)]


def test_surplus_is_not_terminated_while_the_target_is_changing(ec2):
    fleet = ec2.add_fleet(3)
    fleet.group.desired = 2
    ec2.modify(fleet.group.id, 3)
    outcomes = run(ec2, 3, Asks(cpus=5))
    assert (outcomes[0].result, counts(ec2, fleet)) == (Result.DEFERRED, (2, 2, 0))


def test_a_replacement_need_not_wait_for_a_change(ec2):
    fleet, cloud = ec2.add_fleet(2), ec2.cloud()
    first, second = fleet.group.alive
    cloud.set_desired(fleet.group.id, 3)
    with pytest.raises(SettlingError):
        cloud.terminate(fleet.group.id, first.id, decrement=True)
    cloud.terminate(fleet.group.id, second.id, decrement=False)
    assert (first in fleet.group.alive, second in fleet.group.alive) == (True, False)


def disturb(world, rng):
    group, chance = rng.choice(list(world.cloud.by_id.values())), rng.random()
    if chance < 0.25:
        world.cluster.workloads["web"].replicas = rng.choice([0, 2, 6, 14])
    elif chance < 0.35 and group.alive:
        world.cloud.interrupt(rng.choice(group.alive).id)
    elif chance < 0.45:
        group.launch_error = rng.choice([None, "InsufficientInstanceCapacity"])
    elif chance < 0.5:
        group.never_join = not group.never_join


def fault_run(seed):
    """Returns the violations of a random pool of fleets under random faults and restarts."""
    rng, world = random.Random(seed), World(seed=seed)
    ec2, policy = StrictEc2(world, rng.choice(["sfr", "fleet"])), generous(max_capacity=100)
    for _ in range(rng.randint(1, 2)):
        group = {"weight": rng.choice([1, 2]), "join_seconds": 40}
        ec2.add_fleet(rng.randint(0, 5), group, seconds=rng.choice([0, 25, 90]), hidden_seconds=rng.choice([0, 10]))
    deploy(world, "web", rng.choice([1, 2.5]), rng.randint(0, 8))
    world.faults.rates = {Fault.REFUSED: 0.01, Fault.LOST_REPLY: 0.01, Fault.LOST_REQUEST: 0.01, Fault.CRASH: 0.002}
    autoscaler = ec2.autoscaler(policy)
    for _ in range(25):
        disturb(world, rng)
        try:
            world.cycle(autoscaler)
        except Crash:
            autoscaler = ec2.autoscaler(policy)
    world.faults.clear()
    groups, quiet = world.cloud.by_id.values(), 0
    for group in groups:
        group.launch_error, group.never_join, group.launches_hang = None, False, False
    for _ in range(chaos.CALM_MINUTES):
        world.faults.calls.clear()
        world.cycle(autoscaler)
        joined = sum(len(group.alive) for group in groups) == len(world.cluster.nodes)
        quiet = quiet + 1 if joined and not (world.faults.calls or world.cluster.pending or tainted(world)) else 0
        if quiet == 10:
            return world.harm
    return [*world.harm, "did not converge"]


@pytest.mark.parametrize("seed", range(2))
def test_random_faults_terminate_no_busy_instance_and_the_pool_settles(seed):
    assert fault_run(seed) == []
