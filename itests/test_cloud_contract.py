"""What every Cloud does, run on the simulated world and on moto."""

import pytest

from acceptance.lab.aws import REGION, TAG
from clusterman import PoolId
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.session import Session
from clusterman.core.discovery import GroupSelector
from clusterman.errors import ActionError, ObservationError
from clusterman.simulator.world import World


@pytest.fixture(params=["simulated", "moto"])
def cloud(request):
    """One group, g, of three 4-cpu instances."""
    if request.param == "simulated":
        world = World()
        world.add_group("g", 3, max_size=200)
        return world.cloud
    moto = request.getfixturevalue("moto")
    moto.add_group("g", 3)
    return AwsCloud(Session(REGION, moto.door.url), PoolId("lab", "default"), [GroupSelector(tag=TAG)], {})


def ids(cloud):
    return sorted(instance.id for instance in cloud.group("g").alive)


def test_it_describes_a_group(cloud):
    (group,) = cloud.groups()
    assert (group.id, group.desired, group.fulfilled, group.min_size, group.max_size) == ("g", 3, 3, 0, 200)
    assert group.types[0].resources == {"cpu": 4000, "memory": 16 * 2**30}
    assert all(i.launched and i.address and i.zone in group.zones for i in group.instances)
    assert (group.cannot_launch, group.cannot_shrink, cloud.group("g")) == (None, None, group)


def test_growth(cloud):
    cloud.set_desired("g", 5)
    assert cloud.group("g").fulfilled == 5


@pytest.mark.parametrize(("decrement", "desired"), [(True, 2), (False, 3)])
def test_termination(cloud, decrement, desired):
    victim = ids(cloud)[1]
    cloud.terminate("g", victim, decrement=decrement)
    assert (cloud.group("g").desired, len(ids(cloud)), victim in ids(cloud)) == (desired, desired, False)


def test_shielded_instances_outlive_a_lowering(cloud):
    shielded = ids(cloud)[:2]
    cloud.shield("g", shielded, shielded=True)
    cloud.set_desired("g", 1)
    assert ids(cloud) == shielded


def test_a_missing_group(cloud):
    with pytest.raises(ObservationError):
        cloud.group("missing")
    with pytest.raises(ActionError):
        cloud.set_desired("missing", 1)
