"""The check of direct groups, against moto."""

import json
import time

import pytest

from clusterman.config.loading import load_settings
from clusterman.operations.doctor import examine
from clusterman.simulator.world import World
from clusterman.wiring.adapters import Adapters
from tests.support.lab.aws import REGION, direct_instances, ec2_error_reply

JOINS = {"UserData": "am9pbg==", "IamInstanceProfile": {"Name": "nodes"}}


@pytest.fixture
def findings(moto, tmp_path):
    def findings(entry):
        cluster = {"aws_region": REGION, "mesos_master_fqdn": "127.0.0.1"}
        service = {"clusters": {"prod": cluster}, "aws": {"endpoint_url": moto.door.url}}
        (tmp_path / "prod").mkdir(exist_ok=True)
        for name in ("web", "batch"):
            pool = {"resource_groups": [{"ec2": entry}], "on_demand_prices": {"m5.large": 0.096}}
            (tmp_path / f"prod/{name}.mesos").write_text(json.dumps(pool))
        (tmp_path / "clusterman.yaml").write_text(json.dumps(service))
        pool = Adapters(load_settings(tmp_path / "clusterman.yaml", "prod", "web"), scheduler=World().cluster)
        checks = ("groups", "IAM tag", "direct launch", "claims")
        return [each for each in examine(pool, None) if each.check in checks and each.level != "ok"]

    return findings


def test_a_sound_entry_passes_beside_another_pool_and_launches_nothing(moto, findings, caplog):
    assert findings({**moto.add_launch_template(**JOINS), "instance_types": ["m5.large"], "limits": {"cpus": 8}}) == []
    assert moto.door.writes() == ["CreateFleet"]
    assert direct_instances(moto.ec2) == []
    assert "could not list the capacity reservations" not in caplog.text  # moto lacks the call


def test_each_mistake_is_named_with_a_hint(moto, findings):
    entry = moto.add_launch_template(InstanceMarketOptions={"MarketType": "spot"})
    entry |= {"subnets": [*entry["subnets"], "subnet-0"], "instance_types": ["m5.large", "m6g.large", "m5.lage"]}
    moto.door.spoil["CreateFleet"] = lambda parameters: ec2_error_reply("UnauthorizedOperation", 403)
    found = findings(entry)
    expected = [
        "there is no subnet subnet-0",
        "sets InstanceMarketOptions",
        "has no instance profile",
        "has no user data",
        "matches m6g.large",
        "nothing limits its size",
        "with UnauthorizedOperation",
    ]
    assert [words for finding, words in zip(found, expected, strict=True) if words not in finding.message] == []
    assert [finding.level for finding in found] == ["warn"] * 6 + ["fail"]
    assert all(finding.cure for finding in found)


def test_a_missing_template_fails_once(moto, findings):
    (finding,) = findings({**moto.add_launch_template(), "launch_template": "typo", "instance_types": ["m5.large"]})
    assert finding.level == "fail"
    assert "launch template typo" in finding.message


def test_it_waits_for_a_slow_listing_of_the_types(moto, findings, monkeypatch):
    monkeypatch.setattr("clusterman.aws.catalogue.WAIT_SECONDS", 0)
    moto.door.spoil["DescribeInstanceTypes"] = lambda call: time.sleep(0.5)
    assert findings({**moto.add_launch_template(**JOINS), "instance_types": ["m5.large"], "limits": {"cpus": 8}}) == []
