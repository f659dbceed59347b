"""Runs `simulate`, `tune` and `generate-data` on files."""

import csv
import json
import random
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from benchmarks import setpoint_baseline as baseline
from benchmarks.hard_traces import noisy_cluster
from clusterman.core.wording import moment
from tests.support.public_data import public_file

ROOT = Path(__file__).parents[1]
DEMAND = ("--demand", ROOT / "examples/demand.csv", "--end-time", "2026-03-03T12:00:00Z")
POOL = ("--env-config-path", ROOT / "examples/clusterman.yaml", "--cluster", "prod", "--pool", "web")
ONE_FOR_ONE = ("--set", "autoscale_signal.parameters.pending_pods_multiplier=1")


def clusterman(*arguments, status=0):
    result = subprocess.run(
        [sys.executable, "-m", "clusterman", *map(str, arguments)], capture_output=True, text=True, check=False
    )
    assert result.returncode == status, result.stderr
    assert "Traceback" not in result.stderr, result.stderr
    return result


def simulate(*arguments):
    return json.loads(clusterman("simulate", "--json", *arguments).stdout)


def test_the_same_seed_gives_the_same_bytes(tmp_path):
    def outputs(seed):
        files = ("--timeline", tmp_path / "t.csv", "--report", tmp_path / "r.html")
        printed = clusterman(
            "simulate", *DEMAND, "--pool-config", ROOT / "examples/pools/spot.yaml", "--seed", seed, *files
        )
        return printed.stdout, (tmp_path / "t.csv").read_text(), (tmp_path / "r.html").read_text()

    first = outputs(1)
    assert first == outputs(1) != outputs(2)
    rows = list(csv.DictReader(first[1].splitlines()))
    assert len(rows) == 36 * 60 + 1
    assert rows[1]["timestamp"] == "2026-03-02T00:01:00Z"
    assert rows[1]["target"].isdecimal()


def test_the_example_demand_is_what_its_design_generates_and_metrics_survive_import_and_export(tmp_path):
    for name in ("demand.csv", "made.json.gz"):
        clusterman("generate-data", "-i", ROOT / "examples/design.yaml", "-o", tmp_path / name, "--seed", 1)
    assert (tmp_path / "demand.csv").read_text() == (ROOT / "examples/demand.csv").read_text()

    clusterman("metrics", "import", tmp_path / "made.json.gz", *POOL)
    clusterman("metrics", "put", "depth", "-12.5", *POOL)
    listed = [json.loads(line) for line in clusterman("metrics", "list", "--json", *POOL).stdout.splitlines()]
    assert [(entry["key"][:14], entry["points"]) for entry in listed] == [("cpus_allocated", 2016), ("web,depth", 1)]
    clusterman("metrics", "export", "-o", tmp_path / "out.json.gz", *POOL)
    common = ("--node", "cpus=32", "--start-time", "2026-03-02", "--end-time", "2026-03-02T06:00:00Z")
    config = ("--pool-config", ROOT / "examples/clusters/prod/web.kubernetes")
    files = (tmp_path / "made.json.gz", tmp_path / "out.json.gz")
    assert simulate(*POOL, *common) == simulate("--metrics-data-files", *files, *config, *common)


def test_tune_prints_settings_that_meet_the_goal_where_it_searched():
    arguments = (
        *DEMAND,
        "--node",
        "cpus=32",
        "--set",
        "autoscaling.setpoint=0.4",
        "--set",
        "autoscale_signal.period_minutes=5",
    )
    printed = clusterman("tune", *arguments, "--max-unmet", "0.5%").stdout
    assert "less than today's settings cost" in printed
    chosen = yaml.safe_load(printed[printed.index("autoscaling:") :])
    settings = (f"{section}.{key}={value}" for section, values in chosen.items() for key, value in values.items())
    overrides = [word for setting in settings for word in ("--set", setting)]
    assert chosen["autoscaling"]["setpoint"] > 0.6
    searched = ["2026-03-03T00:00:00Z" if word == "2026-03-03T12:00:00Z" else word for word in arguments]
    assert simulate(*searched, *overrides)["unmet_share"] <= 0.005
    unreachable_goal = clusterman("tune", *arguments, "--set", "scaling_limits.max_capacity=3", status=1).stdout
    assert "Nothing tried" in unreachable_goal
    assert "autoscaling:" not in unreachable_goal


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((), "no demand to simulate"),
        (DEMAND, "pass --node"),
        ((*DEMAND, "--node", "cpu=8"), "did you mean cpus?"),
        ((*DEMAND, "--node", "gpus=1"), "the nodes have none"),
        ((*DEMAND, "--node", "cpus=8", "--start-time", "2030-01-01"), "the samples run from 2026-03-02"),
        ((*DEMAND, "--node", "cpus=8", "--timeline", "/no/such/t.csv"), "folder that exists"),
        ((*DEMAND, "--node", "cpus=8", "--set", "autoscale_signal.period_minutes=0.0001"), "over the limit"),
        ((*DEMAND, "--node", "cpus=8", "--report", DEMAND[1]), "also an input"),
        ((*DEMAND, "--node", "cpus=8,direct_group=a,weight=2"), "remove its weight"),
        ((*DEMAND, "--node", "cpus=8,direct_group=a", "--node", "cpus=4,name=a"), "name of another group"),
        ((*DEMAND, "--node", "cpus=8,direct_group=a", "--node", "cpus=4,direct_group=a,priority=1"), "same priority"),
        ((*POOL, "--node", "cpus=8"), "has no cpus_allocated"),
    ],
)
def test_missing_inputs_are_named(arguments, words):
    assert words in clusterman("simulate", *arguments, status=2).stderr


def test_a_monitoring_export_in_bytes_is_refused_until_options_say_what_it_is(tmp_path):
    (tmp_path / "d.csv").write_text("timestamp,value\n2026-03-13 12:00,224e9\n2026-03-13 13:00,224e9\n")
    arguments = "--demand", tmp_path / "d.csv", "--node", "cpus=8,mem=32000", "--column", "mem=value"
    assert "--unit mem=bytes" in clusterman("simulate", *arguments, status=2).stderr
    assert simulate(*arguments, "--unit", "mem=Bytes")["node_hours"] == 10


def test_tune_refuses_five_minutes_of_history():
    result = clusterman("tune", *DEMAND, "--node", "cpus=8", "--start-time", "2026-03-03T11:55:00Z", status=2)
    assert "covers 5 min, which is too short to say" in " ".join(result.stderr.split())


def test_an_independent_model_agrees(tmp_path, monkeypatch):
    monkeypatch.setattr(baseline, "DAYS_NOT_SCORED", 0)
    demand, timeline = tmp_path / "d.csv", tmp_path / "t.csv"
    values = noisy_cluster(random.Random(1))[:1441]
    demand.write_text("timestamp,cpus\n" + "".join(f"{moment(60 * n)},{v / 4:.1f}\n" for n, v in enumerate(values)))
    settings = ("--set", "scaling_limits.max_weight_to_remove=100000", "--set", "autoscaling.setpoint=0.9")
    ours = simulate("--demand", demand, "--node", "cpus=8", *ONE_FOR_ONE, *settings, "--timeline", timeline)
    minutes, cpus = baseline.minute_series(demand, "cpus")
    targets = [int(target) for target in baseline.minute_series(timeline, "target", minutes)[1]]
    expected = ours["bought_per_demand"] - 1 + ours["unmet_share"], ours["unmet_share"]
    assert ours["unmet_share"] > 0
    for theirs in (targets, baseline.setpoint_targets(cpus, 0.9, 0.1)):
        assert baseline.play(cpus, theirs)[:2] == pytest.approx(expected, rel=0.01)


def test_the_public_pod_trace_and_spot_prices_replay(tmp_path):
    history = public_file("spot/m5_large_us-east-1_spot_history.json")
    changes = [c for c in json.loads(history.read_text())["SpotPriceHistory"] if c["AvailabilityZone"] == "us-east-1a"]
    times, prices = sorted(c["Timestamp"] for c in changes), [float(c["SpotPrice"]) for c in changes]
    (tmp_path / "d.csv").write_text(f"time,cpus\n{times[0]},14\n{times[-1]},14\n")
    node = f"cpus=2,spot_prices={history}"
    hourly = ("--demand", tmp_path / "d.csv", "--set", "autoscale_signal.period_minutes=60")
    assert "m5.large in us-east-1a" in clusterman("simulate", *hourly, "--node", node, status=2).stderr
    priced = simulate(*hourly, "--node", f"{node},zone=us-east-1a")
    assert min(prices) < priced["cost"] / priced["node_hours"] < max(prices)

    day = ("--start-time", "1970-05-10", "--end-time", "1970-05-11")
    pods = simulate(
        "--pods", public_file("pods/openb_pod_list_default.csv"), "--node", "cpus=96,mem=412000,gpus=8", *day
    )
    assert pods["lower_bound_node_hours"] < pods["node_hours"]
    assert 0 == pods["median_wait_seconds"] <= pods["p99_wait_seconds"] <= 360


def test_the_consolidating_example_replaces_the_node_that_a_large_job_left(tmp_path):
    (tmp_path / "pods.csv").write_text("arrival,duration,cpus,mem\n0,1800,30,250000\n600,21600,1,2000\n")
    arguments = ("--pods", tmp_path / "pods.csv", "--pool-config", ROOT / "examples/pools/consolidating.yaml")
    result = simulate(*arguments)
    assert result["replacements"] == 1
    assert result["evictions"] == 1
    assert result["cost"] < simulate(*arguments, "--set", "consolidation.enabled=false")["cost"] / 2


def test_a_note_says_that_totals_are_not_consolidated():
    result = simulate(*DEMAND, "--pool-config", ROOT / "examples/pools/consolidating.yaml")
    assert any("use --pods" in note for note in result["notes"])
    assert result["replacements"] is None
