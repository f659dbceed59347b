"""Scores examples/pools/forecast.yaml: python -m benchmarks.forecasting REFEREE.py [DEMAND.csv ...]

The referee is an independent scorer, which gives the idle capacity of a run over that of the best fixed setpoint that
leaves no more demand unmet. With no demand files, generated hard cases are scored.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from pathlib import Path

from benchmarks.hard_traces import generated
from clusterman.core.wording import moment

POOL = Path(__file__).parents[1] / "examples/pools/forecast.yaml"
MOST_DAYS = 35


def run(*command):
    env = {**os.environ, "OPENBLAS_NUM_THREADS": "1"}
    return subprocess.run([sys.executable, "-B", *command], env=env, capture_output=True, text=True, check=True).stdout


def score(referee, demand, scratch):
    first = datetime.fromisoformat(demand.read_text().split("\n", 2)[1].partition(",")[0])
    timeline, end = scratch / f"{demand.stem}.timeline.csv", moment(first.timestamp() + MOST_DAYS * 86400)
    options = "--node", "cpus=8", "--join-delay-params", "300", "0", "--end-time", end, "--timeline", timeline
    run("-m", "clusterman", "simulate", "--demand", demand, "--pool-config", POOL, *options)
    return json.loads(run(referee, demand, timeline))


def main(referee, *files):
    with tempfile.TemporaryDirectory() as directory, ThreadPoolExecutor(os.cpu_count()) as workers:
        scratch, demands, ratios = Path(directory), [Path(file) for file in files], []
        for name, values in () if files else generated().items():
            demands.append(scratch / f"{name}.csv")
            demands[-1].write_text(
                "timestamp,cpus\n" + "".join(f"{moment(60 * n)},{v:.1f}\n" for n, v in enumerate(values))
            )
        print(f"{'':24}{'unmet':>8}{'idle ratio':>12}{'node life over the rival':>26}")
        for demand, result in zip(
            demands, workers.map(lambda path: score(referee, path, scratch), demands), strict=True
        ):
            life = result["run"]["node_life_minutes"] / result["rival"]["node_life_minutes"]
            ratios.append(result["idle_ratio"])
            print(f"{demand.stem:24}{result['run']['unmet']:8.3%}{ratios[-1]:12.2f}{life:26.2f}", flush=True)
        print(f"{'geometric mean':24}{'':8}{statistics.geometric_mean(ratios):12.2f}")


if __name__ == "__main__":
    main(*sys.argv[1:]) if sys.argv[1:] else sys.exit(__doc__)
