"""Prints the demo's day while it is simulated."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Final

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from clusterman.cli.views.record import print_record
from clusterman.core.reasons import ReasonCode
from clusterman.core.replacements import NewNode, OldNode, Replacement, Stage
from clusterman.core.resources import MEMORY
from clusterman.core.wording import count
from clusterman.operations.simulation.demo import write_demo_report
from clusterman.simulator.demo import NODE_CPUS, POLICY, TYPES, Day, Minute
from clusterman.simulator.scoring import summarise

_ROW_MINUTES: Final = 30
_WATCH_SECONDS: Final = 11
_COLUMNS_PER_NODE: Final = 1.5
_BAR_COLUMNS: Final = 54
_QUIET_MINUTES: Final = 360
_SHOWN_REASONS: Final = (
    ReasonCode.STUCK_POOL,
    ReasonCode.PROTECTED,
    ReasonCode.POD_UNFIT,
    ReasonCode.MAX_CAPACITY,
    ReasonCode.DRAINS_WITHDRAWN,
)


def show_day(report: Path | None, *, fast: bool) -> None:
    console, day = Console(highlight=False), Day()
    paced, began = console.is_terminal and not fast, time.monotonic()
    used, free, booting = ("█", "·", "░") if console.encoding.startswith("utf") else ("#", ".", "+")
    console.print(Text("One day in a simulated pool, run by the real autoscaler", "bold"))
    console.print(
        f"Three groups of {NODE_CPUS}-cpu nodes that take 150 s to join, at a setpoint of {POLICY.setpoint:.0%}:"
    )
    for kind in TYPES:
        console.print(f"  {kind.name:12} {kind.allocatable[MEMORY] / 2**30:.0f} GiB  ${kind.price:.3f} an hour")
    console.print()
    legend = Text.assemble(
        (used, "cyan"), " requested  ", (free, "green"), " headroom  ", (booting, "yellow"), " not joined"
    )
    console.print(Text("time  nodes  cpus  ", "dim") + legend)

    minutes: list[Minute] = []
    shown_at: dict[str, int] = {}
    for now in day.minutes():
        minutes.append(now)
        clock = f"{now.minute // 60:02}:{now.minute % 60:02}"
        previous = minutes[max(now.minute - 1, 0)]
        if now.minute % _ROW_MINUTES == 0 or abs(now.paid - previous.paid) > 4 or now.ready - previous.ready > 4:
            requested, ready, paid = (
                round(n * _COLUMNS_PER_NODE) for n in (now.demand / NODE_CPUS, now.ready, now.paid)
            )
            requested = min(requested, ready)
            bar = Text.assemble(
                (used * requested, "cyan"), (free * (ready - requested), "green"), (booting * (paid - ready), "yellow")
            )
            bar.truncate(_BAR_COLUMNS)
            waiting = Text(f" {count(now.waiting, 'pod')} waiting" if now.waiting else "", "red")
            console.print(Text(f"{clock}  {now.paid:4}  {now.demand:4.0f}  ") + bar + waiting, soft_wrap=True)
        for line in _events(now, shown_at):
            console.print(Padding.indent(Text(f"{clock} ", "dim") + line, 7))
        if paced:
            time.sleep(max(began + _WATCH_SECONDS * now.minute / 1440 - time.monotonic(), 0))
    _print_summary(console, day, minutes)
    unpriced = Day(priced=False)
    runs = [day.as_run(minutes), unpriced.as_run(list(unpriced.minutes()))]
    _print_saving(console, summarise(runs[0]).cost, summarise(runs[1]).cost, unpriced)
    report = write_demo_report(runs, report)
    console.print(Text(f"\nThe day in charts: {report.resolve().as_uri()}"), soft_wrap=True)
    console.print("On your own pool: clusterman autoscale --cluster C --pool P --once --dry-run")


def _events(now: Minute, shown_at: dict[str, int]) -> Iterator[Text]:
    """`shown_at` holds the minute at which each kind of line was last shown, so that it is not repeated soon."""
    record = now.record
    if now.event:
        yield Text(now.event, "bold")
    # A replacement changes the target too, and gets its own line when it is done.
    change = 0 if record.replacement else (record.applied_target or 0) - (record.current_target or 0)
    if change > 4 or (change < -3 and now.minute - shown_at.get("shrink", -_QUIET_MINUTES) >= _QUIET_MINUTES):
        shown_at["shrink" if change < 0 else "grow"] = now.minute
        step = f"{record.current_target} to {record.applied_target}"
        yield Text(f"{'grows' if change > 0 else 'drains'} {step}: {record.reasons[0].message}", "green")
    if record.replacement and record.replacement.stage is Stage.DONE:
        yield Text(_describe(record.replacement), "cyan")
    for removal in record.removals:
        if removal.node is None:
            yield Text(f"terminates {removal.instance_id}: {removal.reason.message}", "magenta")
    for reason in record.reasons:
        if reason.code in _SHOWN_REASONS and now.minute - shown_at.get(reason.code, -_QUIET_MINUTES) >= _QUIET_MINUTES:
            shown_at[reason.code] = now.minute
            yield Text(reason.message, "yellow")


def _describe(replacement: Replacement) -> str:
    def types(nodes: Sequence[OldNode | NewNode]) -> str:
        return " and ".join(f"{number} {name}" for name, number in Counter(node.type for node in nodes).items())

    old, new = types(replacement.old), types(replacement.new)
    change = f"replaced {old} by {new}" if new else f"removed {old}"
    return f"{change}: saves ${replacement.saving:.2f} an hour, for {count(replacement.evictions, 'eviction')}"


def _print_saving(console: Console, cost: float, unpriced_cost: float, unpriced: Day) -> None:
    saving = unpriced_cost - cost
    console.print(Text("\nThe money", "bold"))
    console.print(f"  ${cost:.2f} for this day")
    console.print(
        f"  ${unpriced_cost:.2f} for the same day without prices or consolidation"
        f" ({count(unpriced.world.cluster.evictions, 'eviction')})"
    )
    console.print(Text(f"  ${saving:.2f} saved, or {saving / unpriced_cost:.0%}", "bold green"))


def _print_summary(console: Console, day: Day, minutes: list[Minute]) -> None:
    busiest = max(minutes, key=lambda minute: len(minute.record.removals) + min(len(minute.record.kept), 2))
    console.print(Text("\nEvery cycle records its reasons. Here is one, as `autoscale --once` prints it:\n", "bold"))
    print_record(busiest.record)

    hours = sum(minute.paid for minute in minutes) / 60
    fixed = 24 * max(minute.demand for minute in minutes) / NODE_CPUS / POLICY.setpoint
    world = day.world
    console.print(Text("The day", "bold"))
    for line in (
        f"{hours:.0f} node-hours, {1 - hours / fixed:.0%} fewer than a pool sized for the peak ({fixed:.0f})",
        f"{count(sum(bool(minute.waiting) for minute in minutes), 'minute')} with pods waiting for a node",
        f"{world.cloud.launches} launches and {world.cluster.evictions} evictions",
        f"{count(len(world.harm), 'node')} terminated with work still running",
    ):
        console.print(Text(f"  {line}"))
