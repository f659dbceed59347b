import pytest

from clusterman.core.offerings import Launch, Market, Offering
from clusterman.core.resources import CPU, MEMORY, PODS
from clusterman.errors import ActionError, UnconfirmedError
from clusterman.ports import Launcher
from clusterman.simulator.faults import Crash, Fault
from clusterman.simulator.instance_types import SimulatedType
from clusterman.simulator.world import World

SMALL = SimulatedType("small", {CPU: 2000, MEMORY: 2**32, PODS: 29}, price=0.1, spot_price=0.03)
LARGE = SimulatedType("large", {CPU: 8000, MEMORY: 2**34, PODS: 58}, price=0.4, spot_price=0.2, architecture="arm64")
SMALL_A, SMALL_B, LARGE_A = (
    Offering(kind, zone, Market.ON_DEMAND) for kind, zone in (("small", "a"), ("small", "b"), ("large", "a"))
)
SPOT = Offering("small", "a", Market.SPOT)


@pytest.fixture
def world():
    return World()


@pytest.fixture
def group(world):
    return world.add_direct_group("nodes", [SMALL, LARGE], zones=("a", "b"), markets=tuple(Market))


def launch(world, *choices, count=1, token="t"):
    return world.cloud.launch(Launch(token=token, group="nodes", count=count, choices=choices))


def offered(world, offering):
    return next(each for each in world.cloud.group("nodes").offerings if each.key == offering.key)


def test_the_cloud_is_a_launcher(world):
    assert isinstance(world.cloud, Launcher)


def test_a_node_has_the_size_and_the_labels_of_its_offering(world, group):
    launch(world, LARGE_A)
    world.sleep(group.join_seconds)
    (node,) = world.cluster.nodes.values()
    assert node.allocatable == LARGE.allocatable
    assert node.labels == {
        "kubernetes.io/hostname": node.name,
        "topology.kubernetes.io/zone": "a",
        "clusterman.com/pool": "default",
        "node.kubernetes.io/instance-type": "large",
        "kubernetes.io/arch": "arm64",
    }


def test_a_repeated_token_returns_the_same_instances(world, group):
    first = launch(world, SMALL_A, count=2)
    assert launch(world, Offering("small", "a", Market.ON_DEMAND, price=9), count=2) == first
    assert len(group.alive) == 2


def test_a_token_with_other_parameters_is_refused(world, group):
    launch(world, SMALL_A)
    with pytest.raises(ActionError, match="IdempotentParameterMismatch"):
        launch(world, SMALL_B)


@pytest.mark.parametrize(
    ("choices", "arguments"),
    [((), {}), ((SMALL_A, SPOT), {}), ((SPOT, SPOT), {}), ((SPOT,), {"count": 0}), ((SPOT,), {"token": "x" * 65})],
)
def test_an_invalid_request_launches_nothing(world, group, choices, arguments):
    with pytest.raises(ActionError, match="Invalid"):
        launch(world, *choices, **arguments)
    assert not group.instances


@pytest.mark.parametrize(
    ("setting", "limit", "cause"),
    [
        ("stock", {SMALL_A.key: 2}, "InsufficientInstanceCapacity"),
        ("vcpu_quota", {Market.ON_DEMAND: 5}, "VcpuLimitExceeded"),
        ("addresses", {"a": 2}, "InsufficientFreeAddressesInSubnet"),
    ],
)
def test_a_shortfall_is_a_partial_result(world, group, setting, limit, cause):
    setattr(group, setting, limit)
    result = launch(world, SMALL_A, count=3)
    assert len(result.instances) == 2
    assert {each.key: each.cause for each in result.unavailable} == {SMALL_A.key: cause}


def test_later_choices_are_used_when_the_first_runs_out(world, group):
    group.stock[SMALL_A.key] = 1
    assert [instance.zone for instance in launch(world, SMALL_A, SMALL_B, count=3).instances] == ["a", "b", "b"]


def test_a_reservation_is_used_first_and_only_once(world, group):
    group.reservations = {("large", "a"): 1}
    assert offered(world, LARGE_A).reserved == 1
    assert [instance.type for instance in launch(world, SMALL_A, LARGE_A, count=2).instances] == ["large", "small"]
    assert offered(world, LARGE_A).reserved == 0
    assert [instance.reserved for instance in group.alive] == [True, False]


@pytest.mark.parametrize(("fault", "error"), [(Fault.LOST_REPLY, UnconfirmedError), (Fault.CRASH, Crash)])
def test_a_launch_without_a_reply_has_happened(world, group, fault, error):
    world.faults.inject("launch", fault)
    with pytest.raises(error):
        launch(world, SMALL_A)
    assert [instance.launch_token for instance in group.alive] == ["t"]


def test_a_new_instance_is_unknown_for_a_while(world, group):
    group.unlisted_seconds = 30
    (instance,) = launch(world, SMALL_A).instances
    assert not world.cloud.group("nodes").instances
    with pytest.raises(ActionError, match="NotFound"):
        world.cloud.terminate("nodes", instance.id, decrement=True)
    world.sleep(30)
    assert world.cloud.group("nodes").instances == (instance,)


def test_a_new_spot_price_applies_to_the_offering_and_to_running_instances(world, group):
    launch(world, SPOT)
    world.cloud.set_spot_price(group, "small", "a", 0.09)
    assert offered(world, SPOT).price == 0.09
    assert group.alive[0].price == 0.09


def test_nothing_is_replaced(world, group):
    interrupted, terminated = launch(world, SPOT, count=2).instances
    world.cloud.interrupt(interrupted.id)
    world.cloud.terminate("nodes", terminated.id, decrement=False)
    world.sleep(600)
    assert not group.instances
    assert world.cloud.group("nodes").desired == 0


def test_a_direct_group_has_no_desired_capacity_to_set(world, group):
    with pytest.raises(ActionError, match="direct group"):
        world.cloud.set_desired("nodes", 1)
