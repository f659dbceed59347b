"""`plan --from` with pools that decide together."""

import json

import pytest

from tests.cli.commands.test_plan import assumed, listed, node, pod, targets_of
from tests.support.in_process import records, run
from tests.support.shared import POOL

EXACT = ("--set", "autoscaling.setpoint=1", "--set", "autoscale_signal.parameters=[{pending_pods_multiplier: 1}]")
FULL = [part for name in "abc" for part in (node(name, labels={POOL: name}), pod(f"on-{name}", "3", name))]


@pytest.fixture
def plan(tmp_path):
    def plan(*arguments, cpu="3"):
        (tmp_path / "saved").write_text(listed(*FULL, pod("waits", cpu)))
        return run("plan", "--from", tmp_path / "saved", "--json", *EXACT, *arguments)

    return plan


@pytest.fixture
def cluster(tmp_path):
    (tmp_path / "clusterman.yaml").write_text("clusters: {prod: {aws_region: us-west-2}}")
    (tmp_path / "prod").mkdir()
    for name, priority in {"a": 0, "b": 5, "empty": 9}.items():
        keys = {"resource_groups": [{"asg": {"name": name}}], "pool_priority": priority}
        (tmp_path / f"prod/{name}.kubernetes").write_text(json.dumps(keys))
    return "--cluster", "prod", "--env-config-path", tmp_path / "clusterman.yaml"


def sizes(result):
    return {pool: sum(groups.values()) for pool, groups in targets_of(result).items()}


def test_with_all_pools_one_grows(plan):
    assert sizes(plan("--all-pools")) == {"a": 2, "b": 1, "c": 1}


def test_only_the_named_pools_take_part(plan):
    assert sizes(plan("--pool", "b", "--pool", "c")) == {"b": 2, "c": 1}


def test_without_a_flag_each_pool_decides_alone_and_says_so(plan):
    result = plan()
    assert sizes(result) == {"a": 2, "b": 2, "c": 2}
    assert "with --all-pools only one does" in assumed(records(result)[0])


def test_each_pool_has_its_own_file(plan, cluster):
    result = plan("--all-pools", *cluster)
    assert sizes(result) == {"a": 1, "b": 2}
    assert "the files hold no node of empty" in assumed(records(result)[0])


def test_a_pod_that_no_pool_can_run_is_reported_once_with_every_reason(plan):
    reports = [report for record in records(plan("--all-pools", cpu="9")) for report in record["pending"]]
    assert [[each["pool"] for each in report["pools"]] for report in reports] == [["a", "b", "c"]]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [(("--all-pools", "--pool", "a"), "contradict"), (("--pool", "a", "--pool", "d"), "the files have no pool d")],
)
def test_a_wrong_choice_of_pools_is_refused(plan, arguments, complaint):
    assert complaint in str(plan(*arguments).exception)
