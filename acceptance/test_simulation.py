"""The simulator against the lab, a real Prometheus and a real browser."""

import csv
import itertools
import json
import shutil
import subprocess
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

from tests.support.browser import new_page
from tests.support.lab import kube
from tests.support.lab.lab import CLUSTERMAN
from tests.support.lab.processes import TOOLS, free_port, wait_for

EXAMPLES = Path(__file__).parents[1] / "examples"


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
        "simulate", *lab.pool_arguments, "--join-delay-params", "0", "0", "--timeline", tmp_path / "t.csv"
    )
    assert result.returncode == 0, result.stderr
    replayed = [int(row["target"]) for row in csv.DictReader((tmp_path / "t.csv").read_text().splitlines())]
    assert [[target for target, _ in itertools.groupby(run)] for run in (targets, replayed)] == [[1, 8, 12, 4]] * 2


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


def test_the_report_draws_offline_explains_on_hover_and_keeps_names_as_text(tmp_path):
    hostile = shutil.copy(EXAMPLES / "pools/lean.yaml", tmp_path / "<img src=x onerror=alert(1)><!--<script>.yaml")
    configs = "--pool-config", hostile, "--pool-config", EXAMPLES / "pools/spot.yaml"
    command = (
        CLUSTERMAN,
        "simulate",
        "--demand",
        EXAMPLES / "demand.csv",
        *configs,
        "--report",
        tmp_path / "report.html",
    )
    subprocess.run(command, check=True, capture_output=True)
    with sync_playwright() as playwright:
        page, requests, errors = new_page(playwright), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.goto((tmp_path / "report.html").as_uri())
        assert page.locator("th").all_inner_texts() == ["", hostile.stem, "spot", "lower bound"]
        assert [page.locator(found).count() for found in ("img", "svg", "svg.heat rect")] == [0, 5, 2 * 7 * 24]
        assert page.locator("rect.short").count() > 5
        page.locator("rect.surface").first.hover()
        assert "/ setpoint 0.92 wants" in page.locator("#tip").inner_text()
        assert len(requests) == 1
        assert errors == []
        assert "NaN" not in page.locator("main").inner_html()
