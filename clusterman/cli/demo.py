from typing import Annotated

import typer


def demo(fast: Annotated[bool, typer.Option("--fast", help="Do not slow down for watching.")] = False) -> None:
    """Watch the real autoscaler run a simulated pool for a day. Needs no cloud and no cluster."""
    from clusterman.cli.demo_view import show_day

    show_day(fast=fast)
