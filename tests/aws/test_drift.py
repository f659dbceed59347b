import time

import pytest

from clusterman import PoolId
from clusterman.aws.cloud import AwsCloud
from clusterman.aws.drift import with_drift
from clusterman.aws.launch_templates import LaunchSource, read_launch_settings
from clusterman.aws.session import Session
from clusterman.core.discovery import DirectSpec, GroupSelector
from clusterman.core.groups import Instance
from clusterman.core.offerings import Launch
from tests.aws.test_auto_scaling import reply
from tests.support.lab.aws import REGION, ec2_error_reply
from tests.support.lab.eks import LINUX, OTHER_LINUX, new_version
from tests.support.staged_aws import RefusedError, StagedAws

NAMED = GroupSelector(names=("g",))


def cloud_of(moto, selector=NAMED, **clocks):
    return AwsCloud(Session(REGION, moto.door.url), PoolId("lab", "default"), [selector], {}, **clocks)


def drift(cloud):
    return cloud.groups()[0].instances[0].drift


def use(moto, version):
    template = {"LaunchTemplateName": "g-template", "Version": version}
    moto.autoscaling.update_auto_scaling_group(AutoScalingGroupName="g", LaunchTemplate=template)


def test_a_current_instance_has_its_image_and_no_drift(moto):
    moto.add_group("g", 1)
    (instance,) = cloud_of(moto).groups()[0].instances
    assert instance.image == LINUX
    assert instance.drift is None


@pytest.mark.parametrize(
    ("version", "default", "drifted"),
    [
        ("$Latest", False, True),
        ("$Default", False, False),
        ("$Default", True, True),
        ("1", True, False),
        ("2", False, True),
    ],
)
def test_an_instance_drifts_when_its_group_would_use_another_version(moto, version, default, drifted):
    moto.add_group("g", 1)
    new_version(moto, "g", default)
    use(moto, version)
    assert (drift(cloud_of(moto)) or "").endswith("version 2") is drifted


def test_a_running_process_sees_a_new_image_within_a_minute(moto):
    moto.add_group("g", 1)
    skipped = 0
    cloud = cloud_of(moto, elapsed=lambda: skipped)
    assert drift(cloud) is None
    new_version(moto, "g", ImageId=OTHER_LINUX)
    skipped = 61
    assert drift(cloud) == f"it runs {LINUX}, and its group now launches {OTHER_LINUX}"


def test_an_instance_that_is_newer_than_what_we_know_has_not_drifted():
    assert with_drift(Instance("i", launched=11, image="ami-new"), "ami-old", "", known_at=10).drift is None


def test_a_template_that_cannot_be_read_shows_no_drift_and_is_no_doubt(moto):
    moto.add_group("g", 1)
    new_version(moto, "g")
    moto.door.spoil["DescribeLaunchTemplateVersions"] = lambda call: ec2_error_reply("UnauthorizedOperation", 403)
    (group,) = cloud_of(moto).groups()
    assert group.instances[0].drift is None
    assert group.doubt is None


def test_a_group_with_drift_is_watched_for_an_instance_refresh(moto):
    moto.add_group("g", 1)
    running = "<InstanceRefreshes><member><Status>InProgress</Status></member></InstanceRefreshes>"
    moto.door.spoil["DescribeInstanceRefreshes"] = lambda call: reply("DescribeInstanceRefreshes", running)
    new_version(moto, "g")
    assert cloud_of(moto).groups()[0].upgrading == "an instance refresh is running in g"


@pytest.mark.parametrize(("allowed", "image"), [(True, "ami-1"), (False, "")])
def test_an_image_in_a_parameter_is_resolved_if_that_is_allowed(allowed, image):
    def versions(**request):
        if request.get("ResolveAlias") and not allowed:
            raise RefusedError("UnauthorizedOperation")
        data = {"ImageId": "ami-1" if request.get("ResolveAlias") else "resolve:ssm:/golden"}
        return {
            "LaunchTemplateVersions": [{"LaunchTemplateId": "lt-1", "VersionNumber": 3, "LaunchTemplateData": data}]
        }

    aws = StagedAws(describe_launch_template_versions=versions)
    ((_, settings),) = read_launch_settings(aws, [LaunchSource("LaunchTemplateId", "lt-1", "3")])
    assert settings.image == image
    assert settings.template == "lt-1 version 3"
    assert settings.follows_parameter


def test_an_instance_of_a_direct_group_drifts_too(moto):
    moto.add_group("g")
    subnet = moto.ec2.describe_subnets()["Subnets"][0]["SubnetId"]
    spec = DirectSpec(launch_template="g-template", subnets=(subnet,), instance_types=("m5.xlarge",))
    selector = GroupSelector(kind="ec2", direct=spec)
    cloud = cloud_of(moto, selector)
    cloud.launch(Launch(token="t", group=spec.id, count=1, choices=cloud.groups()[0].offerings[:1]))
    assert drift(cloud_of(moto, selector, now=lambda: time.time() + 1)) is None
    new_version(moto, "g", ImageId=OTHER_LINUX)
    assert OTHER_LINUX in drift(cloud_of(moto, selector, now=lambda: time.time() + 1))
