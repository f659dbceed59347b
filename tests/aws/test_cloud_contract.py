"""The contract of every Cloud. It runs on the simulator and on moto, and for fleets also on the strict EC2."""

import pytest

from clusterman import PoolId
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.session import Session
from clusterman.core.discovery import GroupSelector
from clusterman.errors import ActionError, ObservationError
from clusterman.simulator.world import World
from tests.support.lab.aws import REGION, TAG
from tests.support.strict_ec2 import StrictEc2


@pytest.fixture(scope="module")
def session(moto_server):
    return Session(REGION, moto_server.door.url)


# moto cannot modify an EC2 Fleet.
@pytest.fixture(params=["simulated", "moto asg", "moto sfr", "strict sfr", "strict fleet"])
def subject(request):
    """A cloud with one group of three 4-cpu instances, the group's id, and its maximum size."""
    place, _, kind = request.param.partition(" ")
    if place == "simulated":
        world = World()
        world.add_group("g", 3, max_size=200)
        return world.cloud, "g", 200
    if place == "strict":
        ec2 = StrictEc2(World(), kind)
        return ec2.cloud(), ec2.add_fleet(3, seconds=0).group.id, 1_000_000
    moto, selectors = request.getfixturevalue("moto"), [GroupSelector(tag=TAG, kind=kind)]
    cloud = AwsCloud(request.getfixturevalue("session"), PoolId("lab", "default"), selectors, {})
    if kind == "sfr":
        return cloud, moto.add_spot_fleet(3), 1_000_000
    moto.add_group("g", 3)
    return cloud, "g", 200


def ids(cloud, name):
    return sorted(instance.id for instance in cloud.group(name).alive)


def test_it_describes_a_group(subject):
    cloud, name, max_size = subject
    (group,) = cloud.groups()
    assert (group.id, group.desired, group.fulfilled, group.min_size, group.max_size) == (name, 3, 3, 0, max_size)
    assert group.types[0].resources == {"cpu": 4000, "memory": 16 * 2**30}
    assert all(i.launched and i.address and i.zone in group.zones for i in group.instances)
    assert (group.cannot_launch, group.cannot_shrink, cloud.group(name)) == (None, None, group)


def test_growth(subject):
    cloud, name, _ = subject
    cloud.set_desired(name, 5)
    assert cloud.group(name).fulfilled == 5


@pytest.mark.parametrize(("decrement", "desired"), [(True, 2), (False, 3)])
def test_termination(subject, request, decrement, desired):
    cloud, name, _ = subject
    victim = ids(cloud, name)[1]
    cloud.terminate(name, victim, decrement=decrement)
    running = 2 if "moto sfr" in request.node.name else desired  # moto's fleets replace nothing
    left = ids(cloud, name)
    assert (cloud.group(name).desired, len(left), victim in left) == (desired, running, False)


def test_scale_in_protection_keeps_instances_when_the_desired_capacity_falls(subject):
    cloud, name, _ = subject
    asked = ids(cloud, name)[:2]
    cloud.shield(name, asked, shielded=True)
    shielded = sorted(instance.id for instance in cloud.group(name).alive if instance.shielded)
    cloud.set_desired(name, 1)
    assert set(asked) <= set(shielded)
    assert ids(cloud, name) == shielded


def test_a_missing_group(subject):
    cloud, name, _ = subject
    missing = name[:-4] + "ffff"
    with pytest.raises(ObservationError):
        cloud.group(missing)
    with pytest.raises(ActionError):
        cloud.set_desired(missing, 1)
