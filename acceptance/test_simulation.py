"""The simulator against the lab and a real Prometheus."""

import csv
import itertools
import json
import time

from tests.support.lab import kube
from tests.support.lab.processes import TOOLS, free_port, wait_for


def test_a_replay_of_the_labs_metrics_gives_the_labs_targets(lab, tmp_path):
    lab.add_group(1)
    lab.kube.create(kube.DEPLOYMENTS, kube.deployment("web", 2))
    lab.configure(autoscale_signal={"period_minutes": 1 / 60, "parameters": {"pending_pods_multiplier": 1}})
    targets = []
    for replicas in (2, 20, 21, 33, 9, 9, 9):
        lab.kube.patch(f"{kube.DEPLOYMENTS}/web", {"spec": {"replicas": replicas}})
        wait_for(lambda replicas=replicas: len(lab.kube.list(kube.PODS)) == replicas, "the replicas")
        lab.add_pods()
        targets.append(lab.once()["applied_target"])
        wait_for(lambda replicas=replicas: len(lab.running()) == replicas, "the pods to run")
        time.sleep(1)
    result = lab.command(
        "simulate", *lab.pool_arguments, "--join-delay-params", "0", "0", "--timeline", tmp_path / "t.csv", "--json"
    )
    assert result.returncode == 0, result.stderr
    replayed = [int(row["target"]) for row in csv.DictReader((tmp_path / "t.csv").read_text().splitlines())]
    assert [[target for target, _ in itertools.groupby(run)] for run in (targets, replayed)] == [[1, 8, 12, 4]] * 2
    summary = json.loads(result.stdout)
    groups = [(g["name"], g["most_nodes"]) for run in (summary, summary["recorded"]) for g in run["groups"]]
    assert groups == [("workers", 12)] * 2


def test_demand_from_a_real_prometheus_over_more_than_one_query(lab, tmp_path):
    (tmp_path / "empty.yaml").write_text("{}")
    address = f"127.0.0.1:{free_port()}"
    flags = (
        f"--config.file={tmp_path}/empty.yaml",
        f"--storage.tsdb.path={tmp_path}/data",
        f"--web.listen-address={address}",
    )
    lab.processes.start("prometheus", TOOLS / "prometheus", *flags)

    def simulate(query):
        times = "--start-time", "2026-03-01", "--end-time", "2026-03-09", "--set", "autoscale_signal.period_minutes=60"
        return lab.command(
            "simulate", "--prometheus", f"http://{address}", "--query", query, "--node", "cpus=8", *times, "--json"
        )

    try:
        result = wait_for(lambda: simulate("cpus=vector(56)").stdout, "Prometheus")
        assert json.loads(result)["node_hours"] == 10 * 8 * 24
        assert "has nothing for it" in simulate("cpus=no_such_metric").stderr
        assert "parse error" in simulate("cpus=sum(").stderr
    finally:
        lab.processes.stop("prometheus")
