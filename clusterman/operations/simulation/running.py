"""Runs a simulation or a tuning, and writes its files."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from clusterman.errors import ConfigError
from clusterman.operations.simulation.request import SimulationRequest
from clusterman.operations.simulation.scenarios import Scenarios, load_scenarios
from clusterman.simulator.replay import replay
from clusterman.simulator.report import render_report
from clusterman.simulator.scoring import Summary, summarise
from clusterman.simulator.timeline import timeline_csv
from clusterman.simulator.tuning import MAX_TRIALS, Tuning, check_history, join_seconds_of, tune
from clusterman.times import seconds_in
from clusterman.traces.files import write_file


class Listener(Protocol):
    """Receives notes and progress during a run, which may take minutes."""

    def note(self, text: str) -> None: ...

    def progress(self, title: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
        """The function is called with the number of steps done so far."""


@dataclass(frozen=True)
class SimulationResult:
    start: float
    end: float
    summaries: list[Summary]
    notes: list[str]
    succeeded: bool  # False if a signal failed or lacked a metric


@dataclass(frozen=True)
class TuningResult:
    goal: float
    tuning: Tuning
    later: list[Summary]  # on the later part of the history: today's settings, then the chosen ones
    settings: dict[str, object] | None  # the chosen ones, in the form of a pool file
    saving: float | None  # as a share of what today's settings cost
    notes: list[str]
    succeeded: bool


def run_simulation(
    request: SimulationRequest, listener: Listener, timeline: Path | None = None, warm_up: str | None = None
) -> SimulationResult:
    scenarios = _prepare(request, listener, timeline)
    times = scenarios.all[0].trace.times
    skipped = seconds_in(warm_up) if warm_up else 0
    if skipped is None or skipped >= times[-1] - times[0]:
        raise ConfigError("--warm-up: must be an interval, such as 7d, that is shorter than the demand")
    if timeline and len(scenarios.all) > 1:
        raise ConfigError("--timeline describes one run; pass one --pool-config")
    runs = []
    for scenario in scenarios.all:
        with listener.progress(scenario.name, scenario.cycles) as advance:
            runs.append(replay(scenario, advance))
    summaries = [summarise(run, times[0] + skipped) for run in runs]
    problems = [problem for run in runs for problem in run.problems]
    for problem in problems:
        listener.note(problem)
    notes = [*scenarios.notes, *problems]
    if timeline:
        write_file(timeline, timeline_csv(runs[0]))
    if request.report:
        write_file(request.report, render_report("Simulation", runs, summaries, notes))
    return SimulationResult(times[0] + skipped, times[-1], summaries, notes, succeeded=not problems)


def run_tuning(request: SimulationRequest, listener: Listener, max_unmet: float) -> TuningResult:
    scenarios = _prepare(request, listener)
    if len(scenarios.all) > 1:
        raise ConfigError("tune starts from one pool's settings; pass one --pool-config")
    cautions = check_history(scenarios.all[0])
    for caution in cautions:
        listener.note(caution)
    notes = [*scenarios.notes, *cautions]
    with listener.progress("tuning", MAX_TRIALS) as advance:
        tuning = tune(scenarios.all[0], max_unmet, advance)
    later, chosen = [summarise(run) for run in tuning.later], tuning.chosen
    problems = [problem for run in tuning.later for problem in run.problems]
    for problem in problems:
        listener.note(problem)
    if request.report:
        title = "Tuning, tested on the later part of the history"
        write_file(request.report, render_report(title, tuning.later, later, notes, tuning))
    return TuningResult(
        goal=max_unmet,
        tuning=tuning,
        later=later,
        settings=chosen.knobs.settings(join_seconds_of(scenarios.all[0])) if chosen else None,
        saving=1 - later[1].cost / later[0].cost if chosen and later[0].cost else None,
        notes=[*notes, *problems],
        succeeded=chosen is not None and not problems,
    )


def _prepare(request: SimulationRequest, listener: Listener, timeline: Path | None = None) -> Scenarios:
    scenarios = load_scenarios(request)
    for path in filter(None, (timeline, request.report)):
        if not path.parent.is_dir() or path.is_dir():
            raise ConfigError(f"{path}: cannot be written; name a file in a folder that exists")
        if path.resolve() in [source.resolve() for source in scenarios.input_files]:
            raise ConfigError(f"{path}: is also an input; name another file")
    for note in scenarios.notes:
        listener.note(note)
    return scenarios
