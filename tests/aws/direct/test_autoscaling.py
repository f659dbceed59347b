"""The whole autoscaler on the AWS adapter and the strict EC2."""

import contextlib

import pytest
from msgspec import structs

from clusterman.core.offerings import Market
from clusterman.core.resources import CPU
from clusterman.signals import PendingPodsSignal, SignalSource
from clusterman.simulator.faults import Crash, Fault
from clusterman.simulator.world import World
from tests.support.builders import deploy, generous
from tests.support.strict_launches import TYPES, ZONES, StrictLaunches


def pool(replicas=1, hardware=None, **spec):
    ec2 = StrictLaunches(World(), **{"join_seconds": 40, "unlisted_seconds": 20, **(hardware or {})})
    ec2.spec = structs.replace(ec2.spec, **spec)
    deploy(ec2.world, "web", 3.5, replicas)
    return ec2


def start(ec2):
    signal = SignalSource("pending_pods", PendingPodsSignal(), {"pending_pods_multiplier": 1})
    return ec2.autoscaler(generous(setpoint=1, min_capacity=0), signal)


def run(ec2, minutes, autoscaler=None):
    autoscaler = autoscaler or start(ec2)
    for _ in range(minutes):
        ec2.world.cycle(autoscaler)


def types(ec2):
    return sorted(each.type for each in ec2.group.alive)


def waiting(ec2):
    return len(ec2.world.cluster.cluster().pending)


def test_a_pod_gets_the_cheapest_type_that_holds_it():
    ec2 = pool()
    run(ec2, 4)
    assert types(ec2) == ["c6a.xlarge"]
    assert len(ec2.launched) == 1


def test_a_spot_request_names_at_least_five_types():
    ec2 = pool(markets=tuple(Market))
    run(ec2, 1)
    ((request, _),) = ec2.requests.values()
    assert request["SpotOptions"] == {"AllocationStrategy": "price-capacity-optimized"}
    assert len({each["InstanceType"] for each in request["LaunchTemplateConfigs"][0]["Overrides"]}) >= 5


@pytest.mark.parametrize(
    "hardware",
    [
        {"vcpu_quota": {Market.SPOT: 0}},
        {"stock": {f"{kind.name}/{zone}/spot": 0 for kind in TYPES for zone in ZONES}},
    ],
    ids=["quota", "stock"],
)
def test_without_spot_it_falls_back_to_on_demand_within_one_period(hardware):
    ec2 = pool(markets=tuple(Market), hardware=hardware)
    run(ec2, 1)
    assert [each.market for each in ec2.group.alive] == [Market.ON_DEMAND]


@pytest.mark.parametrize("full", ZONES)
def test_a_full_subnet_sends_the_launch_to_the_other_zone(full):
    ec2 = pool(hardware={"addresses": {full: 0}})
    run(ec2, 1)
    assert [each.zone for each in ec2.group.alive] == [zone for zone in ZONES if zone != full]


def test_an_open_reservation_is_used_before_a_cheaper_type():
    ec2 = pool(hardware={"reservations": {("m6i.xlarge", ZONES[1]): 1}})
    run(ec2, 4)
    assert ec2.running() == {f"m6i.xlarge/{ZONES[1]}/on-demand": 1}


def test_the_cpu_limit_holds():
    ec2 = pool(replicas=10, limits={CPU: 12_000})
    run(ec2, 5)
    assert sum(ec2.group.type_named(name).resources[CPU] for name in types(ec2)) == 12_000


def test_an_interrupted_instance_is_replaced():
    ec2 = pool(markets=(Market.SPOT,))
    autoscaler = start(ec2)
    run(ec2, 2, autoscaler)
    ec2.world.cloud.interrupt(ec2.group.alive[0].id)
    run(ec2, 3, autoscaler)
    assert waiting(ec2) == 0
    assert len(ec2.launched) == 2


def test_an_instance_that_never_joins_is_terminated():
    ec2 = pool()
    run(ec2, 2)
    deploy(ec2.world, "batch", 3.5, 1)
    ec2.group.never_join = True
    run(ec2, 1)
    ec2.group.never_join, dud = False, list(ec2.launched)[1]
    run(ec2, 45)
    assert dud not in ec2.group.instances
    assert waiting(ec2) == 0


def test_a_stale_instance_is_replaced_and_then_drained():
    ec2 = pool()
    run(ec2, 2)
    (old,) = ec2.launched
    ec2.cloud().mark_stale([old], stale=True)
    run(ec2, 15)
    (new,) = ec2.group.alive
    assert ec2.world.lives[new.id].ready <= ec2.world.lives[old].ended
    assert ec2.world.harm == []


@pytest.mark.parametrize("fault", Fault)
def test_a_fault_in_the_launch_call_neither_doubles_nor_loses_it(fault):
    ec2 = pool(hardware={"unlisted_seconds": 100, "join_seconds": 120})
    ec2.world.faults.inject("create_fleet", fault)
    with contextlib.suppress(Crash):
        run(ec2, 1)
    run(ec2, 12)
    assert len(ec2.launched) == 1
    assert waiting(ec2) == 0


def test_an_instance_that_is_terminated_before_its_first_listing_is_replaced_in_the_next_cycle():
    ec2 = pool(hardware={"terminate_seconds": 5})
    autoscaler = start(ec2)
    ec2.world.after(30, lambda: ec2.world.cloud.interrupt(ec2.group.alive[0].id))
    run(ec2, 2, autoscaler)
    assert waiting(ec2) == 0
