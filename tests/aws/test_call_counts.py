"""The number of calls does not grow with the number of groups."""

from collections import Counter

import pytest

from clusterman import PoolId
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.launch_failures import LaunchFailures
from clusterman.aws.reads import Reads
from clusterman.aws.session import Session
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Group
from tests.support.lab.aws import REGION, reply


def named(moto, names, **clocks):
    selectors = [GroupSelector(names=(name,), priority=n) for n, name in enumerate(names)]
    return AwsCloud(Session(REGION, moto.door.url), PoolId("lab", "default"), selectors, {}, **clocks)


def test_fifty_groups_named_one_by_one(moto):
    types = {f"g{n}": f"{'mcr'[n % 3]}5.{('large', 'xlarge')[n % 2]}" for n in range(50)}
    for n, (name, instance_type) in enumerate(types.items()):
        moto.add_group(name, int(n < 40), instance_type=instance_type)
    cloud = named(moto, types)
    groups = cloud.groups()
    assert {group.id: group.types[0].name for group in groups} == types
    assert [group.priority for group in groups] == list(range(50))
    assert Counter(moto.door.actions()) == {
        "DescribeAutoScalingGroups": 1,
        "DescribeInstances": 1,
        "DescribeTags": 1,
        "DescribeLaunchTemplateVersions": 2,
        "DescribeInstanceTypes": 1,
        "DescribeImages": 1,
        "DescribeAvailabilityZones": 1,
        "GetProducts": 6,
    }
    moto.door.calls.clear()
    cloud.groups()
    assert moto.door.actions() == ["DescribeAutoScalingGroups", "DescribeTags"]


@pytest.mark.parametrize(("seconds", "remembered"), [(299, True), (300, False)])
def test_a_listing_remembers_the_refresh_that_a_removal_found(moto, seconds, remembered):
    moto.add_group("g", 1)
    running = "<InstanceRefreshes><member><Status>InProgress</Status></member></InstanceRefreshes>"
    moto.door.spoil["DescribeInstanceRefreshes"] = lambda call: reply("DescribeInstanceRefreshes", running)
    elapsed = 0
    cloud = named(moto, ["g"], elapsed=lambda: elapsed)
    cloud.group("g")
    elapsed = seconds
    assert bool(cloud.groups()[0].cannot_shrink) is remembered
    assert moto.door.actions().count("DescribeInstanceRefreshes") == 1


def test_groups_that_lack_capacity_take_turns_at_reading_their_activities():
    failures, groups, asked = LaunchFailures(Reads(), "read"), [Group(str(n), 1) for n in range(12)], []
    for _ in range(2):
        failures.added_to(groups, asked.append)
    assert list(map(int, asked)) == [*range(12), *range(4)]
