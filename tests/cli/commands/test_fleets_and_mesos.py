"""The operator's commands on pools that are not Auto Scaling groups under Kubernetes."""

import pytest
from msgspec import structs

from tests.support.builders import *
from tests.support.in_process import Site, records, run

FLEET = "sfr-01234567-89ab-cdef-0123-456789abcdef"


def concerns(findings):
    return [(finding["check"], finding["cure"]) for finding in findings if finding["level"] != "ok"]


@pytest.fixture
def site(tmp_path):
    """Mesos agents in a Spot Fleet."""
    site = Site(tmp_path, 2, scheduler="mesos", name=FLEET)
    site.configure(resource_groups=[{"sfr": {"id": FLEET}}])
    for name in nodes(site.world):
        site.world.cluster.change(name, instance_id=None)
    return site


def test_doctor_checks_only_what_applies_to_the_pool(site):
    findings = records(site("doctor", "--json"))
    assert {finding["check"] for finding in findings} == {
        "config",
        "store",
        "cluster",
        "groups",
        "signals",
        "nodes",
        "claims",
    }
    assert concerns(findings) == [("groups", "set scaling_limits.max_capacity")]
    site.world.cluster.remove_node("node-001")
    assert "mesos_master_fqdn" in dict(concerns(records(site("doctor", "--json"))))["nodes"]


def test_doctor_fails_if_a_fact_about_a_group_cannot_be_read(site, monkeypatch):
    groups = tuple(structs.replace(group, doubt="DescribeTags is denied") for group in site.world.cloud.groups())
    monkeypatch.setattr(site.world.cloud, "groups", lambda: groups)
    result = site("doctor")
    assert "DescribeTags is denied" in result.stdout
    assert result.exit_code == 1


def test_in_a_mixed_pool_only_the_auto_scaling_group_needs_protection(site):
    site.world.add_group("a", 1, allocatable=size())
    site.configure(resource_groups=[{"sfr": {"id": FLEET}}, {"asg": {"name": "a"}}])
    hints = [cure for check, cure in concerns(records(site("doctor", "--json"))) if check == "scale-in protection"]
    assert [cure.split()[4] for cure in hints] == ["a"]


def test_max_is_refused_if_there_is_no_maximum(site):
    assert "a fleet has no maximum" in site("manage", "--target-capacity", "max", "--yes").error
    assert desired(site.world) == [2]
    site.configure(resource_groups=[{"sfr": {"id": FLEET}}], scaling_limits={"max_capacity": 5})
    assert site("manage", "--target-capacity", "max", "--yes").exit_code == 0
    assert desired(site.world) == [5]


def test_a_task_is_named_by_its_framework(site):
    site.world.cluster.bind(make_pod("web.1", namespace="marathon"), "node-001")
    assert "is bound to node-001" in site("why", "pod/marathon/web.1").stdout
    assert "the tasks are marathon/web.1" in site("why", "pod/web.1").error


def test_a_snapshot_keeps_its_scheduler(site, tmp_path):
    site("snapshot", "-o", tmp_path / "s.json")
    (record,) = records(run("plan", "--from", tmp_path / "s.json", "--json", "--set", "scaling_limits.min_capacity=1"))
    assert record["scheduler"] == "mesos"
    assert record["applied_target"] == 1
