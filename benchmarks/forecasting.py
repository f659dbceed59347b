"""Scores examples/pools/forecast.yaml against the best fixed setpoint.

Run it as `python -m benchmarks.forecasting [DEMAND.csv ...]`.
Each file has the columns `timestamp` (ISO 8601, in order) and `cpus`, and covers more than 7 days. With no files,
generated hard cases are scored.
"""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks.hard_traces import generated
from benchmarks.setpoint_baseline import CPUS_PER_NODE, MINUTES_TO_JOIN, best_setpoint, minute_series, play
from clusterman.core.wording import moment

POOL = Path(__file__).parents[1] / "examples/pools/forecast.yaml"


def score(path, timeline):
    """Returns the forecast's result, and that of the best setpoint that leaves no more demand unmet."""
    minutes, demand = minute_series(path, "cpus")
    command = [sys.executable, "-m", "clusterman", "simulate", "--demand", path, "--pool-config", POOL]
    command += ["--node", f"cpus={CPUS_PER_NODE},join_seconds={60 * MINUTES_TO_JOIN}"]
    command += ["--end-time", moment(minutes.stop), "--timeline", timeline]
    done = subprocess.run(
        command, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}, capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise ValueError(done.stderr.strip())
    forecast = play(demand, [int(target) for target in minute_series(timeline, "target", minutes)[1]])
    return forecast, best_setpoint(demand, forecast.unmet)


def write_generated(folder):
    for name, values in generated().items():
        path = folder / f"{name}.csv"
        path.write_text("timestamp,cpus\n" + "".join(f"{moment(60 * n)},{v:.1f}\n" for n, v in enumerate(values)))
        yield path


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", type=Path, metavar="DEMAND.csv")
    parser.add_argument("--timelines", type=Path, metavar="FOLDER", help="keep the timeline of each simulation here")
    parser.add_argument("--workers", type=int, help="by default, one for each core")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, ProcessPoolExecutor(options.workers) as workers:
        paths, folder, ratios = (
            options.files or list(write_generated(Path(scratch))),
            options.timelines or Path(scratch),
            [],
        )
        jobs = [workers.submit(score, path, folder / f"{n}-{path.stem}.timeline.csv") for n, path in enumerate(paths)]
        print(f"{'':24}{'unmet':>8}{'idle ratio':>12}{'node life ratio':>17}")
        for path, job in zip(paths, jobs, strict=True):
            try:
                forecast, baseline = job.result()
            except (OSError, KeyError, ValueError) as error:
                workers.shutdown(cancel_futures=True)
                sys.exit(f"{path}: {'has no column ' * isinstance(error, KeyError)}{error}")
            if baseline is None:
                print(f"{path.stem:24}{forecast.unmet:8.3%}  no setpoint leaves so little unmet; not in the mean")
                continue
            ratios.append(forecast.idle / baseline.idle)
            life = forecast.minutes_per_node / baseline.minutes_per_node
            print(f"{path.stem:24}{forecast.unmet:8.3%}{ratios[-1]:12.3f}{life:17.2f}", flush=True)
        if ratios:
            print(f"{'geometric mean':32}{statistics.geometric_mean(ratios):12.3f}")


if __name__ == "__main__":
    main()
