import json

import pytest

from clusterman import ConfigError
from clusterman.config.loading import load_settings
from clusterman.core.discovery import DirectSpec
from clusterman.core.offerings import Market
from clusterman.core.resources import AMD_GPU, CPU, MEMORY, NVIDIA_GPU

ENTRY = {"launch_template": "nodes", "subnets": ["subnet-0a"]}


@pytest.fixture
def load(tmp_path):
    def load(*entries):
        (tmp_path / "prod").mkdir(exist_ok=True)
        (tmp_path / "clusterman.yaml").write_text("clusters: {prod: {aws_region: eu-north-1}}")
        groups = [{"ec2": entry} for entry in entries]
        (tmp_path / "prod/web.kubernetes").write_text(json.dumps({"resource_groups": groups}))
        return [selector.direct for selector in load_settings(tmp_path / "clusterman.yaml", "prod", "web").aws.groups]

    return load


def test_like_group_is_enough_and_launches_only_on_demand(load):
    assert load({"like_group": "web"}) == [DirectSpec(like_group="web", markets=(Market.ON_DEMAND,))]


def test_limits_are_in_the_units_of_pods(load):
    (spec,) = load({**ENTRY, "limits": {"cpus": 100, "memory": "1.5Ti", "gpus": 0}})
    assert spec.limits == {CPU: 100_000, MEMORY: 3 * 2**39, NVIDIA_GPU: 0, AMD_GPU: 0}


def test_the_version_may_be_a_number(load):
    assert load({**ENTRY, "launch_template_version": 7})[0].version == "7"


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"like_group": "web"}, "exactly one of launch_template and like_group"),
        ({"subnets": []}, "needs subnets"),
        ({"subnets": ["us-west-2a"]}, "is not a subnet id"),
        ({"launch_template": "nodes:3"}, "put a version in launch_template_version"),
        ({"launch_template_version": "latest"}, r"a number, \$Latest or \$Default"),
        ({"launch_template_version": 0}, r"a number, \$Latest or \$Default"),
        ({"instance_types": []}, "is empty"),
        ({"instance_types": ["c6a"]}, r"write c6a\.\*"),
        ({"instance_types": ["M6A.large"]}, "write m6a.large"),
        ({"instance_types": ["!t3.*"]}, "exclude_instance_types"),
        ({"instance_types": ["c6a.*, m6a.*"]}, "one in each item"),
        ({"markets": []}, "markets"),
        ({"markets": ["ondemand"]}, "on-demand"),
        ({"tags": {"clusterman:pool": "other"}}, "reserved"),
        ({"tags": {str(n): "" for n in range(41)}}, "the most is 40"),
        ({"limits": {"memory": "4000"}}, "a size with a unit"),
        ({"limits": {"memory": 4000}}, "a size with a unit"),
        ({"limits": {"cpu": 4}}, "cpus"),
        ({"name": "a*"}, "letters, digits"),
    ],
)
def test_a_bad_entry_names_the_cause(load, change, words):
    with pytest.raises(ConfigError, match=words):
        load({**ENTRY, **change})


def test_two_entries_need_different_names(load):
    with pytest.raises(ConfigError, match="2 ec2 entries are named default"):
        load(ENTRY, ENTRY)
