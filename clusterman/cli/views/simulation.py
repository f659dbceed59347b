"""What `simulate` and `tune` print and write."""

import bisect
import contextlib
import logging
import math
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Final

import msgspec
import yaml
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

from clusterman.cli.commands.simulate import Inputs
from clusterman.core.wording import moment
from clusterman.errors import ConfigError
from clusterman.operations.scenarios import Scenarios
from clusterman.simulator.replay import Run, replay
from clusterman.simulator.report import render_report, summary_rows
from clusterman.simulator.scoring import Summary, stretches_of, summarise
from clusterman.simulator.tuning import MOST_TRIALS, Trial, Tuning, frontier, join_seconds_of, tune
from clusterman.times import seconds_in
from clusterman.traces.files import write_file

RESULT_VERSION: Final = 1
_PLAIN_PROGRESS_SECONDS: Final = 10


def run_simulations(inputs: Inputs, timeline: Path | None, warm_up: str | None) -> bool:
    scenarios = _prepare(inputs, timeline)
    times = scenarios.all[0].trace.times
    skipped = seconds_in(warm_up) if warm_up else 0
    if skipped is None or skipped >= times[-1] - times[0]:
        raise ConfigError("--warm-up: must be an interval, such as 7d, that is shorter than the demand")
    if timeline and len(scenarios.all) > 1:
        raise ConfigError("--timeline describes one run; pass one --pool-config")
    runs = []
    for scenario in scenarios.all:
        with _progress(scenario.name, scenario.cycles) as advance:
            runs.append(replay(scenario, advance))
    summaries = [summarise(run, times[0] + skipped) for run in runs]
    troubles = _tell([trouble for run in runs for trouble in run.troubles])
    notes = [*scenarios.notes, *troubles]
    if timeline:
        write_file(timeline, "".join(_timeline(runs[0])).encode())
    if inputs.report:
        write_file(inputs.report, render_report("Simulation", runs, summaries, notes))
    start, end = moment(times[0] + skipped), moment(times[-1])
    if inputs.as_json:
        first = msgspec.structs.asdict(summaries[0])
        _print_json({"start": start, "end": end, **first, "runs": summaries, "notes": notes})
    else:
        print(f"{start} to {end}\n")
        print_summaries(summaries)
    return not troubles


def run_tuning(inputs: Inputs, max_unmet: str) -> bool:
    goal = _share(max_unmet)
    scenarios = _prepare(inputs)
    if len(scenarios.all) > 1:
        raise ConfigError("tune starts from one pool's settings; pass one --pool-config")
    with _progress("tuning", MOST_TRIALS) as advance:
        tuning = tune(scenarios.all[0], goal, advance)
    later = [summarise(run) for run in tuning.later]
    troubles = _tell([trouble for run in tuning.later for trouble in run.troubles])
    saving = 1 - later[1].cost / later[0].cost if tuning.chosen and later[0].cost else None
    if inputs.report:
        write_file(
            inputs.report,
            render_report("Tuning, tried on the later part of the history", tuning.later, later, scenarios.notes, tuning),
        )
    if inputs.as_json:
        _print_json(
            {
                "max_unmet": goal,
                "split": moment(tuning.split),
                "settings": _chosen_settings(tuning),
                "saving": saving,
                "today": later[0],
                "tuned": later[1] if tuning.chosen else None,
                "trials": tuning.trials,
                "notes": [*scenarios.notes, *troubles],
            }
        )
    else:
        _print_tuning(tuning, later, goal, saving)
    return tuning.chosen is not None and not troubles


def print_summaries(summaries: Sequence[Summary]) -> None:
    header, *rows = summary_rows(summaries)
    table = Table(box=None, pad_edge=False)
    for position, title in enumerate(header):
        table.add_column(Text(title), justify="right" if position else "left", overflow="fold")
    for row in rows:
        table.add_row(*row)
    Console(highlight=False).print(table)


def _prepare(inputs: Inputs, timeline: Path | None = None) -> Scenarios:
    logging.disable(logging.ERROR)  # a simulated failure is a result, not news
    scenarios = Scenarios(inputs)
    for path in filter(None, (timeline, inputs.report)):
        if not path.parent.is_dir() or path.is_dir():
            raise ConfigError(f"{path}: cannot be written; name a file in a folder that exists")
        if path.resolve() in [source.resolve() for source in scenarios.files if source]:
            raise ConfigError(f"{path}: is also an input; name another file")
    _tell(scenarios.notes)
    return scenarios


def _tell(notes: list[str]) -> list[str]:
    for note in notes:
        print(f"note: {note}", file=sys.stderr)
    return notes


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        share = float(text.strip().removesuffix("%")) / (100 if "%" in text else 1)
        if 0 <= share < 1:
            return share
    raise ConfigError(f"--max-unmet: {text!r:.40} is not a share; write one like 0.1% or 0.001")


@contextlib.contextmanager
def _progress(title: str, total: int) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    said_at = time.monotonic()
    # Drawn only when told, because `tune` forks and so must have no thread.
    with Progress(console=console, transient=True, auto_refresh=False, disable=not console.is_terminal) as bar:
        task = bar.add_task(title.replace("[", "("), total=total)

        def advance(done: int) -> None:
            nonlocal said_at
            bar.update(task, completed=done, refresh=True)
            if not console.is_terminal and time.monotonic() - said_at > _PLAIN_PROGRESS_SECONDS:
                said_at = time.monotonic()
                print(f"{title}: {done / total:.0%}", file=sys.stderr)

        yield advance


def _print_json(result: dict[str, object]) -> None:
    print(msgspec.json.encode({"version": RESULT_VERSION, **result}).decode())


def _timeline(run: Run) -> Iterator[str]:
    stretches, resources = list(stretches_of(run)), run.scenario.trace.resources
    starts = [stretch.start for stretch in stretches]
    amounts = [f"{kind}_{name}" for name in resources for kind in ("demand", "unmet")]
    yield ",".join(["timestamp", "target", "wanted", "ready_nodes", "paid_nodes", *amounts]) + "\n"
    for step in run.steps:
        now = stretches[max(bisect.bisect_right(starts, step.time) - 1, 0)]
        amounts = [
            f"{round(max(n, 0), 4):.10g}" for r in resources for n in (now.demand[r], now.demand[r] - now.served[r])
        ]
        yield (
            f"{moment(step.time)},{step.target},{step.wanted:.2f},{now.ready_nodes},{now.paid_nodes}"
            + "".join(f",{a}" for a in amounts)
            + "\n"
        )


def _print_tuning(tuning: Tuning, later: list[Summary], goal: float, saving: float | None) -> None:
    print(f"Cost against unmet demand, before {moment(tuning.split)}:\n")
    print("\n".join(_frontier_lines(tuning)) + "\n")
    if tuning.chosen is None:
        least = min(trial.summary.unmet_share for trial in tuning.trials)
        print(f"Nothing tried leaves at most {goal:.3%} unmet; the least was {least:.3%}.")
        print("Allow more, raise min_capacity or max_capacity, or make nodes join sooner.")
        return
    print("On the history after that, which the search did not see:\n")
    print_summaries(later)
    if saving is not None:
        print(f"\nThat is {abs(saving):.1%} {'less' if saving >= 0 else 'more'} than today's settings cost.")
    if later[1].unmet_share > goal:
        print(f"It misses the goal of {goal:.3%} there, so the later history is harder; ask for less to be safe.")
    print("\n" + yaml.safe_dump(_chosen_settings(tuning), sort_keys=False), end="")


def _chosen_settings(tuning: Tuning) -> dict[str, object] | None:
    return tuning.chosen.knobs.settings(join_seconds_of(tuning.later[0].scenario)) if tuning.chosen else None


def _frontier_lines(tuning: Tuning) -> Iterator[str]:
    today = tuning.trials[0]
    shown: list[Trial] = [trial for trial in frontier(tuning.trials) if trial is not today]
    dearest = max(trial.summary.cost for trial in (today, *shown)) or 1
    yield f"{'setpoint':>8} {'margin':>6} {'delay':>6} {'unmet':>8}  cost"
    for trial in sorted([today, *shown], key=lambda trial: trial.summary.cost):
        knobs, summary = trial.knobs, trial.summary
        mark = " ".join(word for word, which in (("today", today), ("chosen", tuning.chosen)) if trial is which)
        bar = "#" * math.ceil(summary.cost / dearest * 26)
        settings = f"{knobs.setpoint:8g} {knobs.target_capacity_margin:6g} {knobs.scale_down_delay_seconds:6g}"
        settings = f"{'forecast':>8} {'':13}" if knobs.forecast_max_unmet else settings
        yield f"{settings} {summary.unmet_share:8.3%}  {bar} {summary.cost:,.0f} {mark}".rstrip()
