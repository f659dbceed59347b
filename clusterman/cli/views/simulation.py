"""What `simulate` and `tune` print."""

import contextlib
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Final

import msgspec
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from clusterman.core.wording import moment, printable
from clusterman.operations.simulation.running import SimulationResult, TuningResult
from clusterman.simulator.findings import Finding, group_rows, summary_rows
from clusterman.simulator.scoring import Summary
from clusterman.simulator.tuning import Trial, Tuning, frontier

RESULT_VERSION: Final = 1
_PLAIN_PROGRESS_SECONDS: Final = 10


class StderrListener:
    """Shows notes and progress on standard error."""

    def note(self, text: str) -> None:
        print(f"note: {printable(text)}", file=sys.stderr)

    @contextlib.contextmanager
    def progress(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        console, title = Console(stderr=True), printable(title)
        printed_at = time.monotonic()
        # Automatic refresh needs a thread, which is unsafe here because `tune` forks.
        with Progress(console=console, transient=True, auto_refresh=False, disable=not console.is_terminal) as bar:
            task = bar.add_task(title.replace("[", "("), total=total)

            def advance(done: int) -> None:
                nonlocal printed_at
                bar.update(task, completed=done, refresh=True)
                if not console.is_terminal and time.monotonic() - printed_at > _PLAIN_PROGRESS_SECONDS:
                    printed_at = time.monotonic()
                    print(f"{title}: {done / total:.0%}", file=sys.stderr)

            yield advance


def print_simulation(result: SimulationResult, *, as_json: bool) -> None:
    start, end = moment(result.start), moment(result.end)
    if as_json:
        first = msgspec.structs.asdict(result.summaries[0])
        runs = {"runs": result.summaries, "recorded": result.recorded}
        _print_json({"start": start, "end": end, **first, **runs, "notes": result.notes})
    else:
        print(f"{start} to {end}\n")
        _print_summaries(result.summaries, result.recorded)
        _print_findings(result.findings)


def print_tuning(result: TuningResult, *, as_json: bool) -> None:
    if as_json:
        _print_json(
            {
                "max_unmet": result.goal,
                "split": moment(result.tuning.split),
                "settings": result.settings,
                "saving": result.saving,
                "today": result.later[0],
                "tuned": result.later[1] if result.tuning.chosen else None,
                "recorded": result.recorded,
                "trials": result.tuning.trials,
                "notes": result.notes,
            }
        )
    else:
        _print_tuning_text(result)


def _print_summaries(simulated: Sequence[Summary], recorded: Summary | None) -> None:
    summaries = [recorded, *simulated] if recorded else simulated
    _print_table(summary_rows(summaries))
    if rows := group_rows(summaries):
        print()
        _print_table(rows)


def _print_table(rows: Sequence[tuple[str, ...]]) -> None:
    table = Table(box=None, pad_edge=False)
    for position, title in enumerate(rows[0]):
        table.add_column(Text(printable(title)), justify="right" if position else "left", overflow="fold")
    for row in rows[1:]:
        table.add_row(*(Text(printable(cell)) for cell in row))
    Console(highlight=False).print(table)


def _print_findings(findings: Sequence[Finding]) -> None:
    if findings:
        print("\n" + "\n".join(printable(finding.text) for finding in findings))


def _print_json(result: dict[str, object]) -> None:
    print(msgspec.json.encode({"version": RESULT_VERSION, **result}).decode())


def _print_tuning_text(result: TuningResult) -> None:
    tuning = result.tuning
    print(f"Cost against unmet demand, before {moment(tuning.split)}:\n")
    print("\n".join(_frontier_lines(tuning)))
    if tuning.chosen or result.recorded:
        print("\nOn the history after that, which the search did not see:\n")
        _print_summaries(result.later, result.recorded)
    _print_findings(result.findings)
    if tuning.chosen:
        print("\n" + result.settings_yaml, end="")


def _frontier_lines(tuning: Tuning) -> Iterator[str]:
    today = tuning.trials[0]
    shown: list[Trial] = [trial for trial in frontier(tuning.trials) if trial is not today]
    highest_cost = max(trial.summary.cost for trial in (today, *shown)) or 1
    yield f"{'setpoint':>8} {'margin':>6} {'delay':>6} {'unmet':>8}  cost"
    for trial in sorted([today, *shown], key=lambda trial: trial.summary.cost):
        knobs, summary = trial.knobs, trial.summary
        mark = " ".join(word for word, which in (("today", today), ("chosen", tuning.chosen)) if trial is which)
        bar = "#" * math.ceil(summary.cost / highest_cost * 26)
        settings = f"{knobs.setpoint:8g} {knobs.target_capacity_margin:6g} {knobs.scale_down_delay_seconds:6g}"
        settings = f"{'forecast':>8} {'':13}" if knobs.forecast_max_unmet else settings
        yield f"{settings} {summary.unmet_share:8.3%}  {bar} {summary.cost:,.0f} {mark}".rstrip()
