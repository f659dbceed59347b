"""The timeline of a run: a CSV file with a row for each cycle."""

import bisect

from clusterman.core.wording import moment
from clusterman.simulator.replay import Run
from clusterman.simulator.scoring import intervals_of


def timeline_csv(run: Run) -> bytes:
    intervals, resources = list(intervals_of(run)), run.scenario.trace.resources
    starts = [interval.start for interval in intervals]
    amounts = [f"{kind}_{name}" for name in resources for kind in ("demand", "unmet")]
    lines = [",".join(["timestamp", "target", "wanted", "ready_nodes", "paid_nodes", *amounts])]
    for step in run.steps:
        now = intervals[max(bisect.bisect_right(starts, step.time) - 1, 0)]
        cells = [moment(step.time), step.target, f"{step.wanted:.2f}", now.ready_nodes, now.paid_nodes]
        for name in resources:
            cells += [f"{round(max(n, 0), 4):.10g}" for n in (now.demand[name], now.demand[name] - now.served[name])]
        lines.append(",".join(map(str, cells)))
    return "".join(f"{line}\n" for line in lines).encode()
