"""Writes the report of the demo's day."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from clusterman.simulator.findings import against_first
from clusterman.simulator.replay import Run
from clusterman.simulator.report import render_report
from clusterman.simulator.scoring import summarise
from clusterman.traces.files import write_file


def write_demo_report(runs: Sequence[Run], path: Path | None) -> Path:
    """Without a path, the report goes in a new temporary folder. Returns where it was written."""
    path = path or Path(tempfile.mkdtemp(prefix="clusterman-")) / "demo.html"
    summaries = [summarise(run) for run in runs]
    findings = against_first(summaries[::-1])
    write_file(path, render_report("A day in the demo's pool", runs, summaries, (), findings=findings))
    return path
