"""Launch templates, borrowed groups and subnets, on moto."""

import pytest

from clusterman.aws.descriptions import NODE_TEMPLATE
from clusterman.aws.direct.launch_setup import SetupError, read_setup
from clusterman.aws.session import Session
from clusterman.core.discovery import DirectSpec
from tests.support.lab.aws import REGION


def test_a_borrowed_group_gives_its_template_subnets_and_the_tags_that_hold_for_any_type(moto):
    subnets = moto.add_launch_template(architecture="arm64", InstanceType="m6g.large")["subnets"][:2]
    propagated = {"team": "web", "eks:nodegroup-name": "web", "clusterman:is_stale": "True"}
    hints = {"label/tier": "web", "label/topology.kubernetes.io/zone": "a", "resources/cpu": "2"}
    kept = {"private": "yes"} | {NODE_TEMPLATE + key: value for key, value in hints.items()}
    moto.autoscaling.create_auto_scaling_group(
        AutoScalingGroupName="web",
        MinSize=0,
        MaxSize=1,
        LaunchTemplate={"LaunchTemplateName": "nodes", "Version": "1"},
        VPCZoneIdentifier=",".join(subnets),
        Tags=[{"Key": k, "Value": v, "PropagateAtLaunch": k in propagated} for k, v in (propagated | kept).items()],
    )
    session = Session(REGION, moto.door.url)
    setup = read_setup(session, DirectSpec(like_group="web"))
    assert (setup.name, setup.version, setup.architecture) == ("nodes", 1, "arm64")
    assert setup.subnets == {f"{REGION}a": subnets[0], f"{REGION}b": subnets[1]}
    assert setup.tags == {"team": "web"}
    assert setup.hints == {f"{NODE_TEMPLATE}label/tier": "web"}

    for spec, words in (
        (DirectSpec(like_group="typo"), "there is no Auto Scaling group typo"),
        (DirectSpec(launch_template="typo", subnets=tuple(subnets)), "of launch template typo"),
        (DirectSpec(launch_template="nodes", subnets=("subnet-0",)), "there is no subnet subnet-0"),
    ):
        with pytest.raises(SetupError, match=words):
            read_setup(session, spec)
