"""Discovery and request shapes on moto; replies that moto never gives are injected by the proxy."""

import json
import time

import pytest

from clusterman import ConfigError, PoolId
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.descriptions import lifecycle_of, to_group, type_names_of
from clusterman.aws.ec2 import Ec2
from clusterman.aws.lookups import Lookups
from clusterman.aws.reads import Reads
from clusterman.aws.session import Session
from clusterman.core.discovery import GroupSelector
from clusterman.core.groups import Lifecycle
from clusterman.core.selectors import Taint
from clusterman.errors import ActionError, ObservationError, UnconfirmedError
from tests.support.lab.aws import REGION, TAG, error_reply, reply


def cloud(moto, *selectors, region=REGION, **session):
    selectors = selectors or [GroupSelector(tag=TAG)]
    return AwsCloud(Session(region, moto.door.url, **session), PoolId("lab", "default"), selectors, {})


def test_found_by_clustermans_tag_by_plain_tags_or_by_name(moto):
    moto.add_group("ours")
    moto.add_group("other-pool", tags={TAG: json.dumps({"pool": "x", "paasta_cluster": "lab"})})
    moto.add_group("not-json", tags={TAG: "{", "team": "a"})
    moto.add_group("plain", tags={"team": "a", "tier": "1"})
    moto.add_group("named", tags={})
    selectors = (
        GroupSelector(tag=TAG),
        GroupSelector(tags={"team": "a", "tier": "1"}, priority=5),
        GroupSelector(names=("named", "ours")),
    )
    assert [(group.id, group.priority) for group in cloud(moto, *selectors).groups()] == [
        ("ours", 0),
        ("plain", 5),
        ("named", 0),
    ]


@pytest.mark.parametrize("selector", [GroupSelector(tag=TAG), GroupSelector(names=("typo",))])
def test_finding_nothing_is_an_error_in_any_region(moto, selector):
    moto.add_group("ours")
    with pytest.raises(ObservationError, match="eu-north-1"):
        cloud(moto, selector, region="eu-north-1").groups()


def test_a_throttle_on_the_second_page_fails_the_whole_observation(moto, monkeypatch):
    monkeypatch.setattr("botocore.endpoint.time.sleep", lambda seconds: None)
    page = reply("DescribeAutoScalingGroups", "<AutoScalingGroups/><NextToken>2</NextToken>")
    moto.door.spoil["DescribeAutoScalingGroups"] = lambda call: (
        error_reply("Throttling") if "NextToken" in call else page
    )
    with pytest.raises(ObservationError, match="Throttling"):
        cloud(moto).groups()


def test_tags_on_instances_are_seen_as_they_change_and_details_are_read_once(moto):
    first, second, _ = moto.add_group("g", 3)
    subject = cloud(moto)
    subject.groups()
    moto.ec2.create_tags(Resources=[first], Tags=[{"Key": "clusterman:is_stale", "Value": "True"}])
    moto.ec2.create_tags(Resources=[second], Tags=[{"Key": "is_cordoned", "Value": "true"}])
    moto.door.calls.clear()
    instances = sorted(subject.groups()[0].instances, key=lambda instance: instance.id)
    assert [(i.stale, bool(i.protection)) for i in instances] == [(True, False), (False, True), (False, False)]
    assert moto.door.actions() == ["DescribeAutoScalingGroups", "DescribeTags"]


def test_an_empty_group_is_described_by_its_instance_type_and_its_tags(moto):
    prefix = "k8s.io/cluster-autoscaler/node-template/"
    tags = {
        "label/team": "ml",
        "taint/gpu": "yes:NoSchedule",
        "resources/ephemeral-storage": "100G",
        "resources/bad": "?",
    }
    moto.add_group("g", instance_type="g4dn.xlarge", tags={prefix + key: value for key, value in tags.items()})
    (group,) = cloud(moto, GroupSelector(names=("g",))).groups()
    assert (group.types[0].resources["nvidia.com/gpu"], group.types[0].labels["kubernetes.io/arch"]) == (1, "amd64")
    assert (group.labels, group.taints, group.resources) == (
        {"team": "ml"},
        (Taint("gpu", "yes"),),
        {"ephemeral-storage": 10**11},
    )
    assert "DescribeInstances" not in moto.door.actions(), "no ids would mean every instance in the account"


def test_an_unreadable_launch_template_does_not_drop_the_group(moto):
    moto.add_group("g")
    moto.door.spoil["DescribeLaunchTemplateVersions"] = lambda call: error_reply("UnauthorizedOperation", 403)
    assert cloud(moto).groups()[0].types == ()


def test_suspended_processes(moto):
    moto.add_group("g", 1, AvailabilityZones=["us-west-2a", "us-west-2d"])
    assert cloud(moto).groups()[0].rebalances
    moto.autoscaling.suspend_processes(
        AutoScalingGroupName="g", ScalingProcesses=["Launch", "Terminate", "AZRebalance"]
    )
    (group,) = cloud(moto).groups()
    assert (group.rebalances, "Launch" in group.cannot_launch, "Terminate" in group.cannot_shrink) == (
        False,
        True,
        True,
    )


@pytest.mark.parametrize(
    ("status", "blocks"), [("InProgress", True), ("Baking", True), ("Successful", False), (None, True)]
)
def test_an_instance_refresh_or_a_failed_read_blocks_shrinking(moto, status, blocks):
    moto.add_group("g", 1)
    listed = reply(
        "DescribeInstanceRefreshes",
        f"<InstanceRefreshes><member><Status>{status}</Status></member></InstanceRefreshes>",
    )
    moto.door.spoil["DescribeInstanceRefreshes"] = lambda call: (
        listed if status else error_reply("InternalFailure", 500)
    )
    assert bool(cloud(moto).group("g").cannot_shrink) is blocks


@pytest.mark.parametrize(("latest", "failed"), [("Failed", True), ("Successful", False)])
def test_the_latest_launch_shows_whether_launches_fail(moto, latest, failed):
    group = (
        "<AutoScalingGroups><member><AutoScalingGroupName>g</AutoScalingGroupName><DesiredCapacity>2</DesiredCapacity>"
        "<MinSize>0</MinSize><MaxSize>9</MaxSize></member></AutoScalingGroups>"
    )
    activities = "".join(
        f"<member><Description>{what}</Description><StartTime>2026-01-01T00:0{minute}:00Z</StartTime>"
        f"<StatusCode>{status}</StatusCode><StatusMessage>no capacity</StatusMessage></member>"
        for what, minute, status in [
            (
                "Could not scale to desired capacity because all remaining instances are protected from scale-in.",
                7,
                "Cancelled",
            ),
            ("Launching a new EC2 instance into warm pool.", 6, "Failed"),
            ("Updating load balancers/target groups: Failed.", 5, "Failed"),
            ("Attaching an existing EC2 instance: i-2", 4, "Successful"),
            ("Terminating EC2 instance: i-1", 3, "Successful"),
            ("Launching a new EC2 instance.", 2, latest),
            ("Launching a new EC2 instance.", 1, "Failed"),
        ]
    )
    moto.door.spoil["DescribeAutoScalingGroups"] = lambda call: reply("DescribeAutoScalingGroups", group)
    moto.door.spoil["DescribeScalingActivities"] = lambda call: reply(
        "DescribeScalingActivities", f"<Activities>{activities}</Activities>"
    )
    failure = cloud(moto, GroupSelector(names=("g",))).groups()[0].launch_failure
    assert (failure and (failure.time, failure.message)) == ((1767225720, "no capacity") if failed else None)


@pytest.mark.parametrize(
    ("answer", "error"),
    [
        ("lose the reply", UnconfirmedError),
        (error_reply("InternalFailure", 500), UnconfirmedError),
        (error_reply("Throttling"), ActionError),
        (error_reply("RequestLimitExceeded", 503), ActionError),
    ],
)
def test_a_termination_is_sent_once(moto, answer, error):
    (victim,) = moto.add_group("g", 1)
    moto.door.spoil["TerminateInstanceInAutoScalingGroup"] = lambda call: answer
    with pytest.raises(ActionError) as raised:
        cloud(moto).terminate("g", victim, decrement=True)
    assert (type(raised.value), len(moto.door.writes())) == (error, 1)


def test_calls_stay_within_the_batch_limits_that_moto_ignores(moto):
    moto.door.spoil["SetInstanceProtection"] = lambda call: reply("SetInstanceProtection", "")
    ids = [f"i-{n:017x}" for n in range(450)]
    cloud(moto).shield("g", ids[:120], shielded=True)
    Ec2(Session(REGION, moto.door.url), Reads()).facts(dict.fromkeys(ids, ""), forget_others=True)
    assert [sum(value in ids for value in call[1].values()) for call in moto.door.calls] == [
        50,
        50,
        20,
        200,
        200,
        50,
        0,
    ]


@pytest.mark.parametrize(
    ("unit", "instance", "weight"),
    [
        (None, {"InstanceType": "m5.2xlarge"}, 2),
        (None, {"InstanceType": "c5.large", "WeightedCapacity": "7", "AvailabilityZone": "removed"}, 7),
        ("vcpu", {"InstanceType": "m5.2xlarge"}, 8),
    ],
)
def test_weights(moto, unit, instance, weight):
    overrides = [
        {"InstanceType": "m5.xlarge"},
        {"InstanceType": "m5.2xlarge", "WeightedCapacity": "2"},
        {"InstanceRequirements": {}},
    ]
    description = {
        **dict.fromkeys(("DesiredCapacity", "MinSize", "MaxSize"), 0),
        "AutoScalingGroupName": "g",
        "DesiredCapacityType": unit,
        "MixedInstancesPolicy": {"LaunchTemplate": {"Overrides": overrides}},
        "Instances": [{"InstanceId": "i-1", "LifecycleState": "InService", **instance}],
    }
    lookups = Lookups(Session(REGION, moto.door.url), Reads(), time.monotonic)
    assert lookups.load_types(type_names_of(description, lookups)) is None
    assert to_group(description, lookups, {}, {}).fulfilled == weight


@pytest.mark.parametrize(
    ("lifecycle", "states"),
    [
        (Lifecycle.PENDING, "Pending Pending:Wait"),
        (Lifecycle.RUNNING, "InService ReplacingRootVolume Invented"),
        (Lifecycle.TERMINATING, "Terminating Terminating:Wait Terminating:Retained Terminated"),
        (Lifecycle.ASIDE, "Standby EnteringStandby Detaching Detached Warmed:Pending Warmed:Running"),
    ],
)
def test_lifecycle_states(lifecycle, states):
    assert set(map(lifecycle_of, states.split())) == {lifecycle}


def test_a_key_file_is_used_and_never_quoted(moto, tmp_path):
    keys = tmp_path / "keys.json"
    keys.write_text('{"accessKeyId": "from-file", "secretAccessKey": "hunter2"}')
    url = Session(REGION, moto.door.url + "/{svc}", keys).client("ec2").generate_presigned_url("describe_tags")
    assert url.startswith(f"{moto.door.url}/ec2")
    assert "from-file" in url
    keys.write_text('{"secretAccessKey": "hunter2"')
    with pytest.raises(ConfigError, match="must be JSON") as raised:
        cloud(moto, access_key_file=keys).groups()
    assert "hunter2" not in str(raised.value)
