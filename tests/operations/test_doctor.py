"""The checks of AWS, against moto. acceptance/test_operating.py covers the other checks."""

import json
from pathlib import Path

import pytest

from clusterman.aws import write_tag
from clusterman.config.loading import load_settings
from clusterman.operations.doctor import examine
from clusterman.simulator.world import World
from clusterman.wiring.adapters import Adapters
from tests.support.lab.aws import REGION
from tests.support.lab.eks import add_node_group

TAG = {"clusterman": "enabled"}


@pytest.fixture
def findings(moto, tmp_path):
    def findings(*groups, check="IAM tag", **keys):
        cluster = {"aws_region": REGION, "mesos_master_fqdn": "127.0.0.1"}
        service = {"clusters": {"prod": cluster}, "aws": {"endpoint_url": moto.door.url}}
        (tmp_path / "prod").mkdir(exist_ok=True)
        (tmp_path / "prod/web.mesos").write_text(json.dumps({"resource_groups": groups, **keys}))
        (tmp_path / "clusterman.yaml").write_text(json.dumps(service))
        pool = Adapters(load_settings(tmp_path / "clusterman.yaml", "prod", "web"), scheduler=World().cluster)
        return [finding for finding in examine(pool, None) if finding.check == check]

    return findings


def test_the_tag_is_the_one_that_the_policy_requires():
    policy = json.loads((Path(__file__).parents[2] / "deploy/iam-policy.json").read_text())
    (writes,) = [each for each in policy["Statement"] if "autoscaling:SetDesiredCapacity" in each["Action"]]
    assert writes["Condition"] == {"StringEquals": {f"aws:ResourceTag/{write_tag.KEY}": write_tag.VALUE}}


def test_each_group_without_the_tag_is_named(moto, findings):
    groups = {"good": TAG, "capital-key": {"Clusterman": "enabled"}, "none": {}, "wrong": {"clusterman": "Enabled"}}
    for name, tags in groups.items():
        moto.add_group(name, tags=tags)
    (found,) = findings({"asg": {"names": list(groups)}})
    assert found.message.startswith("none, wrong have no tag")
    assert found.level == "warn"
    assert found.cure.startswith("for group in none wrong; do aws autoscaling create-or-update-tags --tags")
    assert "create-or-update-tags --tags ResourceId=none," in findings({"asg": {"name": "none"}})[0].cure
    assert [finding.level for finding in findings({"asg": {"name": "good"}})] == ["ok"]
    assert moto.door.writes() == []


def test_a_fleet_and_its_instances_each_need_it(moto, findings):
    own = moto.add_spot_fleet(1, tags=TAG, tags_on="spot-fleet-request")
    (finding,) = findings({"sfr": {"id": own}})
    assert finding.message.startswith("fleet instances i-")
    on_instances = moto.add_spot_fleet(1, tags=TAG)
    (finding,) = findings({"sfr": {"id": on_instances}})
    assert finding.message.startswith(f"{on_instances} has no tag clusterman=enabled")


@pytest.mark.parametrize(("limits", "level"), [({}, "ok"), ({"max_hourly_cost": 5}, "warn")])
def test_an_estimated_price_is_explained_and_is_a_warning_if_a_limit_needs_it(moto, findings, limits, level):
    moto.add_group("g", 1)
    moto.door.spoil["GetProducts"] = lambda call: (400, '{"__type": "AccessDeniedException", "Message": "no"}')
    (finding,) = findings({"asg": {"name": "g"}}, check="prices", scaling_limits=limits)
    assert finding.message.startswith("the prices of m5.xlarge are estimated from us-east-1 list prices of May 2026")
    assert "AccessDeniedException" in finding.message
    assert finding.level == level


def test_the_policy_fits_every_partition():
    assert "arn:aws" not in (Path(__file__).parents[2] / "deploy/iam-policy.json").read_text()


@pytest.mark.parametrize("check", ["AZRebalance", "scale-in protection"])
def test_a_managed_node_group_gets_no_advice_that_would_break_its_upgrades(moto, findings, check):
    add_node_group(moto, "a", 1, AvailabilityZones=[REGION + "a", REGION + "b"])
    assert findings({"eks": {"cluster": "lab"}}, check=check) == []


def test_it_is_told_to_resume_azrebalance_and_to_allow_describing_it(moto, findings):
    add_node_group(moto, "a", AvailabilityZones=[REGION + "a", REGION + "b"])
    moto.autoscaling.suspend_processes(AutoScalingGroupName="eks-a", ScalingProcesses=["AZRebalance"])
    moto.door.spoil["DescribeNodegroup"] = lambda call: (403, '{"__type": "AccessDeniedException"}')
    denied, suspended = findings({"eks": {"cluster": "lab"}}, check="managed node groups")
    assert "eks:DescribeNodegroup" in denied.cure
    assert "resume-processes" in suspended.cure
