"""`simulate` with pools that decide together."""

import json

import pytest

from clusterman.core.metrics import MetricType, Sample, pool_key
from clusterman.core.record import PoolId
from clusterman.traces.metrics_file import write_metrics
from tests.support.in_process import run

START = 1_767_225_600
POOLS = {
    "spot": {"pool_priority": 1, "scaling_limits": {"max_capacity": 2}, "cpus": 4, "price": 0.1},
    "large": {"cpus": 8, "price": 1},
}


@pytest.fixture
def cluster(tmp_path):
    def cluster(**service):
        (tmp_path / "clusterman.yaml").write_text(json.dumps({"clusters": {"prod": {"aws_region": "x"}}, **service}))
        return "--cluster", "prod", "--env-config-path", tmp_path / "clusterman.yaml"

    (tmp_path / "prod").mkdir()
    for name, given in POOLS.items():
        keys = dict(given)
        group = {"name": "nodes", "cpus": keys.pop("cpus"), "price": keys.pop("price"), "join_seconds": 60}
        keys |= {"resource_groups": [{"asg": {"name": name}}], "simulation": {"groups": [group]}}
        keys |= {"autoscaling": {"setpoint": 1}, "autoscale_signal": {"parameters": {"pending_pods_multiplier": 1}}}
        (tmp_path / f"prod/{name}.kubernetes").write_text(json.dumps(keys))
    return cluster


@pytest.fixture
def pods(tmp_path):
    """One from the start, three that follow, and one that only a large node holds."""
    rows = [(0, 3), (600, 3), (600, 3), (600, 3), (1200, 7)]
    lines = [f"{START + arrival},{3600 - arrival},{cpus}" for arrival, cpus in rows]
    (tmp_path / "pods.csv").write_text("\n".join(["arrival,duration,cpus", *lines]))
    return "--pods", tmp_path / "pods.csv"


@pytest.fixture
def recorded(tmp_path):
    """Each pool asks for 8 cpus, and the large one later for 24."""
    samples = [
        Sample(MetricType.SYSTEM, pool_key("cpus_allocated", PoolId("prod", name)), START + seconds, cpus)
        for name in POOLS
        for seconds in range(0, 3601, 60)
        for cpus in [24 if name == "large" and seconds >= 1800 else 8]
    ]
    write_metrics(tmp_path / "metrics.json.gz", samples)
    return "--metrics-data-files", tmp_path / "metrics.json.gz"


def simulate(*arguments):
    result = run("simulate", "--json", *arguments)
    assert result.exception is None
    return json.loads(result.stdout)


def most_nodes(summary):
    return {group["name"]: group["most_nodes"] for group in summary["groups"]}


def test_each_pod_of_a_trace_is_bought_for_once(cluster, pods, tmp_path):
    summary = simulate(*cluster(), "--all-pools", *pods, "--report", tmp_path / "report.html")
    assert most_nodes(summary) == {"large/nodes": 2, "spot/nodes": 2}
    assert summary["launches"] == 3
    assert "spot/nodes" in (tmp_path / "report.html").read_text()


def test_pool_files_need_no_cluster(cluster, pods, tmp_path):
    files = [part for name in POOLS for part in ("--pool-config", tmp_path / f"prod/{name}.kubernetes")]
    assert most_nodes(simulate("--all-pools", *pods, *files)) == {"large/nodes": 2, "spot/nodes": 2}


def test_with_recorded_demand_each_pool_keeps_its_own(cluster, recorded):
    summary = simulate(*cluster(), "--pool", "spot", "--pool", "large", *recorded)
    assert most_nodes(summary) == {"large/nodes": 3, "spot/nodes": 2}
    assert summary["unmet_share"] < 0.03


def test_a_limit_for_the_cluster_leaves_demand_unmet(cluster, recorded):
    summary = simulate(*cluster(cluster_limits={"max_cpus": 24}), "--all-pools", *recorded)
    assert most_nodes(summary) == {"large/nodes": 2, "spot/nodes": 2}
    assert summary["unmet_share"] == pytest.approx(1 / 6, abs=0.02)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (("simulate", "--all-pools", "--demand", "demand.csv"), "one pool's totals"),
        (("simulate", "--pool", "a", "--pool", "b", "--pods", "pods.csv"), "several pools need --cluster"),
        (("tune", "--all-pools", "--pods", "pods.csv"), "settings of one pool"),
    ],
)
def test_what_cannot_be_shared_is_refused(arguments, complaint):
    assert complaint in str(run(*arguments).exception)
