"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    fast: Annotated[bool, typer.Option("--fast", help="Do not slow down for watching.")] = False,
    report: Annotated[
        Path | None, typer.Option(help="Where to write the report.", show_default="a temporary file")
    ] = None,
) -> None:
    """Watch the real autoscaler run a simulated pool for a day, and see the money saved. Needs no cluster.

    Example: clusterman demo --report day.html
    """
    from clusterman.cli.views.demo import show_day

    show_day(report, fast=fast)
